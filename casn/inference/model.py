"""A trained model: a preprocessor, the members that it feeds, and a calibrator."""

import logging
import re
import time
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from casn.algorithms.learner import Learner
from casn.data.labels import typed
from casn.data.problems import Findings, counted
from casn.errors import InputError
from casn.inference.calibrator import Calibrator
from casn.inference.checkpoint import Checkpoint, Header
from casn.inference.evaluation import EvaluationResult, evaluate
from casn.inference.inputs import Examples, Inputs, read_inputs
from casn.inference.preprocessor import Preprocessor
from casn.inference.rows import Features
from casn.inference.truth import read_truth, split_answers
from casn.models.device import exact_kernels, gpu_faults_explained

NOT_STORED = re.compile(r"preprocessor\.frozen\.|members\.\d+\.standardise\.")
"""A frozen backbone is loaded by its name, and a member's scaler is the preprocessor's."""
PROGRESS_SECONDS = 10
log = logging.getLogger("casn")


class Model(nn.Module):
    """A trained model, which is a `torch.nn.Module`. Get one from `load_model`."""

    def __init__(
        self, header: Header, preprocessor: Preprocessor, members: Sequence[Learner]
    ) -> None:
        super().__init__()
        if any(member.standardise is not preprocessor.scaler for member in members):
            raise ValueError("A model's members must have been trained with its preprocessor.")
        self.header, self.preprocessor = header, preprocessor
        self.members, self.calibrator = nn.ModuleList(members), Calibrator(header)
        self.classes: tuple[Any, ...] = tuple(typed(header.classes, header.label_type))
        """The classes in the order of the logits. They are numbers or booleans if pandas reads
        the labels of training so, and else text."""
        self.allow_outliers = False
        """Whether a row gets a label even if a value lies far outside those of training."""
        self.precision = preprocessor.precision
        """The precision in which the backbone runs, `"fp32"` or `"bf16"`."""
        self.input_shape: tuple[int, ...] = header.signature.shape
        """The shape of one example: `(features,)` or `(channels, height, width)`. A text model
        takes features."""
        self.columns: tuple[str, ...] = tuple(header.signature.columns)
        """The names of the feature columns, if it was trained on a table that had any."""

    def forward(self, x: Tensor) -> Tensor:
        """Compute the logits of a batch. Call it as `model(x)`.

        Args:
            x: A tensor in the shape `(n, *input_shape)`. Pixels are integers from 0 to 255, or
                floats from 0 to 1.

        Returns:
            A tensor in the shape `(n, classes)`, whose softmax is the probabilities.

        Example:
            >>> import torch
            >>> best = casn.best_config("runs/digits", test_domain="75")
            >>> model = casn.load_model(best.checkpoint)
            >>> model(torch.zeros(5, 64)).shape
            torch.Size([5, 10])
        """
        if tuple(x.shape[1:]) != self.input_shape:
            raise InputError(
                f"The model takes batches in the shape (n, {', '.join(map(str, self.input_shape))})"
                f", not {tuple(x.shape)}. Its `preprocess` makes one."
            )
        x = self.preprocessor(x.to(self._device))
        members = cast(Sequence[Learner], self.members)
        return self.calibrator([member.predict(x) for member in members])

    def preprocess(self, inputs: Inputs, *, decimal: str | None = None) -> Tensor:
        """Turn raw inputs into one batch, with which you can call the model yourself.

        Args:
            inputs: Anything that `predict` takes. A damaged image is an error here.
            decimal: A CSV table's decimal mark, if that is in doubt.

        Returns:
            A tensor in the shape `(n, *input_shape)`.

        Example:
            >>> from sklearn.datasets import load_digits
            >>> best = casn.best_config("runs/digits", test_domain="75")
            >>> model = casn.load_model(best.checkpoint)
            >>> model.preprocess(load_digits().data[:3]).shape
            torch.Size([3, 64])
        """
        findings = Findings()
        examples = read_inputs(inputs, self.preprocessor, decimal, findings)
        batches = [batch for _, batch in examples.batches(self._batch_size)]
        examples.report(findings, strict=True)
        findings.deliver()
        return torch.cat(batches)

    def predict(
        self,
        inputs: Inputs,
        *,
        decimal: str | None = None,
        probabilities: bool = False,
        keep: str | Sequence[str] = (),
    ) -> pd.DataFrame:
        """Label new examples.

        Args:
            inputs: The path of an image, a folder or a table; a PIL image; a list of images, their
                paths or texts; an array or a tensor; or a DataFrame.
            decimal: A CSV table's decimal mark, if that is in doubt.
            probabilities: Add a column `p:CLASS` with the probability of each class.
            keep: Columns of a table to copy, such as an id. One that has the name of a column of
                the result becomes `input:NAME`.

        Returns:
            A DataFrame with each example's `label` and that label's `probability`, indexed by file
                or by row. A damaged image, or a row with a value far outside training, gets
                missing values, and a warning names it.

        Example:
            >>> from sklearn.datasets import load_digits
            >>> best = casn.best_config("runs/digits", test_domain="75")
            >>> model = casn.load_model(best.checkpoint)
            >>> labels = model.predict(load_digits().data[:3])
            >>> len(labels), list(labels.columns)
            (3, ['label', 'probability'])
        """
        findings, keep = Findings(), [keep] if isinstance(keep, str) else list(keep)
        examples = self._read(inputs, decimal, findings, keep)
        kept = _kept_columns(examples, keep)
        logits = self._logits(examples, findings)
        best = self.calibrator.decide(logits)
        chances = logits.double().softmax(1)
        probability = chances.gather(1, best[:, None]).flatten().numpy()
        # Only objects can be missing without ceasing to be whole numbers or booleans.
        plain = self.header.label_type != "str" and not np.isnan(probability).any()
        classes = np.array(
            self.classes if plain else [*self.classes, None], None if plain else object
        )
        labels = classes[np.where(np.isnan(probability), -1, best.numpy())]
        columns = {"label": labels, "probability": probability}
        if probabilities:
            names = self.header.classes
            columns |= {f"p:{name}": chances[:, c].numpy() for c, name in enumerate(names)}
        for name, cells in kept.items():
            free = name
            while free in (*columns, examples.index.name) or (free != name and free in kept):
                free = f"input:{free}"
            if free != name:
                log.info("The answer has a column %s of its own, so yours is %s.", name, free)
            columns[free] = cells
        return pd.DataFrame(columns, examples.index)

    def probabilities(self, inputs: Inputs, *, decimal: str | None = None) -> pd.DataFrame:
        """Give the probability of every class for new examples.

        Args:
            inputs: Anything that `predict` takes.
            decimal: A CSV table's decimal mark, if that is in doubt.

        Returns:
            A DataFrame with a column for each class, indexed by file or by row.

        Example:
            >>> from sklearn.datasets import load_digits
            >>> best = casn.best_config("runs/digits", test_domain="75")
            >>> model = casn.load_model(best.checkpoint)
            >>> model.probabilities(load_digits().data[:3]).shape
            (3, 10)
        """
        findings = Findings()
        examples = self._read(inputs, decimal, findings)
        chances = self._logits(examples, findings).double().softmax(1)
        return pd.DataFrame(chances.numpy(), examples.index, list(self.classes))

    def evaluate(self, inputs: Inputs, *, decimal: str | None = None) -> EvaluationResult:
        """Score the model on labelled data by every metric: overall, by domain and by class.

        Args:
            inputs: A table or DataFrame with the label column of training, a folder or list of
                images with their classes, a `.npz` file with `x` and `y`, or the name of a built-in
                data set.
            decimal: A CSV table's decimal mark, if that is in doubt.

        Returns:
            An `EvaluationResult`, which also lists the wrong examples.

        Example:
            >>> best = casn.best_config("runs/digits", test_domain="75")
            >>> model = casn.load_model(best.checkpoint)
            >>> scores = model.evaluate("rotated-digits")
            >>> scores.domains["role"].tolist()
            ['train', 'train', 'train', 'train', 'train', 'new']
        """
        findings, header = Findings(), self.header
        inputs, answers = split_answers(inputs, header, findings)
        examples = self._read(inputs, decimal, findings, [*filter(None, [header.subgroup_column])])
        if isinstance(inputs, np.ndarray) and answers:  # A data set's rows count from 1.
            examples.index += 1
        truth = read_truth(answers or examples.table, header, findings)
        logits = self._logits(examples, findings).numpy()[truth.rows]
        offsets = self.calibrator.offsets.cpu().numpy()
        return evaluate(logits, offsets, examples.index[truth.rows], truth, header)

    def checkpoint(self) -> Checkpoint:
        # Copies, as safetensors takes neither channels-last tensors nor tied ones.
        tensors = {
            name: tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)
            for name, tensor in self.state_dict().items()
            if not NOT_STORED.match(name)
        }
        return Checkpoint(self.header, tensors)

    def extra_repr(self) -> str:
        return f"classes={len(self.classes)}, input_shape={self.input_shape}, {self.precision}"

    def _read(
        self, inputs: Inputs, decimal: str | None, findings: Findings, extras: Sequence[str] = ()
    ) -> Examples:
        examples = read_inputs(inputs, self.preprocessor, decimal, findings, extras)
        if isinstance(examples, Features) and not self.allow_outliers:
            examples.limits = self.preprocessor.limits
        return examples

    @property
    def _device(self) -> torch.device:
        return next(self.members.parameters()).device

    @property
    def _batch_size(self) -> int:
        return self.preprocessor.batch_size(self._device)

    @torch.no_grad()
    def _rehearsed(self) -> "Model":
        """After a whole batch, whose memory torch then keeps for the real ones."""
        if self.header.takes_texts:
            long = dict.fromkeys(self.header.signature.texts, "a " * 512)
            texts = self._read([long] * self._batch_size, None, Findings())
            ((_, batch),) = texts.batches(self._batch_size)
        else:
            batch = torch.zeros(self._batch_size, *self.input_shape)
        with exact_kernels(self._device):
            self(batch).cpu()
        return self

    @torch.no_grad()
    @gpu_faults_explained()
    def _logits(self, examples: Examples, findings: Findings) -> Tensor:
        """NaN for each example that has no answer."""
        logits = torch.full((len(examples.index), len(self.classes)), torch.nan)
        overflowed, reported, training = [], time.monotonic(), self.training
        labelled = announced = 0
        self.eval()
        try:
            for rows, batch in examples.batches(self._batch_size):
                with exact_kernels(self._device):
                    answers = self(batch).float().cpu()
                finite, at = answers.isfinite().all(1), torch.tensor(rows)
                logits[at[finite]] = answers[finite]
                overflowed += [examples.place(row) for row in at[~finite].tolist()]
                labelled += int(finite.sum())
                if time.monotonic() - reported > PROGRESS_SECONDS:
                    log.info("Labelled %s of %s.", f"{labelled:,}", f"{len(logits):,}")
                    reported, announced = time.monotonic(), labelled
        finally:
            self.train(training)
        if 0 < announced < labelled:
            log.info("Labelled %s of %s.", f"{labelled:,}", f"{len(logits):,}")
        examples.report(findings, strict=False)
        if overflowed:
            findings.warn(
                f"The model's output is not finite for {counted(len(overflowed), 'example')}, "
                "left without a label. Look for extreme values.",
                overflowed,
            )
        findings.deliver()
        return logits


def _kept_columns(examples: Examples, names: Sequence[str]) -> dict[str, Any]:
    """The cells as the table has them, so that the id 007 does not become 7."""
    if (table := examples.table) is None:
        for name in names:
            raise InputError(f"The input is no table, so it has no column {name} to keep.")
        return {}
    columns = [table.need(name, "It was to be kept.") for name in names]
    if table.in_memory:
        return {name: table.column(name).array for name in columns}
    return {name: pd.Series(list(table.values(name)), dtype=object).array for name in columns}
