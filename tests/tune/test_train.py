"""`casn train`, and the specs that `casn best` writes for it."""

import json

import numpy as np
import pandas as pd
import pytest

import casn
from casn.algorithms.erm import ERM
from casn.inference.checkpoint import read_checkpoint


def test_a_file_that_appears_during_training_is_kept(cli, small, tmp_path, monkeypatch):
    (spec := tmp_path / "spec.yaml").write_text(small(algorithms="erm").model_dump_json())
    path, update = tmp_path / "model.safetensors", ERM.update

    def update_and_write(*arguments):
        path.write_text("mine")
        return update(*arguments)

    monkeypatch.setattr(ERM, "update", update_and_write)
    done = cli("train", spec, "--checkpoint", path)
    assert (done.status, path.read_text()) == (0, "mine")
    saved = json.loads(done.out)["checkpoint"]
    assert saved in done.err
    assert len(casn.load_model(saved).classes) == 3


@pytest.mark.parametrize(
    ("sides", "expected"),
    [
        ({"train_domains": ["a", "e"], "val_domains": ["b"], "test_domains": ["d"]}, "ae"),
        ({"train_domains": ["a", "d"], "test_domains": ["d"]}, "ad"),
        ({"val_domains": ["b"], "test_domains": ["d"]}, "abcde"),
    ],
)
def test_a_final_model_trains_on_the_domains_that_may_train(
    cli, small, run_here, blobs, tmp_path, sides, expected
):
    np.savez(table := tmp_path / "five.npz", **blobs(domains=list("abcde"), size=30))
    spec = small(dataset=table, algorithms=["erm"], tracking__log_models=False, **sides)
    run_here(spec, tmp_path / "sweep")
    refitted = casn.refit(tmp_path / "sweep", tmp_path / "refitted.st").checkpoint
    cli("best", tmp_path / "sweep", "--all-domains", "--spec", tmp_path / "all.yaml")
    cli("train", tmp_path / "all.yaml", "--checkpoint", tmp_path / "trained.st")
    for checkpoint in (refitted, tmp_path / "trained.st"):
        assert "".join(read_checkpoint(checkpoint).header.train_domains) == expected


def test_the_spec_for_all_domains_leaves_out_one_with_test_rows_alone(
    cli, small, run_here, blobs, tmp_path
):
    arrays = blobs(width=2)
    part = np.where(arrays["domain"] == "c", "test", "train")
    table = pd.DataFrame(arrays["x"]).assign(label=arrays["y"], domain=arrays["domain"], part=part)
    table.rename(columns={0: "u", 1: "v"}).to_csv(tmp_path / "parts.csv", index=False)
    spec = small(dataset=tmp_path / "parts.csv", data__split_column="part", algorithms="erm")
    run_here(spec, tmp_path / "sweep")
    cli("best", tmp_path / "sweep", "--all-domains", "--spec", tmp_path / "all.yaml")
    done = cli("train", tmp_path / "all.yaml", "--checkpoint", tmp_path / "all.st")
    assert done.status == 0, done.err
    assert read_checkpoint(tmp_path / "all.st").header.train_domains == ["a", "b"]
