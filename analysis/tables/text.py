"""Tables as Markdown, CSV and JSON."""

import csv
import io
import json
import re
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from html import escape
from typing import Any

from analysis.record.wording import WIDTH, wrapped
from analysis.tables.answer import Answer
from analysis.tables.build import Estimate, Table
from analysis.tables.layout import DomainList, Layout, Panel, lay_out, verdict_grid
from analysis.tables.significance import ALPHA, BASELINE, Comparison

CSV_COLUMNS = (
    "dataset", "algorithm", "selection", "statistic", "domain", "mean", "stderr", "seeds", "metric",
    "provisional",
)  # fmt: skip


def to_markdown(table: Table) -> str:
    return layout_to_markdown(lay_out([table]))


def layout_to_markdown(layout: Layout) -> str:
    blocks = []
    for panel in layout.panels:
        said = [*_legend(panel), *panel.notes, *panel.caveats]
        notes = "\n".join(wrapped(markdown_text(note), "- ") for note in said)
        blocks += _panel(panel, notes)
    for one in (one for one in layout.comparisons if one.table.lines[1:]):
        if layout.comparisons[1:]:
            blocks.append(f"### {markdown_text(one.table.name)}")
        blocks += _comparison(one)
    return "\n\n".join(blocks) + "\n"


def to_summary(table: Table, warnings: Sequence[str]) -> str:
    """What a sweep ends in. Of the notes, it has only what puts the figures in doubt."""
    layout = lay_out([table])
    (panel,), (comparison,) = layout.panels, layout.comparisons
    doubts = markdown_text(" ".join([*table.warnings, *warnings, *table.caveats]))
    if any(line.average.provisional for line in table.lines):
        doubts = f"† marks a figure that may change. {doubts}"
    rest = " … The report has the rest."
    notes = textwrap.fill(doubts, WIDTH, max_lines=3, placeholder=rest, break_on_hyphens=False)
    blocks = _panel(panel, notes or _legend(panel)[0])
    blocks += _comparison(comparison) if table.lines[1:] else []
    return "\n\n".join(blocks) + "\n"


def to_csv(tables: Sequence[Table]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(CSV_COLUMNS)
    for table in tables:
        for line in table.lines:
            estimates = [("domain", estimate) for estimate in line.domains]
            for statistic, one in [*estimates, ("average", line.average), ("worst", line.worst)]:
                names = table.dataset, line.row, table.selection, statistic, one.domain or ""
                seeds = None if table.published else one.seeds
                figures = one.mean, one.stderr, seeds, table.metric.name, one.provisional
                writer.writerow([*map(no_formula, names), *figures])
    return text.getvalue()


def to_json(layout: Layout) -> str:
    published = (table for panel in layout.panels for table in panel.tables if table.published)
    tables = [_table_json(one.table, one) for one in layout.comparisons]
    tables += [_table_json(table, None) for table in published]
    return json.dumps({"tables": tables}, indent=2) + "\n"


def markdown_grid(header: Sequence[str], body: Sequence[Sequence[str]]) -> str:
    """A Markdown table, padded so that it also reads well in a terminal."""
    widths = [max(3, *map(len, column)) for column in zip(header, *body, strict=True)]
    lines = [header, ["-" * width for width in widths], *body]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def _panel(panel: Panel, notes: str) -> list[str]:
    stacked, wide = len(panel.blocks) > 1, len(panel.datasets) > 1
    header = ["algorithm", *["source"] * stacked]
    header += [f"{name} {c}" if wide else c for name, columns in panel.headers() for c in columns]
    body = [
        [row, *[block.label] * stacked, *(value.text + value.suffix for value in values)]
        for block in panel.blocks
        for row, values in panel.lines(block)
    ]
    title = f"## {markdown_text(panel.title)}"
    blocks = [title, wrapped(panel.caption), _escaped_grid(header, body), notes]
    for one in panel.domain_lists():
        blocks += [f"### {markdown_text(one.title)}", *_narrow_grids(one)]
    return blocks


def _comparison(one: Comparison) -> list[str]:
    answer = wrapped(f"Answer: {markdown_text(Answer(one).text)}")
    if not any(contrast.competes for contrast in one.contrasts):
        return [answer]
    return [wrapped(markdown_text(one.method)), _verdicts(one), answer]


def _legend(panel: Panel) -> list[str]:
    """What the names stand for, which the HTML report says beside each."""
    if not panel.sweeps:
        return []
    algorithms = {line.of.algorithm for table in panel.sweeps for line in table.lines}
    per = "domain and seed" if panel.sweeps[0].holds_out else "seed"
    erm = f"{BASELINE} is standard training. " if BASELINE in algorithms else ""
    return [f"{erm}Trials are the settings tried for each {per}."]


def _narrow_grids(domains: DomainList) -> list[str]:
    for across in range(len(domains.rows), 0, -1):
        grids = [_escaped_grid(*part.grid()) for part in domains.parts(across)]
        if all(grid.index("\n") <= WIDTH for grid in grids):
            break
    return grids


def _verdicts(comparison: Comparison) -> str:
    """On two lines each where one is too wide."""
    header, body = verdict_grid(comparison)
    grid = _escaped_grid(header, body)
    if grid.index("\n") <= WIDTH:
        return grid
    body = [
        line
        for row, *cells in body
        for line in ([row, "average", *cells[:2]], [row, "worst domain", *cells[2:]])
    ]
    return _escaped_grid(["algorithm", "score", "difference", "verdict"], body)


def _escaped_grid(header: Sequence[str], body: Sequence[Sequence[str]]) -> str:
    return markdown_grid(
        list(map(markdown_text, header)), [list(map(markdown_text, line)) for line in body]
    )


def markdown_text(text: str) -> str:
    text = re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+", " ", text)
    # An underscore inside a word, as in art_painting, is no markup, and nor is an interval.
    markup = r"[\\|*`<>&~$]|\b_+|_+\b|(?<!\S)#(?!\d)|\[(?![+-]\d)|(?<!\d)\]|\](?=[(\[:])"
    return re.sub(markup, lambda found: "".join(f"\\{sign}" for sign in found[0]), text)


def no_formula(name: str) -> str:
    """An apostrophe makes a spreadsheet show what follows as text. Numbers need none."""
    if re.fullmatch(r"-|[+-](\d*[.,])?\d+([eE][+-]?\d+)?%?", name):
        return name
    # Where the list separator is a semicolon, a cell can also start inside our field.
    return re.sub(r"(^|[;\t\r\n])(?=[\s\"]*[=+@-])", r"\1'", name)


def _table_json(table: Table, comparison: Comparison | None) -> dict[str, Any]:
    def estimate(one: Estimate) -> dict[str, Any]:
        return asdict(one) | ({"seeds": None} if table.published else {})

    notes = [*table.warnings, *table.setup, table.sampling_error, *table.caveats]
    return {
        "name": table.name,
        "dataset": table.dataset,
        "backbone": table.network,
        "selection": table.selection,
        "metric": table.metric.name,
        "chosen_by": table.chosen_by.name,
        "published": table.published,
        "ddof": None if table.published else table.ddof,
        "rows": [
            {
                "algorithm": line.row,
                "trials": line.budget,
                "domains": list(map(estimate, line.domains)),
                "average": estimate(line.average),
                "worst": estimate(line.worst),
            }
            for line in table.lines
        ],
        "comparison": comparison
        and {
            "baseline": comparison.baseline,
            "confidence": 1 - ALPHA,
            "intervals": comparison.family,
            "answer": Answer(comparison).text,
            "rows": [
                {
                    "algorithm": one.row,
                    "baseline": one.baseline,
                    "average": asdict(one.average),
                    "worst": asdict(one.worst),
                }
                for one in comparison.contrasts
            ],
        },
        "notes": list(filter(None, notes)),
    }


def html_table(
    caption: str,
    header: Sequence[str],
    body: Iterable[Sequence[str]],
    notes: Iterable[str] = (),
) -> str:
    """Each line's first cell is its heading."""
    head = "".join(f"<th>{escape(cell)}</th>" for cell in header)
    lines = "".join(
        f"<tr><th>{escape(first)}</th>{''.join(f'<td>{escape(cell)}</td>' for cell in rest)}</tr>"
        for first, *rest in body
    )
    # The classes keep MathJax from reading two dollar signs in names as a formula.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><table><caption>{escape(caption)}</caption>'
        + (f"<thead><tr>{head}</tr></thead>" if header else "")
        + f"<tbody>{lines}</tbody></table>"
        + "".join(f"<div><small>{escape(note)}</small></div>" for note in notes)
        + "</div>"
    )
