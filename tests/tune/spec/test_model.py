"""Backbones from the spec to a sweep, and from its checkpoint to labels."""

import json
import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import transformers
from PIL import Image
from ray import cloudpickle
from torch.testing import assert_close

import casn
from casn.data.images.decode import PREPROCESSING
from casn.errors import InputError
from casn.hashing import digest
from casn.models.backbones import Backbone
from casn.models.network import Network
from tune.search.plan import open_data
from tune.spec.model import backbone_files, load_network

MY_NET = """
from torch import nn
import my_parts

class Net(nn.Conv2d):
    def forward(self, x):
        return my_parts.activation(super().forward(x))

def build():
    return Net(3, 8, 4, 4)

def build_too():
    return build()

def broken():
    return 1 / 0

def no_module():
    return 3
"""


@pytest.fixture
def spec_with(tmp_path, monkeypatch, small):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "MyNet.py").write_text(MY_NET)
    (tmp_path / "my_parts.py").write_text("def activation(x):\n    return x.tanh()\n")
    rng = np.random.default_rng(0)
    for domain in "abc":
        for name, colour in {"blue": (40, 90, 200), "red": (200, 90, 40)}.items():
            (folder := tmp_path / "images" / domain / name).mkdir(parents=True)
            for i in range(5):
                pixels = rng.normal(colour, 9, (8, 8, 3)).astype(np.uint8)
                Image.fromarray(pixels).save(folder / f"{i}.png")

    def make(backbone, frozen=True, **model):
        return small(
            dataset="images",
            model={"backbone": backbone, "frozen": frozen, **model},
            algorithms=["erm"],
            search__trials=1,
            space={"lr": 0.02, "batch_size": 4},
            train__precision="fp32",
        )

    return make


@pytest.mark.parametrize("frozen", [True, False])
def test_the_users_function_trains_and_must_be_given_again(spec_with, run_here, cli, frozen):
    spec = spec_with("MyNet:build", frozen, image_size=16)
    assert [trial.status for trial in run_here(spec, "run")] == ["finished"]
    checkpoint = casn.best_config("run").checkpoint
    with pytest.raises(InputError, match=r"your own backbone .*MyNet.py:build. Give the function"):
        casn.load_model(checkpoint)
    done = cli("predict", checkpoint, "images/c", "--backbone", "MyNet:build")
    labels = [line.split(",")[1] for line in done.out.splitlines()[1:]]
    assert (done.status, done.err, labels) == (0, "", ["blue"] * 5 + ["red"] * 5)
    other = cli("predict", checkpoint, "images/c", "--backbone", "MyNet.py:build_too")
    assert "not written or named as" in other.err


def test_the_users_source_and_its_neighbours_are_in_the_identity(spec_with, tmp_path):
    spec = spec_with("MyNet:build")
    first = load_network(spec).identity
    assert load_network(spec).identity == first
    assert backbone_files(spec).keys() == {"MyNet.py", "my_parts.py"}
    assert (
        load_network(spec_with("MyNet:build_too")).identity["architecture"] != first["architecture"]
    )
    (tmp_path / "my_parts.py").write_text("def activation(x):\n    return x.relu()\n")
    assert load_network(spec).identity["architecture"] != first["architecture"]


@pytest.mark.slow
def test_the_users_network_reaches_a_worker_without_its_files(spec_with, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    try:
        import MyNet  # noqa: F401  # As the script that starts a sweep may have done.

        backbone = load_network(spec_with("MyNet:build")).frozen
        parcel = cloudpickle.dumps(backbone)
    finally:
        del sys.modules["MyNet"], sys.modules["my_parts"]
    work = "import pickle, sys, torch; net = pickle.load(sys.stdin.buffer)\n"
    work += "print(net(torch.ones(1, 3, 8, 8)).sum().item())"
    done = subprocess.run([sys.executable, "-c", work], input=parcel, capture_output=True, cwd="/")
    assert done.returncode == 0, done.stderr
    assert float(done.stdout) == pytest.approx(backbone(torch.ones(1, 3, 8, 8)).sum().item())


@pytest.mark.parametrize("frozen", [True, False])
def test_a_weights_file_is_needed_again_only_if_frozen(spec_with, run_here, tmp_path, frozen):
    file = tmp_path / "weights.safetensors"
    safetensors.torch.save_file(timm.create_model("test_resnet").state_dict(), file)
    run_here(spec_with("timm:test_resnet", frozen, weights=file.name, image_size=32), "run")
    checkpoint = casn.best_config("run").checkpoint
    before = casn.load_model(checkpoint).probabilities("images/c")
    moved = file.rename("moved.safetensors")
    if frozen:
        with pytest.raises(InputError, match=r"needs the weights .*, which is no file"):
            casn.load_model(checkpoint)
    model = casn.load_model(checkpoint, backbone=moved if frozen else None)
    assert model.input_shape == (3, 32, 32)
    assert model.probabilities("images/c").equals(before)


class FirstToken(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, pixels):
        return self.model(pixels).last_hidden_state[:, 0]


def test_what_began_with_wrong_pixels_and_pooling_keeps_them(
    spec_with, run_here, tmp_path, monkeypatch
):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "patch_size": 56}
    network = transformers.IJepaModel(transformers.IJepaConfig(**sizes, num_hidden_layers=1))
    network.save_pretrained("net")
    transformers.MobileViTImageProcessor().save_pretrained("net")
    spec, wrong = spec_with("hf:./net"), Backbone(FirstToken(network), [0.0], [1.0]).eval()
    released = {
        "name": spec.model.backbone,
        "weights": wrong.fingerprint(),
        "architecture": digest((tmp_path / "net/config.json").read_text()),
        "image_size": 224,
        "preprocessing": PREPROCESSING,
    }
    with monkeypatch.context() as patch:
        patch.setattr("tune.spec.model.load_network", lambda *_: Network(released, frozen=wrong))
        run_here(spec, "old")

    torch.manual_seed(0)
    head = torch.nn.Linear(8, 2)
    tensors = {"standardise.mean": torch.zeros(8), "standardise.std": torch.ones(8)}
    tensors |= head.state_dict(prefix="classifier.")
    header = {"format": 1, "row": "logistic", "hparams": {}, "classes": ["x", "y"], "seed": 0}
    header |= {"backbone": released, "precision": "fp32", "train_domains": ["a"], "step": 0}
    safetensors.torch.save_file(tensors, "old.safetensors", {"casn": json.dumps(header)})
    model = casn.load_model("old.safetensors")
    pixels = model.preprocess("images/c")
    assert_close(model(pixels), head(wrong.of_pixels(pixels)))

    run_here(spec, "new")
    model, right = casn.load_model(casn.best_config("new").checkpoint), load_network(spec).frozen
    assert_close(model(pixels), model.members[0].predict(right.of_pixels(pixels)))
    assert not torch.allclose(right.of_pixels(pixels), wrong.of_pixels(pixels))

    with pytest.raises(casn.InputError, match=r"pixels.*--redo erm"):
        run_here(casn.load_spec(spec, {"seeds": [0, 1]}), tmp_path / "old")


@pytest.mark.parametrize(
    ("backbone", "options", "message"),
    [
        ("timm:./MyNet.py", {}, r"is a file.*\{backbone: timm:resnet50, weights: .*MyNet.py\}"),
        ("timm:resnet18", {"weights": "gone.pt"}, "gone.pt is not a file"),
        ("hf:facebook/dinov2-small", {"weights": "MyNet.py"}, "beside the model's config.json"),
        ("convnet", {"frozen": None, "image_size": 10**6}, "over the limit of 2048"),
        ("tim:resnet18", {}, "there is no tim.py .* begins with hf:, timm: or torchvision:"),
        ("MyNet:biuld", {}, "has no function called biuld. Did you mean build"),
        ("MyNet:broken", {}, "division by zero.* at MyNet.py, line 16"),
        ("MyNet:no_module", {}, "Return a torch.nn.Module"),
        ("MyNet:build", {"image_size": 2}, "does not take RGB images of 2 × 2"),
    ],
)
def test_a_wrong_model_is_refused_with_its_fix(spec_with, backbone, options, message):
    def load(spec):
        open_data(spec)
        load_network(spec)

    with pytest.raises(InputError, match=message):
        load(spec_with(backbone, **options))
