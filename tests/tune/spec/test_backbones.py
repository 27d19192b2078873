"""A list under `model.backbone`."""

import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file

import casn
from analysis.record.reader import read_record
from analysis.record.rows import backbone_label
from casn.errors import InputError
from cluster.bundle import SPEC_FILE, make_bundle
from tune.spec.backbones import load_networks
from tune.sweep import prepare

NETS = """
from torch import nn

def narrow():
    return nn.Conv2d(3, 2, 4, 4)

def Wide():
    return nn.Sequential(nn.Conv2d(3, 12, 2, 2), nn.ReLU())
"""
BOTH = ["nets:narrow", "nets:Wide"]


@pytest.fixture
def spec_with(tmp_path, monkeypatch, small):
    monkeypatch.chdir(tmp_path)
    Path("nets.py").write_text(NETS)
    rng = np.random.default_rng(0)
    for domain in "abc":
        for name, colour in {"blue": (90, 90, 110), "red": (110, 90, 90)}.items():
            (folder := tmp_path / "images" / domain / name).mkdir(parents=True)
            for i in range(5):
                pixels = rng.normal(colour, 25, (8, 8, 3)).astype(np.uint8)
                Image.fromarray(pixels).save(folder / f"{i}.png")

    def make(backbone, frozen=True, **changes):
        settings = {
            "dataset": "images",
            "model": {"backbone": backbone, "frozen": frozen, "image_size": 8},
            "algorithms": ["erm"],
            "space__batch_size": 4,
            "train": {"steps": 3, "eval_every": 2, "precision": "fp32"},
        }
        return small(**settings | changes)

    return make


def curves(trials, label=""):
    found = {(t.row + label, t.index): (t.hparams, t.scores["accuracy"], t.metrics) for t in trials}
    assert {trial.status for trial in trials} == {"finished"}
    return found


@pytest.mark.parametrize("frozen", [True, False])
def test_each_row_equals_its_own_sweep(spec_with, run_here, frozen):
    rows = {"algorithms": ["erm", {"name": "far", "algorithm": "casn-base", "space": {"delta": 3}}]}
    joint = curves(run_here(spec_with(BOTH, frozen, **rows), "joint", workers=3))
    alone = curves(run_here(spec_with(BOTH[0], frozen, **rows), "one"), "@narrow")
    alone |= curves(run_here(spec_with(BOTH[1], frozen, **rows), "two"), "@wide")
    assert joint == alone
    assert joint["erm@narrow", 1] != joint["erm@wide", 1]

    manifest = read_record("joint").manifest
    algorithm, backbone = (row := manifest.rows["far@wide"]).algorithm, row.backbone
    assert algorithm == "casn-base"
    assert backbone == read_record("two").rows["erm"].backbone
    (setup, *_) = casn.load_results("joint").table().attrs["setup"]
    assert f"Backbones: {Path.cwd()}/nets.py:narrow and {Path.cwd()}/nets.py:Wide, " in setup


def test_text_encoders_are_compared_too(small, run_here, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad"]
    for name, positions in (("short", 4), ("long", 16)):
        sizes = {"hidden_size": 2 * positions, "intermediate_size": 4, "num_attention_heads": 2}
        config = transformers.BertConfig(
            **sizes, num_hidden_layers=1, vocab_size=7, max_position_embeddings=positions
        )
        transformers.BertModel(config).save_pretrained(name)
        transformers.BertTokenizer(vocab={w: i for i, w in enumerate(words)}).save_pretrained(name)
    lines = [f"{f'{w} ' * n},{w},{d}" for d in "abc" for w in words[5:] for n in range(1, 6)]
    Path("texts.csv").write_text("\n".join(["text,label,domain", *lines]))

    def run(backbone, folder):
        model = {"backbone": backbone, "frozen": True}
        spec = small(dataset="texts.csv", data__text_column="text", model=model, algorithms="erm")
        return run_here(spec, folder)

    joint = curves(run(["hf:./short", "hf:./long"], "joint"))
    assert joint.items() >= curves(run("hf:./long", "alone"), "@long").items()
    assert read_record("joint").manifest.data.notes == [
        "18 of 30 texts cut short at the backbone's limit of 4 tokens (short)"
    ]
    assert casn.load_model(casn.best_config("joint", algorithm="erm@long").checkpoint).classes


def test_a_further_backbone_runs_only_its_own_trials(spec_with, run_here, cli):
    run_here(spec_with(BOTH[0]), "run")
    stored = {path: path.read_bytes() for path in Path("run").glob("[tc]*/*")}
    assert {trial.row for trial in run_here(spec_with(BOTH), "run")} == {"erm@wide"}
    assert all(path.read_bytes() == content for path, content in stored.items())
    assert run_here(spec_with(BOTH[::-1]), "run") == []
    assert len(run_here(spec_with(BOTH, search__trials=3), "run")) == 2
    run_here(spec_with(BOTH, search__trials=3), "fresh")
    ours, theirs = (casn.load_results(one).trials for one in ("run", "fresh"))
    assert ours.drop(columns=["key", "seconds"]).equals(theirs.drop(columns=["key", "seconds"]))

    assert run_here(spec_with(BOTH[0]), "run") == []
    assert run_here(spec_with(BOTH[1:], search__trials=3), "run") == []
    assert (
        "Left out: 3 trials of an earlier spec, for the row erm@narrow" in cli("report", "run").out
    )


def test_a_changed_backbone_is_not_mixed_in(spec_with, run_here):
    Path("other.py").write_text(NETS.replace("3, 12", "3, 13"))
    run_here(spec_with(BOTH), "run")
    changed = spec_with([BOTH[0], "other:Wide"])
    with pytest.raises(InputError, match=r"weights.*--redo erm@wide"):
        run_here(changed, "run")
    assert [trial.row for trial in run_here(changed, "run", redo="erm@wide")] == ["erm@wide"] * 2
    assert len(run_here(changed, "run", redo="erm")) == 4


def test_a_winner_trains_again_on_its_own_backbone(spec_with, run_here, cli):
    run_here(
        spec_with(BOTH, exogeneity=["base", "irm"], algorithms="casn", search__trials=1), "run"
    )
    listed = json.loads(cli("best", "run", "--algorithm", "casn", "--json").out)
    assert [one["algorithm"] for one in listed] == ["casn@narrow", "casn@wide"]
    assert casn.best_config("run", algorithm="casn").val_score == max(
        one["val_score"] for one in listed
    )
    best = casn.best_config("run", algorithm="casn-irm@wide")
    assert cli("predict", best.checkpoint, "images/c", "--backbone", BOTH[1]).status == 0
    kept = load_file(best.checkpoint)
    kept = {name: tensor.clone() for name, tensor in kept.items()}
    best.checkpoint.unlink()

    Path("joint.yaml").write_text(json.dumps(read_record("run").manifest.spec))
    cli("best", "run", "--algorithm", "casn-irm@wide", "--spec", "best.yaml")
    cli("train", "best.yaml", "--algorithm", "casn-irm@wide", "--checkpoint", "by-spec")
    cli("train", "joint.yaml", "--algorithm", "casn-irm@wide", "--checkpoint", "by-row")
    command = casn.best_config("run", algorithm="casn-irm@wide").retrain
    cli(*shlex.split(command.replace("SPEC", "joint.yaml"))[1:])
    for file in ("by-spec", "by-row", "model.safetensors"):
        torch.testing.assert_close(load_file(file), kept, rtol=0, atol=0)
    unclear = cli("train", "joint.yaml", "--algorithm", "casn-irm")
    assert "names several rows of the spec: casn-irm@narrow, casn-irm@wide" in unclear.err


def test_a_job_gets_every_backbones_module(spec_with):
    Path("other.py").write_text(NETS)
    spec = spec_with([BOTH[0], "other:Wide"])
    bundle = make_bundle(spec, redo=["erm"])
    assert bundle.redo == ("erm@narrow", "erm@wide")
    (job := Path("job")).mkdir()
    for path, content in bundle.files.items():
        (job / path).write_bytes(content)
    Path("other.py").unlink()
    arrived = load_networks(casn.load_spec(job / SPEC_FILE))
    assert arrived[name := f"{job.absolute()}/other.py:Wide"].identity["name"] == name


@pytest.mark.parametrize(
    ("name", "label"),
    [
        ("hf:facebook/DINOv2-small", "dinov2-small"),
        ("timm:resnet50.a1_in1k", "resnet50.a1_in1k"),
        ("hf:/models/<my|net@2>/", "-my-net-2-"),
        ("convnet", "convnet"),
    ],
)
def test_a_label_is_the_last_part_of_the_name(name, label):
    assert backbone_label(name) == label


@pytest.mark.parametrize(
    ("backbone", "changes", "message"),
    [
        ([], {}, "model.backbone is empty"),
        (["hf:a/b", "hf:a/b"], {}, "lists hf:a/b twice"),
        (["hf:a/b", None], {}, "lists None, which names no backbone"),
        ("hf:a/b,hf:c/d", {}, r"List them in brackets: \[hf:a/b,hf:c/d\]"),
        ({"a": "b"}, {}, "must be a name or a list of names"),
        (["timm:resnet50", "torchvision:resnet50"], {}, "would both end in @resnet50"),
        (["convnet", BOTH[0]], {"model__frozen": False}, "mixes pretrained networks"),
        ([BOTH[0], "resnet"], {}, "'resnet' must name its library"),
        (BOTH, {"model__weights": "w.pt"}, "model.weights fits one backbone"),
        (BOTH, {"space": {"erm@wide": {"lr": 1}}}, "searches alike on every backbone"),
    ],
)
def test_a_bad_list_is_refused_before_any_is_loaded(spec_with, backbone, changes, message):
    with pytest.raises(InputError, match=message):
        prepare(spec_with(backbone, **changes), "run", (), None, None)


@pytest.mark.slow
def test_ray_and_mlflow_give_the_same_after_a_backbone_joins(spec_with, run_here, monkeypatch):
    monkeypatch.setenv("CASN_CACHE", str(Path("cache").absolute()))
    casn.run_sweep(spec_with(BOTH[0]), "ray")
    shutil.rmtree("cache")
    on_ray = casn.run_sweep(spec_with(BOTH, search__trials=3), "ray").trials
    run_here(spec_with(BOTH, search__trials=3), "here")
    mirrored = casn.load_results(f"sqlite:///{Path.cwd()}/ray/mlflow.db", experiment="small").trials
    for other in (casn.load_results("here").trials, mirrored):
        assert on_ray.drop(columns=["key", "seconds"]).equals(
            other.drop(columns=["key", "seconds"])
        )
