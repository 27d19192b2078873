"""Keeping MLflow up to date from a thread, so that training never waits for it."""

import contextlib
import logging
import shlex
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Self

from analysis.record.mlflow_uris import DATABASE, SQLITE
from analysis.record.rules import SelectedTrial
from analysis.record.schema import Trial
from analysis.record.sweep import Record
from analysis.selection.outcomes import outcome
from analysis.selection.winners import BestTrials
from tune.events import Listener, TrialResult
from tune.tracking.client import mlflow_session
from tune.tracking.runs import run_state, run_states
from tune.tracking.sync import MlflowSync
from tune.tracking.uris import describe_failure

LIVE_SECONDS = 10
"""A trial that ends sooner is written once, when it has ended."""
ROUND_SECONDS = 1
"""Running trials are looked at this often, also while many ended ones wait."""
RETRY_SECONDS = 10
LINKS_SECONDS = 30
"""The file of links grows with the sweep, so it is not written for each trial."""
PARTING_SECONDS = 60
"""How long a slow server may keep a finished sweep, and so its nodes, waiting."""
UPLOAD_SECONDS = 600
"""The same for each winner's model."""
log = logging.getLogger("casn")


class MlflowCallback(Listener):
    """The sweep's end waits for its runs. Leaving the block then adds the summary and models."""

    def __init__(self, record: Record, uri: str | None) -> None:
        self.record, self.uri, self.best = record, uri, BestTrials(record)
        self.backlog = deque(run_states(record, self.best))
        self.decided: deque[SelectedTrial] = deque()
        """The winners of cells that have ended."""
        self.running: dict[str, Trial] = {}
        """Each as of its latest evaluation. One is replaced, and never changed."""
        self.shown: dict[str, Trial] = {}
        """Those of them that MLflow has."""
        self.moving = threading.Lock()
        """Held while a trial goes from `running` to `backlog`."""
        self.wake, self.ending, self.abandoned = (threading.Event() for _ in range(3))
        self.mirror: MlflowSync | None = None
        self.failing = False
        self.links_due = 0.0
        self.uploads = 0

    def __enter__(self) -> Self:
        self.thread = _start(self._follow)
        return self

    def on_trial_start(self, trial: Trial) -> None:
        self.running[trial.key] = replace(trial, started=time.time())

    def on_evaluation(self, trial: Trial, index: int) -> None:
        if before := self.running.get(trial.key):
            # Without Ray, the trial goes on to append to its lists.
            steps, metrics = trial.steps[: index + 1], dict(trial.metrics)
            so_far = replace(trial, started=before.started, steps=steps, metrics=metrics)
            self.running[trial.key] = so_far

    def on_trial_lost(self, trial: Trial) -> None:
        self.running.pop(trial.key, None)

    def on_trial_end(self, result: TrialResult) -> None:
        record, best = self.record, self.best
        moved = [result.trial, *best.add(record, result.trial)]  # Its cell may have a new winner.
        states = [run_state(record, one, best.is_winner(one)) for one in moved]
        with self.moving:
            self.backlog.extend(states)
            self.running.pop(result.trial.key, None)
        if result.trial.cell in record.cells:
            found = outcome(record, result.trial.cell)
            if found.complete and found.winner:
                self.decided.append(found.winner)
        self.wake.set()

    def on_sweep_end(self) -> None:
        self.backlog.extend(run_states(self.record, self.best))  # The store may have been lost.
        self.ending.set()
        self.wake.set()
        self.thread.join(min(5, PARTING_SECONDS))
        if self.thread.is_alive():
            log.info("Waiting for MLflow to catch up.")
            self._wait(PARTING_SECONDS)

    def __exit__(self, kind: type | None, error: BaseException | None, trace: Any) -> None:
        try:
            if error is None:
                self._finish()
        finally:
            for event in (self.abandoned, self.ending, self.wake):
                event.set()
            self.thread.join(timeout=3)

    def _finish(self) -> None:
        refusal = None
        for work, patience in (
            (self._summarise, PARTING_SECONDS / 2),
            (self._upload, UPLOAD_SECONDS),
        ):
            if self.mirror and not (self.failing or self.thread.is_alive()):
                refusal = self.mirror.refusal()
                self.thread = _start(work)
                self._wait(patience)
        if refusal:
            log.warning("%s", refusal)
        if refusal or self.failing or self.thread.is_alive():
            folder = shlex.quote(str(self.record.folder))
            log.warning("MLflow lacks some results. `casn sync %s` adds them.", folder)

    def _wait(self, seconds: float) -> None:
        """A SQLite file gets as long as it needs, and each upload starts the time again."""
        uploads = None
        while uploads != self.uploads:
            uploads = self.uploads
            self.thread.join(None if (self.uri or SQLITE).startswith(SQLITE) else seconds)

    def _follow(self) -> None:
        # One session for all rounds, as Ray's threads read the environment that it changes.
        with self._reporting(), mlflow_session():
            while not self.abandoned.is_set():
                self.wake.clear()
                last_round = self.ending.is_set()
                with self._reporting():
                    self._catch_up(last_round)
                    self.failing = False
                if last_round:
                    break
                if self.failing:
                    self.ending.wait(RETRY_SECONDS)
                elif not (self.backlog or self.decided):
                    self.wake.wait(ROUND_SECONDS)
            if self.abandoned.is_set() and self.mirror:
                self.mirror.runs.stop_others()

    def _catch_up(self, last_round: bool) -> None:
        if self.mirror is None or not (self.uri or (self.record.folder / DATABASE).exists()):
            self.mirror, self.shown = (
                MlflowSync(self.record.folder, self.record.manifest, self.uri),
                {},
            )
        with self.moving:
            running, due = self.running.copy(), len(self.backlog)
        runs, now = self.mirror.runs, time.time()
        live = {key: one for key, one in running.items() if now - one.started >= LIVE_SECONDS}
        for key, trial in live.items():
            if self.shown.get(key) is not trial and not self.abandoned.is_set():
                runs.put_live(trial)
        self.shown, turn = live, time.monotonic() + ROUND_SECONDS
        for _ in range(due):
            if self.abandoned.is_set() or (live and not last_round and time.monotonic() > turn):
                return
            runs.put(self.backlog[0])
            self.backlog.popleft()
        if self.decided and not (self.backlog or last_round or self.abandoned.is_set()):
            self.mirror.put_model_early(self.record, self.decided.popleft())
        runs.stop_others(() if last_round else live)
        if (last_round or time.monotonic() > self.links_due) and not self.abandoned.is_set():
            self.mirror.write_links()
            self.links_due = time.monotonic() + (LINKS_SECONDS if runs.ended else 0)

    def _summarise(self) -> None:
        assert self.mirror is not None
        with self._reporting():
            self.mirror.put_summary()
            if not self.abandoned.is_set():  # The folder is no longer ours.
                self.mirror.write_links()

    def _upload(self) -> None:
        assert self.mirror is not None
        with self._reporting(), mlflow_session():
            for _ in self.mirror.put_models(self.record):
                self.uploads += 1
                if self.abandoned.is_set():
                    return

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        """No fault of MLflow may stop the sweep, and an outage is reported once."""
        try:
            yield
        except Exception as error:
            if not self.failing:
                log.warning("%s", describe_failure(self.record.folder, self.uri, error))
            self.mirror, self.failing = None, True


def _start(work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, name="casn-mlflow", daemon=True)
    thread.start()
    return thread
