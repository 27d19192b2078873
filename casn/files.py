"""Writing a file whole or not at all, and where the cache of all sweeps lies."""

import itertools
import logging
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from casn.errors import InputError

PARTIAL_SUFFIX = ".partial"

log = logging.getLogger("casn")


def write_atomically(path: Path, content: bytes, *, durable: bool = True) -> None:
    """Unless it is `durable`, a power cut can still tear it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        with partial.open("wb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if error.errno:  # A failed write names no file, and a failed open the partial one.
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        partial.unlink(missing_ok=True)


def write_new(path: Path, content: bytes) -> Path:
    """Save the result of long work, and say where.

    If a file has taken the name meanwhile, both are kept: the result gets a numbered name.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    for free in itertools.chain([path], numbered):
        with suppress(FileExistsError):
            free.touch(exist_ok=False)
            break
    try:
        write_atomically(free, content)
    except BaseException:
        free.unlink()
        raise
    if free != path:
        log.warning("%s appeared meanwhile and is left as it is. Ours is %s.", path, free)
    return free


def check_new(path: Path, *, folder: bool = False) -> None:
    """Refuse to replace anything but, for a `folder`, an empty one."""
    if folder and path.is_dir() and not any(path.iterdir()):
        return
    if path.exists() or path.is_symlink():
        what = "a new or empty folder" if folder else "a new file"
        raise InputError(f"{path} exists already. Remove it, or name {what}.")


@contextmanager
def new_output(path: Path, *, folder: bool = False) -> Iterator[Path]:
    """A place at which to make a file or a folder, which becomes `path` if all goes well."""
    check_new(path, folder=folder)
    target = path.resolve()
    stage = target.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        stage.mkdir(parents=True)
    except OSError as error:
        raise InputError(f"{path} cannot be written ({error.strerror}).") from error
    try:
        yield stage / target.name
        check_new(path, folder=folder)
        (stage / target.name).replace(target)
    finally:
        shutil.rmtree(stage, ignore_errors=True)


def cache_root() -> Path:
    shared = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("CASN_CACHE") or shared / "casn").absolute()
