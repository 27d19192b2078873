import json
import shutil
import signal

import numpy as np
import pytest
from mlflow import MlflowClient
from mlflow.entities import ViewType
from safetensors import safe_open

import casn
from analysis.record.mlflow_uris import sqlite_uri
from casn.algorithms.erm import ERM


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


@pytest.mark.parametrize("include", [False, True])
def test_validation_rows_train_only_when_asked(small, run_here, tmp_path, include):
    """Class 0 leads among the train rows, and class 1 once the val rows join them."""
    parts = [("train", 0, 12), ("train", 1, 8), ("val", 0, 1), ("val", 1, 9), ("test", 0, 30)]
    lines = [f"{d},{part},{y},{i}" for d in "ab" for part, y, n in parts for i in range(n)]
    lines += [f"c,test,{i % 2},{i}" for i in range(10)]
    (table := tmp_path / "t.csv").write_text("\n".join(["domain,part,label,x", *lines]))
    data = {"splits": "given", "split_column": "part"}
    spec = small(dataset=table, data=data, algorithms=["majority"], space={})
    run_here(spec, tmp_path / "sweep")
    final = casn.refit(
        tmp_path / "sweep",
        tmp_path / "m.safetensors",
        include_validation=include,
        overrides={"tracking.log_models": False},
    )
    assert set(casn.load_model(final.checkpoint).predict(table).label) == {int(include)}
    assert final.train_domains == ["a", "b"]  # c has test rows alone.
    assert final.val_score == pytest.approx(0.1)  # Never the 0.9 of the run that saw them.


def test_the_second_run_keeps_the_first_one_s_step(swept, blobs, tmp_path):
    first, second = (
        casn.refit(swept, tmp_path / f"{both}.st", algorithm="erm", include_validation=both)
        for both in (False, True)
    )
    assert (first.step, first.val_score) == (second.step, second.val_score)
    answers = (
        casn.load_model(one.checkpoint).probabilities(blobs()["x"]) for one in (first, second)
    )
    assert not np.allclose(*answers)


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
        (["--set", "space.lr=1"], "space.lr"),
        (["--set", "train_domains=[z]"], "'z'"),
    ],
)
def test_bad_flags_are_refused_before_training(cli, swept, tmp_path, flags, message):
    done = cli("refit", swept, "--checkpoint", tmp_path / "m.st", *flags)
    assert (done.status, message in done.err, "step 0" in done.err) == (2, True, False), done.err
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
        assert (file.read_bytes(), "step 0" in done.err) == (before, False)
        return done.status

    assert status(own) == 0
    assert status(altered) == status(casn.best_config(tmp_path / "sweep").checkpoint) == 2
    assert status(own, sweep="other") == status(own, row="logistic") == 2
    for flag in ("--include-validation", "--set=seeds=[7]", "--set=train_domains=[a,b]"):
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


@pytest.fixture
def refitted(cli, small, run_here, tmp_path, monkeypatch):
    """Refits with these validation scores at the steps 0, 5 and 10."""

    def run(*scores):
        run_here(small(algorithms=["erm"], tracking__log_models=False), tmp_path / "sweep")

        def measured(rule, trial, metric=None):
            return dict(zip(trial.steps, scores, strict=False))

        monkeypatch.setattr("analysis.record.rules.Rule.scores", measured)
        done = cli("refit", tmp_path / "sweep", "--checkpoint", tmp_path / "m.st", "--json")
        with safe_open(tmp_path / "m.st", "np") as saved:
            (description,) = json.loads(saved.metadata()["casn"])["members"]
        assert json.loads(done.out)["step"] == description["step"]
        assert "Barely trained" not in done.err  # That is about the sweep's winners.
        return description["step"], "The model is from step 0" in done.err

    return run


@pytest.mark.parametrize(
    ("scores", "step"), [((1.0, 1.0, 1.0), 10), ((0.9, 0.9, 0.8), 5), ((0.9, 0.8, 0.8), 0)]
)
def test_a_tie_goes_to_the_latest_step_and_step_0_is_warned_of(refitted, scores, step):
    assert refitted(*scores) == (step, step == 0)


@pytest.mark.parametrize(
    ("scores", "advice"),
    [((1.0, 1.0, 1.0), "with --step"), ((0.9, 0.8, 0.8), "lower lr"), ((0.8, 0.9, 0.9), None)],
)
def test_one_run_warns_of_step_0_with_its_cause(cli, small, tmp_path, monkeypatch, scores, advice):
    monkeypatch.setattr(
        "analysis.record.rules.Rule.scores",
        lambda rule, trial, metric=None: dict(zip(trial.steps, scores, strict=False)),
    )
    (spec := tmp_path / "spec.yaml").write_text(small(space={}).model_dump_json())
    done = cli("train", spec)
    assert json.loads(done.out)["step"] == (0 if advice else 5)
    assert advice in done.err if advice else "step 0, after" not in done.err
    assert "step 0, after" not in cli("train", spec, "--step", "0").err
