"""Running a sweep's work on Ray, on this machine or on a cluster."""

import importlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from analysis.env import PRIVACY, defaulted
from analysis.record.sweep import Record
from casn.data.dataset import Dataset, ImageFolder
from casn.data.images.feature_cache import FeatureCache
from casn.models.network import FrozenBackbone
from tune.events import Listener
from tune.execution import features
from tune.execution.connect import connected
from tune.execution.memory import trial_bytes
from tune.execution.nodes import NodePool
from tune.execution.preflight import Preflight
from tune.execution.ray_compat import workers_released
from tune.execution.retries import Dispatcher
from tune.search.queue import TrialQueue
from tune.spec.backbones import Networks
from tune.spec.schema import Spec
from tune.storage.snapshots import SIGNAL, SNAPSHOTS, request_snapshots
from tune.trial import TrialContext

SAVING_SECONDS, SUBMITTED_SAVING_SECONDS = 4, 20
"""How long an interrupt waits for running trials to save."""
WORTH_SAVING_SECONDS = 5


@dataclass(frozen=True)
class ClusterOptions:
    address: str | None
    wait_for_nodes: float | None
    submitted: bool
    """A job's driver can start again on any node, so each must see the data and the folder."""


class RayExecutor:
    def __init__(self, spec: Spec, cluster: ClusterOptions) -> None:
        self.spec, self.cluster = spec, cluster

    @contextmanager
    def started(self) -> Iterator[None]:
        with ExitStack() as connection:
            with _importing("tune.execution.tuner", "mlflow"):
                self.joined = connection.enter_context(connected(self.cluster.address))
            self.pool = NodePool(self.spec, self.cluster.wait_for_nodes, self.joined)
            yield

    def check(self, record: Record, data: Dataset, networks: Networks, mark: str) -> None:
        preflight = None
        if self.joined:
            preflight = Preflight(
                folder=record.folder,
                signal=record.folder / SNAPSHOTS / SIGNAL,
                mark=mark,
                data=self._paths_to_see(data, networks, record.manifest.precision),
                needs_folder=self.cluster.submitted,
            )
        self.pool.inspect(preflight)

    def native_precision(self) -> str:
        return self.pool.native_precision()

    def fill_cache(self, cache: FeatureCache, backbone: FrozenBackbone, precision: str) -> None:
        features.fill_cache(cache, backbone, precision, self.pool)

    def run(self, queue: TrialQueue, context: TrialContext, listener: Listener) -> None:
        # Tune takes seconds to import, which bad input should not wait for.
        from tune.execution.tuner import execute

        self.pool.fit_to_memory(trial_bytes(context))
        dispatcher = Dispatcher(queue, self.spec.recovery, listener)
        with workers_released():
            try:
                execute(dispatcher, context, self.pool)
            except KeyboardInterrupt:
                running = dispatcher.running_for(WORTH_SAVING_SECONDS).values()
                keys = [out.request.trial.key for out in running]
                seconds = SUBMITTED_SAVING_SECONDS if self.cluster.submitted else SAVING_SECONDS
                request_snapshots(queue.record.folder, keys, seconds)
                raise

    def _paths_to_see(self, data: Dataset, networks: Networks, precision: str) -> list[str]:
        """Tables and cached features travel through Ray. Image files do not."""
        submitted, dataset = self.cluster.submitted, self.spec.dataset
        paths = [dataset] if submitted and dataset.startswith("/") else []
        if not isinstance(data, ImageFolder):
            return paths
        precisions = ("fp32", "bf16") if precision == "auto" else (precision,)
        if not submitted and all(
            network.frozen
            and network.identity
            and not all(FeatureCache(data, network.identity, one).missing() for one in precisions)
            for network in networks.values()
        ):
            return paths
        return [*paths, *map(str, data.files[:: max(1, len(data.files) // 100)])]


@contextmanager
def _importing(*modules: str) -> Iterator[None]:
    """Use a block that only waits, such as Ray's start. Whoever needs one meets its error again."""
    # The block's end waits, as two threads that import one library can each get half of it.
    with defaulted(PRIVACY), ThreadPoolExecutor(1) as thread:
        for module in modules:
            thread.submit(importlib.import_module, module)
        yield
