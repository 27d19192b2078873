import json
import re
import shutil
import signal
from dataclasses import replace

import numpy as np
import pytest
from mlflow import MlflowClient
from mlflow.entities import ViewType
from scipy.stats import norm

import casn
from analysis.record.mlflow_uris import sqlite_uri
from casn.algorithms.erm import ERM
from tune.search.conditions import new_trial

NOT_LOGGED = {"tracking.log_models": False}


@pytest.fixture(scope="module")
def swept(small, run_here, tmp_path_factory):
    folder = tmp_path_factory.mktemp("refit") / "sweep"
    rows = ["erm", "casn", "logistic", "majority"]
    run_here(small(algorithms=rows, test_domains="all", tracking__log_models=False), folder)
    return folder


def test_the_row_with_the_best_average_trains_on_all_domains(cli, swept, table_file, tmp_path):
    averages = casn.load_results(swept).table()["average"]
    done = cli("refit", swept, "--checkpoint", tmp_path / "m.safetensors", "--json")
    assert done.status == 0, done.err
    final = json.loads(done.out)
    assert final["algorithm"] == averages.idxmax()
    assert final["train_domains"] == ["a", "b", "c"]
    assert f"{averages.max():.1f}" in final["caution"]
    assert final["basis"] in done.err
    assert final["model_uri"] is None
    trials = casn.load_results(swept).trials
    tried = trials[trials.algorithm == final["algorithm"]][list(final["hparams"])]
    assert final["hparams"] in tried.to_dict("records")
    data = np.load(table_file)
    predicted = casn.load_model(final["checkpoint"]).predict(data["x"])
    assert (predicted.label.astype(int) == data["y"]).mean() > 0.6


def test_the_summary_names_the_row_and_has_the_caution(output_of, swept, tmp_path):
    command = "refit", swept, "--checkpoint", tmp_path / "m.safetensors", "--algorithm", "CaSN"
    summary, final = output_of(*command), json.loads(output_of(*command, "--json"))
    assert "casn-irm" in summary.splitlines()[0]
    assert final["caution"] in " ".join(summary.split())


def test_the_checkpoint_keeps_the_members_and_the_row_s_range(swept, table_file, tmp_path):
    final = casn.refit(swept, tmp_path / "m.st", algorithm="erm", overrides={"seeds": [7]})
    figures = casn.load_results(swept).table().loc["erm", list("abc")]
    assert final.held_out == pytest.approx((figures / 100).to_dict())
    model = casn.load_model(final.checkpoint)
    assert [one["seed"] for one in model.header.members] == [7, 8, 9, 10, 11]
    for text in (final.caution, " ".join(model.evaluate(table_file).notes)):
        assert re.search(f"{figures.min():.1f}.*{figures.max():.1f}", text)


def test_balance_leaves_the_probabilities_true_and_the_rare_class_found(small, run_here, tmp_path):
    rng = np.random.default_rng(0)
    y = (rng.random(3000) < 0.08).astype(int)
    x = (rng.normal(size=(3000, 2)) + y[:, None]).astype(np.float32)
    np.savez(table := tmp_path / "rare.npz", x=x, y=y, domain=np.resize(list("abc"), 3000))
    balanced = {"metric": "balanced_accuracy", "space": {"balance": "classes"}}
    spec = small(dataset=table, algorithms=["logistic"], **balanced)
    run_here(spec, tmp_path / "sweep")
    final = casn.refit(tmp_path / "sweep", tmp_path / "m.st", overrides=NOT_LOGGED)
    assert final.hparams["balance"] == "classes"
    model = casn.load_model(final.checkpoint)
    assert model.probabilities(x)[1].mean() == pytest.approx(0.08, abs=0.015)
    best = norm.cdf(2**0.5 / 2)  # The two classes lie √2 apart.
    assert model.evaluate(table).overall["balanced_accuracy"] == pytest.approx(best, abs=0.03)


@pytest.mark.parametrize("include", [False, True])
def test_validation_rows_train_only_when_asked(small, run_here, tmp_path, include):
    """Class 1 has 8 of 20 train rows, and 17 of 30 once the val rows join them."""
    parts = [("train", 0, 12), ("train", 1, 8), ("val", 0, 1), ("val", 1, 9), ("test", 0, 30)]
    lines = [f"{d},{part},{y},{i}" for d in "ab" for part, y, n in parts for i in range(n)]
    lines += [f"c,test,{i % 2},{i}" for i in range(10)]
    (table := tmp_path / "t.csv").write_text("\n".join(["domain,part,label,x", *lines]))
    data = {"splits": "given", "split_column": "part", "copies": "apart"}
    run_here(small(dataset=table, data=data, algorithms=["majority"], space={}), tmp_path / "sweep")
    final = casn.refit(
        tmp_path / "sweep", tmp_path / "m.st", include_validation=include, overrides=NOT_LOGGED
    )
    model = casn.load_model(final.checkpoint)
    shares = [one.predict(model.preprocess(table)).softmax(1)[0, 1] for one in model.members]
    assert shares == pytest.approx([17 / 30 if include else 8 / 20] * 5, abs=1e-4)
    assert final.train_domains == ["a", "b"]  # c has test rows alone.
    assert final.val_score == pytest.approx(0.1)  # Never the 0.9 of the run that saw them.


def test_the_second_run_keeps_the_first_one_s_steps_and_calibration(swept, blobs, tmp_path):
    first, second = (
        casn.refit(swept, tmp_path / f"{both}", algorithm="erm", members=2, include_validation=both)
        for both in (False, True)
    )
    assert (first.members, first.val_score) == (second.members, second.val_score)
    models = [casn.load_model(one.checkpoint) for one in (first, second)]
    assert models[0].header.calibration == models[1].header.calibration
    assert not np.allclose(*(model.probabilities(blobs()["x"]) for model in models))


def test_moved_and_changed_data_is_named(cli, small, run_here, blobs, tmp_path):
    np.savez(table := tmp_path / "old.npz", **blobs())
    spec = small(dataset=table, algorithms=["erm"], tracking__log_models=False)
    run_here(spec, tmp_path / "sweep")
    moved = table.rename(tmp_path / "new.npz")
    command = ["refit", tmp_path / "sweep", "--checkpoint"]
    lost = cli(*command, tmp_path / "1.st")
    assert (lost.status, "--set dataset=PATH" in lost.err) == (2, True)
    same = cli(*command, tmp_path / "1.st", "--set", f"dataset={moved}")
    assert (same.status, "not the same" in same.err) == (0, False)
    np.savez(moved, **blobs(seed=1))
    other = cli(*command, tmp_path / "2.st", "--set", f"dataset={moved}")
    assert (other.status, "not the same" in other.err) == (0, True)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--algorithm", "irm"], "'irm'"),
        (["--register", "a/b"], "a/b"),
        (["--register", ""], "''"),
        (["--members", "0"], "members"),
        (["--members", "101"], "100"),
        (["--set", "space.lr=1"], "space.lr"),
        (["--set", "train_domains=[z]"], "'z'"),
    ],
)
def test_bad_flags_are_refused_before_training(cli, swept, tmp_path, flags, message):
    done = cli("refit", swept, "--checkpoint", tmp_path / "m.st", *flags)
    assert (done.status, message in done.err, "Training on" in done.err) == (2, True, False), (
        done.err
    )
    assert not list(tmp_path.iterdir())


def test_an_existing_file_is_kept(cli, swept, tmp_path):
    (path := tmp_path / "m.st").write_text("mine")
    done = cli("refit", swept, "--checkpoint", path)
    assert (done.status, "m.st" in done.err, path.read_text()) == (2, True, "mine")


def test_only_the_same_refit_takes_up_a_saved_model(cli, small, run_here, blobs, tmp_path):
    np.savez(table := tmp_path / "table.npz", **blobs())
    spec = small(dataset=table, algorithms=["erm", "logistic"], tracking__log_models=False)
    for name in ("sweep", "other"):
        run_here(spec, tmp_path / name)
    own = casn.refit(tmp_path / "sweep", tmp_path / "own", algorithm="erm").checkpoint
    (altered := tmp_path / "altered").write_bytes(own.read_bytes()[:-4] + b"mine")

    def status(file, *flags, sweep="sweep", row="erm"):
        before = file.read_bytes()
        done = cli("refit", tmp_path / sweep, "--checkpoint", file, "--algorithm", row, *flags)
        assert (file.read_bytes(), "Training on" in done.err) == (before, False)
        return done.status

    assert status(own) == 0
    assert status(altered) == status(casn.best_config(tmp_path / "sweep").checkpoint) == 2
    assert status(own, sweep="other") == status(own, row="logistic") == 2
    for flag in (
        "--include-validation",
        "--members=2",
        "--set=seeds=[7]",
        "--set=train_domains=[a,b]",
    ):
        assert status(own, flag) == 2, flag
    np.savez(table, **blobs(seed=1))
    assert status(own) == 2


@pytest.mark.parametrize(
    "call",
    [
        "create_experiment", "create_run", "log_inputs", "create_logged_model",
        "log_outputs", "finalize_logged_model", "create_model_version",
    ],
)  # fmt: skip
def test_after_ctrl_c_the_same_command_finishes_the_job(cli, swept, tmp_path, monkeypatch, call):
    """The interrupt comes just after this call."""
    folder, real = shutil.copytree(swept, tmp_path / "sweep"), getattr(MlflowClient, call)
    command = ["refit", folder, "--checkpoint", file := tmp_path / "m.st", "--algorithm", "erm"]
    command += ["--register", "mine", "--json"]

    def interrupted(*given, **named):
        real(*given, **named)
        signal.raise_signal(signal.SIGINT)

    with monkeypatch.context() as patch:
        patch.setattr(MlflowClient, call, interrupted)
        assert cli(*command).status == 130
    monkeypatch.setattr(ERM, "update", lambda *_: pytest.fail("It trained again."))
    answers = []
    for _ in range(2):
        done = cli(*command)
        assert done.status == 0, done.err
        answers.append(final := json.loads(done.out))
    assert (answers[0], final["model_uri"]) == (final, "models:/mine/1")

    client = MlflowClient(sqlite_uri(folder / "mlflow.db"))
    (run,) = client.search_runs(["1"], run_view_type=ViewType.ALL)
    (model,), (version,) = client.search_logged_models(["1"]), client.search_model_versions()
    assert (run.info.status, model.status, version.run_id) == ("FINISHED", "READY", run.info.run_id)
    assert [one.model_id for one in run.outputs.model_outputs] == [model.model_id]
    assert json.loads(model.tags["mlflow.modelVersions"]) == [{"name": "mine", "version": 1}]
    for scores in (model.metrics, client.get_metric_history(run.info.run_id, "val_score")):
        assert [one.value for one in scores] == [final["val_score"]]
    (logged,) = folder.glob("mlflow-artifacts/**/*.st")
    assert logged.read_bytes() == file.read_bytes()


def test_swad_keeps_its_validation_rows(small, run_here, tmp_path):
    run_here(small(algorithms=["erm"], space={"averaging": "swad"}), tmp_path / "sweep")
    with pytest.raises(casn.InputError, match="swad"):
        casn.refit(tmp_path / "sweep", tmp_path / "m.st", include_validation=True)


def test_a_registry_that_is_down_is_named_before_training(cli, swept, tmp_path, free_port):
    folder = shutil.copytree(swept, tmp_path / "sweep")
    manifest = json.loads((folder / "sweep.json").read_text())
    manifest["spec"]["tracking"]["uri"] = uri = f"http://127.0.0.1:{free_port()}"
    (folder / "sweep.json").write_text(json.dumps(manifest))
    command = ["refit", folder, "--checkpoint", tmp_path / "m.st"]
    done = cli(*command, "--register", "mine")
    assert (done.status, uri in done.err, (tmp_path / "m.st").exists()) == (2, True, False)
    done = cli(*command, "--set", "tracking.log_models=true")
    assert (done.status, uri in done.err, (tmp_path / "m.st").exists()) == (0, True, True)


def test_a_tie_goes_to_the_latest_step(small, run_here, blobs, tmp_path):
    arrays = blobs(classes=2)
    np.savez(
        table := tmp_path / "easy.npz", **arrays | {"x": arrays["x"] / 99 + arrays["y"][:, None]}
    )
    run_here(small(dataset=table, algorithms=["erm"], space={"lr": 3e-3}), tmp_path / "sweep")
    final = casn.refit(tmp_path / "sweep", tmp_path / "m.st", members=1, overrides=NOT_LOGGED)
    assert (casn.best_config(tmp_path / "sweep").step, final.step, final.val_score) == (5, 10, 1)


def test_a_run_that_fails_saves_nothing(cli, swept, tmp_path, monkeypatch):
    monkeypatch.setattr(ERM, "update", lambda *_: {"loss": float("nan")})
    done = cli("refit", swept, "--checkpoint", tmp_path / "m.st", "--algorithm", "erm")
    assert (done.status, "--algorithm" in done.err, list(tmp_path.iterdir())) == (2, True, [])


@pytest.mark.parametrize(
    ("scores", "advice"),
    [((1.0, 1.0, 1.0), "with --step"), ((0.9, 0.8, 0.8), "lower lr"), ((0.8, 0.9, 0.9), None)],
)
def test_one_run_warns_of_step_0_with_its_cause(cli, small, tmp_path, monkeypatch, scores, advice):
    monkeypatch.setattr(
        "analysis.record.rules.Rule.scores",
        lambda rule, trial, metric=None: dict(zip(trial.steps, scores, strict=False)),
    )
    monkeypatch.setattr(  # As in fine-tuning, where alone step 0 can win.
        "tune.train.new_trial", lambda *given: replace(new_trial(*given), earliest_step=0)
    )
    (spec := tmp_path / "spec.yaml").write_text(small(space={}).model_dump_json())
    done = cli("train", spec)
    assert json.loads(done.out)["step"] == (0 if advice else 5)
    assert advice in done.err if advice else "step 0, after" not in done.err
    assert "step 0, after" not in cli("train", spec, "--step", "0").err
