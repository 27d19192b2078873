"""The last part of a model: from its members' logits to its own, and from those to a class."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from casn.inference.checkpoint import Header


class Calibrator(nn.Module):
    """Without a calibration, one member's logits stay exactly those that the sweep scored."""

    scales: Tensor
    """(members,)."""
    biases: Tensor
    """(members, classes)."""
    offsets: Tensor
    """(classes,). They move the choice of a class, and no probability."""

    def __init__(self, header: Header) -> None:
        super().__init__()
        members, classes = len(header.members), len(header.classes)
        neutral = {
            "scales": torch.ones(members),
            "biases": torch.zeros(members, classes),
            "offsets": torch.zeros(classes),
        }
        for name, values in neutral.items():
            if header.calibration:
                values = values.new_tensor(header.calibration[name]).view_as(values)
            self.register_buffer(name, values, persistent=False)

    def forward(self, logits: Sequence[Tensor]) -> Tensor:
        """Logits (n, classes) whose softmax is the mean of the members' probabilities."""
        each = torch.stack(list(logits)) * self.scales[:, None, None] + self.biases[:, None]
        if len(logits) == 1:
            return each[0]
        return each.log_softmax(2).logsumexp(0) - math.log(len(logits))

    def decide(self, logits: Tensor) -> Tensor:
        """The number of each example's class."""
        return (logits + self.offsets.to(logits.device)).argmax(1)
