"""What each table of the page holds."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any

from analysis.diagnostics.bounds import is_vacuous
from analysis.diagnostics.budget import Gap
from analysis.diagnostics.lambda_delta import SYMBOLS, LambdaDelta
from analysis.diagnostics.mistakes import Mistakes, Tally
from analysis.diagnostics.ranges import value_text
from analysis.record.rules import SelectedTrial
from analysis.record.wording import listed
from analysis.report.grid import ABSENT, Body, Entry, Grid, number, plain_grid, setting
from analysis.report.sections import SweepReport, mean_shares
from analysis.tables.build import Estimate
from analysis.tables.latex import to_latex_fragment
from analysis.tables.layout import Layout, Panel, PanelValue, difference_text, estimate_text
from analysis.tables.significance import BETTER, WORSE, Comparison, Difference
from analysis.tables.text import to_csv
from casn.metrics import Metric

MOST_CLASSES_ACROSS, MOST_CLASSES = 10, 200


def scores(panel: Panel) -> Iterator[Grid]:
    """The table of results, and then those of its many domains."""

    def entries(name: str, values: Sequence[PanelValue]) -> list[Entry]:
        found = (Entry(v.text, v.value, note=v.domain or "", kind="best" * v.best) for v in values)
        return [Entry(name), *found]

    headers, stacked = panel.headers(), len(panel.blocks) > 1
    header = ["algorithm", *(title for _, titles in headers for title in titles)]
    groups = [(name, len(titles)) for name, titles in headers if headers[1:]]
    bodies = [
        Body([entries(*line) for line in panel.lines(b)], b.label * stacked, b.first.published)
        for b in panel.blocks
    ]
    files = {"csv": to_csv(panel.tables), "tex": to_latex_fragment(Layout([panel], []))}
    yield Grid(f"{panel.title}: scores", header, bodies, groups, files)
    for one in panel.domain_lists():
        body = Body([entries(*line) for line in one.lines])
        yield Grid(one.title, ["domain", *one.rows], [body], files={"csv": files["csv"]})


def by_metric(sweep: SweepReport) -> Grid:
    lines = [
        [line.row, *(_figure(rows[line.row], m) for m, rows in sweep.by_metric.items())]
        for line in sweep.table.lines
    ]
    header = ["algorithm", *map(str, sweep.by_metric)]
    return plain_grid(f"{sweep.name}: average by each metric", header, lines)


def verdicts(comparison: Comparison) -> Grid:
    def judged(one: Difference) -> list[Entry]:
        kind = one.verdict if one.verdict in (BETTER, WORSE) else ""
        ends = {"low": one.low, "high": one.high}
        drawn = Entry(
            difference_text(one, comparison.table.metric),
            one.estimate,
            parts=ends,
            kind=f"difference {kind}",
        )
        return [drawn, Entry(one.verdict, kind=f"words {kind}")]

    lines = [[one.title, *judged(one.average), *judged(one.worst)] for one in comparison.contrasts]
    header = ["comparison", "average", "verdict on average", "worst domain", "verdict on worst"]
    return plain_grid(f"{comparison.table.name}: differences", header, lines)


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
    return plain_grid(f"{sweep.name}: data", header, lines)


def casn_winners(sweep: SweepReport) -> Grid:
    """For each held-out domain and seed, the trial of CaSN's that validated best."""
    lines = [
        [*_place(sweep, one), one.trial.row, *_lambda_delta(one), *_result(sweep, one)]
        for one in sweep.casn_winners
    ]
    header = [*_place_header(sweep), "variant", "λ", "δ", *_result_header(sweep)]
    return plain_grid(f"{sweep.name}: CaSN's winners", header, lines)


def winners(sweep: SweepReport) -> Grid:
    casn, marked = any(map(sweep.has_signs, sweep.varied)), bool(sweep.behind)

    def line(one: SelectedTrial) -> list[object]:
        mark = Entry(sweep.behind.get(one.trial.key, ""), kind="best")
        signs = sweep.has_signs(one.trial.row)
        chosen = sweep.settings_text(one, but=SYMBOLS if signs else ())
        own = _lambda_delta(one) if signs else [Entry(ABSENT)] * 2
        return [
            *(one.trial.row, *[mark] * marked, *_place(sweep, one), *own * casn),
            *(*_result(sweep, one), number(one.step, "d"), Entry(chosen, kind="settings")),
        ]

    header = [
        *("algorithm", *["also counts as"] * marked, *_place_header(sweep), *["λ", "δ"] * casn),
        *(*_result_header(sweep), "step", "other settings"),
    ]
    return plain_grid(f"{sweep.name}: all winners", header, map(line, sweep.winners))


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
    return plain_grid(f"{sweep.name}: wrong answers by class, %", header, lines)


def by_domain(sweep: SweepReport, mistakes: Mistakes) -> Grid:
    labels = _hardest_classes(mistakes)[:MOST_CLASSES_ACROSS]

    def entry(domain: str, label: str) -> Entry:
        if not (tally := mistakes.by_domain[domain].get(label)):
            return Entry(ABSENT)
        size = mistakes.examples(domain, label)
        return _wrong(tally, note=f"of {size:,}", parts={"examples": size})

    lines = [[domain, *(entry(domain, one) for one in labels)] for domain in mistakes.by_domain]
    title = f"{sweep.name}: wrong answers of {mistakes.row} by domain and class, %"
    return plain_grid(title, ["domain", *map(sweep.class_name, labels)], lines)


def worst_mistakes(sweep: SweepReport) -> Grid:
    worst = sweep.mistakes[0].worst
    lines = [
        [setting(one.place), one.domain, one.label, one.predicted, number(100 * one.probability)]
        for one in worst
    ]
    place = "file" if isinstance(worst[0].place, str) else "row of the data"
    header = [place, "domain", "true class", "answer", "confidence, %"]
    return plain_grid(f"{sweep.name}: worst mistakes of {sweep.mistakes[0].row}", header, lines)


def pairs(sweep: SweepReport, found: LambdaDelta) -> Grid:
    """Of a grid search."""
    leads = {pair: one.lead for pair, one in found.pairs.items()}
    lambdas, deltas = (sorted(set(values)) for values in zip(*leads, strict=True))
    lines = [
        [
            setting(delta),
            *(_figure(leads.get((one, delta)), sweep.chosen_by, "+") for one in lambdas),
        ]
        for delta in deltas
    ]
    header = ["δ", *(f"λ = {value_text(one)}" for one in lambdas)]
    return plain_grid(f"{sweep.name}: validation lead of {found.row}", header, lines)


def importances(sweep: SweepReport, row: str) -> Grid:
    def share(value: float | None) -> Entry:
        return number(value, ".0%", kind="share", fill=value)

    domains = sweep.importances[row]
    lines = [
        [name, share(mean), *(share(shares.get(name)) for shares in domains.values())]
        for name, mean in mean_shares(domains).items()
    ]
    header = [row, "mean", *sweep.headings(domains)]
    return plain_grid(f"{sweep.name}: importances for {row}", header, lines)


def gaps(sweep: SweepReport, found: Sequence[Gap]) -> Grid:
    lines = []
    for one in found:
        text = estimate_text(Estimate(mean=one.average, stderr=one.stderr), sweep.metric)
        gap = Entry(text, one.average, parts={"stderr": one.stderr})
        average = (_estimate(side.average, sweep.metric) for side in (one.blind, one.oracle))
        worst = (_estimate(side.worst, sweep.metric) for side in (one.blind, one.oracle))
        lines.append(
            [Entry(one.blind.row), *average, gap, *worst, _figure(one.worst, sweep.metric)]
        )
    sides = sweep.validation_rule, "oracle", "gap"
    header = ["algorithm", *(f"{kind}, {side}" for kind in ("average", "worst") for side in sides)]
    return plain_grid(f"{sweep.name}: gap to the oracle", header, lines)


def bound_terms(sweep: SweepReport) -> Grid:
    risks = {"sf": "SF", "nc": "NC", "m": "M", "upper": "M + 2·SF"}
    nats = {"kl_c": "KL", "kl_cbar": "KL, shifted"}
    nats |= {"pac_sf": "sample-size term, SF", "pac_m": "sample-size term, M"}
    lines = [
        [
            *(Entry(one.row), number(one.winners, "d")),
            *(_mean(one.terms.get(term), ".3f", term == "upper") for term in risks),
            *(_mean(one.terms.get(term), ",.1f", term.startswith("pac")) for term in nats),
        ]
        for one in sweep.bounds
    ]
    header = ["algorithm", "winners", *risks.values(), *nats.values()]
    return plain_grid(f"{sweep.name}: bound terms", header, lines)


def bound_by_domain(sweep: SweepReport) -> Grid:
    lines = [
        [
            *(one.row, *[domain.domain] * sweep.holds_out, _mean(domain.uppers, ".3f", True)),
            *(number(domain.risk, ".3f"), number(domain.beta, ".2f")),
            number(len(domain.points), "d"),
            *(number(rank, "+z.2f") for rank in (domain.with_risk, domain.with_error)),
        ]
        for one in sweep.bounds
        for domain in one.domains
    ]
    header = [
        *("algorithm", *["held out"] * sweep.holds_out, "M + 2·SF", f"{sweep.tested} SF + NC"),
        *("implied β", "trials", "ρ with SF + NC", "ρ with error"),
    ]
    return plain_grid(f"{sweep.name}: the bound by domain", header, lines)


def _place_header(sweep: SweepReport) -> list[str]:
    return [*["held out"] * sweep.holds_out, "seed"]


def _place(sweep: SweepReport, one: SelectedTrial) -> list[Entry]:
    return [*[Entry(one.trial.cell.label)] * sweep.holds_out, number(one.trial.seed, "d")]


def _lambda_delta(one: SelectedTrial) -> list[Entry]:
    return [setting(one.trial.hparams.get(name)) for name in SYMBOLS]


def _result_header(sweep: SweepReport) -> list[str]:
    return [f"validation {sweep.chosen_by}", f"{sweep.tested} {sweep.metric}", "trial"]


def _result(sweep: SweepReport, one: SelectedTrial) -> list[Entry]:
    tested = _figure(sweep.scorer.figure(one, one.trial.scored_domains), sweep.metric)
    trial = number(one.trial.index, "d", link=sweep.link(one.trial.key))
    return [_figure(sweep.chosen_by.figure(one.val_score), sweep.chosen_by), tested, trial]


def _hardest_classes(mistakes: Mistakes) -> list[str]:
    return sorted(mistakes.by_class, key=lambda label: -mistakes.by_class[label].percent)


def _wrong(tally: Tally | None, **more: Any) -> Entry:
    if tally is None:
        return Entry(ABSENT)
    share = tally.percent
    return Entry(f"{share:.1f}%", share, kind="heat", fill=share / 100, **more)


def _figure(figure: float | None, metric: Metric, sign: str = "") -> Entry:
    return Entry(ABSENT) if figure is None else Entry(metric.format(figure, sign), figure)


def _estimate(one: Estimate, metric: Metric) -> Entry:
    return Entry(estimate_text(one, metric), one.mean, parts={"stderr": one.stderr})


def _mean(values: Sequence[float] | None, form: str, flagged: bool) -> Entry:
    if not values:
        return Entry(ABSENT)
    above = sum(map(is_vacuous, values)) * flagged
    note = f"vacuous in {above} of {len(values)}" * bool(above)
    return number(fmean(values), form, note=note, parts={"vacuous": above} if flagged else {})
