"""The selection rules: which trial and step stand for a cell."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, cast

from analysis.record.schema import Cell, Trial
from analysis.record.ties import leaders, with_ties
from casn.metrics import ACCURACY, METRICS, Metric, mean_of_defined

if TYPE_CHECKING:
    from analysis.record.sweep import Record

ByStep = dict[int, float | None]


@dataclass(frozen=True)
class SelectedTrial:
    """A trial at its selected step. Where no metric is named, it is the trial's own."""

    trial: Trial
    step: int
    val_score: float
    """What the rule measures."""
    rule: "Rule" = field(compare=False, repr=False)

    @property
    def merit(self) -> float:
        """`val_score`, signed so that more is better."""
        return METRICS[self.trial.metric].merit(self.val_score)

    def held_out(self, metric: Metric | None = None, domains: Sequence[str] = ()) -> float | None:
        """The mean over these scored domains, or all. None if it is undefined for each."""
        return held_out_score(self.trial, self.trial.steps.index(self.step), metric, domains)

    @property
    def test_score(self) -> float | None:
        return self.held_out()

    @property
    def val_accuracy(self) -> float:
        return self.rule.scores(self.trial, ACCURACY)[self.step]

    @property
    def test_accuracy(self) -> float:
        return cast(float, self.held_out(ACCURACY))


class Rule(ABC):
    """Its subclasses in this file are the values of the spec's `selection`."""

    name: ClassVar[str]
    measures: ClassVar[str]
    """In words, with {} for the metric."""
    uses_test_data: ClassVar[bool] = False
    needs_val_domains: ClassVar[bool] = False
    needs_whole_runs: ClassVar[bool] = False
    """It cannot judge a trial while that runs, and it needs a held-out domain."""
    needs_other_runs: ClassVar[bool] = False
    """It judges a trial by runs of its configuration on other folds."""

    def __init__(self, record: "Record | None" = None) -> None:
        self.record = record

    def __str__(self) -> str:
        return self.name

    @classmethod
    def describe(cls, metric: Metric) -> str:
        return f"{cls.name} ({cls.measures.format(metric)})"

    @abstractmethod
    def validate(self, trial: Trial, metric: str) -> ByStep:
        """The trial's score at each step that the rule may choose."""

    def needs(self, cell: Cell) -> list[Cell]:
        """The groups of other runs without which it cannot judge the cell's trials."""
        return []

    def scores(self, trial: Trial, metric: Metric | None = None) -> dict[int, float]:
        """Those that are defined, by the trial's own metric unless one is given."""
        found = self.validate(trial, metric.name if metric else trial.metric)
        defined = {step: score for step, score in found.items() if score is not None}
        return with_ties(defined, trial.tie_tolerance)

    def best_step(self, trial: Trial) -> int | None:
        """A tie goes to the earliest, as in DomainBed."""
        return _best_step(trial, self.scores(trial))

    def step_to_keep(self, trial: Trial, last: int) -> int | None:
        """Before the trial starts, the step of its checkpoint. None if it will find that itself."""
        return None

    def pick(self, trial: Trial) -> SelectedTrial | None:
        """None for a trial that failed or diverged, however well it did before that."""
        scores = self.scores(trial) if is_usable(trial) else {}
        step = _best_step(trial, {step: scores[step] for step in trial.steps if step in scores})
        return None if step is None else SelectedTrial(trial, step, scores[step], self)

    def select(self, trials: Iterable[Trial]) -> SelectedTrial | None:
        return best_of(map(self.pick, trials))


class TrainingDomain(Rule):
    name, measures = "training-domain", "mean {} on the training domains' validation splits"

    def validate(self, trial: Trial, metric: str) -> ByStep:
        if "mean" in trial.scores.get(metric, ()):
            return _curve(trial, metric, "mean", ["out"])
        return _curve(trial, metric, "out", trial.train_domains)


class ValidationDomains(Rule):
    name, measures = "validation-domains", "mean {} on the validation domains, which never train"
    needs_val_domains = True

    def validate(self, trial: Trial, metric: str) -> ByStep:
        return _curve(trial, metric, "out", trial.val_domains)


class LeaveOneDomainOut(Rule):
    name = "leave-one-domain-out"
    measures = "mean {} on each training domain, in a run that holds it out too"
    needs_whole_runs = needs_other_runs = True

    def __init__(self, record: "Record | None" = None) -> None:
        super().__init__(record)
        self._left_out: dict[tuple[str, ...], dict[str, tuple[str, ...]]] = {}

    def needs(self, cell: Cell) -> list[Cell]:
        return list(self._groups(cell).values())

    def validate(self, trial: Trial, metric: str) -> ByStep:
        assert self.record is not None
        curves = []
        for domain, group in self._groups(trial.cell).items():
            run = self.record.find(group, trial.index)
            if run is None or not is_usable(run):
                return {}
            # That run also scored the cell's held-out domain, which is not read here.
            curves.append(_curve(run, metric, "in", [domain]))
        shared = set(curves[0]).intersection(*curves)
        return {step: mean_of_defined(curve[step] for curve in curves) for step in shared}

    def step_to_keep(self, trial: Trial, last: int) -> int | None:
        if trial.role != "main":
            return None
        return last if (step := self.best_step(trial)) is None else step

    def _groups(self, cell: Cell) -> dict[str, Cell]:
        """For each training domain of the cell, the runs that also leave that one out.

        A group is known by what it trains on, so all cells that need the same runs share them.
        """
        assert self.record is not None
        splitter, held_out = self.record.manifest.splitter, cell.test_domains
        if held_out not in self._left_out:
            place = {name: i for i, name in enumerate(splitter.pool)}
            lacked = [name for name in held_out if name in place]
            self._left_out[held_out] = {
                left: tuple(sorted([*lacked, left], key=place.__getitem__))
                for left in splitter.fold(held_out).train
            }
        groups = self._left_out[held_out].items()
        return {left: Cell(cell.row, domains, cell.seed) for left, domains in groups}


class Oracle(Rule):
    name = "oracle"
    measures = "{} on the held-out domain's validation split at the last step: it uses test data"
    uses_test_data = needs_whole_runs = True

    def validate(self, trial: Trial, metric: str) -> ByStep:
        if self.lacks(trial):
            return {}
        return {trial.steps[-1]: _mean(trial, metric, "out", trial.test_domains, -1)}

    def step_to_keep(self, trial: Trial, last: int) -> int:
        return last

    @staticmethod
    def lacks(trial: Trial) -> list[str]:
        """The held-out domains without val rows."""
        scored = trial.scores.get(trial.metric, {}).get("out", ())
        return [name for name in trial.test_domains if name not in scored]


RULES: dict[str, type[Rule]] = {kind.name: kind for kind in Rule.__subclasses__()}


def own_rule(trial: Trial) -> Rule:
    """The rule by which a trial is judged from its own curves, while it runs."""
    kind = RULES[trial.selection]
    return TrainingDomain() if kind.needs_whole_runs else kind()


def best_of(selections: Iterable[SelectedTrial | None]) -> SelectedTrial | None:
    """The one that validates best. A tie goes to the latest trial, as in DomainBed."""
    rivals = sorted(filter(None, selections), key=lambda one: (one.trial.index, one.trial.row))
    if not rivals:
        return None
    return rivals[leaders([one.merit for one in rivals], rivals[0].trial.tie_tolerance)[-1]]


def held_out_score(
    trial: Trial, evaluation: int, metric: Metric | None = None, domains: Sequence[str] = ()
) -> float | None:
    name = metric.name if metric else trial.metric
    return _mean(trial, name, "in", domains or trial.scored_domains, evaluation)


def is_usable(trial: Trial) -> bool:
    return trial.status not in ("failed", "diverged")


def _best_step(trial: Trial, scores: dict[int, float]) -> int | None:
    trained = [step for step in scores if step >= trial.earliest_step]
    steps, metric = sorted(trained or scores), METRICS[trial.metric]
    return max(steps, key=lambda step: metric.merit(scores[step]), default=None)


def _curve(trial: Trial, metric: str, split: str, domains: Sequence[str]) -> ByStep:
    curves = [trial.scores[metric][split][domain] for domain in domains if metric in trial.scores]
    return dict(zip(trial.steps, map(mean_of_defined, zip(*curves, strict=True)), strict=False))


def _mean(
    trial: Trial, metric: str, split: str, domains: Sequence[str], evaluation: int
) -> float | None:
    if metric not in trial.scores:
        return None
    return mean_of_defined(trial.scores[metric][split][domain][evaluation] for domain in domains)
