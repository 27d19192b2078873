import numpy as np
import pytest
from scipy import stats

from analysis.tables.intervals import interval_of_minima

ALPHA = 0.05
"""Of a plain interval."""


def sweeps(ours, theirs, noise=(1, 1), split=0, model=0, seeds=3, count=2000):
    """Scores[sweep, domain, seed] of two rows with these true means.

    `split` moves both rows alike on each domain. `model` moves all domains of one row alike.
    """
    rng, shape = np.random.default_rng(0), (count, len(ours), seeds)
    shared = split * rng.normal(size=shape)
    return [
        np.reshape(means, (-1, 1))
        + shared
        + np.reshape(spread, (-1, 1)) * rng.normal(size=shape)
        + model * rng.normal(size=(count, 1, seeds))
        for means, spread in zip((ours, theirs), noise, strict=True)
    ]


def gains(domains):
    flat, spread = np.zeros(domains), np.linspace(0, 30, domains)
    rest = np.arange(domains) > 0
    return {
        "tied": (flat + 10, flat, {}),
        "tied, shared splits": (flat + 10, flat, {"split": 1}),
        "near ties": (spread / 10 + 10, spread / 10, {"split": 1}),
        "far apart": (spread + 10, spread, {"split": 1}),
        "only the worst gains": (10 + 20 * rest, 30 * rest, {}),
        "one model": (flat + 10, flat, {"noise": (0.5**0.5,) * 2, "model": 0.5**0.5}),
    }


def hard_cases(domains):
    flat, place = np.zeros(domains), np.arange(domains)
    rest, noisy = place > 0, np.where(place == 0, 20, 0.3)
    return {
        "no difference": (flat, flat, {}),
        "one clear worst": (30 * rest, 30 * rest, {"split": 1}),
        "a seed effect": (3 * rest, 3 * rest, {"model": 3}),
        "unequal noise": (place / 5, place / 5, {"noise": (np.geomspace(5, 0.2, domains),) * 2}),
        "a noisy worst": (10 * rest, flat, {"noise": (noisy, 0.3)}),
        "a noisy worst in both": (5 * rest, 5 * rest, {"noise": (noisy, noisy)}),
        "different worsts": (10 * rest, 10 * rest[::-1], {"noise": (noisy, noisy[::-1])}),
        "a baseline of noisy ties": (30 * rest, flat, {"noise": (0.05, 3)}),
        "two noisy ties": (
            30 * rest,
            30 * (place > 1),
            {"noise": (0.05, np.where(place > 1, 0.1, 3))},
        ),
    }


@pytest.mark.parametrize("domains", [4, 12, 50])
def test_ten_points_are_found_with_three_seeds(domains):
    for name, (ours, theirs, how) in gains(domains).items():
        low, high = interval_of_minima(*sweeps(ours, theirs, **how), ALPHA)
        assert np.mean(low > 0) >= 0.8, name
        assert np.mean((low <= 10) & (high >= 10)) >= 0.93, name


@pytest.mark.parametrize(("domains", "seeds"), [(4, 3), (12, 3), (50, 3), (4, 5), (4, 10)])
def test_the_interval_covers_the_truth(domains, seeds):
    for name, (ours, theirs, how) in hard_cases(domains).items():
        low, high = interval_of_minima(*sweeps(ours, theirs, seeds=seeds, **how), ALPHA)
        assert np.mean((low <= 0) & (high >= 0)) >= 0.93, name


def test_a_clear_worst_domain_has_its_paired_t_interval():
    ours, theirs = [[52, 54, 53.5], [90, 91, 92]], [[50, 51, 49], [91, 90, 90]]
    expected = stats.ttest_rel(ours[0], theirs[0]).confidence_interval(1 - ALPHA)
    assert interval_of_minima(ours, theirs, ALPHA) == pytest.approx(tuple(expected))


def test_many_seeds_find_a_small_gain_on_many_tied_domains():
    low, _ = interval_of_minima(*sweeps([1.5] * 50, [0] * 50, seeds=40, count=100), ALPHA)
    assert np.mean(low > 0) >= 0.9
