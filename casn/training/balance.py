"""`balance`: how much each training example counts, and batches drawn to match."""

import numpy as np

from casn.data.dataset import Examples
from casn.data.splits import RowsByDomain
from casn.errors import InputError

UNEVEN = 4
"""Accuracy hides a class if another is this many times its size: with two, at a fifth or less."""


def has_rare_class(labels: np.ndarray) -> bool:
    sizes = np.unique(labels, return_counts=True)[1]
    return bool(len(sizes) and sizes.max() >= UNEVEN * sizes.min())


def _decided(data: Examples, train: RowsByDomain, balance: str) -> str:
    """By the training rows alone, as the held-out labels must not steer."""
    if balance != "auto":
        return balance
    return "classes" if has_rare_class(data.y[np.concatenate([*train.values()])]) else "domains"


def example_weights(data: Examples, train: RowsByDomain, balance: str) -> np.ndarray:
    """For the domains' rows, one after another. Except under `examples`, each domain has 1."""
    balance = _decided(data, train, balance)
    if balance == "examples":
        return np.ones(sum(map(len, train.values())))
    strata = np.zeros_like(data.y) if balance == "domains" else data.y
    if balance == "subgroups":
        if data.subgroup is None:
            raise InputError("`balance: subgroups` needs data.subgroup_column")
        strata = data.subgroup * len(data.classes) + data.y
    weights = []
    for rows in train.values():
        _, stratum, sizes = np.unique(strata[rows], return_inverse=True, return_counts=True)
        weights.append(1 / (len(sizes) * sizes[stratum]))
    return np.concatenate(weights)


class BatchSampler:
    """Draws each step's domains, and a batch of rows from each, with replacement."""

    def __init__(
        self, data: Examples, train: RowsByDomain, balance: str, per_step: int | None, seed: int
    ) -> None:
        self.pool = np.concatenate(list(train.values()))
        self.edges = np.cumsum([0, *map(len, train.values())])
        self.per_step = min(per_step or len(train), len(train))
        self.by_size = balance == "examples" and len(train) > 1
        self.draws_domains = self.by_size or self.per_step < len(train)
        self.cumulative = None
        """Of the examples' weights, unless those are equal within each domain."""
        if _decided(data, train, balance) in ("classes", "subgroups"):
            self.cumulative = example_weights(data, train, balance).cumsum()
        self.rng = np.random.default_rng(seed)

    def draw(self, batch_size: int) -> tuple[np.ndarray | None, np.ndarray]:
        """The domains, or None for each in turn, and the rows: (domains, batch_size)."""
        domains = self._domains()
        shape = len(domains), batch_size
        starts, ends = self.edges[domains, None], self.edges[domains + 1, None]
        if self.cumulative is None:
            places = self.rng.integers(starts, ends, shape)
        else:
            places = self.cumulative.searchsorted(domains[:, None] + self.rng.random(shape))
            places = places.clip(starts, ends - 1)  # The sums are rounded.
        return domains if self.draws_domains else None, self.pool[places]

    def _domains(self) -> np.ndarray:
        count = len(self.edges) - 1
        if self.by_size:
            # A batch stays within one domain, as the penalties need, so a large domain gets
            # several. Evenly spaced points give each its due number, rounded up or down.
            order = self.rng.permutation(count)
            ends = np.diff(self.edges)[order].cumsum()
            points = self.rng.integers(ends[-1]) + ends[-1] * np.arange(self.per_step)
            return np.sort(order[ends.searchsorted(points // self.per_step, "right")])
        if self.per_step < count:
            return np.sort(self.rng.choice(count, self.per_step, replace=False))
        return np.arange(count)
