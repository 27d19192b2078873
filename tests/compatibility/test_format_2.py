"""What release 4239641 stored still opens, reports and predicts as it did.

`make_fixtures.py` packed it with that release's own answers. An answer may gain JSON fields and
columns, but must keep every figure that it had.
"""

import io
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import casn

MADE_IN = "/srv/sweeps/sweeps"
SWEEPS = (
    "raw", "verdicts", "named", "validation-domains", "given-splits", "many-domains", "ties",
    "texts", "backbones", "became-a-list", "fine-tuning",
)  # fmt: skip
BACKBONES = {"texts": "words", "fine-tuning": "tiny"}
each_sweep = pytest.mark.parametrize("name", SWEEPS)


def answer(*path):
    return Path("answers", *path).read_text().replace(MADE_IN, str(Path.cwd() / "sweeps"))


def assert_keeps(now, then, where="answer"):
    if isinstance(then, dict):
        for key in then.keys() - {"notes", "answer", "retrain", "mlflow_url", "basis"}:  # Wording.
            assert_keeps(now[key], then[key], f"{where}.{key}")
    elif isinstance(then, list):
        assert len(now) == len(then), where
        for place, pair in enumerate(zip(now, then, strict=True)):
            assert_keeps(*pair, f"{where}[{place}]")
    else:
        assert now == (pytest.approx(then, rel=1e-9) if isinstance(then, float) else then), where


def assert_keeps_cells(now, then, tolerance=1e-9):
    """An option's default, which the release left empty, may now be there."""
    now, then = (pd.read_csv(io.StringIO(text)) for text in (now, then))
    then = then.fillna({"balance": "domains", "averaging": "none"})
    pd.testing.assert_frame_equal(now[then.columns], then, rtol=0, atol=tolerance)


def backbone_of(name, row):
    """Checkpoints name theirs by the path that it had then."""
    folder = row.partition("@")[2] or BACKBONES.get(name)
    return folder and f"hf:./{folder}"


@each_sweep
def test_the_folder_gives_the_same_figures_and_winners(stored, output_of, name):
    folder = stored / "sweeps" / name
    assert_keeps_cells(output_of("report", folder, "--format", "csv"), answer(name, "report.csv"))
    for words, file in (
        (("report", "--format=json"), "report.json"),
        (("best", "--json"), "best.json"),
    ):
        assert_keeps(json.loads(output_of(*words, folder)), json.loads(answer(name, file)))
    results = casn.load_results(folder)
    assert results.complete
    for kind in ("trials", "curves"):
        assert_keeps_cells(getattr(results, kind).to_csv(index=False), answer(name, f"{kind}.csv"))
    assert_keeps_cells(results.predictions().to_csv(index=False), answer(name, "predictions.csv"))


def test_trials_that_were_set_aside_still_open(stored):
    (aside,) = (stored / "sweeps/validation-domains/set-aside").iterdir()
    now = casn.load_results(aside).trials.drop(columns="seconds")
    then = pd.read_csv("answers/validation-domains/trials.csv").drop(columns="seconds")
    assert_keeps_cells(now.to_csv(index=False), then.to_csv(index=False))


@pytest.mark.parametrize("name", ["raw", "named", "ties", "became-a-list"])
def test_the_mlflow_store_alone_gives_them_too(stored, output_of, tmp_path, name):
    store = shutil.move(stored / "sweeps" / name / "mlflow.db", tmp_path / "alone.db")
    shutil.rmtree(stored / "sweeps")
    source = f"sqlite:///{store}", "--experiment", name
    assert_keeps_cells(output_of("report", *source, "--format", "csv"), answer(name, "report.csv"))
    winners = [one | {"checkpoint": None} for one in json.loads(answer(name, "best.json"))]
    assert_keeps(json.loads(output_of("best", *source, "--json")), winners)


@pytest.mark.parametrize(
    ("name", "inputs", "kept"),
    [
        ("raw", "patients.csv", 5),
        ("named", "cells.csv", 2),
        ("texts", "reviews.csv", 1),
        ("backbones", "photos/c", 2),
        ("became-a-list", "photos/c", 2),
        ("fine-tuning", "photos/c", 1),
    ],
)
def test_the_checkpoints_predict_the_same(stored, output_of, name, inputs, kept):
    winners = json.loads(answer(name, "best.json"))
    assert len(winners) == kept
    for winner in winners:
        row = winner["algorithm"]
        options = ["--algorithm", "own.py:Smooth"] if row == "smooth" else []
        if backbone := backbone_of(name, row):
            options += ["--backbone", backbone]
        labels = output_of("predict", winner["checkpoint"], inputs, "--probabilities", *options)
        # Other CPUs round differently.
        assert_keeps_cells(labels, answer(name, f"predict-{row}.csv"), 1e-4)


def test_the_refitted_model_predicts_the_same(stored, output_of):
    labels = output_of("predict", "final.safetensors", "patients.csv", "--probabilities")
    assert_keeps_cells(labels, answer("predict-final.csv"), 1e-4)


SERVING = """
import mlflow, pandas as pd
mlflow.set_tracking_uri("sqlite:///sweeps/raw/mlflow.db")
model = mlflow.pyfunc.load_model("models:/patients/1")
model.predict(pd.read_csv("patients.csv", na_values="?")).to_csv("served.csv", index=False)
"""


@pytest.mark.slow
def test_the_registered_model_predicts_the_same(stored, output_of):
    output_of("sync", "sweeps/raw")  # The folder has moved.
    subprocess.run([sys.executable, "-c", SERVING], check=True)
    then = pd.read_csv("answers/predict-final.csv")[["label", "probability"]]
    assert_keeps_cells(Path("served.csv").read_text(), then.to_csv(index=False), 1e-4)


@each_sweep
def test_a_final_model_trains_from_it(stored, name):
    spec, row = casn.load_spec(f"{name}.yaml"), "boosting" if name == "raw" else None
    row = {"named": "wide", "backbones": "logistic@other", "became-a-list": "erm@tiny"}.get(
        name, row
    )
    moved = {"dataset": spec.dataset}
    if backbone := backbone_of(name, row or ""):
        moved["model.backbone"] = backbone
    final = casn.refit(f"sweeps/{name}", "new.safetensors", algorithm=row, overrides=moved)
    scored = casn.load_model(final.checkpoint).evaluate(spec.dataset)
    assert list(scored.domains.index) == final.train_domains
    if name == "raw":
        assert json.loads(answer("final.json"))["hparams"].items() <= final.hparams.items()
