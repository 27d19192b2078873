"""What each table of the page holds."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from analysis.diagnostics.bounds import HELD_OUT_RISK, UPPER, is_vacuous, terms_of
from analysis.diagnostics.mistakes import Mistakes, Tally
from analysis.diagnostics.settings import SYMBOLS, TIED, WON, Dot, value_text
from analysis.record.rules import SelectedTrial
from analysis.record.schema import short_label
from analysis.record.wording import listed
from analysis.report.grid import ABSENT, Body, Entry, Grid, number, setting
from analysis.report.sections import Place, SweepReport
from analysis.tables.latex import to_latex_fragment
from analysis.tables.layout import Layout, Panel, PanelValue
from analysis.tables.significance import Difference
from analysis.tables.text import to_csv
from casn.metrics import Metric

MOST_CLASSES_ACROSS, MOST_CLASSES = 10, 200
SPREADSHEETS = {".csv", ".tsv", ".txt", ".xlsx"}


def scores(panel: Panel) -> Iterator[Grid]:
    """The table of results, which leads with average and worst, and then those of many domains."""

    def entries(name: str, values: Sequence[PanelValue]) -> list[Entry]:
        found = (Entry(v.text, v.value, note=v.domain or "", kind="best" * v.best) for v in values)
        return [Entry(name), *found]

    header, order, stacked = ["algorithm"], [0], len(panel.blocks) > 1
    for name, titles in panel.headers():
        places = list(range(len(header), len(header) + len(titles)))
        average = len(titles) - (3 if panel.sweeps else 2)
        order += places[average : average + 2] + places[:average] + places[average + 2 :]
        header += [f"{name} {title}" if panel.datasets[1:] else title for title in titles]
    bodies = []
    for block in panel.blocks:
        lines = (entries(*line) for line in panel.lines(block))
        ordered = [[line[i] for i in order] for line in lines]
        bodies.append(Body(ordered, block.label * stacked, block.first.published))
    files = {"csv": to_csv(panel.tables), "tex": to_latex_fragment(Layout([panel], []))}
    yield Grid(f"{panel.title}: scores", [header[i] for i in order], bodies, files)
    for one in panel.domain_lists():
        body = Body([entries(*line) for line in one.lines])
        yield Grid(one.title, ["domain", *one.rows], [body], {"csv": files["csv"]})


def by_metric(sweep: SweepReport) -> Grid:
    lines = [
        [line.row, *(_figure(rows[line.row], m) for m, rows in sweep.by_metric.items())]
        for line in sweep.table.lines
    ]
    return _grid(sweep, "average by each metric", ["algorithm", *map(str, sweep.by_metric)], lines)


def verdicts(sweep: SweepReport) -> Grid:
    """Each number has a column, since a spreadsheet takes +1.0 [0.5, 1.5] for a formula."""

    def judged(one: Difference) -> list[Entry]:
        figures = (_figure(x, sweep.metric, "+") for x in (one.estimate, one.low, one.high))
        return [*figures, Entry(one.verdict, kind="words")]

    contrasts = (one for one in sweep.comparison.contrasts if one.competes)
    lines = [[one.title, *judged(one.average), *judged(one.worst)] for one in contrasts]
    parts = ("", ", low", ", high", ", verdict")
    header = ["comparison", *(side + part for side in ("average", "worst") for part in parts)]
    return _grid(sweep, "differences", header, lines)


def data(sweep: SweepReport) -> Grid:
    stored, given = sweep.record.manifest.data, sweep.record.manifest.data.has_given_splits
    lacking = stored.lacking
    parts = {"in": "train", "out": "val", "test": "test"}
    parts = parts if given else {"in": "training or test", "out": "validation"}
    lines = [
        [
            domain,
            *(number(n, ",d") for n in (sum(sizes.values()), *map(sizes.get, parts))),
            *[Entry(listed(lacking.get(domain, ()), 10) or "none", kind="words")] * bool(lacking),
        ]
        for domain, sizes in stored.counts.items()
    ]
    header = ["domain", "examples", *parts.values(), *["absent classes"] * bool(lacking)]
    return _grid(sweep, "data", header, lines)


def heat_maps(sweep: SweepReport, place: Place) -> Iterator[Grid]:
    """Of a grid search: the mean scores by row, λ and δ."""
    cells: dict[tuple[str, Any], dict[Any, list[Dot]]] = {}
    for dot in (dot for dot in sweep.dots[place] if dot.trial.row in sweep.shifting):
        weight, distance = map(dot.trial.hparams.get, SYMBOLS)
        cells.setdefault((dot.trial.row, weight), {}).setdefault(distance, []).append(dot)
    deltas = sorted({delta for its in cells.values() for delta in its}, key=lambda one: one or 0)
    header = ["algorithm", "λ", *("no δ" if d is None else f"δ = {value_text(d)}" for d in deltas)]

    def heat_map(side: str, title: str, metric: Metric) -> Iterator[Grid]:
        means = {
            (line, delta): fmean(found)
            for line, its in cells.items()
            for delta, dots in its.items()
            if (found := [x for dot in dots if (x := getattr(dot, side)) is not None])
        }
        if not means:
            return
        low, high = (end(map(metric.merit, means.values())) for end in (min, max))

        def entry(line: tuple[str, Any], delta: Any) -> Entry:
            if (mean := means.get((line, delta))) is None:
                return Entry(ABSENT)
            marks = [dot.mark for dot in cells[line][delta]]
            counts = {mark: marks.count(mark) for mark in (WON, TIED)}
            notes = [f"{mark} {count}" for mark, count in counts.items() if count]
            if len(marks) < sweep.table.seeds:
                notes.append(f"only {len(marks)} of {sweep.table.seeds} seeds")
            fill = (metric.merit(mean) - low) / (high - low) if high - low > 1e-9 else 0
            shading: dict[str, Any] = {
                "kind": "heat",
                "fill": fill,
                "colour": sweep.colours[line[0]],
            }
            return Entry(metric.format(mean), mean, note=", ".join(notes), parts=counts, **shading)

        lines = [
            [row, setting(x), *(entry((row, x), delta) for delta in deltas)] for row, x in cells
        ]
        yield _grid(sweep, f"{title} {metric}, {sweep.heading(place)}", header, lines)

    yield from heat_map("validation", "validation", sweep.chosen_by)
    yield from heat_map("held_out", sweep.tested, sweep.metric)


def winners(sweep: SweepReport) -> Grid:
    combined = (line.row for line in sweep.table.lines if line.combined)
    behind = {one.trial.key: row for row in combined for one in sweep.winners_of(row)}

    def line(one: SelectedTrial) -> dict[str, object]:
        trial, signs = one.trial, SYMBOLS if one.trial.row in sweep.shifting else {}
        others = (name for name in sweep.varied[trial.row] if name not in signs)
        chosen = (f"{x} = {value_text(trial.hparams[x])}" for x in others if x in trial.hparams)
        found: dict[str, object] = {"algorithm": trial.row}
        if behind:
            found["also counts as"] = behind.get(trial.key, "")
        if sweep.holds_out:
            found["held out"] = trial.cell.label
        found["seed"] = number(trial.seed, "d")
        if sweep.shifting:
            found |= {
                s: setting(trial.hparams.get(n) if signs else None) for n, s in SYMBOLS.items()
            }
        validated, tested = one.val_score, sweep.scorer.figure(one, trial.scored_domains)
        return found | {
            f"validation {sweep.chosen_by}": _figure(
                sweep.chosen_by.figure(validated), sweep.chosen_by
            ),
            f"{sweep.tested} {sweep.metric}": _figure(tested, sweep.metric),
            "trial": number(trial.index, "d", link=sweep.link(trial.key)),
            "step": number(one.step, "d"),
            "other settings": Entry(", ".join(chosen), kind="settings"),
        }

    lines = list(map(line, sweep.winners))
    return _grid(sweep, "winners", list(lines[0]), (one.values() for one in lines))


def by_class(sweep: SweepReport) -> Grid:
    first = sweep.mistakes[0]
    several = len(sweep.record.manifest.data.classes) > 2

    def name(label: str | None) -> str:
        return ABSENT if label is None else sweep.class_name(label)

    lines = [
        [
            name(label),
            *(_wrong(one.by_class.get(label)) for one in sweep.mistakes),
            *[name(first.by_class[label].taken_for)] * several,
        ]
        for label in _hardest_classes(first)[:MOST_CLASSES]
    ]
    rows = [one.row for one in sweep.mistakes]
    header = ["true class", *rows, *[f"commonest mistake of {first.row}"] * several]
    return _grid(sweep, "wrong answers by class, %", header, lines)


def by_domain(sweep: SweepReport, mistakes: Mistakes) -> Grid:
    labels = _hardest_classes(mistakes)[:MOST_CLASSES_ACROSS]

    def entry(domain: str, label: str) -> Entry:
        if not (tally := mistakes.by_domain[domain].get(label)):
            return Entry(ABSENT)
        size = mistakes.examples(domain, label)
        return _wrong(tally, note=f"of {size:,}", parts={"examples": size})

    lines = [[domain, *(entry(domain, one) for one in labels)] for domain in mistakes.by_domain]
    title = f"wrong answers of {mistakes.row} by domain and class, %"
    return _grid(sweep, title, ["domain", *map(sweep.class_name, labels)], lines)


def surest_mistakes(sweep: SweepReport) -> Grid:
    first, place = sweep.mistakes[0], "file"
    # Examples count from 1, and in a spreadsheet the header has that number.
    in_sheet = not SPREADSHEETS.isdisjoint(Path(sweep.settings.dataset.lower()).suffixes)
    lines = []
    for one in first.surest:
        name = one.place
        if isinstance(name, int):
            name, place = (name + 1, "spreadsheet row") if in_sheet else (name, "example, from 1")
        sure = number(100 * one.probability)
        lines.append([setting(name), one.domain, one.label, one.predicted, sure])
    header = [place, "domain", "true class", "answer", "confidence, %"]
    return _grid(sweep, f"surest mistakes of {first.row}", header, lines)


def bound_terms(sweep: SweepReport) -> Grid:
    risks = {"sf": "SF", "nc": "NC", "m": "M", "upper": "M + 2·SF"}
    nats = {"kl_c": "KL", "kl_cbar": "KL, shifted"}
    nats |= {"pac_sf": "sample-size term, SF", "pac_m": "sample-size term, M"}
    lines = [
        [
            row,
            *(_mean(terms_of(its, f"bound/{x}"), ".3f", x == "upper") for x in risks),
            *(_mean(terms_of(its, f"bound/{x}"), ",.1f", x.startswith("pac")) for x in nats),
        ]
        for row, its in sweep.bounded.items()
    ]
    return _grid(sweep, "bound terms", ["algorithm", *risks.values(), *nats.values()], lines)


def bound_by_domain(sweep: SweepReport) -> Grid:
    """β is what the paper's Theorem 3.2 needs for the winners, at η = 0."""
    lines = []
    for row, winners in sweep.bounded.items():
        for group in sweep.record.manifest.plan.test_domains:
            its = [one for one in winners if one.trial.test_domains == group]
            if (uppers := terms_of(its, UPPER)) and (risks := terms_of(its, HELD_OUT_RISK)):
                beta = number(fmean(risks) / fmean(uppers) if any(uppers) else None, ".2f")
                bound = _mean(uppers, ".3f", True)
                lines.append([row, short_label(group), bound, number(fmean(risks), ".3f"), beta])
    header = ["algorithm", "held out", "M + 2·SF", f"{sweep.tested} SF + NC", "implied β"]
    return _grid(sweep, "the bound by domain", header, lines)


def _grid(
    sweep: SweepReport, title: str, header: Sequence[str], lines: Iterable[Iterable[object]]
) -> Grid:
    """What is no Entry becomes plain text. A copy must show that its sweep was not complete."""
    if not sweep.complete:
        header, lines = [*header, "sweep"], ([*line, "provisional"] for line in lines)
    entries = [[v if isinstance(v, Entry) else Entry(str(v)) for v in line] for line in lines]
    return Grid(f"{sweep.name}: {title}", header, [Body(entries)])


def _hardest_classes(mistakes: Mistakes) -> list[str]:
    return sorted(mistakes.by_class, key=lambda label: -mistakes.by_class[label].percent)


def _wrong(tally: Tally | None, **more: Any) -> Entry:
    if tally is None:
        return Entry(ABSENT)
    share = tally.percent
    return Entry(f"{share:.1f}%", share, kind="share", fill=share / 100, **more)


def _figure(figure: float | None, metric: Metric, sign: str = "") -> Entry:
    return Entry(ABSENT) if figure is None else Entry(metric.format(figure, sign), figure)


def _mean(values: Sequence[float], form: str, flagged: bool) -> Entry:
    if not values:
        return Entry(ABSENT)
    above = sum(map(is_vacuous, values)) * flagged
    note = f"vacuous in {above} of {len(values)}" * bool(above)
    return number(fmean(values), form, note=note, parts={"vacuous": above} if flagged else {})
