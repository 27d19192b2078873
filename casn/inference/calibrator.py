"""The last part of a model: from its members' logits to its own, and from those to a class."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn


class Calibrator(nn.Module):
    def forward(self, logits: Sequence[Tensor]) -> Tensor:
        """Logits (n, classes) whose softmax is the mean of the members' probabilities."""
        if len(logits) == 1:  # As they are, so that they give exactly the scores of the sweep.
            return logits[0]
        return torch.stack(list(logits)).log_softmax(2).logsumexp(0) - math.log(len(logits))

    def decide(self, logits: Tensor) -> Tensor:
        """The number of each example's class."""
        return logits.argmax(1)
