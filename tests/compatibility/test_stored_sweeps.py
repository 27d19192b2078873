"""The sweeps of release 0.1.0 still open, report, extend and predict as they did.

`make_fixtures.py` stored them with that release's own answers. An answer may gain JSON fields,
notes and last columns, but must keep all that it had.
"""

import io
import json
import shutil
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest
from mlflow import MlflowClient

import casn

MADE_IN = "/srv/sweeps/sweeps"
"""Where the sweep folders were. Their checkpoints' paths follow them to a new place."""
EXTENSIONS = {  # A larger spec, and how many trials it adds.
    "table": ({"search.trials": 3}, 8),
    "algorithms": ({"search.trials": 3}, 13),
    "tpe": ({"search.trials": 10}, 2),
    "grid": ({"space.lr": [0.0003, 0.001, 0.01]}, 1),
    "leave-one-out": ({"search.trials": 3}, 4),
    "oracle": ({"seeds": [0, 1]}, 2),
    "frozen": ({"seeds": [0, 1]}, 2),
    "fine-tuning": ({"seeds": [0, 1]}, 2),
    "augmented": ({"seeds": [0, 1]}, 1),
    "convnet": ({"seeds": [0, 1]}, 1),
}
each_sweep = pytest.mark.parametrize("name", EXTENSIONS)


def answer(name, file):
    return Path("answers", name, file).read_text().replace(MADE_IN, str(Path.cwd() / "sweeps"))


def assert_keeps(now, then, where="answer"):
    if isinstance(then, dict):
        assert then.keys() <= now.keys(), where
        for key in then.keys() - {"retrain", "mlflow_url", "notes"}:
            assert_keeps(now[key], then[key], f"{where}.{key}")
    elif isinstance(then, list):
        assert len(now) == len(then), where
        for place, pair in enumerate(zip(now, then, strict=True)):
            assert_keeps(*pair, f"{where}[{place}]")
    else:
        assert now == (pytest.approx(then, rel=1e-9) if isinstance(then, float) else then), where


def assert_keeps_columns(now, then, tolerance=1e-9):
    now, then = (pd.read_csv(io.StringIO(text)) for text in (now, then))
    pd.testing.assert_frame_equal(now.iloc[:, : then.shape[1]], then, rtol=0, atol=tolerance)


def trial_files(folder):
    return {path.stem: path.read_bytes() for path in Path(folder, "trials").glob("*.json")}


def runs_by_trial(folder, name):
    client = MlflowClient(f"sqlite:///{folder.absolute()}/mlflow.db")
    runs = client.search_runs([client.get_experiment_by_name(name).experiment_id])
    return [(run.data.tags["casn.trial"], run) for run in runs if "casn.trial" in run.data.tags]


@each_sweep
def test_the_folder_gives_the_same_figures_and_winners(release, output_of, name):
    folder = release / "sweeps" / name
    assert_keeps_columns(output_of("report", folder, "--format", "csv"), answer(name, "report.csv"))
    report = output_of("report", folder, "--format", "json")
    assert_keeps(json.loads(report), json.loads(answer(name, "report.json")))
    best = output_of("best", folder, "--json")
    assert_keeps(json.loads(best), json.loads(answer(name, "best.json")))

    results = casn.load_results(folder)
    assert results.complete
    columns = answer(name, "trials.csv").partition("\n")[0].split(",")
    assert_keeps_columns(results.trials[columns].to_csv(index=False), answer(name, "trials.csv"))


@pytest.mark.parametrize(  # A later MLflow takes seconds to upgrade each store.
    "name", [pytest.param(one, marks=[pytest.mark.slow] * (one != "table")) for one in EXTENSIONS]
)
def test_the_mlflow_store_alone_gives_them_too(release, output_of, tmp_path, name):
    store = shutil.move(release / "sweeps" / name / "mlflow.db", tmp_path / "alone.db")
    shutil.rmtree(release / "sweeps")
    stored = store.read_bytes()
    source = f"sqlite:///{store}", "--experiment", name
    report = output_of("report", *source, "--format", "csv")
    assert_keeps_columns(report, answer(name, "report.csv"))
    winners = json.loads(answer(name, "best.json"))
    for winner in winners:  # These depend on the folder.
        del winner["checkpoint"], winner["retrain"], winner["mlflow_url"]
    assert_keeps(json.loads(output_of("best", *source, "--json")), winners)
    assert store.read_bytes() == stored


@each_sweep
def test_extending_runs_only_new_trials_and_mirrors_each_once(release, output_of, run_here, name):
    folder, (larger, added) = release / "sweeps" / name, EXTENSIONS[name]
    old = trial_files(folder)
    old_runs = {key: run.info.run_id for key, run in runs_by_trial(folder, name)}
    assert old_runs.keys() == old.keys()

    ran = run_here(casn.load_spec(f"{name}.yaml", larger), folder)
    new = {trial.key for trial in ran}
    assert (len(ran), new & old.keys()) == (added, set())
    assert old.items() <= trial_files(folder).items()
    assert casn.load_results(folder).complete

    output_of("sync", folder)
    runs = runs_by_trial(folder, name)
    assert Counter(key for key, _ in runs) == Counter([*old, *new])
    assert old_runs.items() <= {key: run.info.run_id for key, run in runs}.items()


@pytest.mark.parametrize("row", ["erm", "casn-irm"])
@pytest.mark.parametrize("name", ["table", "frozen", "fine-tuning"])
def test_a_checkpoint_predicts_the_same(release, output_of, name, row):
    best = casn.best_config(f"sweeps/{name}", test_domain="c", algorithm=row, seed=0)
    # The checkpoints name the backbone by the path that it had then.
    inputs, backbone = ("cells.csv", None) if name == "table" else ("photos/c", "hf:./tiny")
    tolerance = 1e-4  # Other CPUs round differently.

    probabilities = casn.load_model(best.checkpoint, backbone=backbone).probabilities(inputs)
    assert_keeps_columns(
        probabilities.to_csv(), answer(name, f"probabilities-{row}.csv"), tolerance
    )
    options = ("--backbone", backbone) if backbone else ()
    labels = output_of("predict", best.checkpoint, inputs, *options)
    assert_keeps_columns(labels, answer(name, f"predict-{row}.csv"), tolerance)


@each_sweep
def test_a_final_model_trains_from_it(release, name):
    spec = casn.load_spec(f"{name}.yaml")
    moved = {"dataset": spec.dataset, "tracking.log_models": False}
    if "tiny" in str(spec.model.backbone):
        moved["model.backbone"] = spec.model.backbone
    final = casn.refit(f"sweeps/{name}", "final.safetensors", overrides=moved)
    domains = list("abcd" if spec.dataset.endswith(".csv") else "abc")
    assert final.train_domains == (spec.train_domains or domains)
    assert list(casn.load_model(final.checkpoint).evaluate(spec.dataset).domains.index) == domains
