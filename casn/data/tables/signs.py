"""What a column's values say of it, whatever it is called."""

from collections.abc import Sequence

import numpy as np

from casn.data.dataset import Examples
from casn.data.tables.encoding import GAP_CODES

FEWEST = 20
"""Fewer different values than this show no pattern."""
SAMPLED = 2000


def numbers_rows(values: np.ndarray, examples: Examples) -> bool:
    """Whether the values count the rows: of the table, or of each domain or class."""
    there = ~np.isnan(values)
    values, y, domain = values[there].astype(float), examples.y[there], examples.domain[there]
    if len(values) < FEWEST / 2:
        return False
    steps = np.diff(values)
    monotonic = bool((steps > 0).all() or (steps < 0).all())
    if (values[:SAMPLED] % 1).any():
        return bool(len(values) > FEWEST and np.ptp(steps) < 0.01 * abs(steps[0]))
    # Holes of any size pass for a measurement, unless the table is sorted by its labels too.
    blocks = np.count_nonzero(np.diff(y)) < min(len(y) / 10, (y.max() + 1) * (domain.max() + 1))
    if monotonic and (blocks or (abs(steps) == 1).all()):
        return True
    distinct = np.count_nonzero(np.diff(np.sort(values))) + 1
    return int(distinct) > FEWEST and any(
        _too_even(values, part)
        for part in (0 * y, domain, y, domain * (y.max() + 1) + y)
        if distinct * (part.max() + 1) > 0.9 * len(values)
    )


def _too_even(values: np.ndarray, part: np.ndarray) -> bool:
    """Whole numbers that lie so close that measurements would coincide, and yet do not."""
    order = np.lexsort((values, part))
    gaps = np.diff(values[order])[np.diff(part[order]) == 0]
    if not len(apart := gaps[gaps > 0]):
        return False
    # Between independent draws the gaps are exponential, so this many would be smaller than any.
    expected = len(apart) * (apart.min() - 0.5) * np.log(2) / np.median(apart)
    return bool(expected >= 8 and len(gaps) - len(apart) <= expected / 10)


def are_groups(keys: np.ndarray, y: np.ndarray, others: Sequence[np.ndarray]) -> bool:
    """Whether the rows of one key are alike, while neighbouring keys are strangers.

    The second tells a patient's number from an age. `keys` count from 0.
    """
    leader = np.full(keys.max() + 1, -1)
    leader[keys] = np.arange(len(keys))
    leaders, rest = leader[leader >= 0], np.flatnonzero(leader[keys] != np.arange(len(keys)))
    if len(leaders) < FEWEST or len(rest) < FEWEST:
        return False
    own = leader[keys[rest]]
    unlike, within = 1 - ((np.bincount(y) / len(y)) ** 2).sum(), (y[rest] != y[own]).mean()
    if within > unlike / 2:
        return False
    beside = (np.diff(y[leaders]) != 0).mean()
    small = len(keys) < FEWEST * len(leaders)  # Larger ones could be kinds that tell the label.
    if small and within < beside / 10 and unlike / 2 < beside < 0.55 + unlike / 2:
        return True
    alike = []
    for values in (np.nan_to_num(one) for one in others):
        same, near = abs(values[rest] - values[own]).mean(), abs(np.diff(values[leaders])).mean()
        alike.append(same < near / 2 and near > values.std() / 2)
    return len(alike) > 1 and 2 * sum(alike) > len(alike)


def follows(values: np.ndarray, y: np.ndarray) -> bool:
    """Whether the labels come in runs along the values."""
    changes = np.count_nonzero(np.diff(y[values.argsort()]))
    return bool(changes < min(len(y) / 10, len(y) * (1 - np.bincount(y).max() / len(y)) / 2))


def tells_label(values: np.ndarray, y: np.ndarray) -> bool:
    """Whether each of a few values, or each of as many ranges as classes, has one label."""
    if len(y) <= max(FEWEST, 5 * y.max()):
        return False
    for step in dict.fromkeys([len(y) // SAMPLED + 1, 1]):
        order = (part := np.nan_to_num(values[::step], nan=np.inf)).argsort()
        ties, changes = part[order][1:] == part[order][:-1], np.diff(y[::step][order]) != 0
        if (ties & changes).any() or not (ties.mean() > 0.9 or changes.sum() <= y.max()):
            return False
    return bool(changes.any())


def gap_codes(values: np.ndarray) -> list[float]:
    """Such as -9999, where it lies far from all other values, or is the only negative one."""
    ends = np.fmin.reduce(values), np.fmax.reduce(values)
    if not np.isin(np.array(ends, np.float32), codes := np.array(GAP_CODES, np.float32)).any():
        return []
    values = values[~np.isnan(values)].astype(np.float32)
    others = values[~np.isin(values, codes)]
    if not len(others) or (low := float(others.min())) == (high := float(others.max())):
        return []
    return [
        code
        for code in GAP_CODES
        if (count := (values == np.float32(code)).sum())
        if max(low - code, code - high) > 3 * (high - low) or (code < 0 <= low and count > 1)
    ]
