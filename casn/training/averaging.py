"""`averaging`: means of the weights along a run, which are evaluated in place of the live ones."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn

from casn.algorithms.hyperparameters import REFERENCE_STEPS

SMA_START = 100
"""In a run of `REFERENCE_STEPS`."""
EMA_SPEED = 4
"""Half of the average then comes from the latest sixth of the steps."""
SWAD_WINDOW, SWAD_PATIENCE, SWAD_TOLERANCE = 3, 6, 1.3


def weights_of(model: nn.Module) -> list[Tensor]:
    """What is averaged: the parameters, and batch norm's statistics, which must go with them."""
    norms = (part for part in model.modules() if getattr(part, "track_running_stats", False))
    tensors = [*model.parameters(), *(one for part in norms for one in part.buffers(False))]
    return [one.detach() for one in tensors if one.is_floating_point()]


@dataclass
class Mean:
    """Of the weights after so many steps."""

    steps: int = 0
    weights: list[Tensor] = field(default_factory=list)

    def add(self, other: "Mean", speed: int = 1) -> None:
        """The other's steps count `speed` times."""
        if not self.steps:
            self.weights = [one.clone() for one in other.weights]
        elif other.steps:
            share = speed * other.steps / (self.steps + speed * other.steps)
            for ours, theirs in zip(self.weights, other.weights, strict=True):
                ours.lerp_(theirs, share)
        self.steps += other.steps


def merged(*means: Mean) -> Mean:
    total = Mean()
    for mean in means:
        total.add(mean)
    return total


class Averager:
    """This one averages nothing."""

    ended = False
    """Whether further training could not change the average."""

    def __init__(self, model: nn.Module, steps: int) -> None:
        self.live, self.steps = weights_of(model), steps
        self.means: list[Mean] = []
        self.losses: list[float] = []

    def after_step(self, step: int) -> None:
        pass

    def before_evaluation(self, live_loss: Callable[[], float]) -> dict[str, float]:
        """Returns what to log."""
        return {}

    def average(self) -> Mean:
        """Without any steps, the live weights stand."""
        return Mean()

    @contextmanager
    def applied(self, for_good: bool) -> Iterator[None]:
        """The model has the averaged weights."""
        average = self.average()
        weights = self.live if average.steps else []
        live = [one.clone() for one in weights]
        _copy(weights, average.weights)
        yield
        if not for_good:
            _copy(weights, live)

    def state(self) -> dict[str, Any]:
        return {"means": list(map(vars, self.means)), "losses": self.losses}

    def restore(self, state: Mapping[str, Any]) -> None:
        self.means, self.losses = [Mean(**one) for one in state["means"]], state["losses"]


class SMA(Averager):
    """Arpit et al. (NeurIPS 2022): the plain mean from an early step on."""

    def after_step(self, step: int) -> None:
        if step >= max(1, round(SMA_START * self.steps / REFERENCE_STEPS)):
            self.means = self.means or [Mean()]
            self.means[0].add(Mean(1, self.live))

    def average(self) -> Mean:
        return self.means[0] if self.means else Mean()


class EMA(SMA):
    """A moving average whose memory grows with the run, so it needs no setting for any length."""

    def after_step(self, step: int) -> None:
        self.means = self.means or [Mean()]
        self.means[0].add(Mean(1, self.live), EMA_SPEED)


class SWAD(Averager):
    """Cha et al. (NeurIPS 2021): the mean over the valley of the live model's validation loss.

    A stretch is the steps between two evaluations, and `losses` has the loss at the end of each.
    The last of `means` is the stretch under way. Before it are the latest stretches, until the
    valley starts; from then on, the valley, and the stretches above the threshold that follow it.
    """

    def __init__(self, model: nn.Module, steps: int) -> None:
        super().__init__(model, steps)
        self.means = [Mean()]

    def after_step(self, step: int) -> None:
        if step:
            self.means[-1].add(Mean(1, self.live))

    def before_evaluation(self, live_loss: Callable[[], float]) -> dict[str, float]:
        if not self.means[-1].steps:
            return {}
        self.losses.append(live_loss())
        if self._start() is None:
            self.means = self.means[1 - SWAD_WINDOW :]
        else:
            # There are three: the window that has just started the valley, or else the valley,
            # what followed it and the latest stretch. The first is never above the threshold.
            cut = max(1, 3 - self._above())
            self.means = [merged(*self.means[:cut]), merged(*self.means[cut:])]
        self.ended = self._above() >= SWAD_PATIENCE
        self.means.append(Mean())
        return {"swad/val_loss": self.losses[-1]}

    def average(self) -> Mean:
        """As if the run ended here."""
        if self._start() is None:
            return merged(*self.means[-2:])
        return self.means[0] if self.ended else merged(*self.means)

    def restore(self, state: Mapping[str, Any]) -> None:
        super().restore(state)
        self.ended = self._above() >= SWAD_PATIENCE

    def _start(self) -> int | None:
        """The first stretch whose loss is the least of its window."""
        losses, starts = self.losses, range(len(self.losses) - SWAD_WINDOW + 1)
        return next((i for i in starts if losses[i] <= min(losses[i : i + SWAD_WINDOW])), None)

    def _above(self) -> int:
        """How many of the latest stretches in a row exceed the valley's threshold."""
        if (start := self._start()) is None:
            return 0
        threshold = SWAD_TOLERANCE * sum(self.losses[start : start + SWAD_WINDOW]) / SWAD_WINDOW
        return next(i for i, loss in enumerate(reversed(self.losses)) if loss <= threshold)


AVERAGERS: dict[str, type[Averager]] = {"none": Averager, "ema": EMA, "sma": SMA, "swad": SWAD}


def _copy(targets: list[Tensor], sources: list[Tensor]) -> None:
    for target, source in zip(targets, sources, strict=True):
        target.copy_(source)
