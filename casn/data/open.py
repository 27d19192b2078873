"""From a spec's `dataset` to the reader for it."""

from pathlib import Path

from casn.data.builtin.registry import BUILT_IN
from casn.data.dataset import Dataset
from casn.data.images.folder import read_folder, read_list
from casn.data.images.lists import LIST_SUFFIXES, is_image_list
from casn.data.options import TABLE_OPTIONS, DataOptions
from casn.data.problems import Findings
from casn.data.selection import apply_options
from casn.data.tables.npz import read_npz
from casn.errors import InputError

TABLES = (".csv", ".tsv", ".xlsx", ".parquet")
COMPRESSED = tuple(kind + end for kind in (".csv", ".tsv") for end in (".gz", ".bz2", ".xz"))
KINDS = ", ".join((*TABLES, ".npz"))
ADVICE = {
    LIST_SUFFIXES: (
        "A list of images needs a line `path label` for each. Rename a table to .csv or .tsv."
    ),
    (".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".7z", ".rar"): "Unpack it first.",
    (".xls", ".xlsm", ".xlsb", ".ods", ".numbers"): "Save the sheet as CSV or .xlsx.",
    (".yaml", ".yml"): "If it is a spec, give its data here, or use `casn sweep SPEC --dry-run`.",
    (".json", ".jsonl", ".ndjson", ".xml"): (
        "Write a CSV with a row for each example: path,label,domain for images, or else the "
        "features or the text in place of the path."
    ),
    (".pkl", ".pickle", ".pt", ".pth", ".npy"): (
        "Nothing is unpickled: save it with numpy.savez(file, x=…, y=…, domain=…)."
    ),
}


def is_table(path: Path) -> bool:
    return path.name.lower().endswith(TABLES + COMPRESSED) and not path.is_dir()


def open_dataset(source: str, options: DataOptions | None = None) -> Dataset:
    """A built-in data set, an image folder, a list of images or a table, checked."""
    findings = Findings()
    data = examine_dataset(source, options or DataOptions(), findings)
    findings.deliver()
    assert data is not None
    return data


def examine_dataset(source: str, options: DataOptions, findings: Findings) -> Dataset | None:
    """As much as can be read. It is fit for training only if `findings` gains no problem."""
    try:
        data = apply_options(source, _read(source, options, findings), options)
    except InputError as error:
        findings.refuse(str(error))
        return None
    except OSError as error:
        findings.refuse(f"{error.filename or source} cannot be read ({error.strerror or error}).")
        return None
    data.check(source, findings)
    return data


def _read(source: str, options: DataOptions, findings: Findings) -> Dataset:
    path = Path(source)
    suffix = path.suffix.lower()
    if source not in BUILT_IN and not path.exists():
        raise InputError(
            f"The dataset {source} does not exist. "
            f"Give an image folder, a table ({KINDS}) or a built-in name ({', '.join(BUILT_IN)})."
        )
    if is_table(path):
        from casn.data.tables.reader import read_table  # Other data need not wait for pyarrow.

        return read_table(path, options, findings)
    is_list = is_image_list(path)
    if source not in BUILT_IN and not (path.is_dir() or is_list or suffix == ".npz"):
        advice = next((text for kinds, text in ADVICE.items() if suffix in kinds), "")
        raise InputError(
            f"The dataset {source} is neither a folder nor a table ({KINDS}). {advice}".strip()
        )
    is_npz = suffix == ".npz" and not path.is_dir()
    for name in TABLE_OPTIONS:
        if getattr(options, name) and not (is_npz and name == "subgroup_column"):
            findings.refuse(
                f"`data.{name}` is for {', '.join(TABLES)} tables, and {source} is none. "
                "Leave it out."
            )
    if source in BUILT_IN:
        return BUILT_IN[source](options)
    if is_list:
        return read_list(path, options, findings)
    if is_npz:
        return read_npz(path, findings, options.subgroup_column)
    return read_folder(path, options, findings)
