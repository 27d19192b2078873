"""The selection rules: which trial and step stand for a cell."""

import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

from analysis.errors import ResultsError
from analysis.record.metrics import ACCURACY, METRICS, mean_of_defined
from analysis.record.reader import checkpoint_path
from analysis.record.schema import LEAVE_ONE_OUT, ORACLE, TRAINING_DOMAIN, VALIDATION_DOMAINS, Trial
from analysis.record.sweep import Record
from analysis.record.wording import listed
from analysis.selection.ties import leaders, with_ties

RULES = {
    TRAINING_DOMAIN: "mean {} on the training domains' validation splits",
    VALIDATION_DOMAINS: "mean {} on the validation domains, which never train",
    LEAVE_ONE_OUT: "mean {} on each training domain, in a run that holds it out too",
    ORACLE: "{} on the held-out domain's validation split at the last step: it uses test data",
}


def describe_rule(rule: str, metric: str) -> str:
    return f"{rule} ({RULES[rule].format(METRICS[metric])})"


@dataclass(frozen=True)
class SelectedTrial:
    """A trial at its selected step. Where no metric is named, it is the trial's own."""

    trial: Trial
    step: int
    val_score: float
    """What the rule measures."""
    rule: "Rule" = field(compare=False, repr=False)

    def validation(self, metric: str) -> float | None:
        """What the rule would measure there by another metric."""
        return self.rule.scores(self.trial, metric).get(self.step)

    def held_out(self, metric: str | None = None, domains: Sequence[str] = ()) -> float | None:
        """The mean over these scored domains, or all. None if it is undefined for each."""
        evaluation = self.trial.steps.index(self.step)
        return _mean(self.trial, metric, "in", domains or self.trial.scored_domains, evaluation)

    @property
    def test_score(self) -> float | None:
        return self.held_out()

    @property
    def val_accuracy(self) -> float:
        return cast(float, self.validation(ACCURACY))

    @property
    def test_accuracy(self) -> float:
        return cast(float, self.held_out(ACCURACY))


@dataclass(frozen=True)
class Rule:
    name: str
    record: Record | None = None
    """Where leave-one-domain-out finds its auxiliary runs."""

    @classmethod
    def of(cls, record: Record) -> "Rule":
        return cls(record.rule, record)

    def scores(self, trial: Trial, metric: str | None = None) -> dict[int, float]:
        """The validation score at each step that the rule may choose, unless it is undefined."""
        steps = list(enumerate(trial.steps))
        if self.name == LEAVE_ONE_OUT:
            found = self._left_out_scores(trial, metric)
        elif self.name == ORACLE:
            if _without_val_rows(trial):
                return {}
            found = {trial.steps[-1]: _mean(trial, metric, "out", trial.test_domains, -1)}
        elif self.name == VALIDATION_DOMAINS:
            found = {step: _mean(trial, metric, "out", trial.val_domains, i) for i, step in steps}
        elif "mean" in trial.accuracy:
            found = {step: _mean(trial, metric, "mean", ["out"], i) for i, step in steps}
        else:
            found = {step: _mean(trial, metric, "out", trial.train_domains, i) for i, step in steps}
        defined = {step: score for step, score in found.items() if score is not None}
        return with_ties(defined, trial.tie_tolerance)

    def _left_out_scores(self, trial: Trial, metric: str | None) -> dict[int, float | None]:
        assert self.record is not None
        curves = []
        for domain, group in self.record.leave_one_out(trial.cell).items():
            run = self.record.find(group, trial.index)
            if run is None or not _usable(run) or not run.records(metric):
                return {}
            # That run also scored the cell's held-out domain, which is not read here.
            curves.append(dict(zip(run.steps, run.curves(metric)["in"][domain], strict=True)))
        shared = set(curves[0]).intersection(*curves)
        return {step: mean_of_defined(curve[step] for curve in curves) for step in shared}

    def pick(self, trial: Trial) -> SelectedTrial | None:
        """None for a trial that failed or diverged, however well it did before that."""
        scores = self.scores(trial) if _usable(trial) else {}
        step = best_step({step: scores[step] for step in trial.steps if step in scores})
        return None if step is None else SelectedTrial(trial, step, scores[step], self)

    def select(self, trials: Iterable[Trial]) -> SelectedTrial | None:
        return best_of(map(self.pick, trials))


def own_rule(trial: Trial) -> Rule:
    """The rule by which a trial is judged from its own curves, while it runs."""
    return Rule(VALIDATION_DOMAINS if trial.selection == VALIDATION_DOMAINS else TRAINING_DOMAIN)


def held_out_score(trial: Trial, evaluation: int, metric: str | None = None) -> float | None:
    return _mean(trial, metric, "in", trial.scored_domains, evaluation)


def best_step(scores: dict[int, float], ties_to_latest: bool = False) -> int | None:
    """In a sweep a tie goes to the earliest, as in DomainBed."""
    return max(sorted(scores, reverse=ties_to_latest), key=scores.__getitem__, default=None)


def best_of(selections: Iterable[SelectedTrial | None]) -> SelectedTrial | None:
    """The one that validates best. A tie goes to the latest trial, as in DomainBed."""
    rivals = sorted(filter(None, selections), key=lambda one: (one.trial.index, one.trial.row))
    if not rivals:
        return None
    scores = dict(enumerate(one.val_score for one in rivals))
    return rivals[leaders(scores, rivals[0].trial.tie_tolerance)[-1]]


def checkpoint_of(record: Record, selected: SelectedTrial) -> Path | None:
    return kept_file(record, selected, checkpoint_path(record.folder, selected.trial.key))


def kept_file(record: Record, selected: SelectedTrial, path: Path) -> Path | None:
    """Its model or its predictions. Those that its trial kept may be of another rule's step."""
    kept = Rule(selected.trial.selection, record).pick(selected.trial)
    return path if kept and kept.step == selected.step and path.exists() else None


def _usable(trial: Trial) -> bool:
    return trial.status not in ("failed", "diverged")


def _without_val_rows(trial: Trial) -> list[str]:
    return [name for name in trial.test_domains if name not in trial.accuracy.get("out", ())]


def _mean(
    trial: Trial, metric: str | None, split: str, domains: Sequence[str], evaluation: int
) -> float | None:
    if not trial.records(metric):
        return None
    return mean_of_defined(trial.curves(metric)[split][domain][evaluation] for domain in domains)


def under_rule(record: Record, selection: str | None) -> Record:
    """The record under that rule, if its runs allow it."""
    rule = (selection or record.rule).lower()
    if rule not in RULES:
        raise ResultsError(f"{selection} is not a selection rule. Choose from {', '.join(RULES)}.")
    if rule == record.rule:
        return record
    _check_measured(record, rule)
    settings = record.manifest.settings
    if settings.early_stopping:
        raise ResultsError(
            f"{rule} needs whole runs, and {record.folder} stopped trials early. Run the spec with "
            f"--set selection={rule} --set search.early_stopping=false and another --out."
        )
    if settings.adaptive and settings.selection == ORACLE:
        raise ResultsError(
            f"In {record.folder}, the oracle's scores steered TPE, so a table under {rule} would "
            f"have seen test data too. Run the spec with --set selection={rule} and another --out."
        )
    view = record.under(rule)
    if rule != LEAVE_ONE_OUT:
        return view
    if any(len(view.needs(cell)) < 2 for cell in view.cells):
        raise ResultsError(f"{rule} needs two training domains, and {record.folder} has one.")
    if settings.adaptive:
        raise ResultsError(
            f"{rule} needs every cell to try the same configurations, and {record.folder} used "
            f"TPE. Run the spec with --set selection={rule} --set search.method=random and "
            "another --out."
        )
    if not any(view.groups[group] for group in view.served):
        raise ResultsError(lacking_runs(view))
    return view


def _check_measured(record: Record, rule: str) -> None:
    other = f"Choose another rule, such as {record.manifest.settings.selection}."
    if rule == VALIDATION_DOMAINS and not record.manifest.settings.val_domains:
        again = "" if record.from_domainbed else " Or set val_domains, and sweep to another --out."
        raise ResultsError(
            f"{rule} needs domains that only validate, and {record.folder} has none. {other}{again}"
        )
    if rule in (ORACLE, LEAVE_ONE_OUT) and not record.manifest.plan.holds_out:
        raise ResultsError(f"{rule} needs a held-out domain, and {record.folder} has none. {other}")
    if rule == ORACLE and (lacking := without_oracle(record)):
        raise ResultsError(
            f"{rule} selects by the held-out domain's val rows, and in {record.folder} none were "
            f"scored for {listed(lacking)}. {other}"
        )


def without_oracle(record: Record) -> list[str]:
    """The held-out domains whose trials have no score for the oracle to select by."""
    trials = (one for its in record.cells.values() for one in its.values() if _usable(one))
    return sorted({name for one in trials for name in _without_val_rows(one)})


def lacking_runs(record: Record) -> str | None:
    """What to run for a rule that needs more than the sweep's own, if anything."""
    if record.rule == record.manifest.settings.selection:
        return None
    budgets = record.manifest.plan.budgets
    lacking = sum(budgets[group.row] - len(record.groups[group]) for group in record.served)
    if not lacking:
        return None
    if record.from_domainbed:
        remedy = "Launch DomainBed's sweep again without --single_test_envs."
    else:
        here = record.folder.is_absolute()  # One that was read from MLflow may be on another host.
        command = f"casn sweep SPEC --out {shlex.quote(str(record.folder)) if here else 'DIR'}"
        remedy = f"`{command} --set selection={record.rule}` adds them."
        if any(len(record.needs(cell)) == 2 for cell in record.cells):
            remedy += " They train on one domain, so leave out the rows that need two, such as irm."
    return (
        f"{record.rule} needs {lacking:,} more runs, which each hold out a training domain too. "
        + remedy
    )
