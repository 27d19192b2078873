"""A frozen backbone's features: computing them, and the cache that all sweeps share."""

import errno
import io
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from casn.data.dataset import FeatureTable, ImageFolder, TextTable
from casn.data.images.decode import PREPROCESSING, ImageSource
from casn.errors import InputError
from casn.files import cache_root, write_atomically
from casn.hashing import digest
from casn.models.backbones import Backbone
from casn.models.device import exact_kernels
from casn.models.network import FrozenBackbone

SHARD_SIZE = 64
"""Examples to a cache file, and so the most work that an interrupt costs each worker."""
CACHE_VERSION = 2
"""Raise it if the same backbone now gives an example other features."""


@dataclass(frozen=True)
class Shard:
    files: tuple[ImageSource | str, ...]
    """Images, or texts."""
    path: Path


def describe_backbone(name: str, backbone: FrozenBackbone) -> dict[str, Any]:
    """All that determines an example's features, except the precision."""
    decoding = {"preprocessing": PREPROCESSING} if isinstance(backbone, Backbone) else {}
    return {"name": name, **backbone.describe(), **decoding}


def cache_folder() -> Path:
    return cache_root() / "features"


class FeatureCache:
    """The cache files of one set of images or texts under one backbone and precision."""

    def __init__(
        self, data: ImageFolder | TextTable, backbone: Mapping[str, Any], precision: str
    ) -> None:
        self.data = data
        self.folder = cache_folder() / digest(without_name(backbone), precision, CACHE_VERSION)
        self.size, self.noun = len(data.y), "texts" if isinstance(data, TextTable) else "images"
        self.shards: list[Shard] = []
        # A shard has one class of one domain, so a new example costs that group at most. A folder
        # is in this order already; a table may be shuffled.
        group = data.domain * len(data.classes) + data.y
        self.order = np.argsort(group, kind="stable")
        for rows in np.split(self.order, np.flatnonzero(np.diff(group[self.order])) + 1):
            for start in range(0, len(rows), SHARD_SIZE):
                files = tuple(_example(data, row) for row in rows[start : start + SHARD_SIZE])
                name = digest([one if isinstance(one, str) else one.key for one in files])
                self.shards.append(Shard(files, self.folder / f"{name}.npy"))

    def missing(self) -> list[Shard]:
        """The shards that are absent or damaged."""
        missing = [shard for shard in self.shards if not _is_whole(shard)]
        if missing:
            try:
                write_atomically(self.folder / ".writable", b"")
            except OSError as error:
                raise InputError(
                    f"The feature cache {self.folder} cannot be written ({error.strerror}). "
                    "Set CASN_CACHE to another folder."
                ) from error
        return missing

    def store(self, shard: Shard, features: np.ndarray) -> None:
        buffer = io.BytesIO()
        np.save(buffer, features)
        try:
            write_atomically(shard.path, buffer.getvalue())
        except OSError as error:  # The cache has a cure of its own, unlike the sweep's folder.
            full = error.errno in (errno.ENOSPC, errno.EDQUOT)
            raise OSError(
                f"The feature cache {self.folder} cannot be written ({error.strerror}). "
                f"{'Free some space there' if full else 'Mend that'}, or set CASN_CACHE to another "
                "folder, and run the same command again."
            ) from error

    def table(self) -> FeatureTable:
        grouped = np.concatenate([np.load(shard.path) for shard in self.shards])
        return self.data.with_features(grouped[np.argsort(self.order)])


def without_name(backbone: Mapping[str, Any]) -> dict[str, Any]:
    """A backbone's identity: a local model is the same wherever its folder or weights lie."""
    return {key: value for key, value in backbone.items() if key not in ("name", "weights_file")}


@torch.inference_mode()
def embed(backbone: FrozenBackbone, files: Sequence[Any], precision: str) -> np.ndarray:
    """float32 (len(files), width) for a shard's files, computed on the backbone's device."""
    device = next(itertools.chain(backbone.parameters(), backbone.buffers())).device
    batches: Sequence[Any] = [files]
    if isinstance(backbone, Backbone):
        images = torch.from_numpy(np.stack([file.load(backbone.image_size) for file in files]))
        images = images.to(device, memory_format=torch.channels_last)
        # Small batches stay in a CPU's caches; a GPU wants large ones.
        batches = images.split(SHARD_SIZE if device.type == "cuda" else 8)
    with exact_kernels(device), torch.autocast(device.type, torch.bfloat16, precision == "bf16"):
        features = torch.cat([backbone(batch).float() for batch in batches])
    return features.cpu().numpy()


def features_of(
    data: ImageFolder | TextTable, backbone: FrozenBackbone, precision: str
) -> FeatureTable:
    """In this process, and without the cache."""
    files = [_example(data, row) for row in range(len(data.y))]
    shards = (files[start : start + SHARD_SIZE] for start in range(0, len(files), SHARD_SIZE))
    return data.with_features(np.concatenate([embed(backbone, one, precision) for one in shards]))


def _example(data: ImageFolder | TextTable, row: int) -> ImageSource | str:
    return data.texts[row] if isinstance(data, TextTable) else ImageSource.of(data, row)


def _is_whole(shard: Shard) -> bool:
    try:
        return len(np.load(shard.path, mmap_mode="r")) == len(shard.files)
    except (OSError, ValueError, EOFError):
        return False
