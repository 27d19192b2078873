"""One writer for each sweep folder, across hosts and without hand work after a crash.

On one machine, flock settles it at once. Network file systems may not share or release such locks,
so the writer also keeps changing a file, which other hosts watch. No clocks are compared.

filelock's lease would need hand work. It replaces a dead writer only by exchanging two names in one
step, which NFS cannot do, and never replaces one that was killed before it had filled its file.
"""

import contextlib
import fcntl
import json
import logging
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from casn.errors import InputError

LOCK = ".lock"
PULSE = ".driver"
PULSE_SECONDS = 1.0
SILENCE_SECONDS = 20.0
"""After this long without a pulse, a writer on another host counts as dead."""
log = logging.getLogger("casn")


class Lease:
    def __init__(self, folder: Path) -> None:
        self.folder, self.path = folder, folder / PULSE
        self.identity = {"machine": _machine(), "pid": os.getpid(), "id": uuid.uuid4().hex}
        self.pulses = 0

    def check(self) -> None:
        """Call it before a write: a writer that was frozen for long may have been replaced."""
        if not self.held():
            raise OSError(
                f"{self.folder} was moved, or taken over by another casn process, so this one "
                "stops. Finished trials are saved."
            )

    def held(self) -> bool:
        holder = _read(self.path)
        return holder is not None and holder.get("id", self.identity["id"]) == self.identity["id"]

    def pulse(self, flags: int = 0) -> None:
        # In place and at one length: that needs no free space, and NFS shows it at the next open.
        self.pulses += 1
        content = json.dumps(self.identity | {"pulse": self.pulses}).ljust(511) + "\n"
        with os.fdopen(os.open(self.path, os.O_WRONLY | flags, 0o666), "w") as file:
            file.write(content)

    def beat_until(self, stop: threading.Event) -> None:
        while not stop.wait(PULSE_SECONDS):
            with contextlib.suppress(OSError):  # The file system may come back.
                if self.held():
                    self.pulse()


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[Lease]:
    """Be the folder's only writer."""
    lease, stop = Lease(folder), threading.Event()
    with contextlib.ExitStack() as files:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            _acquire(lease, files)
        except FileExistsError:
            raise _taken(folder, _read(lease.path)) from None
        except OSError as error:
            raise InputError(
                f"{folder} cannot be written ({error.strerror}). Mend that, or use another folder."
            ) from error
        thread = threading.Thread(target=lease.beat_until, args=[stop], daemon=True)
        thread.start()
        try:
            yield lease
        finally:
            stop.set()
            thread.join()
            with contextlib.suppress(OSError):
                if lease.held():
                    lease.path.unlink()


def _acquire(lease: Lease, files: contextlib.ExitStack) -> None:
    folder = lease.folder
    free, holder = _flock(folder / LOCK, files), _read(lease.path)
    local = holder is None or holder.get("machine") == _machine()
    if local and free is False:
        raise _taken(folder, holder)
    if holder is not None and not (local and free):
        _wait_for_silence(lease, holder)
        if free is False:  # A dead host never gave its lock back.
            (folder / LOCK).unlink(missing_ok=True)
            _flock(folder / LOCK, files)
    lease.pulse(os.O_CREAT | (os.O_EXCL if holder is None else 0))


def _wait_for_silence(lease: Lease, holder: dict[str, Any]) -> None:
    start, said = time.monotonic(), False
    while (waited := time.monotonic() - start) < SILENCE_SECONDS:
        time.sleep(PULSE_SECONDS / 5)
        if (now := _read(lease.path)) is None:
            return
        if now != holder:
            raise _taken(lease.folder, now)
        if waited > 3 * PULSE_SECONDS and not said:
            said = True
            log.info("Making sure that %s is dead, for %g s.", _name(holder), SILENCE_SECONDS)


def _flock(path: Path, files: contextlib.ExitStack) -> bool | None:
    """Whether we got it, or None on a file system without such locks."""
    file = files.enter_context(path.open("a"))
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        return None
    return True


def _read(path: Path) -> dict[str, Any] | None:
    """None if there is no holder, and empty if its file is torn."""
    try:
        return dict(json.loads(path.read_bytes()))
    except FileNotFoundError:
        return None
    except (ValueError, TypeError):
        return {}


def _machine() -> str:
    boot = Path("/proc/sys/kernel/random/boot_id")
    return f"{socket.gethostname()} {boot.read_text().strip() if boot.exists() else ''}"


def _name(holder: dict[str, Any] | None) -> str:
    return f"pid {holder['pid']} on {holder['machine'].split()[0]}" if holder else "the last writer"


def _taken(folder: Path, holder: dict[str, Any] | None) -> InputError:
    who = f" ({_name(holder)})" if holder else ""
    return InputError(f"Another casn process{who} is writing {folder}. Wait for it or stop it.")
