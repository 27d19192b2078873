"""Measuring a model on the rows that validate it, score it and serve the oracle."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from casn.algorithms.base import risk
from casn.algorithms.bounds import derived_terms
from casn.algorithms.learner import Learner
from casn.data.dataset import Examples, FeatureTable
from casn.data.loaders import BatchRequest, Loader
from casn.data.splits import RowsByDomain, Splits
from casn.hashing import derive_seed
from casn.metrics import Scores, score

MOST_LOGITS = 2**24
"""Of one split, to keep. Beyond that, those of features are computed again as they are scored."""


def evaluated_steps(steps: int, eval_every: int) -> list[int]:
    return [*range(0, steps - 1, eval_every), steps - 1]


class DivergedError(ArithmeticError):
    """A training loss or a validation output is no longer finite."""


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    step: int
    """Counted from 0, as in DomainBed: step 0 has had one update."""
    logits: dict[str, dict[str, Tensor]] = field(compare=False, repr=False)
    """On the CPU and by domain, under `validation`, `val_domains`, `test` and `oracle`."""
    rows: dict[str, RowsByDomain] = field(compare=False, repr=False)
    """Those that `logits` has: all of a split's, or a sample if they exceed `MOST_LOGITS`."""
    scores: dict[str, dict[str, Scores]]
    """By domain, under the record's names: `in` for `test`, and `out` for the others."""
    metrics: dict[str, float]
    """`train/…` as means since the last evaluation, `bound/…` and `test/bound/…`."""


@dataclass(frozen=True)
class _LazyLogits:
    algorithm: Learner
    loader: Loader
    rows: np.ndarray

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), self.algorithm.n_classes

    @torch.no_grad()
    def __getitem__(self, part: slice) -> np.ndarray:
        ((x, _),) = self.loader.load([(self.rows[part], None)])
        return self.algorithm.predict(x).float().cpu().numpy()


@dataclass(frozen=True)
class Evaluator:
    data: Examples
    loader: Loader
    splits: Splits
    seed: int
    augment_validation: bool

    def evaluate(self, algorithm: Learner, step: int, losses: dict[str, Tensor]) -> Evaluation:
        algorithm.eval()
        splits, augmented_at = self.splits, step if self.augment_validation else None
        names = "validation", "val_domains", "test", "oracle"
        rows = {name: self._sample(getattr(splits, name)) for name in names}
        outputs = {
            name: self._forward(algorithm, its, augmented_at if name == "validation" else None)
            for name, its in rows.items()
        }

        # All the work is queued, so only the first value that is read waits for the device.
        metrics = {f"train/{name}": loss.item() for name, loss in losses.items()}
        examples = sum(map(len, splits.train.values()))
        for split, prefix in ("validation", "bound"), ("test", "test/bound"):
            if means := {name: mean.item() for name, mean in outputs[split][1].items()}:
                means |= derived_terms(means, examples)
                metrics |= {f"{prefix}/{name}": mean for name, mean in means.items()}
        logits = {
            split: {domain: its.cpu() for domain, (its, _) in by_domain.items()}
            for split, (by_domain, _) in outputs.items()
        }
        # What happens on a held-out domain, overflow included, decides nothing.
        if not all(
            one.isfinite().all() for one in (*losses.values(), *logits["validation"].values())
        ):
            raise DivergedError(f"the loss or the outputs were not finite by step {step}")
        scores: dict[str, dict[str, Scores]] = {"in": {}, "out": {}}
        for split, by_domain in logits.items():
            for domain, its in by_domain.items():
                every = getattr(splits, split)[domain]
                found = its.float().numpy()
                whole = (
                    found if len(its) == len(every) else _LazyLogits(algorithm, self.loader, every)
                )
                scores["in" if split == "test" else "out"][domain] = score(
                    whole, *self.data.truth(every)
                )
        algorithm.train()
        return Evaluation(step=step, logits=logits, rows=rows, scores=scores, metrics=metrics)

    def _sample(self, split: RowsByDomain) -> RowsByDomain:
        """A backbone's logits are all kept, as they would take too long to compute again."""
        size = sum(map(len, split.values())) * len(self.data.classes)
        every = 1 + size // MOST_LOGITS if isinstance(self.data, FeatureTable) else 1
        return {domain: rows[::every] for domain, rows in split.items()}

    def validation_loss(self, algorithm: Learner) -> float:
        """The mean over the training domains of their validation rows' cross-entropy."""
        by_domain, _ = self._forward(algorithm.eval(), self._sample(self.splits.validation))
        algorithm.train()
        return torch.stack([risk(*pair) for pair in by_domain.values()]).mean().item()

    @torch.no_grad()
    def _forward(
        self, algorithm: Learner, split: RowsByDomain, augmented_at: int | None = None
    ) -> tuple[dict[str, tuple[Tensor, Tensor]], dict[str, Tensor]]:
        """On the device: each domain's logits and labels, and the bound terms over all of them."""
        # Its own generator, so that neither a held-out domain nor `eval_every` moves training.
        generator = torch.Generator(self.loader.device).manual_seed(derive_seed("draws", self.seed))
        sizes = list(map(len, split.values()))
        # One tensor for each output and not one for each batch: see `Trainer.losses`.
        whole: dict[str, Tensor] = {}
        done = 0
        for x, y in self.loader.load(self._requests(split, augmented_at)):
            logits, terms = algorithm._measure(x, y, generator)
            for name, values in {"logits": logits, "labels": y, **terms}.items():
                if name not in whole:
                    whole[name] = values.new_empty(sum(sizes), *values.shape[1:])
                whole[name][done : done + len(y)] = values
            done += len(y)
        if not whole:
            return {}, {}
        pairs = zip(whole.pop("logits").split(sizes), whole.pop("labels").split(sizes), strict=True)
        means = {name: values.double().mean() for name, values in whole.items()}
        return dict(zip(split, pairs, strict=True)), means

    def _requests(self, split: RowsByDomain, augmented_at: int | None) -> Iterator[BatchRequest]:
        size = self.loader.evaluation_size
        if isinstance(self.data, FeatureTable) and split:  # A batch's cost is then mostly fixed.
            split = {"all": np.concatenate(list(split.values()))}
        for domain, rows in split.items():
            for start in range(0, len(rows), size):
                seed = derive_seed("augmentation", self.seed, (domain, augmented_at, start))
                yield rows[start : start + size], None if augmented_at is None else seed
