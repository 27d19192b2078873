"""One self-contained HTML page about one or more sweeps."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import jinja2

from analysis.record.links import LOCAL_UI
from analysis.record.sweep import Record
from analysis.record.wording import listed
from analysis.report import grids, plots
from analysis.report.sections import SweepReport
from analysis.report.thumbnails import thumbnail
from analysis.tables.build import MOST_ACROSS, Table, build_table
from analysis.tables.layout import difference_text, lay_out, values_of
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
    environment.filters |= {"listed": listed, "text_and_code": _text_and_code}
    environment.globals.update(grids=grids, plots=plots, thumbnail=thumbnail, values_of=values_of)
    environment.globals.update(difference_text=difference_text)
    environment.globals.update(LOCAL_UI=LOCAL_UI, MOST_ACROSS=MOST_ACROSS)
    return environment


def _text_and_code(note: str) -> list[str]:
    """By turns. Other backticks than those around a command or key may be in a user's name."""
    return re.split(r"`((?:casn (?:report|sweep|sync)|--metric |metric: )[^`]*)`", note)
