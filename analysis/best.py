"""The selected configurations."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, TypeVar

from analysis.errors import ResultsError
from analysis.record.rows import rows_named
from analysis.record.rules import RULES, SelectedTrial, best_of
from analysis.record.schema import Cell, canonical, domain_label, short_label
from analysis.record.sweep import Record
from analysis.record.ties import leaders
from analysis.record.wording import listed
from analysis.selection.outcomes import Outcome
from analysis.selection.retrain import retrain_command
from analysis.selection.winners import checkpoint_of
from analysis.sources.open import open_record
from analysis.tables.text import html_table
from casn.metrics import ACCURACY, METRICS, Metric

T = TypeVar("T")
MOST_OFFERED = 30
log = logging.getLogger("casn")


@dataclass(frozen=True, kw_only=True, repr=False)
class BestConfig:
    """The trial that `best_config` chose, at its selected step.

    It prints as a summary, in a notebook too.
    """

    algorithm: str
    """The trial's row."""
    test_domain: str | None
    """The held-out domain, or `None` if the sweep holds out none."""
    seed: int
    """The trial's seed."""
    trial: int
    """The trial's number in its cell, from 0."""
    step: int
    """The training step that the selection rule chose."""
    hparams: dict[str, Any]
    """The hyperparameters by name, and for CaSN its `exogeneity`."""
    val_accuracy: float
    """The validation accuracy, from 0 to 1."""
    test_accuracy: float
    """The accuracy on the held-out domain, from 0 to 1. If none is held out, it is the mean over
    the domains' test rows. Those examples had no part in the choice."""
    metric: str = ACCURACY.name
    """The spec's metric, which chose the trial."""
    val_score: float | None = None
    """Like `val_accuracy`, by that metric."""
    test_score: float | None = None
    """Like `test_accuracy`, by that metric. It is `None` where the metric is undefined."""
    checkpoint: Path | None
    """The model's file for `load_model`, or `None` if the sweep did not keep it."""
    selection: str
    """The name of the selection rule."""
    basis: str
    """How the trial was chosen among the seeds, in words."""
    retrain: str | None = None
    """If there is no checkpoint, the `casn train` command that makes it, given the spec's path."""
    mlflow_run: str | None = None
    """The id of its MLflow run, or `None` until the trial has been logged there."""
    mlflow_url: str | None = None
    """That run's page. If the runs are in the sweep folder, `casn ui` serves it."""

    def __repr__(self) -> str:
        facts = self._facts()
        width = max(len(name) for name, _ in facts)
        return "\n".join([self._title(), *(f"  {name:{width}}  {text}" for name, text in facts)])

    def _repr_html_(self) -> str:
        return html_table(self._title(), (), self._facts())

    def _title(self) -> str:
        return f"{self.algorithm} with {self.test_domain or 'no domain'} held out"

    def _facts(self) -> list[tuple[str, str]]:
        missing = "none; `casn best --spec FILE` trains it again" if self.retrain else "none"
        scored = "held out" if self.test_domain else "test rows"
        return [
            ("trial", f"{self.trial} of seed {self.seed}, at step {self.step}"),
            ("chosen as", self.basis),
            ("selection", RULES[self.selection].describe(METRICS[self.metric])),
            ("validation", self._shown(self.val_score, self.val_accuracy)),
            (scored, self._shown(self.test_score, self.test_accuracy)),
            *((name, short(value)) for name, value in self.hparams.items()),
            ("checkpoint", str(self.checkpoint or missing)),
            *([("MLflow run", self.mlflow_url)] if self.mlflow_url else []),
        ]

    def _shown(self, score: float | None, accuracy: float) -> str:
        if (metric := METRICS[self.metric]) is ACCURACY:
            return ACCURACY.shown(accuracy)
        return f"{metric} {metric.shown(score)}, accuracy {ACCURACY.shown(accuracy)}"


def short(value: object) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def best_config(
    source: str | Path,
    *,
    test_domain: str | None = None,
    algorithm: str | None = None,
    seed: int | None = None,
    selection: str | None = None,
    experiment: str | None = None,
) -> BestConfig:
    """Find the trial with the best validation score for one held-out domain.

    It imports neither torch nor Ray.

    Args:
        source: A sweep folder, ours or DomainBed's, or an MLflow URI.
        test_domain: The held-out domain. It is needed if the sweep has several.
        algorithm: A row, or `"casn"` for any of its variants. Without it, all rows compete. So do
            the backbones of a list, unless you name one, as in `"erm@dinov2-small"`.
        seed: The seed. Without it, configurations are ranked by their mean over the seeds if all
            seeds tried the same ones, and otherwise the best seed's winner is taken.
        selection: A rule that picks the winner, in place of the spec's.
        experiment: The sweep's experiment, if `source` is an MLflow URI.

    Returns:
        A `BestConfig`, whose `basis` says how it was chosen.

    Raises:
        ResultsError: The sweep has no such row, domain or seed, or no trial can be selected.

    Example:
        >>> best = casn.best_config("runs/digits", test_domain="75", algorithm="casn-base")
        >>> best.basis
        'the best validation accuracy for this seed'
        >>> settings = best.hparams["lambda"], best.hparams["delta"]
    """
    record = open_record(source, selection, experiment)
    for warning in record.warnings:
        log.warning("%s", warning)
    winner, basis = choose(record, algorithm, test_domain, seed)
    return describe(record, winner, algorithm, basis)


def choose(
    record: Record, algorithm: str | None, test_domain: str | None, seed: int | None
) -> tuple[SelectedTrial, str]:
    """The one best trial, and how it was chosen."""
    cells = matching_cells(record, algorithm, test_domain, seed)
    if len({cell.test_domains for cell in cells}) > 1:
        known = listed(map(domain_label, record.manifest.plan.test_domains), MOST_OFFERED)
        raise ResultsError(f"Each held-out domain has its own winner. Set test_domain: {known}.")
    rows = list(record.manifest.plan.budgets)
    if algorithm is not None:
        rows = rows_named(algorithm, record.manifest.planned_rows)
    outcomes = [Outcome(record, cell, rows) for cell in cells if cell.row == cells[0].row]

    winner, basis = _across_seeds(outcomes, record.manifest.metric)
    if winner is None:
        where = f" on {cells[0].label}" if cells[0].test_domains else ""
        raise ResultsError(
            f"No trial{where} can be selected: {outcomes[0].reason}. "
            "`casn status` on the sweep's folder gives the causes."
        )
    if not all(one.complete for one in outcomes):
        log.warning("This choice is provisional: some trials are pending or have failed.")
    return winner, basis


def matching_cells(
    record: Record, algorithm: str | None, test_domain: str | None, seed: int | None
) -> list[Cell]:
    plan = record.manifest.plan
    rows = list(plan.budgets)
    if algorithm is not None:
        called = [label for label, row in record.rows.items() if row.is_called(algorithm)]
        rows = called or _only("algorithm", algorithm, list(dict.fromkeys([*rows, *record.rows])))
    domains = {domain_label(domains) or "none": domains for domains in plan.test_domains}
    label = None if test_domain is None else str(test_domain)
    if not plan.holds_out and label not in (None, *domains):
        raise ResultsError(
            f"This sweep holds out no domain, so one winner serves {label} and all others. "
            "Leave the test domain out."
        )
    # A large group may be named as the tables show it.
    label = next((name for name, its in domains.items() if short_label(its) == label), label)
    return [
        Cell(row, domains[name], one_seed)
        for row in rows
        for name in _only("held-out domain", label, list(domains))
        for one_seed in _only("seed", seed, plan.seeds)
    ]


def describe(
    record: Record, winner: SelectedTrial, row: str | None, basis: str = "the winner of its cell"
) -> BestConfig:
    """`row` is what the user asked for, which may be a row that picks among variants."""
    checkpoint, links, own = checkpoint_of(record, winner), record.links, winner.trial.row
    pickers = (one for one in record.rows.values() if own in one.picks_among)
    return BestConfig(
        algorithm=next((one.label for one in pickers if one.is_called(row or "")), own),
        test_domain=domain_label(winner.trial.test_domains) or None,
        seed=winner.trial.seed,
        trial=winner.trial.index,
        step=winner.step,
        hparams=winner.trial.hparams,
        val_accuracy=winner.val_accuracy,
        test_accuracy=winner.test_accuracy,
        metric=winner.trial.metric,
        val_score=winner.val_score,
        test_score=winner.test_score,
        checkpoint=checkpoint,
        selection=record.rule.name,
        basis=basis,
        retrain=None if checkpoint or record.from_domainbed else retrain_command(record, winner),
        mlflow_run=links.runs.get(winner.trial.key) if links else None,
        mlflow_url=links.url(winner.trial.key) if links else None,
    )


def _only(kind: str, wanted: T | None, known: list[T]) -> list[T]:
    if wanted is None:
        return known
    if wanted not in known:
        offered = listed(known, MOST_OFFERED)
        raise ResultsError(f"This sweep has no {kind} {wanted!r}. It has {offered}.")
    return [wanted]


def _across_seeds(outcomes: Sequence[Outcome], metric: Metric) -> tuple[SelectedTrial | None, str]:
    if len(outcomes) == 1:
        return outcomes[0].winner, f"the best validation {metric} for this seed"
    tried = [
        # A search can repeat a configuration, and stop one of its runs early. The longest counts.
        {
            (trial.row, canonical(trial.hparams)): one.rule.pick(trial)
            for trial in sorted(one.trials, key=lambda trial: len(trial.steps))
        }
        for one in outcomes
    ]
    if all(seed.keys() == tried[0].keys() for seed in tried):
        by_config = [list(filter(None, (seed[key] for seed in tried))) for key in sorted(tried[0])]
        if whole := [runs for runs in by_config if len(runs) == len(tried)]:
            whole.sort(key=lambda runs: (runs[0].trial.index, runs[0].trial.row))
            means = [fmean(one.merit for one in runs) for runs in whole]
            best = whole[leaders(means, whole[0][0].trial.tie_tolerance)[-1]]  # As within a cell.
            return best_of(best), f"the best mean validation {metric} over seeds, at its best seed"
    return best_of(one.winner for one in outcomes), "the winner of the seed that validated best"
