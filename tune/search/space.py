"""The rows of a spec, each with the space that it searches."""

import logging
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from analysis.record.rows import FAMILY, VARIANTS, Row, rows_named
from casn.algorithms.hyperparameters import Choice, Hyperparameter, Range, Search, Value
from casn.algorithms.registry import ALGORITHMS
from casn.errors import InputError, suggest
from tune.search.needs import check_needs
from tune.search.rows import ListedRow, listed_rows
from tune.spec.backbones import per_backbone
from tune.spec.model import regime_of
from tune.spec.plugins import Code
from tune.spec.schema import Spec, spec_error

TRUTH = {"true": True, "yes": True, "false": False, "no": False}
log = logging.getLogger("casn")


@dataclass(frozen=True)
class AlgorithmSpec:
    """A row with the code that it runs."""

    row: Row
    code: Code
    hyperparameters: tuple[Hyperparameter, ...]
    space: dict[str, Search]

    @property
    def name(self) -> str:
        return self.row.label

    @property
    def algorithm(self) -> str:
        return self.row.algorithm

    @property
    def fixed(self) -> dict[str, Value]:
        """The settings that the algorithm's name stands for."""
        variant = self.algorithm.removeprefix(f"{FAMILY}-")
        return {"exogeneity": variant} if self.algorithm in VARIANTS else {}


def resolve_rows(spec: Spec, begun: Iterable[Row] = ()) -> dict[str, AlgorithmSpec]:
    """By label. Under a list of backbones, all rows on the first, then all on the second.
    One that needs no backbone comes once.

    The rows that have `begun` keep their searches and defaults, unless the spec gives others.
    """
    stored = {(row.name, row.algorithm, row.version): row for row in begun}
    listed, regime = listed_rows(spec), regime_of(spec)
    declared = {n: row.code.algorithm._all_hyperparameters(regime) for n, row in listed.items()}
    given: dict[str, dict[str, tuple[str, Any]]] = {name: {} for name in listed}
    written = []
    for section, targets, entries in _sections(spec, listed):
        for key, value in entries.items():
            written.append(f"{section}.{key}")
            owners = [n for n in targets if key in (h.name for h in declared[n])]
            if not owners:
                raise spec_error(
                    spec, _unknown_key(section, key, {n: declared[n] for n in targets})
                )
            for owner in owners:
                given[owner][key] = f"{section}.{key}", value
    used = {key for entries in given.values() for key, _ in entries.values()}
    for key in (key for key in written if key not in used):
        log.warning("%s has no effect: each row has its own entry for it in space.", key)
    rows = {}
    for name, entry in listed.items():
        before = stored.get((name, entry.algorithm, entry.code.version))
        rows[name] = _row(spec, name, entry, declared[name], given[name], before)
        if kept := [key for key in rows[name].row.given if key not in given[name]]:
            log.info("%s keeps the search for %s that it began with.", name, ", ".join(kept))
    _check_effective(spec, rows, given)
    for name, row in rows.items():
        check_needs(spec, name, row.code.algorithm, row.space)
    several = isinstance(spec.model.backbone, list)
    backbones = [{"name": name} if name else None for name in per_backbone(spec)]
    repeated = (
        replace(one, row=replace(one.row, backbone=backbone, shows_backbone=several))
        if not one.code.algorithm.takes_terms
        else one
        for backbone in backbones
        for one in rows.values()
    )
    return {row.name: row for row in repeated}


def rows_to_redo(names: Iterable[str], rows: Mapping[str, AlgorithmSpec]) -> set[str]:
    redo: set[str] = set()
    for name in map(str.lower, names):
        matches = rows_named(name, (one.row for one in rows.values()))
        if not matches:
            raise InputError(f"--redo {name} names no row of this sweep: {', '.join(rows)}.")
        redo.update(matches)
    return redo


def _sections(
    spec: Spec, rows: Mapping[str, ListedRow]
) -> Iterator[tuple[str, list[str], Mapping[str, Any]]]:
    """Each with the rows that it applies to, from the most general to the most specific."""
    named = [name for name, row in rows.items() if name != row.algorithm]
    algorithms = [FAMILY, *ALGORITHMS, *(row.algorithm for row in rows.values())]
    scopes = list(dict.fromkeys([*algorithms, *named]))
    yield "space", list(rows), {k: v for k, v in spec.space.items() if k not in scopes}
    for scope in scopes:
        if scope in named:
            yield f"{scope}'s space", [scope], rows[scope].space
        if scope not in spec.space:
            continue
        # The family has the ablation too, which is only fair under the same settings.
        targets = [
            name
            for name, row in rows.items()
            if scope in (name, row.algorithm, row.algorithm.partition("-")[0])
        ]
        if not targets:
            problem = f"space.{scope} names no row of this sweep, which has {', '.join(rows)}."
            raise spec_error(spec, f"{problem} Remove it{_by_option(f'space.{scope}')}.")
        if not isinstance(spec.space[scope], dict):
            raise spec_error(spec, f"space.{scope} must be a mapping, such as {{lr: 1e-3}}.")
        yield f"space.{scope}", targets, spec.space[scope]


def _unknown_key(section: str, key: str, rows: Mapping[str, Iterable[Hyperparameter]]) -> str:
    problem = f"{section}.{key} is not a hyperparameter of {' or '.join(rows)}."
    if "@" in key:
        return f"{problem} A row searches alike on every backbone, so leave out the @ and its name."
    if key == "exogeneity":
        return f"{problem} List the variants under the top-level key exogeneity."
    if key in ("steps", "eval_every"):
        return f"{problem} Did you mean train.{key}?"
    if owners := [
        n for n, row in ALGORITHMS.items() if key in (h.name for h in row.hyperparameters)
    ]:
        removal = f"Remove it{_by_option(f'{section}.{key}')}"
        return f"{problem} {removal}, or add {' or '.join(owners)} to the sweep."
    known = [h.name for declared in rows.values() for h in declared]
    return f"{problem} {suggest(key, known + list(rows) * (section == 'space'))}"


def _by_option(key: str) -> str:
    """How to remove an entry without editing the spec. --set cannot reach into a named row."""
    return f" (on the command line: --set {key}=null)" if key.startswith("space.") else ""


def _row(
    spec: Spec,
    name: str,
    listed: ListedRow,
    declared: Iterable[Hyperparameter],
    given: Mapping[str, tuple[str, Any]],
    stored: Row | None,
) -> AlgorithmSpec:
    hyperparameters = tuple(h.for_steps(spec.train.steps).typed() for h in declared)
    grid = spec.search.method == "grid"
    space: dict[str, Search] = {}
    for h in hyperparameters:
        if h.name not in given:
            space[h.name] = Choice((h.default,)) if grid or h.search is None else h.search
            if stored and (search := stored.space.get(h.name)):
                space[h.name] = (
                    Range(**search) if isinstance(search, dict) else Choice(tuple(search))
                )
            continue
        key, value = given[h.name]
        try:
            space[h.name] = _parse(h, value)
        except ValueError as error:
            raise spec_error(spec, f"{key} {error}.") from None
        if grid and isinstance(space[h.name], Range):
            raise spec_error(spec, f"{key} is a range, but a grid needs a list of values.")
    searches = {
        key: list(search.values) if isinstance(search, Choice) else asdict(search)
        for key, search in space.items()
    }
    # A default search need not hold its default, as a weight decay of 0 shows. The user's must.
    defaults = {
        h.name: h.default if space[h.name] == h.search else space[h.name].nearest(h.default)
        for h in hyperparameters
    }
    if stored:
        same = (key for key in searches if stored.space.get(key) == searches[key])
        defaults |= {key: stored.defaults[key] for key in same if key in stored.defaults}
    row = Row(
        name=name,
        algorithm=listed.algorithm,
        version=listed.code.version,
        entry=listed.entry,
        space=searches,
        defaults=defaults,
        given=[key for key in space if key in given or (stored and key in stored.given)],
    )
    return AlgorithmSpec(row, listed.code, hyperparameters, space)


def _parse(h: Hyperparameter, value: Any) -> Search:
    if isinstance(value, dict):
        return _parse_range(h, value)
    if value is None or value == []:
        raise ValueError("is empty. Give a value, a list or a range")
    if isinstance(value, list) and (odd := [v for v in value if re.fullmatch(r"0\d+", str(v))]):
        raise ValueError(f"lists {odd[0]}, as if after a decimal comma. Use decimal points")
    # Sorted, so that the order in which values are written or added changes no result.
    return Choice(tuple(sorted(set(map(h.parse, value if isinstance(value, list) else [value])))))


def _parse_range(h: Hyperparameter, given: Mapping[str, Any]) -> Search:
    if h.options:
        raise ValueError(f"cannot be a range. List values from {', '.join(h.options)}")
    for key in given.keys() - {"low", "high", "log"}:
        raise ValueError(f"has the key {key}, but a range has low, high and log")
    if not {"low", "high"} <= given.keys():
        raise ValueError("needs both low and high")
    low, high = float(h.parse(given["low"])), float(h.parse(given["high"]))
    log = TRUTH.get(str(given.get("log", False)).lower())
    if log is None:
        raise ValueError(f"has log: {given['log']}, which must be true or false")
    if low >= high:
        raise ValueError(
            f"is an empty range: low {low:g} is not below high {high:g}. "
            + ("Swap them" if low > high else "Give the value alone to fix it")
        )
    if log and low <= 0:
        raise ValueError("is on a log scale, so low must be above 0")
    if isinstance(h.default, int):
        return Range(low, math.floor(high) + 1, log, integer=True)
    return Range(low, high, log)


def _check_effective(
    spec: Spec,
    rows: Mapping[str, AlgorithmSpec],
    given: Mapping[str, Mapping[str, tuple[str, Any]]],
) -> None:
    """Refuse a setting that could have no effect in any trial."""
    idle, used = {}, set()
    for row in rows.values():
        for h in row.hyperparameters:
            if h.name in given[row.name] and h.only_if:
                key, (switch, needed) = given[row.name][h.name][0], h.only_if
                idle[key] = f"{key} has an effect only with `{switch}: {needed}`."
                if row.space[switch].nearest(needed) == needed:
                    used.add(key)
    for key in sorted(idle.keys() - used):
        raise spec_error(spec, f"{idle[key]} Add that to space, or remove it{_by_option(key)}.")
