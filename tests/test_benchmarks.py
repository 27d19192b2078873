"""Most benchmarks are run by no test, so a renamed function could break one unnoticed."""

import subprocess
import sys
from pathlib import Path

import pytest

FOLDER = Path(__file__).resolve().parents[1] / "benchmarks"


@pytest.mark.slow
def test_every_benchmark_finds_what_it_imports():
    names = ", ".join(path.stem for path in FOLDER.glob("*.py"))
    command = [sys.executable, "-c", f"import {names}"]
    result = subprocess.run(command, cwd=FOLDER, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
