"""Reading one image file."""

import hashlib
import io
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image, ImageFile, UnidentifiedImageError

from casn.data.dataset import ImageFolder
from casn.data.images.deep import (
    NETPBM_HEADER,
    SIXTEEN_BITS,
    DeepImage,
    Tag,
    from_pillow,
    has_spare_channels,
    is_deep,
    read_deep,
    tiff_pages,
)
from casn.errors import InputError, first_line
from casn.hashing import digest

SUFFIXES = frozenset({".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff", ".ppm", ".pgm"})
PREPROCESSING = "upright, RGB on white, bilinear resize"
"""Part of the features' cache key: change it with any change to what `ImageSource.load` gives."""
MAX_PIXELS = 250_000_000
NEEDS_RANGE = "need `data.pixel_range`"
JPEG_END = b"\xff\xd9"
UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT, 3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM, 5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270, 7: Image.Transpose.TRANSVERSE, 8: Image.Transpose.ROTATE_90,
}  # fmt: skip
"""By EXIF's orientation."""
_limit_lock = threading.Lock()
_earlier_limits: list[int | None] = []


class DamagedImageError(InputError):
    def __init__(self, path: Path, cause: str) -> None:
        self.args = path, cause  # So that it survives the way back from a worker.
        self.path, self.cause = path, cause

    def __str__(self) -> str:
        return f"{self.path} cannot be read as an image ({self.cause}). Replace or remove it."


@dataclass(frozen=True)
class Losses:
    """What a file holds that its 8-bit RGB image does not."""

    truncated: bool = False
    pages: int = 1
    spare_channels: bool = False
    misscaled: bool = False
    span: tuple[float, ...] = ()
    """Of a deep image: its lowest and highest value."""


@contextmanager
def large_images() -> Iterator[None]:
    """Pillow's limit refuses a phone's 200 megapixels, and it has no setting for one call.

    So it is raised while any thread is in here, and the last to leave puts back the user's own.
    """
    with _limit_lock:
        _earlier_limits.append(limit := Image.MAX_IMAGE_PIXELS)
        # Well above ours, so that Pillow adds no warning to our refusal.
        Image.MAX_IMAGE_PIXELS = limit and max(limit, 4 * MAX_PIXELS)
    try:
        yield
    finally:
        with _limit_lock:
            Image.MAX_IMAGE_PIXELS = _earlier_limits.pop()


@dataclass(frozen=True)
class ImageSource:
    """An image of a data set, as it was when the data was checked."""

    path: Path
    digest: str
    pixel_range: tuple[float, ...] = ()

    @classmethod
    def of(cls, images: ImageFolder, row: int) -> Self:
        return cls(images.files[row], images.digests[row], images.pixel_range)

    @property
    def key(self) -> str:
        """For a cache of what is made from its pixels."""
        return digest(self.digest, self.pixel_range) if self.pixel_range else self.digest

    def open(self) -> Image.Image:
        """In RGB. The very bytes that are decoded are hashed, so that no cache can lie."""
        try:
            content = self.path.read_bytes()
        except OSError as error:
            raise DamagedImageError(self.path, _cause(error)) from error
        if content_digest(content) != self.digest:
            raise InputError(
                f"{self.path} has changed since the data was checked. "
                "Let the data settle, then run the command again."
            )
        return open_image(self.path, self.pixel_range, content)

    def load(self, size: int) -> np.ndarray:
        """uint8 (3, size, size)."""
        image = self.open().resize((size, size), Image.Resampling.BILINEAR)
        return np.asarray(image).transpose(2, 0, 1)


def content_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def open_image(
    path: Path, pixel_range: tuple[float, ...] = (), content: bytes | None = None
) -> Image.Image:
    """In RGB, as a viewer would show the file. `pixel_range` applies only if it is a deep one."""
    with _reading(path):
        return _decode(path.read_bytes() if content is None else content, pixel_range)[0]


def decode_image(path: Path, pixel_range: tuple[float, ...] = ()) -> tuple[Image.Image, Losses]:
    """What `open_image` gives, and what of the file it leaves out."""
    with _reading(path):
        frames, content = _frames(path), path.read_bytes()
        image, deep, truncated = _decode(content, pixel_range)
        if not pixel_range and is_deep(content):
            with suppress(RuntimeError, ValueError):  # Pillow has read it, so it is usable.
                # A PGM or PPM file states its own white, and Pillow has scaled it by that.
                stated = NETPBM_HEADER.match(content)
                if not stated or int(stated[4]) == SIXTEEN_BITS[1]:
                    deep = read_deep(content)
        pages = tiff_pages(content)
        return image, replace(
            scaling_losses(deep, pixel_range),
            truncated=truncated,
            pages=len(pages) or frames,
            spare_channels=bool(pages) and has_spare_channels(pages[0]),
        )


def scaling_losses(deep: DeepImage | None, pixel_range: tuple[float, ...]) -> Losses:
    return Losses(span=deep.span(), misscaled=deep.misfits(pixel_range)) if deep else Losses()


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        with large_images():
            yield
    except MemoryError:
        raise
    except Exception as error:  # The decoders raise nearly every kind on a damaged file.
        raise DamagedImageError(path, _cause(error)) from error


def _decode(
    content: bytes, pixel_range: tuple[float, ...]
) -> tuple[Image.Image, DeepImage | None, bool]:
    """The image in RGB, the deep values that it was made from, and whether it is truncated."""
    try:
        file = Image.open(io.BytesIO(content))
    except UnidentifiedImageError:
        if not (tiff_pages(content, 1) and is_deep(content)):
            raise
        return _decode_deep(content, pixel_range)
    with file:
        _check_size(*file.size)
        if pixel_range and is_deep(content):
            return _decode_deep(content, pixel_range)
        try:
            file.load()
        except OSError as error:
            if "truncated" not in str(error).lower():
                raise
            return as_rgb(_decoded_part(file, content), pixel_range), None, True
        return as_rgb(file, pixel_range), from_pillow(file), False


def _decode_deep(
    content: bytes, pixel_range: tuple[float, ...]
) -> tuple[Image.Image, DeepImage, bool]:
    if pages := tiff_pages(content, 1):
        _check_size(pages[0][Tag.ImageWidth], pages[0][Tag.ImageLength])
        orientation = pages[0].get(Tag.Orientation)
    else:
        with Image.open(io.BytesIO(content)) as file:
            orientation = _orientation(file)
    deep = read_deep(content)
    if not pixel_range:
        raise _unknown_scale(deep)
    image = deep.scaled(pixel_range)
    image.getexif()[Tag.Orientation] = orientation or 1
    return as_rgb(image), deep, False


def _orientation(file: Image.Image) -> int | None:
    with suppress(SyntaxError):  # A viewer too would pass over damaged tags.
        return file.getexif().get(Tag.Orientation)
    return None


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise Image.DecompressionBombError


def _frames(path: Path) -> int:
    """Of an animation. It also refuses a vast file, before that is read into memory."""
    with suppress(UnidentifiedImageError), Image.open(path) as file:
        _check_size(*file.size)
        # A JPEG's further images are a phone's previews, and a TIFF's may be thumbnails.
        return getattr(file, "n_frames", 1) if file.format in ("PNG", "WEBP", "GIF") else 1
    return 1


def _unknown_scale(deep: DeepImage) -> ValueError:
    span = " from {:g} to {:g}".format(*ends) if (ends := deep.span()) else ""
    return ValueError(f"its {deep.values.dtype.name} pixels{span} {NEEDS_RANGE}")


def _decoded_part(file: ImageFile.ImageFile, content: bytes) -> Image.Image:
    """What Pillow's LOAD_TRUNCATED_IMAGES would give.

    That switch holds for all threads at once, and it lets corrupt files pass as well.
    """
    if file.format in ("JPEG", "MPO"):
        return Image.open(io.BytesIO(content + JPEG_END))
    file.tile = []  # Nothing is left to decode, and the rows so far are in place.
    if not np.asarray(file).any():
        raise ValueError("it is truncated before its first pixels")
    return file


def as_rgb(file: Image.Image, pixel_range: tuple[float, ...] = ()) -> Image.Image:
    # Pillow's exif_transpose also writes all other tags again, and fails on an odd one.
    image, orientation = file.copy(), _orientation(file)
    if orientation in UPRIGHT:
        image = image.transpose(UPRIGHT[orientation])
    if deep := from_pillow(image):
        if pixel_range:
            image = deep.scaled(pixel_range)
        elif image.mode == "F":
            raise _unknown_scale(deep)
        else:  # Pillow would clip 16-bit grey to white.
            image = Image.fromarray((deep.values[..., 0] >> 8).clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _cause(error: Exception) -> str:
    if isinstance(error, UnidentifiedImageError):
        return "unknown format"
    if isinstance(error, Image.DecompressionBombError):
        return f"more than the limit of {MAX_PIXELS:,} pixels"
    return getattr(error, "strerror", None) or first_line(error)
