"""Running trials one after another in this process, without Ray."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext

import torch

from analysis.record.sweep import Record
from casn.data.dataset import Dataset
from casn.data.images.feature_cache import FeatureCache, embed
from casn.models.device import gpu_faults_explained, native_precision
from casn.models.network import FrozenBackbone
from tune.events import Listener
from tune.progress import feature_progress
from tune.search.queue import TrialQueue, TrialRequest
from tune.spec.backbones import Networks
from tune.trial import TrialContext, run_trial


class LocalExecutor:
    def __init__(self, device: torch.device) -> None:
        self.device = device

    def started(self) -> AbstractContextManager[None]:
        return nullcontext()

    def check(self, record: Record, data: Dataset, networks: Networks, mark: str) -> None:
        """This process has read the data, and holds the folder."""

    def native_precision(self) -> str:
        return native_precision(self.device)

    @gpu_faults_explained()
    def fill_cache(self, cache: FeatureCache, backbone: FrozenBackbone, precision: str) -> None:
        missing, backbone = cache.missing(), backbone.to(self.device)
        with feature_progress(cache, missing) as advance:
            for shard in missing:
                cache.store(shard, embed(backbone, shard.files, precision))
                advance(len(shard.files))

    def requests(self, queue: TrialQueue) -> Iterator[TrialRequest]:
        """In the order in which they run."""
        return iter(queue.take, None)

    def run(self, queue: TrialQueue, context: TrialContext, listener: Listener) -> None:
        for request in self.requests(queue):
            listener.on_trial_start(request.trial)
            result = run_trial(
                request,
                context,
                self.device,
                lambda trial: listener.on_evaluation(trial, len(trial.steps) - 1),
            )
            listener.on_trial_end(result)
