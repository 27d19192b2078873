"""Tables and verdicts of a sweep with a list of backbones."""

import json
import re

import numpy as np
import pytest
from scipy import stats

ERM = np.array([[50, 60, 70], [80, 85, 88]])
NOISE = np.array([0.1, -0.1, 0])


@pytest.fixture
def report(cli, write_sweep, trial):
    """Reports on scores[row][domain][seed] in percent. A better row also validates better."""

    def run(scores, *options):
        trials = [
            trial(row, domain, seed, 0, float(score) / 200, float(score) / 100)
            for row, domains in scores.items()
            for domain, seeds in zip("ab", domains, strict=True)
            for seed, score in enumerate(seeds)
        ]
        run.folder = write_sweep(trials, dict.fromkeys(scores, 1), [0, 1, 2])
        return json.loads(cli("report", run.folder, "--format", "json", *options).out)["tables"][0]

    return run


def pairs(table):
    return [(one["algorithm"], one["baseline"]) for one in table["comparison"]["rows"]]


SCORES = {
    "erm@x": ERM,
    "irm@x": ERM + NOISE,
    "erm@y": ERM + 10 + NOISE,
    "irm@y": ERM + 10 - NOISE,
}


def test_a_better_backbone_is_no_credit_to_the_algorithm_on_it(report, cli):
    table = report(SCORES)
    comparison = table["comparison"]
    assert pairs(table) == [("irm@x", "erm@x"), ("irm@y", "erm@y"), ("erm@y", "erm@x")]
    assert [one["average"]["verdict"] == "better" for one in comparison["rows"]] == [0, 0, 1]
    assert re.findall(r"\w+@\w", comparison["answer"])[-2:] == ["erm@y", "erm@x"]
    margin = stats.t.ppf(1 - 0.05 / 2, 2) * 0.1 / np.sqrt(3)
    across = comparison["rows"][2]["average"]
    assert (across["low"], across["high"]) == pytest.approx((10 - margin, 10 + margin))
    assert "| erm@y vs erm@x " in cli("report", report.folder).out


def test_every_two_backbones_are_compared(report):
    table = report({"erm@x": ERM, "erm@y": ERM + NOISE, "erm@z": ERM - NOISE})
    assert pairs(table) == [("erm@y", "erm@x"), ("erm@z", "erm@x"), ("erm@z", "erm@y")]
    assert "@" not in table["comparison"]["answer"]  # None of them won.


@pytest.mark.parametrize(
    ("baseline", "expected"),
    [
        ("IRM", [("erm@x", "irm@x"), ("erm@y", "irm@y"), ("irm@y", "irm@x")]),
        ("erm@y", [("erm@x", "erm@y"), ("irm@x", "erm@y"), ("irm@y", "erm@y")]),
    ],
)
def test_a_baseline_is_a_row_on_every_backbone_or_on_one(report, baseline, expected):
    assert pairs(report(SCORES, "--baseline", baseline)) == expected


def test_the_combined_row_picks_among_the_variants_of_its_own_backbone(report):
    gains = {"casn-base@x": 1, "casn-irm@x": 2, "wide@x": 3, "casn-base@y": 9, "casn-irm@y": 7}
    table = report({row: ERM + gain for row, gain in gains.items()})
    found = {row["algorithm"]: row["average"]["mean"] - ERM.mean() for row in table["rows"]}
    assert list(found) == [*list(gains)[:3], "casn@x", *list(gains)[3:], "casn@y"]
    assert found == pytest.approx(gains | {"casn@x": 2, "casn@y": 9})
