"""What a row of the table trains: a network, which is an `Algorithm`, or a `Reference`."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from casn.algorithms.hyperparameters import HParams, Hyperparameter, Regime
from casn.models.featurizer import Featurizer
from casn.models.scaling import Scaler

ONSET_WORDS = re.compile("anneal|warm_?up")
"""One of these in a hyperparameter's name does what `marks_onset` does."""


@dataclass(frozen=True, kw_only=True)
class Task:
    input_shape: tuple[int, ...]
    """Of one example: (width,) or (channels, height, width)."""
    classes: int
    domains: int
    draws_domains: bool = False
    """Whether the domains of a step are drawn, and not each of them in turn."""
    scaler: Scaler | None = None
    """The preprocessor's, for features. The learner applies it, since trees want it left out."""
    backbone: Featurizer | None = None
    """The network to train under the head, if any."""


class Learner(nn.Module, ABC):
    """Once trained, it is a member of a `Model`."""

    hyperparameters: ClassVar[tuple[Hyperparameter, ...]] = ()
    """A tuple of its own `Hyperparameter`s. They add to, or replace, those that every network
    has."""
    min_domains: ClassVar[int] = 1
    """The fewest training domains that it can use."""
    version: ClassVar[int] = 2
    """Raise it with any change to the results. Sweeps then refuse to mix old and new trials."""
    takes_terms: ClassVar[bool] = False
    """Whether it reads the words of texts, in place of a backbone's features."""

    def __init__(self, task: Task, hparams: HParams) -> None:
        super().__init__()
        self.hparams = dict(hparams)
        """The trial's hyperparameters, by name."""
        self.n_classes = task.classes
        """The number of classes."""
        self.standardise = task.scaler

    @abstractmethod
    def predict(self, x: Tensor) -> Tensor: ...

    @classmethod
    @abstractmethod
    def _all_hyperparameters(cls, regime: Regime) -> tuple[Hyperparameter, ...]: ...

    @classmethod
    def _declares(cls, name: str) -> bool:
        return any(h.name == name for h in cls.hyperparameters)

    @classmethod
    def _onset(cls, hparams: HParams) -> float:
        """The step by which all of a run's penalties have set in."""
        declared = cls._all_hyperparameters(Regime.FEATURES)
        marks = (h.name for h in declared if h.marks_onset or ONSET_WORDS.search(h.name))
        steps = (hparams.get(name) for name in marks)
        return max((step for step in steps if isinstance(step, int | float)), default=0)

    def _scaled(self, x: Tensor) -> Tensor:
        return self.standardise(x) if self.standardise else x

    def _measure(
        self, x: Tensor, y: Tensor, generator: torch.Generator
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """What `predict` gives, and the bound terms per example if the learner has them."""
        return self.predict(x), {}
