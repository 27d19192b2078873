import json
import math
import re

import numpy as np
import pytest
from scipy import stats

from analysis.record.rows import Row
from analysis.tables.build import Estimate, Table, TableRow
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


def simulated(scores):
    """The table of scores[row, domain, seed]. The first row is ERM."""

    def figure(values):
        return Estimate(
            mean=float(np.mean(values)), seeds=len(values), by_seed=tuple(values.tolist())
        )

    lines = []
    for number, row in enumerate(scores):
        singles = [figure(domain) for domain in row]
        worst = min(singles, key=lambda one: one.mean)
        name, average = f"row{number}" if number else "erm", figure(row.mean(0))
        lines.append(
            TableRow(
                of=Row(name=name, algorithm=name),
                budget=1,
                domains=singles,
                average=average,
                worst=worst,
                singles=singles,
            )
        )
    words = {"name": "", "dataset": "", "selection": "training-domain"}
    return Table(
        **words, seeds=scores.shape[2], ddof=1, domains=[], lines=lines, setup=[], caveats=[]
    )


def reports(count, means, noise, seeds, seed):
    """With an effect of each seed on each domain that all rows share, as a data split has."""
    rng, means = np.random.default_rng(seed), np.array(means, dtype=float)[..., None]
    for _ in range(count):
        shared = rng.normal(size=(means.shape[1], seeds))
        own = rng.normal(size=(*means.shape[:2], seeds)) * np.array(noise)[:, None, None]
        yield compare([simulated(means + shared + own)])[0].contrasts


@pytest.mark.parametrize(
    ("means", "noise", "seeds"),
    [
        ([[96, 91, 98, 84]] * 4, [1, 1, 1, 1], 3),
        ([[80] * 4] * 4, [3, 0.1, 0.1, 0.1], 3),  # ERM's worst domain is then just its unluckiest.
        ([[80]] * 12, [1] * 6 + [4] * 6, 3),
        ([[80, 80]] * 2, [1, 1], 5),
    ],
)
def test_without_a_true_difference_at_most_one_report_in_twenty_has_a_verdict(means, noise, seeds):
    found = [
        {d.verdict for one in contrasts for d in (one.average, one.worst)}
        for contrasts in reports(1000, means, noise, seeds, seed=0)
    ]
    assert np.mean(["better" in one for one in found]) <= 0.035
    assert np.mean([one != {"no detectable difference"} for one in found]) <= 0.05


def test_the_worst_interval_covers_the_truth_where_rows_fail_on_different_domains():
    found = [c.worst for (c,) in reports(1000, [[70, 70, 70], [90, 73, 74]], [3, 1], 3, seed=1)]
    assert np.mean([one.low <= 3 <= one.high for one in found]) >= 0.975
    assert all(one.low <= one.estimate <= one.high for one in found)


def test_a_real_gain_is_found():
    found = [c for c, *_ in reports(200, [[90, 80], [94, 84], [90, 80]], [0.5] * 3, 5, seed=2)]
    assert np.mean([one.average.verdict == one.worst.verdict == "better" for one in found]) > 0.9


def test_the_average_has_a_paired_t_interval_for_its_share_of_the_family(verdicts):
    found = verdicts({"erm": ERM, "one": SURE, "two": AHEAD})
    expected = stats.ttest_rel(np.mean(SURE, 0), np.mean(ERM, 0)).confidence_interval(1 - 0.05 / 4)
    assert found["one"]["average"] == pytest.approx(
        {"verdict": "better", "estimate": 9.95, "low": expected.low, "high": expected.high}
    )
    assert found["two"]["average"]["verdict"] == "better"
    assert re.search("one.*two.*better.*erm", verdicts.answer)


def test_the_worst_difference_is_that_of_the_table(verdicts):
    found = verdicts({"erm": ERM, "one": [[91, 92, 96], [61, 66, 68]]})
    erm, one = (row["worst"] for row in verdicts.table["rows"])
    assert (erm["domain"], one["domain"]) == ("a", "b")
    assert found["one"]["worst"]["estimate"] == pytest.approx(65 - 60)
    assert found["one"]["worst"]["verdict"] == "no detectable difference"


def test_another_baseline_turns_the_verdict_round(verdicts, cli):
    found = verdicts({"erm": ERM, "one": SURE}, "--baseline", "ONE")
    # With two degrees of freedom, the t quantile at p is (2p − 1) / sqrt(2p(1 − p)).
    p = 1 - 0.05 / 4
    half = (2 * p - 1) / math.sqrt(2 * p * (1 - p)) * 0.1 / math.sqrt(3)
    assert found["erm"]["average"] == pytest.approx(
        {"verdict": "worse", "estimate": -9.95, "low": -9.95 - half, "high": -9.95 + half}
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
    assert re.findall(r"\b(?:one|two|trials)\b", verdicts.answer) == ["two", "trials"]


def test_a_row_without_an_interval_counts_as_a_planned_comparison(verdicts):
    verdicts({"erm": ERM, "one": SURE, "two": AHEAD}, drop=["two-a-0-0"])
    assert verdicts.table["comparison"]["intervals"] == 4


def test_without_erm_it_asks_for_a_baseline(verdicts):
    assert verdicts({"one": ERM, "two": SURE}) == {}
    assert "--baseline" in verdicts.answer


def test_several_sweeps_share_one_family(verdicts, cli):
    alone = verdicts({"erm": ERM, "one": SURE}, name="first")["one"]["average"]
    both = verdicts({"erm": ERM, "one": SURE}, verdicts.folder, name="second")["one"]["average"]
    assert verdicts.table["comparison"]["intervals"] == 4
    assert both["low"] < alone["low"]


def test_the_table_of_a_sweep_ends_in_the_answer(verdicts, cli):
    verdicts({"erm": ERM, "one": SURE})
    text = cli("report", verdicts.folder).out
    assert " [+9.6, +10.3] | better " in text
    assert " ".join(text.split()).endswith(verdicts.answer)
