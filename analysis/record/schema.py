"""What a sweep folder stores. docs/architecture.md describes each field.

Every later release must read what this one wrote, so a change here needs a step in migration.py.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeVar, cast

from analysis.record.migration import FORMAT, migrated_manifest, migrated_trial
from analysis.record.rows import Row
from casn.folds import SPLITTERS, Fold, Splitter
from casn.metrics import METRICS, Metric

MANY_DOMAINS = 32
"""A trial with more training domains keeps only the mean of their validation curves."""
LARGEST_NAMED_GROUP = 5
TIE_TOLERANCE = 1e-12
"""Equal means can differ in their last bits, as 0.775 and 0.7749999999999999 do."""

Status = Literal["finished", "stopped_early", "diverged", "failed"]
Curves = dict[str, dict[str, list[float | None]]]
T = TypeVar("T")


def domain_label(domains: tuple[str, ...]) -> str:
    """The name of a table's column, for one domain or several held out together."""
    return "+".join(domains)


def short_label(domains: tuple[str, ...]) -> str:
    """For people: `none` as in a spec, and a large group by its ends and its size."""
    if len(domains) > LARGEST_NAMED_GROUP:
        return f"{domains[0]}+…+{domains[-1]} ({len(domains)} domains)"
    return domain_label(domains) or "none"


class Cell(NamedTuple):
    row: str
    test_domains: tuple[str, ...]
    seed: int

    @property
    def test_domain(self) -> str:
        return domain_label(self.test_domains) or "none"

    @property
    def label(self) -> str:
        return short_label(self.test_domains)

    def __str__(self) -> str:
        return f"{self.row}/{self.label}/seed{self.seed}"


@dataclass(kw_only=True)
class Trial:
    format: int = FORMAT
    key: str
    """Its name in the folder and in MLflow."""
    row: str
    train_domains: tuple[str, ...]
    test_domains: tuple[str, ...]
    seed: int
    index: int
    hparams: dict[str, Any]
    val_domains: tuple[str, ...] = ()
    role: str = "main"
    """Or `auxiliary`, if it only validates other trials under leave-one-domain-out."""
    selection: str
    """The rule that chose the step of its checkpoint."""
    metric: str
    """What that rule measures."""
    tie_tolerance: float
    """As in the manifest."""
    earliest_step: int = 0
    """No step before it can win while the trial has a later one."""
    status: Status = "finished"
    error: str | None = None
    started: float = 0.0
    seconds: float = 0.0
    worker: dict[str, Any] = field(default_factory=dict)
    majority: dict[str, dict[str, float | None]] = field(default_factory=dict)
    """By scored domain and metric, what always answering that domain's commonest class gets."""
    # The rest have one entry for each evaluation.
    steps: list[int] = field(default_factory=list)
    times: list[float] = field(default_factory=list)
    scores: dict[str, Curves] = field(default_factory=dict)
    """By metric, split and domain, with None where it is undefined. A metric may be absent. The
    split `mean` has `out`, if that lacks the many training domains."""
    metrics: dict[str, list[float | None]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.train_domains = tuple(self.train_domains)
        self.test_domains = tuple(self.test_domains)
        self.val_domains = tuple(self.val_domains)

    @property
    def fold(self) -> Fold:
        return Fold(self.train_domains, self.val_domains, self.test_domains)

    @property
    def scored_domains(self) -> tuple[str, ...]:
        """The held-out ones, or without any, those that have test rows of their own."""
        return self.test_domains or tuple(self.scores.get(self.metric, {}).get("in", ()))

    @property
    def cell(self) -> Cell:
        return Cell(self.row, self.test_domains, self.seed)

    @property
    def name(self) -> str:
        return f"{self.cell}/trial{self.index}"


@dataclass(kw_only=True)
class Plan:
    """The trials that the latest spec asks for."""

    budgets: dict[str, int]
    """The trials per cell of each row."""
    grids: dict[str, list[dict[str, Any]]]
    """Each row's configurations under grid search, and else empty."""
    test_domains: list[tuple[str, ...]]
    seeds: list[int]

    def __post_init__(self) -> None:
        self.test_domains = [tuple(domains) for domains in self.test_domains]
        self._grid_index = {
            (row, canonical(hparams)): index
            for row, grid in self.grids.items()
            for index, hparams in enumerate(grid)
        }

    @property
    def holds_out(self) -> bool:
        """Else all domains train, and each is scored on its own test rows."""
        return any(self.test_domains)

    @property
    def cells(self) -> list[Cell]:
        return [
            Cell(row, domains, seed)
            for row in self.budgets
            for domains in self.test_domains
            for seed in self.seeds
        ]

    def grid_index(self, trial: Trial) -> int | None:
        return self._grid_index.get((trial.row, canonical(trial.hparams)))

    def index_of(self, trial: Trial) -> int | None:
        """The trial's place in its cell, or None if its row's budget has none for it."""
        if trial.row not in self.budgets:
            return None
        if self.grids:
            # More values renumber a grid, so an extended sweep breaks ties as a fresh one does.
            return self.grid_index(trial)
        return trial.index if trial.index < self.budgets[trial.row] else None


@dataclass(frozen=True, kw_only=True)
class DataSummary:
    """A sweep of DomainBed's knows only the first two."""

    name: str
    domains: list[str]
    fingerprint: str = ""
    examples: int = 0
    classes: list[str] = field(default_factory=list)
    counts: dict[str, dict[str, int]] = field(default_factory=dict)
    """By domain, the sizes of `in` and `out`, and of `test` if the data has its own splits."""
    rarest: dict[str, float] = field(default_factory=dict)
    """By domain, the share of its rarest class."""
    lacking: dict[str, list[str]] = field(default_factory=dict)
    """By domain, the classes that it lacks."""
    skipped: list[str] = field(default_factory=list)
    """The damaged images that were left out."""
    notes: list[str] = field(default_factory=list)

    @property
    def has_given_splits(self) -> bool:
        return any("test" in sizes for sizes in self.counts.values())


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What analysis reads of a stored spec. The defaults are DomainBed's protocol."""

    dataset: str = ""
    algorithms: Sequence[str | Mapping[str, Any]] = ()
    train_domains: Sequence[str] | None = None
    val_domains: Sequence[str] | None = None
    train_on: str = "others"
    selection: str = "training-domain"
    metric: str = "accuracy"
    keep: str = "none"
    departures: Sequence[str] = ()
    """Of a sweep of DomainBed's, from its own protocol."""
    # Whole sections, to copy into a new spec.
    data: Mapping[str, Any] = field(default_factory=dict)
    model: Mapping[str, Any] = field(default_factory=dict)
    train: Mapping[str, Any] = field(default_factory=dict)
    tracking: Mapping[str, Any] = field(default_factory=dict)
    # Keys of the sections search, train and resources.
    method: str = "random"
    trials: int = 20
    early_stopping: bool = False
    steps: int = 5001
    eval_every: int = 300
    patience: int | str | None = None
    augment_validation: bool = False
    domains_per_step: int | None = None
    gpus: float | None = None

    @property
    def has_groups(self) -> bool:
        return (self.data.get("group_column") or "none").lower() != "none"

    @property
    def adaptive(self) -> bool:
        """Earlier trials' scores decided what later ones tried, or how long they ran."""
        return self.method == "tpe" or self.early_stopping


@dataclass(kw_only=True)
class Manifest:
    """What was run, with every value resolved, so that a later default cannot change it."""

    format: int = FORMAT
    id: str
    name: str
    spec: dict[str, Any]
    """Every key of the latest run's spec."""
    data: DataSummary
    rows: dict[str, Row]
    """By label, every row that ever ran here, planned now or not."""
    plan: Plan
    regime: str
    """`features`, `fine-tuning` or `small-images`."""
    precision: str
    tie_tolerance: float
    """Validation scores that differ by no more than this are a tie."""
    halving: dict[str, Any] | None = None
    """Under early stopping, its `rungs` and `reduction`."""
    environments: list[dict[str, Any]] = field(default_factory=list)
    """The library `versions` of each run since which they changed, and its time as `since`."""
    redone: list[str] = field(default_factory=list)
    """The rows that the latest run was told to redo."""
    renamed: dict[str, str] = field(default_factory=dict)
    """The labels that rows gained when more backbones joined, by those that their trials have."""

    @cached_property
    def settings(self) -> Settings:
        search, train, resources = (self.spec.get(k, {}) for k in ("search", "train", "resources"))
        return from_stored(Settings, search | train | resources | self.spec)

    @cached_property
    def splitter(self) -> Splitter:
        its = self.settings
        return SPLITTERS[its.train_on](self.data.domains, its.train_domains, its.val_domains)

    @property
    def metric(self) -> Metric:
        return METRICS[self.settings.metric]

    @property
    def planned_rows(self) -> list[Row]:
        return [self.rows[label] for label in self.plan.budgets]

    @property
    def backbones(self) -> list[str]:
        """The names of those that the planned rows have."""
        return list(dict.fromkeys(filter(None, (row.backbone_name for row in self.planned_rows))))


def from_stored(kind: type[T], stored: Mapping[str, Any]) -> T:
    """A flat dataclass from the keys that are its fields."""
    return kind(**{f.name: stored[f.name] for f in fields(cast(Any, kind)) if f.name in stored})


def manifest_from_stored(stored: dict[str, Any]) -> Manifest:
    stored = migrated_manifest(stored)
    parts = {
        "data": from_stored(DataSummary, stored["data"]),
        "rows": {label: from_stored(Row, row) for label, row in stored["rows"].items()},
        "plan": from_stored(Plan, stored["plan"]),
    }
    return from_stored(Manifest, stored | parts)


def trial_from_stored(stored: dict[str, Any]) -> Trial:
    return from_stored(Trial, migrated_trial(stored))


def canonical(hparams: Mapping[str, Any]) -> str:
    return json.dumps(hparams, sort_keys=True)
