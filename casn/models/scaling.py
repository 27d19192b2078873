"""Bringing features to a size that suits a network, so that none swamps the others."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

LIMIT = 3
"""A table's numbers approach this many standard deviations, and never pass it."""
TAIL = 0.01
"""The share at each end of a column that does not move its mean or its scale."""
EMBEDDING_LENGTH = 5
"""The typical length of a scaled embedding."""
EMBEDDING_WIDTH, EMBEDDING_SPREAD = 64, 4
"""So many numbers are an embedding if none varies over so many times as much as most."""


class Scaler(nn.Module):
    """The statistics are buffers, so checkpoints keep them."""

    mean: Tensor
    std: Tensor
    softness: Tensor
    """1 / LIMIT for a table's number, and 0 for a dimension of an embedding."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("std", torch.ones(width))
        self.register_buffer("softness", torch.zeros(width))

    def fit(
        self,
        x: np.ndarray,
        widths: Sequence[int] = (),
        embedded: bool = False,
        ends: np.ndarray | None = None,
    ) -> None:
        """`widths` has those of the columns that hold lists, and 1 for each other dimension.

        If x is only a sample, `ends` has the least and the greatest values of all rows.
        """
        x = x.astype(float)
        low, high = (x.min(0), x.max(0)) if ends is None else ends.astype(float)
        usual = x.clip(*np.quantile(x, [TAIL, 1 - TAIL], axis=0))
        mean, std, softness = usual.mean(0), usual.std(0), np.full(len(low), 1 / LIMIT)
        # A rare flag would else lie many standard deviations out wherever it is set.
        flag = ((x == low) | (x == high)).all(0) | (usual.min(0) == usual.max(0))
        std[flag] = (high - low)[flag]
        # No weight has learnt what a change in a constant means, and rounding is no change.
        std[high - low <= 1e-6 * np.abs(mean)] = np.inf
        for block in _blocks(widths or [1] * len(low)):
            spread = x[:, block].std(0)
            if spread.any() and (embedded or _is_embedding(spread)):
                mean[block], softness[block] = x[:, block].mean(0), 0
                std[block] = np.linalg.norm(spread) / EMBEDDING_LENGTH
        for name, values in {"mean": mean, "std": std, "softness": softness}.items():
            self.get_buffer(name).copy_(torch.from_numpy(values))

    def forward(self, x: Tensor) -> Tensor:
        z = (x - self.mean) / self.std
        # As in RealMLP (Holzmüller et al., 2024). Far out, the square would overflow.
        z = z.where(self.softness == 0, z.clamp(-1e9, 1e9))
        return z / (1 + (z * self.softness).square()).sqrt()


def _blocks(widths: Sequence[int]) -> list[np.ndarray]:
    """The dimensions of each list, and those of all single numbers together."""
    parts = np.split(np.arange(sum(widths)), np.cumsum(widths)[:-1])
    lists = [part for part in parts if len(part) > 1]
    singles = [part for part in parts if len(part) == 1]
    return [*lists, np.concatenate(singles)] if singles else lists


def _is_embedding(spread: np.ndarray) -> bool:
    """Standardising each dimension of one would inflate those that are mostly noise."""
    return len(spread) >= EMBEDDING_WIDTH and spread.max() <= EMBEDDING_SPREAD * np.median(spread)
