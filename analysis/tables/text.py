"""Tables as Markdown, CSV and JSON."""

import csv
import io
import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from html import escape
from typing import Any

from analysis.record.rows import VARIANTS
from analysis.record.wording import WIDTH, joined, wrapped
from analysis.tables.answer import Answer
from analysis.tables.build import Estimate, Table
from analysis.tables.layout import DomainList, Layout, Panel, lay_out, verdict_grid
from analysis.tables.significance import ALPHA, BASELINE, Comparison

CSV_COLUMNS = (
    "dataset", "algorithm", "selection", "statistic", "domain", "mean", "stderr", "seeds", "metric",
)  # fmt: skip


def to_markdown(table: Table) -> str:
    return layout_to_markdown(lay_out([table]))


def layout_to_markdown(layout: Layout) -> str:
    blocks = [block for panel in layout.panels for block in _panel(panel)]
    for one in layout.comparisons:
        if len(one.table.lines) == 1:
            continue
        which = f"{one.table.name}: did" if len(layout.comparisons) > 1 else "Did"
        blocks += [f"### {markdown_text(f'{which} anything beat {one.baseline}?')}"]
        if any(contrast.competes for contrast in one.contrasts):
            blocks += [wrapped(markdown_text(one.method)), _verdicts(one)]
        blocks.append(wrapped(f"Answer: {markdown_text(Answer(one).text)}"))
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
                writer.writerow(
                    [*map(no_formula, names), one.mean, one.stderr, seeds, table.metric.name]
                )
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


def _panel(panel: Panel) -> list[str]:
    stacked, wide = len(panel.blocks) > 1, len(panel.datasets) > 1
    header = ["algorithm", *["source"] * stacked]
    header += [f"{name} {c}" if wide else c for name, columns in panel.headers() for c in columns]
    body = [
        [row, *[block.label] * stacked, *(value.text + value.suffix for value in values)]
        for block in panel.blocks
        for row, values in panel.lines(block)
    ]
    said = [*_legend(panel), *panel.notes, *panel.caveats]
    notes = "\n".join(wrapped(markdown_text(note), "- ") for note in said)
    grid = _escaped_grid(header, body)
    blocks = [f"## {markdown_text(panel.title)}", wrapped(panel.caption), grid, notes]
    for one in panel.domain_lists():
        blocks += [f"### {markdown_text(one.title)}", *_narrow_grids(one)]
    return blocks


def _legend(panel: Panel) -> list[str]:
    """What the names stand for, which the HTML report leaves to its glossary."""
    algorithms = {line.of.algorithm for table in panel.sweeps for line in table.lines}
    found = [f"{BASELINE} is standard training."] * (BASELINE in algorithms)
    if ours := [name for name in VARIANTS if name in algorithms]:
        found.append(f"{joined(ours)} {'are variants' if ours[1:] else 'is a variant'} of CaSN.")
    return [" ".join(found)] if found else []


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
