"""Running a queue's trials under Ray Tune.

Each run of a sweep is a fresh Tuner, fed from our own record. Tuner.restore would run finished
trials again, cannot extend a sweep, and breaks when the folder moves.
"""

import logging
import signal
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import ray
from ray import tune as ray_tune
from ray.tune.progress_reporter import TrialProgressCallback
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from analysis.env import defaulted
from analysis.record.activity import Placement
from tune.events import TrialResult
from tune.execution.losses import Death, explain
from tune.execution.nodes import NodePool
from tune.execution.ray_compat import (
    actor_of,
    error_text,
    forget_ended_trials,
    keep_more_idle_actors,
    was_preempted,
)
from tune.execution.retries import FALSE_STARTS, Dispatcher, GpuFault, Heartbeat
from tune.execution.trainable import TrialWorker
from tune.search.queue import TrialQueue
from tune.trial import TrialContext

ENVIRONMENT = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # They cost more than all other overhead together.
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # With it, an interrupted fit() returns as if complete.
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",  # Tune's own snapshots are never read.
    "TUNE_MAX_PENDING_TRIALS_PG": "100000",  # Else workers start one at a time.
    "RAY_AIR_NEW_OUTPUT": "0",  # The new output prints at any verbosity.
}
IDLE_ACTORS = FALSE_STARTS - 2
"""The most to keep. If their node dies, one trial may meet them all."""


class QueueSearcher(Searcher):
    """It keeps to the pool's size of the moment, where `max_concurrent_trials` is fixed."""

    def __init__(self, dispatcher: Dispatcher, pool: NodePool) -> None:
        super().__init__()
        self.dispatcher, self.pool = dispatcher, pool

    def suggest(self, trial_id: str) -> Any:
        dispatcher = self.dispatcher
        taken = len(dispatcher.gpus.taken(self.pool.capacity))
        if len(dispatcher.out) + taken >= self.pool.max_concurrent:
            return None
        if request := dispatcher.hand_out(trial_id):
            return {"request": request}
        if dispatcher.out:
            return None
        dispatcher.release(list(dispatcher.idle))
        return Searcher.FINISHED

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """Tune swallows what is raised here, so outcomes come by way of `ResultCallback`."""

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its searcher into snapshots that we never restore.


class _NewestFirst(FIFOScheduler):
    def __init__(self, queue: TrialQueue) -> None:
        super().__init__()
        self.queue, self.latest, self.spare = queue, None, 0

    def __getstate__(self) -> dict[str, Any]:
        return {}

    def on_trial_add(self, tune_controller: Any, trial: Any) -> None:
        self.latest = trial
        forget_ended_trials(tune_controller)

    def choose_trial_to_run(self, tune_controller: Any) -> Any:
        if self.latest is not None:
            spare = min(self.queue.remaining, IDLE_ACTORS)
            keep_more_idle_actors(tune_controller, self.latest, spare - self.spare)
            self.spare = spare
        # Tune's own choice is the oldest pending trial, which can starve the free reused actors.
        pending = (t for t in reversed(tune_controller.get_trials()) if t.status == "PENDING")
        return next(pending, None)


class _NoProgress(TrialProgressCallback):
    """It takes the place of Tune's own, which holds every trial in memory."""

    def on_trial_result(self, **info: Any) -> None:
        pass

    on_trial_error = on_trial_complete = on_trial_result


class ResultCallback(ray_tune.Callback):
    def __init__(self, dispatcher: Dispatcher, pool: NodePool) -> None:
        self.dispatcher, self.pool = dispatcher, pool
        self.arrived: list[Callable[[], None]] = []
        self.placement: Placement | None = None

    def on_trial_start(self, trial: Any, **info: Any) -> None:
        self.arrived.append(partial(self.dispatcher.began, trial.trial_id, actor_of(trial)))

    def on_trial_result(self, trial: Any, result: dict[str, Any], **info: Any) -> None:
        # Tune keeps every trial's last result in memory, so the payload is taken out.
        self.arrived.append(partial(self._take, trial.trial_id, result.pop("report")))

    def on_trial_error(self, trial: Any, **info: Any) -> None:
        death = Death(error_text(trial), was_preempted(trial))
        self.arrived.append(partial(self._lose, trial.trial_id, death))

    def on_step_end(self, **info: Any) -> None:
        # Only here does an error of ours, such as a full disk, reach the caller unchanged.
        while self.arrived:
            self.arrived.pop(0)()
        self.dispatcher.end_overdue()
        self.pool.watch()
        self.dispatcher.review_gpus(self.pool.capacity)
        self.tell_placement()

    def tell_placement(self) -> None:
        gpus = self.dispatcher.gpus
        bad = list(filter(gpus.is_bad, gpus.taken(self.pool.capacity)))
        placement = Placement(
            at_once=self.pool.slots - len(bad),
            device=self.pool.device,
            unused_gpus=list(map(str, sorted(set(bad)))),
        )
        # Idle workers are ended with the last trial, which is no news.
        if placement != self.placement and (self.dispatcher.out or not self.placement):
            self.placement = placement
            self.dispatcher.listener.on_placement(placement)

    def _take(self, ticket: str, report: TrialResult | Heartbeat | GpuFault) -> None:
        if isinstance(report, TrialResult):
            self.dispatcher.settle(ticket, report)
        elif isinstance(report, Heartbeat):
            self.dispatcher.hear(ticket, report)
        else:
            if isinstance(report.outcome, str) and report.worker.gpu:
                self.pool.working.update(gpu.node for gpu in self.dispatcher.gpus.proven)
                self.pool.cannot_open(report.worker.gpu, report.outcome)
            self.dispatcher.move(ticket, report)

    def _lose(self, ticket: str, death: Death) -> None:
        out = self.dispatcher.out.get(ticket)
        self.dispatcher.settle(ticket, explain(death, out.worker if out else None))

    def __getstate__(self) -> dict[str, Any]:
        return {}


def execute(dispatcher: Dispatcher, context: TrialContext, pool: NodePool) -> None:
    """Run all that the dispatcher hands out."""
    allocation, results = pool.allocation, ResultCallback(dispatcher, pool)
    results.tell_placement()
    trainable = ray_tune.with_resources(
        ray_tune.with_parameters(TrialWorker, context=context, allocation=allocation),
        {"cpu": allocation.cpus, "gpu": allocation.gpus, "memory": pool.memory},
    )
    # Among Ray's own files, so that it goes with them after a kill.
    place = tempfile.TemporaryDirectory(
        prefix="casn-", dir=ray.get_runtime_context().get_temp_dir()
    )
    with place as scratch, defaulted(ENVIRONMENT), _quiet():
        ray_tune.Tuner(
            trainable,
            tune_config=ray_tune.TuneConfig(
                search_alg=QueueSearcher(dispatcher, pool),
                scheduler=_NewestFirst(dispatcher.queue),
                num_samples=-1,
                reuse_actors=True,  # A new actor costs seconds, and a reused one milliseconds.
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=ray_tune.RunConfig(
                name="casn",
                storage_path=scratch,
                verbose=0,
                callbacks=[results, _NoProgress()],
                checkpoint_config=ray_tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()
    if dispatcher.out or dispatcher.again or dispatcher.queue.ready:
        # Tune takes SIGUSR1, which schedulers send before a time limit, as the end of the work.
        signal.raise_signal(signal.SIGINT)
        raise KeyboardInterrupt


@contextmanager
def _quiet() -> Iterator[None]:
    # Tune logs a traceback for each lost worker, and misses the files of the loggers we disable.
    tune_log = logging.getLogger("ray.tune")
    level = tune_log.level
    tune_log.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        tune_log.setLevel(level)
