"""What the parts of the page below its opening show, in words."""

from collections import Counter
from collections.abc import Sequence
from math import isnan
from statistics import fmean, median

from analysis.diagnostics.bounds import HIGH_M, LOW_M, RowBound, is_vacuous
from analysis.diagnostics.lambda_delta import SYMBOLS
from analysis.diagnostics.ranges import value_text
from analysis.record.wording import joined
from analysis.report.sections import SweepReport

MOST_VALUES = 3


def what_won(sweep: SweepReport) -> str:
    trials = [one.trial for one in sweep.casn_winners]
    rows, found = {one.row for one in trials}, []
    if picked := Counter(one.row for one in trials if one.key in sweep.behind):
        wins = joined([f"{row} won {_times(count)}" for row, count in picked.most_common()])
        found.append(f"Among the variants, {wins}.")
    for name, sign in SYMBOLS.items():
        values = Counter(one.hparams[name] for one in trials if name in one.hparams)
        if len(values) > MOST_VALUES:
            low, high = value_text(min(values)), value_text(max(values))
            found.append(f"The winning {sign} ran from {low} to {high}.")
        elif len(values) == 1:
            tried = {one.hparams.get(name) for one in sweep.record.planned() if one.row in rows}
            only = "" if len(tried) > 1 else ", the only value tried"
            found.append(f"Every winner had {sign} = {value_text(*values)}{only}.")
        elif values:
            counts = [f"{value_text(value)} ({_times(n)})" for value, n in values.most_common()]
            found.append(f"The winning {sign} was {joined(counts)}.")
    return " ".join(found)


def hardest(sweep: SweepReport) -> str:
    mistakes = sweep.mistakes[0]
    if not any(tally.wrong for tally in mistakes.by_class.values()):
        return f"The winners of {mistakes.row} made no mistake."
    if not mistakes.hardest:
        return "Each class that has mistakes has too few examples to single it out."
    domain, label = mistakes.hardest
    tally = mistakes.by_domain[domain][label]
    said = (
        f"The winners of {mistakes.row} fail most on “{sweep.class_name(label)}” in {domain}. They "
        f"get {tally.percent:.0f}% of those {mistakes.examples(domain, label):,} examples wrong"
    )
    if len(sweep.record.manifest.data.classes) == 2:
        return f"{said}."
    return f"{said}, and then mostly answer “{sweep.class_name(tally.taken_for or '')}”."


def lambda_delta(sweep: SweepReport) -> dict[str, list[str]]:
    """The rows of which each thing can be said."""
    rows: dict[str, list[str]] = {}
    for one in sweep.lambda_delta:
        rows.setdefault(" ".join(one.findings()), []).append(one.row)
    return rows


def last_gain(sweep: SweepReport) -> str:
    """What the later half of the trials added in validation, for the row that gained most."""
    gains = {}
    for row, curve in sweep.curves.items():
        half = max(i for i, size in enumerate(curve.trials) if 2 * size <= curve.trials[-1] + 1)
        if not isnan(gain := sweep.chosen_by.merit(curve.validation[-1] - curve.validation[half])):
            gains[row] = gain, curve.trials[half], curve.trials[-1]
    if not gains:
        return ""
    row = max(gains, key=gains.__getitem__)
    gain, before, after = gains[row]
    gained = sweep.chosen_by.points(gain)
    said = f"Going from {before} to {after} trials gained {gained} in validation for {row}"
    return f"{said}, and no other row gained more." if len(gains) > 1 else f"{said}."


def bound_answer(sweep: SweepReport) -> str:
    """Whether the bound is tight enough to say anything, and whether it goes with the mistakes."""
    if not (uppers := _values(sweep.bounds, "upper")):
        return ""
    vacuous = sum(map(is_vacuous, uppers))
    said = f"The bound is too loose to say anything for {vacuous} of {len(uppers)} winners."
    domains = [domain for one in sweep.bounds for domain in one.domains]
    points = (point for domain in domains for point in domain.points)
    if held := [risk <= bound for bound, risk, _ in points if not is_vacuous(bound)]:
        said += (
            f" Counting the other trials too, it is tight enough in {len(held):,}, and held on the "
            f"{sweep.tested} examples in {sum(held):,} of those."
        )
    if ranks := [rank for domain in domains if (rank := domain.with_error) is not None]:
        trend = "did not reliably make fewer"
        if min(ranks) > 0:
            trend = "tended to make fewer"
        elif max(ranks) < 0:
            trend = "tended to make more, not fewer,"
        said += f" Trials with a smaller bound {trend} {sweep.tested} mistakes."
    return said


def bound_terms(sweep: SweepReport) -> dict[str, str]:
    """By term, what it did here, as a mean over the winners of all rows that have it."""
    bounds, said = sweep.bounds, {}
    if sf := _values(bounds, "sf"):
        said["sf"] = _course(bounds, "sf", ".2f")
        if held_out := [value for one in bounds for value in one.held_out["sf"]]:
            gap = fmean(held_out) - fmean(sf)
            where = "the held-out domain" if sweep.holds_out else "the test rows"
            said["sf"] += f" On {where} it is {fmean(held_out):.2f}"
            said["sf"] += ", so those examples are harder." if gap >= 0.02 else "."
    m = _values(bounds, "m")
    if nc := _values(bounds, "nc"):
        said["nc"] = _course(bounds, "nc", ".2f")
        if m and fmean(nc) > LOW_M and fmean(m) > LOW_M:
            said["nc"] += (
                " That is high because the shift seldom changes the answer, so NC just follows the"
                " share of right answers. It does not mean that the model got worse."
            )
    if m:
        said["m"] = _course(bounds, "m", ".2f")
        if fmean(m) > HIGH_M:
            said["m"] += " That is high: the shift seldom changes the answer."
        elif fmean(m) < 1 - HIGH_M:
            said["m"] += " The shift nearly always changes the answer, as CaSN intends."
        last = fmean([value for one in bounds for value in one.last_m] or m)
        if abs(last - fmean(m)) >= 0.1:
            said["m"] += f" Training went on past the selected steps, and M ended at {last:.2f}."
    if uppers := _values(bounds, "upper"):
        said["upper"] = (
            f"Here it is {fmean(uppers):.2f} on average, and vacuous in "
            f"{sum(map(is_vacuous, uppers))} of {len(uppers)} winners."
        )
        domains = [domain for one in bounds for domain in one.domains]
        if ranks := [rank for domain in domains if (rank := domain.with_error) is not None]:
            said["upper"] += (
                f" Its rank correlation with the {sweep.tested} error is {median(ranks):+.2f} at "
                f"the median, from {min(ranks):+.2f} to {max(ranks):+.2f}, where +1 is a perfect "
                "forecast."
            )
    if _values(bounds, "kl_c"):
        said["kl_c"] = _course(bounds, "kl_c", ",.1f")
    if terms := [*_values(bounds, "pac_sf"), *_values(bounds, "pac_m")]:
        count = sum(map(is_vacuous, terms))
        said["pac"] = f"Here {count} of {len(terms)} are vacuous."
        if count == len(terms):
            said["pac"] = "Here all are vacuous, as always unless the spec has variance: learned."
    return said


def _values(bounds: Sequence[RowBound], term: str) -> list[float]:
    return [value for one in bounds for value in one.terms.get(term, ())]


def _course(bounds: Sequence[RowBound], term: str, form: str) -> str:
    """From the first evaluation to the selected step."""
    ends = _values(bounds, term)
    starts = [value for one in bounds for value in one.first.get(term, ())] or ends
    first, last = fmean(starts), fmean(ends)
    if format(first, form) == format(last, form):
        return f"Here it stayed at {last:{form}}."
    return f"Here it {'rose' if last > first else 'fell'} from {first:{form}} to {last:{form}}."


def _times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count} times")
