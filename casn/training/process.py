"""Training in a process that may be the user's own, and must be as before afterwards."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import torch

from casn.models.device import exact_kernels
from casn.training.state import random_state, restore_random

CAPTURE_CHECK = "_accelerator_graph_capture_health_check"
"""With this method, each step of torch 2.14's optimisers opens a CUDA context, even for parameters
on the CPU. The only public way round is to hide the GPUs, which a process cannot undo."""


@contextmanager
def isolated(device: torch.device) -> Iterator[None]:
    """Around a run: it gets gradients and exact kernels, and touches no GPU but `device`."""
    with ExitStack() as undo:
        undo.callback(restore_random, random_state(device), device)
        undo.enter_context(exact_kernels(device))
        undo.enter_context(torch.enable_grad())
        if device.type == "cpu":
            unchecked = patch.object(torch.optim.Optimizer, CAPTURE_CHECK, _pass, create=True)
            undo.enter_context(unchecked)
        yield


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _pass(optimiser: torch.optim.Optimizer) -> None:
    pass
