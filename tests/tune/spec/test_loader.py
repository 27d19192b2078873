import itertools
from pathlib import Path

import numpy as np
import pytest
import ray
from PIL import Image

import casn
from casn.algorithms.hyperparameters import Choice, Range
from tune.search.checks import spec_warnings
from tune.search.space import resolve_rows
from tune.spec.model import check_model

EXAMPLES = Path(__file__).parents[3] / "examples"


def test_the_defaults_are_domainbeds_protocol():
    spec = casn.load_spec({"dataset": "rotated-digits"})
    assert (spec.search.method, spec.search.trials, spec.seeds) == ("random", 20, [0, 1, 2])
    assert (spec.train.steps, spec.train.eval_every) == (5001, 300)
    assert (spec.selection, spec.keep) == ("training-domain", "winners")
    assert list(resolve_rows(spec)) == ["erm", "casn-base", "casn-irm", "casn-mmd"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_scalars_mean_what_they_look_like(tmp_path, encoding):
    text = """dataset: ../data/é
test_domains: [no, 015, [1.10, b]]
search: {method: TPE, trials: 1e1}
space:
  lambda: {low: 1e-3, high: 0.1, log: yes}
train:
"""
    path = tmp_path / "specs" / "mine.yaml"
    path.parent.mkdir()
    path.write_text(text, encoding=encoding, newline="\r\n")
    spec = casn.load_spec(path)
    assert (spec.name, spec.dataset) == ("mine", str(tmp_path / "data" / "é"))
    assert spec.test_domains == [["no"], ["015"], ["1.10", "b"]]
    assert (spec.search.method, spec.search.trials) == ("tpe", 10)
    assert resolve_rows(spec)["casn-mmd"].space["lambda"] == Range(0.001, 0.1, log=True)
    assert casn.load_spec(spec) == spec


@pytest.mark.parametrize("name", ["worst_group", "worst-group", "Worst Group"])
def test_a_metric_may_have_a_hyphen_or_a_space(small, name):
    assert small(metric=name).metric == "worst_group"


def test_a_pasted_code_fence_is_named(tmp_path):
    (path := tmp_path / "mine.yaml").write_text("```yaml\ndataset: rotated-digits\n```\n")
    with pytest.raises(casn.InputError, match=r"line 1 .* remove the lines with ```"):
        casn.load_spec(path)


def test_a_path_in_an_override_is_relative_to_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert casn.load_spec(EXAMPLES / "pacs.yaml", {"dataset": "x"}).dataset == str(tmp_path / "x")


def test_the_most_specific_entry_of_space_wins(small):
    space = {"casn-irm": {"lr": 3}, "casn": {"lr": 2}, "lr": 1, "delta": np.array([3, 0.5, 3])}
    rows = resolve_rows(small(space=space, exogeneity=["base", "irm"]))
    assert [row.space["lr"] for row in rows.values()] == [Choice((v,)) for v in (1, 2, 3)]
    assert rows["casn-base"].space["delta"] == Choice((0.5, 3))
    assert "delta" not in rows["erm"].space


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("serach.trials=3", "serach is not a key of the spec. Did you mean search?"),
        ("search.trails=3", "search.trails is not a key of the spec. Did you mean trials?"),
        ("steps=3", "Did you mean train.steps?"),
        ("lambda=3", "Did you mean space.lambda?"),
        ("space.lamda=1", "space.lamda is not a hyperparameter of erm or casn-base"),
        ("space.lamda=1", "Did you mean lambda?"),
        ("space.erm.delta=1", "space.erm.delta is not a hyperparameter of erm"),
        ("algorithms=erm", "space.lambda is not a hyperparameter of erm. Remove it"),
        ("algorithms=[emr]", "emr is not an algorithm. Choose from casn, erm"),
        ("exogeneity=[coral]", "exogeneity must be 'base', 'irm' or 'mmd', not 'coral'"),
        ("test_domains=[90]", "names '90', but the data's domains are 0, 15, 30, 45, 60, 75"),
        ("train_domains=[0, x]", "train_domains names 'x'"),
        ("train_domains=15", "too few domains for casn-irm and casn-mmd"),
        ("test_domains=[[0,15,30,45,60,75]]", "leaves 0 to train on"),
        ("test_domains=[]", "test_domains is empty"),
        ("space.lambda={low: 0.1, high: 0.01}", "space.lambda is an empty range"),
        ("space.lambda={low: 0.1, high: 0.1}", "space.lambda is an empty range"),
        ("space.lambda={low: 0, high: 1, log: true}", "low must be above 0"),
        ("space.lambda={min: 0, high: 1}", "has the key min"),
        ("space.delta=[]", "space.delta is empty"),
        ("space.delta=-1", "space.delta must be above 0"),
        ("space.delta=0,7", "space.delta must be a number, not '0,7'"),
        ("space.constraint_weight=1", "has an effect only with `constraint: penalty`"),
        ("search.method=grid", "space.lambda is a range, but a grid needs a list"),
        ("search.trials=0", "search.trials must be greater than or equal to 1"),
        ("search.trials=1e9", "the limit is 1,000,000"),
        ("search=tpe", "search must be a mapping with keys from method, trials"),
        ("seeds=3", "seeds must list the seeds"),
        ("seeds=[1, 1]", "seeds lists 1 twice"),
        ("name=../x", "cannot name a folder"),
        ("dataset=nowhere", "nowhere does not exist"),
        ("model.backbone=timm:resnet18", "already holds features"),
        ("model.backbone=resnet18", "must name its library"),
        ("resources.gpus=999", "resources.gpus is 999 for each trial, but this machine has"),
        ("resources.cpus=9999", "resources.cpus is 9999"),
        ("tracking.uri=./mlruns", "is no MLflow server or database"),
        ("tracking.uri=http://localhost:abc", "is no MLflow server or database"),
        ("model={backbone: convnet, frozen: true}", "convnet has no pretrained weights"),
        ("train.augment_validation=true", "only fine-tuning augments images"),
        ("data.decimal=x", "data.decimal must be '.' or ','"),
        ("label_column=y", "Did you mean data.label_column?"),
        ("train.steps=5.000", "train.steps is 5.000, which could mean thousands"),
        ("space.lambda=[0,001, 0,01]", "space.lambda lists 001, as if after a decimal comma"),
        ("recovery.time_limit=0", "recovery.time_limit must be greater than 0"),
        ("trials", "must be KEY=VALUE"),
    ],
)
def test_bad_input_is_refused_before_anything_starts(cli, tmp_path, setting, message):
    result = cli("sweep", EXAMPLES / "demo.yaml", "--out", tmp_path / "out", "--set", setting)
    assert (result.status, result.out) == (2, "")
    assert message in result.err
    assert not (tmp_path / "out").exists()
    assert not ray.is_initialized()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "must hold `key: value` lines"),
        (b"seeds: [0]", "dataset is missing"),
        (b"dataset: a\nseeds: [0]\ndataset: b", "line 3: dataset is set twice"),
        (b"dataset: a\nDataset: b", "line 2: Dataset is set twice"),
        (b"dataset: a\ntrain:\n\tsteps: 1", "line 3 is not valid YAML"),
        (b"name:\xc2\xa0a\ndataset: a", "It has no-break spaces"),
        (b"dataset: caf\xe9", "is not UTF-8"),
        (b"dataset: " + b"[" * 5000 + b"]" * 5000, "nested more than 20 deep"),
        (b"dataset: &a [*a]", "nested more than 20 deep"),
        (b"#" * 1_000_001, "too large for a spec"),
        (
            b"k0: &k0 [1]\n"
            + b"".join(b"k%d: &k%d [%s]\n" % (i + 1, i + 1, b"*k%d," % i * 9) for i in range(9)),
            "more than 100,000 values",
        ),
    ],
    ids=range(11),
)
def test_a_bad_file_is_named(cli, tmp_path, content, message):
    (tmp_path / "bad.yaml").write_bytes(content)
    result = cli("sweep", tmp_path / "bad.yaml")
    assert result.status == 2
    assert "bad.yaml" in result.err
    assert message in result.err


@pytest.mark.parametrize(
    ("setting", "warning"),
    [
        ("train_domains=all", None),
        ("seeds=[0,1,2]", None),
        ("space.lambda=[0,1, 0,5]", "--set space.lambda, line 1: 0,1 is read as two values"),
        ("space.irm_anneal=1000", "space.irm_anneal reaches 1000 in a run of 121 steps"),
        ("search={method: tpe, trials: 6}", None),
        ("search={method: tpe, trials: 6, parallel: 2}", "All 6 trials of a cell are random"),
        ("space.erm={batch_size: 8, weight_decay: 0, dropout: 0}", "erm has at most 1 config"),
        ("space.casn.delta=1", "space.delta has no effect"),
    ],
)
def test_a_spec_that_would_mislead_gets_a_warning(cli, tmp_path, setting, warning):
    result = cli("sweep", EXAMPLES / "demo.yaml", "--out", tmp_path, "--dry-run", "--set", setting)
    assert result.status == 0
    assert (f"Warning: {warning}" in result.err) if warning else not result.err


def test_a_folder_that_holds_something_else_is_left_alone(cli, tmp_path):
    (tmp_path / "thesis.tex").write_text("precious")
    for out, message in ((tmp_path, "holds thesis.tex"), (tmp_path / "thesis.tex/x", "is a file")):
        result = cli("sweep", EXAMPLES / "demo.yaml", "--out", out)
        assert result.status == 2
        assert message in result.err
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


def test_a_users_own_snapshots_are_left_alone(cli, tmp_path):
    (tmp_path / "snapshots").mkdir()
    (tmp_path / "snapshots/mine.safetensors").touch()
    assert "holds snapshots" in cli("sweep", EXAMPLES / "demo.yaml", "--out", tmp_path).err


def test_an_address_where_nothing_answers_is_refused(cli, tmp_path, free_port):
    address = f"127.0.0.1:{free_port()}"
    result = cli("sweep", EXAMPLES / "demo.yaml", "--out", tmp_path, "--address", address)
    assert result.status == 2
    assert f"No Ray cluster answers at {address}" in result.err


def test_a_dry_run_counts_the_trials_and_starts_nothing(cli, tmp_path, table_file):
    spec = tmp_path / "grid.yaml"
    spec.write_text(
        f"dataset: {table_file}\nsearch: {{method: grid}}\ntest_domains: [a, c]\n"
        "space: {lambda: [0.1, 0.01], delta: [1, 2, 3], erm: {lr: [1, 2]}}"
    )
    result = cli("sweep", spec, "--dry-run", "--out", tmp_path / "out")
    assert result.status == 0
    assert "| casn-mmd | 6 | 36 | 36 |" in " ".join(result.out.split())
    assert "In all 120 trials" in result.out  # (2 + 3 × 6) × 2 domains × 3 seeds
    assert not (tmp_path / "out").exists()
    assert not ray.is_initialized()


def test_letter_case_counts_only_in_paths_and_names(tmp_path):
    text = (
        "Dataset: ColoredMNIST\nData: {MNIST: Digits}\nModel: {Backbone: ConvNet, Frozen: FALSE}\n"
        "ALGORITHMS: [ERM, mine:VREx]\nTest_Domains: [Sketch]\nSpace: {ERM: {LR: 1E-3}}\n"
    )
    (tmp_path / "spec.yaml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    spec = casn.load_spec(tmp_path / "spec.yaml", {"Search.Trials": 3})
    assert (spec.dataset, spec.data.mnist) == ("colored-mnist", str(tmp_path / "Digits"))
    assert (spec.model.backbone, spec.model.frozen) == ("convnet", False)
    assert (spec.algorithms, spec.test_domains) == (["erm", "mine:VREx"], [["Sketch"]])
    assert (spec.space, spec.search.trials) == ({"erm": {"lr": "1E-3"}}, 3)


def test_a_users_folder_wins_over_a_built_in_name(tmp_path, monkeypatch):
    (tmp_path / "mine/synthetic").mkdir(parents=True)
    for folder in (tmp_path, tmp_path / "mine"):
        (folder / "spec.yaml").write_text("dataset: synthetic")
    monkeypatch.chdir(tmp_path / "mine")
    assert casn.load_spec("spec.yaml").dataset == str(tmp_path / "mine/synthetic")
    assert casn.load_spec(casn.load_spec("../spec.yaml"), {"seeds": [1]}).dataset == "synthetic"


@pytest.mark.parametrize("example", sorted(EXAMPLES.glob("*.yaml")), ids=lambda path: path.stem)
def test_no_example_has_a_setting_that_would_mislead(example):
    spec = casn.load_spec(example)
    check_model(spec)
    assert spec_warnings(spec, resolve_rows(spec)) == []


@pytest.mark.parametrize("name", ["paper-pacs", "paper-vlcs"])
def test_the_papers_sweep_can_be_counted_on_any_machine(cli, tmp_path, name):
    for domain, label, i in itertools.product("abcd", "xy", range(3)):
        (folder := tmp_path / "images" / domain / label).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 4), (ord(domain), ord(label), i)).save(folder / f"{i}.png")
    settings = "--set", f"dataset={tmp_path / 'images'}", "--set", "resources.gpus=999"
    result = cli(
        "sweep", EXAMPLES / f"{name}.yaml", "--dry-run", "--out", tmp_path / "o", *settings
    )
    assert "In all 3,520 trials" in result.out  # 11 rows × 4 domains × 2 seeds × 40
    assert "This could not run here" in result.err
