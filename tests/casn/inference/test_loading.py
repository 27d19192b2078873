import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch

import casn
from casn.data.images.decode import ImageSource
from casn.data.images.feature_cache import embed
from casn.inference.checkpoint import read_checkpoint
from casn.models.backbones import load_backbone
from tune.search.plan import open_data

LABEL_ALL = """
import casn, json, sys
answers = {kind: list(casn.load_model(checkpoint, precision=precision).predict(data)["label"])
           for kind, (checkpoint, precision, data) in json.load(sys.stdin).items()}
print(json.dumps([answers, sorted({"ray", "mlflow", "optuna", "tune"} & sys.modules.keys())]))
"""


def rewritten(checkpoint, path, **changes):
    stored = read_checkpoint(checkpoint)
    path.write_bytes(replace(stored, header=replace(stored.header, **changes)).to_bytes())
    return path


def test_in_a_new_process_each_winner_has_exactly_the_tables_accuracy(swept):
    jobs = {
        kind: (str(one.best.checkpoint), one.spec.train.precision, one.spec.dataset)
        for kind, one in swept.items()
    }
    done = subprocess.run(
        [sys.executable, "-c", LABEL_ALL], input=json.dumps(jobs), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    answers, loaded = json.loads(done.stdout)
    assert loaded == []
    for kind, one in swept.items():
        data = open_data(one.spec)
        right = np.array(answers[kind], str) == np.array(data.classes)[data.y]
        rows = data.splits("ab", "c", seed=0)
        table = casn.load_results(one.folder).table()
        row = "casn-irm" if one.best.algorithm == "casn" else "erm"
        assert 100 * right[rows.test["c"]].mean() == table.loc[row, "c"], kind
        assert np.mean([right[rows.validation[d]].mean() for d in "ab"]) == one.best.val_accuracy, (
            kind
        )
        assert len(set(answers[kind])) > 1, f"{kind} would pass with any input"


def test_a_frozen_backbone_gives_the_features_of_training_bit_for_bit(swept, models):
    one, model = swept["frozen"], models["frozen"]
    data = open_data(one.spec)
    files, sources = data.files[:8], [ImageSource.of(data, row) for row in range(8)]
    features = embed(load_backbone(one.spec.model.backbone), sources, one.spec.train.precision)
    expected = model.members[0].predict(torch.from_numpy(features))
    assert torch.equal(model(model.preprocess(files)), expected)
    assert (model.classes, model.input_shape) == (("cat", "dog"), (3, 224, 224))
    assert not any(module.training for module in model.modules())


@pytest.mark.parametrize("kind", ["frozen", "tuned"])
def test_a_backbone_that_has_moved_can_be_named(swept, models, workshop, tmp_path, kind):
    best, images = swept[kind].best, workshop / "images" / "c" / "cat"
    identity = models[kind].header.backbone | {"name": f"hf:{tmp_path / 'gone'}"}
    checkpoint = rewritten(best.checkpoint, tmp_path / "model", backbone=identity)
    with pytest.raises(casn.InputError, match=r"gone, which is no folder\. Give it as `backbone=`"):
        casn.load_model(checkpoint)
    model = casn.load_model(checkpoint, backbone=workshop / "net")
    assert model.predict(images).equals(models[kind].predict(images))


def test_other_frozen_weights_are_refused(swept, workshop, tmp_path):
    net = shutil.copytree(workshop / "net", tmp_path / "net")
    state = {
        k: v.clone() for k, v in safetensors.torch.load_file(net / "model.safetensors").items()
    }
    state["embedder.embedder.convolution.weight"][0, 0, 0, 0] += 1e-3
    safetensors.torch.save_file(state, net / "model.safetensors", metadata={"format": "pt"})
    with pytest.raises(casn.InputError, match="has other weights than"):
        casn.load_model(swept["frozen"].best.checkpoint, backbone=f"hf:{net}")


@pytest.mark.parametrize("kind", ["frozen", "small"])
def test_without_bf16_it_runs_in_fp32_and_says_so(
    swept, workshop, tmp_path, monkeypatch, caplog, kind
):
    checkpoint = rewritten(swept[kind].best.checkpoint, tmp_path / "model", precision="bf16")
    monkeypatch.setattr("casn.inference.loading.native_precision", lambda device: "fp32")
    image = workshop / "images" / "c" / "cat" / "00.png"
    answers = {
        asked: casn.load_model(checkpoint, precision=asked).probabilities(image).iloc[0, 0]
        for asked in ("auto", "fp32", "bf16")
    }
    assert answers["auto"] == answers["fp32"] != answers["bf16"]
    assert caplog.text.count("which this CPU lacks") == 1


def test_loading_leaves_the_callers_generator_alone(swept):
    before = torch.get_rng_state()
    casn.load_model(swept["small"].best.checkpoint)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"row": "os:system"}, {}, "unknown algorithm os:system. If it is yours, give its class"),
        ({"classes": 3}, {}, "is not a CaSN checkpoint"),
        ({"classes": ["one"]}, {}, "does not fit CaSNWithIRM .*size mismatch"),
        ({}, {"algorithm": "mine:VREx"}, "must be your subclass"),
        ({}, {"algorithm": type("Mine", (casn.Algorithm,), {})}, "holds casn-irm, not Mine"),
        ({}, {"backbone": "timm:resnet18"}, "has no pretrained backbone"),
        ({}, {"precision": "fp16"}, "must be auto, fp32 or bf16"),
        ({}, {"device": "gpu"}, "The device gpu cannot be used"),
    ],
)
def test_what_cannot_be_loaded_is_explained(swept, tmp_path, changes, options, message):
    checkpoint = rewritten(swept["table"].best.checkpoint, tmp_path / "model", **changes)
    with pytest.raises(casn.InputError, match=message):
        casn.load_model(checkpoint, **options)


def test_a_best_config_in_place_of_its_checkpoint_is_explained(swept):
    with pytest.raises(casn.InputError, match=r"best\.checkpoint"):
        casn.load_model(casn.best_config(swept["table"].folder))


def test_a_winner_without_a_checkpoint_says_how_to_get_one():
    with pytest.raises(casn.InputError, match=r"no checkpoint to load.*--spec FILE"):
        casn.load_model(None)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize("kind", ["table", "frozen", "small", "tuned"])
def test_a_gpu_agrees_with_the_cpu(swept, kind):
    one = swept[kind]
    cpu, gpu = (
        casn.load_model(one.best.checkpoint, device=device, precision="fp32")
        for device in ("cpu", "cuda")
    )
    data = one.spec.dataset
    np.testing.assert_allclose(gpu.probabilities(data), cpu.probabilities(data), atol=0.02)


@pytest.fixture
def gpu_with_room_for(monkeypatch):
    """The CPU plays a GPU, which runs out of memory in any larger batch."""

    def arrange(batch):
        move, empty, ones = torch.nn.Module.to, torch.empty, torch.ones
        opened = []

        def on_cpu(make):
            def made(*size, device=None, **options):
                opened.append(str(device) == "cuda")
                return make(*size, **options, device=None if str(device) == "cuda" else device)

            return made

        def limit(model, inputs):
            if len(inputs[0]) > batch:
                raise torch.OutOfMemoryError("CUDA out of memory")

        def to(module, *arguments, **options):
            if isinstance(module, casn.Model) and any(opened):
                module.register_forward_pre_hook(limit)
                opened.clear()
            return move(module, *arguments, **options)

        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch, "empty", on_cpu(empty))
        monkeypatch.setattr(torch, "ones", on_cpu(ones))
        monkeypatch.setattr(torch.nn.Module, "to", to)

    return arrange


@pytest.mark.parametrize("kind", ["images", "texts"])
def test_a_gpu_that_holds_the_model_but_no_batch_is_left_for_the_cpu(
    cli, swept, workshop, reviews, gpu_with_room_for, kind
):
    images = swept["frozen"].best.checkpoint, workshop / "images/c"
    words = "predict", *(images if kind == "images" else (reviews.checkpoint, reviews.file))
    expected = cli(*words).out
    gpu_with_room_for(1)
    found, insisting = cli(*words), cli(*words, "--device=cuda")
    assert (found.status, found.out) == (0, expected)
    assert (insisting.status, insisting.out) == (2, "")
    assert all("CUDA out of memory" in one.err for one in (found, insisting))


@pytest.mark.parametrize("kind", ["images", "texts"])
def test_a_gpu_with_room_is_taken(swept, reviews, gpu_with_room_for, kind):
    checkpoint = swept["frozen"].best.checkpoint if kind == "images" else reviews.checkpoint
    gpu_with_room_for(1000)
    model = casn.load_model(checkpoint, device="auto")
    with pytest.raises(torch.OutOfMemoryError):
        model(torch.empty(1).expand(1001, *model.input_shape))
