"""What each release stored still opens, reports, predicts and can be refitted.

`make_fixtures.py` packed it with that release's own answers. An answer may gain JSON fields and
columns, but must keep every figure that it had.
"""

import io
import json
import shutil
from pathlib import Path

import mlflow
import pandas as pd
import pytest

import casn

MADE_IN = "/srv/sweeps/sweeps"
"""Where the sweep folders were. Their checkpoints' paths follow them to a new place."""
SWEEPS = {
    "format-1": (
        "table", "algorithms", "tpe", "grid", "leave-one-out", "oracle", "frozen", "fine-tuning",
        "augmented", "convnet",
    ),
    "format-2": (
        "raw", "table", "verdicts", "named", "validation-domains", "given-splits", "many-domains",
        "ties", "texts", "backbones", "became-a-list", "fine-tuning",
    ),
}  # fmt: skip
ROWS = {"raw": "boosting", "named": "wide", "backbones": "logistic@other"}
"""The row to refit, where it is not the best one."""
WORDING = {"notes", "answer", "basis", "retrain", "mlflow_url"}
JUDGEMENT = {"low", "high", "verdict", "intervals"}
"""These follow from the figures by the rules of the day."""
OTHER_CPUS = 1e-4
"""They round differently."""
each_sweep = pytest.mark.parametrize(
    ("release", "name"), [(release, name) for release, names in SWEEPS.items() for name in names]
)


@pytest.fixture(autouse=True)
def desk(release, stored, monkeypatch):
    monkeypatch.chdir(stored(release))


def answer(*path):
    return Path("answers", *path).read_text().replace(MADE_IN, str(Path.cwd() / "sweeps"))


def assert_keeps(now, then, where="answer"):
    if isinstance(then, dict):
        assert then.keys() <= now.keys(), where
        for key in then.keys() - WORDING - JUDGEMENT:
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
    """Checkpoints and manifests name theirs by the path that it had then."""
    folder = row.partition("@")[2]
    if not folder and "hf:" in (backbone := str(casn.load_spec(f"{name}.yaml").model.backbone)):
        folder = Path(backbone).name
    return folder and f"hf:./{folder}"


@each_sweep
def test_the_folder_gives_the_same_figures_and_winners(output_of, name):
    folder = Path.cwd() / "sweeps" / name
    assert_keeps_cells(output_of("report", folder, "--format=csv"), answer(name, "report.csv"))
    for command, option in (("report", "--format=json"), ("best", "--json")):
        now = json.loads(output_of(command, folder, option))
        assert_keeps(now, json.loads(answer(name, f"{command}.json")))
    results = casn.load_results(folder)
    assert results.complete
    assert_keeps_cells(results.trials.to_csv(index=False), answer(name, "trials.csv"))
    if Path("answers", name, "curves.csv").exists():  # Release 0.1.0 had neither.
        for kind, frame in (("curves", results.curves), ("predictions", results.predictions())):
            assert_keeps_cells(frame.to_csv(index=False), answer(name, f"{kind}.csv"))


@pytest.mark.parametrize("release", ["format-2"])
def test_trials_that_were_set_aside_still_open():
    (aside,) = Path("sweeps/validation-domains/set-aside").iterdir()
    now = casn.load_results(aside).trials.drop(columns="seconds")
    then = pd.read_csv("answers/validation-domains/trials.csv").drop(columns="seconds")
    assert_keeps_cells(now.to_csv(index=False), then.to_csv(index=False))


@pytest.mark.parametrize(  # Only some, since a later MLflow takes seconds to upgrade each store.
    ("release", "name"),
    [("format-1", "leave-one-out")]
    + [("format-2", name) for name in ("raw", "named", "ties", "became-a-list")],
)
def test_the_mlflow_store_alone_gives_them_too(output_of, tmp_path, name):
    store = shutil.move(f"sweeps/{name}/mlflow.db", tmp_path / "alone.db")
    shutil.rmtree("sweeps")
    before, source = store.read_bytes(), (f"sqlite:///{store}", "--experiment", name)
    assert_keeps_cells(output_of("report", *source, "--format=csv"), answer(name, "report.csv"))
    winners = [one | {"checkpoint": None} for one in json.loads(answer(name, "best.json"))]
    assert_keeps(json.loads(output_of("best", *source, "--json")), winners)
    assert store.read_bytes() == before


@pytest.mark.parametrize("release", SWEEPS)
def test_no_new_trial_joins_those_of_an_older_version_and_none_is_lost(run_here):
    def files(pattern):
        return {path.name: path.read_bytes() for path in folder.glob(f"{pattern}trials/*.json")}

    folder, spec = Path.cwd() / "sweeps/table", casn.load_spec("table.yaml", {"seeds": [9]})
    old, rows = files(""), list(casn.load_results(folder).trials.algorithm.unique())
    with pytest.raises(casn.InputError, match="--redo"):
        run_here(spec, folder)
    assert files("") == old
    ran = run_here(spec, folder, redo=rows)
    assert {trial.row for trial in ran} == set(rows)
    assert files("set-aside/*/") == old


@pytest.mark.parametrize(
    ("release", "name", "inputs", "count"),
    [
        ("format-1", "table", "cells.csv", 2),
        ("format-1", "frozen", "photos/c", 2),
        ("format-1", "fine-tuning", "photos/c", 2),
        ("format-2", "raw", "patients.csv", 5),
        ("format-2", "named", "cells.csv", 2),
        ("format-2", "texts", "reviews.csv", 1),
        ("format-2", "backbones", "photos/c", 2),
        ("format-2", "became-a-list", "photos/c", 2),
        ("format-2", "fine-tuning", "photos/c", 1),
    ],
)
def test_the_checkpoints_predict_the_same(output_of, name, inputs, count):
    files = sorted(Path("answers", name).glob("predict-*.csv"))
    assert len(files) == count
    for file in files:
        row = file.stem.removeprefix("predict-")
        best = casn.best_config(f"sweeps/{name}", test_domain="c", algorithm=row, seed=0)
        options = ["--algorithm", "own.py:Smooth"] if row == "smooth" else []
        if backbone := backbone_of(name, row):
            options += ["--backbone", backbone]
        labels = output_of("predict", best.checkpoint, inputs, "--probabilities", *options)
        assert_keeps_cells(labels, file.read_text(), OTHER_CPUS)
        if (apart := file.with_stem(f"probabilities-{row}")).exists():  # As in release 0.1.0.
            model = casn.load_model(best.checkpoint, backbone=backbone or None)
            assert_keeps_cells(model.probabilities(inputs).to_csv(), apart.read_text(), OTHER_CPUS)


@pytest.mark.parametrize("release", ["format-2"])
def test_the_final_model_predicts_the_same_from_its_file_and_from_the_registry(
    output_of, brief_report, monkeypatch
):
    labels = output_of("predict", "final.safetensors", "patients.csv", "--probabilities")
    assert_keeps_cells(labels, answer("predict-final.csv"), OTHER_CPUS)

    output_of("sync", "sweeps/raw")  # The folder has moved.
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{Path.cwd()}/sweeps/raw/mlflow.db")
    model = mlflow.pyfunc.load_model("models:/patients/1")
    served = model.predict(pd.read_csv("patients.csv", na_values="?"))
    then = pd.read_csv("answers/predict-final.csv")[["label", "probability"]]
    assert_keeps_cells(served.to_csv(index=False), then.to_csv(index=False), OTHER_CPUS)


@each_sweep
def test_a_final_model_trains_from_it(release, name):
    spec = casn.load_spec(f"{name}.yaml")
    row = "erm@tiny" if name == "became-a-list" else ROWS.get(name)
    moved = {"dataset": spec.dataset, "tracking.log_models": False}
    if backbone := backbone_of(name, row or ""):
        moved["model.backbone"] = backbone
    final = casn.refit(f"sweeps/{name}", "new.safetensors", algorithm=row, overrides=moved)
    scored = casn.load_model(final.checkpoint).evaluate(spec.dataset)
    assert final.train_domains == (spec.train_domains or list(scored.domains.index))
    if name == "raw":
        assert json.loads(answer("final.json"))["hparams"].items() <= final.hparams.items()
