"""Examples that are copies of one another, and must not lie on both sides of a split."""

from collections import Counter
from dataclasses import replace

import numpy as np

from casn.data.dataset import Dataset, FeatureTable, ImageFolder, TextTable
from casn.data.problems import Findings, counted

BY_CHANCE = 0.05
"""The most of the sets of equal rows that chance may explain, if they are to count as copies."""
STOCK_LENGTH, STOCK_COUNT = 25, 3
"""A shorter text that comes more often is a stock phrase, as "Great!" is."""


def with_copies(where: str, data: Dataset, findings: Findings) -> Dataset:
    first = _originals(data)
    if not (copies := int((first != np.arange(len(first))).sum())):
        return data
    if isinstance(data, ImageFolder) and len(rows := np.flatnonzero(data.y != data.y[first])):
        findings.warn(
            f"{where} has {counted(len(rows), 'image')} with conflicting labels: identical files "
            "are in different classes. Keep each in its true class.",
            [f"{data.place(first[row])}, {data.place(row)}" for row in rows.tolist()],
        )
    together = data.options.copies == "together"
    side = "kept on the same side of every split" if together else "which may lie across a split"
    findings.notes.append(f"{counted(copies, 'example')} with an earlier copy, {side}")
    return replace(
        data, original=first, group=_joined(data.group, first) if together else data.group
    )


def _originals(data: Dataset) -> np.ndarray:
    """For each example, the first of its copies."""
    if isinstance(data, FeatureTable):
        return _original_rows(data.x, data.y)
    keys: list[object] = list(data.digests) if isinstance(data, ImageFolder) else []
    if isinstance(data, TextTable):
        texts = [" ".join(text.casefold().split()) for text in data.texts]
        counts = Counter(texts)
        stock = {t for t, n in counts.items() if len(t) < STOCK_LENGTH and n > STOCK_COUNT} | {""}
        keys = [row if text in stock else text for row, text in enumerate(texts)]
    seen: dict[object, int] = {}
    return np.array([seen.setdefault(key, row) for row, key in enumerate(keys)], np.int64)


def _original_rows(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Equal rows are copies only if chance cannot explain them.

    The chance of a row is the product of the chances of its two halves, each judged by how many
    other rows have it. Whole halves, and not single columns, allow for columns that go together.
    """
    n, own = len(x), np.arange(len(x))
    halves = [_hashes(half, seed) for seed, half in enumerate(np.array_split(x, 2, axis=1))]
    if np.diff(np.sort(halves[0] + halves[1])).all():
        return own
    _, leaders, sets, sizes = np.unique(halves[0] + halves[1], True, True, True)
    repeated, pairs = np.flatnonzero(sizes > 1), np.full((sizes > 1).sum(), n * n / 2)
    for half in halves:
        _, codes, counts = np.unique(half, return_inverse=True, return_counts=True)
        pairs *= (counts[codes[leaders[repeated]]] - sizes[repeated] + 0.1) / n
    # Benjamini and Hochberg's rule: `pairs` bounds how many sets as unlikely chance would give.
    ranked = np.sort(pairs)
    bar = ranked[ranked <= BY_CHANCE * np.arange(1, len(ranked) + 1)].max(initial=0)
    first = np.where(np.isin(sets, repeated[pairs <= bar]), leaders[sets], own)
    # Copies have their original's label. Rows that only share their values often have another.
    later, unlike = first != own, 1 - ((np.bincount(y) / n) ** 2).sum()
    return own if (y != y[first]).sum() > 1 + unlike / 2 * later.sum() else first


def _hashes(x: np.ndarray, seed: int) -> np.ndarray:
    weights = np.random.default_rng(seed).integers(2**63, size=x.shape[1], dtype=np.uint64) | 1
    # Adding zero makes -0.0 and 0.0 one value.
    parts = np.array_split(x, x.size // 2**18 + 1)
    return np.concatenate([(part + 0).view(f"u{x.itemsize}") @ weights for part in parts])


def _joined(group: np.ndarray | None, first: np.ndarray) -> np.ndarray:
    """The groups, of which two become one if they have copies of the same example."""
    if group is None:
        return first
    from scipy.sparse import coo_array, csgraph

    links = coo_array((np.ones(len(group)), (group, group[first])), (group.max() + 1,) * 2)
    return np.asarray(csgraph.connected_components(links, directed=False)[1], np.int64)[group]
