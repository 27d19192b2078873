"""What training a network and fitting a reference row have in common."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import torch

from casn.algorithms.hyperparameters import HParams
from casn.algorithms.learner import Learner
from casn.algorithms.registry import name_of
from casn.data.dataset import Dataset
from casn.data.labels import label_type
from casn.data.loaders import make_loader
from casn.data.splits import Splits
from casn.inference.checkpoint import Checkpoint, Header
from casn.inference.preprocessor import Preprocessor
from casn.metrics import ACCURACY, METRICS, Metric, mean_of_defined
from casn.models.backbones import stated_in_full
from casn.models.network import Network
from casn.training.evaluation import Evaluation, Evaluator

LEAST_GAIN = 0.003
"""In a validation score or loss, for a run to go on."""
LEAST_STEPS = 100
GUESSING = 0.6
"""A model with no higher AUROC has yet to find the pattern, which can take hundreds of steps."""


@dataclass(frozen=True, kw_only=True)
class TrainerConfig:
    """With the data and its splits, all that determines a run's result."""

    algorithm: type[Learner]
    hparams: HParams
    seed: int
    steps: int
    eval_every: int
    network: Network = field(default_factory=Network)
    """Needed for images and texts."""
    precision: str = "fp32"
    augment_validation: bool = False
    batched_augmentation: bool = False
    """Whether images come from the pixel cache, to be augmented on the device."""
    domains_per_step: int | None = None
    """None, or at least the number of training domains, means all."""
    metric: Metric = ACCURACY
    patience: int | Literal["auto"] | None = None
    """The evaluations without a better validation score after which the run ends. With `auto`,
    it ends at twice the step of its last gain, as gains come the more slowly the later it is."""
    by_val_domains: bool = True
    """Whether the fold's validation domains give that score, if it has any."""
    preprocessor: Preprocessor | None = None
    """That of the model which this run is to join as a member. By default it fits its own."""


class BaseTrainer(ABC):
    algorithm: Learner

    def __init__(
        self, data: Dataset, splits: Splits, config: TrainerConfig, device: torch.device
    ) -> None:
        self.splits, self.config, self.device = splits, config, device
        self.pool = np.concatenate(list(splits.train.values()))
        if config.preprocessor:
            self.preprocessor, self.data = config.preprocessor, config.preprocessor.encode(data)
        else:
            fitted = Preprocessor.fit(data, self.pool, config.network, config.precision)
            self.preprocessor, self.data = fitted
        backbone = config.network.trainable
        self.augments = bool(backbone and backbone.augment)
        batched = self.augments and config.batched_augmentation
        self.loader = make_loader(self.data, backbone, device, batched)
        self.evaluator = Evaluator(
            self.data, self.loader, splits, config.seed, self.augments and config.augment_validation
        )
        self.step = 0
        """The next one."""
        self.best: dict[str, float] = {}
        self.waited = 0

    def train(self, between_steps: Callable[[], None] | None = None) -> Iterator[Evaluation]:
        """Train, pausing at each evaluation with `algorithm` as it was measured."""
        with closing(self._evaluations(between_steps)) as evaluations:
            for evaluation in evaluations:
                ends = self._is_out_of_patience(evaluation)
                yield evaluation
                if ends:
                    return

    def _is_out_of_patience(self, evaluation: Evaluation) -> bool:
        config, step = self.config, evaluation.step
        onset = max(1, config.algorithm._onset(config.hparams))
        self.waited += step > onset  # A penalty must get the whole patience to act.
        # The loss shows progress where the metric is coarse, or near its best.
        for metric in (config.metric, METRICS["log_loss"]) if step else ():
            merit = self.merit(evaluation, metric)
            if merit > self.best.get(metric.name, -math.inf) + LEAST_GAIN:
                self.best[metric.name], self.waited = merit, 0
        if config.patience != "auto":
            return self.waited == config.patience
        since = max(onset, step - self.waited * config.eval_every)
        guesses = 0 <= self.merit(evaluation, METRICS["auroc"]) <= GUESSING  # Not if undefined.
        return not guesses and step >= max(LEAST_STEPS, 2 * since)

    def merit(self, evaluation: Evaluation, metric: Metric) -> float:
        """Its validation score, signed so that more is better."""
        splits = self.splits
        domains = (self.config.by_val_domains and splits.val_domains) or splits.validation
        score = mean_of_defined(evaluation.scores["out"][name][metric.name] for name in domains)
        return -math.inf if score is None else metric.merit(score)

    @abstractmethod
    def _evaluations(self, between_steps: Callable[[], None] | None) -> Generator[Evaluation]:
        """Up to the last step."""

    def checkpoint(self, step: int) -> Checkpoint:
        """A copy of the model, at the pause for this step."""
        from casn.inference.model import Model  # Training itself needs no pandas.

        return Model(self.header(step), self.preprocessor, [self.algorithm]).checkpoint()

    def header(self, step: int) -> Header:
        config, data, splits = self.config, self.data, self.splits
        return Header(
            row=name_of(config.algorithm),
            version=str(config.algorithm.version),
            hparams=dict(config.hparams),
            members=[{"seed": config.seed, "step": step}],
            signature=self.preprocessor.signature,
            backbone=stated_in_full(config.network.identity),
            precision=config.precision,
            classes=list(data.classes),
            label_type=label_type(data),
            positive=list(data.positive),
            negative=list(data.negative),
            subgroup_column=data.options.subgroup_column,
            train_domains=list(splits.train),
            val_domains=list(splits.val_domains),
            test_domains=[name for name in splits.test if name not in splits.train],
        )

    def state(self) -> dict[str, Any]:
        """Taken between steps, it lets a new trainer of the same run end as this one would."""
        return {"step": self.step, "best": dict(self.best), "waited": self.waited}

    def restore(self, state: Mapping[str, Any]) -> None:
        self.step, self.best, self.waited = state["step"], state["best"], state["waited"]
