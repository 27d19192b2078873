"""The actor that runs one trial after another, with the data kept loaded."""

from dataclasses import dataclass
from typing import Any

from ray import tune as ray_tune

from analysis.record import Manifest
from casn.data.dataset import FeatureTable
from tune.resources import Allocation
from tune.trial import run_trial


@dataclass(frozen=True)
class Workload:
    """What all trials of a sweep share."""

    manifest: Manifest
    data: FeatureTable
    allocation: Allocation


class TrialWorker(ray_tune.Trainable):
    def setup(self, config: dict[str, Any], workload: Workload) -> None:
        self.workload = workload
        self.device = workload.allocation.claim()

    def step(self) -> dict[str, Any]:
        shared = self.workload
        result = run_trial(self.config["job"].trial, shared.manifest, shared.data, self.device)
        result.trial.worker["gpus"] = self.trial_resources.required_resources.get("GPU", 0)
        return {"done": True, "result": result}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        """Nothing of a trial outlives `step`."""
        return True
