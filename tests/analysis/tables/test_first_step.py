"""The warning of winners that were kept after a single update."""

import re

import pytest

import casn

TIED, FELL, ROSE, ONCE = [1.0, 1.0], [0.9, 0.8], [0.8, 0.9], [0.9]


@pytest.fixture
def sweep(write_sweep, trial):
    """Of these validation curves on a and b. Step 0 scores 50% held out, and step 10 scores 90%."""

    def write(*curves, rows=("erm",)):
        trials = [
            trial(row, domain, 0, 0, curve, [0.5, 0.9][: len(curve)])
            for row in rows
            for domain, curve in zip("ab", curves, strict=True)
        ]
        return write_sweep(trials, dict.fromkeys(rows, 1))

    return write


@pytest.mark.parametrize("kind", ["markdown", "html"])
def test_a_tie_is_warned_of_and_still_goes_to_the_earliest_step(cli, sweep, kind):
    folder = sweep(TIED, ROSE, rows=["casn-base", "casn-irm"])
    said = " ".join(cli("report", folder, "--format", kind).out.split())
    assert re.search("2 of the 4 .*step 0", said)
    (warning,) = casn.load_results(folder).table().attrs["warnings"]
    assert ("could not tell" in warning, "worse" in warning) == (True, False)
    assert casn.load_results(folder).table().loc["casn-base", ["a", "b"]].tolist() == [50, 90]


def test_each_cause_is_counted(sweep):
    (warning,) = casn.load_results(sweep(TIED, FELL)).table().attrs["warnings"]
    assert re.search(" 1 of .*could not tell.* 1 of .*worse", warning)


def test_a_later_step_or_the_only_one_is_no_cause(sweep):
    assert casn.load_results(sweep(ROSE, ONCE)).table().attrs["warnings"] == []
