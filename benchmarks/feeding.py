"""The host's work for each training image, under `batched` and under `per-image` augmentation.

    python benchmarks/feeding.py [--only memory|host|training] [--shape 227 227] [--repeats 5]

memory: the peak after reading some images, with a cold cache and a warm one, and after ten times
as many. host: images for each CPU-second, over all threads, with a warm cache. training: a
ResNet-18 step on the CPU, with its batch.

"Left to the device" stands in for a GPU in two ways. Its batches reuse their memory, as torch does
with pinned memory. The device's operations run on images of one pixel, so issuing them counts and
their arithmetic does not. A driver adds work that this cannot show: gpu.py measures a real GPU.
"""

import io
import itertools
import os
import resource
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image
from timing import arguments, hardware, positive, print_table, ratio, spread, take_turns

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from casn.algorithms.erm import ERM
from casn.data.dataset import ImageFolder
from casn.data.images.batched import Draws, augment_batch
from casn.data.images.decode import content_digest
from casn.data.loaders import CachedLoader, FileLoader, Loader
from casn.models.backbones import IMAGE_SIZE, Backbone, BackboneFactory
from casn.models.device import native_precision
from casn.models.network import Network
from casn.training import TrainerConfig
from casn.training.trainer import Trainer

CPU = torch.device("cpu")
DOMAINS, CLASSES, BATCH = ("a", "b", "c", "d"), 7, 96


@contextmanager
def photographs(count: int, shape: tuple[int, int]) -> Iterator[ImageFolder]:
    """JPEG files of coloured blurs, with an empty cache of their own."""
    rng, digests = np.random.default_rng(0), []
    with tempfile.TemporaryDirectory() as place, patch.dict(os.environ, CASN_CACHE=place):
        files = tuple(Path(place, f"{i}.jpg") for i in range(count))
        for path in files:
            blur = Image.fromarray(rng.integers(256, size=(24, 24, 3), dtype=np.uint8))
            blur.resize(shape, Image.Resampling.BILINEAR).save(content := io.BytesIO(), "JPEG")
            path.write_bytes(content.getvalue())
            digests.append(content_digest(content.getvalue()))
        yield ImageFolder(
            name="photographs",
            domains=DOMAINS,
            classes=tuple(map(str, range(CLASSES))),
            y=rng.integers(CLASSES, size=count),
            domain=np.arange(count) % len(DOMAINS),
            files=files,
            digests=tuple(digests),
        )


def fine_tuner(
    data: ImageFolder, model: str, batch: int, batched: bool, device: torch.device
) -> Trainer:
    """ERM on three domains, from random weights, for as many steps as are taken."""
    import timm

    network = timm.create_model(model, num_classes=0)
    config = TrainerConfig(
        algorithm=ERM,
        hparams={"lr": 5e-5, "weight_decay": 0.0, "dropout": 0.0, "batch_size": batch},
        seed=0,
        steps=10**6,
        eval_every=10**6,
        network=Network(
            trainable=BackboneFactory.pretrained(Backbone(network, [0.5] * 3, [0.25] * 3))
        ),
        precision=native_precision(device),
        batched_augmentation=batched,
    )
    return Trainer(data, data.splits(DOMAINS[:-1], DOMAINS[-1:], 0), config, device)


def read(loader: Loader, images: int, count: int) -> float:
    """Augment about `count` of the first `images`, in a cycle. Gives images for each CPU-second."""

    def on_one_pixel(canvases: torch.Tensor, draws: Draws, _: int, moved: Any) -> torch.Tensor:
        draws = replace(
            draws, corner=np.zeros_like(draws.corner), extent=np.ones_like(draws.extent)
        )
        return augment_batch(canvases, draws, 1, moved)

    starts = range(0, count, BATCH)
    requests = (((start + np.arange(BATCH)) % images, start) for start in starts)
    with patch("casn.data.loaders.augment_batch", on_one_pixel):
        began = time.process_time()
        return sum(len(y) for _, y in loader.load(requests)) / (time.process_time() - began)


class ForAGpu(CachedLoader):
    def __init__(self, data: ImageFolder) -> None:
        super().__init__(data, IMAGE_SIZE, CPU)
        self.whole_batches = True
        self.buffers: deque[torch.Tensor] = deque()

    def _empty(self, *shape: int) -> torch.Tensor:
        self.buffers.append(
            self.buffers.popleft() if len(self.buffers) == 3 else super()._empty(*shape)
        )
        return self.buffers[-1]


def memory(data: ImageFolder) -> None:
    peaks = {}
    for images in len(data.y) // 10, len(data.y):
        read(ForAGpu(data), images, 2 * len(data.y))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        peaks[images] = peak * (1 if sys.platform == "darwin" else 1024) / 1e6
    print_table(
        ("Images", "Peak memory", "Against the fewer"),
        [(n, f"{mb:,.0f} MB", f"{mb / min(peaks.values()):.2f}×") for n, mb in peaks.items()],
    )


def host(data: ImageFolder, repeats: int) -> None:
    images = len(data.y)
    old, new = FileLoader(data, IMAGE_SIZE, CPU), CachedLoader(data, IMAGE_SIZE, CPU)
    gpus = ForAGpu(data)
    sides = {
        "per-image": lambda: read(old, images, 2 * BATCH),
        "batched, on the CPU": lambda: read(new, images, 2 * BATCH),
        "batched, left to the device": lambda: read(gpus, images, max(images, 4000)),
    }
    take_turns(sides, 1)
    rates = take_turns(sides, repeats)
    print_table(
        ("Augmentation", "Images for each CPU-second", "Against per-image"),
        [(name, spread(rate), ratio(rate, rates["per-image"])) for name, rate in rates.items()],
    )


def training(data: ImageFolder, batch: int, repeats: int) -> None:
    def stepper(batched: bool) -> Callable[[], float]:
        trainer = fine_tuner(data, "resnet18", batch, batched, CPU)
        batches, numbers = trainer.batches(), itertools.count()

        def step() -> float:
            began = time.process_time()
            trainer.algorithm.update(*next(batches), next(numbers))
            return time.process_time() - began

        return step

    read(ForAGpu(data), len(data.y), len(data.y))
    sides = {"per-image": stepper(False), "batched": stepper(True)}
    take_turns(sides, 2)
    times = take_turns(sides, repeats)
    print_table(
        (f"ResNet-18, 3 × {batch}", "CPU time of a step", "Against per-image"),
        [(name, spread(s, " s"), ratio(s, times["per-image"])) for name, s in times.items()],
    )


def main() -> None:
    parser = arguments(__doc__, repeats=5)
    parser.add_argument("--only", choices=("memory", "host", "training"))
    parser.add_argument("--images", type=positive, default=2000)
    parser.add_argument("--shape", type=positive, nargs=2, default=(227, 227), help="as in PACS")
    parser.add_argument("--batch", type=positive, default=4, help="per domain, for ResNet-18")
    options = parser.parse_args()
    if options.images < 40:
        parser.error("--images must be at least 40, so that each domain can be split.")
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # As the trainer does.
    print(hardware())
    with photographs(options.images, tuple(options.shape)) as data:
        if options.only in (None, "memory"):  # First, as a peak never falls.
            memory(data)
        if options.only in (None, "host"):
            host(data, options.repeats)
        if options.only in (None, "training"):
            training(data, options.batch, options.repeats)


if __name__ == "__main__":
    main()
