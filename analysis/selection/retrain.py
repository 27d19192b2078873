"""Training a selected configuration again, by a command or by a spec of its own."""

import json
import logging
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from analysis.errors import ResultsError
from analysis.record.metrics import ACCURACY
from analysis.record.rows import row_of, split_row
from analysis.record.schema import LEAVE_ONE_OUT, Manifest, Trial, training_domains
from analysis.record.sweep import Record
from analysis.selection.rules import SelectedTrial
from analysis.selection.spec_writer import check_new, comment, setting, write_new

DEFAULTS = {"splits": "random", "precision": "auto"}
SWITCHES = ("skip_damaged", "augment_validation")
"""Off by default. A command names them even so, and a spec only where they are on."""
log = logging.getLogger("casn")


def retrain_command(record: Record, winner: SelectedTrial) -> str:
    trial, manifest = winner.trial, record.manifest
    # The sweep may have been run with --set, so all that decides the result is spelt out.
    settings, name = manifest.settings, split_row(trial.row)[0]
    overrides: dict[str, Any] = {
        "dataset": settings.dataset,
        "data": settings.data and _chosen(settings.data),
        "model": _chosen(_model(manifest, trial.row)),
        "algorithms": _algorithm(manifest, trial.row),
        "space": {name: _searched(trial)},
        "train": _chosen(_train(manifest, trial.row) | {"precision": manifest.precision}),
        "train_domains": settings.train_domains,
        **({"metric": trial.metric} if trial.metric != ACCURACY else {}),
    }
    if settings.val_domains or not trial.test_domains:
        overrides |= _sides(record, trial)
    words = ["casn", "train", "SPEC", "--algorithm", name, "--seed", str(trial.seed)]
    words += [f"--test-domain={domain}" for domain in trial.test_domains]
    for key, value in overrides.items():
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
    trial, manifest, settings = winner.trial, record.manifest, record.manifest.settings
    words = ["casn", "train", str(path), "--checkpoint", str(path.with_suffix(".safetensors"))]
    if record.rule == LEAVE_ONE_OUT and not all_domains:  # One run lacks the rule's other runs.
        words += ["--step", str(winner.step)]
    lines = [
        comment(f"{trial.name} of the sweep {manifest.name}, by {record.rule}:"),
        comment(f"{basis}."),
        comment(
            "It trains on all domains, so no held-out domain can measure it."
            if all_domains
            else f"There it had {winner.val_score:.1%} in validation at step {winner.step}."
        ),
        comment(f"  {shlex.join(words)}"),
        setting("dataset", settings.dataset),
    ]
    for key, stored in (("data", settings.data or {}), ("model", _model(manifest, trial.row))):
        lines += [setting(key, section)] if (section := _for_spec(stored)) else []
    searched = _searched(trial)
    lines += [
        setting("algorithms", [_algorithm(manifest, trial.row)]),
        *[setting("metric", trial.metric)] * (trial.metric != ACCURACY),
        *(_for_deployment(manifest, trial.row) if all_domains else _as_it_ran(record, trial)),
        setting("seeds", [trial.seed]),
        setting("search", {"method": "grid"}, "Of one point."),
        "space:",
        f"  {json.dumps(split_row(trial.row)[0], ensure_ascii=False)}:" + " {}" * (not searched),
        *(f"    {setting(name, value)}" for name, value in searched.items()),
    ]
    write_new(path, lines)
    if Path(settings.dataset).is_absolute() and not Path(settings.dataset).exists():
        log.warning(
            "The sweep's data %s is not here. Mend `dataset` in %s.", settings.dataset, path
        )
    return shlex.join(words)


def deployment_settings(record: Record, trial: Trial) -> dict[str, Any]:
    """The spec of one run with the trial's configuration, which holds out no domain."""
    manifest, settings = record.manifest, record.manifest.settings
    return {
        "name": manifest.name,
        "dataset": settings.dataset,
        "data": _for_spec(settings.data or {}),
        "model": _for_spec(_model(manifest, trial.row)),
        "algorithms": [_algorithm(manifest, trial.row)],
        "metric": trial.metric,
        "test_domains": "none",
        "train_domains": _final_domains(manifest),
        "seeds": [trial.seed],
        "search": {"method": "grid"},
        "space": {split_row(trial.row)[0]: _searched(trial)},
        "train": _for_spec(_train(manifest, trial.row)),
    }


def _final_domains(manifest: Manifest) -> list[str]:
    """Those that the spec lets train. Where the data brings its splits, some may have no rows to
    train on."""
    allowed, counts = manifest.settings.train_domains, manifest.data["counts"]
    return [name for name in training_domains(allowed, list(counts), ()) if counts[name]["in"]]


def _as_it_ran(record: Record, trial: Trial) -> list[str]:
    settings = record.manifest.settings
    # A longer run than that of a trial which was stopped early could select a later step.
    train = _for_spec(
        _train(record.manifest, trial.row)
        | {"steps": trial.steps[-1] + 1, "precision": record.manifest.precision}
    )
    resources = {
        "cpus": trial.worker.get("threads", 1),
        "gpus": 0 if trial.worker.get("device") == "cpu" else settings.gpus,
    }
    return [
        *(setting(key, value) for key, value in _sides(record, trial).items()),
        setting("train", train, "It was stopped early." * (trial.status == "stopped_early")),
        setting("resources", _chosen(resources), "Others may round differently."),
    ]


def _for_deployment(manifest: Manifest, row: str) -> list[str]:
    return [
        setting("test_domains", "none"),
        setting("train_domains", _final_domains(manifest)),
        setting("selection", "training-domain", "The step, on every domain's validation split."),
        setting("train", _for_spec(_train(manifest, row))),
    ]


def _sides(record: Record, trial: Trial) -> dict[str, Any]:
    """Which domains test, train and validate."""
    settings = record.manifest.settings
    return _chosen({
        "test_domains": [list(trial.test_domains)] if trial.test_domains else "none",
        "train_domains": settings.train_domains,
        "val_domains": settings.val_domains,
        "selection": record.rule,
    })  # fmt: skip


def _model(manifest: Manifest, row: str) -> Mapping[str, Any]:
    """Of a list of backbones, the row's alone."""
    model, backbone = manifest.settings.model, row_of(manifest, row).backbone
    return {**model, "backbone": backbone["name"]} if backbone and split_row(row)[1] else model


def _train(manifest: Manifest, row: str) -> dict[str, Any]:
    """A sweep goes on with the augmentation that it began with, and a new run would not."""
    augmentation = (row_of(manifest, row).backbone or {}).get("augmentation", "")
    per_image = manifest.regime == "fine-tuning" and not augmentation.endswith("batched")
    return {**manifest.settings.train, "augmentation": "per-image" if per_image else None}


def _algorithm(manifest: Manifest, row: str) -> str | dict[str, str]:
    """The row as `algorithms` lists it. A user's module is found from anywhere."""
    name, located = split_row(row)[0], manifest.rows.get(row, {}).get("entry")
    for one in manifest.settings.algorithms:
        if isinstance(one, str):
            if one.lower().endswith(f":{name}"):
                return located or one
        elif one["name"] == name:
            return {"name": name, "algorithm": located or one["algorithm"]}
    return name


def _searched(trial: Trial) -> dict[str, Any]:
    """Without the variant, which the row's name gives."""
    return {name: value for name, value in trial.hparams.items() if name != "exogeneity"}


def _chosen(section: Mapping[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in section.items() if v not in (None, [], DEFAULTS.get(k))}


def _for_spec(section: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in _chosen(section).items() if value or key not in SWITCHES}
