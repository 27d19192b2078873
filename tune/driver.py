"""One run of a sweep that has passed its checks: from the executor's start to the report."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from typing import Protocol

from analysis.record.schema import Trial
from analysis.record.sweep import Record
from analysis.tables.seeds import with_more_seeds
from casn.data.dataset import Dataset, ImageFolder, TextTable
from casn.data.images.feature_cache import FeatureCache
from casn.models.network import FrozenBackbone, Network
from tune.events import Listener, Listeners
from tune.progress import SweepProgress
from tune.search.queue import TrialQueue, missing_indices
from tune.search.space import AlgorithmSpec
from tune.spec.backbones import Networks
from tune.spec.schema import Spec
from tune.storage.activity import ActivityWriter
from tune.storage.folder import FolderWriter
from tune.storage.lock import Lease
from tune.storage.report import ReportWriter
from tune.storage.snapshots import open_snapshots, remove_snapshots
from tune.tracking.callback import MlflowCallback
from tune.trial import Inputs, TrialContext

Observers = Callable[[Spec, TrialQueue], Iterable[Listener]]
log = logging.getLogger("casn")


class Executor(Protocol):
    """Where trials run: `RayExecutor` or `LocalExecutor`."""

    def started(self) -> AbstractContextManager[object]:
        """Every other call happens within this block."""

    def check(self, record: Record, data: Dataset, networks: Networks, mark: str) -> None:
        """Refuse a worker that could not train. `mark` is the text of the snapshots' signal."""

    def native_precision(self) -> str: ...
    def fill_cache(self, cache: FeatureCache, backbone: FrozenBackbone, precision: str) -> None: ...
    def run(self, queue: TrialQueue, context: TrialContext, listener: Listener) -> None: ...


def default_observers(spec: Spec, queue: TrialQueue) -> list[Listener]:
    """The report comes last, as it links to MLflow's runs."""
    record = queue.record
    return [
        SweepProgress(record, queue.remaining),
        MlflowCallback(record, spec.tracking.uri),
        ReportWriter(record.folder),
    ]


@dataclass(frozen=True)
class Driver:
    spec: Spec
    rows: Mapping[str, AlgorithmSpec]
    data: Dataset
    networks: Networks
    lease: Lease
    executor: Executor
    observers: Observers

    def run(self, record: Record, aside: Sequence[Trial]) -> Record:
        """`aside` has the folder's trials that do not belong to this sweep any more.

        Under `seeds: {within: …}` it runs in rounds, and gives the last one's record.
        """
        inputs: dict[str | None, Inputs] = {}
        with ExitStack() as started:
            while True:
                queue = TrialQueue(record, self.rows)
                if queue.remaining and not inputs:
                    started.enter_context(self.executor.started())
                with ExitStack() as listening:
                    waiting = self._prepare(record, aside) if queue.remaining else {}
                    listener = self._listen(listening, queue, aside)
                    if queue.remaining:
                        self._run_trials(queue, listener, inputs, waiting)
                    if not (larger := with_more_seeds(record)):
                        started.close()
                    listener.on_sweep_end()
                if not larger:
                    break
                record, aside = larger, ()
                seeds = len(record.manifest.plan.seeds)
                log.info("The intervals are still too wide, so the sweep takes %d seeds.", seeds)
        for row in filter(queue.held.get, queue.held):
            log.warning("The trials of %s kept failing, so the rest of them were not started.", row)
        return record

    def _prepare(self, record: Record, aside: Sequence[Trial]) -> Networks:
        """Gives the networks whose rows have trials to run."""
        unfinished = (cell for cell in record.groups if missing_indices(record, cell))
        waiting = {record.rows[cell.row].backbone_name for cell in unfinished}
        networks = {name: network for name, network in self.networks.items() if name in waiting}
        if aside:
            remove_snapshots(record.folder)
        done = {trial.key for trial in record.everything() if trial.status != "failed"}
        self.executor.check(record, self.data, networks, open_snapshots(record.folder, done))
        if record.manifest.precision == "auto":
            record.manifest.precision = self.executor.native_precision()
        return networks

    def _run_trials(
        self,
        queue: TrialQueue,
        listener: Listener,
        inputs: dict[str | None, Inputs],
        networks: Networks,
    ) -> None:
        manifest = queue.record.manifest
        for name in (name for name in networks if name not in inputs):
            inputs[name] = inputs_for(self.executor, manifest.precision, self.data, networks[name])
        code = {name: row.code for name, row in self.rows.items()}
        listener.on_sweep_start()
        self.executor.run(
            queue, TrialContext(manifest, code, inputs, queue.record.folder), listener
        )

    def _listen(self, stack: ExitStack, queue: TrialQueue, aside: Sequence[Trial]) -> Listener:
        """The folder's writer comes first, so that all others find a result in the record."""
        writer = FolderWriter(queue.record, aside, self.lease)
        members = [writer, queue, ActivityWriter(self.lease), *self.observers(self.spec, queue)]
        return Listeners(list(map(stack.enter_context, members)))


def inputs_for(executor: Executor, precision: str, data: Dataset, network: Network) -> Inputs:
    if not network.frozen:
        return Inputs(data, network.trainable)
    assert isinstance(data, ImageFolder | TextTable)
    assert network.identity is not None
    cache = FeatureCache(data, network.identity, precision)
    executor.fill_cache(cache, network.frozen, precision)
    return Inputs(cache.table(), None)
