"""One self-contained HTML page about one or more sweeps."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import jinja2

from analysis.diagnostics import bounds, edges, importances, mistakes
from analysis.record.links import LOCAL_UI
from analysis.record.sweep import Record
from analysis.record.wording import joined, listed
from analysis.report import grids, plots, sentences
from analysis.report.grid import Grid
from analysis.report.opening import Opening
from analysis.report.sections import SweepReport
from analysis.report.thumbnails import thumbnail
from analysis.tables.build import MOST_ACROSS, Table, build_table
from analysis.tables.layout import lay_out
from casn.metrics import Metric


def html_report(
    records: Sequence[Record],
    *,
    ddof: int = 1,
    baseline: str | None = None,
    published: Sequence[Table] = (),
    metric: Metric | None = None,
) -> str:
    """The page for records that were read with their bound terms, each under its own rule."""
    tables = [build_table(record, ddof=ddof, metric=metric) for record in records]
    layout = lay_out([*tables, *published], baseline)
    sweeps = list(map(SweepReport, records, layout.comparisons))
    return _environment().get_template("page.html").render(layout=layout, sweeps=sweeps)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"listed": listed, "reach": _reach}
    environment.filters |= {"text_and_code": _text_and_code, "joined": joined}
    environment.globals.update(
        grids=grids, plots=plots, sentences=sentences, Opening=Opening, thumbnail=thumbnail
    )
    # The notes quote these modules' thresholds.
    environment.globals.update(
        bounds=bounds, edges=edges, importances=importances, mistakes=mistakes
    )
    environment.globals.update(LOCAL_UI=LOCAL_UI, MOST_ACROSS=MOST_ACROSS)
    return environment


def _text_and_code(note: str) -> list[str]:
    """By turns. Other backticks than those around a command or key may be in a user's name."""
    return re.split(r"`((?:casn (?:report|sweep|sync)|--metric |metric: )[^`]*)`", note)


def _reach(grid: Grid, column: int) -> float:
    """How far from zero a column's drawn intervals go."""
    entries = (line[column] for line in grid.lines)
    return max([1e-9, *(abs(x) for one in entries for x in (one.value, *one.parts.values()) if x)])
