"""Text files with a line `path label` for each image, as DomainNet, PACS and ImageCLEF have."""

import math
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from casn.data.charsets import decoded
from casn.data.images.decode import SUFFIXES
from casn.data.images.layout import POOLED, SPLITS, Entry, Parts
from casn.data.problems import Findings, counted, listed
from casn.errors import InputError

LIST_SUFFIXES = (".txt", ".list")
_IMAGE = "(?:" + "|".join(map(re.escape, sorted(SUFFIXES))) + ")"
LINE = re.compile(
    rf"""["']?(?P<path>.+{_IMAGE})["']?(?:[\s,;]+["']?(?P<label>[^\t,;"]*?)["']?)?[\s,;]*""",
    re.IGNORECASE,
)
FILLERS = frozenset({"list", "image", "images", "kfold", "all", "full", "trainval", "labels"})
"""Words in a list's name that tell neither its domain nor its split."""
PROBED = 20
"""The lines that are looked at to recognise a list, and to find where its paths start."""


class Line(NamedTuple):
    number: int
    file: Parts
    """Its absolute path."""
    label: str


@dataclass(frozen=True)
class ImageList:
    path: Path
    name: str
    """What its file's name says beside the split: clipart, for clipart_train.txt."""
    splits: tuple[int, ...]
    lines: list[Line]

    def place(self, line: Line) -> str:
        return f"{self.path}, line {line.number}"


def is_image_list(path: Path) -> bool:
    """By its first lines, most of which name an image."""
    if path.suffix.lower() not in LIST_SUFFIXES or path.name.startswith(".") or not path.is_file():
        return False
    with path.open("rb") as file:
        # Suffixes are ASCII, which UTF-16 only pads.
        head = file.read(4096).replace(b"\0", b"").decode("latin-1")
    lines = [text for _, text in _lines(head)][:PROBED]
    return 2 * sum(bool(LINE.fullmatch(text)) for text in lines) > len(lines)


def find_lists(folders: Iterable[Path]) -> list[Path]:
    lists = set()
    for folder in folders:
        with suppress(OSError):  # The search for images reports a folder that cannot be entered.
            lists |= {path for path in folder.iterdir() if is_image_list(path)}
    return sorted(lists)


def listed_images(paths: Sequence[Path], findings: Findings) -> tuple[Path, list[Entry]]:
    """The folder that holds the listed images, and each once, by domain, class and path."""
    lists = [_read(path, findings) for path in _one_set(paths)]
    if bare := [one.place(line) for one in lists for line in one.lines if not line.label]:
        raise InputError(
            f"{bare[0]} has no label, and neither have {counted(len(bare) - 1, 'other line')}. "
            "Write each line as `path label`, or move lists without labels elsewhere."
        )
    folders = {line.file[:-1] for one in lists for line in one.lines}
    base = Path(os.path.commonpath([Path(*folder) for folder in folders]))
    depth = len(base.parts)
    # The first folder that tells the images apart, and is not named for a split.
    homes = {
        folder: next((name for name in folder[depth:] if name.lower() not in POOLED), "")
        for folder in folders
    }
    by_folder = _folders_are_domains(lists, homes)
    entries: dict[Parts, Entry] = {}
    conflicts = []
    for one in lists:
        for line in one.lines:
            domain = homes[line.file[:-1]] if by_folder else one.name or one.path.parent.name
            new = Entry(domain, line.label, line.file[depth:], one.splits)
            old = entries.get(new.path, new._replace(splits=()))
            entries[new.path] = old._replace(splits=old.splits + new.splits)
            if (old.domain, old.label) != (new.domain, new.label):
                conflicts.append(
                    f"{one.place(line)}: {'/'.join(new.path)} is {new.label} in {new.domain}, "
                    f"and earlier {old.label} in {old.domain}"
                )
    if conflicts:
        findings.refuse(
            "The lists give an image two labels or two domains. Keep one line for each image.",
            conflicts,
        )
    return base, sorted(entries.values())


def with_listed_splits(
    base: Path, entries: list[Entry], paths: Sequence[Path], given: bool, findings: Findings
) -> list[Entry]:
    """The images of class folders, with the splits that the lists put them in.

    Unless the splits are `given`, nothing depends on the lists, so their faults are passed over.
    """
    faults = findings if given else Findings()
    lists = []
    for path in _one_set(paths) if given else paths:
        try:
            lists.append(_read(path, faults, base.resolve()))
        except InputError as error:
            if _describe(path)[1]:
                faults.refuse(str(error))
    top = base.resolve().parts
    rows = {_composed(top + entry.path): row for row, entry in enumerate(entries)}
    entries, absent, mislabelled = list(entries), [], []
    for one in lists:
        classes: dict[str, str] = {}
        for line in one.lines:
            if (row := rows.get(_composed(line.file))) is None:
                absent += [one.place(line)] if one.splits else []
                continue
            entry = entries[row] = entries[row]._replace(splits=entries[row].splits + one.splits)
            if line.label and classes.setdefault(line.label, entry.label) != entry.label:
                mislabelled.append(
                    f"{one.place(line)}: {line.label} is {entry.label}, and earlier "
                    f"{classes[line.label]}"
                )
    if absent:
        faults.mend(base, f"{counted(len(absent), 'listed image')} absent, and left out", absent)
    if mislabelled:
        what = "the labels are those of the class folders, though the lists disagree with them"
        findings.mend(base, what, mislabelled)
    return entries


def _one_set(paths: Sequence[Path]) -> Sequence[Path]:
    """Lists of one name in two folders are two versions, unless each domain keeps its own."""
    places = defaultdict(list)
    for path in paths:
        name, splits = _describe(path)
        places[name or path.parent, splits].append(path)
    for twins in places.values():
        if len({path.parent for path in twins}) > 1:
            raise InputError(
                f"{listed([str(path) for path in twins])} are versions of one list. Give the "
                "folder of the lists to use as the data set."
            )
    return paths


def _folders_are_domains(lists: Sequence[ImageList], homes: dict[Parts, str]) -> bool:
    """Else the lists' names are."""
    labels, spanning = defaultdict(set), set()
    for one in lists:
        for line in one.lines:
            labels[homes[line.file[:-1]]].add(line.label)
        if len({homes[line.file[:-1]] for line in one.lines}) > 1:
            spanning.add(one.name)
    are_classes = all(len(found) == 1 for found in labels.values())
    return len(labels) > 1 and "" not in labels and not are_classes and len(spanning - {""}) < 2


def _describe(path: Path) -> tuple[str, tuple[int, ...]]:
    """The name and the split in clipart_train.txt, or in pList.txt."""
    words = re.split(r"[\W_]+|(?=List$)", path.stem)
    splits = {SPLITS[word.lower()] for word in words if word.lower() in SPLITS.keys() - FILLERS}
    name = "_".join(word for word in words if word and word.lower() not in {*SPLITS, *FILLERS})
    return name, tuple(splits) if len(splits) == 1 else ()


def _read(path: Path, findings: Findings, *starts: Path) -> ImageList:
    content = str(decoded(path.read_bytes()) or "")
    parsed, unread = [], []
    for number, text in _lines(content):
        match = LINE.fullmatch(text)
        label = unicodedata.normalize("NFC", (match and match["label"]) or "").strip()
        # Several numbers, as for many labels or a box, would each time make a new class.
        if not match or re.fullmatch(r"[-\d.]+(\s+[-\d.]+)+", label):
            unread.append(f"line {number}: {text[:80]}")
        else:
            parsed.append((number, match["path"].replace("\\", "/"), label))
    if unread:
        findings.refuse(
            f"{path} has {counted(len(unread), 'line')} not in the form `path label`, with one "
            "image and one label. Mend or remove each.",
            unread,
        )
    if not parsed:
        raise InputError(f"{path} lists no images. Write a line `path label` for each, in UTF-8.")
    name, splits = _describe(path)
    start = _start(path, name, [file for _, file, _ in parsed], starts)
    lines = [
        Line(number, Path(os.path.normpath(start / file)).parts, label)
        for number, file, label in parsed
    ]
    return ImageList(path, name, splits, lines)


def _lines(content: str) -> list[tuple[int, str]]:
    texts = (text.strip() for text in re.split(r"\r\n?|\n", content))
    return [(number, text) for number, text in enumerate(texts, 1) if text and text[0] != "#"]


def _start(path: Path, name: str, files: Sequence[str], others: Sequence[Path]) -> Path:
    """The nearest folder from which most of a list's paths lead to a file."""
    folder = path.parent.resolve()
    near = [one / below for one in (folder, folder.parent) for below in ("", name, "images")]
    sample = files[:: math.ceil(len(files) / PROBED)]
    # Unlike pathlib's, this does not raise for a name that no file can have.
    found = {
        start: sum(os.path.isfile(start / file) for file in sample)  # noqa: PTH113
        for start in (*near, *others, folder.parent.parent)
    }
    best = max(found, key=found.__getitem__)
    if not found[best]:
        raise InputError(
            f"{path} names images that are not there, such as {files[0]}. Its paths must start "
            "at its own folder or the one above."
        )
    return best


def _composed(parts: Parts) -> str:
    return unicodedata.normalize("NFC", "/".join(parts))
