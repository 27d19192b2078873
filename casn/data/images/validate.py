"""Decoding every image of a data set once, so that no trial meets a damaged one."""

import hashlib
import json
import logging
import math
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import astuple, dataclass
from pathlib import Path

import numpy as np
import PIL
from PIL import ImageFile

from casn.data.dataset import Examples, ImageFolder
from casn.data.images.decode import (
    MAX_PIXELS,
    NEEDS_RANGE,
    PREPROCESSING,
    DamagedImageError,
    Losses,
    decode_image,
)
from casn.data.images.deep import SIXTEEN_BITS
from casn.data.problems import Findings, counted
from casn.errors import first_line
from casn.files import cache_root
from casn.hashing import digest

CHUNK = 256
"""Images between two writes to the cache, and so the most work that an interrupt costs."""
PROGRESS_SECONDS = 10
CHECKS = 2
"""Part of the cache's name: raise it when `decode_image` comes to find other losses."""
WHOLE = Losses()
SET_RANGE = "Set `data.pixel_range` to the values of black and white."
log = logging.getLogger("casn")


@dataclass(frozen=True)
class Verdict:
    digest: str = ""
    losses: Losses = WHOLE
    damage: str | None = None


def screen_images(
    where: Path, examples: Examples, files: Sequence[Path], findings: Findings
) -> ImageFolder:
    """The examples whose files decode."""
    pixel_range, skip_damaged = examples.options.pixel_range, examples.options.skip_damaged
    verdicts = _judge_all(files, pixel_range)
    named = [(examples.places[row], verdict) for row, verdict in enumerate(verdicts)]
    losses = [(name, verdict.losses) for name, verdict in named if verdict.losses != WHOLE]
    whites = [one.span[1] for _, one in losses if one.span]
    dark = 2 * len(whites) > len(files) and max(whites) < 2**12 and examples.options.infer
    remedy = "Change `data.pixel_range` unless that is meant." if pixel_range else SET_RANGE
    for message, names in describe_losses(losses, pixel_range, remedy):
        (findings.refuse if dark and SET_RANGE in message else findings.warn)(
            f"{where} has {message}", names
        )
        findings.notes.append(message.partition(". ")[0])
    if pixel_range and not any(one.span for _, one in losses):
        findings.warn(f"{where} has no image deeper than 8 bits, so `data.pixel_range` is unused.")
    damaged = [f"{name} ({verdict.damage})" for name, verdict in named if verdict.damage]
    found = f"{where} has {counted(len(damaged), 'image')} that cannot be read"
    if damaged and skip_damaged:
        were = "It was" if len(damaged) == 1 else "They were"
        findings.warn(f"{found}. {were} left out, as `data.skip_damaged` asks.", damaged)
    elif damaged:
        advice = "Replace or remove such files, or leave them out with `data.skip_damaged`."
        if all(NEEDS_RANGE in case for case in damaged):
            advice = SET_RANGE
        findings.refuse(f"{found}. {advice}", damaged)
    rows = np.flatnonzero([not verdict.damage for verdict in verdicts]).tolist()
    return ImageFolder(
        **examples.take(np.array(rows, np.int64)).base_fields(),
        files=tuple(files[row] for row in rows),
        digests=tuple(verdicts[row].digest for row in rows),
        skipped=tuple(name for name, verdict in named if verdict.damage),
        pixel_range=pixel_range,
    )


def describe_losses(
    losses: Sequence[tuple[str, Losses]], pixel_range: tuple[float, ...], remedy: str
) -> Iterator[tuple[str, list[str]]]:
    """For each kind of loss, a message that starts with a count, and the images' names."""
    if names := [name for name, one in losses if one.truncated]:
        yield f"{counted(len(names), 'truncated image')}. What decodes is used.", names
    if names := [name for name, one in losses if one.misscaled]:
        # Over all deep images, since one range must serve them all.
        ends = [end for _, one in losses for end in one.span] or [math.nan]
        black, white = pixel_range or SIXTEEN_BITS
        message = (
            f"{counted(len(names), 'misscaled image')}. The deep images' values go from "
            f"{min(ends):g} to {max(ends):g}, but {black:g} is read as black and {white:g} as "
            f"white, which cuts values off or leaves few shades. {remedy}"
        )
        yield message, names
    if names := [name for name, one in losses if one.pages > 1]:
        pages = {one.pages for _, one in losses} - {1}
        message = (
            f"{counted(len(names), 'image')} with {'up to ' if len(pages) > 1 else ''}"
            f"{max(pages):,} pages, of which only the first is used. Save the page that matters "
            "alone, or up to three as the channels of an RGB image."
        )
        yield message, names
    if names := [name for name, one in losses if one.spare_channels]:
        message = (
            f"{counted(len(names), 'image')} with channels beyond grey or RGB, which are not "
            "used. Save the channels that matter as an RGB image."
        )
        yield message, names


def _judge_all(files: Sequence[Path], pixel_range: tuple[float, ...]) -> list[Verdict]:
    cache = _VerdictCache(pixel_range)
    verdicts: list[Verdict] = []
    reported = time.monotonic()
    with ThreadPoolExecutor() as threads:
        for start in range(0, len(files), CHUNK):
            chunk = list(threads.map(cache.check, files[start : start + CHUNK]))
            cache.add(chunk)
            verdicts += chunk
            if time.monotonic() - reported > PROGRESS_SECONDS:
                log.info("Checked %s of %s.", f"{len(verdicts):,}", counted(len(files), "image"))
                reported = time.monotonic()
    return verdicts


class _VerdictCache:
    """A line for each content that has decoded. Damage is not kept, since it may be the disk's."""

    def __init__(self, pixel_range: tuple[float, ...]) -> None:
        decoder = digest(PIL.__version__, PREPROCESSING, MAX_PIXELS, CHECKS, pixel_range)
        self.path = cache_root() / "images" / f"decoded-{decoder}.txt"
        self.pixel_range = pixel_range
        self.known: dict[str, Losses] = {}
        with suppress(OSError), self.path.open(encoding="ascii", errors="replace") as lines:
            for line in lines:
                content, _, text = line.strip().partition(" ")
                with suppress(ValueError, TypeError):  # A crash or another writer tore it.
                    self.known[content] = _from_text(text)

    def check(self, path: Path) -> Verdict:
        try:
            if path.exists() and not path.is_file():  # Reading a pipe would never end.
                return Verdict(damage="not a regular file")
            with path.open("rb") as file:
                content = hashlib.file_digest(file, "sha256").hexdigest()[:32]
            losses = self.known.get(content) or decode_image(path, self.pixel_range)[1]
            return Verdict(content, losses)
        except DamagedImageError as error:
            return Verdict(damage=error.cause)
        except FileNotFoundError:
            return Verdict(damage="broken link" if path.is_symlink() else "no such file")
        except (OSError, ValueError) as error:  # The latter for a path that no file can have.
            return Verdict(damage=getattr(error, "strerror", None) or first_line(error))

    def add(self, verdicts: list[Verdict]) -> None:
        new = {
            verdict.digest: verdict.losses
            for verdict in verdicts
            if not verdict.damage and verdict.digest not in self.known
        }
        self.known |= new
        # Where the user's code has set this switch, Pillow hides truncation from us.
        if not new or ImageFile.LOAD_TRUNCATED_IMAGES:
            return
        lines = [f"{content} {_as_text(losses)}\n" for content, losses in new.items()]
        with suppress(OSError):  # The cache only saves time.
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("a", encoding="ascii") as file:
                file.write("".join(lines))


def _as_text(losses: Losses) -> str:
    return "whole" if losses == WHOLE else json.dumps(astuple(losses))


def _from_text(text: str) -> Losses:
    if text == "whole":
        return WHOLE
    truncated, pages, spare_channels, misscaled, span = json.loads(text)
    return Losses(truncated, pages, spare_channels, misscaled, tuple(span))
