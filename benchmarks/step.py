"""A CaSN step against an ERM step, on frozen features and with ResNet-18.

    python benchmarks/step.py [--only features|resnet18] [--device cpu|cuda] [--repeats 5]

A step is one `update` on three domains at the default hyperparameters, from step 1,000 on, when
every penalty has set in. Drawing the batch costs all rows the same, and is left out. ξ ascends once
in 500 steps: a round on features includes that, and the few steps with ResNet-18 do not.

It needs casn/, torch and torchvision alone. Inputs and weights are random, so there is no accuracy.
"""

import itertools
import sys
import time
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

import torch
from timing import arguments, hardware, positive, print_table, ratio, spread, take_turns

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from casn.algorithms.hyperparameters import Regime
from casn.algorithms.learner import Task
from casn.algorithms.registry import NETWORKS
from casn.models.backbones import IMAGE_SIZE, Backbone, BackboneFactory
from casn.models.device import native_precision
from casn.models.featurizer import Featurizer
from casn.models.scaling import Scaler

COMPARED = ("erm", "casn-base", "casn-irm", "casn-mmd")
DOMAINS, CLASSES = 3, 7
WIDTH = 384
"""Of DINOv2-small's features."""
FIRST_STEP = 1000


def resnet18(device: torch.device, precision: str) -> Featurizer:
    from torchvision import models

    network = models.resnet18()
    network.fc = torch.nn.Identity()
    factory = BackboneFactory.pretrained(Backbone(network, [0.5] * 3, [0.25] * 3))
    return Featurizer(factory.build(3), (3, IMAGE_SIZE, IMAGE_SIZE), precision, device)


def stepper(
    row: str, frozen: bool, batch: int, steps: int, options: Namespace
) -> Callable[[], float]:
    """A function that takes the row's next steps, and gives the milliseconds for one."""
    torch.manual_seed(0)
    device = options.device
    shape = (WIDTH,) if frozen else (3, IMAGE_SIZE, IMAGE_SIZE)
    # Too many features to learn by heart, which would leave the steps without gradients.
    x = (torch.randn if frozen else torch.rand)(200 if frozen else 1, DOMAINS, batch, *shape)
    y = torch.randint(CLASSES, x.shape[:3])
    batches = itertools.cycle(zip(x.to(device), y.to(device), strict=True))
    declared = NETWORKS[row]._all_hyperparameters(Regime.FEATURES if frozen else Regime.FINE_TUNING)
    backbone = None if frozen else resnet18(device, options.precision)
    scaler = Scaler(WIDTH) if frozen else None
    task = Task(
        input_shape=shape, classes=CLASSES, domains=DOMAINS, scaler=scaler, backbone=backbone
    )
    algorithm = NETWORKS[row](task, {h.name: h.default for h in declared} | {"batch_size": batch})
    algorithm.to(device)
    numbers = itertools.count(FIRST_STEP)

    def now() -> float:
        if device.type == "cuda":
            torch.cuda.synchronize()
        return time.process_time() if options.cpu_time else time.perf_counter()

    def take(count: int = steps) -> float:
        began = now()
        for _ in range(count):
            algorithm.update(*next(batches), next(numbers))
        return 1000 * (now() - began) / count

    take(max(1, steps // 10))  # The first step also builds Adam's state and the kernels.
    return take


def main() -> None:
    parser = arguments(__doc__, repeats=5)
    parser.add_argument("--only", choices=("features", "resnet18"))
    parser.add_argument(
        "--device", choices=("cpu", "cuda"), default="cuda" if torch.cuda.is_available() else "cpu"
    )
    parser.add_argument("--precision", choices=("auto", "fp32", "bf16"), default="auto")
    parser.add_argument("--threads", type=positive, default=1, help="by default 1, as for a trial")
    parser.add_argument("--batch", type=positive, help="per domain; by default 32, or 16 images")
    parser.add_argument("--steps", type=positive, help="in a round")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine without a GPU")
    options = parser.parse_args()
    cuda = options.device == "cuda"
    if cuda and not torch.cuda.is_available():
        parser.error("torch finds no GPU. Use --device cpu.")
    if cuda and options.cpu_time:
        parser.error("--cpu-time would miss the GPU's work. Leave it out, or use --device cpu.")
    options.device = torch.device(options.device)
    if options.precision == "auto":
        options.precision = native_precision(options.device)
    torch.set_num_threads(options.threads)
    torch.set_flush_denormal(True)  # As the trainer does.
    print(hardware())
    print(
        f"torch {torch.__version__} on {torch.cuda.get_device_name() if cuda else 'the CPU'}, "
        f"threads: {options.threads}, {'CPU' if options.cpu_time else 'wall-clock'} time"
    )
    for work, batch, steps in (("features", 32, 500), ("resnet18", 16, 50 if cuda else 1)):
        if options.only not in (None, work):
            continue
        frozen, batch, steps = work == "features", options.batch or batch, options.steps or steps
        sides = {row: stepper(row, frozen, batch, steps, options) for row in COMPARED}
        take_turns(sides, 1)  # Else the first row alone would pay for the heap's growth.
        times = take_turns(sides, options.repeats)
        title = f"{work}, {DOMAINS} × {batch}, {'fp32' if frozen else options.precision}"
        print_table(
            (title, "A step", "Against ERM"),
            [
                (row, spread(ms, " ms"), "" if row == "erm" else ratio(ms, times["erm"]))
                for row, ms in times.items()
            ],
        )


if __name__ == "__main__":
    main()
