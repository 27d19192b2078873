"""The forms of a data set: a table of features, small images in memory, image files and texts."""

import difflib
import hashlib
import itertools
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from casn.data.options import DataOptions
from casn.data.problems import SHOWN, Findings, counted, listed
from casn.data.splits import MIN_DOMAIN_SIZE, Splits, make_splits
from casn.data.terms import count_terms
from casn.hashing import digest

MAX_DOMAINS, MAX_CLASSES = 10_000, 50_000
RARE_COUNT, RARE_SHARE = 10, 0.01
"""A class under either is rare, if the largest is also ten times its size."""
BY_EXAMPLE = (
    "y", "domain", "places", "paths", "group", "split", "subgroup", "origin", "x", "files",
    "digests", "texts",
)  # fmt: skip


@dataclass(frozen=True, eq=False)
class Places:
    """Of a table's `rows`, each worked out only when a message needs it."""

    place: Callable[[int], str]
    rows: np.ndarray

    def __getitem__(self, example: int) -> str:
        return self.place(int(self.rows[example]))


@dataclass(frozen=True, kw_only=True, eq=False)
class Examples:
    """Each example's class and domain, in the order that the splits depend on."""

    name: str
    domains: tuple[str, ...]
    """Sorted by name."""
    classes: tuple[str, ...]
    """Numbered once over all domains, so a domain that lacks one shifts no other."""
    y: np.ndarray
    """int64 (n,), an index into `classes`."""
    domain: np.ndarray
    """int64 (n,), an index into `domains`."""
    places: tuple[str, ...] | Places = ()
    """Where the user finds each example, such as a path or "line 12". Arrays have none."""
    paths: tuple[str, ...] = ()
    """Of image files, as the data set names them."""
    group: np.ndarray | None = None
    """int64 (n,), from 0. Examples with one value never lie on both sides of a split."""
    original: np.ndarray | None = None
    """int64 (n,), the first of each example's copies, if the data has any."""
    split: np.ndarray | None = None
    """int8 (n,), an index into `SPLIT_NAMES`, if the data's own splits are in use."""
    subgroup: np.ndarray | None = None
    """int64 (n,), an index into `subgroups`. It divides each class, for `worst_group`."""
    subgroups: tuple[str, ...] = ()
    positive: tuple[str, ...] = ()
    """Under `data.positive`, the labels that became class 1."""
    negative: tuple[str, ...] = ()
    """And those that became class 0."""
    text_labels: bool = False
    """Whether the source says that its labels are text, even if they look like numbers."""
    origin: np.ndarray | None = None
    """int64 (n,), each example's row in its source, if some rows were left out."""
    notes: tuple[str, ...] = ()
    """What a table of results must say about how the data was read, as phrases in lower case."""
    roles: tuple[tuple[str, str, str], ...] = ()
    """The name, role and kind of each column of a table."""
    options: DataOptions = field(default_factory=DataOptions)
    """How it was read, with all that was left to the inspection filled in."""

    def splits(
        self, train: Sequence[str], test: Sequence[str], seed: int, val: Sequence[str] = ()
    ) -> Splits:
        return make_splits(
            self.domain,
            self.domains,
            train,
            test,
            seed,
            val=val,
            group=self.group,
            given=self.split,
            shared=self.shared,
        )

    @property
    def shared(self) -> str:
        """What the examples of a group have in common, for messages."""
        copies = self.original is not None and self.options.copies == "together"
        named = [f"a {self.options.group}"] if self.options.group else []
        return " or ".join(named + ["their content"] * copies) or "a group"

    def base_fields(self) -> dict[str, Any]:
        """To make another form of the same examples."""
        return {one.name: getattr(self, one.name) for one in fields(Examples)}

    def with_features(self, x: np.ndarray) -> "FeatureTable":
        return FeatureTable(**self.base_fields(), x=x)

    def take(self, rows: np.ndarray) -> Self:
        """These examples alone. The classes and domains keep their numbers."""
        kept: dict[str, Any] = {"origin": rows}
        for name in BY_EXAMPLE:
            values = getattr(self, name, None)
            if isinstance(values, Places):
                kept[name] = Places(values.place, values.rows[rows])
            elif isinstance(values, np.ndarray):
                kept[name] = values[rows]
            elif values:
                kept[name] = tuple(values[row] for row in rows.tolist())
        return replace(self, **kept)

    def truth(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray | None, bool]:
        """What a metric needs: their labels and subgroups, and whether class 1 is positive."""
        subgroups = None if self.subgroup is None else self.subgroup[rows]
        return self.y[rows], subgroups, bool(self.positive)

    def place(self, row: int) -> str:
        return self.places[row] if self.places else f"x[{row}]"

    def names(self, rows: np.ndarray) -> np.ndarray:
        """The names of these examples' files, or else the numbers of their rows, from 1."""
        if self.paths:
            return np.array([self.paths[row] for row in rows.tolist()])
        return 1 + (rows if self.origin is None else self.origin[rows])

    def counts(self) -> dict[str, dict[str, int]]:
        """The examples as counts[domain][class], without the classes that a domain lacks."""
        pairs, sizes = np.unique(self.domain * len(self.classes) + self.y, return_counts=True)
        counts: dict[str, dict[str, int]] = {name: {} for name in self.domains}
        for pair, size in zip(pairs.tolist(), sizes.tolist(), strict=True):
            domain, label = divmod(pair, len(self.classes))
            counts[self.domains[domain]][self.classes[label]] = size
        return counts

    def check(self, where: str, findings: Findings) -> None:
        """Refuse data on which no domain can be held out, and warn of absent classes."""
        for kind, names in (("domains", self.domains), ("classes", self.classes)):
            if len(names) < 2:
                findings.refuse(f"{where} needs at least two {kind}, but has only {names[0]}.")
        for kind, names, limit in (
            ("domains", self.domains, MAX_DOMAINS),
            ("classes", self.classes, MAX_CLASSES),
        ):
            if len(names) > limit:
                findings.refuse(
                    f"{where} has {len(names):,} {kind}, and the limit is {limit:,}. Check that "
                    "the right column or folders name them, or merge some."
                )
                return
        self._check_rare(where, findings)
        self._check_subgroups(where, findings)
        small, lacking, counts = [], [], self.counts()
        homes = Counter(label for classes in counts.values() for label in classes)
        for name, classes in counts.items():
            if (size := sum(classes.values())) < MIN_DOMAIN_SIZE:
                small.append(f"the domain {name} has {counted(size, 'example')}")
            elif len(classes) < len(self.classes):
                absent = (label for label in self.classes if label not in classes)
                shown = list(itertools.islice(absent, SHOWN + 1))
                hint = _misnamed(shown, [label for label in classes if homes[label] == 1])
                lacking.append(f"the domain {name} has no examples of {listed(shown)}{hint}")
        if small:
            findings.warn(
                f"{where} has {counted(len(small), 'domain')} too small to split, which a sweep "
                f"cannot use. `data.min_domain_size` of {MIN_DOMAIN_SIZE} or more leaves such out.",
                small,
            )
        if len(lacking) > SHOWN:
            findings.warn(f"{where} has {len(lacking):,} domains that lack classes.", lacking)
        else:
            for case in lacking:
                findings.warn(f"{where}: {case}.")

    def _check_rare(self, where: str, findings: Findings) -> None:
        sizes = np.bincount(self.y, minlength=len(self.classes))
        rare = (sizes < max(RARE_COUNT, RARE_SHARE * len(self.y))) & (10 * sizes < sizes.max())
        if rare.any():
            findings.warn(
                f"{where} has rare classes, which accuracy hardly reflects. Merge or remove them, "
                "or sweep with `metric: balanced_accuracy` and, in `space`, `balance: classes`.",
                [
                    f"{self.classes[c]} has {counted(sizes[c], 'example')}"
                    for c in rare.nonzero()[0]
                ],
            )

    def _check_subgroups(self, where: str, findings: Findings) -> None:
        if self.subgroup is None:
            return
        present = [self.subgroups[number] for number in np.unique(self.subgroup)]
        if len(present) < 2 or 2 * len(present) > len(self.y):
            findings.refuse(
                f"{where} has {counted(len(present), 'subgroup')} ({listed(present)}) for "
                f"{counted(len(self.y), 'example')}. `data.subgroup_column` must have a few values "
                "that each recur, such as the sex or an age band."
            )
            return
        shape = len(self.domains), len(self.classes), len(self.subgroups)
        cells = np.ravel_multi_index((self.domain, self.y, self.subgroup), shape)
        cells, sizes = np.unique(cells, return_counts=True)
        if (few := sizes < RARE_COUNT).any():
            findings.warn(
                f"{where} has subgroups with under {RARE_COUNT} examples of a class in a domain. "
                "A mistake or two there can decide `worst_group`, so merge them if you can.",
                [
                    f"{self.subgroups[s]} has {counted(size, 'example')} of {self.classes[c]} "
                    f"in {self.domains[d]}"
                    for d, c, s, size in zip(
                        *np.unravel_index(cells[few], shape), sizes[few], strict=True
                    )
                ],
            )

    def _fingerprint(self, content: object) -> str:
        sides = {"group": self.group, "split": self.split, "subgroup": self.subgroup}
        extra = [(name, _hash(values)) for name, values in sides.items() if values is not None]
        labels = self.domains, self.classes, _hash(self.y), _hash(self.domain)
        return digest(*labels, content, *extra)


@dataclass(frozen=True, kw_only=True, eq=False)
class FeatureTable(Examples):
    x: np.ndarray
    """float32 (n, width). A gap is NaN, and a category is its index in `categories`."""
    columns: tuple[tuple[str, int], ...] = ()
    """The name and width of each column behind `x`, if the table has names."""
    categories: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """By column, all that the table has, sorted. A trial uses those of its training rows."""
    units: dict[str, str] = field(default_factory=dict)
    """By column, what stood beside its numbers."""

    def fingerprint(self) -> str:
        names = list(self.categories.values())
        return self._fingerprint([_hash(self.x), names] if names else _hash(self.x))


@dataclass(frozen=True, kw_only=True, eq=False)
class ImageArray(Examples):
    x: np.ndarray
    """uint8 (n, channels, height, width)."""

    def fingerprint(self) -> str:
        return self._fingerprint([self.x.shape, _hash(self.x)])


@dataclass(frozen=True, kw_only=True, eq=False)
class ImageFolder(Examples):
    files: tuple[Path, ...]
    digests: tuple[str, ...]
    """Of each file's content, so that a moved or copied folder is still the same data."""
    skipped: tuple[str, ...] = ()
    """The damaged files that `skip_damaged` left out: paths as in the data set, or table rows."""
    pixel_range: tuple[float, ...] = ()

    def fingerprint(self) -> str:
        return self._fingerprint([*self.digests, *self.pixel_range])


@dataclass(frozen=True, kw_only=True, eq=False)
class TextTable(Examples):
    texts: tuple[str, ...]

    @cached_property
    def terms(self) -> Any:
        return count_terms(self.texts)

    def fingerprint(self) -> str:
        return self._fingerprint(["texts", *self.texts])


Dataset = FeatureTable | ImageArray | ImageFolder | TextTable


def _misnamed(absent: Sequence[str], own: Sequence[str]) -> str:
    """A hint, if a class of one domain alone looks like one that the domain lacks."""
    for label in absent:
        for close in difflib.get_close_matches(label, own, cutoff=0.85):
            if re.findall(r"\d+", close) == re.findall(r"\d+", label):  # Not class10 and class11.
                return f", but it alone has {close}. If that is {label}, give both one name"
    return ""


def _hash(array: np.ndarray) -> str:
    return hashlib.sha256(np.ascontiguousarray(array).data).hexdigest()
