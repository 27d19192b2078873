"""A row of a sweep: an algorithm with its settings and its backbone."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

MAJORITY = "majority"
FAMILY = "casn"
VARIANTS = ("casn-base", "casn-irm", "casn-mmd")


@dataclass(frozen=True, kw_only=True)
class Row:
    name: str
    """The algorithm's, unless the spec gave the row one of its own."""
    algorithm: str
    backbone: dict[str, Any] | None = None
    """Its `name`, and once it is loaded, all that determines its features."""
    shows_backbone: bool = False
    """Under a list of backbones."""
    version: int | str = 1
    entry: str | None = None
    """For a user's module that was looked up by its name: the entry that finds it from anywhere."""
    space: dict[str, Any] = field(default_factory=dict)
    """By hyperparameter, a list of values or a range."""
    defaults: dict[str, Any] = field(default_factory=dict)
    """By hyperparameter, its value in a cell's first trial."""
    given: list[str] = field(default_factory=list)
    """The hyperparameters whose search a spec has set."""
    picks_among: tuple[str, ...] = ()
    """The rows whose trials it stands for, if it has none of its own."""

    @property
    def backbone_name(self) -> str | None:
        return self.backbone["name"] if self.backbone else None

    @property
    def on(self) -> str | None:
        """The backbone's short name."""
        return self.backbone_name and backbone_label(self.backbone_name)

    @property
    def label(self) -> str:
        """By which tables, trials and users know it."""
        return f"{self.name}@{self.on}" if self.shows_backbone else self.name

    @property
    def is_majority(self) -> bool:
        return self.algorithm == MAJORITY

    @property
    def is_users(self) -> bool:
        """The version of a user's algorithm has a hash of its source."""
        return isinstance(self.version, str)

    def is_called(self, word: str) -> bool:
        return word.lower() in (self.name, f"{self.name}@{self.on}")


def backbone_label(backbone: str) -> str:
    """The NAME in ROW@NAME: `dinov2-small` for `hf:facebook/dinov2-small`."""
    last = re.split("[:/]", backbone.rstrip("/"))[-1]
    return re.sub(r"[^\w.+-]+", "-", last.lower())


def families(rows: Iterable[Row]) -> list[Row]:
    """For each backbone, the row that picks among CaSN's variants by the selection rule too."""
    by_backbone: dict[str | None, list[Row]] = {}
    for row in rows:
        if row.name in VARIANTS:
            by_backbone.setdefault(row.on, []).append(row)
    return [
        replace(its[0], name=FAMILY, algorithm=FAMILY, picks_among=tuple(v.label for v in its))
        for its in by_backbone.values()
    ]


def rows_named(word: str, rows: Iterable[Row]) -> list[str]:
    """The labels of those that a user means: casn stands for its variants, and a name without @
    for that row on every backbone."""
    rows = list(rows)
    variants = {one for row in families(rows) if row.is_called(word) for one in row.picks_among}
    return [row.label for row in rows if row.is_called(word) or row.label in variants]
