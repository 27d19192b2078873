"""Training a selected configuration again, by a command or by a spec of its own."""

import json
import logging
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from analysis.errors import ResultsError
from analysis.record.reader import FRAME
from analysis.record.rules import SelectedTrial, TrainingDomain
from analysis.record.schema import Manifest, Trial
from analysis.record.sweep import Record
from analysis.selection.spec_writer import check_new, comment, setting, write_new

log = logging.getLogger("casn")


def retrain_command(record: Record, winner: SelectedTrial) -> str:
    """The sweep may have been run with --set, so all that decides the result is spelt out."""
    trial = winner.trial
    settings = _one_run(record, trial) | _sides(record, trial)
    settings["train"] |= {"precision": record.manifest.precision}
    words = ["casn", "train", "SPEC"]
    for key, value in settings.items():
        words += ["--set", f"{key}={json.dumps(value, ensure_ascii=False)}"]
    return shlex.join([*words, "--step", str(winner.step), "--checkpoint", "model.safetensors"])


def write_spec(
    record: Record, winner: SelectedTrial, basis: str, path: Path, all_domains: bool
) -> str:
    """Writes the spec, and gives the command that trains it."""
    if record.from_domainbed:
        raise ResultsError(
            "DomainBed trained these runs, and no spec can repeat them. "
            "`casn best --json` has their hyperparameters."
        )
    check_new(path)
    if path.suffix.lower() not in (".yaml", ".yml"):
        raise ResultsError(f"--spec {path} must name a YAML file, such as best.yaml.")
    trial, manifest = winner.trial, record.manifest
    words = ["casn", "train", str(path), "--checkpoint", str(path.with_suffix(".safetensors"))]
    if record.rule.needs_other_runs and not all_domains:  # One run lacks the rule's other runs.
        words += ["--step", str(winner.step)]
    score = manifest.metric.shown(winner.val_score)
    lines = [
        comment(f"{trial.name} of the sweep {manifest.name}, by {record.rule}:"),
        comment(f"{basis}."),
        comment(
            "It trains on all domains, so no held-out domain can measure it."
            if all_domains
            else f"There it had {score} in validation at step {winner.step}."
        ),
        comment(f"  {shlex.join(words)}"),
    ]
    spec = deployment_settings(record, trial) if all_domains else _as_it_ran(record, trial)
    ((name, hparams),) = spec.pop("space").items()
    lines += [setting(key, value) for key, value in spec.items() if value not in (None, {})]
    lines += ["space:", f"  {json.dumps(name, ensure_ascii=False)}:"]
    lines += [f"    {setting(key, value)}" for key, value in hparams.items()]
    write_new(path, lines)
    if (data := Path(spec["dataset"])).is_absolute() and not data.exists():
        log.warning("The sweep's data %s is not here. Mend `dataset` in %s.", data, path)
    return shlex.join(words)


def deployment_settings(record: Record, trial: Trial) -> dict[str, Any]:
    """The spec of one run with the trial's configuration, which holds out no domain."""
    manifest, allowed = record.manifest, record.manifest.settings.train_domains
    # Where the data brings its splits, a domain may have no rows to train on.
    trainable = [name for name, sizes in manifest.data.counts.items() if sizes["in"]]
    return _one_run(record, trial) | {
        "test_domains": "none",
        "train_domains": [name for name in trainable if not allowed or name in allowed],
        "selection": TrainingDomain.name,
    }


def _as_it_ran(record: Record, trial: Trial) -> dict[str, Any]:
    manifest = record.manifest
    spec = _one_run(record, trial) | _sides(record, trial)
    # A longer run than that of a trial which was stopped early could select a later step.
    spec["train"] |= {"steps": trial.steps[-1] + 1, "precision": manifest.precision}
    resources = {  # Others may round differently.
        "cpus": trial.worker.get("threads", 1),
        "gpus": 0 if trial.worker.get("device") == "cpu" else manifest.settings.gpus,
    }
    return spec | {"resources": _given(resources)}


def _one_run(record: Record, trial: Trial) -> dict[str, Any]:
    """All but the domains' parts."""
    manifest = record.manifest
    settings, row = manifest.settings, manifest.rows[trial.row]
    moved = Path(settings.dataset).name == FRAME and record.folder and record.folder / FRAME
    backbone = {"backbone": row.backbone_name} if row.shows_backbone else {}
    # The row's name gives the variant.
    hparams = {name: value for name, value in trial.hparams.items() if name != "exogeneity"}
    return {
        "dataset": str(moved.absolute()) if moved and moved.exists() else settings.dataset,
        # Unlike the other lists, an empty one of gaps is not the default.
        "data": {"missing": []} | _given(settings.data),
        "model": _given({**settings.model, **backbone}),
        "algorithms": [_listed(manifest, trial.row)],
        "train_on": settings.train_on,
        "metric": trial.metric,
        "seeds": [trial.seed],
        "search": {"method": "grid"},
        "train": dict(settings.train),
        "space": {row.name: hparams},
    }


def _sides(record: Record, trial: Trial) -> dict[str, Any]:
    """Which domains test, train and validate."""
    settings = record.manifest.settings
    return {
        "test_domains": [list(trial.test_domains)] if trial.test_domains else "none",
        "train_domains": settings.train_domains,
        "val_domains": settings.val_domains,
        "selection": record.rule.name,
    }


def _listed(manifest: Manifest, label: str) -> str | dict[str, str]:
    """The row as `algorithms` lists it. A user's module is found from anywhere."""
    row = manifest.rows[label]
    for one in manifest.settings.algorithms:
        if isinstance(one, str):
            if one.lower().endswith(f":{row.name}"):
                return row.entry or one
        elif one["name"] == row.name:
            return {"name": row.name, "algorithm": row.entry or one["algorithm"]}
    return row.name


def _given(section: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in section.items() if value not in (None, [])}
