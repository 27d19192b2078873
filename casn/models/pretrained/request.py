"""What each source of image networks is asked for, and what it gives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

IMAGE_SIZE = 224
DECLARED = "declared"
"""The pixels that a model's settings ask for. Any others were measured, and are spelt out."""
OWN, MEAN_OF_TOKENS = "own", "mean of the tokens"
"""The poolings. A network's own is its pooled output, its first token or its feature map's mean."""


@dataclass(frozen=True, kw_only=True)
class Request:
    name: str
    image_size: int | None = None
    """None is 224, or the network's own where it takes no other."""
    weights: Path | None = None
    """A file that stands in for the library's download."""
    architecture_only: bool = False
    """The caller has the weights that once came from such a file."""
    function: Callable[[], nn.Module] | None = None
    """The user's, which `name` names."""
    pixels: str | None = None
    pooling: str | None = None
    """These two as a checkpoint states them. None finds out what the network needs."""

    @property
    def downloads(self) -> bool:
        return self.weights is None and not self.architecture_only


@dataclass(frozen=True)
class Loaded:
    at: Callable[[int], nn.Module]
    """The network for images of this size. It, or a call of the network, may raise if none fits."""
    mean: Sequence[float]
    std: Sequence[float]
    own_size: int = IMAGE_SIZE
    bgr: bool = False
    pixels: str = DECLARED
    pooling: str = OWN


def probe_image(size: int) -> Tensor:
    """uint8 (1, 3, size, size)."""
    return torch.arange(3 * size**2).remainder(251).byte().view(1, 3, size, size)
