"""Reading a folder of images, or the lists that name them."""

import os
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from casn.data.dataset import Examples, ImageFolder
from casn.data.images.decode import SUFFIXES
from casn.data.images.layout import (
    LAYOUT,
    POOLED,
    SPLITS,
    Entry,
    Parts,
    choose_splits,
    place_images,
    unwrap,
)
from casn.data.images.lists import find_lists, listed_images, with_listed_splits
from casn.data.images.validate import screen_images
from casn.data.options import DataOptions
from casn.data.problems import Findings, counted, listed
from casn.errors import InputError


def read_folder(root: Path, options: DataOptions, findings: Findings) -> ImageFolder:
    """The images of class folders or, where there are none, of the lists in the folder."""
    found = find_images(root, findings)
    wrappers, paths = unwrap(found)
    base = root.joinpath(*wrappers)
    levels = [root.joinpath(*wrappers[:depth]) for depth in range(len(wrappers) + 1)]
    lists = find_lists([*levels, *(one for level in levels for one in _folders(level))])
    placing = Findings()
    entries = place_images(base, paths, placing)
    domains, classes = {one.domain for one in entries}, {one.label.lower() for one in entries}
    if lists and (len(domains) < 2 or classes <= POOLED):
        base, entries = listed_images(lists, findings)
        _report_unlisted(root, found, base, entries, findings)
        return _screened(root, base, entries, options, findings)
    findings.extend(placing)
    if not entries:
        raise InputError(
            f"{base} holds no images in class folders. {LAYOUT}; for a table, give its file."
        )
    expected = {*(entry.path[0] for entry in entries), *(one.parent.name for one in lists)}
    _check_domains(base, domains, expected, bool(wrappers), findings)
    if lists and not any(entry.splits for entry in entries):
        entries = with_listed_splits(base, entries, lists, options.given_splits, findings)
    entries = [entry._replace(path=wrappers + entry.path) for entry in entries]
    return _screened(root, root, entries, options, findings)


def read_list(path: Path, options: DataOptions, findings: Findings) -> ImageFolder:
    """The images of a `path label` list. One domain's list brings the lists beside it."""
    alone = Findings()
    base, entries = listed_images([path], alone)
    lists = find_lists([path.parent])
    if len({entry.domain for entry in entries}) < 2 and set(lists) - {path}:
        what = "the list has one domain, so all the lists in its folder are read"
        findings.mend(path, what, [one.name for one in lists])
        base, entries = listed_images(lists, findings)
    else:
        findings.extend(alone)
    return _screened(path, base, entries, options, findings)


def _screened(
    where: Path, base: Path, entries: list[Entry], options: DataOptions, findings: Findings
) -> ImageFolder:
    split, has_splits = None, any(entry.splits for entry in entries)
    if has_splits and options.given_splits:
        entries = choose_splits(where, entries, findings)
        split = np.array([entry.splits[0] for entry in entries], np.int8)
    elif has_splits:
        findings.notes.append("the data's own splits pooled and split afresh (see `data.splits`)")
    domains, domain = _encode(base, (entry.domain for entry in entries))
    classes, y = _encode(base, (entry.label for entry in entries))
    name = where.name if where.name not in ("", "..") else where.resolve().name
    paths = tuple("/".join(entry.path) for entry in entries)
    examples = Examples(
        name=name if where.is_dir() else where.stem,
        domains=domains,
        classes=classes,
        y=y,
        domain=domain,
        places=paths,
        paths=paths,
        split=split,
        text_labels=True,
        options=options,
    )
    files = [base.joinpath(*entry.path) for entry in entries]
    return screen_images(where, examples, files, findings)


def _folders(parent: Path) -> list[Path]:
    return [one for one in sorted(parent.glob("*/")) if not is_clutter(one.name)]


def _report_unlisted(
    root: Path, found: list[Parts], base: Path, entries: list[Entry], findings: Findings
) -> None:
    used, top = {base.parts + entry.path for entry in entries}, root.resolve().parts
    if others := ["/".join(path) for path in found if top + path not in used]:
        findings.mend(root, f"{counted(len(others), 'image')} in no list left out", others)


def _check_domains(
    base: Path, domains: set[str], expected: set[str], wrapped: bool, findings: Findings
) -> None:
    lower = {name.lower() for name in domains}
    if len(lower) > 1 and lower <= SPLITS.keys():
        seem = f"{base}: the folders {listed(sorted(domains))} seem to be one domain's splits"
        if wrapped or "full" in lower:
            findings.refuse(f"{seem}. Give a folder with several domains, or rename these.")
        else:
            findings.warn(f"{seem}, but are read as domains.")
    known = " ".join(sorted(SUFFIXES))
    for folder in _folders(base):
        if folder.name not in expected and not folder.name.startswith("splits"):
            findings.warn(f"{folder} is no domain, as it has no class folder of images ({known}).")


def _encode(base: Path, folders: Iterable[str]) -> tuple[tuple[str, ...], np.ndarray]:
    # macOS stores accents decomposed, and a spec has them composed.
    names = [unicodedata.normalize("NFC", folder) for folder in folders]
    codes = {name: code for code, name in enumerate(sorted(set(names)))}
    for name in codes:
        if any(unicodedata.category(letter) == "Cs" for letter in name):
            raise InputError(f"{base}: the folder name {name!a} is not UTF-8. Rename it.")
    return tuple(codes), np.array([codes[name] for name in names], np.int64)


CLUTTER = frozenset(
    {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}
)
UNREAD_SUFFIXES = frozenset({".gif", ".heic", ".heif", ".avif", ".jfif", ".jp2", ".jxl", ".dcm"})
"""Images of these kinds are no clutter, so leaving them out deserves a warning."""
MAX_DEPTH = 8
"""No layout needs more, and a wrong path such as a home folder is not searched to its end."""


@dataclass
class _Tree:
    max_depth: float
    images: list[Parts] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)
    blocked: list[str] = field(default_factory=list)
    dead_files: list[str] = field(default_factory=list)


def find_images(root: Path, findings: Findings, max_depth: float = MAX_DEPTH) -> list[Parts]:
    """Sorted by each part in turn."""
    tree = _Tree(max_depth)
    _visit(root, (), (root.resolve(),), tree)
    if tree.blocked:
        findings.refuse(
            f"{root} has {counted(len(tree.blocked), 'folder')} that cannot be entered. "
            "Mend or remove each.",
            tree.blocked,
        )
    if tree.dead_files:
        findings.warn(
            f"{root} has {counted(len(tree.dead_files), 'broken link')} beside its images.",
            tree.dead_files,
        )
    if tree.unread:
        what = f"{counted(len(tree.unread), 'image')} left out that must first be made PNG or JPEG"
        findings.mend(root, what, tree.unread)
    return tree.images


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name in CLUTTER


def _visit(folder: Path, parts: Parts, above: tuple[Path, ...], tree: _Tree) -> None:
    """`above` has the real path of `folder`, last, and of each folder on the way to it."""
    try:
        with os.scandir(folder) as scan:
            entries = sorted(scan, key=lambda entry: entry.name)
    except OSError as error:
        tree.blocked.append(f"{'/'.join(parts) or '.'} ({error.strerror})")
        return
    for entry in entries:
        if is_clutter(entry.name):
            continue
        path, here = folder / entry.name, (*parts, entry.name)
        link, suffix = entry.is_symlink(), path.suffix.lower()
        # Unlike pathlib's, these two do not raise for a link that cannot be followed.
        if os.path.isdir(path) if link else entry.is_dir():  # noqa: PTH112
            real = path.resolve() if link else above[-1] / entry.name
            if link and any(visited.is_relative_to(real) for visited in above):
                tree.blocked.append(f"{'/'.join(here)} (a link that loops back to {real})")
            else:
                _visit(path, here, (*above, real), tree)
        elif suffix in SUFFIXES:
            if len(here) > tree.max_depth:
                raise InputError(f"{path} lies too deep. Give the folder that holds the domains.")
            tree.images.append(here)
        elif link and not os.path.exists(path):  # noqa: PTH110
            # Without a file's suffix, it may be a whole domain on a disk that is not mounted.
            kind = tree.dead_files if re.fullmatch(r"\.[a-z]\w{0,4}", suffix) else tree.blocked
            kind.append(f"{'/'.join(here)} (a broken link to {path.readlink()})")
        elif suffix in UNREAD_SUFFIXES:
            tree.unread.append("/".join(here))
