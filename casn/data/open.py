"""From a spec's `dataset`, or from data in memory, to a data set."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from casn.data.builtin.registry import BUILT_IN
from casn.data.dataset import Dataset
from casn.data.images.decode import SUFFIXES
from casn.data.images.folder import is_clutter, read_folder, read_list
from casn.data.images.lists import LIST_SUFFIXES, is_image_list
from casn.data.options import KEYS, DataOptions
from casn.data.problems import Findings
from casn.data.selection import settled
from casn.data.splits import TRAIN
from casn.data.tables.npz import read_npz
from casn.errors import InputError

FOR_ARRAYS = ("subgroup_column", "categorical_columns")
IN_MEMORY = "The DataFrame"
TEXTS = (".csv", ".tsv", ".jsonl", ".ndjson")
TABLES = (*TEXTS[:3], ".xlsx", ".parquet")
COMPRESSED = tuple(kind + end for kind in TEXTS for end in ("", ".gz", ".bz2", ".xz"))
KINDS = ", ".join((*TABLES, ".npz"))
ADVICE = {
    LIST_SUFFIXES: (
        "A list of images needs a line `path label` for each. Rename a table to .csv or .tsv."
    ),
    (".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".7z", ".rar"): "Unpack it first.",
    (".xls", ".xlsm", ".xlsb", ".ods", ".numbers"): "Save the sheet as CSV or .xlsx.",
    (".yaml", ".yml"): "If it is a spec, give its data here, or use `casn sweep SPEC --dry-run`.",
    (".json", ".xml"): "Write a CSV or JSON Lines file, with a line for each example.",
    (".pkl", ".pickle", ".pt", ".pth", ".npy"): (
        "Nothing is unpickled: save it with numpy.savez(file, x=…, y=…, domain=…)."
    ),
}


def table_files(path: Path) -> list[Path]:
    """The path if it is a table, or the tables in a folder that has no images."""
    if not os.path.isdir(path):  # noqa: PTH112  Unlike pathlib's, it takes any text.
        return [path] * path.name.lower().endswith(TABLES + COMPRESSED)
    files = []
    for folder, below, names in os.walk(path):
        below[:] = [name for name in below if not is_clutter(name) and name != "_temporary"]
        for file in (Path(folder, name) for name in names if not name.startswith((".", "~$"))):
            if file.suffix.lower() in SUFFIXES or is_image_list(file):
                return []
            files += table_files(file)
    return sorted(files)


def open_dataset(source: Any, options: DataOptions | None = None) -> Dataset:
    """A built-in data set, a table, a folder, a list of images or a DataFrame, fit for a sweep."""
    findings = Findings()
    data = examine_dataset(source, options or DataOptions(), findings)
    findings.deliver()
    assert data is not None
    return data


def make_dataset(x: Any, y: Any, groups: Any = None, options: DataOptions | None = None) -> Dataset:
    """Of a DataFrame or an array, with each row's label and domain. One domain is enough here."""
    from casn.data.tables.memory import with_answers

    findings = Findings()
    frame, options = with_answers(x, y, groups, options or DataOptions())
    data = settled(IN_MEMORY, _read(frame, options, findings), findings)
    findings.deliver()
    return data


def examine_dataset(source: Any, options: DataOptions, findings: Findings) -> Dataset | None:
    """As much as can be read. It is fit for training only if `findings` gains no problem."""
    where = source if isinstance(source, str) else IN_MEMORY
    try:
        data = settled(where, _read(source, options, findings), findings)
    except InputError as error:
        findings.refuse(str(error))
        return None
    except OSError as error:
        findings.refuse(f"{error.filename or where} cannot be read ({error.strerror or error}).")
        return None
    data.check(where, findings)
    return data


def _read(source: Any, options: DataOptions, findings: Findings) -> Dataset:
    if not isinstance(source, str):
        from casn.data.tables.examples import table_dataset  # Other data need not wait for pandas.
        from casn.data.tables.memory import frame_table

        return replace(table_dataset(frame_table(source), options, findings), name="dataframe")
    path = Path(source)
    suffix = path.suffix.lower()
    if source not in BUILT_IN and not path.exists():
        raise InputError(
            f"The dataset {source} does not exist. "
            f"Give an image folder, a table ({KINDS}) or a built-in name ({', '.join(BUILT_IN)})."
        )
    if source not in BUILT_IN and (files := table_files(path)):
        from casn.data.tables.examples import table_dataset
        from casn.data.tables.read import read_table

        names = options.label_column or "label", options.domain_column or "domain"
        table = read_table(path, files, names, options.decimal, findings, names[1])
        return table_dataset(table, options, findings)
    is_list = is_image_list(path)
    if source not in BUILT_IN and not (path.is_dir() or is_list or suffix == ".npz"):
        advice = next((text for kinds, text in ADVICE.items() if suffix in kinds), "")
        raise InputError(
            f"The dataset {source} is neither a folder nor a table ({KINDS}). {advice}".strip()
        )
    is_npz = suffix == ".npz" and not path.is_dir()
    for name, value in vars(replace(options, group_column=options.group)).items():
        if value and KEYS[name].metadata["tables"] and not (is_npz and name in FOR_ARRAYS):
            findings.refuse(
                f"`data.{name}` is for {', '.join(TABLES)} tables, and {source} is none. "
                "Leave it out."
            )
    if source in BUILT_IN:
        return replace(BUILT_IN[source](options), options=options)
    if is_npz:
        return read_npz(path, options, findings)
    read = read_list if is_list else read_folder
    if options.infer and not options.splits:  # Its own splits are used if nothing is in the way.
        with suppress(InputError):
            data = read(path, replace(options, splits="given"), found := Findings())
            trains = data.domain if data.split is None else data.domain[data.split == TRAIN]
            if not found.problems and len(set(trains)) == len(data.domains):
                findings.extend(found)
                return replace(data, options=options)
    return read(path, options, findings)
