import json
import re

import pytest
from scipy import stats

from analysis.tables.sampling import sampling_margin


@pytest.fixture
def report(cli, write_sweep, trial):
    """Of a sweep that scores 50% on the domains a and b, which have these sizes."""

    def run(counts, kind="json"):
        data = {"name": "letters", "domains": ["a", "b"], "classes": ["x", "y"], "examples": 1}
        trials = [trial("erm", domain, 0, 0, 0.5, 0.5) for domain in "ab"]
        folder = write_sweep(trials, {"erm": 1}, data=data | ({"counts": counts} if counts else {}))
        out = cli("report", folder, "--format", kind).out
        return " ".join(json.loads(out)["tables"][0]["notes"]) if kind == "json" else out

    return run


@pytest.mark.parametrize(("right", "examples"), [(79, 99), (0, 10), (20, 20), (500, 1000)])
def test_the_margin_is_the_longer_arm_of_wilsons_interval(right, examples):
    low, high = stats.binomtest(right, examples).proportion_ci(method="wilson")
    share = right / examples
    expected = 100 * max(share - low, high - share)
    assert sampling_margin(100 * share, examples) == pytest.approx(expected, rel=1e-4)


# At 50% the margin is 98 / sqrt(n + 1.96²).
@pytest.mark.parametrize("kind", ["json", "markdown", "html"])
def test_only_the_small_domain_is_named(report, kind):
    counts = {"a": {"in": 8000, "out": 2000}, "b": {"in": 99, "out": 24}}
    text = " ".join(report(counts, kind).split())
    assert set(re.findall(r"±(\S+) points on (\w) \(n = (\d+)", text)) == {("9.7", "b", "99")}


def test_given_splits_count_the_test_rows_or_else_all(report):
    counts = {"a": {"in": 300, "out": 96, "test": 0}, "b": {"in": 900, "out": 90, "test": 21}}
    assert "±19.7 points on b (n = 21), ±4.9 points on a (n = 396)." in report(counts)


@pytest.mark.parametrize("counts", [None, {name: {"in": 8000, "out": 2000} for name in "ab"}])
def test_large_or_unknown_sizes_get_no_note(report, counts):
    assert "(n = " not in report(counts)


@pytest.mark.parametrize("given", [False, True])
def test_the_note_says_what_n_counts(report, given):
    said = report({name: {"in": 75, "out": 18} | ({"test": 9} if given else {}) for name in "ab"})
    assert (f"(n = {9 if given else 75})" in said, "four fifths" in said) == (True, not given)


def test_majority_does_not_set_the_margin(cli, write_sweep, trial):
    counts = {name: {"in": 100, "out": 25} for name in "ab"}
    data = {"name": "letters", "domains": ["a", "b"], "classes": ["x", "y"], "examples": 1}
    scores = {"erm": 1.0, "majority": 0.5}
    trials = [trial(row, domain, 0, 0, 0.5, scores[row]) for row in scores for domain in "ab"]
    folder = write_sweep(trials, dict.fromkeys(scores, 1), data=data | {"counts": counts})
    # At 100% the margin is 1.96² / (n + 1.96²).
    assert "±3.7 points on a" in " ".join(cli("report", folder).out.split())
