"""Rows copied from papers, in a CSV with the columns dataset, algorithm, domain, mean, stderr."""

import csv
import io
import logging
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

from analysis.errors import ResultsError
from analysis.record.metrics import known_metric
from analysis.record.rows import Row
from analysis.record.wording import listed
from analysis.tables.build import PUBLISHED, Estimate, Table, TableRow
from casn.metrics import ACCURACY, Metric

NAMES = ("dataset", "algorithm", "domain")
REQUIRED = (*NAMES, "mean")
DERIVED = ("average", "avg", "avg.", "mean", "worst", "min", "minimum")
"""Papers misprint these, so they are always computed from the domains."""
BLANK = ("", "-", "–", "—", "na", "n/a", "#n/a", "nan", "null", "none")
UNICODE = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be"]
log = logging.getLogger("casn")


def read_published(path: Path) -> list[Table]:
    """A table for each data set and metric in the file."""
    found: dict[tuple[str, Metric], dict[str, dict[str, Estimate]]] = {}
    spellings: dict[tuple[str, ...], str] = {}
    for number, cells in _figure_lines(path):
        where = f"{path}, line {number}"
        if cells.get("statistic", "domain") != "domain":  # As `--format csv` writes it.
            continue
        if empty := [name for name in NAMES if not cells[name]]:
            raise ResultsError(f"{where} has no {empty[0]}. Fill it in, or remove the line.")
        if cells["domain"].lower() in DERIVED:
            log.warning("%s is ignored: average and worst are computed from the domains.", where)
            continue
        dataset = spellings.setdefault((_letters(cells["dataset"]),), cells["dataset"])
        domain = spellings.setdefault((dataset, cells["domain"].casefold()), cells["domain"])
        row = cells["algorithm"].lower()
        try:
            metric = known_metric(cells.get("metric") or ACCURACY.name)
        except ResultsError as error:
            raise ResultsError(f"{where}: {error}") from None
        estimates = found.setdefault((dataset, metric), {}).setdefault(row, {})
        if domain in estimates:
            raise ResultsError(
                f"{where} gives {row} on {dataset}'s {domain} a second time. Remove one, or give "
                "the rows different names."
            )
        mean, stderr = (_percent(cells.get(name, ""), name, where) for name in ("mean", "stderr"))
        estimates[domain] = Estimate(
            domain=domain, mean=mean, stderr=None if mean is None else stderr
        )
    if not found:
        raise ResultsError(f"{path} has no figures. Add a line for each algorithm and domain.")
    return [_table(path, *key, rows) for key, rows in found.items()]


def _figure_lines(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """The lines below the header that have any text, with their numbers."""
    text = _text(path)
    for delimiter in ",;\t|":
        lines = _split(path, text, delimiter)
        headers = (list(map(_letters, line)) for _, _, line in lines)
        if header := next((one for one in headers if set(REQUIRED) <= set(one)), None):
            break
    else:
        raise ResultsError(
            f"{path} has no header with the columns {', '.join(REQUIRED)} and optionally stderr, "
            "or is not in UTF-8. Save it as CSV UTF-8, with a line for each algorithm and domain."
        )
    if twice := [name for name in (*REQUIRED, "stderr", "metric") if header.count(name) > 1]:
        raise ResultsError(f"{path} has two columns named {twice[0]}. Remove one.")
    if "stderr" not in header:
        log.warning("%s has no column stderr, so its figures are shown without errors.", path)
    for number, last, line in lines:
        if last > number and len(line) < len(header):
            raise ResultsError(f"{path}, line {number} opens a quote. Close or remove it.")
        if not any(line) or (line[0].startswith("#") and not any(line[1:])):
            continue
        if any(line[len(header) :]):
            raise ResultsError(
                f"{path}, line {number} has more cells than the header. Write "
                f"decimals with a point, and put a name that holds {delimiter!r} in quotes."
            )
        yield number, dict(zip(header, line + [""] * len(header), strict=False))


def _text(path: Path) -> str:
    from charset_normalizer import from_bytes

    try:
        content = path.expanduser().read_bytes()
    except OSError as error:
        raise ResultsError(
            f"--published {path} cannot be read ({error.strerror}). Give a CSV file."
        ) from error
    # Only the start is judged, and leniently: odd names below the header would mislead it.
    matches = from_bytes(content, steps=1, chunk_size=32, threshold=99, cp_isolation=UNICODE)
    return str(matches.best() or "")


def _split(path: Path, text: str, delimiter: str) -> Iterator[tuple[int, int, list[str]]]:
    """The numbers of each record's first and last line, and its cells."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    first = 1
    try:
        for cells in reader:
            yield first, reader.line_num, list(map(_plain, cells))
            first = reader.line_num + 1
    except csv.Error as error:
        raise ResultsError(f"{path}, line {first} is no CSV ({error}). Give a CSV file.") from error


def _plain(cell: str) -> str:
    words = unicodedata.normalize("NFC", cell).split()
    return " ".join("".join(filter(str.isprintable, word)) for word in words).strip()


def _letters(name: str) -> str:
    """What is left of a name without its case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def _percent(cell: str, column: str, where: str) -> float | None:
    if cell.lower() in BLANK:
        return None
    try:
        # No percentage has thousands, so a comma can only be a decimal one.
        value = float(cell.removesuffix("%").removeprefix("±").replace(",", "."))
        if 0 <= value <= 100 and "_" not in cell:
            return value
    except ValueError:
        pass
    raise ResultsError(
        f"{where}: the {column} {cell!r} is no percentage. Write one number from 0 to 100, "
        "such as 84.7."
    )


def _table(path: Path, dataset: str, metric: Metric, rows: dict[str, dict[str, Estimate]]) -> Table:
    domains = list(dict.fromkeys(domain for estimates in rows.values() for domain in estimates))
    lines, caveats = [], []
    for row, given in rows.items():
        estimates = [given.get(domain, Estimate(domain=domain)) for domain in domains]
        means = [one.mean for one in estimates if one.mean is not None]
        if metric.is_share and means and max(means) <= 1:
            raise ResultsError(
                f"{path}: no mean of {row} on {dataset} is above 1. Write percentages, such as "
                "84.7 for 0.847."
            )
        average = worst = Estimate()
        if lacking := [str(one.domain) for one in estimates if one.mean is None]:
            caveats.append(f"Missing: the published {row} on {dataset}'s {listed(lacking)}.")
        else:
            average, worst = (
                Estimate(mean=fmean(means)),
                estimates[means.index(min(means, key=metric.merit))],
            )
        of = Row(name=row, algorithm=row)
        lines.append(TableRow(of=of, budget=None, domains=estimates, average=average, worst=worst))
    return Table(
        name=path.name,
        dataset=dataset,
        selection=PUBLISHED,
        metric=metric,
        chosen_by=metric,
        seeds=0,
        ddof=1,
        domains=domains,
        lines=lines,
        setup=[
            f"Published rows are copied from {path.name}, and were not run here. Their backbone, "
            "budget and rule may differ, so they get no verdict. Their average and worst are "
            "computed from their domains, and the average's standard error is unknown."
        ],
        caveats=caveats,
    )
