"""One run in this process, without Ray, MLflow or a sweep folder."""

import logging
import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

from analysis.record import Cell, Trial
from analysis.selection import pick_step, val_accuracy
from casn.atomic import write_atomically
from casn.backbones import load_backbone
from casn.data.dataset import FeatureTable, ImageFolder
from casn.data.features import FeatureCache, describe_backbone, embed
from casn.errors import InputError
from casn.hardware import native_precision
from tune.manifest import new_manifest
from tune.planning import make_plan, open_data
from tune.progress import feature_progress
from tune.resources import allocate, this_machine
from tune.rows import resolve_rows
from tune.search import default_config
from tune.spec import Spec, load_spec
from tune.trial import new_trial, run_trial

log = logging.getLogger("casn")


def train_once(
    spec: Spec, test_domain: str, algorithm: str | None, seed: int | None, checkpoint: Path | None
) -> dict[str, Any]:
    """Train a row's default configuration, as the first trial of its cell would."""
    keep = "all" if checkpoint else "none"
    spec = load_spec(spec, {"test_domains": [test_domain], "keep": keep})
    rows = resolve_rows(spec)
    name = (algorithm or next((row for row in rows if row != "erm"), "erm")).lower()
    if name not in rows:
        raise InputError(f"--algorithm {name} names no row of the spec: {', '.join(rows)}.")
    if checkpoint:
        _check_writable(checkpoint)
    device = allocate(spec, [this_machine()], "this machine").claim()
    data, rows = open_data(spec), {name: rows[name]}
    manifest = new_manifest(spec, rows, make_plan(spec, rows, data.domains), data, None)
    if isinstance(data, ImageFolder):
        backbone = load_backbone(str(spec.model.backbone))
        manifest.backbone = describe_backbone(str(spec.model.backbone), backbone)
        if manifest.precision == "auto":
            manifest.precision = native_precision(device)
        cache = FeatureCache(data, manifest.backbone, manifest.precision)
        missing, backbone = cache.missing(), backbone.to(device)
        with feature_progress(cache, missing) as advance:
            for shard in missing:
                cache.store(shard, embed(backbone, shard.files, manifest.precision))
                advance(len(shard.files))
        data = cache.table()
    assert isinstance(data, FeatureTable)

    cell = Cell(name, (test_domain,), spec.seeds[0] if seed is None else seed)
    planned = new_trial(manifest, cell, 0, default_config(rows[name]))
    result = run_trial(planned, manifest, data, device, _report)
    saved = checkpoint if result.checkpoint else None
    if saved and result.checkpoint:
        write_atomically(saved, result.checkpoint)
    pick = pick_step(result.trial)
    scores = {key: value for key, value in asdict(pick).items() if key != "trial"} if pick else {}
    return {
        "algorithm": name,
        "test_domain": test_domain,
        "seed": cell.seed,
        "status": result.trial.status,
        "error": result.trial.error,
        "selection": spec.selection,
        **scores,
        "hparams": planned.hparams,
        "checkpoint": saved and str(saved.absolute()),
    }


def _check_writable(checkpoint: Path) -> None:
    if checkpoint.exists():
        raise InputError(f"--checkpoint {checkpoint} exists. Remove it, or choose another file.")
    nearest = next(path for path in checkpoint.absolute().parents if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(
            f"--checkpoint {checkpoint} cannot be written in {nearest}. Choose another."
        )


def _report(trial: Trial) -> None:
    log.info("step %d: validation accuracy %.1f%%", trial.steps[-1], 100 * val_accuracy(trial, -1))
