"""One run in this process, without Ray, MLflow or a sweep folder."""

import logging
import os
import socket
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from analysis.record.activity import describe_device
from analysis.record.rows import Row, rows_named
from analysis.record.rules import RULES, Rule, SelectedTrial, TrainingDomain, own_rule
from analysis.record.schema import Cell, Trial, domain_label
from analysis.tables.first_step import NO_GAIN_ADVICE
from casn.algorithms.reference import Reference
from casn.data.dataset import Dataset
from casn.errors import InputError
from casn.files import write_new
from casn.inference.checkpoint import Checkpoint
from casn.metrics import METRICS
from casn.models.device import UnusableGpuError, device_name, prove_gpu, warn_of_emulated_bf16
from casn.training.evaluation import evaluated_steps
from casn.training.fitting import fitted_steps
from casn.training.process import using_threads
from tune.driver import inputs_for
from tune.execution.local import LocalExecutor
from tune.search.conditions import new_trial
from tune.search.plan import lay_out, open_data
from tune.search.queue import TrialRequest
from tune.search.samplers import default_config
from tune.search.space import AlgorithmSpec, resolve_rows
from tune.spec.backbones import load_networks, with_notes
from tune.spec.loader import load_spec
from tune.spec.resolve import resolve
from tune.spec.resources import Allocation, allocate, allocate_backbone, give_up_gpus, this_machine
from tune.spec.schema import NOTHING_HELD_OUT, Spec, spec_error
from tune.storage.manifest import new_manifest
from tune.trial import Attempt, TrialContext

log = logging.getLogger("casn")


@dataclass(frozen=True)
class Run:
    """A trial whose data is loaded."""

    planned: Trial
    context: TrialContext
    share: Allocation

    def train(self, step: int | None) -> tuple[Trial, Checkpoint | None]:
        """Keeps the model at `step`, or else at the step that validates best."""
        with self.started():
            attempt = Attempt(TrialRequest(self.planned, step), self.context, self.share.device)
            trial = attempt.run(_report).trial
        return trial, attempt.checkpoint if trial.status == "finished" else None

    def started(self) -> AbstractContextManager[None]:
        device = describe_device(device_name(self.share.device), self.context.manifest)
        log.info("Training on %s.", device)
        return using_threads(self.share.threads)


def new_run(spec: Spec, data: Dataset, row: AlgorithmSpec, seed: int) -> Run:
    """Of the row's default configuration. The spec holds out one group of domains, or none."""
    name, backbone = row.name, row.row.backbone_name
    backbone_share, share = _shares(spec)
    rows = {name: row}
    for note in data.notes:
        log.info("Note: %s.", note)
    plan, network = lay_out(spec, rows, data), load_networks(spec, [backbone])[backbone]
    data = with_notes(data, {backbone: network})
    manifest = new_manifest(spec, rows, plan, data, {backbone: network})
    executor = LocalExecutor(backbone_share.device)
    if manifest.precision == "auto":
        manifest.precision = executor.native_precision()
    elif manifest.precision == "bf16" != executor.native_precision():
        warn_of_emulated_bf16(device_name(executor.device))
    with using_threads(share.threads):
        inputs = inputs_for(executor, manifest.precision, data, network)

    cell = Cell(name, plan.test_domains[0], seed)
    planned = new_trial(manifest, cell, 0, default_config(row))
    context = TrialContext(manifest, {name: row.code}, {backbone: inputs})
    return Run(planned, context, share)


def train_once(
    spec: Spec,
    test_domains: Sequence[str] | None,
    algorithm: str | None,
    seed: int | None,
    checkpoint: Path | None,
    step: int | None = None,
) -> dict[str, Any]:
    """Train a row's default configuration, as the first trial of its cell would.

    Without `test_domains`, the spec must hold out one group of domains, or none.
    """
    groups = [list(test_domains)] if test_domains else spec.test_domains
    if groups is None or len(groups) > 1:
        raise InputError(
            "One run holds out one domain. Give --test-domain NAME, or --set test_domains=none to "
            "train on all domains."
        )
    rule = RULES[spec.selection]
    if rule.needs_whole_runs and step is not None:
        rule = TrainingDomain
    if rule.needs_whole_runs and groups == NOTHING_HELD_OUT:
        fix = f"Set selection to {TrainingDomain.name}."
        raise spec_error(spec, f"{rule.name} needs a held-out domain. {fix}")
    keep = "all" if checkpoint else "none"
    spec = load_spec(spec, {"test_domains": groups, "keep": keep, "selection": rule.name})
    if checkpoint:
        check_writable(checkpoint)
    data = open_data(spec)
    spec = resolve(spec, data)
    _check_step(spec, step)
    rows = resolve_rows(spec)
    name = _chosen_row([one.row for one in rows.values()], algorithm)
    if step is not None and issubclass(row := rows[name].code.algorithm, Reference):
        _check_fitted_step(spec, name, row, step)
    run = new_run(spec, data, rows[name], spec._first_seeds[0] if seed is None else seed)
    last = spec.train.steps - 1
    trial, model = run.train(rule().step_to_keep(run.planned, last) if step is None else step)
    saved = write_new(checkpoint, model.to_bytes()) if checkpoint and model else None
    scores = _scores(trial, rule(), step)
    if step is None and scores.get("step") == 0:
        _warn_of_first_step(trial)
    return {
        "algorithm": name,
        "test_domain": domain_label(run.planned.test_domains) or None,
        "seed": run.planned.seed,
        "status": trial.status,
        "error": trial.error,
        "selection": spec.selection if step is None else None,
        "metric": spec.metric,
        **scores,
        "hparams": run.planned.hparams,
        "checkpoint": saved and str(saved.absolute()),
    }


def _warn_of_first_step(trial: Trial) -> None:
    """Validation chose a model that has hardly trained."""
    if len(trial.steps) == 1:
        return
    first, *later = own_rule(trial).scores(trial).values()
    why = f"validation was worse at every later step, so training did not help. {NO_GAIN_ADVICE}"
    if first in later:
        why = "validation could not tell the steps apart. Choose a later one with --step."
    log.warning("The model is from step 0, after a single update: %s", why)


def _chosen_row(rows: list[Row], wanted: str | None) -> str:
    if not wanted:
        return next((row for row in rows if row.name != "erm"), rows[0]).label
    if len(found := rows_named(wanted, rows)) == 1:
        return found[0]
    named = found or [row.label for row in rows]
    problem = "several rows" if found else "no row"
    raise InputError(f"--algorithm {wanted} names {problem} of the spec: {', '.join(named)}.")


def _shares(spec: Spec) -> tuple[Allocation, Allocation]:
    """For the backbone, and for training."""
    node, where = this_machine(), "this machine"
    try:
        if allocate_backbone(spec, [node], where).gpus:
            prove_gpu()
    except UnusableGpuError as error:
        give_up_gpus(spec, f"This machine ({socket.gethostname()})", str(error))
        node = node._replace(gpus=0)
    return allocate_backbone(spec, [node], where), allocate(spec, [node], where)


def _scores(trial: Trial, rule: Rule, step: int | None) -> dict[str, float | None]:
    scores = rule.scores(trial) if trial.status == "finished" else {}
    step = rule.best_step(trial) if scores and step is None else step
    if step not in scores:
        return {}
    selected = SelectedTrial(trial, step, scores[step], rule)
    return {
        "step": step,
        "val_accuracy": selected.val_accuracy,
        "test_accuracy": selected.test_accuracy,
        "val_score": selected.val_score,
        "test_score": selected.test_score,
    }


def _check_step(spec: Spec, step: int | None) -> None:
    last, every = spec.train.steps - 1, spec.train.eval_every
    if step is None and RULES[spec.selection].needs_other_runs:
        raise InputError(
            f"One run cannot select by {spec.selection}. "
            f"Give --step N, or --set selection={TrainingDomain.name}."
        )
    if step is not None and step not in evaluated_steps(spec.train.steps, every):
        raise InputError(
            f"--step {step} is not evaluated. Give a multiple of {every} up to {last}, or {last}."
        )


def _check_fitted_step(spec: Spec, name: str, row: type[Reference], step: int) -> None:
    if step not in fitted_steps(row, spec.train.steps, spec.train.eval_every):
        raise InputError(
            f"{name} is not evaluated at step {step}. Give a later --step."
            if row.has_stages
            else f"{name} is fitted at once, and has no steps. Leave --step out."
        )


def check_writable(checkpoint: Path) -> None:
    if os.path.lexists(checkpoint):
        raise InputError(f"--checkpoint {checkpoint} exists. Remove it, or choose another file.")
    nearest = next(path for path in checkpoint.absolute().parents if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(
            f"--checkpoint {checkpoint} cannot be written in {nearest}. Choose another."
        )


def _report(trial: Trial) -> None:
    score = own_rule(trial).scores(trial).get(trial.steps[-1])
    metric = METRICS[trial.metric]
    log.info("step %d: validation %s %s", trial.steps[-1], metric, metric.shown(score))
