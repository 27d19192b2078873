"""`casn report`."""

import logging
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal, get_args

import typer

from analysis.cli.options import Selection
from analysis.cli.output import check_output, write_output
from analysis.errors import ResultsError
from analysis.record.metrics import known_metric
from analysis.record.sweep import Record
from analysis.selection.views import under_rule
from analysis.sources.open import open_sources
from analysis.tables.build import Table, build_table
from analysis.tables.latex import to_latex, to_latex_fragment
from analysis.tables.layout import lay_out
from analysis.tables.published import read_published
from analysis.tables.text import layout_to_markdown, to_csv, to_json
from casn.metrics import METRICS, Metric

app = typer.Typer()
log = logging.getLogger("casn")
Format = Literal["markdown", "csv", "latex", "latex-fragment", "json", "html"]
SUFFIXES = {".csv": "csv", ".tex": "latex", ".json": "json", ".html": "html", ".htm": "html"}
WRITERS = {
    "markdown": layout_to_markdown,
    "latex": to_latex,
    "latex-fragment": to_latex_fragment,
    "json": to_json,
}


@app.command()
def report(
    sources: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="SOURCE...", help="Sweep folders, ours or DomainBed's, or MLflow URIs."
        ),
    ] = None,
    selection: Selection = None,
    metric: Annotated[
        str | None,
        typer.Option(metavar="NAME", help=f"Score the same winners by {', '.join(METRICS)}."),
    ] = None,
    format: Annotated[
        Format | None,
        typer.Option(
            metavar="NAME",
            help=f"One of {', '.join(get_args(Format))}. By default it follows the suffix "
            "of --output, and else is markdown.",
        ),
    ] = None,
    ddof: Annotated[
        int,
        typer.Option(
            metavar="N",
            min=0,
            help="The degrees of freedom that the tables' standard errors take off, as in NumPy. "
            "DomainBed uses 0. Verdicts do not depend on it.",
        ),
    ] = 1,
    output: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Write to this file, which must be new or an earlier report."
        ),
    ] = None,
    baseline: Annotated[
        str | None, typer.Option(metavar="ROW", help="The row to compare with; by default erm.")
    ] = None,
    published: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Add published results from a CSV file with the columns dataset, algorithm, "
            "domain, mean and stderr.",
        ),
    ] = None,
    experiment: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="The sweep's experiment, if SOURCE is an MLflow URI. Repeatable."
        ),
    ] = None,
) -> None:
    """Print the table and say which rows are better, or write the whole report."""
    if not sources and not published:
        raise ResultsError("There is nothing to report. Give a sweep folder, or --published FILE.")
    if output and published and output.resolve() == published.resolve():
        raise ResultsError(f"--output would replace {published}. Choose another file.")
    if output:
        check_output(output)
    by = known_metric(metric) if metric else None
    form = format or SUFFIXES.get(output.suffix.lower() if output else "", "markdown")
    copied = read_published(published) if published else []
    opened = [
        (source, under_rule(record, selection))
        for source, record in open_sources(sources or (), experiment or (), form == "html")
    ]
    records = [record for _, record in opened]
    if form == "html":
        from analysis.report.page import html_report

        text = html_report(records, ddof=ddof, baseline=baseline, published=copied, metric=by)
    elif form == "csv":
        if baseline:
            log.warning("CSV has no columns for verdicts. Use --format json for --baseline.")
        text = _csv(opened, ddof, by, copied)
    else:
        tables = [build_table(record, ddof=ddof, metric=by) for record in records]
        text = WRITERS[form](lay_out([*tables, *copied], baseline))
    content = text.encode(errors="replace")  # HTML and LaTeX are UTF-8, whatever the locale.
    if output is None:
        sys.stdout.buffer.write(content)
    else:
        write_output(output, content)


def _csv(
    opened: Sequence[tuple[str, Record]], ddof: int, metric: Metric | None, copied: Sequence[Table]
) -> str:
    uses = Counter(record.manifest.data.name for _, record in opened)
    alike = Counter((source, record.manifest.data.name) for source, record in opened)
    tables = []
    for source, record in opened:
        table = build_table(record, ddof=ddof, metric=metric)
        if uses[table.dataset] > 1:
            # Two sweeps on one data set must stay apart in the lines. A URI may hold a login.
            by_id = "://" in source or alike[source, table.dataset] > 1
            where = f"{table.name} {record.manifest.id[:8]}" if by_id else source
            table = replace(table, dataset=f"{table.dataset} ({where})")
        tables.append(table)
    tables += copied
    for table in tables:
        if not table.published:
            for note in filter(None, (*table.setup, table.sampling_error)):
                log.info("%s", f"{table.dataset}: {note}" if len(tables) > 1 else note)
        for caveat in (*table.warnings, *table.caveats):
            log.warning("%s", caveat)
    return to_csv(tables)
