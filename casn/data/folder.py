"""Image folders laid out as domain/class/file."""

import logging
import os
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from casn.data.dataset import ImageFolder, encode_names
from casn.data.images import SUFFIXES, inspect_image
from casn.errors import InputError

LAYOUT = "Images must lie in DATASET/domain/class/file"
log = logging.getLogger("casn")


def read_folder(root: Path) -> ImageFolder:
    """The images in DomainBed's order: by domain, then class, then file name."""
    files = _images(root, depth=0)
    if not files:
        raise InputError(f"{root} holds no images in class folders. {LAYOUT}.")
    domains, domain = encode_names(np.array([_name(file.parent.parent) for file in files]))
    classes, y = encode_names(np.array([_name(file.parent) for file in files]))
    _check_spelling(root, classes)
    for folder in sorted(root.iterdir()):
        if folder.is_dir() and not _is_clutter(folder.name) and _name(folder) not in domains:
            known = " ".join(sorted(SUFFIXES))
            log.warning("%s is no domain, as it holds no images (%s).", folder, known)
    with ThreadPoolExecutor() as threads:
        digests = tuple(threads.map(inspect_image, files))
    return ImageFolder(
        name=root.name,
        domains=domains,
        classes=classes,
        y=y,
        domain=domain,
        files=tuple(files),
        digests=digests,
    )


def _images(folder: Path, depth: int) -> list[Path]:
    with os.scandir(folder) as scan:
        entries = sorted(scan, key=lambda entry: entry.name)
    files = []
    for entry in entries:
        path = Path(entry.path)
        if _is_clutter(entry.name):
            continue
        if entry.is_dir():
            files += _images(path, depth + 1)
        elif depth > 0 and path.suffix.lower() in SUFFIXES:
            if depth != 2:
                # Guessing here would take folders such as train/ and test/ for classes.
                fault = "is in no class folder" if depth < 2 else "lies too deep"
                raise InputError(f"{path} {fault}. {LAYOUT}; check the path in `dataset`.")
            files.append(path)
    return files


def _is_clutter(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _name(folder: Path) -> str:
    # macOS stores accents decomposed, and a spec has them composed.
    return unicodedata.normalize("NFC", folder.name)


def _check_spelling(root: Path, classes: tuple[str, ...]) -> None:
    """Two spellings of one class would train as two classes and spoil every score."""
    seen: dict[str, str] = {}
    for name in classes:
        plain = "".join(name.casefold().replace("_", " ").split())
        if seen.setdefault(plain, name) != name:
            raise InputError(
                f"{root} has the classes {seen[plain]!r} and {name!r}. "
                "Give them one name if they are one class, or clearly different names if not."
            )
