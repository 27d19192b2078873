"""Ten times the images, and ten times a table's lines, against the usual size.

    python benchmarks/scaling.py [--images 200] [--lines 10000] [--only WORK] [--repeats 3]

The data is generated. Each run has a process of its own and an empty cache. Its clock starts after
the imports, which would hide the growth; its peak memory is that of the whole process.

| Work | What it does |
| --- | --- |
| check | `casn data check` on JPEG files of 224 × 224 pixels |
| features | Opens those, and fills and reads the feature cache |
| fine-tuning | Opens those, and trains ERM for one pass over them, with two evaluations |
| csv, parquet | `casn data check` on a table of 64 features |

The backbone is one convolution, so that the handling of the data is what is measured.
"""

import json
import os
import sys
import tempfile
import time
from argparse import SUPPRESS
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from timing import (
    arguments,
    hardware,
    positive,
    print_table,
    ratio,
    run_process,
    spread,
    take_turns,
)

if TYPE_CHECKING:
    from casn.models.backbones import Backbone

DOMAINS, CLASSES, WIDTH, BATCH = 4, 2, 64, 8
TABLES = ("csv", "parquet")
Work = Callable[[str], float | None]
"""Takes a data set, and gives its held-out accuracy if it trains."""

# Libraries are imported in the child processes alone, whose peak memory starts at their parent's.


def write_images(root: Path, count: int) -> None:
    """Smooth noise, which is brighter in the second class."""
    import numpy as np
    from PIL import Image

    rng = np.random.default_rng(0)
    for i in range(count):
        label = i // DOMAINS % CLASSES
        file = root / f"domain{i % DOMAINS}" / f"class{label}" / f"{i}.jpg"
        file.parent.mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(128, size=(14, 14, 3), dtype=np.uint8) + 127 * label
        Image.fromarray(pixels).resize((224, 224), Image.Resampling.BILINEAR).save(file)


def write_table(file: Path, count: int) -> None:
    import numpy as np
    import pyarrow as pa
    from pyarrow import csv, parquet

    x, lines = np.random.default_rng(0).standard_normal((WIDTH, count), "f"), np.arange(count)
    columns = {"domain": lines % DOMAINS, "label": lines // DOMAINS % CLASSES}
    table = pa.table(columns | {f"x{i}": column for i, column in enumerate(x)})
    (csv.write_csv if file.suffix == ".csv" else parquet.write_table)(table, file)


def backbone() -> "Backbone":
    import torch
    from torch import nn

    from casn.models.backbones import Backbone

    torch.manual_seed(0)
    torch.set_num_threads(1)  # As for a trial.
    network = nn.Sequential(nn.Conv2d(3, WIDTH, 8, 8), nn.ReLU(), nn.AdaptiveAvgPool2d(1))
    return Backbone(network, [0.5] * 3, [0.25] * 3).eval()


def checking(table: bool) -> Work:
    from casn.data.check import check_dataset
    from casn.data.options import DataOptions

    if table:
        import casn.data.tables  # noqa: F401

    def work(source: str) -> None:
        check_dataset(source, DataOptions()).findings.deliver()

    return work


def embedding() -> Work:
    from casn.data.images.feature_cache import FeatureCache, describe_backbone, embed
    from casn.data.open import open_dataset

    network = backbone()

    def work(source: str) -> None:
        cache = FeatureCache(open_dataset(source), describe_backbone("cheap", network), "fp32")
        for shard in cache.missing():
            cache.store(shard, embed(network, shard.files, "fp32"))
        cache.table()

    return work


def fine_tuning() -> Work:
    import torch
    import torchvision.transforms.v2  # noqa: F401

    from casn.algorithms.erm import ERM
    from casn.data.open import open_dataset
    from casn.data.splits import make_splits
    from casn.models.backbones import BackboneFactory
    from casn.models.network import Network
    from casn.training import TrainerConfig
    from casn.training.trainer import Trainer

    factory = BackboneFactory.pretrained(backbone())

    def work(source: str) -> float:
        data = open_dataset(source)
        steps = max(2, round(0.8 * len(data.y) / DOMAINS / BATCH))  # An *in* split has 80%.
        config = TrainerConfig(
            algorithm=ERM,
            hparams={"lr": 1e-3, "weight_decay": 0.0, "dropout": 0.0, "batch_size": BATCH},
            seed=0,
            steps=steps,
            eval_every=steps,
            network=Network(trainable=factory),
            batched_augmentation=True,
        )
        splits = make_splits(data.domain, data.domains, data.domains[1:], data.domains[:1], 0)
        *_, last = Trainer(data, splits, config, torch.device("cpu")).train()
        return last.scores["in"][data.domains[0]]["accuracy"]

    return work


WORKS: dict[str, Callable[[], Work]] = {
    "check": partial(checking, table=False),
    "features": embedding,
    "fine-tuning": fine_tuning,
    **dict.fromkeys(TABLES, partial(checking, table=True)),
}


def child(task: str, path: str, count: str = "") -> None:
    if task == "write":
        (write_table if Path(path).suffix else write_images)(Path(path), int(count))
        return
    work = WORKS[task]()
    began = time.perf_counter()
    accuracy = work(path)
    print(json.dumps({"seconds": time.perf_counter() - began, "accuracy": accuracy}))


def measure(work: str, path: Path) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as cache:
        command = sys.executable, __file__, "--child", work, path
        process = run_process(command, env=os.environ | {"CASN_CACHE": cache})
    return json.loads(process.stdout) | {"memory": process.peak_mb}


def compare(work: str, size: int, folder: Path, repeats: int) -> list[tuple[str, ...]]:
    sides = {}
    for count in (size, 10 * size):
        path = folder / (f"{count}.{work}" if work in TABLES else str(count))
        if not path.exists():
            run_process((sys.executable, __file__, "--child", "write", path, count))
        sides[str(count)] = partial(measure, work, path)
    runs = take_turns(sides, repeats).values()
    title, lines = f"{work}, {size:,} {'lines' if work in TABLES else 'images'}", []
    for name, key, unit in (("time", "seconds", " s"), ("peak memory", "memory", " MB")):
        usual, large = ([run[key] for run in side] for side in runs)
        lines.append((title, name, spread(usual, unit), spread(large, unit), ratio(large, usual)))
    if work == "fine-tuning":
        scores = (spread([100 * run["accuracy"] for run in side], "%") for side in runs)
        lines.append((title, "held-out accuracy", *scores, ""))
    return lines


def main() -> None:
    parser = arguments(__doc__, repeats=3)
    parser.add_argument("--images", type=positive, default=200, help="the usual size")
    parser.add_argument("--lines", type=positive, default=10_000, help="the usual size")
    parser.add_argument("--only", choices=WORKS, action="append")
    parser.add_argument("--child", nargs="+", help=SUPPRESS)
    options = parser.parse_args()
    if options.child:
        child(*options.child)
        return
    print(hardware())
    lines = []
    with tempfile.TemporaryDirectory() as folder:
        for work in options.only or WORKS:
            size = options.lines if work in TABLES else options.images
            lines += compare(work, size, Path(folder), options.repeats)
    print_table(("Work", "", "Usual size", "Ten times that", "Ratio"), lines)


if __name__ == "__main__":
    main()
