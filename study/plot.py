"""Each row's difference from the baseline, with its interval, in a panel for each data set."""

from collections.abc import Mapping, Sequence
from math import ceil
from pathlib import Path

from matplotlib.figure import Figure

from analysis.tables.significance import BETTER, WORSE, Comparison

COLOURS = {BETTER: "#0072b2", WORSE: "#d55e00"}
ACROSS = 4


def draw(comparisons: Mapping[str, Comparison], rows: Sequence[str], path: Path) -> None:
    down = ceil(len(comparisons) / ACROSS)
    figure = Figure(figsize=(11, 3.1 * down), layout="constrained")
    panels = figure.subplots(down, ACROSS, sharey=True, squeeze=False).flatten()
    for panel, (title, comparison) in zip(panels, comparisons.items(), strict=False):
        panel.axvline(0, color="black", linewidth=0.8)
        for contrast in comparison.contrasts:
            if contrast.row in rows:
                found, y = contrast.average, rows.index(contrast.row)
                colour = COLOURS.get(found.verdict, "grey")
                panel.plot([found.low, found.high], [y, y], color=colour)
                panel.plot(found.estimate, y, "o", color=colour, markersize=5)
        panel.set_title(title, fontsize=11)
        panel.set_xlabel(f"points of {comparison.table.metric}")
        panel.spines[["top", "right"]].set_visible(False)
    for panel in panels[len(comparisons) :]:
        panel.remove()
    panels[0].set_yticks(range(len(rows)), rows)
    panels[0].invert_yaxis()
    figure.suptitle("Gain over ERM: blue is better, orange is worse, and grey is not detectable")
    figure.savefig(path, dpi=110)
