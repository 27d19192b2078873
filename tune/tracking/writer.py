"""One run for each trial, running or ended. Writing a trial again changes nothing.

Ray's MLflowLoggerCallback would add a second run for each trial that a resume repeats.
"""

import time
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from analysis.record.mlflow_tags import IS_SUMMARY, PACKED_TRIAL, STARTED, SWEEP, TRIAL, unpack
from analysis.record.reader import read_trial, trial_path
from analysis.record.schema import Cell, Manifest, Trial
from analysis.sources.mlflow import all_pages
from tune.storage.report import set_aside_keys
from tune.tracking import runs
from tune.tracking.runs import ERROR, STATUS, Point, RunState, Tags, milliseconds

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

SUMMARY = "summary"
RUNNING, FINISHED, FAILED, KILLED = "RUNNING", "FINISHED", "FAILED", "KILLED"
EARLIER_TRIAL = "mlflow.casn.live"
"""Stored runs that never ended may have their trial's key here."""
Held = dict[tuple[str, int], float]
"""The value of each point, by its name and step."""


@dataclass(slots=True)
class KnownRun:
    id: str
    tags: dict[str, str]
    status: str = RUNNING
    has_dataset: bool = False
    parameters: Collection[str] = ()
    points: Held | None = field(default_factory=dict)
    """None until they are needed, and read."""

    @property
    def whole(self) -> bool:
        """Ending a run comes last, and so marks the copy as complete."""
        return self.status in (FINISHED, FAILED) and STARTED in self.tags


class RunWriter:
    """It knows the sweep's runs. After it has raised an error, make a new one."""

    def __init__(
        self, client: "MlflowClient", experiment: str, folder: Path, manifest: Manifest
    ) -> None:
        self.client, self.experiment = client, experiment
        self.folder, self.manifest = folder, manifest
        self.dataset = runs.dataset_input(manifest)
        self.known: dict[str, KnownRun] = {}
        self.refused: dict[str, Exception] = {}
        """By key, why a store that answers did not take a trial's run."""
        aside = set_aside_keys(folder)
        for found in self._search():
            key = found.data.tags.get(TRIAL)
            if key in aside and STARTED in found.data.tags and not trial_path(folder, key).exists():
                client.delete_run(found.info.run_id)
            else:
                self._adopt(found)

    @property
    def ended(self) -> dict[str, str]:
        """The id of the run of each trial that has ended."""
        return {key: run.id for key, run in self.known.items() if STARTED in run.tags}

    def put(self, state: RunState) -> None:
        """A new run takes four calls, and one that is up to date takes none."""
        self._isolated(state.key, lambda: self._put(state))

    def put_live(self, so_far: Trial) -> None:
        self._isolated(so_far.key, lambda: self._put_live(so_far))

    def stop_others(self, running: Collection[str] = ()) -> None:
        """Mark the runs that a kill or a lost worker left running."""
        for key, run in self.known.items():
            if run.status == RUNNING and key not in running:
                self.end(run, KILLED, time.time())

    def create(self, key: str, tags: Tags, started: float) -> KnownRun:
        given = {name: value for name, value in tags.items() if value is not None}
        given |= {SWEEP: self.manifest.id, "casn.name": self.manifest.name}
        run = self.client.create_run(self.experiment, milliseconds(started), given)
        self.known[key] = KnownRun(run.info.run_id, given)
        return self.known[key]

    def tag(self, run: KnownRun, wanted: Tags) -> None:
        for name, value in wanted.items():
            if value is None and name in run.tags:
                self.client.delete_tag(run.id, name)
                del run.tags[name]
            elif value is not None and value != run.tags.get(name):
                self.client.set_tag(run.id, name, value, synchronous=True)
                run.tags[name] = value

    def reword(
        self, run: KnownRun, name: str, ours: Collection[str | None], new: str | None
    ) -> None:
        """Change a name or a description, unless a user has, even while the sweep ran."""
        run.tags = self.client.get_run(run.id).data.tags
        if run.tags.get(name) in ours:
            self.tag(run, {name: new})

    def end(self, run: KnownRun, status: str, when: float) -> None:
        self.client.set_terminated(run.id, status, milliseconds(when))
        run.status, run.points = status, None

    def _put(self, state: RunState) -> None:
        run = self.known.get(state.key)
        same = run and run.whole and run.tags.get(STARTED) == repr(state.started)
        if not (run and same and unpack(PACKED_TRIAL, run.tags)):
            trial = read_trial(trial_path(self.folder, state.key))
            if trial.started != state.started:
                return  # It has run again since, and a later state follows.
            tags = runs.result_tags(trial)
            if run and same:
                self._label(run, state.cell, tags)
            else:
                # A failure has no curves of its own, so its run keeps what had arrived.
                points, final = runs.points(trial, state), trial.status != "failed"
                run = self._write(trial, state.labels | tags, points, final)
                self.end(run, FAILED if trial.error else FINISHED, trial.started + trial.seconds)
        self._name_dataset(run)
        self._label(run, state.cell, state.labels)

    def _label(self, run: KnownRun, cell: Cell, tags: Tags) -> None:
        before = runs.captions(cell, run.tags)
        for name, text in runs.captions(cell, {**run.tags, **tags}).items():
            if text != before[name]:
                self.reword(run, name, [before[name]], text)
        self.tag(run, tags)

    def _put_live(self, trial: Trial) -> None:
        tags = runs.labels(trial) | {STATUS: None, ERROR: None}
        self._name_dataset(self._write(trial, tags, list(runs.curves(trial)), final=False))

    def _write(self, trial: Trial, tags: Tags, points: list[Point], final: bool) -> KnownRun:
        from mlflow.entities import Metric, Param

        run, edits = self.known.get(trial.key), {}
        if run and not self._can_go_on(run, trial, points, final):
            edits = self._edits(run, trial.cell)
            self.client.delete_run(self.known.pop(trial.key).id)  # No point can be removed.
            run = None
        if run is None:
            first = {**runs.captions(trial.cell, tags), **edits, **tags}
            run = self.create(trial.key, first, trial.started)
        elif run.status != RUNNING:
            self.client.update_run(run.id, RUNNING)
            run.status = RUNNING
        self._label(run, trial.cell, tags)
        # A trial that starts again measures the same points at new times, and MLflow would
        # store them twice.
        held, wanted = self._held(run), runs.parameters(trial)
        metrics = [Metric(*one) for one in points if (one.name, one.step) not in held]
        parameters = [Param(*one) for one in wanted.items() if one[0] not in run.parameters]
        self.client.log_batch(run.id, metrics, parameters, synchronous=True)
        held |= _by_place(points)
        run.parameters = tuple(wanted)
        return run

    def _edits(self, run: KnownRun, cell: Cell) -> dict[str, str]:
        """The name, the description and the tags that a user has given it."""
        tags = self.client.get_run(run.id).data.tags
        ours = runs.captions(cell, tags)
        return {
            name: text
            for name, text in tags.items()
            if text != ours.get(name) and not name.startswith(("casn.", "mlflow.casn."))
        }

    def _can_go_on(self, run: KnownRun, trial: Trial, points: list[Point], final: bool) -> bool:
        """Not if the trial was redone, or if a GPU gave other figures the second time."""
        if run.whole and run.tags.get(STATUS) != "failed":
            return False
        wanted, reached = _by_place(points), max(trial.steps, default=-1)
        ours = {one.name for one in points}
        return all(
            wanted.get((name, step)) == value
            for (name, step), value in self._held(run).items()
            if name in ours and (final or step <= reached)
        )

    def _held(self, run: KnownRun) -> Held:
        if run.points is None:
            run.points = {
                (name, point.step): point.value
                for name in self.client.get_run(run.id).data.metrics
                for point in self.client.get_metric_history(run.id, name)
            }
        return run.points

    def _name_dataset(self, run: KnownRun) -> None:
        if not run.has_dataset:
            self.client.log_inputs(run.id, [self.dataset])
            run.has_dataset = True

    def _isolated(self, key: str, write: Callable[[], None]) -> None:
        """A run that the store refuses holds up no other. In an outage, the search raises."""
        for _ in range(2):
            try:
                write()
            except Exception as error:  # It may have taken effect all the same.
                found = self._search(key)
                self.known.pop(key, None)
                for run in found:
                    self._adopt(run)
                self.refused[key] = error
            else:
                self.refused.pop(key, None)
                return

    def _search(self, key: str = "") -> list["Run"]:
        query = f"tags.`{SWEEP}` = '{self.manifest.id}'"
        query += f" and tags.`{TRIAL}` = '{key}'" if key else ""
        found = all_pages(self.client.search_runs, [self.experiment], query)
        return list({run.info.run_id: run for run in found}.values())

    def _adopt(self, found: "Run") -> None:
        data, info = found.data, found.info
        key = data.tags.get(TRIAL) or data.tags.get(EARLIER_TRIAL)
        if not (key := SUMMARY if IS_SUMMARY in data.tags else key):
            return  # A user's run, which they have tagged with the sweep.
        has_dataset = bool(found.inputs and found.inputs.dataset_inputs)
        run = KnownRun(info.run_id, data.tags, info.status, has_dataset, tuple(data.params), None)
        if self.known.setdefault(key, run).id != run.id:
            self.client.delete_run(run.id)


def _by_place(points: Iterable[Point]) -> Held:
    return {(one.name, one.step): one.value for one in points}
