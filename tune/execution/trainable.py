"""The actor that runs one trial after another, with the data kept loaded."""

import copy
import gc
import os
import socket
import threading
import time
from concurrent.futures import Future, wait
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import ray
import torch
from ray import tune as ray_tune

from analysis.record.schema import Trial
from casn.models.device import UnusableGpuError, device_name, native_precision, release_gpu_memory
from tune.events import TrialResult
from tune.execution.gpus import own_gpu
from tune.execution.retries import GpuFault, Heartbeat, Worker
from tune.spec.resources import Allocation
from tune.trial import TrialContext, run_trial

REPORT_SECONDS = 5
"""A trial that takes longer tells the driver of its step and evaluations this often."""
GROWTH_BYTES = 2**30
"""A worker is replaced once what it keeps between trials has grown by this much, and by half."""


class RestartWorkerError(Exception):
    """Tune never reuses an actor that has raised."""


class TrialWorker(ray_tune.Trainable):
    """It trains on a thread of its own, so that training never waits for the driver.

    All its trials share that thread. glibc would give each new one a heap, and keep them all.
    """

    def setup(self, config: dict[str, Any], context: TrialContext, allocation: Allocation) -> None:
        self.context, self.unusable, emulator = context, "", None
        if not allocation.gpus:  # Ray leaves them in sight, also of a user's algorithm.
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        try:
            self.device = allocation.claim()
            if context.manifest.regime != "features" and context.manifest.precision == "bf16":
                with suppress(RuntimeError):  # A broken GPU, which its first trial will show.
                    if native_precision(self.device) != "bf16":
                        emulator = device_name(self.device)
        except UnusableGpuError as error:
            self.unusable = str(error)
        runtime, host = ray.get_runtime_context(), socket.gethostname()
        node, gpu = runtime.get_node_id(), own_gpu() if allocation.gpus else None
        self.place = {"node": node, "gpus": allocation.gpus}
        if allocation.gpus:
            self.place["gpu_ids"] = os.environ.get("CUDA_VISIBLE_DEVICES")
        if name := os.environ.get("SLURMD_NODENAME"):
            self.place["slurm_node"] = name
        self.me = Worker(runtime.current_actor, node, host, _log_path(), gpu, emulator)
        self.introduced = self.idle = False
        self.first_kept: int | None = None
        self.waiting: SimpleQueue[Future[TrialResult]] = SimpleQueue()
        threading.Thread(target=self._train_each, daemon=True).start()
        self.reset_config(config)
        gc.freeze()  # The libraries and the data stay, so no collection needs to walk them.

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.outcome: Future[TrialResult] | None = None
        self.so_far: Trial | None = None
        self.steps_done: int | None = None
        self.delivered = False
        # The driver can end a trial that hangs only if it knows its actor for certain.
        if self.context.spec.recovery.time_limit:
            self.introduced = False
        return True

    def step(self) -> dict[str, Any]:
        if self.idle:
            time.sleep(REPORT_SECONDS)
            return self._heartbeat()
        if self.delivered:
            raise RestartWorkerError
        if self.unusable:
            return self._keep_place(self.unusable)
        if not self.introduced:  # Before it trains, as a crash leaves no time.
            self.introduced = True
            return self._heartbeat()
        if self.outcome is None:
            self.outcome = Future()
            self.waiting.put(self.outcome)
        if not wait([self.outcome], REPORT_SECONDS).done:
            return self._heartbeat()
        return self._deliver(self.outcome.result())

    def _deliver(self, result: TrialResult) -> dict[str, Any]:
        self.delivered = True
        result.trial.worker |= self.place
        if result.trial.status == "failed" and self.me.log:
            result.trial.worker["log"] = self.me.log
        kept = _tidy_up(self.device)
        if result.gpu_fault and self.me.gpu:
            return self._keep_place(result)
        self.first_kept = first = self.first_kept or kept
        if kept - first > max(GROWTH_BYTES, first / 2):
            result.trial.worker["grew_bytes"], result.spoils_worker = kept - first, True
        return {"done": not result.spoils_worker, "report": result}

    def _keep_place(self, outcome: TrialResult | str) -> dict[str, Any]:
        self.idle = True
        return {"report": GpuFault(self.me, outcome)}

    def _heartbeat(self) -> dict[str, Any]:
        return {"report": Heartbeat(self.me, self.so_far, self.steps_done)}

    def _train_each(self) -> None:
        while True:
            self._train(self.waiting.get())

    def _train(self, outcome: Future[TrialResult]) -> None:
        try:
            request, hooks = self.config["request"], (self._watch, self._count)
            outcome.set_result(run_trial(request, self.context, self.device, *hooks))
        except BaseException as error:
            outcome.set_exception(error)

    def _watch(self, trial: Trial) -> None:
        self.so_far = copy.deepcopy(trial)

    def _count(self, steps: int) -> None:
        self.steps_done = steps


def _tidy_up(device: torch.device) -> int:
    """Give cached GPU memory back to the trials that share it. Returns the bytes still kept."""
    kept = 0
    if device.type == "cuda":
        release_gpu_memory()
        with suppress(RuntimeError):
            kept += torch.cuda.memory_allocated()
    with suppress(OSError):  # Mapped files and Ray's objects are shared, and no leak.
        _, resident, shared, *_ = map(int, Path("/proc/self/statm").read_text().split())
        kept += (resident - shared) * os.sysconf("SC_PAGE_SIZE")
    return kept


def _log_path() -> str | None:
    """Where Ray sends this process's standard error."""
    runtime = ray.get_runtime_context()
    logs = Path(runtime.get_temp_dir(), runtime.get_session_name(), "logs")
    return next(map(str, logs.glob(f"worker-{runtime.get_worker_id()}-*.err")), None)
