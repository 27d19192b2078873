"""One training run under DomainBed's protocol."""

import math
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from casn.algorithms import ROWS
from casn.bounds import derived_terms
from casn.data.dataset import FeatureTable
from casn.data.splits import split_domains
from casn.hardware import default_device
from casn.hashing import derive_seed
from casn.hyperparameters import HParams

EVALUATION_BATCH = 1024


@dataclass(frozen=True, kw_only=True)
class Run:
    """With the data, all that determines a run's result."""

    row: str
    hparams: HParams
    train_domains: tuple[str, ...]
    test_domains: tuple[str, ...]
    seed: int
    steps: int
    eval_every: int


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    step: int
    """Counted from 0, as in DomainBed: step 0 has had one update."""
    accuracy: dict[str, dict[str, float]]
    """By split and domain: `out` for the training domains, `in` and `out` for the held-out."""
    metrics: dict[str, float]
    """`train/…` as means since the last evaluation, `bound/…` and `test/bound/…`."""


class DivergedError(ArithmeticError):
    """A training loss or a validation output is no longer finite."""


class Trainer:
    def __init__(self, data: FeatureTable, run: Run, device: torch.device | None = None) -> None:
        self.run = run
        self.device = device or default_device()
        with warnings.catch_warnings():
            # Arrays from Ray's object store are read-only, and we only read them.
            warnings.filterwarnings("ignore", "The given NumPy array is not writable")
            self.x = torch.from_numpy(data.x).to(self.device)
            self.y = torch.from_numpy(data.y).to(self.device)
        self.splits = split_domains(data.domain, data.domains, run.seed)
        in_splits = [self.splits["in"][domain] for domain in run.train_domains]
        self.pool = np.concatenate(in_splits)
        self.edges = np.cumsum([0, *map(len, in_splits)])[:, None]

        # Every generator starts afresh: a reused worker must not remember its last run.
        torch.manual_seed(derive_seed("network", run.seed))
        self.sampler = np.random.default_rng(derive_seed("batches", run.seed))
        self.algorithm = ROWS[run.row](self.x.shape[1], len(data.classes), run.hparams)
        self.algorithm.to(self.device)
        self.algorithm.standardise.fit(self.x[self.pool])

    def train(self) -> Iterator[Evaluation]:
        """Train to the end, pausing at each evaluation with `algorithm` as it was measured."""
        # Adam's moments for dead units decay into denormals, on which CPUs are many times slower.
        torch.set_flush_denormal(True)
        try:
            losses: dict[str, list[Tensor]] = defaultdict(list)
            for step in range(self.run.steps):
                for name, value in self.algorithm.update(*self.next_batch(), step).items():
                    losses[name].append(value.detach())
                if step % self.run.eval_every == 0 or step == self.run.steps - 1:
                    # The caller may draw random numbers too.
                    with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
                        yield self.evaluate(step, losses)
                    losses.clear()
        finally:
            torch.set_flush_denormal(False)

    def next_batch(self) -> tuple[Tensor, Tensor]:
        """One batch from each training domain's *in* split, drawn with replacement."""
        shape = len(self.run.train_domains), self.run.hparams["batch_size"]
        drawn = self.pool[self.sampler.integers(self.edges[:-1], self.edges[1:], shape)]
        rows = torch.from_numpy(drawn.ravel()).to(self.device, non_blocking=True)
        return self.x.index_select(0, rows).unflatten(0, shape), self.y[rows].view(shape)

    def evaluate(self, step: int, losses: Mapping[str, list[Tensor]]) -> Evaluation:
        metrics = {f"train/{name}": torch.stack(v).mean().item() for name, v in losses.items()}
        self.algorithm.eval()
        val, val_bounds, val_finite = self.measure("out", self.run.train_domains)
        # What happens on a held-out domain, overflow included, decides nothing.
        test_in, test_bounds, _ = self.measure("in", self.run.test_domains)
        test_out, _, _ = self.measure("out", self.run.test_domains)
        self.algorithm.train()
        if not (val_finite and all(map(math.isfinite, metrics.values()))):
            raise DivergedError(f"the loss or the outputs were not finite by step {step}")
        metrics |= {f"bound/{name}": value for name, value in val_bounds.items()}
        metrics |= {f"test/bound/{name}": value for name, value in test_bounds.items()}
        return Evaluation(
            step=step, accuracy={"in": test_in, "out": val | test_out}, metrics=metrics
        )

    @torch.no_grad()
    def measure(
        self, split: str, domains: Sequence[str]
    ) -> tuple[dict[str, float], dict[str, float], bool]:
        """Each domain's accuracy, the bound terms over all of them, and if all was finite."""
        # Its own generator, so that neither a held-out domain nor `eval_every` moves training.
        generator = torch.Generator(self.device).manual_seed(derive_seed("draws", self.run.seed))
        accuracy, finite = {}, True
        terms: dict[str, list[Tensor]] = defaultdict(list)
        for domain in domains:
            rows = torch.from_numpy(self.splits[split][domain]).to(self.device)
            correct = 0
            for batch in rows.split(EVALUATION_BATCH):
                x, y = self.x.index_select(0, batch), self.y[batch]
                logits, batch_terms = self.algorithm.measure(x, y, generator)
                # argmax takes a NaN for the largest value, which must not count as an answer.
                answered = logits.isfinite().all(1)
                correct += int(((logits.argmax(1) == y) & answered).sum())
                finite &= bool(answered.all())
                for name, values in batch_terms.items():
                    terms[name].append(values)
            accuracy[domain] = correct / len(rows)
        means = {name: torch.cat(v).double().mean().item() for name, v in terms.items()}
        if means:
            means |= derived_terms(means, len(self.pool))
        return accuracy, means, finite
