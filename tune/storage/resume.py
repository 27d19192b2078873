"""Resuming a sweep: the values that it keeps, and the refusal to mix trials."""

import json
import logging
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from analysis.record.reader import MANIFEST, read_record
from analysis.record.rows import Row, rows_named
from analysis.record.schema import Manifest, Trial
from analysis.record.sweep import Record
from analysis.record.wording import listed
from analysis.selection.outcomes import outcome
from casn.errors import InputError
from tune.search.conditions import conditions, dotted, row_conditions
from tune.spec.loader import load_spec
from tune.spec.schema import Spec

NOT_KEPT = ("name", "space", "resources.", "tracking.uri")
"""The folder keeps its name and each row its space. The others say where this run takes place."""
INSPECTED = ("data.feature_columns", "data.group_column", "data.splits")
"""Nearly every sweep has these from its data, so that they stay is no news."""

log = logging.getLogger("casn")


def begun_sweep(folder: Path) -> Record | None:
    """None unless it has a result. Until then, anything may change."""
    record = read_record(folder) if (folder / MANIFEST).exists() else None
    return record if record and _results(record) else None


def with_stored_values(spec: Spec, manifest: Manifest) -> Spec:
    """Each key that the spec leaves out has the sweep's value, and not today's default."""
    given, defaults = (dict(dotted(spec.model_dump(exclude_unset=only))) for only in (True, False))
    kept = {
        key: value
        for key, value in dotted(manifest.spec)
        if key in defaults and key not in given and not key.startswith(NOT_KEPT)
    }
    shown = (key for key in kept if key not in INSPECTED and kept[key] != defaults[key])
    if changed := [f"{key}={json.dumps(kept[key])}" for key in shown]:
        log.info("What the spec leaves out stays as the sweep has it: %s.", listed(changed, 20))
    shows_backbone = any(row.shows_backbone for row in manifest.planned_rows)
    if shows_backbone and isinstance(given.get("model.backbone"), str):
        kept["model.backbone"] = [given["model.backbone"]]  # So that its rows keep their labels.
    return load_spec(spec, kept)


def rows_to_keep(record: Record | None, spec: Spec, redo: Collection[str]) -> list[Row]:
    """Those whose searches stay as they are. `redo` has the user's words for rows."""
    if record is None or record.manifest.settings.method != spec.search.method:
        return []
    results = _results(record)
    rows = [record.manifest.rows[label] for label in {trial.row for trial in results}]
    afresh = {label for word in redo for label in rows_named(word, rows)}
    first = {trial.row: trial.hparams for trial in results if trial.index == 0}
    return [
        replace(row, defaults=row.defaults or first.get(row.label, {}))
        for row in rows
        if row.label not in afresh
    ]


def continue_record(
    old: Record, new: Manifest, redo: Collection[str]
) -> tuple[Record, list[Trial]]:
    """The record under the new manifest, and the old trials to set aside.

    Refuses any change that would make a result in the folder incomparable with new ones.
    """
    if any(row.shows_backbone for row in new.planned_rows):
        old = _showing_backbones(old)
    before, new = old.manifest, _continued(old.manifest, new, redo)
    redo = [row for row in redo if not _redo_was_cut_short(old, new, row)]
    results = [trial for trial in _results(old) if trial.row not in redo]
    if results:
        new.tie_tolerance, new.halving = before.tie_tolerance, new.halving and before.halving
        if new.precision == "auto":
            new.precision = before.precision

    changes = list(_differences(conditions(before), conditions(new)))
    if changes and results:
        raise InputError(
            f"{old.folder} holds trials that new ones could not be compared with: "
            f"{'; '.join(changes)}. Undo that, or choose another folder with --out."
        )
    changed = {
        row: found
        for row in new.plan.budgets
        if row in before.rows and (found := list(_row_changes(row, before, new, results)))
    }
    if refused := [row for row in changed if any(trial.row == row for trial in results)]:
        raise InputError(
            f"{old.folder} holds trials of {listed(refused)} that new ones could not be compared "
            f"with. For {refused[0]}, {'; '.join(changed[refused[0]])}. Undo that, choose another "
            f"folder with --out, or start afresh with --redo {' --redo '.join(refused)}."
        )
    stale = before.rows.keys() if changes else {*redo, *changed}
    aside = [trial for trial in old.everything() if trial.row in stale]
    return Record(old.folder, new, [t for t in old.everything() if t.row not in stale]), aside


def _results(record: Record) -> list[Trial]:
    return [trial for trial in record.everything() if trial.status != "failed"]


def _continued(before: Manifest, new: Manifest, redo: Collection[str]) -> Manifest:
    """The new manifest, with the folder's history."""
    (environment,) = new.environments
    upgraded = environment["versions"] != before.environments[-1]["versions"]
    return replace(
        new,
        id=before.id,
        name=before.name,
        rows=before.rows | new.rows,
        environments=[*before.environments, environment] if upgraded else before.environments,
        redone=sorted(redo),
        renamed={was: now for was, now in before.renamed.items() if was not in new.rows},
    )


def _showing_backbones(record: Record) -> Record:
    """The sweep with labels such as erm@resnet50, so that more backbones can join its one."""
    manifest, plan = record.manifest, record.manifest.plan
    rows = {was: replace(row, shows_backbone=bool(row.on)) for was, row in manifest.rows.items()}
    manifest = replace(
        manifest,
        rows={row.label: row for row in rows.values()},
        plan=replace(
            plan,
            budgets={rows[was].label: budget for was, budget in plan.budgets.items()},
            grids={rows[was].label: grid for was, grid in plan.grids.items()},
        ),
        redone=[rows[was].label for was in manifest.redone],
        renamed=manifest.renamed
        | {was: row.label for was, row in rows.items() if was != row.label},
    )
    return Record(record.folder, manifest, record.everything())


def _redo_was_cut_short(old: Record, new: Manifest, row: str) -> bool:
    """Then the same command resumes it, as it does any sweep."""
    before = old.manifest
    if row not in before.redone or any(_row_changes(row, before, new, _results(old))):
        return False
    settled = replace(new, precision=before.precision) if new.precision == "auto" else new
    unfinished = any(outcome(old, cell).counts["pending"] for cell in old.cells if cell.row == row)
    return unfinished and conditions(before) == conditions(settled)


def _row_changes(row: str, before: Manifest, now: Manifest, results: list[Trial]) -> Iterator[str]:
    old, new = before.rows[row], now.rows[row]
    if new.backbone == {"name": new.backbone_name}:  # It is not loaded yet.
        new = replace(new, backbone=old.backbone)
    yield from _differences(row_conditions(old), row_conditions(new))
    # A grid may grow. Dropping values that have run would hide part of the row's budget.
    # Under early stopping it may not, as more values would change which trials came earlier.
    own = (trial for trial in results if trial.row == row)
    may_grow = now.plan.grids and not now.halving
    if not (may_grow and all(now.plan.grid_index(trial) is not None for trial in own)):
        yield from (f"space.{change}" for change in _differences(old.space, new.space))


def _differences(before: Mapping[str, Any], now: Mapping[str, Any]) -> Iterator[str]:
    for key in {**before, **now}:
        if before.get(key) != now.get(key):
            yield f"{key} was {_shown(before.get(key))} and is now {_shown(now.get(key))}"


def _shown(value: Any) -> str:
    if isinstance(value, dict):  # A range.
        top = value["high"] - value["integer"]
        return f"{value['low']:g} to {top:g}{' (log)' if value['log'] else ''}"
    return "unset" if value is None else value if isinstance(value, str) else json.dumps(value)
