"""The last words of a sweep's table, which must be plain and claim no more than the verdicts."""

import itertools
import re

import pytest

from analysis.sources.open import open_record
from analysis.tables.answer import Answer
from analysis.tables.build import build_table
from analysis.tables.significance import compare

STEADY, NOISY = (-0.001, 0.0, 0.001), (-0.05, 0.0, 0.05)


@pytest.fixture
def answer(cli, write_sweep, trial):
    """ERM scores 70%. Each other row gains something on it, give or take its noise."""

    def run(gains, noise=STEADY, budgets=None, options=()):
        budgets = dict.fromkeys(["erm", *gains], 1) | (budgets or {})
        noisy = gains.keys() - {"majority"}
        trials = [
            trial(row, domain, seed, i, 0.9, 0.7 + gains.get(row, 0) + noise[seed] * (row in noisy))
            for row, budget in budgets.items()
            for domain, seed, i in itertools.product("ab", range(len(noise)), range(budget))
        ]
        run.folder = write_sweep(trials, budgets, range(len(noise)))
        run.out = cli("report", run.folder, *options).out
        return " ".join(run.out.partition("Answer: ")[2].split())

    return run


@pytest.mark.parametrize(
    ("gain", "noise", "words"),
    [
        (0.1, STEADY, "helped.* 10.0 points"),
        (-0.1, STEADY, "worse.* 10.0 points"),
        (0, STEADY, "the same.* 1.0 point"),
        (-0.12, NOISY, "no better.* 0.4 points"),  # −12 + 4.303 · 5 / √3
        (-0.01, NOISY, "not clearly.* 11.4 points"),
    ],
)
def test_the_answer_has_the_verdict_and_its_size(answer, gain, noise, words):
    assert re.search(words, answer({"casn-base": gain}, noise))


def test_a_lead_without_proof_is_not_called_no_better(answer):
    said = answer({"casn-base": -0.01, "casn-irm": 0.04}, NOISY)
    assert ("no better" in said, "not clearly" in said) == (False, True)


def test_beating_majority_is_not_called_help(answer):
    said = answer({"casn-base": -0.1, "majority": -0.2}, options=["--baseline", "majority"])
    assert ("better than majority" in said, "helped" in said) == (True, False)


def test_the_combined_row_as_baseline_asks_for_a_variant(answer):
    said = answer({"casn-base": 0, "casn-irm": 0.1}, options=["--baseline", "casn"])
    assert "--baseline" in said


def test_other_algorithms_that_won_or_lost_are_named(answer):
    said = answer({"casn-base": 0, "boosting": 0.1, "irm": -0.1})
    assert re.search("CaSN [^.]*the same.*boosting [^.]*better.*irm [^.]*worse", said)


def test_a_variant_without_a_verdict_is_named_and_not_written_off(answer):
    said = answer({"casn-base": 0, "casn-irm": 0.1}, budgets={"casn-irm": 2})
    assert "no better" not in said
    assert re.search("casn-irm.*trials", said)


def test_the_whole_text_fits_a_terminal_and_has_no_verdict_on_the_combined_row(answer):
    answer({"casn-base": 0, "casn-irm": 0.01, "casn-mmd": 0.02}, NOISY)
    assert max(map(len, answer.out.splitlines())) <= 100
    assert ["| casn " in part for part in answer.out.split("Differences")] == [True, False]


@pytest.mark.parametrize("gain", [0, -0.1])
def test_a_difference_that_never_changes_is_named(answer, gain):
    assert "every seed" in answer({"casn-base": gain}, (0, 0, 0))


@pytest.mark.parametrize("row", ["casn-base", "irm"])
@pytest.mark.parametrize(
    ("gain", "noise", "needed"),
    [(0, NOISY, True), (0, STEADY, False), (0.1, STEADY, False), (0, NOISY * 7, False)],
)
def test_up_to_20_seeds_are_needed_while_an_interval_is_wide(answer, row, gain, noise, needed):
    answer({row: gain}, noise)
    (comparison,) = compare([build_table(open_record(answer.folder))])
    assert Answer(comparison).needs_seeds == needed
