"""The parts of an algorithm's network."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

HIDDEN_WIDTH = 256
CAUSE_WIDTH = 64
FIXED_VARIANCE = 0.001
MARGIN = 1.001
"""An exact shift is this much longer than δ, because the constraint is a strict inequality."""


class Dropout(nn.Dropout):
    """On a CPU, the mask of torch's own costs a fifth of a step on features."""

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.p):
            return x
        words = x.new_empty(-(-x.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
        draws = words.view(torch.int16)[: x.numel()].view_as(x).float()  # Four from each word.
        return x * draws.ge_((self.p - 0.5) * 2**16).div_(1 - self.p)


class Encoder(nn.Module):
    """φ: features to the mean and log variance of a Gaussian over the cause c."""

    def __init__(self, width: int, dropout: float, learn_variance: bool = False) -> None:
        super().__init__()
        self.hidden = nn.Sequential(nn.Linear(width, HIDDEN_WIDTH), nn.ReLU(), Dropout(dropout))
        self.mean = nn.Linear(HIDDEN_WIDTH, CAUSE_WIDTH)
        fixed = torch.full((CAUSE_WIDTH,), math.log(FIXED_VARIANCE))
        self.fixed_log_variance: Tensor
        self.register_buffer("fixed_log_variance", fixed, persistent=False)
        self.log_variance: nn.Linear | None = None
        if learn_variance:
            # It starts as the fixed variance, so early noise does not drown the mean.
            with torch.random.fork_rng([]):  # Later layers start as in every other row.
                self.log_variance = nn.Linear(HIDDEN_WIDTH, CAUSE_WIDTH)
            nn.init.zeros_(self.log_variance.weight)
            nn.init.constant_(self.log_variance.bias, math.log(FIXED_VARIANCE))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self.hidden(x)
        if self.log_variance is None:
            return self.mean(hidden), self.fixed_log_variance  # (n, 64), (64,)
        return self.mean(hidden), self.log_variance(hidden)  # (n, 64), (n, 64)


class Intervener(nn.Module):
    """ξ: a draw of c to the shift Δ = c̄ − c. Given `delta`, Δ is always just longer than it."""

    def __init__(self, delta: float | None) -> None:
        super().__init__()
        self.delta = delta
        self.layers = nn.Sequential(
            nn.Linear(CAUSE_WIDTH, CAUSE_WIDTH), nn.ReLU(), nn.Linear(CAUSE_WIDTH, CAUSE_WIDTH)
        )

    def forward(self, c: Tensor) -> Tensor:
        shift = self.layers(c)
        if self.delta is None:
            return shift
        # Weight decay can shrink the raw output far below normalize's usual floor of 1e-12.
        return F.normalize(shift, dim=-1, eps=1e-18) * (self.delta * MARGIN)
