"""Training at each spurious degree, and measuring how c depends on each factor."""

import logging
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import nn

from casn.algorithms.base import Algorithm
from casn.algorithms.hyperparameters import Regime
from casn.algorithms.registry import ALGORITHMS
from casn.data.builtin.synthetic import FACTORS, Sample, as_table, draw
from casn.data.splits import OUT_SHARE
from casn.hashing import derive_seed
from casn.models.backbones import BackboneFactory
from casn.models.network import Network
from casn.synthetic.correlation import distance_correlation
from casn.training import TrainerConfig
from casn.training.process import isolated, using_threads
from casn.training.trainer import Trainer

log = logging.getLogger("casn")

TRAINED = ("casn-base", "casn-no-m")
IDEAL = "ideal"
"""The row for c = sn. The factors depend on each other, so even this c correlates with all four."""
TRAINING_SIZE = 20_000
TEST_SIZE = 500
WIDTHS = (64, 32, 128)
CPU = torch.device("cpu")


@dataclass(frozen=True, kw_only=True)
class Correlations:
    """The distance correlation of one row's c with one factor, at one degree."""

    degree: float
    algorithm: str
    factor: str
    by_seed: tuple[float, ...]

    @property
    def mean(self) -> float:
        return statistics.fmean(self.by_seed)

    @property
    def stderr(self) -> float | None:
        seeds = len(self.by_seed)
        return statistics.stdev(self.by_seed) / math.sqrt(seeds) if seeds > 1 else None


def run_experiment(degrees: Sequence[float], seeds: int, steps: int) -> list[Correlations]:
    # The network is too small to gain from more, and their number would change the last digits.
    with using_threads(1), isolated(CPU):
        return [result for degree in degrees for result in _at_degree(degree, seeds, steps)]


def _at_degree(degree: float, seeds: int, steps: int) -> list[Correlations]:
    runs = []
    for seed in range(seeds):
        log.info("Training at degree %g, seed %d of %d.", degree, seed + 1, seeds)
        runs.append(measure(degree, seed, steps))
    return [
        Correlations(
            degree=degree,
            algorithm=row,
            factor=factor,
            by_seed=tuple(run[row][index] for run in runs),
        )
        for row in (*TRAINED, IDEAL)
        for index, factor in enumerate(FACTORS)
    ]


def measure(degree: float, seed: int, steps: int) -> dict[str, list[float]]:
    """By row, the correlation with each factor. The rows share their data and their batches."""
    rng = np.random.RandomState(derive_seed("synthetic", seed))
    # A share is set aside for validation.
    training = draw(round(TRAINING_SIZE / (1 - OUT_SHARE)), degree, rng)
    test = draw(TEST_SIZE, degree, rng)
    causes = {IDEAL: test.factors[:, 0]}
    for row in TRAINED:
        algorithm = train(row, training, degree, seed, steps).eval()
        with torch.no_grad():
            causes[row] = algorithm.features(torch.from_numpy(test.x)).numpy()  # The mean of c.
    return {
        row: [distance_correlation(c, factor) for factor in test.factors.T]
        for row, c in causes.items()
    }


def train(row: str, sample: Sample, degree: float, seed: int, steps: int) -> Algorithm:
    """The row after its last step, at its defaults for tables."""
    data, algorithm = as_table({degree: sample}), ALGORITHMS[row]
    hyperparameters = algorithm._all_hyperparameters(Regime.FEATURES)
    config = TrainerConfig(
        algorithm=algorithm,
        hparams={h.name: h.for_steps(steps).default for h in hyperparameters},
        seed=seed,
        steps=steps,
        eval_every=steps,
        network=Network(trainable=BackboneFactory(build=_mlp)),
    )
    trainer = Trainer(data, data.splits(data.domains, (), seed), config, CPU)
    for _ in trainer.train():
        pass
    return trainer.algorithm


def _mlp(width: int) -> nn.Module:
    layers = (nn.Sequential(nn.Linear(*sizes), nn.ELU()) for sizes in pairwise((width, *WIDTHS)))
    return nn.Sequential(*layers)
