import pytest

from analysis.errors import ResultsError
from analysis.record.reader import read_record
from analysis.selection.final import choose_final


@pytest.fixture
def sweep(write_sweep, trial):
    """From {row: [(lr, validation, held out on a, on b)]}. None stands for a run that diverged."""

    def make(rows, method="random"):
        trials = [
            trial(row, domain, 0, index, val, test or 0.99, lr=lr)
            | ({} if test else {"status": "diverged"})
            for row, configurations in rows.items()
            for index, (lr, val, *tests) in enumerate(configurations)
            for domain, test in zip("ab", tests, strict=True)
        ]
        budgets = {row: len(configurations) for row, configurations in rows.items()}
        return read_record(write_sweep(trials, budgets, spec={"search": {"method": method}}))

    return make


def test_the_row_is_the_tables_best_and_its_configuration_the_best_over_all_domains(sweep):
    record = sweep({
        "erm": [(1, 0.9, 0.7, 0.7), (2, 0.8, 0.99, 0.99)],  # The table has 70.
        "irm": [(3, 0.9, 0.9, 0.6), (4, 0.8, 0.8, 0.8), (5, 0.7, 0.95, 0.5)],  # And 75.
    })  # fmt: skip
    choice = choose_final(record)
    assert (choice.row, choice.selected.trial.hparams) == ("irm", {"lr": 4})
    assert choice.figure == pytest.approx(75)
    assert ("irm" in choice.how, "75.0" in choice.how, "75.0" in choice.caution) == (True,) * 3
    assert choose_final(record, "ERM").selected.trial.hparams == {"lr": 2}


def test_a_configuration_that_ever_diverged_is_not_chosen(sweep):
    record = sweep({"erm": [(1, 0.8, 0.6, 0.6), (2, 0.7, 0.7, 0.7), (3, 0.9, 0.99, None)]})
    assert choose_final(record).selected.trial.hparams == {"lr": 2}


def test_under_tpe_validation_chooses_the_configuration(sweep):
    record = sweep({"erm": [(1, 0.7, 0.9, 0.9), (2, 0.8, 0.6, 0.6)]}, "tpe")
    assert choose_final(record).selected.trial.hparams == {"lr": 2}


def test_the_majority_row_is_no_model_unless_asked_for(sweep):
    record = sweep({"majority": [(1, 0.9, 0.9, 0.9)], "erm": [(1, 0.8, 0.8, 0.8)]})
    assert (choose_final(record).row, choose_final(record, "majority").row) == ("erm", "majority")


def test_casn_means_its_best_variant(sweep):
    scores = {"erm": 0.9, "casn-base": 0.7, "casn-irm": 0.8}
    record = sweep({row: [(1, 0.5, test, test)] for row, test in scores.items()})
    assert choose_final(record, "casn").row == "casn-irm"


def test_a_row_with_a_missing_cell_is_left_out_and_named(sweep):
    record = sweep({"erm": [(1, 0.8, 0.6, 0.6)], "irm": [(1, 0.9, 0.9, None)]})
    choice = choose_final(record)
    assert choice.row == "erm"
    assert " irm" in choice.how
    with pytest.raises(ResultsError, match=r"irm/b/seed0.*1 diverged"):
        choose_final(record, "irm")
    with pytest.raises(ResultsError, match=r"'mmd'.*erm, irm"):
        choose_final(record, "mmd")
