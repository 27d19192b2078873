"""What a run sets in torch while it trains, and leaves behind in the user's own process."""

import random
import subprocess
import sys

import numpy as np
import pytest
import torch

import casn


def test_a_refit_leaves_the_generators_threads_and_denormals_as_they_were(
    small, run_here, tmp_path, monkeypatch, request
):
    def draws():
        return torch.rand(()).item(), np.random.rand(), random.random()

    def seed():
        for generator in (torch.default_generator.manual_seed, np.random.seed, random.seed):
            generator(7)

    run_here(small(algorithms=["erm"], tracking={"log_models": False}), tmp_path / "sweep")
    request.addfinalizer(lambda: (torch.set_num_threads(1), torch.set_flush_denormal(False)))
    monkeypatch.setattr(torch.cuda, "manual_seed_all", lambda _: pytest.fail("it seeded the GPUs"))
    seed()
    expected = draws()
    seed()
    torch.set_num_threads(3)
    flushing = torch.set_flush_denormal(True)
    casn.refit(tmp_path / "sweep", tmp_path / "model")
    assert (draws(), torch.get_num_threads()) == (expected, 3)
    assert (torch.tensor(1e-38) / 100 == 0) == flushing


# In a process of its own, since torch cannot return these switches to their first state.
ON_A_GPU = """
import sys, torch, casn
from analysis.record.schema import Cell
from tune.search.conditions import new_trial
from tune.search.queue import TrialRequest
from tune.search.samplers import default_config
from tune.sweep import prepare
from tune.trial import Inputs, TrialContext, run_trial
import tune.trial

cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul

def switches():
    tf32 = [one.fp32_precision == "tf32" for one in (cudnn.conv, matmul)]
    return cudnn.deterministic, cudnn.benchmark, *tf32

def new_trainer(*arguments):
    seen.append(switches())
    raise RuntimeError("The meta device cannot train.")

tune.trial.trainer_for = new_trainer
sweep = prepare(sys.argv[1], "out", (), None, None)
manifest = sweep.open_record(None)[0].manifest
trial = new_trial(manifest, Cell("erm", ("c",), 0), 0, default_config(sweep.rows["erm"]))
for setting in (
    "pass",
    "cudnn.benchmark = True; torch.set_float32_matmul_precision('medium')",
    "torch.set_float32_matmul_precision('highest'); cudnn.rnn.fp32_precision = 'ieee'",
    "matmul.fp32_precision = 'tf32'",
):
    exec(setting)
    before, seen = switches(), []
    for device in ("meta", "cpu"):
        context = TrialContext(manifest, {}, {None: Inputs(sweep.data, None)})
        run_trial(TrialRequest(trial), context, torch.device(device))
    assert seen == [(True, False, False, False), before], (setting, seen)
    assert switches() == before, setting
    assert "medium" not in setting or torch.get_float32_matmul_precision() == "medium"
"""


@pytest.mark.slow
def test_only_a_run_on_a_gpu_is_deterministic_and_without_tf32_whatever_was_set(small, tmp_path):
    """The meta device plays the GPU."""
    (tmp_path / "spec.yaml").write_text(small().model_dump_json())
    command = [sys.executable, "-c", ON_A_GPU, "spec.yaml"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
