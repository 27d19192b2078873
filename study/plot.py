"""Each row's difference from the baseline, with its interval, in a panel for each data set."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

import casn

COLOURS = {"better": "#0072b2", "worse": "#d55e00"}


def draw(sweeps: Mapping[str, casn.Results], path: Path) -> None:
    found = {name: one.verdicts().query("statistic == 'average'") for name, one in sweeps.items()}
    rows = list(pd.concat(found).algorithm.unique())
    figure = Figure(figsize=(11, 3.2), layout="constrained")
    (panels,) = figure.subplots(1, len(found), sharey=True, squeeze=False)
    for panel, (name, verdicts) in zip(panels, found.items(), strict=True):
        panel.axvline(0, color="black", linewidth=0.8)
        for one in verdicts.itertuples():
            y, colour = rows.index(one.algorithm), COLOURS.get(str(one.verdict), "grey")
            panel.plot([one.low, one.high], [y, y], color=colour)
            panel.plot(one.difference, y, "o", color=colour, markersize=5)
        panel.set_title(name, fontsize=11)
        panel.set_xlabel(f"points of {sweeps[name].table().attrs['metric'].replace('_', ' ')}")
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_yticks(range(len(rows)), rows)
    panels[0].invert_yaxis()
    figure.suptitle("Gain over ERM: blue is better, orange is worse, and grey includes zero")
    figure.savefig(path, dpi=110)
