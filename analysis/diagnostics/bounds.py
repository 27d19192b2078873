"""Does CaSN's bound tell us anything? Its terms, and how they go with the held-out risk."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median

from analysis.diagnostics.budget import SelectedByCell
from analysis.diagnostics.ranges import value_text
from analysis.record.rules import SelectedTrial, best_of
from analysis.record.schema import short_label

UPPER, HELD_OUT_RISK = "bound/upper", "test/bound/risk"
TERMS = ("sf", "nc", "m", "upper", "kl_c", "kl_cbar", "pac_sf", "pac_m")
FEWEST_TRIALS = 5
"""For a rank correlation."""
HIGH_M, LOW_M = 0.8, 0.5
"""M never fell if it stayed above the first, and it fell if it ended below the second."""
ByDomain = dict[tuple[str, ...], list[list[SelectedTrial]]]


@dataclass(frozen=True, kw_only=True)
class DomainBound:
    """One row and held-out domain, with each trial at its selected step."""

    domain: str
    uppers: list[float]
    """M + 2·SF on the source for each seed's winner. Their mean can hide the vacuous ones."""
    risk: float
    """The winners' mean SF + NC on the held-out domain."""
    points: list[tuple[float, float, float]]
    """Each trial's source bound, held-out PNS risk and held-out error."""

    @property
    def beta(self) -> float | None:
        """What Theorem 3.2 needs for the winners, at η = 0."""
        return self.risk / upper if (upper := fmean(self.uppers)) else None

    @property
    def with_risk(self) -> float | None:
        return rank_correlation([p[0] for p in self.points], [p[1] for p in self.points])

    @property
    def with_error(self) -> float | None:
        return rank_correlation([p[0] for p in self.points], [p[2] for p in self.points])


class RowBound:
    """One row, from its trials by held-out domain and seed."""

    def __init__(self, row: str, by_domain: ByDomain) -> None:
        winners = _winners([its for seeds in by_domain.values() for its in seeds])
        self.row, self.winners = row, len(winners)
        self.terms = {term: of for term in TERMS if (of := _values(winners, f"bound/{term}"))}
        """On the source, for each winner at its selected step."""
        self.held_out = {term: _values(winners, f"test/bound/{term}") for term in TERMS}
        self.first = {
            term: [value for one in winners if (value := _curve_of(one, term)[0]) is not None]
            for term in self.terms
        }
        """On the source, at each winner's first evaluation."""
        self.last_m = [m for one in winners if (m := _curve_of(one, "m")[-1]) is not None]
        """At each winner's last evaluation, which may come long after its selected step."""
        self.by_delta = [
            (one.trial.hparams["delta"], m)
            for seeds in by_domain.values()
            for its in seeds
            for one in its
            if "delta" in one.trial.hparams and (m := _term(one, "bound/m")) is not None
        ]
        """Each trial's δ, and M at its selected step."""
        names = [name for name in winners[0].trial.metrics if "bound/" in name]
        self.curves = {name: _curve(winners, name) for name in names}
        """By metric and step, as means over the winners."""
        self.domains = list(filter(None, map(_domain, by_domain, by_domain.values())))
        self.trials = sum(len(domain.points) for domain in self.domains)


def is_vacuous(term: float) -> bool:
    return term > 1


def row_bounds(selections: SelectedByCell) -> list[RowBound]:
    """One for each row that logged bound terms."""
    rows: dict[str, ByDomain] = {}
    for cell, its in selections.items():
        if usable := list(filter(None, its.values())):
            rows.setdefault(cell.row, {}).setdefault(cell.test_domains, []).append(usable)
    return [bound for bound in map(RowBound, rows, rows.values()) if bound.terms]


def m_never_fell(selections: SelectedByCell) -> str | None:
    """Says in how many winners M never fell, and what cures that. None if it fell in all.

    It takes `select_all` of a record that was read with its bound terms.
    """
    trials = [[one for one in its.values() if one] for its in selections.values()]
    winners = [one for one in _winners(trials) if _term(one, "bound/m") is not None]
    stuck = [one for one in winners if _lowest_m(one) > HIGH_M]
    if not stuck:
        return None
    said = (
        f"M never fell in {len(stuck)} of {len(winners)} CaSN winners: it stayed above {HIGH_M}, "
        "so CaSN's shift hardly changed their answers, and their bound says little or nothing."
    )
    deltas = [one.trial.hparams["delta"] for one in stuck if _delta_acts(one)]
    if not deltas:
        return f"{said} A larger δ is the cure, under constraint: exact and adversary: periodic."
    ends: dict[float, list[float]] = {}
    for one in (one for its in trials for one in its if _delta_acts(one)):
        if (m := _curve_of(one, "m")[-1]) is not None:
            ends.setdefault(one.trial.hparams["delta"], []).append(m)
    fell = [delta for delta, its in ends.items() if delta > min(deltas) and median(its) < LOW_M]
    said += " A larger δ is the cure: "
    if fell:
        said += f"at δ = {value_text(min(fell))}, M was below {LOW_M} by the end of training."
    else:
        top = max([*deltas, *ends])
        larger = " and ".join(value_text(float(f"{factor * top:.1g}")) for factor in (3, 10))
        said += f"none up to {value_text(top)} made it fall, so try {larger}."
    return f"{said} That need not raise the score."


def rank_correlation(x: Sequence[float], y: Sequence[float]) -> float | None:
    """Spearman's."""
    from scipy.stats import spearmanr

    if len(x) < FEWEST_TRIALS or len(set(x)) == 1 or len(set(y)) == 1:
        return None
    return float(spearmanr(x, y).statistic)


def _winners(cells: Sequence[Sequence[SelectedTrial]]) -> list[SelectedTrial]:
    return list(filter(None, map(best_of, cells)))


def _term(one: SelectedTrial, name: str) -> float | None:
    values = one.trial.metrics.get(name)
    return values[one.trial.steps.index(one.step)] if values else None


def _curve_of(one: SelectedTrial, term: str) -> list[float | None]:
    return one.trial.metrics.get(f"bound/{term}") or [None]


def _lowest_m(one: SelectedTrial) -> float:
    curve = _curve_of(one, "m")
    # An untrained model's answers change with any shift.
    return min((m for m in curve[1:] or curve if m is not None), default=0)


def _delta_acts(one: SelectedTrial) -> bool:
    settings = one.trial.hparams
    inert = settings.get("constraint") == "penalty" or settings.get("adversary") == "strict"
    return "delta" in settings and not inert


def _values(selections: Sequence[SelectedTrial], name: str) -> list[float]:
    """Empty unless all of them have the term."""
    values = [value for one in selections if (value := _term(one, name)) is not None]
    return values if len(values) == len(selections) else []


def _curve(winners: Sequence[SelectedTrial], name: str) -> dict[int, float]:
    by_step: dict[int, list[float]] = {}
    for trial in (one.trial for one in winners):
        for step, value in zip(trial.steps, trial.metrics.get(name, ()), strict=False):
            if value is not None:
                by_step.setdefault(step, []).append(value)
    # A mean over only the trials that ran on would jump where one was stopped.
    return {step: fmean(values) for step, values in by_step.items() if len(values) == len(winners)}


def _domain(
    held_out: tuple[str, ...], seeds: Sequence[Sequence[SelectedTrial]]
) -> DomainBound | None:
    winners = _winners(seeds)
    uppers, risks = _values(winners, UPPER), _values(winners, HELD_OUT_RISK)
    if not uppers or not risks:
        return None
    points = [
        (x, y, 1 - one.test_accuracy)
        for its in seeds
        for one in its
        if (x := _term(one, UPPER)) is not None and (y := _term(one, HELD_OUT_RISK)) is not None
    ]
    return DomainBound(
        domain=short_label(held_out), uppers=uppers, risk=fmean(risks), points=points
    )
