"""Moving what a module holds without having registered it, which torch leaves behind."""

from collections import deque
from typing import Any

import torch
from torch import Tensor, nn

EVERY_MODULES = frozenset(vars(nn.Module()))
"""The attributes that torch gives each module."""


def move_attributes(module: nn.Module, device: torch.device) -> None:
    """Its tensors, modules, distributions and optimisers, also in containers and in children."""
    done: dict[int, tuple[Any, Any]] = {}  # The original too, so that its id is not used again.
    optimisers: list[torch.optim.Optimizer] = []

    def moved(value: Any) -> Any:
        if id(value) not in done:
            done[id(value)] = value, value  # It may hold itself.
            done[id(value)] = value, move(value)
        return done[id(value)][1]

    def move(value: Any) -> Any:
        if isinstance(value, Tensor) and value.device != device:
            if not (value.requires_grad and value.is_leaf):
                return value.to(device)
            # An optimiser may hold this very object.
            there = value.detach().to(device).requires_grad_()
            torch.utils.swap_tensors(
                value, nn.Parameter(there) if isinstance(value, nn.Parameter) else there
            )
        elif isinstance(value, nn.Module):
            for part in nn.Module.to(value, device).modules():
                own = {name: one for name, one in vars(part).items() if name not in EVERY_MODULES}
                vars(part).update(move(own))
        elif isinstance(value, torch.distributions.Distribution):
            move(vars(value))
        elif isinstance(value, torch.optim.Optimizer):
            optimisers.append(value)
        elif isinstance(value, dict | list | deque):
            for key in list(value) if isinstance(value, dict) else range(len(value)):
                if (item := moved(value[key])) is not value[key]:
                    value[key] = item
        elif isinstance(value, tuple):
            items = list(map(moved, value))
            if any(new is not old for new, old in zip(items, value, strict=True)):
                return getattr(value, "_make", tuple)(items)
        return value

    moved(module)
    for optimiser in optimisers:
        if optimiser.state:  # Loading puts it where the parameters now are.
            optimiser.load_state_dict(optimiser.state_dict())
    # The two functions hold each other, and would keep the weights until the next collection.
    done.clear()
    optimisers.clear()
