"""Python runs this at the start of each process that the tests start.

Where LOGICAL_GPUS is set, a CPU stands in for each of Ray's logical GPUs. The probe is replaced
when its module is imported, so Ray's own processes never load torch.
"""

import gc
import os
import sys
from importlib.machinery import PathFinder, SourceFileLoader


class StandIn(SourceFileLoader):
    @classmethod
    def find_spec(cls, name, path, target=None):
        if name != "casn.models.device":
            return None
        spec = PathFinder.find_spec(name, path)
        spec.loader = cls(name, spec.origin)
        return spec

    def exec_module(self, module):
        super().exec_module(module)
        module.open_gpu = lambda: module.torch.device("cpu")
        if precision := os.environ.get("GPU_PRECISION"):
            module.native_precision = lambda device: precision


gc.set_threshold(50_000)  # These processes mostly import, and a sixth of that goes on collecting.
if os.environ.get("LOGICAL_GPUS"):
    sys.meta_path.insert(0, StandIn)
