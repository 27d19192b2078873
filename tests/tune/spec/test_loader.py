import itertools
import re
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


def test_the_defaults_of_fine_tuning_are_domainbeds_protocol(tmp_path):
    model = {"backbone": "torchvision:resnet50", "frozen": False}
    spec = casn.load_spec({"dataset": tmp_path, "model": model})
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
    with pytest.raises(casn.InputError, match=r"line 1 .*```"):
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
    ("setting", "named"),
    [
        ("serach.trials=3", "serach.*search"),
        ("search.trails=3", "search.trails.*trials"),
        ("steps=3", "train.steps"),
        ("lambda=3", "space.lambda"),
        ("space.lamda=1", "space.lamda.*lambda"),
        ("space.erm.delta=1", "space.erm.delta"),
        ("space.groupdro_eta=1", "space.groupdro_eta"),
        ("algorithms=[emr]", "emr.*erm"),
        ("exogeneity=[coral]", "exogeneity.*base.*irm.*mmd"),
        ("test_domains=[90]", "90.*0, 15, 30, 45, 60, 75"),
        ("train_domains=[0, x]", "train_domains.*'x'"),
        ("train_domains=15", "casn-irm.*casn-mmd"),
        ("test_domains=[[0,15,30,45,60,75]]", r"0\+.*75"),
        ("test_domains=[]", "test_domains"),
        ("space.lambda={low: 0.1, high: 0.01}", "space.lambda"),
        ("space.lambda={low: 0.1, high: 0.1}", "space.lambda"),
        ("space.lambda={low: 0, high: 1, log: true}", "space.lambda.*low"),
        ("space.lambda={min: 0, high: 1}", "space.lambda.*min"),
        ("space.delta=[]", "space.delta"),
        ("space.delta=-1", "space.delta"),
        ("space.delta=0,7", "space.delta.*0,7"),
        ("space.constraint_weight=1", "constraint: penalty"),
        ("search.trials=0", "search.trials"),
        ("search.trials=1e9", "1,000,000"),
        ("search=tpe", "search.*method"),
        ("seeds=3", "seeds"),
        ("seeds=[1, 1]", "seeds"),
        ("name=../x", "name.*folder"),
        ("dataset=nowhere", "nowhere"),
        ("model.backbone=timm:resnet18", "model.backbone"),
        ("model.backbone=resnet18", "resnet18.*timm:"),
        ("resources.gpus=999", "resources.gpus.*999"),
        ("resources.cpus=9999", "resources.cpus.*9999"),
        ("tracking.uri=./mlruns", "mlruns"),
        ("tracking.uri=http://localhost:abc", "localhost:abc"),
        ("model={backbone: convnet, frozen: true}", "convnet"),
        ("train.augment_validation=true", "train.augment_validation"),
        ("data.decimal=x", "data.decimal"),
        ("label_column=y", "data.label_column"),
        ("train.steps=5.000", r"train.steps.*5\.000"),
        ("space.lambda=[0,001, 0,01]", "space.lambda.*001"),
        ("recovery.time_limit=0", "recovery.time_limit"),
        ("trials", "KEY=VALUE"),
    ],
)
def test_bad_input_is_refused_before_anything_starts(cli, tmp_path, setting, named):
    result = cli("sweep", EXAMPLES / "demo.yaml", "--out", tmp_path / "out", "--set", setting)
    assert (result.status, result.out) == (2, "")
    assert re.search(named, result.err), result.err
    assert not (tmp_path / "out").exists()
    assert not ray.is_initialized()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "key: value"),
        (b"seeds: [0]", "dataset"),
        (b"dataset: a\nseeds: [0]\ndataset: b", "line 3: dataset"),
        (b"dataset: a\nDataset: b", "line 2: Dataset"),
        (b"dataset: a\ntrain:\n\tsteps: 1", "line 3"),
        (b"name:\xc2\xa0a\ndataset: a", "no-break"),
        (b"dataset: caf\xe9", "UTF-8"),
        (b"dataset: " + b"[" * 5000 + b"]" * 5000, "nested"),
        (b"dataset: &a [*a]", "nested"),
        (b"#" * 1_000_001, "large"),
        (
            b"k0: &k0 [1]\n"
            + b"".join(b"k%d: &k%d [%s]\n" % (i + 1, i + 1, b"*k%d," % i * 9) for i in range(9)),
            "100,000",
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
        ("space.lambda=[0,1, 0,5]", "space.lambda.*0,1"),
        ("space.irm_anneal=1000", "space.irm_anneal.*1000.*121"),
        ("search={method: tpe, trials: 6}", None),
        ("search={method: tpe, trials: 6, parallel: 2}", "6 .*random"),
        ("space.erm={lr: 0.1, batch_size: 8, weight_decay: 0, dropout: 0}", "erm .*1 "),
        ("space={delta: 2, casn: {delta: 1}}", "space.delta"),
    ],
)
def test_a_spec_that_would_mislead_gets_a_warning(cli, tmp_path, setting, warning):
    result = cli("sweep", EXAMPLES / "demo.yaml", "--out", tmp_path, "--dry-run", "--set", setting)
    assert result.status == 0
    assert re.search(f"Warning: .*{warning}", result.err) if warning else not result.err


def test_a_folder_that_holds_something_else_is_left_alone(cli, tmp_path):
    (tmp_path / "thesis.tex").write_text("precious")
    for out in (tmp_path, tmp_path / "thesis.tex/x"):
        result = cli("sweep", EXAMPLES / "demo.yaml", "--out", out)
        assert (result.status, "thesis.tex" in result.err) == (2, True)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


def test_a_users_own_snapshots_are_left_alone(cli, tmp_path):
    (tmp_path / "snapshots").mkdir()
    (tmp_path / "snapshots/mine.safetensors").touch()
    result = cli("sweep", EXAMPLES / "demo.yaml", "--out", tmp_path)
    assert (result.status, "snapshots" in result.err.replace(str(tmp_path), "")) == (2, True)
    assert (tmp_path / "snapshots/mine.safetensors").exists()


def test_an_address_where_nothing_answers_is_refused(cli, tmp_path, free_port):
    address = f"127.0.0.1:{free_port()}"
    result = cli("sweep", EXAMPLES / "demo.yaml", "--out", tmp_path, "--address", address)
    assert result.status == 2
    assert address in result.err


def test_a_dry_run_counts_the_trials_and_starts_nothing(cli, tmp_path, table_file):
    spec = tmp_path / "grid.yaml"
    spec.write_text(
        f"dataset: {table_file}\nsearch: {{method: grid}}\ntest_domains: [a, c]\n"
        "algorithms: [erm, casn]\nseeds: [0, 1, 2]\n"
        "space: {lambda: [0.1, 0.01], delta: [1, 2, 3], erm: {lr: [1, 2]}}"
    )
    result = cli("sweep", spec, "--dry-run", "--out", tmp_path / "out")
    assert result.status == 0
    assert "| casn-mmd | 6 | 36 | 36 |" in " ".join(result.out.split())
    assert "120 trials" in result.out  # (2 + 3 × 6) × 2 domains × 3 seeds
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
    assert "3,520 trials" in result.out  # 11 rows × 4 domains × 2 seeds × 40
    assert "resources.gpus" in result.err


def test_a_grid_refuses_a_range(small):
    with pytest.raises(casn.InputError, match=r"space\.lr.*grid"):
        resolve_rows(small(search__method="grid"))
