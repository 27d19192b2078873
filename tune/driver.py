"""One run of a sweep that has passed its checks: from the executor's start to the report."""

import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from typing import Protocol

from analysis.record.schema import Trial
from analysis.record.sweep import Record
from casn.data.dataset import Dataset, ImageFolder, TextTable
from casn.data.images.feature_cache import FeatureCache
from casn.models.network import FrozenBackbone, Network
from tune.events import Listener, Listeners
from tune.progress import SweepProgress
from tune.search.queue import TrialQueue, missing_indices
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
    queue: TrialQueue
    aside: Sequence[Trial]
    """The folder's trials that do not belong to this sweep any more."""
    lease: Lease
    executor: Executor
    observers: Observers

    def run(self, data: Dataset, networks: Networks) -> None:
        queue, record = self.queue, self.queue.record
        unfinished = (cell for cell in record.groups if missing_indices(record, cell))
        waiting = {record.rows[cell.row].backbone_name for cell in unfinished}
        networks = {name: network for name, network in networks.items() if name in waiting}
        with ExitStack() as listening:
            if queue.remaining:
                with self.executor.started():
                    self._prepare(data, networks)
                    listener = self._listen(listening)
                    context = self._context(data, networks)
                    listener.on_sweep_start()
                    self.executor.run(queue, context, listener)
            else:
                listener = self._listen(listening)
            listener.on_sweep_end()
        for row in filter(queue.held.get, queue.held):
            log.warning("The trials of %s kept failing, so the rest of them were not started.", row)

    def _prepare(self, data: Dataset, networks: Networks) -> None:
        record = self.queue.record
        if self.aside:
            remove_snapshots(record.folder)
        done = {trial.key for trial in record.everything() if trial.status != "failed"}
        self.executor.check(record, data, networks, open_snapshots(record.folder, done))
        if record.manifest.precision == "auto":
            record.manifest.precision = self.executor.native_precision()

    def _context(self, data: Dataset, networks: Networks) -> TrialContext:
        manifest, folder = self.queue.record.manifest, self.queue.record.folder
        inputs = {
            name: inputs_for(self.executor, manifest.precision, data, one)
            for name, one in networks.items()
        }
        code = {name: row.code for name, row in self.queue.rows.items()}
        return TrialContext(manifest, code, inputs, folder)

    def _listen(self, stack: ExitStack) -> Listener:
        """The folder's writer comes first, so that all others find a result in the record."""
        writer = FolderWriter(self.queue.record, self.aside, self.lease)
        observers = self.observers(self.spec, self.queue)
        members = [writer, self.queue, ActivityWriter(self.lease), *observers]
        return Listeners(list(map(stack.enter_context, members)))


def inputs_for(executor: Executor, precision: str, data: Dataset, network: Network) -> Inputs:
    if not network.frozen:
        return Inputs(data, network.trainable)
    assert isinstance(data, ImageFolder | TextTable)
    assert network.identity is not None
    cache = FeatureCache(data, network.identity, precision)
    executor.fill_cache(cache, network.frozen, precision)
    return Inputs(cache.table(), None)
