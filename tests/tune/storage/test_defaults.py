"""A sweep goes on with the values that it began with, whatever the defaults have become."""

from dataclasses import replace

import pytest

import casn
from casn.algorithms.casn import CaSN
from tune.search import pruner
from tune.spec.defaults import ON_FEATURES
from tune.spec.schema import Spec


@pytest.fixture
def later_release(monkeypatch):
    """Changes a key's default, a section's, a hyperparameter's and its search, and a constant."""

    def change():
        monkeypatch.setattr(Spec.model_fields["metric"], "default", "f1")
        monkeypatch.setitem(ON_FEATURES, "train.eval_every", 2)
        monkeypatch.setitem(ON_FEATURES, "search.trials", 2)
        Spec.model_rebuild(force=True)
        lambda_, delta, *others = CaSN.hyperparameters
        delta = replace(delta, default=10.0, search=casn.Range(5, 30))
        monkeypatch.setattr(CaSN, "hyperparameters", (lambda_, delta, *others))
        monkeypatch.setattr(pruner, "REDUCTION", 100)

    yield change
    monkeypatch.undo()
    Spec.model_rebuild(force=True)


@pytest.fixture
def settings(table_file):
    return {
        "dataset": table_file,
        "algorithms": ["casn-base"],
        "test_domains": ["c"],
        "seeds": [0],
        "search": {"early_stopping": True},
        "train": {"steps": 5},
    }


def test_a_begun_sweep_keeps_its_defaults_and_a_new_one_gets_the_new(
    settings, later_release, run_here, outcomes, tmp_path
):
    more = settings | {"seeds": [0, 1]}
    run_here(more, tmp_path / "whole")
    run_here(settings, tmp_path / "begun", stop_after=2)
    later_release()
    resumed, new = run_here(more, tmp_path / "begun"), run_here(more, tmp_path / "new")

    assert len(resumed) == 2 * 3 - 2
    assert outcomes(tmp_path / "begun") == outcomes(tmp_path / "whole")
    assert {(trial.metric, tuple(trial.steps)) for trial in resumed} == {("accuracy", (0, 4))}
    assert {trial.hparams["delta"] for trial in resumed if trial.index == 0} == {5}

    assert [trial.metric for trial in new] == ["f1"] * 4
    assert {tuple(trial.steps) for trial in new if trial.index == 0} == {(0, 2, 4)}
    assert {trial.hparams["delta"] for trial in new if trial.index == 0} == {10}
    assert min(trial.hparams["delta"] for trial in new) >= 5


def test_a_row_that_is_redone_gets_the_new_defaults(settings, later_release, run_here, tmp_path):
    settings |= {"search": {"trials": 1}}
    run_here(settings, tmp_path)
    later_release()
    (again,) = run_here(settings, tmp_path, redo="casn")
    assert (again.hparams["delta"], again.metric) == (10, "accuracy")


def test_a_key_that_is_left_out_stays_and_one_that_is_set_wins(settings, run_here, tmp_path):
    settings |= {"search": {"trials": 1}}
    run_here(settings | {"space": {"delta": 4}, "keep": "all"}, tmp_path)
    bare = {"dataset": settings["dataset"]}
    assert run_here(bare, tmp_path) == []
    ran = run_here(casn.load_spec(bare | {"test_domains": "all"}), tmp_path)
    assert sorted((*one.test_domains, one.hparams["delta"]) for one in ran) == [("a", 4), ("b", 4)]


def test_another_method_is_refused_whatever_the_rows_searched(settings, run_here, tmp_path):
    run_here(settings | {"search": {"trials": 1}}, tmp_path)
    with pytest.raises(casn.InputError, match=r"search\.method"):
        run_here(settings | {"search": {"method": "grid"}}, tmp_path)


def test_a_rule_that_is_left_out_stays(settings, run_here, tmp_path):
    settings |= {"search": {"trials": 1}, "val_domains": ["b"]}
    run_here(settings | {"selection": "training-domain"}, tmp_path)
    run_here(settings, tmp_path)
    assert casn.best_config(tmp_path).selection == "training-domain"


def test_a_null_stays_when_its_default_becomes_a_value(
    settings, later_release, run_here, tmp_path, monkeypatch
):
    settings |= {"search": {"trials": 1}, "tracking": {"log_models": False}}
    run_here(settings, tmp_path / "sweep")
    before = casn.refit(tmp_path / "sweep", tmp_path / "before.st")
    monkeypatch.setitem(ON_FEATURES, "train.domains_per_step", 1)
    later_release()
    assert run_here(settings, tmp_path / "sweep") == []
    assert casn.refit(tmp_path / "sweep", tmp_path / "after.st").val_score == before.val_score
