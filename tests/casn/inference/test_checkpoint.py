import json

import pytest
import safetensors.torch
import torch

import casn
from casn.algorithms.registry import NETWORKS
from casn.inference.checkpoint import read_checkpoint


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.mark.parametrize(
    ("row", "changes"),
    [
        *((row, {}) for row in NETWORKS),
        ("casn-base", {"variance": "learned"}),
        ("casn-irm", {"constraint": "penalty"}),
        ("casn-mmd", {"adversary": "strict"}),
    ],
)
def test_a_checkpoint_gives_the_same_predictions(make_trainer, path, row, changes):
    trainer = make_trainer(row, steps=3, seed=4, dropout=0.5, **changes)
    list(trainer.train())
    path.write_bytes(trainer.checkpoint(2).to_bytes())

    model, x = casn.load_model(path), trainer.loader.x
    assert torch.equal(model(x), trainer.algorithm.eval().predict(x))
    header = model.header
    assert (header.row, header.hparams) == (row, trainer.config.hparams)
    assert (header.train_domains, header.test_domains) == (["a", "b"], ["c"])
    assert header.members == [{"seed": 4, "step": 2}]


def test_a_loaded_model_saves_as_the_same_file(swept, models, ward, reviews):
    for file in (
        *(one.best.checkpoint for one in swept.values()),
        ward.checkpoint,
        reviews.checkpoint,
    ):
        assert casn.load_model(file).checkpoint().to_bytes() == file.read_bytes()


def test_it_holds_the_scaler_once_and_no_frozen_backbone(swept):
    stored = read_checkpoint(swept["frozen"].best.checkpoint)
    parts = {name.split(".")[1 + name.startswith("members")] for name in stored.tensors}
    assert parts == {"scaler", "limits", "encoder", "classifier", "intervener"}
    assert stored.header.backbone.items() >= {"pixels": "declared", "pooling": "own"}.items()


@pytest.mark.parametrize("kind", ["missing", "folder", "empty", "pickle", "foreign", "truncated"])
def test_anything_else_is_refused(make_trainer, path, kind):
    if kind == "folder":
        path.mkdir()
    elif kind == "empty":
        path.touch()
    elif kind == "pickle":
        torch.save({"weight": torch.ones(2)}, path)
    elif kind == "foreign":
        safetensors.torch.save_file({"weight": torch.ones(2)}, path)
    elif kind == "truncated":
        path.write_bytes(make_trainer("erm").checkpoint(0).to_bytes()[:-10])
    with pytest.raises(casn.InputError, match=r"model\.safetensors is not a CaSN checkpoint"):
        casn.load_model(path)


def test_a_newer_format_asks_for_an_upgrade(path):
    safetensors.torch.save_file({}, path, {"casn": json.dumps({"format": 99})})
    with pytest.raises(casn.InputError, match=r"model\.safetensors .*99\. Upgrade"):
        casn.load_model(path)


def test_the_barest_checkpoint_of_format_1_takes_its_columns_in_order(path):
    tensors = {
        "standardise.mean": torch.tensor([1.0, 0.0]),
        "standardise.std": torch.tensor([2.0, 1.0]),
        "classifier.weight": torch.eye(2),
        "classifier.bias": torch.zeros(2),
    }
    header = {"format": 1, "row": "logistic", "hparams": {}, "classes": ["x", "y"], "seed": 0}
    header |= {"backbone": None, "precision": "fp32", "train_domains": ["a"], "step": 0}
    safetensors.torch.save_file(tensors, path, {"casn": json.dumps(header)})
    model = casn.load_model(path)
    assert model(torch.tensor([[7.0, 4.0]])).tolist() == [[3, 4]]
    path.with_name("new.csv").write_text("width,label,height\n7,,4\n11,,4\n")
    assert list(model.predict(path.with_name("new.csv")).label) == ["y", "x"]
