"""`casn data check`: what a data set holds, and all that is wrong with it."""

from collections import Counter
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from casn.data.dataset import Dataset, ImageFolder, TextTable
from casn.data.open import examine_dataset
from casn.data.options import DataOptions
from casn.data.problems import Findings, counted, listed

MAX_CELLS = 20_000
"""A larger table of counts comes from a wrong column, and would bury the message that says so."""
MAX_ACROSS = 8
"""More domains than this are listed downwards, if the classes are fewer."""
SHOWN_FEATURES = SHOWN_SUBGROUPS = 60


@dataclass(frozen=True)
class Report:
    source: str
    data: Dataset | None
    findings: Findings

    @property
    def usable(self) -> bool:
        return not self.findings.problems

    def as_json(self) -> dict[str, Any]:
        data = self.data
        return {
            "dataset": self.source,
            "usable": self.usable,
            "examples": len(data.y) if data else 0,
            "domains": data.domains if data else [],
            "classes": data.classes if data else [],
            "columns": [
                dict(zip(("name", "role", "kind"), column, strict=True))
                for column in (data.roles if data else ())
            ],
            "notes": data.notes if data else [],
            "counts": data.counts() if data else {},
            "subgroups": _subgroup_counts(data) if data else {},
            "skipped": data.skipped if isinstance(data, ImageFolder) else [],
            "duplicates": _duplicates(data) if data else [],
            "problems": [asdict(problem) for problem in self.findings.problems],
            "warnings": [asdict(warning) for warning in self.findings.warnings],
        }

    def summary(self) -> str:
        data = self.data
        if data is None:
            return ""
        if isinstance(data, ImageFolder):
            content = counted(len(data.y), "image")
        elif isinstance(data, TextTable):
            content = counted(len(data.y), "text")
        else:
            shape = " × ".join(map(str, data.x.shape[1:]))
            kind = "features" if data.x.ndim == 2 else "pixels"
            content = f"{counted(len(data.y), 'example')} of {shape} {kind}"
        sizes = f"{counted(len(data.domains), 'domain')}, {len(data.classes):,} classes"
        fits = len(data.domains) * len(data.classes) <= MAX_CELLS
        parts = [
            f"{data.name}: {content}, {sizes}",
            _count_table(data.counts(), "domain", data.classes) if fits else "",
            f"By subgroup:\n{_count_table(_subgroup_counts(data), 'subgroup', data.classes)}"
            if fits and 0 < len(data.subgroups) <= SHOWN_SUBGROUPS
            else "",
            _column_table(data) if data.roles else "",
            "\n".join(f"Note: {note}." for note in data.notes),
        ]
        return "\n\n".join(filter(None, parts)) + "\n"


def check_dataset(source: str, options: DataOptions) -> Report:
    findings = Findings()
    data = examine_dataset(source, options, findings)
    if data and (isolated := _isolated(data)):
        findings.refuse(
            f"{source} has {counted(len(isolated), 'domain')} with no class in common with any "
            "other. Held out, such a domain scores 0%. Give each class the same name in all "
            "domains, or remove the domain.",
            isolated,
        )
    return Report(source, data, findings)


def _isolated(data: Dataset) -> list[str]:
    counts = {name: classes for name, classes in data.counts().items() if classes}
    homes = Counter(label for classes in counts.values() for label in classes)
    return [
        f"{name} has {listed(list(classes))}"
        for name, classes in counts.items()
        if len(counts) > 1 and all(homes[label] == 1 for label in classes)
    ]


def _duplicates(data: Dataset) -> list[list[dict[str, str]]]:
    """The sets of copies that span domains, in the order of their first rows."""
    first = np.arange(len(data.y)) if data.original is None else data.original
    sets: dict[int, list[dict[str, str]]] = {}
    for row in np.flatnonzero(np.isin(first, first[data.domain != data.domain[first]])).tolist():
        sets.setdefault(first[row], []).append(
            {
                "example": data.place(row),
                "domain": data.domains[data.domain[row]],
                "class": data.classes[data.y[row]],
            }
        )
    return list(sets.values())


def _subgroup_counts(data: Dataset) -> dict[str, dict[str, int]]:
    if data.subgroup is None:
        return {}
    return replace(data, domains=data.subgroups, domain=data.subgroup).counts()


def _count_table(counts: dict[str, dict[str, int]], kind: str, classes: tuple[str, ...]) -> str:
    """counts: by domain or subgroup, as `kind` says, and then by class."""
    sizes = np.array([[part.get(name, 0) for part in counts.values()] for name in classes])
    corner, down, across = "class", classes, tuple(counts)
    if len(across) > max(MAX_ACROSS, len(down)):
        corner, down, across, sizes = kind, across, down, sizes.T
    cells = [[corner, *across, "total"]]
    for name, line in zip((*down, "total"), (*sizes, sizes.sum(0)), strict=True):
        cells.append([name, *(f"{n:,}" for n in (*line, line.sum()))])
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    return "\n".join(
        "  ".join([name.ljust(first), *map(str.rjust, others, widths)]) for name, *others in cells
    )


def _column_table(data: Dataset) -> str:
    cells, features = [("column", "role", "kind")], 0
    for name, role, kind in data.roles:
        features += role == "feature"
        if role != "feature" or features <= SHOWN_FEATURES:
            cells.append((" ".join(name.split()), role, kind))
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in cells]
    if features > SHOWN_FEATURES:
        lines.append(
            f"… and {counted(features - SHOWN_FEATURES, 'more feature')}, listed by --json"
        )
    return "\n".join(lines)
