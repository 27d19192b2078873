"""The sweep folder's format. docs/architecture.md describes each field.

Every later release must read what this one wrote: add fields with defaults, and raise FORMAT
with a migration for any other change.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal, NamedTuple, TypeVar, cast

from analysis.record.metrics import ACCURACY
from analysis.record.migration import migrated_manifest, migrated_trial

FORMAT = 2
"""The latest. A sweep that the first release would read rightly says 1."""
VALIDATION_DOMAINS = "validation-domains"
MANY_DOMAINS = 32
"""A trial with more training domains keeps only the mean of their validation curves."""
LARGEST_NAMED_GROUP = 5
TRAINING_DOMAIN, LEAVE_ONE_OUT, ORACLE = "training-domain", "leave-one-domain-out", "oracle"
Status = Literal["finished", "stopped_early", "diverged", "failed"]
Curves = Mapping[str, Mapping[str, Sequence[float | None]]]
T = TypeVar("T")


def domain_label(domains: tuple[str, ...]) -> str:
    """The name of a table's column, for one domain or several held out together."""
    return "+".join(domains)


def short_label(domains: tuple[str, ...]) -> str:
    """For people: `none` as in a spec, and a large group by its ends and its size."""
    if len(domains) > LARGEST_NAMED_GROUP:
        return f"{domains[0]}+…+{domains[-1]} ({len(domains)} domains)"
    return domain_label(domains) or "none"


def training_domains(
    allowed: Sequence[str] | None, domains: Sequence[str], held_out: Sequence[str]
) -> tuple[str, ...]:
    usable = set(allowed or domains).difference(held_out)
    return tuple(name for name in domains if name in usable)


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
    key: str
    row: str
    train_domains: tuple[str, ...]
    test_domains: tuple[str, ...]
    seed: int
    index: int
    hparams: dict[str, Any]
    val_domains: tuple[str, ...] = ()
    role: str = "main"
    """Or `auxiliary`, if it only validates other trials under leave-one-domain-out."""
    selection: str = TRAINING_DOMAIN
    """The rule that chose the step of its checkpoint."""
    metric: str = ACCURACY
    """What that rule measures."""
    tie_tolerance: float = 0.0
    """As in the manifest."""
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
    accuracy: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    """By split and domain. `mean` has `out`, if that lacks the many training domains."""
    scores: dict[str, dict[str, dict[str, list[float | None]]]] = field(default_factory=dict)
    """The same for each other metric, with None where it is undefined. The first release and
    DomainBed record none."""
    metrics: dict[str, list[float | None]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.train_domains = tuple(self.train_domains)
        self.test_domains = tuple(self.test_domains)
        self.val_domains = tuple(self.val_domains)

    def records(self, metric: str | None) -> bool:
        return (metric or self.metric) in (ACCURACY, *self.scores)

    def curves(self, metric: str | None = None) -> Curves:
        """By split and domain, for its own metric by default."""
        metric = metric or self.metric
        return self.accuracy if metric == ACCURACY else self.scores[metric]

    @property
    def scored_domains(self) -> tuple[str, ...]:
        """The held-out ones, or without any, those that have test rows of their own."""
        return self.test_domains or tuple(self.accuracy.get("in", ()))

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
class StoredSettings:
    """What analysis reads of a stored spec. A default stands for a key that the sweep lacks."""

    dataset: str = ""
    algorithms: Sequence[str | Mapping[str, Any]] = ()
    train_domains: Sequence[str] | None = None
    val_domains: Sequence[str] | None = None
    seeds: Sequence[int] = ()
    selection: str = TRAINING_DOMAIN
    metric: str = ACCURACY
    keep: str = "none"
    departures: Sequence[str] = ()
    """Of a sweep of DomainBed's, from its own protocol."""
    # Whole sections, to copy into a new spec.
    data: Mapping[str, Any] | None = None
    model: Mapping[str, Any] = field(default_factory=dict)
    space: Mapping[str, Any] = field(default_factory=dict)
    train: Mapping[str, Any] = field(default_factory=dict)
    # Keys of the sections search, train and resources.
    method: str = "random"
    trials: int = 20
    early_stopping: bool = False
    steps: int = 5001
    eval_every: int = 300
    augment_validation: bool = False
    domains_per_step: int | None = None
    gpus: float | None = None

    @property
    def adaptive(self) -> bool:
        """Earlier trials' scores decided what later ones tried, or how long they ran."""
        return self.method == "tpe" or self.early_stopping


@dataclass(kw_only=True)
class Manifest:
    format: int = 1
    id: str
    name: str
    spec: dict[str, Any]
    data: dict[str, Any]
    backbone: dict[str, Any] | None
    """None also under a list of backbones, where each row has its own: see `row_of`."""
    precision: str
    environments: list[dict[str, Any]]
    """The library `versions` of each run since which they changed, and its time as `since`."""
    rows: dict[str, dict[str, Any]]
    """The version and search space of every row that ever ran here, planned now or not."""
    plan: Plan
    redone: list[str] = field(default_factory=list)
    """The rows that the latest run was told to redo."""
    regime: str = "features"
    """Or `fine-tuning`, or `small-images`."""
    halving: dict[str, Any] | None = None
    """Under early stopping, its `rungs` and `reduction`."""
    tie_tolerance: float = 0.0
    """Validation scores that differ by no more than this are a tie."""
    first_backbone: str | None = None
    """If a list took the place of its one backbone: the NAME that its earlier trials' rows lack."""

    @property
    def settings(self) -> StoredSettings:
        search, train, resources = (self.spec.get(k, {}) for k in ("search", "train", "resources"))
        return from_stored(StoredSettings, search | train | resources | self.spec)

    @property
    def has_given_splits(self) -> bool:
        return any("test" in sizes for sizes in self.data.get("counts", {}).values())

    def trained_on(self, held_out: Sequence[str]) -> tuple[str, ...]:
        settings = self.settings
        others = [*held_out, *(settings.val_domains or ())]
        return training_domains(settings.train_domains, self.data["domains"], others)


def from_stored(kind: type[T], stored: Mapping[str, Any]) -> T:
    """A dataclass from JSON, without the keys that only a later release knows."""
    return kind(**{f.name: stored[f.name] for f in fields(cast(Any, kind)) if f.name in stored})


def manifest_from_stored(stored: dict[str, Any]) -> Manifest:
    stored = migrated_manifest(stored)
    return from_stored(Manifest, stored | {"plan": from_stored(Plan, stored["plan"])})


def trial_from_stored(stored: dict[str, Any]) -> Trial:
    return from_stored(Trial, migrated_trial(stored))


def canonical(hparams: Mapping[str, Any]) -> str:
    return json.dumps(hparams, sort_keys=True)
