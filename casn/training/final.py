"""A model to put to use: several members, calibrated on their validation rows."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from casn.data.dataset import Dataset
from casn.folds import Fold
from casn.inference.checkpoint import Checkpoint
from casn.inference.loading import assemble
from casn.inference.model import Model
from casn.inference.preprocessor import Preprocessor
from casn.metrics import Answers, mean_of_defined
from casn.training.base import TrainerConfig
from casn.training.calibration import calibrate
from casn.training.process import isolated
from casn.training.run import CPU, new_trainer, train_to_best


class Member(NamedTuple):
    checkpoint: Checkpoint
    preprocessor: Preprocessor
    answers: Answers
    """On its validation rows."""
    val_score: float | None

    @property
    def step(self) -> int:
        return self.checkpoint.header.members[0]["step"]


def fit_final(
    data: Dataset,
    fold: Fold,
    config: TrainerConfig,
    device: torch.device = CPU,
    *,
    members: int = 1,
    include_validation: bool = False,
    report: Callable[[str], None] = lambda line: None,
) -> tuple[Model, float | None]:
    """The calibrated model, and its members' mean validation score by `config.metric`.

    The members take the seeds from `config.seed` upwards, and so different validation rows. With
    `include_validation` each then trains again on all rows, and keeps its step and calibration.
    The process's random generators and settings stay as they were.
    """
    with isolated(device):
        trained = list(_validated(data, fold, config, device, members, report))
        calibration = calibrate([one.answers for one in trained], config.metric)
        if include_validation:
            trained = list(_on_all_rows(data, fold, config, device, trained, report))
        parts = [one.checkpoint for one in trained]
        header = replace(
            parts[0].header,
            members=[part.header.members[0] for part in parts],
            calibration=calibration,
        )
        tensors = {
            name.replace("members.0.", f"members.{number}.", 1): tensor
            for number, part in enumerate(parts)
            for name, tensor in part.tensors.items()
        }
        whole, factory = Checkpoint(header, tensors), config.network.trainable
        model = assemble(whole, config.algorithm, trained[0].preprocessor, factory, device)
    return model, mean_of_defined(one.val_score for one in trained)


def _validated(
    data: Dataset,
    fold: Fold,
    config: TrainerConfig,
    device: torch.device,
    count: int,
    report: Callable[[str], None],
) -> Iterator[Member]:
    metric = config.metric

    def score(merit: float) -> float | None:
        return metric.merit(merit) if math.isfinite(merit) else None

    def watch(step: int, merit: float) -> None:
        report(f"step {step}: validation {metric} {metric.shown(score(merit))}")

    for number in range(1, count + 1):
        trainer = new_trainer(data, fold, config, device)
        if number > 1:
            trainer.preprocessor.admit(trainer.data, trainer.pool)
        checkpoint, evaluation = train_to_best(trainer, watch if count == 1 else None)
        rows, logits = evaluation.rows["validation"], evaluation.logits["validation"]
        answers = Answers(
            torch.cat([logits[domain] for domain in rows]).float().numpy(),
            *data.truth(np.concatenate(list(rows.values()))),
        )
        found, shared = score(trainer.merit(evaluation, metric)), trainer.preprocessor
        del trainer  # A GPU may have room for only one.
        if count > 1:
            place = f"member {number} of {count}, step {evaluation.step}"
            report(f"{place}: validation {metric} {metric.shown(found)}")
        yield Member(checkpoint, shared, answers, found)
        config = replace(config, seed=config.seed + 1, preprocessor=shared)


def _on_all_rows(
    data: Dataset,
    fold: Fold,
    config: TrainerConfig,
    device: torch.device,
    members: list[Member],
    report: Callable[[str], None],
) -> Iterator[Member]:
    config = replace(config, patience=None)
    for member in members:
        report(f"Training again up to step {member.step}, with the validation rows.")
        trainer = new_trainer(data, fold, config, device, trains_on_validation=True)
        for evaluation in trainer.train():
            if evaluation.step == member.step:
                checkpoint, shared = trainer.checkpoint(member.step), trainer.preprocessor
                break
            if len(members) == 1:  # Without the score, as one on rows that trained would flatter.
                report(f"step {evaluation.step}")
        del trainer
        yield member._replace(checkpoint=checkpoint, preprocessor=shared)
        config = replace(config, seed=config.seed + 1, preprocessor=shared)
