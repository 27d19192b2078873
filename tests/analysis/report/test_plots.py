"""Each drawn point is read back through its plot's own labels, and recomputed from the files."""

import csv
import html
import itertools
import json
import random
import re
from collections import defaultdict
from statistics import fmean
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy import stats

from analysis.report.axes import MOST_TICKS, setting_axis

SIGNS = {"δ": "delta", "λ": "lambda"}
ROWS, DOMAINS, SEEDS = ["erm", "casn-base", "casn-mmd"], ["b", "c"], [0, 1, 2]
GRID = {"casn": {"lambda": [0, 0.01], "delta": [1, 25]}, "erm": {"dropout": [0, 0.1]}}


@pytest.fixture(scope="module", params=["random", "grid"])
def folder(request, small, run_here, tmp_path_factory):
    """Of real trials."""
    search = {"search": {"method": "grid"}, "space": GRID}
    if request.param == "random":
        search = {"search__trials": 3}
    spec = small(
        exogeneity=["base", "mmd"], test_domains=DOMAINS, seeds=SEEDS, keep="none", **search
    )
    run_here(spec, folder := tmp_path_factory.mktemp(request.param))
    return folder


def selected(folder):
    """Each trial at the step at which it validated best, by the heading of its plots."""
    found = defaultdict(list)
    for trial in (json.loads(path.read_text()) for path in (folder / "trials").iterdir()):
        scores, (domain,) = trial["scores"]["accuracy"], trial["test_domains"]
        curve = 100 * np.mean([scores["out"][one] for one in trial["train_domains"]], axis=0)
        at = 1 + curve[1:].round(9).argmax()
        figures = {"Validation": curve[at], "Held-out": 100 * scores["in"][domain][at]}
        for name, title in (("bound/m", "M"), ("bound/upper", "bound")):
            figures[title] = trial["metrics"][name][at] if name in trial["metrics"] else np.nan
        found[f"{domain} held out"].append(trial | figures)
    ordered = (
        sorted(its, key=lambda t: (t["row"], t["seed"], t["index"])) for its in found.values()
    )
    found["All domains"] = [
        same[0] | {side: fmean(one[side] for one in same) for side in figures}
        for same in zip(*ordered, strict=True)
    ]
    for trials in found.values():
        for one in trials:
            rivals = [t for t in trials if (t["row"], t["seed"]) == (one["row"], one["seed"])]
            top = max(t["Validation"] for t in rivals) - 1e-9
            one["best"] = one["Validation"] > top
            shared = sum(t["Validation"] > top for t in rivals) > 1
            one["mark"] = ("tied" if shared else "won") if one["best"] else None
    return found


def winners(trials, row):
    best = sorted((t for t in trials if t["row"] == row and t["best"]), key=lambda t: t["index"])
    return list({(t["seed"], *t["test_domains"]): t for t in best}.values())


def ruler(svg, side):
    """Gives the place of a value, as a reader finds it from the labels."""
    ticks = [one for one in svg.iter("text") if one.get("class") == side]
    values = np.array([float(one.text) for one in ticks])
    places = np.array([float(one.get(side).rstrip("%")) for one in ticks])
    scale = np.log if side == "x" and "log scale" in "".join(svg.itertext()) else np.asarray
    line = np.polyfit(scale(values), places, 1)
    if np.allclose(np.polyval(line, scale(values)), places, atol=0.15):
        return lambda value: np.polyval(line, scale(value))
    return dict(zip(values, places, strict=True)).__getitem__


def figures(text):
    for one in map(ElementTree.fromstring, re.findall("<figure>.*?</figure>", text, re.S)):
        svg = one.find("svg")
        yield (
            one.findtext("figcaption"),
            svg,
            ruler(svg, "x"),
            ruler(svg, "y"),
            one.findtext("small"),
        )


def assert_drawn(svg, row, expected, leeway=0.5):
    """The row has exactly these dots, as (x, y, mark)."""
    dots = svg.findall(f"g[@data-row='{row}']/circle")
    left = [(float(one.get("cx")), float(one.get("cy")), one.get("class")) for one in dots]
    assert len(left) == len(expected)
    for x, y, mark in expected:
        near = [d for d in left if abs(d[0] - x) < leeway and abs(d[1] - y) < 0.5 and d[2] == mark]
        assert near, (row, x, y, mark)
        left.remove(min(near, key=lambda d: abs(d[0] - x) + abs(d[1] - y)))


def heights(svg, row, kind="solid"):
    points = svg.find(f"g[@data-row='{row}']/polyline[@class='{kind}']").get("points")
    return [float(point.split(",")[1]) for point in points.split()]


def section(page, name):
    return re.search(f'<section id="{name}">.*?</section>', page, re.S)[0]


def tables(text):
    found = re.findall('data-csv="([^"]*)"', text)
    return [list(csv.DictReader(html.unescape(one).splitlines())) for one in found]


def test_every_point_of_lambda_and_delta(folder, cli):
    page, expected = cli("report", folder, "--format", "html").out, selected(folder)
    is_grid = folder.name.startswith("grid")
    parts = re.findall('class="domain" open><summary>(.*?)</summary>(.*?)</details>', page, re.S)
    assert [heading for heading, _ in parts] == ["All domains", "b held out", "c held out"]
    for heading, text in parts:
        trials, plots = expected[heading], list(figures(text))
        assert len(plots) == 5
        places = [f"{one} held out" for one in DOMAINS if heading[0] in (one, "A")]
        erm = [one for place in places for one in winners(expected[place], "erm")]
        for title, svg, x, y, best in plots:
            side, name, candidates = title.split()[0], SIGNS[title[-1]], []
            for row in ROWS[1:]:
                its = [(t["hparams"][name], t[side], t["mark"]) for t in trials if t["row"] == row]
                # The rows stand side by side. In a grid, each value has 90 units for that.
                assert_drawn(svg, row, [(x(a), y(b), c) for a, b, c in its], 14 if is_grid else 4)
                if is_grid:
                    its = [(v, fmean(b for a, b, _ in its if a == v)) for v in GRID["casn"][name]]
                    assert heights(svg, row) == pytest.approx([y(b) for _, b in its], abs=0.5)
                candidates += its
            if side != "M":
                top = max(one[1] for one in candidates)
                named = re.search(r"= (.*) \(([\d.]+)", best)
                tied = {f"{one[0]:.3g}" for one in candidates if one[1] > top - 1e-9}
                assert set(named[1].split(", ")) == tied
                assert float(named[2]) == pytest.approx(top, abs=0.051)
                level = re.match(r"M0 (.*)h", svg.find("path[@class='level']").get("d"))[1]
                assert float(level) == pytest.approx(y(fmean(t[side] for t in erm)), abs=0.5)
        assert len(tables(text)) == 2 * is_grid
        for side, lines in zip(("Validation", "Held-out"), tables(text), strict=False):
            assert len(lines) == 4
            for line, delta in itertools.product(lines, GRID["casn"]["delta"]):
                pair = {"lambda": float(line["lambda"]), "delta": delta}
                its = [t for t in trials if pair.items() <= t["hparams"].items()]
                its = [t for t in its if t["row"] == line["algorithm"]]
                assert float(line[f"δ = {delta}"]) == pytest.approx(fmean(t[side] for t in its))
                for mark in ("won", "tied"):
                    assert int(line[f"δ = {delta}, {mark}"]) == [t["mark"] for t in its].count(mark)


def test_every_point_of_the_other_plots(folder, cli):
    page, expected = cli("report", folder, "--format", "html").out, selected(folder)
    together = expected.pop("All domains")
    trials = [one for its in expected.values() for one in its]
    others = list(figures(section(page, "settings").rpartition("<details>")[2]))
    assert others
    for title, svg, x, y, _ in others:
        name = title.split()[-1]
        for row in (group.get("data-row") for group in svg.iter("g")):
            its = [t for t in together if t["row"] == row]
            dots = [(x(t["hparams"][name]), y(t["Validation"]), t["mark"]) for t in its]
            assert_drawn(svg, row, dots, 5 if name in ("lr", "weight_decay") else 20)
    *terms, (_, svg, x, y, _) = figures(section(page, "bound"))
    assert len(terms) == 3
    for row in ROWS[1:]:
        its = [t for t in trials if t["row"] == row]
        assert_drawn(svg, row, [(x(t["bound"]), y(100 - t["Held-out"]), None) for t in its])
        for (title, plot, _, height, _), prefix in itertools.product(terms, ("", "test/")):
            name = f"{prefix}bound/{title.split()[0].lower()}"
            means = np.mean([t["metrics"][name] for t in winners(trials, row)], axis=0)
            drawn = heights(plot, row, "dotted" if prefix else "solid")
            assert drawn == pytest.approx(height(means), abs=0.5)
    for (title, svg, _, y, _), row in itertools.product(figures(section(page, "budget")), ROWS):
        its, means = [t for t in trials if t["row"] == row], []
        budget = 1 + max(t["index"] for t in its)
        for size in range(1, budget + 1):
            subsets = itertools.combinations(range(budget), size)
            subsets = [one for one in subsets if 0 in one or folder.name.startswith("grid")]
            picked = [
                max(
                    (t for t in its if t["index"] in one and (t["seed"], *t["test_domains"]) == at),
                    key=lambda t: (round(t["Validation"], 9), t["index"]),
                )
                for one, at in itertools.product(subsets, itertools.product(SEEDS, DOMAINS))
            ]
            means.append(y(fmean(t[title.split()[0]] for t in picked)))
        assert heights(svg, row) == pytest.approx(means, abs=0.5)


def test_each_difference_and_its_interval(folder, cli):
    page, expected = cli("report", folder, "--format", "html").out, selected(folder)
    trials = [one for domain in DOMAINS for one in expected[f"{domain} held out"]]
    axis, _, *bars = map(
        ElementTree.fromstring, re.findall("<svg.*?</svg>", section(page, "answer"), re.S)
    )

    def averages(row):
        its = winners(trials, row)
        return np.array([fmean(t["Held-out"] for t in its if t["seed"] == s) for s in SEEDS])

    for row, svg in zip(ROWS[1:], bars, strict=False):
        gains, line = averages(row) - averages("erm"), svg.find("line[@class='range']")
        ends = stats.ttest_1samp(gains, 0).confidence_interval(1 - 0.05 / 2)
        drawn = (svg.find("circle").get("cx"), line.get("x1"), line.get("x2"))
        places = ruler(axis, "x")(np.array([gains.mean(), *ends]))
        assert [float(one[:-1]) for one in drawn] == pytest.approx(places, abs=0.1)


def test_ties_are_no_wins_and_a_mean_needs_every_domain(write_sweep, trial, cli):
    scores = {"a": [0.7, 0.7, 0.6], "b": [0.5, 0.9]}
    trials = [
        trial("casn-base", domain, 0, i, val, 0.5 + i / 10, delta=1.0 + i)
        for domain, its in scores.items()
        for i, val in enumerate(its)
    ]
    page = cli("report", write_sweep(trials, {"casn-base": 3}), "--format", "html").out
    plots = [one for one in figures(section(page, "settings")) if one[0].startswith("Validation")]
    marks = [[dot.get("class") for dot in svg.iter("circle")] for _, svg, *_ in plots]
    assert marks == [[None, "won"], ["tied", "tied", None], [None, "won"]]
    assert "δ = 1, 2 " in plots[1][-1]


@pytest.mark.parametrize("name", ["lambda", "delta"])
def test_another_methods_lambda_or_delta_is_not_taken_for_casns(write_sweep, trial, cli, name):
    trials = [trial("dann", "a", 0, i, 0.5 + i / 10, 0.5, **{name: 1.0 + i}) for i in range(2)]
    page = cli("report", write_sweep(trials, {"dann": 2}, domains="a"), "--format", "html").out
    assert [one[0].split()[-1] for one in figures(section(page, "settings"))] == [name]


def test_any_values_lie_inside_an_axis_with_true_labels():
    rng = random.Random(0)
    for _ in range(500):
        size, spread = 10 ** rng.uniform(-8, 5), 10 ** rng.uniform(-3, 1)
        values = [size * 10 ** rng.uniform(0, spread) for _ in range(6)] + [0] * rng.randrange(2)
        axis = setting_axis(values)
        assert 2 <= len(axis.ticks) <= MOST_TICKS
        assert [float(label) for label in axis.ticks.values()] == pytest.approx(list(axis.ticks))
        assert all(0 < axis.share(one) < 1 for one in (*values, *axis.ticks))
