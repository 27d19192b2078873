"""Check training on a real GPU, and measure how well it is fed.

    python benchmarks/gpu.py [--device cuda|cpu] [--threads 4]

All runs have the settings of a sweep's trials. Each row trains on features, and on images with
drawn domains, in fp32 and, where the device has it, in bf16. Its outputs must agree with the CPU's
in fp32, a run resumed from a snapshot must equal an undisturbed one, and no step may make the host
wait. A wide convolution must be as exact as fp32 allows. Then ResNet-50's images a second stand
beside the same loop on tensors that are already on the device. The exit status is 1 if a check
fails. Speed never decides it.

It needs casn/, torch, torchvision and timm, and no network. `--device cpu` goes through the same
steps at a small size. That tests this command, and says nothing about a GPU.
"""

import itertools
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from feeding import CPU, fine_tuner, photographs
from many_domains import random_table
from timing import arguments, hardware, positive, print_table, ratio, spread, take_turns
from torch import Tensor, nn

from casn.algorithms.hyperparameters import Regime
from casn.algorithms.registry import NETWORKS
from casn.data.dataset import Dataset, ImageFolder
from casn.data.loaders import CachedLoader
from casn.models.backbones import IMAGE_SIZE, BackboneFactory
from casn.models.device import native_precision
from casn.models.network import Network
from casn.training import TrainerConfig
from casn.training.evaluation import Evaluation
from casn.training.process import isolated
from casn.training.state import pack, unpack
from casn.training.trainer import Trainer

STEPS = 8
AGREEMENT = {"fp32": 0.02, "bf16": 0.1}
"""The largest distance between two runs' validation logits, as a share of how far they moved."""
ROUNDING = 3e-5
"""The largest relative error of a convolution. TF32, with its 10 bits, gives about 3e-4."""
PIXELS = 2 / 255
"""The largest mean gap to Pillow's augmentation, which rounds after each operation."""
EARLY = {"lr": 1e-3, "batch_size": 8, "irm_anneal": 2, "ascent_every": 3, "gradient_penalty": 0.1}


def small_network(channels: int) -> nn.Module:
    layers = nn.Conv2d(channels, 8, 4, 4), nn.BatchNorm2d(8), nn.Tanh(), nn.AvgPool2d(2)
    return nn.Sequential(*layers, nn.Flatten())


def trainer_of(
    row: str, data: Dataset, device: torch.device, precision: str, dropout: float = 0.0
) -> Trainer:
    declared = NETWORKS[row]._all_hyperparameters(Regime.FEATURES)
    images = isinstance(data, ImageFolder)
    backbone = BackboneFactory(build=small_network, image_size=16, augment=True)
    config = TrainerConfig(
        algorithm=NETWORKS[row],
        hparams={h.name: EARLY.get(h.name, h.default) for h in declared} | {"dropout": dropout},
        seed=0,
        steps=STEPS,
        eval_every=STEPS,
        network=Network(trainable=backbone if images else None),
        precision=precision,
        batched_augmentation=images,
        domains_per_step=2 if images else None,
    )
    trainer = Trainer(data, data.splits(data.domains[:-1], data.domains[-1:], 0), config, device)
    if images:
        trainer.loader.whole_batches = True  # On the CPU too, so that only the device differs.
    return trainer


def distance(found: Evaluation, first: Evaluation, last: Evaluation) -> float:
    ours, start, end = (
        torch.cat(list(evaluation.logits["validation"].values()))
        for evaluation in (found, first, last)
    )
    return float((ours - end).norm() / (end - start).norm())


def gap_to_the_cpu(make: Callable[..., Trainer], device: torch.device) -> float:
    randn = torch.randn

    def cpus_noise(shape: Any, generator: Any, device: torch.device) -> Tensor:
        """A GPU's generator gives other numbers for the same seed."""
        if generator is None:
            return randn(shape).to(device)
        return randn(shape, generator=generator, device=device)

    with patch("torch.randn", cpus_noise):
        *_, found = make(device).train()
        return distance(found, *make(CPU, precision="fp32").train())


def gap_after_resuming(make: Callable[..., Trainer], device: torch.device) -> float:
    whole, snapshots = make(device, dropout=0.5), []
    expected = list(whole.train(lambda: snapshots.append(pack(whole.state()))))
    resumed = make(device, dropout=0.5)
    with tempfile.TemporaryDirectory() as place:
        Path(place, "snapshot").write_bytes(snapshots[STEPS // 2])
        resumed.restore(unpack(Path(place, "snapshot")))
    return distance(*resumed.train(), *expected)


def waits(trainer: Trainer) -> bool:
    torch.cuda.set_sync_debug_mode("error")
    try:
        for step, (x, y) in enumerate(trainer.batches()):
            trainer.algorithm.update(x, y, step)
    except RuntimeError as error:
        if "synchronizing" not in str(error):
            raise
        return True
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return False


def check_rows(images: ImageFolder, device: torch.device) -> bool:
    kinds = [("features", random_table(4, 50), "fp32")]
    kinds += [
        (f"images, {p}", images, p) for p in dict.fromkeys(["fp32", native_precision(device)])
    ]
    lines = []
    for row, (kind, data, precision) in itertools.product(NETWORKS, kinds):
        make, limit = partial(trainer_of, row, data, precision=precision), AGREEMENT[precision]
        apart, resumed = gap_to_the_cpu(make, device), gap_after_resuming(make, device)
        waited = waits(make(device)) if device.type == "cuda" else None
        verdict = "ok" if apart <= limit and resumed == 0 and not waited else "FAILED"
        shown = {True: "yes", False: "no", None: "not checked"}[waited]
        lines.append((row, kind, f"{apart:.1e} (≤ {limit})", f"{resumed:.1e}", shown, verdict))
    print_table(("Row", "On", "Against the CPU", "Resumed", "Waits", "Verdict"), lines)
    return all(line[-1] == "ok" for line in lines)


def check_rounding(device: torch.device) -> bool:
    """The rows' network is too narrow for the tensor cores, on which TF32 would show."""
    x, weight = torch.randn(8, 64, 28, 28), torch.randn(64, 64, 3, 3)
    found = torch.conv2d(x.to(device), weight.to(device)).cpu()
    expected = torch.conv2d(x.double(), weight.double())
    error = float((found - expected).norm() / expected.norm())
    print(f"\nA convolution in fp32: off by {error:.1e}, {'ok' if error <= ROUNDING else 'FAILED'}")
    return error <= ROUNDING


def check_pixels(data: ImageFolder, device: torch.device) -> bool:
    ours, pillows = CachedLoader(data, IMAGE_SIZE, device), CachedLoader(data, IMAGE_SIZE, CPU)
    ours.whole_batches = True
    requests = [(np.arange(16) + 16 * i, seed) for i, seed in enumerate([0, 1, None])]
    pairs = zip(list(ours.load(requests)), pillows.load(requests), strict=True)
    gaps = [float((found.cpu() - expected).abs().mean()) for (found, _), (expected, _) in pairs]
    passed = all(gap <= PIXELS for gap in gaps)
    print(
        f"\nPixels against Pillow's: {255 * max(gaps):.2f} of 255, {'ok' if passed else 'FAILED'}"
    )
    return passed


def measure_feeding(data: ImageFolder, device: torch.device, options: Namespace) -> None:
    batch, steps = (32, 30) if device.type == "cuda" else (1, 1)
    trainer = fine_tuner(data, "resnet50", batch, True, device)
    per_image = fine_tuner(data, "resnet50", batch, False, device)
    for _ in trainer.loader.load((rows, 0) for rows in np.array_split(np.arange(len(data.y)), 16)):
        pass  # This fills the cache.

    def now() -> float:
        if device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    def rate(batches: Iterator[tuple[Tensor, Tensor]]) -> float:
        began, images = now(), 0
        for step, (x, y) in enumerate(itertools.islice(batches, steps)):
            trainer.algorithm.update(x, y, step)
            images += y.numel()
        return images / (now() - began)

    fed = trainer.batches()
    sides = {
        "already on the device": partial(rate, itertools.repeat(next(fed))),
        "batched": partial(rate, fed),
        "per-image": partial(rate, per_image.batches()),
    }
    take_turns(sides, 1)
    rates = take_turns(sides, options.repeats)
    best = rates["already on the device"]
    print_table(
        (f"ResNet-50, 3 × {batch}, {native_precision(device)}", "Images a second", "Share"),
        [(name, spread(values), ratio(values, best)) for name, values in rates.items()],
    )


def main() -> None:
    parser = arguments(__doc__, repeats=3)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cuda")
    parser.add_argument("--threads", type=positive, default=4, help="the trial's CPUs")
    options = parser.parse_args()
    device, cuda = torch.device(options.device), options.device == "cuda"
    if cuda and not torch.cuda.is_available():
        parser.error("torch finds no GPU. Use --device cpu to try the command without one.")
    torch.set_num_threads(options.threads)
    print(hardware())
    print(f"torch {torch.__version__} on {torch.cuda.get_device_name() if cuda else 'the CPU'}")
    with photographs(1000 if cuda else 64, (227, 227)) as images, isolated(device):
        few = images.take(np.arange(64))
        passed = [check_rows(few, device), check_rounding(device), check_pixels(images, device)]
        measure_feeding(images, device, options)
    sys.exit(0 if all(passed) else "A check failed: see FAILED above.")


if __name__ == "__main__":
    main()
