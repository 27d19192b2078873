"""Which values lie so far outside training that they must be mistakes, and not a new domain."""

import torch
from torch import Tensor, nn

from casn.data.tables.encoding import GAP_CODES

FAR, FAR_FOR_A_CODE = 20, 3
"""In widths of the training rows' range. A drifting gas sensor goes beyond 10."""


class Limits(nn.Module):
    """Until it is fitted, nothing is outside."""

    low: Tensor
    high: Tensor
    span: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        for name, value in (("low", -torch.inf), ("high", torch.inf), ("span", 1.0)):
            self.register_buffer(name, torch.full((width,), value))

    def fit(self, x: Tensor, one_scale: bool) -> None:
        """In an embedding, which has `one_scale`, a dimension may be nearly silent in training."""
        self.low, self.high = x.aminmax(dim=0)
        span = torch.where(self.high > self.low, self.high - self.low, self.high.abs().clamp(min=1))
        self.span = span.clamp(min=span.median()) if one_scale else span

    def forward(self, x: Tensor) -> Tensor:
        """Whether each value is outside. One that people write for a gap is so sooner."""
        beyond = torch.maximum(self.low - x, x - self.high) / self.span
        code = (x[..., None] == x.new_tensor(GAP_CODES)).any(-1)
        odd = (beyond > FAR_FOR_A_CODE) | ((x < -9) & (self.low >= 0))
        return (beyond > FAR) | (code & odd)
