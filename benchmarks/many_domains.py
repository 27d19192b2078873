"""A step that draws 8 of 300 domains, against a step on 8 domains, for every row.

    python benchmarks/many_domains.py [--domains 300] [--steps 60] [--repeats 5]

A step is drawing the batch and one `update`, on random features of width 384, at the default
hyperparameters, once every penalty has set in. Times are CPU time on one thread.
"""

import itertools
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from timing import arguments, hardware, positive, print_table, ratio, spread, take_turns

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from casn.algorithms.hyperparameters import Regime
from casn.algorithms.registry import NETWORKS
from casn.data.dataset import FeatureTable
from casn.training import TrainerConfig
from casn.training.trainer import Trainer

PER_STEP, CLASSES, WIDTH, DOMAIN_SIZE = 8, 7, 384, 100
FIRST_STEP = 1000


def random_table(domains: int, size: int = DOMAIN_SIZE) -> FeatureTable:
    rng = np.random.default_rng(0)
    return FeatureTable(
        name="random",
        domains=tuple(f"{i:05}" for i in range(domains)),
        classes=tuple(map(str, range(CLASSES))),
        x=rng.standard_normal((domains * size, WIDTH), np.float32),
        y=rng.integers(CLASSES, size=domains * size),
        domain=np.arange(domains).repeat(size),
    )


def stepper(row: str, data: FeatureTable, steps: int) -> Callable[[], float]:
    """A function that takes the row's next steps, and gives the milliseconds for one."""
    config = TrainerConfig(
        algorithm=NETWORKS[row],
        hparams={h.name: h.default for h in NETWORKS[row]._all_hyperparameters(Regime.FEATURES)},
        seed=0,
        steps=10**9,
        eval_every=10**9,
        domains_per_step=PER_STEP,
    )
    splits = data.splits(data.domains[1:], data.domains[:1], 0)
    trainer = Trainer(data, splits, config, torch.device("cpu"))
    batches = enumerate(trainer.batches(), FIRST_STEP)

    def take(count: int = steps) -> float:
        began = time.process_time()
        for step, (x, y) in itertools.islice(batches, count):
            trainer.algorithm.update(x, y, step)
        return 1000 * (time.process_time() - began) / count

    take(4)  # The first steps also build Adam's state.
    return take


def main() -> None:
    parser = arguments(__doc__, repeats=5)
    parser.add_argument("--domains", type=positive, default=300)
    parser.add_argument("--steps", type=positive, default=60, help="in a round")
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # As the trainer does.
    print(hardware())
    tables = {"few": random_table(PER_STEP + 1), "many": random_table(options.domains + 1)}
    lines = []
    for row in NETWORKS:
        sides = {name: stepper(row, data, options.steps) for name, data in tables.items()}
        few, many = take_turns(sides, options.repeats).values()
        lines.append((row, spread(few, " ms"), spread(many, " ms"), ratio(many, few)))
    print_table(("Row", f"{PER_STEP} domains", f"{PER_STEP} of {options.domains}", "Ratio"), lines)


if __name__ == "__main__":
    main()
