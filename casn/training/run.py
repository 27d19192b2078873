"""From a data set in memory to a trainer, and to a trained model."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch

from casn.algorithms.reference import Reference
from casn.data.dataset import Dataset, ImageFolder, TextTable
from casn.data.images.feature_cache import features_of
from casn.folds import Fold
from casn.inference.checkpoint import Checkpoint
from casn.training.base import BaseTrainer, TrainerConfig
from casn.training.evaluation import Evaluation
from casn.training.fitting import Fitter
from casn.training.process import isolated
from casn.training.trainer import Trainer

if TYPE_CHECKING:
    from casn.inference.model import Model

CPU = torch.device("cpu")


def fit(
    data: Dataset,
    fold: Fold,
    config: TrainerConfig,
    device: torch.device = CPU,
) -> "Model":
    """The model at the step that validates best, or of several such at the latest.

    It validates on `fold.validate`, or else on the training domains' validation rows. The process's
    random generators and settings stay as they were.
    """
    from casn.inference.loading import assemble  # Training itself needs no pandas.

    with isolated(device):
        trainer = new_trainer(data, fold, config, device)
        kept, _ = train_to_best(trainer)
        # Built anew, it has no optimiser, and is the model that its checkpoint would give.
        factory = config.network.trainable
        return assemble(kept, config.algorithm, trainer.preprocessor, factory, device)


def train_to_best(
    trainer: BaseTrainer, watch: Callable[[int, float], None] | None = None
) -> tuple[Checkpoint, Evaluation]:
    """Both of the step that validates best. `watch` gets each evaluation's step and merit."""
    best = -math.inf
    for evaluation in trainer.train():
        if (merit := trainer.merit(evaluation, trainer.config.metric)) >= best:
            kept = trainer.checkpoint(evaluation.step), evaluation
            best = merit if evaluation.step else -math.inf  # Step 0 has hardly trained.
        if watch:
            watch(evaluation.step, merit)
    return kept


def new_trainer(
    data: Dataset,
    fold: Fold,
    config: TrainerConfig,
    device: torch.device = CPU,
    trains_on_validation: bool = False,
) -> Trainer | Fitter:
    """With its rows split, its preprocessor fitted and its learner untrained."""
    if (frozen := config.network.frozen) and isinstance(data, ImageFolder | TextTable):
        data = features_of(data, frozen.to(device), config.precision)
    splits = data.splits(fold.train, fold.test, config.seed, fold.validate)
    if trains_on_validation:
        both = {d: np.concatenate([rows, splits.validation[d]]) for d, rows in splits.train.items()}
        splits = replace(splits, train=both)
    kind = Fitter if issubclass(config.algorithm, Reference) else Trainer
    return kind(data, splits, config, device)
