"""A list under `model.backbone`."""

import json
import re
import shlex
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
from tune.tracking.sync import sync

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
    assert ("/nets.py:narrow" in setup, "/nets.py:Wide" in setup) == (True, True)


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
        data = {"text_column": "text", "copies": "apart"}
        spec = small(dataset="texts.csv", data=data, model=model, algorithms="erm")
        return run_here(spec, folder)

    joint = curves(run(["hf:./short", "hf:./long"], "joint"))
    assert joint.items() >= curves(run("hf:./long", "alone"), "@long").items()
    *_, note = read_record("joint").manifest.data.notes
    assert re.search(r"18 of 30 .* 4 tokens \(short\)", note)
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
    assert re.search("3 trials .* erm@narrow", cli("report", "run").out)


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
    assert (unclear.status, "casn-irm@narrow, casn-irm@wide" in unclear.err) == (2, True)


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
        ([], {}, "model.backbone"),
        (["hf:a/b", "hf:a/b"], {}, "model.backbone.*hf:a/b"),
        (["hf:a/b", None], {}, "model.backbone.*None"),
        ("hf:a/b,hf:c/d", {}, r"\[hf:a/b,hf:c/d\]"),
        ({"a": "b"}, {}, "model.backbone"),
        (["timm:resnet50", "torchvision:resnet50"], {}, "@resnet50"),
        (["convnet", BOTH[0]], {"model__frozen": False}, "model.backbone.*pretrained"),
        ([BOTH[0], "resnet"], {}, "'resnet'.*timm:"),
        (BOTH, {"model__weights": "w.pt"}, "model.weights"),
        (BOTH, {"space": {"erm@wide": {"lr": 1}}}, "erm@wide"),
    ],
)
def test_a_bad_list_is_refused_before_any_is_loaded(spec_with, backbone, changes, message):
    with pytest.raises(InputError, match=message):
        prepare(spec_with(backbone, **changes), "run", (), None, None)


def test_mlflow_gives_the_same_after_a_backbone_joins(spec_with, run_here):
    for spec in (spec_with(BOTH[0]), spec_with(BOTH, search__trials=3)):
        run_here(spec, "run")
        sync(read_record(Path("run").absolute()), None)
    assert casn.load_results("run/mlflow.db").trials.equals(casn.load_results("run").trials)


def test_a_damaged_image_is_refused_or_skipped_and_noted(spec_with, run_here):
    Path("images/a/red/0.png").write_bytes(b"no image")
    with pytest.raises(InputError, match=r"a/red/0\.png"):
        run_here(spec_with(BOTH), "run")
    run_here(spec_with(BOTH, data__skip_damaged=True), "run")
    assert json.loads(Path("run/sweep.json").read_text())["data"]["skipped"] == ["a/red/0.png"]
    assert "1 damaged" in str(casn.load_results("run"))


def test_images_need_a_backbone(spec_with, run_here):
    with pytest.raises(InputError, match=r"model\.backbone"):
        run_here(spec_with(None, model={}), "run")
