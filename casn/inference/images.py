"""New images, as files, PIL images or arrays, in the form that the network was trained on."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import Tensor

from casn.data.images.decode import DamagedImageError, Losses, as_rgb, decode_image, scaling_losses
from casn.data.images.deep import DeepImage, from_pillow, is_deep, to_bytes
from casn.data.images.validate import WHOLE, describe_losses
from casn.data.problems import Findings, counted
from casn.data.tables.table import Table
from casn.errors import InputError, first_line

Picture = Path | Image.Image | np.ndarray
"""An array is one image as `split_array` gives it."""


class Pictures:
    """Decoded batch by batch, so that a folder need not fit into memory."""

    def __init__(
        self,
        pictures: Sequence[Picture],
        index: pd.Index,
        places: Sequence[str],
        shape: tuple[int, ...],
        pixel_range: tuple[float, ...] = (),
        table: Table | None = None,
    ) -> None:
        self.pictures, self.index, self.places, self.shape = pictures, index, places, shape
        self.pixel_range, self.table = pixel_range, table
        self.damaged: list[str] = []
        self.losses: list[tuple[str, Losses]] = []

    def place(self, row: int) -> str:
        return self.places[row]

    def batches(self, size: int) -> Iterator[tuple[list[int], Tensor]]:
        """The rows that can be read, with their pixels from 0 to 1."""
        with ThreadPoolExecutor(torch.get_num_threads(), "casn-images") as threads:
            for start in range(0, len(self.pictures), size):
                chunk, read = self.pictures[start : start + size], {}
                for row, outcome in enumerate(threads.map(self._read, chunk), start):
                    if isinstance(outcome, str):
                        self.damaged.append(f"{self.places[row]} ({outcome})")
                        continue
                    read[row], losses = outcome
                    if losses != WHOLE:
                        self.losses.append((self.places[row], losses))
                if read:
                    yield list(read), torch.stack(list(read.values()))

    def report(self, findings: Findings, strict: bool) -> None:
        """After `batches`. Damage is refused if `strict`, or if nothing else is left."""
        remedy = "The model was trained on that range, so rescale them to it."
        for message, places in describe_losses(self.losses, self.pixel_range, remedy):
            findings.warn(message, places)
        found = f"{counted(len(self.damaged), 'image')} cannot be read"
        if self.damaged and (strict or len(self.damaged) == len(self.pictures)):
            findings.refuse(f"{found}. Replace or remove each.", self.damaged)
        elif self.damaged:
            # Each is named, since each leaves a gap in the answer.
            findings.warn("\n  ".join([f"{found}, and got no label.", *self.damaged]))

    def _read(self, picture: Picture) -> tuple[Tensor, Losses] | str:
        """The pixels and what they leave out, or else the damage."""
        losses = WHOLE
        if isinstance(picture, np.ndarray):
            if self.pixel_range and picture.dtype != np.uint8:
                losses = scaling_losses(DeepImage(picture.transpose(1, 2, 0)), self.pixel_range)
                picture = to_bytes(picture, self.pixel_range)
            if picture.shape == self.shape:
                pixels = torch.tensor(np.ascontiguousarray(picture))
                return pixels / 255 if pixels.dtype == torch.uint8 else pixels.float(), losses
            picture = _as_image(picture)
        try:
            if isinstance(picture, Path):
                if not picture.is_file():  # Reading a pipe would never end.
                    return "not a regular file" if picture.exists() else "no such file"
                image, losses = decode_image(picture, self.pixel_range)
            else:
                if deep := from_pillow(picture):
                    losses = scaling_losses(deep, self.pixel_range)
                elif self.pixel_range and _from_deep_file(picture):
                    return "Pillow has kept only 8 of its bits, so give its path"
                image = as_rgb(picture, self.pixel_range)
        except DamagedImageError as error:
            return error.cause
        except (OSError, ValueError) as error:
            return first_line(error)
        channels, height, width = self.shape
        image = image.resize((width, height), Image.Resampling.BILINEAR)
        # The built-in digits are grey, or red and green.
        image = image.convert("L") if channels == 1 else image
        planes = np.atleast_3d(np.asarray(image))[..., :channels]
        return torch.tensor(planes.transpose(2, 0, 1)) / 255, losses


def _from_deep_file(image: Image.Image) -> bool:
    path = Path(getattr(image, "filename", ""))
    return path.is_file() and is_deep(path.read_bytes())


def split_array(
    array: np.ndarray, shape: tuple[int, ...], single: bool, pixel_range: tuple[float, ...] = ()
) -> list[np.ndarray]:
    """One image or, unless `single`, a batch. Each becomes (channels, height, width)."""
    given, channels = array.shape, {1, 3, 4, shape[0]}
    if array.ndim == 2:
        array = array[None, None]
    elif array.ndim == 3 and (single or given == shape or channels & {given[0], given[2]}):
        if not single and given != shape and given[0] in channels - {1} and given[2] > 4:
            raise InputError(
                f"An array in the shape {given} may be one image or {given[0]} grey ones. "
                "Give it as (images, channels, height, width)."
            )
        array = array[None]
    elif array.ndim == 3:
        array = array[:, None]
    fits = array.ndim == 4 and array.size and not (single and len(array) > 1)
    if fits and array.shape[1:] != shape and array.shape[3] in channels:
        array = array.transpose(0, 3, 1, 2)
    if not (fits and array.shape[1] in channels):
        raise InputError(
            f"This model takes images, and an array in the shape {given} holds none. Give "
            "(height, width, channels) or (channels, height, width), or a batch of either."
        )
    if array.dtype.kind not in "fiu":
        raise InputError(f"Pixels must be numbers, not {array.dtype}.")
    return list(array if pixel_range else _scaled(array))


def _scaled(array: np.ndarray) -> np.ndarray:
    """uint8, or floats from 0 to 1."""
    top = 1 if array.dtype.kind == "f" else 255
    if not (array.min() >= 0 and array.max() <= top):
        raise InputError(
            f"Pixels must be whole numbers from 0 to 255 or floats from 0 to 1, but these "
            f"{array.dtype} go from {array.min():g} to {array.max():g}. Rescale them; the model "
            "does its own normalising."
        )
    return array.astype(np.float32 if top == 1 else np.uint8, copy=False)


def _as_image(planes: np.ndarray) -> Image.Image:
    if planes.dtype != np.uint8:
        planes = np.rint(planes * 255).astype(np.uint8)
    if len(planes) == 2:
        planes = np.concatenate([planes, np.zeros_like(planes[:1])])
    return Image.fromarray(planes[0] if len(planes) == 1 else planes.transpose(1, 2, 0))
