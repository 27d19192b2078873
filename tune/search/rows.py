"""From the entries of `algorithms` to rows: each one's name and code."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from analysis.record.rows import FAMILY
from casn.algorithms.registry import ALGORITHMS
from casn.errors import with_full_stop
from tune.spec.model import regime_of
from tune.spec.plugins import Code, load_user_code
from tune.spec.schema import NamedRow, Spec, spec_error


@dataclass(frozen=True)
class ListedRow:
    algorithm: str
    code: Code
    entry: str | None = None
    """For a user's module that was looked up by its name: the entry that finds it from anywhere."""
    space: dict[str, Any] = field(default_factory=dict)
    """A named row's own."""


def listed_rows(spec: Spec) -> dict[str, ListedRow]:
    rows: dict[str, ListedRow] = {}
    for entry in spec.algorithms:
        if isinstance(entry, NamedRow):
            if entry.algorithm == FAMILY:
                variants = ", ".join(f"{FAMILY}-{variant}" for variant in spec.exogeneity)
                raise spec_error(
                    spec, f"{entry.name} is one row, and casn is several. Choose from {variants}."
                )
            if entry.name in rows:
                raise spec_error(spec, f"algorithms has two rows called {entry.name}. Rename one.")
            rows[entry.name] = _load(spec, entry.algorithm, entry.space, ())
        elif entry == FAMILY:
            names = (f"{FAMILY}-{variant}" for variant in spec.exogeneity)
            rows |= {name: _load(spec, name, {}, ()) for name in names}
        else:
            row = _load(spec, entry, {}, tuple(rows))
            rows[row.algorithm] = row
    _check_names(spec, rows)
    return rows


def load_entry(entry: str, folders: list[Path]) -> tuple[Code, str | None]:
    """A user's algorithm, and the entry with its path if it was found in one of `folders`.

    An entry is `module:Class`, `FILE.py:Class` or `FOLDER/package.module:Class`.
    """
    module, _, name = entry.rpartition(":")
    if module.endswith(".py"):
        return load_user_code(f"{Path(module).expanduser().absolute()}:{name}", folders), None
    if "/" in module:
        home = Path(module).expanduser().absolute().parent
        return load_user_code(f"{Path(module).name}:{name}", [home]), None
    code = load_user_code(entry, folders)
    for home in folders:
        if code.files and all((home / path).is_file() for path in code.files):
            suffix = ".py" * (f"{module}.py" in code.files)
            return code, f"{home / module}{suffix}:{name}"
    return code, None


def _load(spec: Spec, entry: str, space: dict[str, Any], taken: tuple[str, ...]) -> ListedRow:
    if entry in ALGORITHMS:
        return ListedRow(entry, Code(ALGORITHMS[entry], ALGORITHMS[entry].version), space=space)
    if ":" not in entry:
        known = ", ".join([FAMILY, *ALGORITHMS])
        raise spec_error(
            spec, f"{entry} is not an algorithm. Choose from {known}, or your own module:Class."
        )
    name = entry.rpartition(":")[2].lower()
    try:
        if name in (FAMILY, *ALGORITHMS, *taken):
            raise ValueError(f"there is a row called {name} already. Rename the class")
        return ListedRow(name, *load_entry(entry, [spec._base or Path.cwd(), Path.cwd()]), space)
    except ValueError as error:
        raise spec_error(spec, f"algorithms has {entry}, but {with_full_stop(error)}") from None


def _check_names(spec: Spec, rows: dict[str, ListedRow]) -> None:
    """A row's name is also a key of `space`, where it must have one meaning."""
    classes = [*ALGORITHMS.values(), *(row.code.algorithm for row in rows.values())]
    settings = (h.name for one in classes for h in one._all_hyperparameters(regime_of(spec)))
    algorithms = [FAMILY, *ALGORITHMS, *(row.algorithm for row in rows.values())]
    taken = dict.fromkeys(settings, "a hyperparameter") | dict.fromkeys(algorithms, "an algorithm")
    for entry in spec.algorithms:
        if isinstance(entry, NamedRow) and entry.name in taken:
            raise spec_error(
                spec,
                f"algorithms names a row {entry.name}, which is {taken[entry.name]}. "
                f"Choose another name, such as my-{entry.name}.",
            )
