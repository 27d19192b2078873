"""The search budget and the bound, on sweeps whose answers are known."""

import itertools
import json
import math
import random
import re

import numpy as np
import pytest

from analysis.diagnostics.bounds import idle_shifts
from analysis.diagnostics.budget import budget_curves, select_all
from analysis.record.reader import read_record
from analysis.report.page import html_report


@pytest.fixture
def record(write_sweep):
    """Reads trials of one row on the held-out domain a, as a sweep with this search."""

    def make(trials, **search):
        row, seeds = trials[0]["row"], sorted({one["seed"] for one in trials})
        folder = write_sweep(trials, {row: 1 + max(one["index"] for one in trials)}, seeds, "a")
        manifest = json.loads((folder / "sweep.json").read_text())
        manifest["spec"]["search"] |= search
        (folder / "sweep.json").write_text(json.dumps(manifest))
        return read_record(folder, bounds=True)

    return make


def curve_of(record):
    return budget_curves(record, select_all(record))["erm"]


@pytest.mark.parametrize("method", ["random", "grid"])
def test_the_budget_curve_is_the_mean_over_every_subset(record, trial, method):
    rng = random.Random(1)
    scores = [(rng.choice([0.5, 0.6, 0.7, 0.8]), rng.random()) for _ in range(7)]
    trials = [trial("erm", "a", 0, i, *pair) for i, pair in enumerate(scores)]
    curve = curve_of(record(trials, method=method))
    assert curve.trials == [1, 2, 3, 4, 5, 6, 7]
    for size, *found in zip(curve.trials, curve.validation, curve.held_out, strict=True):
        subsets = [s for s in itertools.combinations(range(7), size) if 0 in s or method == "grid"]
        winners = [scores[max(subset, key=lambda i: (scores[i][0], i))] for subset in subsets]
        assert found == pytest.approx(100 * np.mean(winners, axis=0))


@pytest.mark.parametrize("search", [{"method": "tpe"}, {"early_stopping": True}])
def test_an_adaptive_search_counts_in_trial_order_up_to_its_first_gap(record, trial, search):
    scores = {0: (0.9, 0.9), 1: (0.5, 0.1), 2: (0.4, 0.2), 3: (0.7, 0.3), 5: (0.8, 0.4)}
    trials = [trial("erm", "a", 0, i, *pair) for i, pair in scores.items()]
    trials[0]["status"] = "diverged"
    curve = curve_of(record(trials, **search))
    assert curve.held_out == pytest.approx([math.nan, 10, 10, 30], nan_ok=True)


def test_the_bound_is_read_at_the_selected_step_and_vacuous_winners_are_counted(record, trial):
    trials = []
    for seed, upper in enumerate([0.13, 1.03, 1.04]):
        terms = {"bound/sf": 0.05, "bound/upper": upper, "test/bound/risk": 0.55}
        one = trial("casn-base", "a", seed, 0, [0.1, 0.5, 0.2], [0.5] * 3)
        trials.append(one | {"metrics": {name: [0.9, x, None] for name, x in terms.items()}})
    *_, by_domain = re.findall('data-csv="([^"]*)"', html_report([record(trials)]))
    row, domain, *figures = by_domain.splitlines()[1].split(",")
    assert (row, domain) == ("casn-base", "a")
    assert list(map(float, figures)) == pytest.approx([2.2 / 3, 2, 0.55, 0.75])


@pytest.mark.parametrize(
    ("selected", "idle"), [([0.9, 0.81, 0.1], ["2 of 3"]), ([0.9, 0.8, 0.1], []), ([0.9, 0.1], [])]
)
def test_a_shift_is_idle_if_m_is_high_in_most_winners(record, trial, selected, idle):
    trials = [
        trial("casn-base", "a", seed, 0, [0.1, 0.9, 0.2], [0.5] * 3)
        | {"metrics": {"bound/m": [1 - m, m, 1 - m]}}
        for seed, m in enumerate(selected)
    ]
    winners = [its[0] for its in select_all(record(trials)).values()]
    assert re.findall(r"casn-base \((.*?)\)", " ".join(idle_shifts(winners))) == idle
