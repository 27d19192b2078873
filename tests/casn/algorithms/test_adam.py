import subprocess
import sys

import pytest
import torch

from casn.algorithms.registry import NETWORKS


@pytest.mark.parametrize("row", ["erm", "casn-irm", "irm", "mldg"])
def test_our_rows_take_the_very_steps_of_torchs_adam(make_trainer, row):
    class Users(NETWORKS[row]):
        pass

    settings = {"weight_decay": 0.01} | ({"irm_anneal": 4} if "irm" in row else {})
    settings |= {"ascent_every": 3} if "casn" in row else {}
    ours, theirs = make_trainer(row, **settings), make_trainer(row, code=Users, **settings)
    assert list(ours.train()) == list(theirs.train())
    assert isinstance(theirs.algorithm.optimiser, torch.optim.Adam)
    assert all(map(torch.equal, ours.algorithm.parameters(), theirs.algorithm.parameters()))


@pytest.mark.slow
def test_training_does_not_import_the_compiler():
    program = """
import sys, torch
from casn.algorithms.erm import ERM
from casn.algorithms.learner import Task
model = ERM(Task(input_shape=(3,), classes=2, domains=1), dict(lr=1, weight_decay=0, dropout=0))
model.update(torch.ones(1, 2, 3), torch.tensor([[0, 1]]), 0)
sys.exit("torch._dynamo" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
