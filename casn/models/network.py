"""The backbone of a row, whether it is frozen or trains."""

from dataclasses import dataclass
from typing import Any

from casn.models.backbones import Backbone, BackboneFactory
from casn.models.text import TextBackbone

FrozenBackbone = Backbone | TextBackbone


@dataclass(frozen=True)
class Network:
    """A table has none of these."""

    identity: dict[str, Any] | None = None
    """All that determines its features, except the precision."""
    frozen: FrozenBackbone | None = None
    """Training does not need it where the data already holds its features."""
    trainable: BackboneFactory | None = None
