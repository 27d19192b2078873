"""One run of a network, under DomainBed's protocol."""

import itertools
import math
import random
import sys
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from casn.algorithms.base import Algorithm
from casn.algorithms.learner import Task
from casn.data.dataset import Dataset
from casn.data.loaders import BatchRequest, to_device
from casn.data.splits import Splits
from casn.hashing import derive_seed
from casn.models.featurizer import Featurizer
from casn.training.averaging import AVERAGERS
from casn.training.balance import BatchSampler
from casn.training.base import BaseTrainer, TrainerConfig
from casn.training.evaluation import DivergedError, Evaluation
from casn.training.state import algorithm_state, random_state, restore_algorithm, restore_random


class Trainer(BaseTrainer):
    algorithm: Algorithm

    def __init__(
        self, data: Dataset, splits: Splits, config: TrainerConfig, device: torch.device
    ) -> None:
        super().__init__(data, splits, config, device)
        assert issubclass(config.algorithm, Algorithm)
        options = config.algorithm._options(config.hparams)
        seed = derive_seed("batches", config.seed)
        self.sampler = BatchSampler(
            data, splits.train, options["balance"], config.domains_per_step, seed
        )

        # Every generator starts afresh: a reused worker must not remember its last run.
        # A user's algorithm may draw from any of them.
        self.seed = derive_seed("network", config.seed)
        for seed_generator in (self._seed_torch, np.random.seed, random.seed):
            seed_generator(self.seed)
        shape, backbone = self.loader.shape, None
        if factory := config.network.trainable:
            backbone = Featurizer(factory.build(shape[0]), shape, config.precision, device)
        task = Task(
            input_shape=shape,
            classes=len(data.classes),
            domains=len(splits.train),
            draws_domains=self.sampler.draws_domains,
            scaler=self.preprocessor.scaler,
            backbone=backbone,
        )
        self.algorithm = config.algorithm(task, config.hparams).to(device)
        self.averager = AVERAGERS[options["averaging"]](self.algorithm, config.steps)
        self.probe_steps = options["probe_steps"]
        waiting = backbone.parameters() if backbone and self.probe_steps else ()
        self.probed = [parameter for parameter in waiting if parameter.requires_grad]
        """The parameters that stay as they are for the first `probe_steps`."""
        self.losses: dict[str, list[Tensor | float]] = defaultdict(list)
        """Those since the last evaluation.

        A GPU's stay tensors, so that no step waits for it. They are copies, as an algorithm may
        change its own in place. A CPU's must be floats: each small tensor that outlives its step
        can keep glibc from using a freed batch's memory again.
        """

    def _seed_torch(self, seed: int) -> None:
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":  # torch.manual_seed would reset every GPU's.
            torch.cuda.manual_seed(seed)

    def _evaluations(self, between_steps: Callable[[], None] | None) -> Generator[Evaluation]:
        last, flushed = self.config.steps - 1, sys.float_info.min / 2 == 0
        # Adam's moments for dead units decay into denormals, which slow a CPU many times.
        torch.set_flush_denormal(True)
        try:
            with closing(self.batches()) as batches:
                for step in range(self.step, self.config.steps):
                    # An average that has ended is still evaluated, so every rule finds its step.
                    if not self.averager.ended:
                        self._update(*next(batches), step)
                    if step % self.config.eval_every == 0 or step == last:
                        yield from self._pause(step)
                    self.step = step + 1
                    if between_steps and step < last:
                        between_steps()
        finally:
            torch.set_flush_denormal(flushed)

    def _update(self, x: Tensor, y: Tensor, step: int) -> None:
        if step in (0, self.probe_steps):
            for parameter in self.probed:
                parameter.requires_grad_(step > 0)
        self._seed_torch(self.seed + 1 + step)  # All rows drop out the same units.
        for name, value in _checked(self.algorithm.update(x, y, step)).items():
            self.losses[name].append(
                float(value.item()) if value.is_cpu else value.detach().float().clone()
            )
        self.averager.after_step(step)

    def _pause(self, step: int) -> Iterator[Evaluation]:
        def live_loss() -> float:
            if math.isfinite(loss := self.evaluator.validation_loss(self.algorithm)):
                return loss
            raise DivergedError(f"the validation loss was not finite at step {step}")

        logged = self.averager.before_evaluation(live_loss)
        with self.averager.applied(for_good=step == self.config.steps - 1):
            evaluation = self.evaluate(step)
            yield replace(evaluation, metrics=evaluation.metrics | logged)
        self.losses.clear()

    def batches(self) -> Generator[tuple[Tensor, Tensor]]:
        """For each step, a batch from each of its domains, which `algorithm` is told of."""
        shape = self.sampler.per_step, -1
        draws, ahead = itertools.tee(map(self._draw, range(self.step, self.config.steps)))
        loaded = self.loader.load(request for _, request in ahead)
        for (x, y), (domains, _) in zip(loaded, draws, strict=True):
            if domains is not None:
                self.algorithm.drawn_domains = to_device(torch.from_numpy(domains), self.device)
            yield x.unflatten(0, shape), y.view(shape)

    def _draw(self, step: int) -> tuple[np.ndarray | None, BatchRequest]:
        domains, rows = self.sampler.draw(self.config.hparams["batch_size"])
        if not self.augments:
            return domains, (rows.ravel(), None)
        seed = derive_seed("augmentation", self.config.seed, ("training", step))
        return domains, (rows.ravel(), seed)

    def evaluate(self, step: int) -> Evaluation:
        losses = {
            name: _stacked(values, self.device).mean() for name, values in self.losses.items()
        }
        return self.evaluator.evaluate(self.algorithm, step, losses)

    def state(self) -> dict[str, Any]:
        return super().state() | {
            "losses": {name: _stacked(values, self.device) for name, values in self.losses.items()},
            "algorithm": algorithm_state(self.algorithm),
            "averager": self.averager.state(),
            "random": random_state(self.device),
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        super().restore(state)
        restore_algorithm(self.algorithm, state["algorithm"])
        for name, values in state["losses"].items():
            self.losses[name] = values.tolist() if values.is_cpu else list(values)
        self.averager.restore(state["averager"])
        # The sampler runs ahead of training, so its draws are repeated and not saved.
        for step in range(self.step):
            self._draw(step)
        restore_random(state["random"], self.device)


def _stacked(losses: list[Any], device: torch.device) -> Tensor:
    """A loss may be a plain number on some steps, and a tensor on the device on others."""
    if all(isinstance(loss, float) for loss in losses):
        return torch.tensor(losses, dtype=torch.float32)
    return torch.stack(
        [torch.full((), one, device=device) if isinstance(one, float) else one for one in losses]
    )


def _checked(losses: object) -> dict[str, Tensor]:
    """What an algorithm's `update` returned, as scalars."""
    if isinstance(losses, Mapping) and all(str(name).isidentifier() for name in losses):
        scalars = {name: torch.as_tensor(value) for name, value in losses.items()}
        if all(value.ndim == 0 for value in scalars.values()):
            return scalars
    raise TypeError('update must return single numbers under plain names, as in {"loss": loss}')
