"""Reading a sweep folder of DomainBed's, which has a folder with results.jsonl for each run."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from analysis.errors import ResultsError
from analysis.record.rows import Row
from analysis.record.schema import DataSummary, Manifest, Plan, Trial, short_label
from analysis.record.sweep import Record
from analysis.record.wording import listed
from analysis.sources.domainbed_log import PROTOCOL, Launch, read_log
from casn.metrics import ACCURACY

RESULTS = "results.jsonl"
DOMAINS = {
    "ColoredMNIST": ("+90%", "+80%", "-90%"),
    "RotatedMNIST": ("0", "15", "30", "45", "60", "75"),
    "VLCS": ("C", "L", "S", "V"),
    "PACS": ("A", "C", "P", "S"),
    "OfficeHome": ("A", "C", "P", "R"),
    "TerraIncognita": ("L100", "L38", "L43", "L46"),
    "DomainNet": ("clip", "info", "paint", "quick", "real", "sketch"),
}
"""DomainBed's results number the domains. These are the names in its tables."""
DEPTH = 6
"""How many folders deep runs are looked for."""


def is_domainbed_sweep(folder: Path) -> bool:
    return any(_result_files(folder))


def read_domainbed(folder: Path) -> list[Record]:
    by_dataset: dict[str, list[Launch]] = defaultdict(list)
    damaged, unscored = [], []
    for path in sorted(_result_files(folder)):
        launches, torn = read_log(path)
        damaged += [f"line {number} of {_name(folder, path)}" for number in torn]
        for launch in launches:
            if launch.held_out:
                by_dataset[launch.dataset].append(launch)
            else:
                unscored.append(_name(folder, path))
    if not by_dataset and unscored:
        raise ResultsError(f"No run in {folder} holds out a domain. Train with --test_envs.")
    if not by_dataset:
        raise ResultsError(f"No run in {folder} has been evaluated yet. Try again later.")
    records = [_record(folder, launches) for _, launches in sorted(by_dataset.items())]
    for record in records:
        record.warnings += _note("Damaged lines are left out, and may have held a winner", damaged)
        record.warnings += _note("Runs that hold out no domain are left out", unscored)
    return records


def _result_files(folder: Path) -> Iterator[Path]:
    seen = set()
    for parent, children, files in os.walk(folder, followlinks=True):
        here = Path(parent)
        again = (real := here.resolve()) in seen  # A link such as `latest` adds no run.
        seen.add(real)
        stop = again or len(here.relative_to(folder).parts) == DEPTH
        children[:] = [] if stop else sorted(name for name in children if name[0] != ".")
        if RESULTS in files and not again:
            yield here / RESULTS


def _name(folder: Path, path: Path) -> str:
    return folder.name if path.parent == folder else path.parent.relative_to(folder).as_posix()


def _note(text: str, names: Iterable[str]) -> list[str]:
    distinct = dict.fromkeys(names)
    return [f"{text}: {listed(distinct, 4)}."] if distinct else []


def _record(folder: Path, launches: Sequence[Launch]) -> Record:
    runs, finished = _standing(launches)
    for run in finished:
        run.check_scores()
    _check_comparable(runs, finished)
    dataset, names = runs[0].dataset, _domain_names(runs)
    rows = sorted({run.row for run in runs}, key=lambda row: (row != "erm", row))
    tried = {row: sorted({run.configuration for run in runs if run.row == row}) for row in rows}
    fewest = min(len(run.held_out) for run in runs)
    columns = {run.held_out for run in runs if len(run.held_out) == fewest}
    plan = Plan(
        budgets={row: len(tried[row]) for row in rows},
        grids={},
        test_domains=[tuple(names[i] for i in group) for group in sorted(columns)],
        seeds=sorted({run.seed for run in runs}),
    )
    longest = max(finished or runs, key=lambda run: run.steps[-1]).steps
    backbone = {"name": runs[0].backbone}
    manifest = Manifest(
        id="",
        name=f"{folder.name}: {dataset}",
        spec={
            "search": {"method": "random", "trials": max(plan.budgets.values())},
            "train": {"steps": longest[-1] + 1, "eval_every": longest[:2][-1]},
            "departures": [f"{k} {v}" for k, v in runs[0].protocol.items() if v != PROTOCOL[k]],
        },
        data=DataSummary(name=dataset, domains=list(names.values())),
        rows={row: Row(name=row, algorithm=row, backbone=backbone) for row in rows},
        plan=plan,
        regime="features",
        precision="fp32",
        tie_tolerance=0.0,  # So that the winners are those of its own tables.
    )
    sharing = Counter(run.path for run in runs)
    # A run that has not ended counts as pending: its best step may be yet to come.
    trials = [
        Trial(
            key=_name(folder, run.path) + (f":{run.line}" if sharing[run.path] > 1 else ""),
            row=run.row,
            train_domains=tuple(names[i] for i in run.validated),
            test_domains=tuple(names[i] for i in run.held_out),
            seed=run.seed,
            index=tried[run.row].index(run.configuration),
            hparams=run.hparams,
            role="auxiliary" if len(run.held_out) == fewest + 1 else "main",
            steps=run.steps,
            selection=manifest.settings.selection,
            metric=ACCURACY.name,
            tie_tolerance=manifest.tie_tolerance,
            scores={
                ACCURACY.name: {
                    split: {names[i]: list(curve) for i, curve in curves.items()}
                    for split, curves in run.accuracy.items()
                }
            },
        )
        for run in finished
    ]
    record = Record(folder, manifest, trials)
    record.from_domainbed = True
    record.warnings += _on_training(finished, names)
    record.warnings += _on_launches(folder, launches, runs, finished)
    return record


def _standing(launches: Sequence[Launch]) -> tuple[list[Launch], list[Launch]]:
    """The launch that stands for each run of each file, and those of them that have ended.

    No score has a part in the choice.
    """
    furthest: dict[int, int] = defaultdict(int)
    for one in launches:
        furthest[one.planned_steps] = max(furthest[one.planned_steps], one.steps[-1])
    ended = {one for one in launches if one.has_ended(furthest[one.planned_steps])}
    ranked = sorted(launches, key=lambda one: (one in ended, one.steps[-1], one.line))
    chosen = set({(one.path, one.place): one for one in ranked}.values())
    runs = [one for one in launches if one in chosen]
    return runs, [one for one in runs if one in ended]


def _domain_names(runs: Sequence[Launch]) -> dict[int, str]:
    each = [{*r.accuracy["in"], *r.accuracy["out"], *r.held_out, *r.sources} for r in runs]
    used, known = set().union(*each), DOMAINS.get(runs[0].dataset, ())
    skips = any(run.sources or len(its) <= max(its) for run, its in zip(runs, each, strict=True))
    # Fewer domains with no gap in their numbers may have been numbered anew.
    if max(used) + 1 == len(known) or (skips and max(used) < len(known)):
        return {i: f"env{i}" for i in used} | dict(enumerate(known))
    return {i: f"env{i}" for i in sorted(used)}


def _on_training(finished: Sequence[Launch], names: dict[int, str]) -> list[str]:
    def case(run: Launch, envs: Iterable[int]) -> str:
        held_out = short_label(tuple(names[i] for i in run.held_out))
        return f"{short_label(tuple(names[i] for i in sorted(envs)))} for {held_out}"

    limited, unlogged = [], []
    for run in finished:
        others = names.keys() - run.held_out
        if run.sources and run.sources != others:
            limited.append(case(run, run.sources))
        if set(run.validated) != (run.sources or others):
            unlogged.append(case(run, run.validated))
    adapting = Counter(run.row for run in finished if run.adapts)
    runs = Counter(run.row for run in finished)
    return [
        *_note(
            "Domain adaptation, not generalisation. These trained on unlabelled images of their "
            "held-out domain",
            (f"{row} ({count} of {runs[row]} runs)" for row, count in adapting.items()),
        ),
        *_note("Runs trained on only some of the other domains", limited),
        *_note("Runs log only some domains, so selection is by these alone", unlogged),
    ]


def _on_launches(
    folder: Path, launches: Sequence[Launch], runs: Sequence[Launch], finished: Sequence[Launch]
) -> list[str]:
    def ending(one: Launch) -> str:
        return f"{_name(folder, one.path)} (to step {one.steps[-1]:,})"

    filled, counted = {run.place for run in finished}, set(finished)
    return [
        *_note(
            "Of a run that was launched again, the longest finished launch counts, or the last "
            "such. Aborted or repeated launches are left out",
            (ending(one) for one in launches if one.place in filled and one not in counted),
        ),
        *_note(
            "Runs that stop short, or that state no steps and lack the file done, count as pending",
            (ending(run) for run in runs if run.place not in filled),
        ),
    ]


def _check_comparable(runs: Sequence[Launch], finished: Sequence[Launch]) -> None:
    def refuse(one: Launch, other: Launch, fault: str) -> ResultsError:
        if one.path == other.path:
            which = f"that end at lines {one.line} and {other.line} of {one.path}"
            fix = "Move each sweep's lines to a results.jsonl in a folder of its own."
        else:
            which = f"{one.path.parent} and {other.path.parent}"
            fix = "Give each sweep a folder of its own, and name that."
        return ResultsError(f"The runs {which} {fault}, so one table cannot hold both. {fix}")

    first = runs[0]
    for run in runs:
        if run.backbone != first.backbone:
            raise refuse(first, run, f"use {first.backbone} and {run.backbone}")
        if differing := [key for key in PROTOCOL if run.protocol[key] != first.protocol[key]]:
            raise refuse(first, run, f"differ in {differing[0]}")
    places: dict[tuple[Any, ...], Launch] = {}
    columns: dict[tuple[int, ...], Launch] = {}
    for run in finished:
        if (other := finished[0]).steps[-1] != run.steps[-1]:
            lengths = f"{other.steps[-1] + 1:,} and {run.steps[-1] + 1:,}"
            raise refuse(other, run, f"trained {lengths} steps")
        if (other := columns.setdefault(run.held_out, run)).validated != run.validated:
            raise refuse(other, run, "hold out the same domains but train on or log different ones")
        if (other := places.setdefault(run.place, run)) is not run:
            raise refuse(other, run, "have the same algorithm, held-out domains and seeds")
