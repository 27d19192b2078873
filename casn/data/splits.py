"""Which rows train, validate and are scored.

By default that is DomainBed's random *in* (80%) and *out* (20%) of each domain. Data may bring its
own splits, and groups that must not lie on both sides of one.
"""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from casn.errors import InputError

OUT_SHARE = 0.2
MIN_DOMAIN_SIZE = 5
"""A smaller domain would have an empty *out* split."""
SPLIT_NAMES = ("train", "val", "test")
TRAIN, VAL, TEST = range(3)
SPLIT_SPELLINGS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev", "crossval"), VAL),
    **dict.fromkeys(("test", "testing"), TEST),
}
RowsByDomain = dict[str, np.ndarray]


@dataclass(frozen=True, kw_only=True)
class Splits:
    train: RowsByDomain
    validation: RowsByDomain
    test: RowsByDomain
    """Their score is reported, and steers nothing."""
    oracle: RowsByDomain
    """The held-out rows by which the oracle rule selects."""
    val_domains: RowsByDomain = field(default_factory=dict)
    """Of domains that validate and never train."""
    dropped: int = 0
    """How many rows were left out because their group also lies on another side."""


def make_splits(
    domain: np.ndarray,
    names: Sequence[str],
    train: Sequence[str],
    test: Sequence[str],
    seed: int,
    *,
    val: Sequence[str] = (),
    group: np.ndarray | None = None,
    given: np.ndarray | None = None,
    shared: str = "a group",
) -> Splits:
    """For a run that trains on the domains `train`, validates on `val` too, and holds out `test`.

    `domain` indexes `names`, and `given` indexes `SPLIT_NAMES`. With given splits and no held-out
    domain, each training domain is scored on its own test rows. `shared` is for messages.
    """
    splits = _sides(_Cutter(domain, names, seed, group, given), train, test, val)
    if group is not None and not all(
        map(len, (*splits.train.values(), *splits.validation.values()))
    ):
        cutter = _Cutter(domain, names, seed, group, given)
        cutter.release_half(test, train)
        splits = _sides(cutter, train, test, val)
    _check_none_empty(splits, shared if group is not None else None)
    return splits


def _sides(
    cutter: "_Cutter", train: Sequence[str], test: Sequence[str], val: Sequence[str]
) -> Splits:
    rows, part = cutter.rows, cutter.part
    if cutter.given is None:
        scored, oracle = cutter.cut({name: rows[name] for name in test})
    else:
        scored = {name: _or(part(name, TEST), rows[name]) for name in test}
        scored = scored or {name: one for name in train if len(one := part(name, TEST))}
        cutter.reserve(part(name, TEST) for name in test)
        oracle = {name: cutter.free(part(name, VAL)) for name in test}
    cutter.reserve([*(rows[name] for name in test), *scored.values()])
    val_domains = {name: cutter.free(_or(part(name, VAL), rows[name])) for name in val}
    cutter.reserve(val_domains.values())
    validation = {name: cutter.free(one) for name in train if len(one := part(name, VAL))}
    cutter.reserve(validation.values())
    pools = {name: cutter.free(part(name, TRAIN)) for name in train}
    rest, fifths = cutter.cut({name: pools[name] for name in train if name not in validation})
    return Splits(
        train=pools | rest,
        validation={name: validation.get(name, fifths.get(name, pools[name])) for name in train},
        test=scored,
        oracle={name: rows for name, rows in oracle.items() if len(rows)},
        val_domains=val_domains,
        dropped=cutter.dropped,
    )


def out_size(examples: int) -> int:
    return int(OUT_SHARE * examples)


class _Cutter:
    """Cuts domains in two, and keeps the groups of reserved rows out of all later ones."""

    def __init__(
        self,
        domain: np.ndarray,
        names: Sequence[str],
        seed: int,
        group: np.ndarray | None,
        given: np.ndarray | None,
    ) -> None:
        self.seed, self.group, self.given = seed, group, given
        self.index = {name: index for index, name in enumerate(names)}
        ends = np.bincount(domain, minlength=len(names)).cumsum()
        self.rows = dict(zip(names, np.split(domain.argsort(kind="stable"), ends), strict=False))
        self.reserved = np.zeros(0 if group is None else group.max() + 1, bool)
        self.dropped = 0

    def part(self, name: str, split: int) -> np.ndarray:
        rows = self.rows[name]
        if self.given is None:
            return rows if split == TRAIN else rows[:0]
        return rows[self.given[rows] == split]

    def release_half(self, test: Sequence[str], train: Sequence[str]) -> None:
        """Held-out domains give up half the groups that they share, so that some can train."""
        assert self.group is not None
        trained = self.group[np.concatenate([self.rows[name] for name in train])]
        released = self._generator(train[0]).permutation(np.unique(trained))[::2]
        for name in test:
            gone = np.isin(self.group[self.rows[name]], released)
            self.rows[name], self.dropped = self.rows[name][~gone], self.dropped + int(gone.sum())

    def reserve(self, sides: Iterable[np.ndarray]) -> None:
        if self.group is not None:
            for rows in sides:
                self.reserved[self.group[rows]] = True

    def free(self, rows: np.ndarray) -> np.ndarray:
        kept = rows if self.group is None else rows[~self.reserved[self.group[rows]]]
        self.dropped += len(rows) - len(kept)
        return kept

    def cut(self, pools: RowsByDomain) -> tuple[RowsByDomain, RowsByDomain]:
        """Each pool's *in* and *out*."""
        side, halves = np.full(len(self.reserved), -1, np.int8), {}
        # Small domains choose first, as they have the fewest groups to choose from.
        for name in sorted(pools, key=lambda name: len(pools[name])):
            rows, rng = pools[name], self._generator(name)
            if self.group is None:
                rows, size = rng.permutation(rows), out_size(len(rows))
                halves[name] = rows[size:], rows[:size]
            else:
                _choose_sides(self.group[rows], side, rng)
                out = side[self.group[rows]] == 1
                halves[name] = rows[~out], rows[out]
        return {name: halves[name][0] for name in pools}, {name: halves[name][1] for name in pools}

    def _generator(self, name: str) -> np.random.RandomState:
        # The text must be that of Python ints: NumPy's print as np.int64(0).
        text = str((int(self.seed), self.index[name])).encode()
        state = int(hashlib.md5(text, usedforsecurity=False).hexdigest(), 16) % 2**31
        return np.random.RandomState(state)


def _choose_sides(groups: np.ndarray, side: np.ndarray, rng: np.random.RandomState) -> None:
    """Put each undecided group of a domain's rows *in* (0) or *out* (1)."""
    codes, first, sizes = np.unique(groups, return_index=True, return_counts=True)
    # From their order of appearance: their codes depend on other domains' groups.
    order = rng.permutation(first.argsort())
    undecided = order[side[codes[order]] < 0]
    room = out_size(len(groups)) - sizes[side[codes] == 1].sum()
    side[codes[undecided]] = 0
    fitting = undecided[sizes[undecided].cumsum() <= room]
    side[codes[fitting]], room = 1, room - sizes[fitting].sum()
    for one in undecided[len(fitting) :]:
        if room <= 0:
            break
        if sizes[one] <= room:
            side[codes[one]], room = 1, room - sizes[one]
    if len(undecided) and not side[codes].any():  # Every group is larger than a fifth.
        side[codes[undecided[sizes[undecided].argmin()]]] = 1


def _or(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    return rows if len(rows) else others


def _check_none_empty(splits: Splits, shared: str | None) -> None:
    for use, side in (
        ("train on", splits.train),
        ("validate on", splits.validation | splits.val_domains),
        ("score", splits.test),
    ):
        for name in (name for name, rows in side.items() if not len(rows)):
            fix = ". Leave it out with data.min_domain_size, or of train_domains and test_domains"
            if shared:
                fix = (
                    f", once examples that share {shared} are kept on one side. Choose other "
                    "domains. If such examples only seem to belong together, as where each domain "
                    "numbers its own, set data.group_column to none or data.copies to apart"
                )
            raise InputError(f"the domain {name} has no example to {use}{fix}")
