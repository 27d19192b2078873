"""Running trials' states, from which a retry or a resume goes on.

Workers write them, beside the record and as no part of it: losing one costs only time.
"""

import contextlib
import time
import uuid
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import Any

from casn.errors import first_line
from casn.files import PARTIAL_SUFFIX, write_atomically
from casn.training.state import pack, unpack

SNAPSHOTS = "snapshots"
SUFFIX = ".pt"
SIGNAL = "signal"
"""The driver's word to the workers. It is rewritten in place, which NFS shows at the next open,
while a new file can stay hidden for a minute."""
SAVE = b" save"
POLL_SECONDS = 0.5


def snapshot_path(folder: Path, key: str) -> Path:
    return folder / SNAPSHOTS / f"{key}{SUFFIX}"


def snapshot_version(folder: Path, key: str) -> tuple[int, int] | None:
    """It changes with each save."""
    with contextlib.suppress(OSError):
        status = snapshot_path(folder, key).stat()
        return status.st_ino, status.st_mtime_ns
    return None


def open_snapshots(folder: Path, obsolete: Collection[str]) -> str:
    """Get ready for a run of the sweep. Returns the signal's text, which is new for each run."""
    place, mark = folder / SNAPSHOTS, uuid.uuid4().hex
    place.mkdir(exist_ok=True)
    for path in place.iterdir():
        if path.suffix == PARTIAL_SUFFIX or path.stem in obsolete:
            path.unlink(missing_ok=True)
    (place / SIGNAL).write_text(mark)
    return mark


def remove_snapshots(folder: Path) -> None:
    place = folder / SNAPSHOTS
    with contextlib.suppress(OSError):
        for path in place.iterdir():
            if path.name == SIGNAL or path.suffix in (SUFFIX, PARTIAL_SUFFIX):
                path.unlink(missing_ok=True)
        place.rmdir()


def request_snapshots(folder: Path, keys: Collection[str], seconds: float) -> None:
    """Ask all running trials to save now, and wait that long at most for these."""
    version = partial(snapshot_version, folder)
    before, deadline = {key: version(key) for key in keys}, time.monotonic() + seconds
    with contextlib.suppress(OSError):
        with (folder / SNAPSHOTS / SIGNAL).open("ab") as file:
            file.write(SAVE)
        while time.monotonic() < deadline and any(version(key) == before[key] for key in keys):
            time.sleep(0.05)


class Saver:
    """One attempt's access to its trial's snapshot."""

    def __init__(self, folder: Path, key: str, every: float) -> None:
        self.path, self.every = snapshot_path(folder, key), every
        self.saved_at = self.polled_at = time.monotonic()
        self.answered = False
        self.error: str | None = None

    def load(self) -> Any:
        """None if there is none."""
        return unpack(self.path) if self.path.exists() else None

    def due(self) -> bool:
        now = time.monotonic()
        if not self.answered and now - self.polled_at >= POLL_SECONDS:
            self.polled_at = now
            with contextlib.suppress(OSError):
                self.answered = self.path.with_name(SIGNAL).read_bytes().endswith(SAVE)
            if self.answered:
                return True
        return now - self.saved_at >= self.every

    def save(self, state: Callable[[], Any]) -> None:
        """A trial that cannot save still trains."""
        try:
            # A node that does not see the folder must not grow a copy of it.
            self.path.with_name(SIGNAL).stat()
            write_atomically(self.path, pack(state()))
        except Exception as error:  # A full disk, or whatever a user's algorithm holds.
            self.error = first_line(error)
        self.saved_at = time.monotonic()
