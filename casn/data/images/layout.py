"""Telling each image's domain, class and split from its place in a folder."""

from collections import Counter, defaultdict
from collections.abc import Container, Sequence
from pathlib import Path
from typing import NamedTuple

from casn.data.problems import Findings, counted, listed
from casn.data.splits import SPLIT_NAMES, TEST, TRAIN, VAL

Parts = tuple[str, ...]
"""A path below the data set's folder."""

LAYOUT = "Images must lie in DATASET/domain/class/file"
SPLITS = {
    "train": TRAIN, "full": TRAIN, "test": TEST,
    "val": VAL, "valid": VAL, "validation": VAL, "crossval": VAL,
}  # fmt: skip
POOLED = frozenset({*SPLITS, "images"})
"""Folders that are neither a domain nor a class."""


class Entry(NamedTuple):
    """One image of the data set."""

    domain: str
    label: str
    path: Parts
    splits: tuple[int, ...] = ()
    """Those that the data's own folders or lists put it in."""
    subfolder: str = ""
    """Within its class folder."""


def unwrap(paths: list[Parts]) -> tuple[Parts, list[Parts]]:
    """The folders that only wrap the data set, and the paths below them."""
    wrappers: Parts = ()
    while True:
        nested = [path for path in paths if len(path) > 1]
        deep = sum(len(path) > 3 for path in nested)
        # One folder cannot be all the domains, so it is a wrapper if they fit below it.
        if len({path[0] for path in nested}) != 1 or 2 * deep <= len(nested):
            return wrappers, paths
        wrappers, paths = (*wrappers, nested[0][0]), [path[1:] for path in nested]


def place_images(base: Path, paths: list[Parts], findings: Findings) -> list[Entry]:
    """In DomainBed's order: by domain, class, subfolder and file name. Misfits are reported."""
    nested = [path for path in paths if len(path) > 1]
    splits_first = _are_splits(nested, 0) and any(
        len(path) > 3 and path[1].lower() not in POOLED for path in nested
    )
    level = 1 if splits_first else 0
    domains = defaultdict(list)
    for path in nested:
        domains[path[level]].append(path)
    entries, shallow = [], []
    for name, members in domains.items():
        # Any other folder at this level could as well be a class with subfolders.
        inner = [path for path in members if len(path) > 2]
        pooled = splits_first or _are_splits(inner, 1, POOLED)
        depth = 4 if pooled and (splits_first or any(len(path) > 3 for path in inner)) else 3
        shallow += ["/".join(path) for path in members if len(path) < depth]
        fitting = [path for path in members if len(path) >= depth]
        if depth == 4:
            entries += _in_split_folders(base, name, fitting, 1 - level, findings)
        else:
            entries += _in_class_folders(name, fitting)
    if shallow:
        findings.refuse(
            f"{base} has {counted(len(shallow), 'image')} in no class folder. {LAYOUT}, or be "
            "named in `path label` lists. "
            + ("Move or remove those." if entries else "If this is a domain, give its parent."),
            shallow,
        )
    if entries and (loose := [path[0] for path in paths if len(path) == 1]):
        findings.mend(base, f"{counted(len(loose), 'image')} in no domain left out", loose)
    _check_subfolders(base, entries, findings)
    return sorted(entries, key=lambda one: (one.domain, one.label, one.subfolder, one.path[-1]))


def _are_splits(paths: Sequence[Parts], level: int, names: Container[str] = SPLITS) -> bool:
    return all(path[level].lower() in names for path in paths)


def _in_class_folders(domain: str, paths: list[Parts]) -> list[Entry]:
    """Of domain/class/file, where the class may have subfolders, also one for each split."""
    entries = [Entry(domain, path[1], path, subfolder="/".join(path[2:-1])) for path in paths]
    if _are_splits(paths, 2, SPLITS.keys() - {"full"}):
        return [entry._replace(splits=(SPLITS[entry.path[2].lower()],)) for entry in entries]
    return entries


def _in_split_folders(
    base: Path, domain: str, paths: list[Parts], level: int, findings: Findings
) -> list[Entry]:
    """Of domain/split/class/file or split/domain/class/file, where the split is at `level`."""
    sizes = Counter(path[level].lower() for path in paths)
    parts = set(sizes) - {"full", "test"}
    if "full" in sizes and parts:  # In Dassl's VLCS, it repeats `train` and `crossval`.
        repeated, both = sum(sizes[part] for part in parts), {"train", "crossval"} <= parts
        if sizes["full"] not in (repeated, repeated + both * sizes["test"]):
            # With both at hand nothing is in doubt: someone has removed a file from one copy.
            (findings.warn if both else findings.refuse)(
                f"{base / domain}: full is left out as a repeat of {' and '.join(sorted(parts))}, "
                f"but has {counted(sizes['full'], 'image')} against {repeated:,}. "
                "Remove either full or the folders that it repeats."
            )
        paths = [path for path in paths if path[level].lower() != "full"]
    splits = {name: (split,) for name, split in SPLITS.items()}
    return [
        Entry(domain, path[2], path, splits.get(path[level].lower(), ()), "/".join(path[3:-1]))
        for path in paths
    ]


def _check_subfolders(base: Path, entries: list[Entry], findings: Findings) -> None:
    """Folders that hold only subfolders may be no classes, but domains or splits."""
    classes = defaultdict(set)
    for entry in entries:
        classes[entry.domain].add(entry.label)
    homes = Counter(label for labels in classes.values() for label in labels)
    direct = {entry.label for entry in entries if not entry.subfolder}
    unsure = {
        name
        for name, labels in classes.items()
        if len((labels - direct) & SPLITS.keys()) > 1
        or not any(label in direct or homes[label] > 1 for label in labels)
    }
    if deep := ["/".join(one.path) for one in entries if one.subfolder and one.domain in unsure]:
        findings.refuse(
            f"{base} has {counted(len(deep), 'image')} too deep, in folders that do not seem to "
            f"be classes. {LAYOUT}. If this folder holds several data sets, give one of them. "
            "If a domain has split folders, move other folders out of it.",
            deep,
        )
    elif entries and not direct and not all(entry.splits for entry in entries):
        findings.warn(
            f"{base} is read as domain/class/subfolder/file, with the domains "
            f"{listed(sorted(classes))} and the classes {listed(sorted(homes))}. If those are not "
            "the classes, give the folder that holds the domains."
        )


def choose_splits(where: Path, entries: Sequence[Entry], findings: Findings) -> list[Entry]:
    """The entries to use under given splits, each in just one."""
    by_domain = defaultdict(list)
    for entry in entries:
        by_domain[entry.domain].append(entry)
    chosen, unsplit, unlisted, torn = [], [], [], []
    for name, members in by_domain.items():
        if not any(entry.splits for entry in members):
            unsplit.append(name)
            chosen += [entry._replace(splits=(TRAIN,)) for entry in members]
            continue
        # The test lists of PACS are whole domains. So is a held-out domain without a test split.
        whole = all(TEST in entry.splits for entry in members if entry.splits)
        whole = whole and any(set(entry.splits) - {TEST} for entry in members)
        for entry in members:
            splits = tuple({*entry.splits} - {TEST} if whole else {*entry.splits})
            if len(splits) == 1:
                chosen.append(entry._replace(splits=splits))
            elif splits:
                names = " and ".join(SPLIT_NAMES[one] for one in sorted(splits))
                torn.append(f"{'/'.join(entry.path)} ({names})")
                chosen.append(entry._replace(splits=splits[:1]))
            else:
                unlisted.append("/".join(entry.path))
    if torn:
        findings.refuse(
            f"{where} has {counted(len(torn), 'image')} in more than one split. List each once.",
            torn,
        )
    if unlisted:
        findings.mend(where, f"{counted(len(unlisted), 'image')} in no split left out", unlisted)
    if unsplit:
        findings.mend(where, f"no given splits for {listed(unsplit)}, where all images are train")
    return chosen
