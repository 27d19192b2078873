"""How a sweep may change when it is resumed, and the refusal to mix trials."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

from analysis.record.rows import backbone_label, backbones_of, join_row, row_of
from analysis.record.schema import Manifest, Trial
from analysis.record.sweep import Record
from analysis.selection.outcomes import outcome
from casn.errors import InputError
from tune.search.identity import Identity, backbone_change


def continue_record(
    old: Record, new: Manifest, redo: Collection[str]
) -> tuple[Record, list[Trial]]:
    """The record under the new manifest, and the old trials to set aside.

    Refuses any change that would make a result in the folder incomparable with new ones.
    """
    old = _as_list(old) if None not in backbones_of(new) else old
    before = old.manifest
    for row, signature in new.rows.items():
        if signature.get("backbone", True) is None and row in before.rows:  # It is not loaded.
            signature["backbone"] = before.rows[row]["backbone"]
    new = replace(
        new,
        format=max(new.format, before.format),
        id=before.id,
        name=before.name,
        tie_tolerance=before.tie_tolerance,
        rows=before.rows | new.rows,
        first_backbone=None if None in backbones_of(new) else before.first_backbone,
    )
    (environment,) = new.environments
    new.environments = list(before.environments)
    if environment["versions"] != before.environments[-1]["versions"]:
        new.environments.append(environment)
    new.redone = sorted(redo)
    redo = [row for row in redo if not _redo_was_cut_short(old, new, row)]
    kept = [trial for trial in old.everything() if trial.row not in redo]
    results = [trial for trial in kept if trial.status != "failed"]
    if kept and any(backbones_of(before).values()) and new.precision == "auto":
        new.precision = before.precision

    changed = list(Identity(new).changes_since(Identity(before)))
    if changed and results:
        raise InputError(
            f"{old.folder} holds trials that new ones could not be compared with: "
            f"{'; '.join(changed)}. Undo that, or choose another folder with --out."
        )
    stale = set(before.rows) if changed else set(redo)
    for row in new.plan.budgets.keys() & before.rows.keys():
        own = [trial for trial in results if trial.row == row]
        if changes := list(_row_changes(row, before, new, own)):
            if own:
                raise InputError(
                    f"{old.folder} holds trials of {row} that new ones could not be compared "
                    f"with: {'; '.join(changes)}. Undo that, choose another folder with --out, "
                    f"or run the row afresh with --redo {row}."
                )
            stale.add(row)
    aside = [trial for trial in old.everything() if trial.row in stale]
    return Record(old.folder, new, [trial for trial in kept if trial.row not in stale]), aside


def _as_list(record: Record) -> Record:
    """A sweep of one backbone as if it had listed it, so that more can join. No trial changes."""
    manifest, plan = record.manifest, record.manifest.plan
    if not manifest.backbone:
        return record
    label = backbone_label(manifest.backbone["name"])

    def renamed(by_row: Mapping[str, Any]) -> dict[str, Any]:
        return {join_row(row, label): value for row, value in by_row.items()}

    rows = {row: its | {"backbone": manifest.backbone} for row, its in manifest.rows.items()}
    manifest = replace(
        manifest,
        backbone=None,
        first_backbone=label,
        rows=renamed(rows),
        plan=replace(plan, budgets=renamed(plan.budgets), grids=renamed(plan.grids)),
        redone=[join_row(row, label) for row in manifest.redone],
    )
    return Record(record.folder, manifest, record.everything())


def _redo_was_cut_short(old: Record, new: Manifest, row: str) -> bool:
    """Then the same command resumes it, as it does any sweep."""
    before = old.manifest
    if row not in before.redone or before.rows[row] != new.rows[row]:
        return False
    unfinished = any(outcome(old, cell).counts["pending"] for cell in old.cells if cell.row == row)
    return unfinished and not any(Identity(new).changes_since(Identity(before)))


def _row_changes(row: str, before: Manifest, now: Manifest, results: list[Trial]) -> Iterator[str]:
    old, new = before.rows[row], now.rows[row]
    yield from backbone_change(old.get("backbone"), new.get("backbone"))
    if (was := row_of(before, row).algorithm) != (is_now := row_of(now, row).algorithm):
        yield f"its algorithm was {was} and is now {is_now}"
        return
    if old["version"] != new["version"]:
        yield f"its code was version {old['version']} and is now version {new['version']}"
    # A grid may grow. Dropping values that have run would hide part of the row's budget.
    # Under early stopping it may not, as more values would change which trials came earlier.
    may_grow = now.plan.grids and not now.halving
    if may_grow and all(now.plan.grid_index(trial) is not None for trial in results):
        return
    for name in old["space"] | new["space"]:
        if (earlier := old["space"].get(name)) != (search := new["space"].get(name)):
            yield f"space.{name} was {_describe(earlier)} and is now {_describe(search)}"


def _describe(search: Any) -> str:
    if not isinstance(search, dict):
        return "its default" if search is None else str(search)
    high = search["high"] - search["integer"]
    return f"{search['low']:g} to {high:g}{' (log)' if search['log'] else ''}"
