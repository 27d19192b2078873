"""Pretrained image networks behind one interface, and the factory that gives each run its own."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn

from casn.errors import InputError, first_line
from casn.models.convnets import SMALL_IMAGE_SIZE, SMALL_NETWORKS
from casn.models.names import parse_name
from casn.models.pretrained.common import architecture_of, hash_weights, loading
from casn.models.pretrained.hub import from_transformers
from casn.models.pretrained.libraries import (
    describe_function,
    from_function,
    from_timm,
    from_torchvision,
)
from casn.models.pretrained.request import DECLARED, OWN, Loaded, Request, probe_image
from casn.models.pretrained.request import IMAGE_SIZE as IMAGE_SIZE

_LOADERS = {"hf": from_transformers, "timm": from_timm, "torchvision": from_torchvision}
USUAL = {"pixels": DECLARED, "pooling": OWN}
"""A backbone's identity leaves these out."""


class Backbone(nn.Module):
    """Maps uint8 images (n, 3, size, size) to features (n, width), with its own normalisation."""

    mean: Tensor
    std: Tensor
    architecture = ""
    """What the weights leave open: some models share theirs and differ in an activation."""

    def __init__(
        self,
        network: nn.Module,
        mean: Sequence[float],
        std: Sequence[float],
        image_size: int = IMAGE_SIZE,
        bgr: bool = False,
    ) -> None:
        super().__init__()
        self.network, self.image_size, self.bgr = network, image_size, bgr
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(std, dtype=torch.float32).view(-1, 1, 1))
        self.details: Mapping[str, str] = {}
        """Parts of its identity that most backbones lack."""

    def forward(self, images: Tensor) -> Tensor:
        return self.of_pixels(images / 255)

    def of_pixels(self, pixels: Tensor) -> Tensor:
        """The features of RGB images whose values go from 0 to 1."""
        pixels = pixels.flip(1) if self.bgr else pixels
        return self.network((pixels - self.mean) / self.std).flatten(1)

    def fingerprint(self) -> str:
        """A hash of the weights and the normalisation."""
        return hash_weights(self)

    def describe(self) -> dict[str, Any]:
        """All that determines the features of given pixels, except the precision."""
        return {
            "weights": self.fingerprint(),
            "architecture": self.architecture,
            "image_size": self.image_size,
            **self.details,
        }


def load_backbone(source: str | Request) -> Backbone:
    """The pretrained network in evaluation mode on the CPU, downloaded on first use."""
    request = Request(name=source) if isinstance(source, str) else source
    name, function = request.name, request.function
    if function:
        load, advice = from_function, "Mend the function, which is called without arguments."
    else:
        load = _LOADERS[parse_name(name)[0]]
        advice = "Check the name, and that its weights can be downloaded."
    with loading(name, advice):
        loaded = load(request)
        backbone = _at_a_size_that_fits(loaded, request)
        backbone.architecture = "" if function else architecture_of(name)
    how = {"pixels": loaded.pixels, "pooling": loaded.pooling}
    details = {key: value for key, value in how.items() if value != USUAL[key]}
    if request.weights:
        details["weights_file"] = str(request.weights)
    if function:
        details["function"] = describe_function(function)
    backbone.details = details
    return backbone


def stated_in_full(identity: dict[str, Any] | None) -> dict[str, Any] | None:
    """For a checkpoint, where a pretrained backbone for images has its pixels and pooling."""
    if identity and {"weights", "image_size"} <= identity.keys():
        return USUAL | identity
    return identity


@torch.no_grad()
def _at_a_size_that_fits(loaded: Loaded, request: Request) -> Backbone:
    sizes = [request.image_size] if request.image_size else [IMAGE_SIZE, loaded.own_size]
    failure: Exception | None = None
    for size in dict.fromkeys(sizes):
        try:
            backbone = Backbone(loaded.at(size), loaded.mean, loaded.std, size, loaded.bgr).eval()
            first, second = backbone(probe_image(size)), backbone(probe_image(size))
        except InputError:
            raise
        except Exception as error:  # Each network has its own way to refuse a size.
            failure = error
            continue
        if not torch.allclose(first, second, atol=1e-3):
            kind = "random" if first.isfinite().all() else "infinite or NaN"
            raise InputError(f"model.backbone {request.name} gives {kind} features. Use another.")
        return backbone
    assert failure is not None
    own = "" if size == loaded.own_size or request.function else f", such as {loaded.own_size}"
    raise InputError(
        f"model.backbone {request.name} does not take RGB images of {size} × {size} "
        f"({first_line(failure)}). Set model.image_size to a size that it takes{own}."
    ) from failure


@dataclass(frozen=True, kw_only=True)
class BackboneFactory:
    """How a run gets the backbone that it trains, and the images that this takes."""

    build: Callable[[int], nn.Module]
    """A new network for inputs with this many channels. Pixels come from 0 to 1."""
    image_size: int = SMALL_IMAGE_SIZE
    """To which image files are resized."""
    augment: bool = False

    @classmethod
    def named(cls, name: str) -> Self:
        if name in SMALL_NETWORKS:
            return cls(build=SMALL_NETWORKS[name])
        return cls.pretrained(load_backbone(name))

    @classmethod
    def pretrained(cls, backbone: Backbone) -> Self:
        return cls(build=partial(_Copy, backbone), image_size=backbone.image_size, augment=True)


class _Copy(nn.Module):
    def __init__(self, backbone: Backbone, channels: int) -> None:
        super().__init__()
        self.pretrained = copy.deepcopy(backbone)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.pretrained.of_pixels(pixels)
