import os
import subprocess
import sys
from pathlib import Path

import pytest

from casn.algorithms.registry import NETWORKS

BENCHMARKS = Path(__file__).parents[3] / "benchmarks"
WITHOUT_THE_SWEEPS_LIBRARIES = """
import sys
for name in "ray mlflow optuna pydantic pandas pyarrow transformers kornia tune analysis".split():
    sys.modules[name] = None
import gpu
gpu.native_precision = lambda device: "bf16"
gpu.main()
"""


@pytest.mark.slow
def test_the_gpu_checks_cpu_form_passes_without_the_sweeps_libraries():
    options = "--device", "cpu", "--threads", "1", "--repeats", "1"
    result = subprocess.run(
        [sys.executable, "-c", WITHOUT_THE_SWEEPS_LIBRARIES, *options],
        env=os.environ | {"PYTHONPATH": str(BENCHMARKS)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count("| ok ") == 3 * len(NETWORKS)
    assert result.stdout.count("| images, bf16 ") == len(NETWORKS)
    assert "already on the device" in result.stdout
