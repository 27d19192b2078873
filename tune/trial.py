"""Running one trial in this process."""

import math
import os
import socket
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from analysis.record.predictions import StoredPredictions
from analysis.record.rules import own_rule
from analysis.record.schema import MANY_DOMAINS, Manifest, Trial
from casn import __version__
from casn.data.dataset import Dataset
from casn.data.splits import RowsByDomain
from casn.errors import first_line
from casn.folds import Fold
from casn.inference.checkpoint import Checkpoint
from casn.metrics import METRICS, mean_of_defined, score_majority
from casn.models.backbones import BackboneFactory
from casn.models.device import device_name, is_gpu_fault
from casn.models.network import Network
from casn.training import TrainerConfig, new_trainer
from casn.training.base import BaseTrainer
from casn.training.evaluation import DivergedError, Evaluation
from casn.training.fitting import Fitter
from casn.training.process import isolated
from casn.training.trainer import Trainer
from tune.events import TrialResult
from tune.search.pruner import should_prune
from tune.search.queue import TrialRequest
from tune.spec.plugins import Code, place_in_user_code
from tune.spec.schema import Spec, stored_spec
from tune.storage.snapshots import Saver

PROGRESS = ("started", "steps", "times", "scores", "metrics")


class Inputs(NamedTuple):
    """What a row trains on: under a frozen backbone its features, and else the data itself."""

    data: Dataset
    trainable: BackboneFactory | None


@dataclass(frozen=True)
class TrialContext:
    """What all trials of a sweep share."""

    manifest: Manifest
    algorithms: Mapping[str, Code]
    inputs: Mapping[str | None, Inputs]
    """By the name of a row's backbone."""
    folder: Path | None = None
    """The sweep's, if trials are to save snapshots."""

    def inputs_of(self, trial: Trial) -> Inputs:
        return self.inputs[self.manifest.rows[trial.row].backbone_name]

    @cached_property
    def spec(self) -> Spec:
        return stored_spec(self.manifest)


def run_trial(
    request: TrialRequest,
    context: TrialContext,
    device: torch.device,
    watch: Callable[[Trial], None] | None = None,
    count: Callable[[int], None] | None = None,
) -> TrialResult:
    """Train, keeping the model at its selected step. A fault becomes the trial's status.

    `watch` gets the trial after each evaluation, and `count` the steps done between steps.
    """
    return Attempt(request, context, device).run(watch, count)


def trainer_for(
    request: TrialRequest, context: TrialContext, device: torch.device
) -> Trainer | Fitter:
    return new_trainer(*training_of(request, context), device)


def training_of(
    request: TrialRequest, context: TrialContext
) -> tuple[Dataset, Fold, TrainerConfig]:
    trial = request.trial
    train, (data, trainable) = context.spec.train, context.inputs_of(trial)
    config = TrainerConfig(
        algorithm=context.algorithms[trial.row].algorithm,
        hparams=trial.hparams,
        seed=trial.seed,
        steps=train.steps,
        eval_every=train.eval_every,
        network=Network(context.manifest.rows[trial.row].backbone, trainable=trainable),
        precision=context.manifest.precision,
        augment_validation=train.augment_validation,
        batched_augmentation=train.augmentation == "batched",
        domains_per_step=train.domains_per_step,
        metric=METRICS[trial.metric],
        patience=train.patience if request.keep_step is None else None,
        by_val_domains=own_rule(trial).needs_val_domains,
    )
    return data, Fold(trial.train_domains, trial.val_domains, trial.test_domains), config


def as_failed(planned: Trial, cause: str, started: float) -> Trial:
    return replace(planned, status="failed", error=cause, started=started)


def describe_error(error: BaseException) -> str:
    if isinstance(error, SystemExit):
        return f"it called sys.exit({first_line(repr(error.code))}){place_in_user_code(error)}"
    cause = f"{type(error).__name__}: {first_line(error)}{place_in_user_code(error)}"
    if _is_out_of_memory(error):
        advice = "lower batch_size, give each trial more resources, or end what else uses them"
        return f"{cause}. It ran out of memory: {advice}"
    return cause


def _is_out_of_memory(error: BaseException) -> bool:
    # On a CPU, torch raises a plain RuntimeError.
    known = isinstance(error, MemoryError | torch.OutOfMemoryError)
    return known or any(text in str(error) for text in ("can't allocate memory", "out of memory"))


class Attempt:
    """A trial in this process, from its start or from its snapshot."""

    def __init__(self, request: TrialRequest, context: TrialContext, device: torch.device) -> None:
        self.request, self.context, self.device = request, context, device
        self.began, self.data = time.monotonic(), context.inputs_of(request.trial).data
        worker = {
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "device": device.type,
            "torch": str(torch.__version__),
            "threads": torch.get_num_threads(),
        }
        empty: dict[str, Any] = {"steps": [], "times": [], "scores": {}, "metrics": {}}
        self.trial = replace(request.trial, started=time.time(), worker=worker, **empty)
        self.checkpoint: Checkpoint | None = None
        self.logits: dict[str, torch.Tensor] = {}
        """By scored domain, at the step to keep. Empty if they are too many to hold."""
        spec, folder = context.spec, context.folder
        self.keeps = spec.keep != "none" and request.trial.role == "main"
        self.saver = folder and Saver(folder, request.trial.key, spec.recovery.save_every)

    def run(
        self, watch: Callable[[Trial], None] | None, count: Callable[[int], None] | None = None
    ) -> TrialResult:
        try:
            with isolated(self.device):
                self._train(watch, count)
            content = self.checkpoint.to_bytes() if self.checkpoint else None
            result = TrialResult(self.trial, content, predictions=self._predictions())
        except DivergedError as error:
            result = TrialResult(replace(self.trial, status="diverged", error=str(error)))
        except (Exception, SystemExit) as error:  # Whatever it was, the other trials go on.
            planned = replace(self.request.trial, worker=self.trial.worker)
            result = TrialResult(as_failed(planned, describe_error(error), self.trial.started))
            # After a CUDA error, or with memory in pieces, the process may fail every later trial.
            result.spoils_worker = self.device.type == "cuda" or _is_out_of_memory(error)
            result.gpu_fault = is_gpu_fault(error)
        result.trial.seconds = self._seconds()
        return result

    def _seconds(self) -> float:
        return self.trial.seconds + time.monotonic() - self.began

    def _train(
        self, watch: Callable[[Trial], None] | None, count: Callable[[int], None] | None
    ) -> None:
        if self.device.type == "cuda":
            self.trial.worker["gpu"] = device_name(self.device)
        trainer = self._resumed() or trainer_for(self.request, self.context, self.device)
        self.scored: RowsByDomain = trainer.splits.test if self.trial.role == "main" else {}
        truth = self.data.truth
        self.trial.majority = {name: score_majority(*truth(r)) for name, r in self.scored.items()}

        def between_steps() -> None:
            if count:
                count(trainer.step)
            self._save_if_due(trainer)

        for evaluation in trainer.train(between_steps):
            _append(self.trial, evaluation)
            if evaluation.step == self._step_to_keep():
                found = evaluation.logits["test"]
                if all(len(found[name]) == len(rows) for name, rows in self.scored.items()):
                    self.logits = {name: found[name] for name in self.scored}
                if self.keeps:
                    self.checkpoint = trainer.checkpoint(evaluation.step)
            if watch:
                watch(self.trial)
            if should_prune(self.trial, self.request.thresholds):
                self.trial.status = "stopped_early"
                return

    def _predictions(self) -> bytes | None:
        if not self.logits:
            return None
        data, rows = self.data, np.concatenate(list(self.scored.values()))
        order = np.argsort(rows)
        logits = torch.cat([self.logits[name] for name in self.scored]).float().numpy()
        return StoredPredictions(
            domain=data.domain[rows[order]],
            place=data.names(rows[order]),
            label=data.y[rows[order]],
            logits=logits[order],
        ).to_bytes()

    def _step_to_keep(self) -> int | None:
        if self.request.keep_step is not None:
            return self.request.keep_step
        return own_rule(self.trial).best_step(self.trial)

    def _purpose(self) -> list[Any]:
        """What a snapshot must share with this attempt, beyond the trial's key."""
        thresholds = self.request.thresholds.values()
        return [__version__, self.keeps, self.request.keep_step, self.device.type, *thresholds]

    def _save_if_due(self, trainer: BaseTrainer) -> None:
        if not (self.saver and self.saver.due()):
            return
        self.saver.save(lambda: self._state(trainer))
        if self.saver.error:
            self.trial.worker["unsaved"] = self.saver.error

    def _state(self, trainer: BaseTrainer) -> dict[str, Any]:
        so_far = {name: getattr(self.trial, name) for name in PROGRESS}
        return {
            "purpose": self._purpose(),
            "trial": so_far | {"seconds": self._seconds()},
            "kept_step": self.checkpoint and self.checkpoint.header.members[0]["step"],
            "tensors": self.checkpoint and self.checkpoint.tensors,
            "logits": self.logits,
            "trainer": trainer.state(),
        }

    def _resumed(self) -> BaseTrainer | None:
        try:
            saved = self.saver and self.saver.load()
            if not saved or saved["purpose"] != self._purpose():
                return None
            trainer = trainer_for(self.request, self.context, self.device)
            trainer.restore(saved["trainer"])
        except Exception:  # Damaged or unfit, and from the start gives the same result.
            return None
        self.trial = replace(self.trial, **saved["trial"])
        self.trial.worker["resumed_at"] = trainer.step
        self.logits = saved["logits"]
        if saved["tensors"]:
            self.checkpoint = Checkpoint(trainer.header(saved["kept_step"]), saved["tensors"])
        return trainer


def _append(trial: Trial, evaluation: Evaluation) -> None:
    earlier = len(trial.steps)
    trial.steps.append(evaluation.step)
    trial.times.append(round(time.time(), 3))
    for metric in METRICS:
        scores = {
            split: {domain: its[metric] for domain, its in domains.items()}
            for split, domains in evaluation.scores.items()
        }
        if len(trial.train_domains) > MANY_DOMAINS:
            scores["mean"] = {"out": mean_of_defined(map(scores["out"].pop, trial.train_domains))}
        curves = trial.scores.setdefault(metric, {})
        for split, domains in scores.items():
            for domain, score in domains.items():
                curves.setdefault(split, {}).setdefault(domain, []).append(score)
    for name in dict.fromkeys([*trial.metrics, *evaluation.metrics]):
        value = evaluation.metrics.get(name, math.nan)
        series = trial.metrics.setdefault(name, [None] * earlier)
        series.append(value if math.isfinite(value) else None)
