import json
import shlex
from pathlib import Path

import pandas as pd
import pytest
import yaml

import casn
from analysis.record.reader import trial_path
from casn.inference.checkpoint import read_checkpoint

MODULE = """
import casn
from torch.nn.functional import cross_entropy

class Mine(casn.Algorithm):
    def update(self, x, y, step):
        self.descend(loss := cross_entropy(self.predict(x).mT, y))
        return {"loss": loss}
"""


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def train_again(cli, folder, *options):
    """Writes again/best.yaml, and runs the command that `casn best` then suggests."""
    written = cli("best", folder, "--spec", "again/best.yaml", *options)
    assert written.status == 0, written.err
    trained = cli(*shlex.split(written.err.split("`")[1])[1:])
    assert trained.status == 0, trained.err
    return json.loads(trained.out), Path("again/best.safetensors")


@pytest.mark.parametrize("kind", ["table", "frozen", "small", "tuned"])
def test_the_spec_trains_the_winner_again_bit_for_bit(cli, swept, run_here, kind):
    best = swept[kind].best
    result, checkpoint = train_again(cli, swept[kind].folder, "--algorithm", best.algorithm)
    assert checkpoint.read_bytes() == best.checkpoint.read_bytes()
    assert (result["hparams"], result["test_accuracy"]) == (best.hparams, best.test_accuracy)
    if kind in ("table", "small"):
        assert len(run_here("again/best.yaml", "sweep")) == 1
        assert casn.best_config("sweep").checkpoint.read_bytes() == best.checkpoint.read_bytes()


@pytest.mark.parametrize("rule", ["oracle", "leave-one-domain-out"])
def test_under_the_other_rules_too(cli, small, run_here, rule):
    run_here(small(selection=rule, algorithms=["erm"], keep="all"), "first")
    best = casn.best_config("first")
    result, checkpoint = train_again(cli, "first")
    assert (result["step"], result["test_accuracy"]) == (best.step, best.test_accuracy)
    assert checkpoint.read_bytes() == best.checkpoint.read_bytes()
    run_here("again/best.yaml", "second")
    assert casn.best_config("second").val_accuracy == best.val_accuracy


def test_a_trial_that_was_stopped_early_is_stopped_there_again(cli, small, run_here):
    (trial,) = run_here(small(algorithms=["erm"], search__trials=1, space__lr=1e-3), "first")
    path = trial_path(Path("first"), trial.key)
    assert casn.best_config("first").step == 10
    path.write_text(
        json.dumps(json.loads(path.read_text()) | {"status": "stopped_early", "steps": [0, 5]})
    )
    best, (result, _) = casn.best_config("first"), train_again(cli, "first")
    assert (result["step"], result["test_accuracy"]) == (5, best.test_accuracy)


def test_the_winner_of_a_sweep_that_stopped_others_early(cli, small, run_here):
    search = {"trials": 6, "early_stopping": True}
    spec = small(algorithms=["erm"], search=search, train={"steps": 41, "eval_every": 2})
    assert "stopped_early" in {trial.status for trial in run_here(spec, "first")}
    _, checkpoint = train_again(cli, "first")
    assert checkpoint.read_bytes() == casn.best_config("first").checkpoint.read_bytes()


def test_for_deployment_all_domains_train_and_none_is_scored(cli, swept):
    one = swept["table"]
    result, checkpoint = train_again(cli, one.folder, "--algorithm", "casn", "--all-domains")
    assert (result["test_domain"], result["test_accuracy"]) == (None, None)
    assert result["hparams"] == one.best.hparams
    assert read_checkpoint(checkpoint).header.train_domains == ["a", "b", "c"]
    assert len(casn.load_model(checkpoint).predict(one.spec.dataset)) == 300
    assert "%" not in Path("again/best.yaml").read_text()
    for arguments, message in (
        (["sweep", "again/best.yaml"], "run `casn train`"),
        (["train", "again/best.yaml", "--set", "selection=oracle"], "needs a held-out domain"),
        (["train", "again/best.yaml", "--set", "test_domains=all"], "Give --test-domain NAME"),
        (["best", one.folder, "--all-domains"], "--spec FILE"),
    ):
        refused = cli(*arguments)
        assert refused.status == 2
        assert message in refused.err


@pytest.mark.parametrize("module", ["mine", "package.mine"])
def test_a_users_algorithm_is_found_again_but_never_by_a_checkpoint(
    cli, run_here, table_file, module
):
    source = Path("project", *module.split(".")).with_suffix(".py")
    source.parent.mkdir(parents=True)
    source.write_text(MODULE)
    settings = {"dataset": str(table_file), "algorithms": [f"{module}:Mine"], "test_domains": "c"}
    settings |= {"seeds": [1], "search": {"trials": 2}, "train": {"steps": 5}}
    Path("project/spec.yaml").write_text(yaml.safe_dump(settings))
    run_here("project/spec.yaml", "first")
    _, checkpoint = train_again(cli, "first")
    assert checkpoint.read_bytes() == casn.best_config("first").checkpoint.read_bytes()
    refused = cli("predict", checkpoint, table_file)
    assert refused.status == 2
    assert "--algorithm FILE.py:Class" in refused.err
    named = cli("predict", checkpoint, table_file, "--algorithm", f"{source}:Mine")
    assert len(named.out.splitlines()) == 301


def test_a_file_is_never_overwritten(cli, swept):
    Path("mine.yaml").write_text("precious")
    for command in (["best", swept["table"].folder, "--spec"], ["init", "synthetic", "--output"]):
        result = cli(*command, "mine.yaml")
        assert (result.status, Path("mine.yaml").read_text()) == (2, "precious")
        assert "mine.yaml exists" in result.err


def test_a_folder_of_format_1_gives_a_spec_and_only_as_yaml(cli, stored):
    folder = stored("format-1") / "sweeps/table"
    domain = casn.load_results(folder).trials.test_domain[0]
    command = "best", folder, "--test-domain", domain, "--spec"
    assert [cli(*command, name).status for name in (".", "x.safetensors", "old.yaml")] == [2, 2, 0]
    assert casn.load_spec("old.yaml").test_domains == [[domain]]


@pytest.fixture
def patients(blobs):
    """The settings that read a raw table with groups and splits of its own."""
    arrays = blobs(domains=("a", "b", "c", "d"), size=60, width=2)
    table = pd.DataFrame(arrays["x"], columns=["u", "v"])
    table = table.assign(label=arrays["y"], domain=arrays["domain"], patient=table.index // 2)
    table.assign(part=table.patient % 3, ward=table.index % 4).to_csv("stays.csv", index=False)
    return {
        "group_column": "patient",
        "split_column": "part",
        "split_values": {"train": 0, "val": 1, "test": 2},
        "categorical_columns": ["ward"],
        "positive": [2],
    }


@pytest.mark.parametrize(
    "changes",
    [
        {"val_domains": ["b"]},
        {"val_domains": ["b"], "selection": "training-domain"},
        {"test_domains": "none", "train__domains_per_step": 2},
    ],
)
def test_with_groups_given_splits_and_other_sides(cli, small, run_here, patients, changes):
    run_here(small(dataset="stays.csv", data=patients, algorithms=["erm"], **changes), "first")
    best = casn.best_config("first")
    result, checkpoint = train_again(cli, "first")
    assert checkpoint.read_bytes() == best.checkpoint.read_bytes()
    assert result["val_accuracy"] == best.val_accuracy

    best.checkpoint.unlink()
    Path("SPEC").write_text("dataset: synthetic\ntest_domains: [b]\n")
    again = json.loads(cli(*shlex.split(casn.best_config("first").retrain)[1:]).out)
    assert Path("model.safetensors").read_bytes() == checkpoint.read_bytes()
    assert again["val_accuracy"] == best.val_accuracy


def test_a_sweep_that_augmented_each_image_by_itself_says_so(cli, swept, stored):
    old = stored("format-1") / "sweeps/fine-tuning"
    cli("best", old, "--test-domain", "c", "--spec", "old.yaml")
    cli("best", swept["tuned"].folder, "--spec", "new.yaml")
    assert casn.load_spec("old.yaml").train.augmentation == "per-image"
    assert casn.load_spec("new.yaml").train.augmentation == "batched"
