"""Whole sweeps under each selection rule."""

import json
import shlex
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest
import torch
import yaml

import casn
from analysis.record.reader import read_record
from casn.algorithms.erm import ERM
from casn.data.open import open_dataset
from tune.tracking.sync import sync

LEAVE = "leave-one-domain-out"


@pytest.fixture(scope="module")
def four(small, blobs, tmp_path_factory):
    """Makes the spec of an ERM sweep over all of four domains."""
    path = tmp_path_factory.mktemp("data") / "four.npz"
    np.savez(path, **blobs(domains=tuple("abcd")))
    settings = {"dataset": path, "algorithms": ["erm"], "test_domains": "all"}
    return lambda **changes: small(**settings | {"train__eval_every": 2} | changes)


def stored(folder):
    trials = [json.loads(path.read_text()) for path in (folder / "trials").iterdir()]
    return {("".join(one["test_domains"]), one["index"]): one for one in trials}


def accuracy_of(checkpoint, spec, domain):
    data = open_dataset(spec.dataset)
    rows = data.splits((), [domain], 0).test[domain]
    predicted = casn.load_model(checkpoint)(torch.from_numpy(data.x[rows])).argmax(1)
    return (predicted.numpy() == data.y[rows]).mean()


@pytest.mark.parametrize("workers", [1, 7])
def test_leave_one_out_shares_its_runs_and_keeps_the_winners_step(
    four, run_here, tmp_path, cli, workers
):
    spec = four(selection=LEAVE)
    assert len(run_here(spec, tmp_path, workers=workers)) == 2 * (4 + 6)
    trials = stored(tmp_path)
    assert {k for (k, _), one in trials.items() if one["role"] == "auxiliary"} == {
        "ab", "ac", "ad", "bc", "bd", "cd",
    }  # fmt: skip
    assert trials["bd", 1]["train_domains"] == ["a", "c"]
    assert trials["bd", 1]["hparams"] == trials["b", 1]["hparams"]
    for domain in "abcd":
        others = [name for name in "abcd" if name != domain]
        runs = {
            i: [
                trials["".join(sorted(v + domain)), i]["scores"]["accuracy"]["in"][v]
                for v in others
            ]
            for i in range(2)
        }
        # Sums that differ only by rounding tie, and step 0 cannot win.
        score, earliness, index = max(
            (round(sum(run[e] for run in runs[i]), 9), -e, i) for i in runs for e in range(1, 6)
        )
        best = casn.best_config(tmp_path, test_domain=domain)
        assert (best.trial, best.step, best.selection) == (index, -2 * earliness, LEAVE)
        assert best.val_accuracy == pytest.approx(score / 3)
        assert accuracy_of(best.checkpoint, spec, domain) == best.test_accuracy
    assert len(list((tmp_path / "checkpoints").iterdir())) == 4
    counts = json.loads(cli("status", tmp_path, "--json").out)["trials"]
    assert (counts["planned"], counts["finished"]) == (20, 20)
    assert len(casn.load_results(tmp_path).trials) == 8


def test_the_held_out_labels_do_not_move_leave_one_out(four, run_here, blobs, tmp_path):
    arrays = blobs(domains=tuple("abcd"))
    arrays["y"][300:] = (arrays["y"][300:] + 1) % 3
    np.savez(tmp_path / "other.npz", **arrays)
    picks = []
    for changes in ({}, {"dataset": tmp_path / "other.npz"}):
        folder = tmp_path / str(len(picks))
        run_here(four(selection=LEAVE, test_domains=["d"], **changes), folder)
        picks.append(casn.best_config(folder))
    assert len({(pick.trial, pick.step, pick.val_accuracy) for pick in picks}) == 1
    assert picks[0].test_accuracy != picks[1].test_accuracy


@pytest.mark.parametrize(
    ("changes", "trained_on"),
    [
        ({"test_domains": [["a", "b"]]}, {"cd", "c", "d"}),
        ({"test_domains": ["a", ["a", "b"]]}, {"bcd", "bc", "bd", "cd", "c", "d"}),
        ({"test_domains": ["c", "d"], "train_domains": ["a", "b"]}, {"ab", "a", "b"}),
    ],
)
def test_no_auxiliary_run_is_trained_twice(four, run_here, tmp_path, changes, trained_on):
    ran = run_here(four(selection=LEAVE, search__trials=1, **changes), tmp_path, workers=3)
    assert {"".join(trial.train_domains) for trial in ran} == trained_on
    assert len(ran) == len(trained_on) + ("train_domains" in changes)  # c and d each have a cell.
    assert not casn.load_results(tmp_path).table().isna().any(axis=None)


def test_a_finished_sweep_says_what_a_rule_lacks_and_then_runs_only_that(
    four, run_here, tmp_path, cli, mlflow_runs
):
    folder, fresh = tmp_path / "extended", tmp_path / "fresh"
    run_here(four(), folder)
    before = cli("report", folder).out, [path.name for path in (folder / "checkpoints").iterdir()]
    refusal = cli("report", folder, "--selection", LEAVE)
    assert refusal.status == 2
    assert " 12 " in refusal.err
    assert f"--out {folder} --set selection={LEAVE}" in refusal.err

    assert {trial.role for trial in run_here(four(selection=LEAVE), folder)} == {"auxiliary"}
    run_here(four(selection=LEAVE), fresh)
    assert cli("report", folder).out == cli("report", fresh).out
    assert cli("report", folder, "--selection", "training-domain").out == before[0]
    assert all((folder / "checkpoints" / name).exists() for name in before[1])

    sync(read_record(folder), None)
    _, runs = mlflow_runs(folder)
    assert sorted(run.data.tags["casn.role"] for run in runs) == ["auxiliary"] * 12 + ["main"] * 8
    trials = casn.load_results(folder).trials
    winners = {run.data.tags["casn.trial"] for run in runs if "casn.selected" in run.data.tags}
    assert winners == set(trials.key[trials.selected])


def test_a_trial_waits_for_an_auxiliary_run_that_failed(four, run_here, cli, tmp_path, monkeypatch):
    spec, update = four(selection=LEAVE, test_domains=["a"], search__trials=1), ERM.update
    with monkeypatch.context() as patch:
        patch.setattr(ERM, "update", lambda self, x, *rest: update(self, x[2], *rest))
        assert [trial.status for trial in run_here(spec, tmp_path)] == ["failed"] * 3
    counts = json.loads(cli("status", tmp_path, "--json").out)["trials"]
    assert (counts["planned"], counts["failed"], counts["pending"]) == (4, 3, 1)
    assert len(run_here(spec, tmp_path)) == 4
    assert casn.best_config(tmp_path).checkpoint


def test_a_configuration_whose_auxiliary_run_diverged_is_not_selected(four, run_here, tmp_path):
    run_here(four(selection=LEAVE, test_domains=["a"]), tmp_path)
    winner = casn.best_config(tmp_path).trial
    run = stored(tmp_path)["ac", winner]
    (tmp_path / f"trials/{run['key']}.json").write_text(json.dumps(run | {"status": "diverged"}))
    assert casn.best_config(tmp_path).trial == 1 - winner


def test_the_oracle_keeps_the_last_step_and_says_that_it_used_test_data(four, run_here, tmp_path):
    spec = four(selection="oracle", test_domains=[["a", "b"]], search__trials=4)
    run_here(spec, tmp_path)
    trials = stored(tmp_path)
    score, index = max(
        (fmean(trials["ab", i]["scores"]["accuracy"]["out"][d][-1] for d in "ab"), i)
        for i in range(4)
    )
    best = casn.best_config(tmp_path)
    assert (best.trial, best.step, best.val_accuracy) == (index, 10, pytest.approx(score))
    assert fmean(accuracy_of(best.checkpoint, spec, d) for d in "ab") == best.test_accuracy
    assert "test data" in " ".join((tmp_path / "table.md").read_text().split())


def test_best_says_how_to_train_another_rules_winner_again(
    four, run_here, tmp_path, cli, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    changes = {"algorithms": ["casn-irm"], "test_domains": [["a", "d"]], "space__lr": 0.1}
    spec = four(selection="oracle", keep="all", search__trials=3, **changes)
    run_here(spec, tmp_path / "sweep")
    best = casn.best_config("sweep", selection="training-domain")
    assert best.step < 10
    assert best.checkpoint is None
    assert best.retrain in cli("best", "sweep", "--selection", "training-domain").out

    settings = {"dataset": "colored-mnist", "algorithms": ["erm"], "selection": LEAVE}
    (tmp_path / "SPEC").write_text(yaml.safe_dump(settings))
    again = json.loads(cli(*shlex.split(best.retrain)[1:]).out)
    assert (again["hparams"], again["test_accuracy"]) == (best.hparams, best.test_accuracy)
    assert (
        fmean(accuracy_of(Path(again["checkpoint"]), spec, d) for d in "ad") == best.test_accuracy
    )


def test_a_search_that_the_oracle_steered_passes_for_no_other_rule(four, run_here, tmp_path, cli):
    settings = {"test_domains": ["a"], "search__method": "tpe", "search__trials": 6}
    run_here(four(selection="oracle", **settings), tmp_path)
    refusal = cli("report", tmp_path, "--selection", "training-domain")
    assert (refusal.status, "oracle" in refusal.err) == (2, True)
    with pytest.raises(casn.InputError, match=r"oracle.*training-domain"):
        run_here(four(selection="training-domain", **settings), tmp_path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"selection": "oracle", "search__early_stopping": True}, "early_stopping"),
        ({"selection": LEAVE, "search__early_stopping": True}, "early_stopping"),
        ({"selection": LEAVE, "search__method": "tpe"}, "random.*grid"),
        ({"selection": LEAVE, "train_domains": ["a"]}, f"{LEAVE}.* 0 "),
        ({"selection": LEAVE, "train_domains": [*"abc"], "algorithms": "coral"}, "coral"),
    ],
)
def test_what_a_rule_cannot_do_is_refused(four, tmp_path, changes, message):
    with pytest.raises(casn.InputError, match=message):
        casn.run_sweep(four(**changes), tmp_path)


def test_one_training_domain(four, run_here, tmp_path, cli):
    ran = run_here(four(train_domains="b", search__trials=1), tmp_path)
    assert [(t.train_domains, t.test_domains) for t in ran] == [(("b",), (d,)) for d in "acd"]
    assert cli("report", tmp_path, "--selection", LEAVE).status == 2


def test_a_change_of_rule_deletes_neither_rules_winner(four, run_here, tmp_path):
    def kept():
        return {path.stem for path in (tmp_path / "checkpoints").iterdir()}

    def winners():
        trials = casn.load_results(tmp_path).trials
        return set(trials.key[trials.selected])

    run_here(four(keep="all", search__trials=3, seeds=[0, 1]), tmp_path)
    first = winners()
    run_here(four(keep="winners", selection="oracle", search__trials=3, seeds=[0, 1]), tmp_path)
    assert kept() == first | winners() != first
    run_here(four(selection="oracle", search__trials=8, seeds=[0, 1]), tmp_path)
    assert kept() >= first | winners()
