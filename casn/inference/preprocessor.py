"""The first part of a model: all that is done to an example before a member learns from it."""

import itertools
from dataclasses import replace
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from casn.data.dataset import Dataset, FeatureTable, ImageArray, ImageFolder, TextTable
from casn.data.images.feature_cache import SHARD_SIZE
from casn.data.tables.encoding import PIECE_ROWS, encode_table, fit_encoders
from casn.data.terms import TERMS
from casn.inference.limits import Limits
from casn.inference.signature import Signature
from casn.models.backbones import Backbone
from casn.models.network import FrozenBackbone, Network
from casn.models.scaling import Scaler
from casn.models.text import TextBackbone

MOST_ROWS = 20_000
"""For a feature's mean and scale."""


class Preprocessor(nn.Module):
    """It encodes a table's columns or runs a frozen backbone, and has the features' scaler."""

    def __init__(self, signature: Signature, frozen: FrozenBackbone | None, precision: str) -> None:
        super().__init__()
        self.signature, self.frozen, self.precision = signature, frozen, precision
        self.scaler = Scaler(signature.features) if signature.features else None
        self.limits = Limits(signature.features) if signature.features else None

    @classmethod
    def fit(
        cls, data: Dataset, rows: np.ndarray, network: Network, precision: str
    ) -> tuple[Self, Dataset]:
        """Fitted to these rows alone. It also gives all the data, as `encode` would."""
        encoders, options = fit_encoders(data, rows), data.options
        encoded = encode_table(data, encoders)
        signature = Signature(
            shape=_input_shape(encoded, network),
            answers=(options.label_column or "label", options.domain_column or "domain"),
            image_column=options.image_column,
            image_path=options.image_path,
            texts=options.texts,
            pixel_range=options.pixel_range,
        )
        if not (isinstance(data, FeatureTable) and isinstance(encoded, FeatureTable)):
            return cls(signature, None, precision), data
        signature = replace(
            signature,
            features=encoded.x.shape[1],
            columns=dict(data.columns),
            encoders=encoders,
            missing=options.missing or (),
            units=data.units,
        )
        fitted = cls(signature, network.frozen, precision)
        assert fitted.scaler
        assert fitted.limits
        ends = _extremes(encoded, rows)
        sample = encoded.x[rows[:: 1 + len(rows) // MOST_ROWS]]
        fitted.scaler.fit(sample, _widths(signature), network.identity is not None, ends)
        if not network.identity:
            fitted._fit_limits(torch.from_numpy(ends))
        return fitted, encoded

    def admit(self, encoded: Dataset, rows: np.ndarray) -> None:
        """A further member trains on these rows, so none of them is an outlier any more."""
        if self.limits and self.limits.low.isfinite().all() and isinstance(encoded, FeatureTable):
            ends = torch.from_numpy(_extremes(encoded, rows)).to(self.limits.low)
            self._fit_limits(torch.vstack([ends, self.limits.low, self.limits.high]))

    def _fit_limits(self, ends: Tensor) -> None:
        assert self.limits
        self.limits.fit(ends, one_scale=set(self.signature.columns.values()) != {1})

    def encode(self, data: Dataset) -> Dataset:
        """A data set as the members train on it."""
        return encode_table(data, self.signature.encoders)

    def forward(self, x: Tensor) -> Tensor:
        """A batch as the members take it."""
        x = x.float() / 255 if x.ndim == 4 and not x.is_floating_point() else x.float()
        if not isinstance(self.frozen, Backbone):
            return x
        x = x.contiguous(memory_format=torch.channels_last)
        with torch.autocast(x.device.type, torch.bfloat16, enabled=self.precision == "bf16"):
            return self.frozen.of_pixels(x).float()

    def batch_size(self, device: torch.device) -> int:
        """That of evaluation in training, since a kernel's rounding can depend on it."""
        if isinstance(self.frozen, TextBackbone):
            return SHARD_SIZE
        if not self.signature.takes_images:
            return 1024
        if self.signature.shape[0] != 3:  # The built-in digits, which are arrays and no files.
            return 256
        return 8 if device.type != "cuda" else 64 if self.frozen else 128


def _extremes(data: FeatureTable, rows: np.ndarray) -> np.ndarray:
    """(2, features): the least and the greatest value of each."""
    pieces = (data.x[rows[start : start + PIECE_ROWS]] for start in range(0, len(rows), PIECE_ROWS))
    lows, highs = zip(*((piece.min(0), piece.max(0)) for piece in pieces), strict=True)
    return np.stack([np.min(lows, 0), np.max(highs, 0)])


def _widths(signature: Signature) -> list[int]:
    """Of the encoded features. A column's categories are single flags, and a list is one block."""
    widths = list(signature.columns.values())
    if not signature.encoders:
        return widths
    pairs = zip(signature.encoders, widths, strict=True)
    each = ([one.width] if width > 1 else [1] * (one.width + one.flag) for one, width in pairs)
    return list(itertools.chain(*each))


def _input_shape(data: Dataset, network: Network) -> tuple[int, ...]:
    """Of a new example, which is an image also where `data` holds a frozen backbone's features."""
    if isinstance(data, ImageFolder) and network.trainable:
        return 3, network.trainable.image_size, network.trainable.image_size
    if isinstance(data, FeatureTable) and (size := (network.identity or {}).get("image_size")):
        return 3, size, size
    if isinstance(data, TextTable):
        return (TERMS,)
    assert isinstance(data, FeatureTable | ImageArray), "image files need a backbone"
    return data.x.shape[1:]
