"""Which trials are out, and what becomes of one whose worker is lost, hangs or has a bad GPU."""

import logging
import time
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import ray

from analysis.record.schema import Trial
from casn.models.device import warn_of_emulated_bf16
from tune.events import Listener, TrialResult
from tune.execution.gpus import Capacity, Gpu, GpuHealth
from tune.search.queue import TrialQueue, TrialRequest
from tune.spec.schema import RecoverySection
from tune.storage.snapshots import snapshot_version
from tune.trial import as_failed

FALSE_STARTS = 10
"""How often a trial may lose a worker before it has begun. A dead node can leave many idle ones."""
log = logging.getLogger("casn")


@dataclass(frozen=True, repr=False)
class Worker:
    actor: ray.actor.ActorHandle
    node: str
    host: str
    log: str | None
    gpu: Gpu | None
    emulator: str | None = None
    """The name of its device, if that lacks the bf16 in which its trials run."""


@dataclass(repr=False)
class Heartbeat:
    """A running trial's word to the driver."""

    worker: Worker
    so_far: Trial | None
    """As of its latest evaluation."""
    step: int | None = None


@dataclass(repr=False)
class GpuFault:
    """The worker's last word. It stays idle on its GPU until the driver ends it."""

    worker: Worker
    outcome: TrialResult | str
    """The failed trial, or why torch cannot open the GPU at all."""


class Loss(NamedTuple):
    cause: str
    counts: bool = True
    """Against the trial's retries."""


@dataclass
class _Out:
    request: TrialRequest
    began: float | None = None
    worker: Worker | None = None
    evaluations: int = 0
    """Those that the listener has heard of."""


class Dispatcher:
    """Settles each of the queue's trials exactly once.

    The retries are ours, as Tune's `max_failures` gives up on a trial whose reused actor died.
    """

    def __init__(self, queue: TrialQueue, recovery: RecoverySection, listener: Listener) -> None:
        self.queue, self.recovery, self.listener = queue, recovery, listener
        self.out: dict[str, _Out] = {}
        self.again: list[TrialRequest] = []
        self.losses: Counter[tuple[object, ...]] = Counter()
        self.workers: dict[object, Worker] = {}
        """By actor. Each introduces itself once, and then runs many trials."""
        self.gpus = GpuHealth()
        self.idle: dict[str, Worker] = {}
        self.faulted: dict[str, TrialResult] = {}
        """The latest failure of each trial that is being tried on other GPUs."""

    def hand_out(self, ticket: str) -> TrialRequest | None:
        request = self.again.pop() if self.again else self.queue.take()
        if request:
            self.out[ticket] = _Out(request)
        return request

    def began(self, ticket: str, actor: object = None) -> None:
        out = self.out[ticket]
        out.began, out.worker = time.monotonic(), self.workers.get(actor)
        self.listener.on_trial_start(out.request.trial)
        if out.worker:
            self.listener.on_progress(out.request.trial, out.worker.host, None)

    def hear(self, ticket: str, heartbeat: Heartbeat) -> None:
        if out := self.out.get(ticket):
            name = heartbeat.worker.emulator
            if name and all(known.emulator != name for known in self.workers.values()):
                warn_of_emulated_bf16(name)
            out.worker = self.workers[heartbeat.worker.actor] = heartbeat.worker
            self.listener.on_progress(out.request.trial, out.worker.host, heartbeat.step)
            if heartbeat.so_far:
                self._tell_evaluations(out, heartbeat.so_far)

    def settle(self, ticket: str, outcome: TrialResult | Loss) -> None:
        self._forget_idle(ticket)
        out = self.out.pop(ticket, None)
        if out is None:  # Its worker died after the result had come, or was ended by us.
            return
        if isinstance(outcome, TrialResult):
            self._tell_evaluations(out, outcome.trial)
            self._end(outcome, out.worker)
            return
        trial, had_begun = out.request.trial, out.began is not None
        # A new snapshot starts a new count, so that a long trial outlives many short allocations.
        stage = trial.key, had_begun, snapshot_version(self.queue.record.folder, trial.key)
        if outcome.counts:
            self.losses[stage] += 1
        losses = self.losses[stage]
        if losses > (self.recovery.retries if had_begun else FALSE_STARTS):
            times = "once," if losses == 1 else f"{losses} times, lastly"
            self._fail(out, f"it lost its worker {times} as {outcome.cause}")
            return
        if had_begun:
            log.warning("%s lost its worker, as %s. It is tried again.", trial.name, outcome.cause)
        self._try_again(out)

    def move(self, ticket: str, fault: GpuFault) -> None:
        """Send the trial elsewhere. `review_gpus` gives it up if there is nowhere else."""
        out, gpu = self.out.pop(ticket, None), fault.worker.gpu
        if out is None:
            return
        assert gpu is not None
        key = None
        if isinstance(fault.outcome, TrialResult):
            key = out.request.trial.key
            self.faulted[key] = fault.outcome
        self.idle[ticket] = fault.worker
        self.gpus.failed(ticket, gpu, key)
        self._try_again(out)

    def review_gpus(self, capacity: Capacity) -> None:
        """Call it before more trials are handed out."""
        if not (self.idle or self.faulted):
            return
        waiting, self.again = self.again, []
        for request in waiting:
            key = request.trial.key
            if key in self.faulted and self.gpus.is_hopeless(key, capacity):
                self._end(self.faulted[key])
            else:
                self.again.append(request)
        next_key = self.again[-1].trial.key if self.again else None
        self.release(self.gpus.to_release(capacity, next_key))

    def release(self, tickets: list[str]) -> None:
        for ticket in tickets:
            ray.kill(self.idle[ticket].actor)
            self._forget_idle(ticket)

    def running_for(self, seconds: float) -> dict[str, _Out]:
        now = time.monotonic()
        return {k: out for k, out in self.out.items() if out.began and now - out.began > seconds}

    def end_overdue(self) -> None:
        """From outside, since a hung worker cannot be asked."""
        if limit := self.recovery.time_limit:
            for ticket, out in self.running_for(limit).items():
                if out.worker is None:  # Its first word comes before it trains.
                    continue
                del self.out[ticket]
                ray.kill(out.worker.actor)
                self._fail(out, f"it ran for longer than recovery.time_limit, {limit:g} s")

    def _tell_evaluations(self, out: _Out, so_far: Trial) -> None:
        for index in range(out.evaluations, len(so_far.steps)):
            self.listener.on_evaluation(so_far, index)
        out.evaluations = len(so_far.steps)

    def _try_again(self, out: _Out) -> None:
        self.listener.on_trial_lost(out.request.trial)
        self.again.append(out.request)

    def _forget_idle(self, ticket: str) -> None:
        self.idle.pop(ticket, None)
        self.gpus.idle.pop(ticket, None)

    def _fail(self, out: _Out, cause: str) -> None:
        self._end(TrialResult(as_failed(out.request.trial, cause, time.time())))

    def _end(self, result: TrialResult, worker: Worker | None = None) -> None:
        trial = result.trial
        self.faulted.pop(trial.key, None)
        self.gpus.ended(trial.key, worker.gpu if worker and trial.status != "failed" else None)
        self.listener.on_trial_end(result)
