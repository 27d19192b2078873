"""Adam for our own algorithms, with the very steps of `torch.optim.Adam(fused=True)`.

That class imports torch's compiler, which costs each worker 1.5 s and 80 MB, and its bookkeeping
takes a sixth of a step on features.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam


class LightAdam:
    def __init__(self, parameters: Iterable[nn.Parameter], lr: float, weight_decay: float) -> None:
        self.parameters, self.lr, self.weight_decay = list(parameters), lr, weight_decay
        self.state: dict[int, tuple[Tensor, ...]] = {}
        """By a parameter's place: its two moments and its count of steps."""

    def zero_grad(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    @torch.no_grad()
    def step(self) -> None:
        entries = []
        for place, one in enumerate(self.parameters):
            if (gradient := one.grad) is not None:
                if place not in self.state:
                    count = one.new_zeros((), dtype=torch.float32)
                    self.state[place] = torch.zeros_like(one), torch.zeros_like(one), count
                entries.append((one, gradient, *self.state[place]))
        parameters, gradients, means, squares, counts = map(list, zip(*entries, strict=True))
        adam(
            *(parameters, gradients, means, squares, [], counts),
            lr=self.lr,
            weight_decay=self.weight_decay,
            beta1=0.9,
            beta2=0.999,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
            fused=True,
        )

    def state_dict(self) -> dict[int, Any]:
        return self.state

    def load_state_dict(self, state: Mapping[int, Any]) -> None:
        self.state = dict(state)
