from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import casn
from casn.algorithms.registry import NETWORKS
from casn.data import loaders as batches
from casn.data.dataset import ImageArray
from casn.data.images.augment import augment, crop_box
from casn.data.images.decode import ImageSource, open_image
from casn.data.open import open_dataset
from casn.models.backbones import Backbone, BackboneFactory
from casn.models.convnets import SMALL_NETWORKS
from casn.models.winograd import WinogradConv2d
from casn.training.state import pack, unpack

CUDA = pytest.param(
    "cuda",
    marks=[pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")],
)


def reloaded(trainer, name, path):
    """Through a checkpoint that names its small network."""
    stored = trainer.checkpoint(0)
    header = replace(stored.header, backbone={"name": name})
    path.write_bytes(replace(stored, header=header).to_bytes())
    return casn.load_model(path)


@pytest.fixture
def folder(write_images, tmp_path):
    paths = [f"{d}/{c}/{i}.png" for d in "abc" for c in ("cat", "dog") for i in range(5)]
    return open_dataset(str(write_images(tmp_path, paths)))


@pytest.fixture
def pretrained():
    torch.manual_seed(0)
    network = nn.Sequential(
        nn.Conv2d(3, 6, 4, 4), nn.BatchNorm2d(6), nn.ReLU(), nn.AdaptiveAvgPool2d(1)
    )
    network[1].running_mean.fill_(0.25)
    return Backbone(network, [0.5] * 3, [0.2] * 3).eval()


@pytest.fixture
def factory(pretrained):
    return replace(BackboneFactory.pretrained(pretrained), image_size=16)


@pytest.fixture
def stripes():
    """Small images whose class is the direction of their stripes."""
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=150)
    x = rng.integers(100, size=(150, 2, 28, 28), dtype=np.uint8)
    x[y == 0, :, ::3] += 150
    x[y == 1, :, :, ::3] += 150
    domain = np.arange(150) // 50
    return ImageArray(name="s", domains=tuple("abc"), classes=("h", "v"), x=x, y=y, domain=domain)


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("row", NETWORKS)
def test_every_row_trains_a_copy_of_the_backbone_with_frozen_batch_norm(
    make_trainer, folder, pretrained, factory, row, precision, device
):
    start = {name: value.clone() for name, value in pretrained.network.state_dict().items()}
    trainer = make_trainer(
        row, folder, steps=3, backbone=factory, precision=precision, device=device, batch_size=4
    )
    list(trainer.train())
    trained = trainer.algorithm.backbone.network.pretrained.network.state_dict()
    moved = {name for name in start if not torch.equal(trained[name].cpu(), start[name])}
    assert moved == {"0.weight", "0.bias", "1.weight", "1.bias"}
    assert all(torch.equal(v, start[name]) for name, v in pretrained.network.state_dict().items())
    assert trainer.algorithm.classifier.in_features == (64 if "casn" in row else 6)


@pytest.mark.parametrize(
    ("precision", "inside"), [("fp32", torch.float32), ("bf16", torch.bfloat16)]
)
def test_mixed_precision_ends_with_the_backbone(make_trainer, folder, factory, precision, inside):
    trainer = make_trainer("coral", folder, backbone=factory, precision=precision)
    seen = []
    convolution = trainer.algorithm.backbone.network.pretrained.network[0]
    convolution.register_forward_hook(lambda _, inputs, output: seen.append(output))
    losses = trainer.algorithm.update(*next(trainer.batches()), 0)
    assert seen[0].dtype == inside
    assert seen[0].is_contiguous(memory_format=torch.channels_last)
    assert {loss.dtype for loss in losses.values()} == {torch.float32}


def test_a_channels_last_step_is_the_same_step(make_trainer, folder, factory, monkeypatch):
    def weights():
        trainer = make_trainer("erm", folder, steps=2, backbone=factory)
        list(trainer.train())
        return trainer.algorithm.state_dict()

    fast = weights()
    monkeypatch.setattr("casn.models.featurizer.gains_from_channels_last", lambda *_: False)
    torch.testing.assert_close(fast, weights(), atol=1e-4, rtol=0)


@pytest.mark.parametrize("augment_validation", [False, True])
def test_only_training_images_are_augmented_unless_asked(
    make_trainer, folder, factory, monkeypatch, augment_validation
):
    calls = []
    monkeypatch.setattr(batches, "augment", lambda *args: calls.append(1) or augment(*args))
    settings = {"steps": 3, "batch_size": 4, "augment_validation": augment_validation}
    list(make_trainer("erm", folder, backbone=factory, **settings).train())
    # Three steps of 2 × 4 images, and two evaluations of 2 × 2 validation images.
    assert len(calls) == 24 + 8 * augment_validation


def test_threads_change_no_batch_and_only_two_batches_are_read_ahead(
    make_trainer, folder, factory, monkeypatch
):
    def first_batch(threads, seed=0):
        monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
        trainer = make_trainer("erm", folder, steps=1000, seed=seed, backbone=factory)
        return next(trainer.batches())[0]

    calls = []
    monkeypatch.setattr(batches, "augment", lambda *args: calls.append(1) or augment(*args))
    alone = first_batch(1)
    assert 16 <= len(calls) <= 32
    assert torch.equal(first_batch(4), alone)
    assert not torch.equal(first_batch(1, seed=1), alone)


@pytest.mark.parametrize(("room", "decoded"), [(0, 90), (10, 70), (30, 30)])
def test_plain_images_are_decoded_once_as_far_as_there_is_room(folder, monkeypatch, room, decoded):
    calls = []
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    monkeypatch.setattr(batches, "KEPT_BYTES", room * 3 * 8 * 8)
    load = ImageSource.load
    inputs, rows = batches.FileLoader(folder, 8, torch.device("cpu")), np.arange(30)
    images = [open_image(file).resize((8, 8), Image.Resampling.BILINEAR) for file in folder.files]
    expected = torch.from_numpy(np.stack(images).transpose(0, 3, 1, 2)) / 255
    monkeypatch.setattr(ImageSource, "load", lambda *args: calls.append(1) or load(*args))
    for _ in range(3):
        ((x, _),) = inputs.load([(rows, None)])
        assert torch.equal(x, expected)
        x.zero_()  # An algorithm may change its batch.
    assert len(calls) == decoded
    ((augmented, _),) = inputs.load([(rows, 0)])
    assert not (augmented == expected).flatten(1).all(1).any()


@pytest.mark.parametrize("row", ["erm", "mldg"])
def test_a_run_with_winograd_resumes_exactly_and_its_checkpoint_predicts_the_same(
    make_trainer, stripes, monkeypatch, tmp_path, row
):
    def build(channels):
        layers = nn.Conv2d(channels, 64, 2, 2), nn.Conv2d(64, 64, 3, padding=1), nn.BatchNorm2d(64)
        return nn.Sequential(*layers, nn.ReLU(True), nn.AdaptiveAvgPool2d(1), nn.Flatten())

    def start(winograd):
        monkeypatch.setattr("casn.models.featurizer.gains_from_winograd", lambda *_: winograd)
        return make_trainer(row, stripes, steps=3, backbone=BackboneFactory.named("convnet"))

    monkeypatch.setitem(SMALL_NETWORKS, "convnet", build)
    whole = start(winograd=True)
    assert type(whole.algorithm.backbone.network[1]) is WinogradConv2d
    *_, last = whole.train(lambda: (tmp_path / "snapshot").write_bytes(pack(whole.state())))
    resumed = start(winograd=True)
    resumed.restore(unpack(tmp_path / "snapshot"))
    assert list(resumed.train()) == [last]
    weights = whole.algorithm.state_dict()
    torch.testing.assert_close(resumed.algorithm.state_dict(), weights, atol=0, rtol=0)

    direct = start(winograd=False)
    assert list(direct.train())[-1].metrics == pytest.approx(last.metrics, rel=1e-3)
    x = torch.from_numpy(stripes.x[:16]) / 255
    loaded = reloaded(whole, "convnet", tmp_path / "model")
    torch.testing.assert_close(loaded(x), whole.algorithm.eval().predict(x))


def test_crops_have_domainbeds_areas_and_shapes():
    rng = np.random.default_rng(0)
    left, top, right, bottom = np.array([crop_box(400, 400, rng) for _ in range(1000)]).T
    assert min(left.min(), top.min()) == 0
    assert max(right.max(), bottom.max()) == 400
    area, aspect = (right - left) * (bottom - top) / 400**2, (right - left) / (bottom - top)
    assert (area.min(), area.max()) == pytest.approx((0.7, 1), abs=0.015)
    assert (aspect.min(), aspect.max()) == pytest.approx((3 / 4, 4 / 3), abs=0.02)
    assert crop_box(900, 30, rng) == (430, 0, 470, 30)


def test_half_the_images_are_flipped_and_a_tenth_are_grey():
    pixels = np.zeros((16, 16, 3), np.uint8)
    pixels[:, :8] = 200, 60, 60
    rng = np.random.default_rng(0)
    images = np.array([augment(Image.fromarray(pixels), 8, rng) for _ in range(600)], dtype=int)
    flipped = images[..., 0].sum((1, 2)) < images[..., -1].sum((1, 2))
    assert flipped.mean() == pytest.approx(0.5, abs=0.06)
    assert (np.ptp(images, axis=1) == 0).all((1, 2)).mean() == pytest.approx(0.1, abs=0.04)
    # A hue of ±0.3 turns red nearly into green or blue.
    assert set(images.sum((2, 3)).argmax(1)) == {0, 1, 2}


@pytest.mark.parametrize("row", ["erm", "casn-irm"])
def test_a_small_network_learns_and_its_checkpoint_predicts_the_same(
    make_trainer, stripes, tmp_path, row
):
    trainer = make_trainer(row, stripes, steps=30, backbone=BackboneFactory.named("convnet-tiny"))
    *_, last = trainer.train()
    assert last.scores["in"]["c"]["accuracy"] > 0.9
    model = reloaded(trainer, "convnet-tiny", tmp_path / "model")
    x = torch.from_numpy(stripes.x) / 255
    torch.testing.assert_close(model(x), trainer.algorithm.eval().predict(x))
    assert model.input_shape == (2, 28, 28)


def test_the_convnet_has_domainbeds_size():
    network = BackboneFactory.named("convnet").build(2)
    convolutions = 9 * (2 * 64 + 64 * 128 + 2 * 128 * 128)
    assert sum(p.numel() for p in network.parameters()) == convolutions + 3 * (64 + 3 * 128)
    assert network(torch.zeros(5, 2, 28, 28)).shape == (5, 128)


@pytest.mark.parametrize("row", NETWORKS)
def test_only_the_head_trains_while_probing(make_trainer, folder, factory, row):
    settings = {"steps": 4, "eval_every": 1, "batch_size": 2, "weight_decay": 0.1}
    trainer = make_trainer(row, folder, backbone=factory, probe_steps=2, **settings)
    parts = trainer.algorithm.backbone, trainer.algorithm.classifier

    def weights():
        return [torch.cat([one.detach().flatten() for one in part.parameters()]) for part in parts]

    start = weights()
    moved = [
        [not a.equal(b) for a, b in zip(weights(), start, strict=True)] for _ in trainer.train()
    ]
    assert (moved[1], moved[3]) == ([False, True], [True, True])


def test_probing_resumes_and_leaves_frozen_what_was(make_trainer, check_resumes, folder):
    def build(channels):
        convolution = nn.Conv2d(channels, 4, 8)
        convolution.bias.requires_grad_(False)
        return nn.Sequential(convolution, nn.Flatten())

    def make():
        settings = {"steps": 5, "batch_size": 2, "probe_steps": 2, "averaging": "sma"}
        return make_trainer(
            "erm", folder, backbone=BackboneFactory(build=build, image_size=8), **settings
        )

    check_resumes(make)
    list((trainer := make()).train())
    assert [one.requires_grad for one in trainer.algorithm.backbone.parameters()] == [True, False]
