"""Labels and other names: their spellings, their type, and those that are no classes."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from casn.data.dataset import Examples
from casn.data.problems import Findings, counted, listed
from casn.errors import InputError

MISSING = {
    "na", "nan", "n/a", "#n/a", "<na>", "null", "?", "-99", "-999", "-9999", "unlabelled",
    "unlabeled", "unsup",
}  # fmt: skip
WHOLE = r"[+-]?(0|[1-9]\d{0,17})"
TYPES = {"bool": "(?i)true|false", "int": WHOLE, "float": rf"{WHOLE}(\.\d+)?"}
ONE_CLASS_EACH = (
    "CaSN gives each example one class, and not several. Make a column with one class in each "
    "row, such as whether one of them is there."
)
NO_REGRESSION = (
    "CaSN classifies, and does no regression. Make a few classes of it, such as low and high, as "
    "pandas.cut does."
)


def plain_spelling(name: str) -> str:
    """Without the differences of case, spacing and a final dot."""
    plain = "".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", plain).removesuffix(".") or plain


def respelt(
    what: str, names: Sequence[str], codes: np.ndarray, findings: Findings
) -> tuple[tuple[str, ...], np.ndarray]:
    """Each name in the one spelling that `codes`, an index into the names, has most often."""
    sizes, spellings = np.bincount(codes, minlength=len(names)), defaultdict(list)
    for _, name in sorted(zip(sizes.tolist(), names, strict=True), reverse=True):
        spellings[plain_spelling(name)].append(name)
    several = [one for one in spellings.values() if len(one) > 1]
    cases = [" and ".join(map(repr, one)) for one in several]
    if not several:
        return tuple(names), codes
    # Case is the whole point of the genotypes AA, Aa and aa, and of an alphabet.
    if (len(spellings) == 1 and len(names[0]) < 3) or sum(len(one[0]) == 1 for one in several) > 5:
        findings.warn(f"Some values of {what} differ only in case, and are kept apart.", cases)
        return tuple(names), codes
    findings.notes.append(f"spellings of {what} joined: {listed(cases, 3)}")
    usual = {name: one[0] for one in spellings.values() for name in one}
    kept = {name: code for code, name in enumerate(n for n in names if usual[n] == n)}
    return tuple(kept), np.array([kept[usual[name]] for name in names])[codes]


def label_type(data: Examples) -> str:
    """As pandas would read the labels, unless that loses something, as it would of 007."""
    for kind, pattern in TYPES.items():
        if not data.text_labels and all(re.fullmatch(pattern, name) for name in data.classes):
            return kind if len(set(typed(data.classes, kind))) == len(data.classes) else "str"
    return "str"


def typed(names: Sequence[str], kind: str) -> list[Any]:
    read = {"bool": lambda name: name.lower() == "true", "int": int, "float": float, "str": str}
    return [read[kind](name) for name in names]


def check_labels(where: str, data: Examples, findings: Findings) -> None:
    column = data.options.label_column or "label"
    stated = column.lower() in map(str.lower, data.options.categorical_columns)
    # Among such codes, NA is North America or Namibia.
    codes = len(data.classes) > 2 and all(re.fullmatch("[A-Z]{2}", one) for one in data.classes)
    gaps = [c for c, name in enumerate(data.classes) if name.lower().removesuffix(".0") in MISSING]
    if gaps and len(data.classes) - len(gaps) > 1 and not (stated or codes):
        rows = np.flatnonzero(np.isin(data.y, gaps)).tolist()
        findings.refuse(
            f"{where} has {counted(len(rows), 'example')} whose {column} looks missing. Fill or "
            f"remove each. If that is a class, name {column} in `data.categorical_columns`.",
            [f"{data.place(row)}: {data.classes[data.y[row]]}" for row in rows],
        )
    if not (stated or data.options.positive or data.text_labels) and _are_amounts(data.classes):
        raise InputError(
            f"{where}: {column} is an amount, with {len(data.classes):,} values. {NO_REGRESSION} "
            f"If its numbers do name classes, name {column} in `data.categorical_columns`."
        )
    if not stated and (lists := _lists(data.classes)):
        raise InputError(f"{where}: {column} holds lists, such as {lists[0]}. {ONE_CLASS_EACH}")
    marks = [name for name in data.classes if name.lower().removesuffix(".0") in ("-1", "unknown")]
    if marks and len(data.classes) > 2:  # Two classes may well be -1 and 1.
        findings.warn(
            f"{where} has the class {listed(marks)}, which may mark unlabelled examples. It is "
            "learnt as a class, so remove those examples if it is none."
        )


def _are_amounts(classes: Sequence[str]) -> bool:
    """Many fractions, or many whole numbers that do not simply count the classes."""
    numbers = [re.fullmatch(r"[$€£¥]? ?(-?\d+([.,]\d+)?(e-?\d+)?) ?[$€£¥%]?", c) for c in classes]
    values = np.array([float(found[1].replace(",", ".")) for found in numbers if found])
    if len(values) <= max(10, 0.9 * len(classes)) or any(re.match(r"0\d", c) for c in classes):
        return False
    counting = values.min() <= 1 and np.ptp(values) <= 1.1 * len(values)
    return bool((values % 1).any() or (len(values) > 20 and not counting))


def _lists(classes: Sequence[str]) -> list[str]:
    """The labels that are made of other labels."""
    for mark, least in ((r"[|;]|,(?!\d+$)", 1), (r"[,+/ ]", 3)):
        parts = {c: [one.strip("[]{}()'\" ") for one in re.split(mark, c)] for c in classes}
        alone = {words[0] for words in parts.values() if len(words) == 1}
        joined = [c for c, words in parts.items() if len(words) > 1 and alone >= {*words} - {""}]
        if len(joined) >= least:
            return joined
    return []
