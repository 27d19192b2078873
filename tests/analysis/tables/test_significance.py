import json
import math
import re

import numpy as np
import pytest
from scipy import stats

import casn
from analysis.record.rows import Row
from analysis.tables.build import Estimate, Table, TableRow
from analysis.tables.seeds import seeds_needed
from analysis.tables.significance import compare


@pytest.fixture
def verdicts(cli, write_sweep, trial):
    """Reports on scores[row][domain][seed] in percent, where every trial of a cell is alike."""

    def run(scores, *options, budgets=None, drop=(), name="toy"):
        budgets = dict.fromkeys(scores, 1) | (budgets or {})
        trials = [
            trial(row, domain, seed, index, 0.5, score / 100)
            for row, domains in scores.items()
            for domain, seeds in zip("ab", domains, strict=True)
            for seed, score in enumerate(seeds)
            for index in range(budgets[row])
        ]
        seeds = sorted({one["seed"] for one in trials})
        run.folder = write_sweep(
            [t for t in trials if t["key"] not in drop], budgets, seeds, name=name
        )
        out = cli("report", run.folder, "--format", "json", *options).out
        run.table = json.loads(out)["tables"][0]
        run.answer = run.table["comparison"]["answer"]
        return {one["algorithm"]: one for one in run.table["comparison"]["rows"]}

    return run


ERM = [[50, 60, 70], [80, 85, 90]]
AHEAD = [[70, 80.1, 90.2], [95, 100, 99]]
SURE = [[60, 70.1, 80.2], [89.7, 94.8, 99.9]]
"""Ahead of ERM by 9.85, 9.95 and 10.05 on average."""


ROWS = ["erm", "casn-base", "casn-irm", "casn-mmd", "coral", "irm"]


def simulated(scores, **changes):
    """The table of scores[row, domain, seed], for the first of ROWS."""

    def figure(values):
        return Estimate(
            mean=float(np.mean(values)), seeds=len(values), by_seed=tuple(values.tolist())
        )

    lines = []
    for name, row in zip(ROWS, scores, strict=False):
        singles = [figure(domain) for domain in row]
        worst = min(singles, key=lambda one: one.mean)
        lines.append(
            TableRow(
                of=Row(name=name, algorithm=name),
                budget=1,
                domains=singles,
                average=figure(row.mean(0)),
                worst=worst,
                singles=singles,
            )
        )
    words = {"name": "", "dataset": "", "selection": "training-domain", **changes}
    return Table(
        **words, seeds=scores.shape[2], ddof=1, domains=[], lines=lines, setup=[], caveats=[]
    )


def sweeps(count, means, noise, seeds, seed, together=0):
    """Scores with an effect of each seed on each domain that all rows share, as a data split has.

    `together` is the size of one that moves all of a row's domains alike.
    """
    rng, means = np.random.default_rng(seed), np.array(means, dtype=float)[..., None]
    for _ in range(count):
        shared = rng.normal(size=(means.shape[1], seeds))
        own = rng.normal(size=(*means.shape[:2], seeds)) * np.array(noise)[:, None, None]
        yield means + shared + own + together * rng.normal(size=(len(means), 1, seeds))


def reports(*arguments, **options):
    return (compare([simulated(one)])[0].contrasts for one in sweeps(*arguments, **options))


def covers(difference, truth=0):
    return difference.low <= truth <= difference.high


@pytest.mark.parametrize(
    ("means", "noise", "seeds", "together"),
    [
        ([[96, 91, 98, 84]] * 5, [1] * 5, 3, 0),
        ([[80] * 4] * 5, [3, 0.1, 0.1, 0.1, 0.1], 3, 0),  # ERM's worst is just its unluckiest.
        ([[80, 82, 85]] * 5, [0.5] * 5, 5, 3),
    ],
)
def test_without_a_true_difference_one_interval_in_twenty_misses(means, noise, seeds, together):
    found = list(reports(1000, means, noise, seeds, 0, together))
    assert np.mean([all(covers(one.average) for one in its[:3]) for its in found]) >= 0.93
    assert 0.93 <= np.mean([covers(its[3].average) for its in found]) <= 0.97
    assert np.mean([covers(one.worst) for its in found for one in its]) >= 0.93


@pytest.mark.parametrize(("rows", "noise"), [(2, 0.5), (2, 1), (4, 0.5), (4, 0.8)])
def test_intervals_that_stop_by_their_width_still_cover(rows, noise):
    held, counts = [], []
    for scores in sweeps(400, [[80]] * rows, [0.2] * rows, 20, 3, together=noise):
        seeds, needed = 0, 5
        while needed > seeds:
            seeds, table = needed, simulated(scores[..., :needed], seeds_stop=True)
            needed = seeds_needed(table, within=1, at_most=20)
        averages = [one.average for one in compare([table])[0].contrasts]
        assert seeds == 20 or max(one.half_width for one in averages) <= 1
        held.append(all(map(covers, averages)))
        counts.append(seeds)
    assert np.mean(held) >= 0.93
    assert len(set(counts)) > 3


def test_the_seeds_needed_do_not_depend_on_who_leads():
    for scores in sweeps(30, [[80, 70]] * 4, [1] * 4, 5, 4):
        leads = np.array([[0, 0, 0, 0], [0, 5, -5, 0.7]])[..., None, None]
        needed = [seeds_needed(simulated(scores + one, seeds_stop=True), 2, 20) for one in leads]
        assert needed[0] == needed[1]


def test_a_row_that_is_no_variant_of_casn_widens_no_interval():
    (scores,) = sweeps(1, [[80, 70]] * 6, [1] * 6, 5, 5)
    found = [compare([simulated(scores[:rows])])[0].contrasts for rows in (4, 5, 6)]
    intervals = [[(one.average, one.worst) for one in its] for its in found]
    assert intervals[0] == intervals[1][:3]
    assert intervals[1] == intervals[2][:4]


@pytest.mark.parametrize(
    ("leads", "verdict"),
    [
        ([-0.1, 0, 0.1], "the same"),  # 4.3 standard errors are 0.25.
        ([-0.5, 0, 0.5], "no detectable difference"),
        ([0.3, 0.6, 0.9], "no detectable difference"),  # It reaches from −0.1 to 1.3.
        ([0.3, 0.4, 0.5], "better"),
    ],
)
def test_the_same_needs_an_interval_around_0_and_within_a_point(leads, verdict):
    (contrast,) = compare([simulated(80 + np.array([[[0, 0, 0]], [leads]]))])[0].contrasts
    assert contrast.average.verdict == verdict


def test_the_worst_interval_covers_the_truth_where_rows_fail_on_different_domains():
    found = [c.worst for (c,) in reports(1000, [[70, 70, 70], [90, 73, 74]], [3, 1], 3, seed=1)]
    assert np.mean([one.low <= 3 <= one.high for one in found]) >= 0.95
    assert all(one.low <= one.estimate <= one.high for one in found)


def test_a_real_gain_is_found():
    found = [c for c, *_ in reports(200, [[90, 80], [94, 84], [90, 80]], [0.5] * 3, 5, seed=2)]
    assert np.mean([one.average.verdict == one.worst.verdict == "better" for one in found]) > 0.9


def test_only_the_variants_of_casn_share_their_chance_of_error(verdicts):
    found = verdicts({"erm": ERM, "casn-base": SURE, "casn-irm": AHEAD, "one": SURE})
    test = stats.ttest_rel(np.mean(SURE, 0), np.mean(ERM, 0))
    results = casn.load_results(verdicts.folder).verdicts().set_index(["algorithm", "statistic"])
    for row, interval, level in ("casn-base", "joint", 0.975), ("one", "plain", 0.95):
        low, high = test.confidence_interval(level)
        expected = {"verdict": "better", "low": low, "high": high, "interval": interval}
        assert found[row]["average"] == pytest.approx(expected | {"estimate": 9.95})
        line = results.loc[row, "average"].to_dict()
        assert line == pytest.approx(expected | {"difference": 9.95, "baseline": "erm"})
        assert results.interval[row, "worst"] == "plain"
    assert len(results) == 6


def test_majority_gets_no_interval(verdicts):
    assert verdicts({"erm": ERM, "majority": SURE})["majority"]["average"]["low"] is None


def test_the_worst_difference_is_that_of_the_table(verdicts):
    found = verdicts({"erm": ERM, "one": [[91, 92, 96], [61, 66, 68]]})
    erm, one = (row["worst"] for row in verdicts.table["rows"])
    assert (erm["domain"], one["domain"]) == ("a", "b")
    assert found["one"]["worst"]["estimate"] == pytest.approx(65 - 60)
    assert found["one"]["worst"]["verdict"] == "no detectable difference"


def test_another_baseline_turns_the_verdict_round(verdicts, cli):
    found = verdicts({"erm": ERM, "one": SURE}, "--baseline", "ONE")
    # With two degrees of freedom, the t quantile at p is (2p − 1) / sqrt(2p(1 − p)).
    p = 1 - 0.05 / 2
    half = (2 * p - 1) / math.sqrt(2 * p * (1 - p)) * 0.1 / math.sqrt(3)
    assert found["erm"]["average"] == pytest.approx(
        {"verdict": "worse", "estimate": -9.95, "low": -9.95 - half, "high": -9.95 + half}
        | {"interval": "plain"}
    )
    assert re.search("erm .*worse", verdicts.answer)
    refusal = cli("report", verdicts.folder, "--baseline", "ern")
    assert (refusal.status, "erm" in refusal.err) == (2, True)


@pytest.mark.parametrize(
    ("changes", "verdict"),
    [
        ({"budgets": {"erm": 2, "one": 3}}, "no verdict: unequal budgets"),
        ({"budgets": {"erm": 3, "one": 2}}, "no verdict: unequal budgets"),
        ({"budgets": {"erm": 2, "one": 2}, "drop": ["erm-a-0-1"]}, "no verdict: provisional"),
        ({"budgets": {"erm": 2, "one": 2}, "drop": ["one-b-2-0"]}, "no verdict: provisional"),
        ({"drop": ["one-b-2-0"]}, "no verdict: missing cells"),
        ({"drop": ["erm-b-2-0"]}, "no verdict: missing cells"),
    ],
)
def test_a_clear_lead_is_not_called_better_on_unfair_or_partial_evidence(
    verdicts, changes, verdict
):
    found = verdicts({"erm": ERM, "one": SURE}, **changes)["one"]
    assert {(found[s]["verdict"], found[s]["low"]) for s in ("average", "worst")} == {
        (verdict, None)
    }
    assert "better" not in verdicts.answer


@pytest.mark.parametrize("seeds", [1, 2])
def test_too_few_seeds(verdicts, seeds):
    found = verdicts({"erm": [d[:seeds] for d in ERM], "one": [d[:seeds] for d in SURE]})["one"]
    assert found["average"]["verdict"] == found["worst"]["verdict"] == "too few seeds"


@pytest.mark.parametrize("lead", [0, 0.1])
def test_the_same_difference_in_every_seed_is_no_proof(verdicts, lead):
    found = verdicts({"erm": ERM, "one": (np.array(ERM) + lead).tolist()})["one"]
    assert found["average"]["verdict"] == "no verdict: the same in every seed"
    assert found["worst"]["verdict"] not in ("better", "worse")


def test_the_combined_row_gets_no_verdict_even_at_the_baselines_budget(verdicts):
    found = verdicts({"erm": ERM, "casn-base": SURE, "casn-irm": SURE}, budgets={"erm": 2})
    assert found["casn"]["average"]["verdict"] == "no verdict: picks among variants"


def test_the_answer_names_the_rows_that_it_could_not_judge(verdicts):
    scores = {"erm": ERM, "one": [[51, 58, 70], [80, 88, 90]], "two": SURE}
    verdicts(scores, budgets={"two": 2})
    assert re.search("two.*trials", verdicts.answer)


def test_a_row_without_an_interval_counts_as_a_planned_comparison(verdicts):
    verdicts({"erm": ERM, "casn-base": SURE, "casn-irm": AHEAD}, drop=["casn-irm-a-0-0"])
    assert verdicts.table["comparison"]["intervals"] == 2


def test_without_erm_it_asks_for_a_baseline(verdicts):
    assert verdicts({"one": ERM, "two": SURE}) == {}
    assert "--baseline" in verdicts.answer


def test_several_sweeps_share_one_family(verdicts, cli):
    scores = {"erm": ERM, "casn-base": SURE}
    alone = verdicts(scores, name="first")["casn-base"]["average"]
    both = verdicts(scores, verdicts.folder, name="second")["casn-base"]["average"]
    assert verdicts.table["comparison"]["intervals"] == 2
    assert both["low"] < alone["low"]


def test_the_table_of_a_sweep_ends_in_the_answer(verdicts, cli):
    verdicts({"erm": ERM, "one": SURE})
    text = cli("report", verdicts.folder).out
    assert re.search(r" \[\+9.7, \+10.2\] plain +\| better ", text)
    assert " ".join(text.split()).endswith(verdicts.answer)
