import json
import re

import numpy as np
import pytest

import casn
from tune.search.space import resolve_rows

ROWS = ["majority", "logistic", "boosting"]


@pytest.fixture(scope="module")
def references(small):
    def make(**changes):
        return small(**{"algorithms": ROWS, "space": {"boosting_rounds": 6}} | changes)

    return make


@pytest.mark.parametrize("selection", ["training-domain", "leave-one-domain-out", "oracle"])
def test_winners_load_and_give_their_stored_predictions(
    references, run_here, blobs, tmp_path, selection
):
    ran = run_here(references(selection=selection), tmp_path)
    assert {trial.status for trial in ran} == {"finished"}
    for row in ROWS:
        stored = casn.load_results(tmp_path).predictions(algorithm=row, test_domain="c", seed=0)
        model = casn.load_model(
            casn.best_config(tmp_path, algorithm=row, test_domain="c").checkpoint
        )
        found = model.probabilities(blobs()["x"][stored["row"] - 1])
        np.testing.assert_allclose(found, stored[["p:0", "p:1", "p:2"]], atol=1e-6)


def test_keys_of_networks_pass_them_by(references, run_here, tmp_path, caplog):
    space = {"lr": 0.01, "batch_size": 4, "boosting_rounds": 6}
    search = {"method": "tpe", "trials": 6, "early_stopping": True}
    ran = run_here(references(algorithms=["erm", *ROWS], space=space, search=search), tmp_path)
    assert {trial.status for trial in ran} == {"finished", "stopped_early"}
    keys = {trial.row: trial.hparams.keys() - {"balance"} for trial in ran}
    assert (keys["majority"], keys["logistic"]) == (set(), {"logistic_c"})
    assert all(name.startswith("boosting_") for name in keys["boosting"])
    assert "configurations" not in caplog.text


@pytest.mark.parametrize(
    "model", [{"backbone": "timm:absent", "frozen": False}, {"backbone": "convnet"}]
)
def test_training_a_backbone_is_refused_before_anything_loads(references, tmp_path, model):
    with pytest.raises(casn.InputError, match=r"majority.*frozen"):
        casn.run_sweep(references(model=model), tmp_path / "out")


@pytest.mark.parametrize(
    ("key", "most"), [("boosting_columns", 1), ("boosting_depth", 16), ("boosting_rounds", 100_000)]
)
def test_a_refusal_names_the_largest_value_that_works(references, key, most):
    assert resolve_rows(references(space={key: most}))["boosting"].space[key].values == (most,)
    with pytest.raises(casn.InputError, match=rf"{key}.* {most}\b.* {most + 1}"):
        resolve_rows(references(space={key: most + 1}))


def test_one_run_and_a_dry_run(references, cli, table_file, tmp_path):
    (spec := tmp_path / "spec.yaml").write_text(references().model_dump_json())
    train = ("train", spec, "--algorithm", "logistic", "--checkpoint", tmp_path / "model")
    for refusal in (cli(*train, "--step", 5), cli(*train[:3], "boosting", "--step", 0)):
        assert (refusal.status, "step" in refusal.err) == (2, True)
    assert json.loads(cli(*train).out)["test_accuracy"] > 0.6
    assert len(cli("predict", tmp_path / "model", table_file).out.splitlines()) == 301
    estimate = cli("sweep", spec, "--out", tmp_path / "out", "--dry-run").out
    assert re.search(r"\d+ s .* 1 MB", " ".join(estimate.split()))
