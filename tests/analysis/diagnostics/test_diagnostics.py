"""The search budget, the settings and the bound, on sweeps whose answers are known."""

import itertools
import json
import math
import random
import re

import numpy as np
import pytest

from analysis.diagnostics.edges import edge_warnings
from analysis.diagnostics.importances import importances
from analysis.diagnostics.lambda_delta import LambdaDelta
from analysis.diagnostics.ranges import Span
from analysis.diagnostics.scores import Scored
from analysis.record.reader import read_record
from analysis.report import grids, sentences
from analysis.report.page import html_report
from analysis.report.sections import SweepReport, leader
from analysis.tables.build import build_table
from analysis.tables.significance import compare

SPACE = {
    "lr": {"low": 1e-5, "high": 1e-3, "log": True, "integer": False},
    "lambda": {"low": 1e-4, "high": 1.0, "log": True, "integer": False},
    "delta": [0.3, 1.0, 3.0],
    "dropout": [0.0, 0.1, 0.5],
}


@pytest.fixture
def record(write_sweep):
    """Reads trials of one row on the held-out domain a, as a sweep with these settings."""
    names = map(str, itertools.count())

    def make(trials, selection="training-domain", **search):
        row, seeds = trials[0]["row"], sorted({one["seed"] for one in trials})
        budgets = {row: 1 + max(one["index"] for one in trials)}
        folder = write_sweep(trials, budgets, seeds, "a", next(names), rows={row: {"space": SPACE}})
        manifest = json.loads((folder / "sweep.json").read_text())
        manifest["spec"]["selection"] = selection
        manifest["spec"]["search"] |= search
        (folder / "sweep.json").write_text(json.dumps(manifest))
        return read_record(folder, bounds=True)

    return make


def findings(record):
    return SweepReport(record, compare([build_table(record)])[0])


@pytest.fixture
def searched(trial):
    """Sixty random trials, which validate best at a high λ and without dropout."""
    rng, trials = random.Random(0), []
    for seed, index in itertools.product(range(3), range(20)):
        hparams = {
            "lr": 10 ** rng.uniform(-5, -3),
            "lambda": 10 ** rng.uniform(-4, 0),
            "delta": rng.choice(SPACE["delta"]),
            "dropout": rng.choice(SPACE["dropout"]),
        }
        val = 0.9 + 0.05 * math.log10(hparams["lambda"]) - 0.02 * hparams["dropout"] - seed / 10
        trials.append(trial("casn-base", "a", seed, index, val, rng.random(), **hparams))
    return trials


@pytest.mark.parametrize("method", ["random", "grid"])
def test_the_budget_curve_is_the_mean_over_every_subset(record, trial, method):
    rng = random.Random(1)
    scores = [(rng.choice([0.5, 0.6, 0.7, 0.8]), rng.random()) for _ in range(7)]
    trials = [trial("erm", "a", 0, i, *pair) for i, pair in enumerate(scores)]
    curve = findings(record(trials, method=method)).curves["erm"]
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
    curve = findings(record(trials, **search)).curves["erm"]
    assert curve.held_out == pytest.approx([math.nan, 10, 10, 30], nan_ok=True)


@pytest.mark.parametrize("selection", ["training-domain", "oracle"])
def test_the_gap_to_the_oracle(record, trial, selection):
    # The oracle's measure is 1 − val here, so it takes the other trial.
    scores = {(0, 0): (0.9, 0.5), (0, 1): (0.1, 0.6), (1, 0): (0.9, 0.4), (1, 1): (0.1, 0.7)}
    trials = [trial("erm", "a", *place, *pair) for place, pair in scores.items()]
    (gap,) = findings(record(trials, selection)).gaps
    assert (gap.average, gap.stderr, gap.worst) == pytest.approx((20, 10, 20))


def test_an_absent_gap_has_its_reason(record, two_seeds):
    assert "stopped trials early" in findings(record(two_seeds, early_stopping=True)).gaps
    assert "steered TPE" in findings(record(two_seeds, "oracle", method="tpe")).gaps


def test_a_grid_shows_each_pairs_mean_lead_over_its_cells_median(record, trial):
    pairs = [(0.01, 0.3), (0.01, 3.0), (1.0, 0.3), (1.0, 3.0)]
    scores = [[0.5, 0.6, 0.9, 0.0], [0.3, 0.2, 0.4, 0.0]]
    trials = [
        trial("casn-irm", "a", seed, i, val, 0.5, delta=pairs[i][1], **{"lambda": pairs[i][0]})
        | ({} if val else {"status": "diverged"})
        for seed, its in enumerate(scores)
        for i, val in enumerate(its)
    ]
    sweep = findings(record(trials, method="grid"))
    (found,) = sweep.lambda_delta
    assert grids.pairs(sweep, found).copied().splitlines() == [
        "δ\tλ = 0.01\tλ = 1",
        "0.3\t-5.0\t+20.0",
        "3\t-5.0\t–",
    ]
    assert [pair for pair, one in found.pairs.items() if one.won] == [(1.0, 0.3)]
    assert found.findings() == [
        "λ = 1 with δ = 0.3 validated best, 25.0 points ahead of the last of the 3 pairs."
    ]


def drawn(seed):
    """Twenty configurations, which all held-out domains of that seed would try."""
    rng = random.Random(seed)
    return [
        {
            **{name: 10 ** rng.uniform(-5, -3) for name in ("lr", "lambda", "decay")},
            **{name: rng.choice(SPACE[name]) for name in ("delta", "dropout")},
        }
        for _ in range(20)
    ]


DRAWN = dict.fromkeys(("lr", "lambda", "decay"), Span(1e-5, 1e-3, log=True)) | {
    name: SPACE[name] for name in ("delta", "dropout")
}


@pytest.mark.parametrize(("gain", "collapsed"), [(0, 0), (0.5, 0), (0.5, 1)])
def test_delta_shows_through_lr_and_the_seed(gain, collapsed):
    rng = random.Random(0)

    def score(one, seed):
        lr = (math.log10(one["lr"]) + 3.5) ** 2
        return 90 + seed - 2 * lr + gain * (one["delta"] == 3) + rng.gauss(0, 0.1)

    seeds = [[Scored(one, score(one, seed)) for one in drawn(seed)] for seed in range(3)]
    seeds[0] += [Scored(drawn(9)[0], 14.0)] * collapsed
    first, *rest = LambdaDelta("casn-base", seeds, DRAWN, grid=False).findings()
    assert first.startswith("The learning rate, lr, dominates")
    none = "60 configurations show no trend in λ and δ."
    assert rest == ["A larger δ validated better." if gain else none]


def test_few_configurations_are_too_few_however_many_domains_tried_them():
    cells = [[Scored(one, one["delta"]) for one in drawn(0)[:5]]] * 50
    (said,) = LambdaDelta("casn-base", cells, DRAWN, grid=False).findings()
    assert said.startswith("5 different configurations are too few to show an effect of λ and δ")


def test_noise_seldom_shows_a_trend_or_a_dominant_lr():
    cells = (itertools.chain(*noise(run, 2).values()) for run in range(100))
    rows = [LambdaDelta("x", its, DRAWN, grid=False) for its in cells]
    assert sum("no trend" not in " ".join(row.findings()) for row in rows) <= 10
    assert not any(row.lr_dominates for row in rows)


@pytest.mark.parametrize(("row", "shown"), [("dann", False), ("casn-no-m", True)])
@pytest.mark.parametrize("name", ["lambda", "delta"])
def test_another_methods_lambda_or_delta_is_not_taken_for_casns(record, trial, row, shown, name):
    trials = [trial(row, "a", 0, i, 0.5 + i / 10, 0.5, **{name: 1.0 + i}) for i in range(2)]
    sweep = findings(record(trials))
    assert bool(sweep.lambda_delta) == ("λ" in grids.winners(sweep).header) == shown


def noise(run, seeds):
    rng, draws = random.Random(run), [drawn(f"{run}/{seed}") for seed in range(seeds)]
    return {d: [[Scored(one, rng.random()) for one in its] for its in draws] for d in "abcd"}


@pytest.mark.parametrize("seeds", [1, 2, 3])
def test_noise_seldom_gives_an_edge_warning(seeds):
    assert sum(bool(edge_warnings("x", noise(i, seeds), DRAWN, False)) for i in range(100)) <= 5


@pytest.mark.parametrize("names", [("lambda", "delta"), tuple(DRAWN)])
def test_noise_seldom_has_a_most_important_setting(names):
    space, named = {name: DRAWN[name] for name in names}, 0
    for run in range(30):
        domains = noise(run, 3)  # A single held-out domain, where no mean evens the shares out.
        named += bool(leader({"a": importances(domains["a"], space)}, domains, space))
    assert named <= 3


def test_the_card_names_a_leader_with_its_share_or_says_that_there_is_none(record, searched):
    assert re.search(r"lambda for casn-base \([789]\d%\)\.", html_report([record(searched)]))
    rng = random.Random(0)
    for one in searched:
        one["accuracy"]["out"]["b"] = [rng.random()]
    page = html_report([record(searched)])
    assert "No setting stands out for casn-base." in page
    assert "matters most" not in page


@pytest.mark.parametrize(
    ("values", "best", "expected"),
    [
        ([2, 4, 8], ["2 2 2"], "3 of 3 winners have k at the high end of 2 to 8. Try higher"),
        ([2, 4, 8], ["012 012 012"], None),
        ([2, 4, 8], ["2 2 12"], None),
        ([2, 4, 8], ["2 2 1", "2 2 1"], "4 of 6"),
        ([2, 4, 8], ["2 2 2", "2 2 2", "2 1 1"], None),
        ([2, 4, 8], ["0 0 0"], "Try lower"),
        ([1, 4, 8], ["0 0 0"], None),
        ([1.0, 4.0, 8.0], ["0 0 0"], "Try lower"),
    ],
)
def test_an_edge_needs_every_seed_and_all_tied_trials(values, best, expected):
    """`best` has for each seed and domain the places of the grid's best values."""
    domains = {
        name: [[Scored({"k": v}, str(i) in top) for i, v in enumerate(values)] for top in seeds]
        for name, *seeds in zip("abc", *map(str.split, best), strict=True)
    }
    found = edge_warnings("x", domains, {"k": values}, grid=True)
    assert [expected in one for one in found] == [True] * bool(expected)


def test_one_seed_warns_of_an_edge_only_if_several_draws_won_there():
    rates = [1e-4, 7e-4, 8e-4, 9e-4]

    def warnings(winners):
        domains = {
            domain: [[Scored({"lr": lr}, float(lr == rates[i])) for lr in rates]]
            for domain, i in zip("abc", winners, strict=True)
        }
        return len(edge_warnings("x", domains, {"lr": DRAWN["lr"]}, grid=False))

    assert (warnings([1, 2, 3]), warnings([3, 3, 3])) == (1, 0)


def test_the_oracles_budget_curves_advise_nothing(record, searched):
    page = html_report([record(searched[:3], "oracle")])
    assert "both are test scores" in page
    assert "levelled off" not in page


def test_vacuous_winners_are_counted_whatever_their_mean(record, trial):
    trials = [
        trial("casn-base", "a", seed, 0, 0.5, 0.5)
        | {"metrics": {"bound/upper": [upper], "test/bound/risk": [0.5]}}
        for seed, upper in enumerate([0.13, 1.03, 1.04])
    ]
    page = html_report([record(trials)])
    assert page.count("0.733<small> vacuous in 2 of 3</small>") == 2
    assert "0.73 on average, and vacuous in 2 of 3 winners." in page


def test_importances_and_edges_find_the_setting_that_decides(record, searched):
    found = findings(record(searched))
    shares = found.importances["casn-base"]["a"]
    assert (shares["lambda"] > 0.7, sum(shares.values())) == (True, pytest.approx(1))
    assert any(
        "3 of 3 winners have lambda at the high end of 0.0001 to 1" in e for e in found.edges
    )
    assert not any("dropout at the low" in edge for edge in found.edges)  # There is none below 0.


def test_no_edge_where_the_winners_lie_inside(record, trial):
    trials = [
        trial("erm", "a", 0, i, val, 0.5, lr=lr, delta=delta)
        for i, (val, lr, delta) in enumerate([(0.5, 1e-5, 0.3), (0.9, 1e-4, 1.0), (0.5, 1e-3, 3.0)])
    ]
    assert findings(record(trials)).edges == []


@pytest.mark.parametrize(("method", "warnings"), [("grid", 1), ("random", 0)])
def test_one_of_two_values_is_an_edge_only_in_a_grid(record, trial, method, warnings):
    trials = [
        trial("erm", "a", seed, i, 0.9 - i / 10, 0.5, every=every)
        for seed in range(3)
        for i, every in enumerate([150, 300])
    ]
    assert len(findings(record(trials, method=method)).edges) == warnings
    assert findings(record(trials[:4], method=method)).edges == []


def test_no_importances_from_few_trials_or_equal_scores(record, searched):
    assert findings(record(searched[:19])).importances == {}
    for one in searched:
        one["accuracy"]["out"]["b"] = [0.5]
    assert findings(record(searched)).importances == {}


@pytest.mark.parametrize("selection", ["training-domain", "oracle"])
def test_held_out_scores_change_no_advice(record, searched, selection):
    def advice():
        sweep = record(searched, selection)
        sweep.manifest.name = "toy"
        found, page = findings(sweep), html_report([sweep])
        assert found.lambda_delta
        assert found.importances
        assert found.edges
        return page[page.index('id="settings"') : page.index('id="bound"')]

    before, rng = advice(), random.Random(5)
    table = build_table(record(searched, selection)).lines
    for one in searched:
        for split in ("in", "out"):
            one["accuracy"][split]["a"] = [rng.random()]
    assert advice() == before
    assert build_table(record(searched, selection)).lines != table


def test_the_bound_is_read_at_the_selected_step(record, trial):
    uppers, risks = [0.2, 0.4, 0.4, 0.9, 1.5, 1.2], [0.3, 0.1, 0.5, 0.5, 0.9, 1.0]
    trials = []
    for i, (upper, risk) in enumerate(zip(uppers, risks, strict=True)):
        one = trial("casn-base", "a", 0, i, [0.1, 0.5 + i / 100, 0.2], [0.0, upper / 2, 0.0])
        metrics = {"bound/upper": upper, "test/bound/risk": risk, "bound/pac_sf": 190.0}
        trials.append(one | {"metrics": {k: [9.0, v, None] for k, v in metrics.items()}})
    found = findings(record(trials))
    ((domain,),) = [one.domains for one in found.bounds]
    assert (*domain.uppers, domain.beta) == pytest.approx((1.2, 1 / 1.2))
    ranks = [1, 2.5, 2.5, 4, 6, 5], [2, 1, 3.5, 3.5, 5, 6]
    assert domain.with_risk == pytest.approx(np.corrcoef(*ranks)[0, 1])
    assert domain.with_error == pytest.approx(-1)
    assert found.bounds[0].curves["bound/upper"] == {0: 9.0, 10: 1.2}
    said = sentences.bound_terms(found)
    assert "vacuous in 1 of 1 " in said["upper"]
    answer = sentences.bound_answer(found)
    assert "tight enough in 4, and held on the held-out examples in 2 of those." in answer
    assert "tended to make more, not fewer, held-out mistakes" in answer
    assert said["pac"].startswith("Here all are vacuous")


def with_m(trial, index, val, m, **hparams):
    metrics = {"bound/m": m, "bound/nc": [0.3, 0.6, 0.95]}
    return trial("casn-base", "a", 0, index, [0.1, 0.2, val], [0.5] * 3, **hparams) | {
        "metrics": metrics
    }


@pytest.mark.parametrize(
    ("winner", "loser", "settings", "cure"),
    [
        ([0.4, 0.97, 0.98], [0.9, 0.9, 0.9], {}, "none up to 10 made it fall, so try 30 and 100."),
        ([0.4, 0.97, 0.98], [0.9, 0.5, 0.1], {}, "at δ = 10, M was below 0.5 by the end"),
        ([0.9, 0.97, 0.98], [0.9, 0.9, 0.9], {"constraint": "penalty"}, "under constraint: exact"),
        ([0.9, 0.5, 0.98], [0.9, 0.9, 0.9], {}, None),
    ],
)
def test_it_says_when_m_never_fell(record, trial, winner, loser, settings, cure):
    trials = [
        with_m(trial, 0, 0.9, winner, delta=0.7, **settings),
        with_m(trial, 1, 0.5, loser, delta=10.0, **settings),
    ]
    said = findings(record(trials)).m_never_fell
    if cure is None:
        assert said is None
    else:
        assert said.startswith("M never fell in 1 of 1 CaSN winners")
        assert "A larger δ is the cure" in said
        assert cure in said


def test_a_rising_nc_is_explained(record, trial):
    said = sentences.bound_terms(findings(record([with_m(trial, 0, 0.9, [0.98] * 3, delta=0.7)])))
    assert said["nc"].startswith("Here it rose from 0.30 to 0.95. That is high because the shift")
    assert said["m"].startswith("Here it stayed at 0.98. That is high")


def test_an_m_that_falls_after_the_selected_step_is_explained(record, trial):
    early = with_m(trial, 0, 0.15, [0.9, 0.6, 0.1], delta=0.7)
    assert sentences.bound_terms(findings(record([early])))["m"] == (
        "Here it fell from 0.90 to 0.60. Training went on past the selected steps, and M ended "
        "at 0.10."
    )
