"""The agenda, the manifest and the store together, with real trials and without Ray."""

import json
import os
import shutil

import numpy as np
import pytest
import torch

import casn
from casn.algorithms.erm import ERM
from casn.data.splits import make_splits
from tune.storage import report as store
from tune.storage.lock import locked

GRID = {"search": {"method": "grid"}, "algorithms": "casn"}


@pytest.mark.parametrize("parallel", [1, 3])
def test_timing_and_interruptions_change_no_tpe_result(
    small, run_here, outcomes, tmp_path, parallel
):
    spec = small(search={"method": "tpe", "trials": 10, "parallel": parallel})
    run_here(spec, tmp_path / "calm")
    ran = []
    for order in range(4):
        ran += run_here(spec, tmp_path / "rough", workers=6, order=order, stop_after=5)
    assert len(ran) == 20
    assert outcomes(tmp_path / "rough") == outcomes(tmp_path / "calm")


def test_tpe_starts_as_random_search_and_then_departs(small, run_here, tmp_path):
    rates = {}
    for method in ("random", "tpe"):
        spec = small(algorithms="erm", search={"method": method, "trials": 7})
        rates[method] = [trial.hparams["lr"] for trial in run_here(spec, tmp_path / method)]
    assert [a == b for a, b in zip(*rates.values(), strict=True)] == [True] * 5 + [False] * 2


@pytest.mark.parametrize(
    ("first", "more", "added"),
    [
        ({}, {"seeds": [0, 1]}, 4),
        ({}, {"test_domains": "all"}, 8),
        ({}, {"exogeneity": ["base", "irm"]}, 2),
        ({"search": {"method": "tpe", "trials": 6}}, {"search__trials": 8}, 4),
        (GRID | {"space": {"delta": [1, 3]}}, {"space": {"delta": [3, 2, 1], "lr": [3e-3, 1]}}, 4),
    ],
)
def test_an_extended_sweep_equals_a_fresh_one(
    small, run_here, outcomes, tmp_path, first, more, added
):
    run_here(small(**first), tmp_path / "extended")
    assert len(run_here(small(**first | more), tmp_path / "extended")) == added
    run_here(small(**first | more), tmp_path / "fresh")
    assert outcomes(tmp_path / "extended") == outcomes(tmp_path / "fresh")
    kept = [
        {p.read_bytes() for p in tmp_path.glob(f"{n}/checkpoints/*")} for n in ("extended", "fresh")
    ]
    assert kept[0] == kept[1]


def test_a_narrower_spec_loses_nothing(small, run_here, tmp_path):
    wide = small(seeds=[0, 1], search__trials=4)
    run_here(wide, tmp_path)
    checkpoints = set((tmp_path / "checkpoints").iterdir())
    assert run_here(small(algorithms="erm", search__trials=1), tmp_path) == []
    assert "15 trials" in str(casn.load_results(tmp_path))
    assert run_here(wide, tmp_path) == []
    assert set((tmp_path / "checkpoints").iterdir()) == checkpoints


@pytest.mark.parametrize(
    ("first", "change", "message"),
    [
        ({}, {"train__steps": 12}, "train.steps.* 11 .* 12"),
        ({}, {"train__eval_every": 2}, "train.eval_every.* 5 .* 2"),
        ({}, {"search__method": "tpe"}, "search.method.*random.*tpe"),
        ({"search__method": "tpe"}, {"search__parallel": 2}, "search.parallel"),
        ({}, {"train_domains": ["a", "b"]}, "train_domains"),
        ({}, {"space__delta": [1, 2]}, r"space.delta.*30.*--redo casn-irm"),
        (GRID | {"space": {"delta": [1, 3]}}, {"space": {"delta": [1, 2]}}, "space.delta"),
    ],
)
def test_an_incomparable_change_is_refused_by_name(
    small, run_here, tmp_path, first, change, message
):
    run_here(small(**first), tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    with pytest.raises(casn.InputError, match=message):
        casn.run_sweep(small(**first | change), tmp_path)
    assert {path: path.read_bytes() for path in before} == before


def test_data_may_move_but_not_change(small, run_here, blobs, table_file, tmp_path):
    run_here(small(), tmp_path / "out")
    moved = shutil.copy(table_file, tmp_path)
    assert run_here(small(dataset=moved), tmp_path / "out") == []
    np.savez(moved, **blobs(seed=1))
    with pytest.raises(casn.InputError, match="dataset"):
        run_here(small(dataset=moved), tmp_path / "out")


def test_redo_sets_one_row_aside(small, run_here, tmp_path, monkeypatch):
    old = {trial.key for trial in run_here(small(), tmp_path) if trial.row == "erm"}
    monkeypatch.setattr(ERM, "version", 3)
    with pytest.raises(casn.InputError, match=r"version.* 2 .* 3.*--redo erm"):
        run_here(small(), tmp_path)
    again = run_here(small(), tmp_path, redo="erm")
    assert [trial.row for trial in again] == ["erm", "erm"]
    assert old.isdisjoint(trial.key for trial in again)
    assert old <= store.set_aside_keys(tmp_path)
    assert len(list((tmp_path / "trials").iterdir())) == 4
    (aside,) = (tmp_path / "set-aside").iterdir()
    assert casn.best_config(aside, algorithm="erm").checkpoint.stem in old


def test_the_same_command_resumes_a_redo(small, run_here, tmp_path):
    run_here(small(), tmp_path)
    runs = [run_here(small(), tmp_path, redo="erm", stop_after=n) for n in (1, None, None)]
    assert [[trial.index for trial in ran] for ran in runs] == [[0], [1], [0, 1]]


def test_a_default_keep_deletes_no_checkpoint(small, run_here, tmp_path):
    for spec, count in ((small(keep="all"), 4), (small(), 4), (small(keep="winners"), 2)):
        run_here(spec, tmp_path)
        assert len(list(tmp_path.glob("checkpoints/*"))) == count


def test_an_upgrade_keeps_the_versions_that_trained(small, run_here, tmp_path):
    run_here(small(), tmp_path)
    path = tmp_path / "sweep.json"
    path.write_text(path.read_text().replace('"torch": "', '"torch": "old-'))
    for _ in range(2):
        run_here(small(), tmp_path)
    used = [one["versions"]["torch"] for one in json.loads(path.read_text())["environments"]]
    assert [version.startswith("old-") for version in used] == [True, False]


def test_failures_are_recorded_and_retried(small, run_here, outcomes, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(ERM, "update", lambda *_: 1 / 0)
        run_here(small(), tmp_path / "rough")
    results = casn.load_results(tmp_path / "rough")
    assert not results.complete
    assert results.trials.status.tolist() == ["failed", "failed", "finished", "finished"]
    assert results.trials.error[0].startswith("ZeroDivisionError")
    assert len(run_here(small(), tmp_path / "rough")) == 2
    run_here(small(), tmp_path / "calm")
    assert outcomes(tmp_path / "rough") == outcomes(tmp_path / "calm")


def test_a_diverged_trial_is_kept_but_never_selected(small, run_here, tmp_path):
    spec = small(**GRID, space={"lr": [1e-3, 1e30]}, keep="all")
    assert [trial.status for trial in run_here(spec, tmp_path)] == ["finished", "diverged"]
    assert casn.best_config(tmp_path).hparams["lr"] == 1e-3
    assert len(list((tmp_path / "checkpoints").iterdir())) == 1
    assert run_here(spec, tmp_path) == []


@pytest.mark.parametrize(("keep", "count"), [("winners", 2), ("all", 6), ("none", 0)])
def test_the_disk_holds_what_keep_asks_for(small, run_here, tmp_path, keep, count):
    run_here(small(keep=keep, search__trials=3), tmp_path, workers=6)
    assert len(list(tmp_path.glob("checkpoints/*"))) == count
    assert (casn.best_config(tmp_path).checkpoint is None) == (keep == "none")


def test_a_checkpoint_is_the_model_at_the_selected_step(small, run_here, blobs, tmp_path):
    run_here(small(space={"lr": 0.03}, train={"steps": 60, "eval_every": 2}), tmp_path)
    best = casn.best_config(tmp_path, algorithm="casn")
    assert 0 < best.step < 59
    model = casn.load_model(best.checkpoint)
    arrays = blobs()
    rows = make_splits(np.repeat(range(3), 100), "abc", "ab", "c", 0).test["c"]
    predicted = model(torch.from_numpy(arrays["x"][rows])).argmax(1).numpy()
    assert (predicted == arrays["y"][rows]).mean() == best.test_accuracy
    assert model.header.members[0]["step"] == best.step


def test_domains_held_out_together_share_a_column(small, run_here, tmp_path):
    (trial,) = run_here(
        small(algorithms="erm", test_domains=[["c", "a"]], search__trials=1, space={"lr": 1e-4}),
        tmp_path,
    )
    assert trial.train_domains == ("b",)
    step = 1 + np.argmax(trial.scores["accuracy"]["out"]["b"][1:])
    expected = 50 * (
        trial.scores["accuracy"]["in"]["a"][step] + trial.scores["accuracy"]["in"]["c"][step]
    )
    line = casn.load_results(tmp_path).table().loc["erm"]
    assert line["a+c"] == pytest.approx(expected)
    assert (
        line["worst"] == 100 * min(trial.scores["accuracy"]["in"][d][step] for d in "ac") < expected
    )


def test_a_second_driver_is_refused(small, tmp_path):
    with locked(tmp_path), pytest.raises(casn.InputError, match=rf"\b{os.getpid()}\b"):
        casn.run_sweep(small(), tmp_path)


def test_train_gives_the_first_trial_of_its_cell(cli, small, run_here, tmp_path):
    run_here(small(search__trials=1), tmp_path / "out")
    best = casn.best_config(tmp_path / "out", algorithm="casn")
    (tmp_path / "spec.yaml").write_text(small().model_dump_json())
    model = tmp_path / "model.safetensors"
    result = cli("train", tmp_path / "spec.yaml", "--test-domain", "c", "--checkpoint", model)
    assert json.loads(result.out)["test_accuracy"] == best.test_accuracy
    assert model.read_bytes() == best.checkpoint.read_bytes()
