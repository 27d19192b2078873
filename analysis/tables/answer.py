"""A comparison's verdicts in plain words, as the terminal and the HTML report both give them."""

from collections.abc import Sequence

from analysis.record.rows import FAMILY, VARIANTS
from analysis.record.wording import joined
from analysis.tables import significance as verdicts
from analysis.tables.significance import (
    BETTER,
    FEWEST_SEEDS,
    SAME_IN_EVERY_SEED,
    WORSE,
    Comparison,
    Contrast,
    Difference,
)

LARGE = 50
"""In units of a figure's last digit, so 5 points. A range that reaches so far cannot pass for
evidence that CaSN does not help."""
WHY_NOT = verdicts.REASONS | {verdicts.TOO_FEW_SEEDS: f"that takes {FEWEST_SEEDS} seeds"}


class Answer:
    """Did CaSN help? A sweep without CaSN gets the comparison's own answer."""

    def __init__(self, comparison: Comparison) -> None:
        self.comparison, self.table = comparison, comparison.table
        self.metric, self.large = self.table.metric, LARGE / 10**self.table.metric.digits
        self.lines = {line.row: line for line in self.table.lines}
        ours = {row for row, ln in self.lines.items() if ln.of.algorithm in (FAMILY, *VARIANTS)}
        contrasts = [one for one in comparison.contrasts if not self.lines[one.row].combined]
        self.casn = [one for one in contrasts if one.row in ours and one.baseline not in ours]
        """CaSN's rows against a baseline that is none of them."""
        self.across = [one for one in contrasts if one.across_backbones]
        self.others = [one for one in contrasts if one not in self.casn and one not in self.across]
        self.contrasts = self.casn or self.others or self.across
        self.judged = [one for one in self.contrasts if one in comparison.judged]
        erm = all(self.lines[one.baseline].of.algorithm == "erm" for one in self.contrasts)
        self.baseline = "standard training (ERM)" if erm else comparison.baseline

    @property
    def text(self) -> str:
        """The headline, with every finding that it leaves out."""
        if not self.casn:
            return self.headline
        found = [self.headline, self.doubt, *self.news([*self.others, *self.across])]
        if self.comparison.judged:
            found += self.comparison.reservations
        return " ".join(filter(None, found))

    @property
    def headline(self) -> str:
        if not self.casn:
            return self.comparison.answer
        if not self.judged:
            why = dict.fromkeys(self._why_not(one.average) for one in self.casn)
            return f"This sweep cannot say whether CaSN helped: {', and '.join(why)}."
        better, worse = findings(self.casn, BETTER), findings(self.casn, WORSE)
        gains = [found.estimate for one in self.casn for found in (one.average, one.worst)]
        if better:
            said = "CaSN's results are mixed." if worse else "CaSN helped on your data."
        elif all(gain is not None and self._gain(gain) <= 0 for gain in gains):
            said = f"CaSN did no better than {self.baseline} on your data."
        else:  # A lead may be real without proof, so "no better" would overstate.
            said = f"CaSN did not clearly beat {self.baseline} on your data."
        return " ".join([said, *better, *worse])

    @property
    def doubt(self) -> str:
        """What keeps a gain that was not detected from being read as no gain."""
        averages = [one.average for one in self.casn if one in self.judged]
        if not averages and any(one.average.verdict == SAME_IN_EVERY_SEED for one in self.casn):
            return (
                "Luck is judged by how much a difference changes between seeds, and here it did "
                "not change. The test examples may be too few or too easy, or the models may have "
                "barely trained."
            )
        if findings(self.casn, BETTER) or not averages:
            return ""
        if (most := max(map(self._most, averages))) < self.large:
            gain = f"more than {self.metric.points(most)}" if most > 0 else "any size"
            said = f"With these settings, an average gain of {gain} is unlikely."
            return said if self.judged == self.casn else ""
        return (
            f"That does not show that CaSN is useless: with {self.table.seeds} seeds, the scores "
            "vary too much to rule out even a large gain."
        )

    @property
    def needs_seeds(self) -> bool:
        """Whether they are too few for a verdict, or vary too much to rule out a large gain."""
        if any(one.average.verdict == verdicts.TOO_FEW_SEEDS for one in self.contrasts):
            return True
        wide = any(self._most(one.average) >= self.large for one in self.judged)
        return wide and not findings(self.contrasts, BETTER)

    def news(self, contrasts: Sequence[Contrast]) -> list[str]:
        """Their findings, except that `majority` did worse, as it should."""
        learners = [one for one in contrasts if self.lines[one.row].tuned]
        return [*findings(contrasts, BETTER), *findings(learners, WORSE)]

    def _gain(self, difference: float) -> float:
        return round(self.metric.merit(difference), self.metric.digits)

    def _most(self, difference: Difference) -> float:
        """The largest gain in its interval."""
        return max(self.metric.merit(end or 0) for end in (difference.low, difference.high))

    def _why_not(self, difference: Difference) -> str:
        if difference.verdict != SAME_IN_EVERY_SEED:
            return WHY_NOT[difference.verdict]
        if round(gain := difference.estimate or 0, 4) == 0:
            return f"it scored exactly the same as {self.baseline} in every seed"
        side = "above" if gain > 0 else "below"
        size = self.metric.points(abs(gain))
        return f"it scored the same {size} {side} {self.baseline} in every seed"


def more_seeds(seeds: Sequence[int]) -> str:
    """The option that doubles them, to at least as many as a verdict needs."""
    first, added = max(seeds) + 1, max(len(seeds), FEWEST_SEEDS - len(seeds))
    return f"--set 'seeds=[{','.join(map(str, [*seeds, *range(first, first + added)]))}]'"


def findings(contrasts: Sequence[Contrast], verdict: str) -> list[str]:
    """Sentences that name each row with this verdict."""
    rows: dict[tuple[str, str], list[str]] = {}
    for one in contrasts:
        places = {"on average": one.average, "on the worst domain": one.worst}
        if where := [place for place, found in places.items() if found.verdict == verdict]:
            rows.setdefault((one.baseline, " and ".join(where)), []).append(one.row)
    return [
        f"{joined(its)} did {verdict} than {baseline} {where}."
        for (baseline, where), its in rows.items()
    ]
