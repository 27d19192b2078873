"""The file of `casn report --output`, which may replace an earlier report and nothing else."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from analysis.errors import ResultsError

OPENINGS = (
    rb"## .+\n\n.+ (on the held-out domain|on each domain's test rows)( in %)?, ",
    rb"dataset,algorithm,selection,statistic,domain,mean,stderr,seeds(,metric(,provisional)?)?\n",
    rb'\{\n  "tables": \[\n    \{\n      "name": .+\n      "dataset": ',
    rb"% Needs \\usepackage\{booktabs,graphicx\} in the preamble",
    rb"\\documentclass\{article\}\n\\usepackage\{booktabs,graphicx\}\n"
    rb"(% Stand-ins for pdfLaTeX|\\begin\{document\}\n\n\\begin\{table\}\[!ht\]\n)",
    rb"\s*<!doctype html>\n(<.*\n)*<title>.*: CaSN report</title>",
)
"""How a report begins in each format."""
LOOKED_AT = 20_000


def check_output(path: Path) -> None:
    with _explained(path):
        if not path.is_file():  # Nothing is lost in a device or a pipe.
            return
        with path.open("rb") as file:
            start = file.read(LOOKED_AT)
    if start and not any(re.match(opening, start) for opening in OPENINGS):
        raise ResultsError(
            f"--output {path} exists and is no earlier report, so it is left as it is. "
            "Choose another file."
        )


def write_output(path: Path, content: bytes) -> None:
    check_output(path)
    with _explained(path):
        path.write_bytes(content)


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ResultsError(
            f"--output {path} cannot be written ({error.strerror}). Choose another file."
        ) from error
