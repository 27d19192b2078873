"""The answer in plain words, as the terminal and the HTML report both give it."""

from collections.abc import Sequence

from analysis.record.rows import FAMILY, VARIANTS
from analysis.record.wording import joined
from analysis.tables import significance as verdicts
from analysis.tables.build import TableRow
from analysis.tables.significance import BETTER, SAME, WORSE, Comparison, Contrast

WHY_NOT = {
    verdicts.TOO_FEW_SEEDS: f"that takes {verdicts.FEWEST_SEEDS} seeds",
    verdicts.SAME_IN_EVERY_SEED: "every seed gave the same difference, so luck cannot be judged",
    verdicts.MISSING: "some results are missing",
    verdicts.PROVISIONAL: "trials are pending or have failed",
    verdicts.UNEQUAL: "the numbers of trials differ",
}


class Answer:
    """Did CaSN help, or without CaSN, did anything? It goes by the averages alone."""

    def __init__(self, comparison: Comparison) -> None:
        self.comparison, self.metric = comparison, comparison.table.metric
        contrasts = [one for one in comparison.contrasts if one.competes]
        self.casn = [one for one in contrasts if _is_casn(one.line) and not _is_casn(one.base)]
        own = [one for one in contrasts if not one.across_backbones]
        self.asked = self.casn or own or contrasts
        """The contrasts that the headline is about."""
        self.others = [one for one in contrasts if one not in self.asked]
        self.by_erm = all(one.base.of.algorithm == "erm" for one in self.asked) and bool(own)
        self.baseline = "standard training (ERM)" if self.by_erm else comparison.baseline
        self.only_backbones = bool(contrasts) and not own

    @property
    def text(self) -> str:
        return " ".join([self.headline, *self.news, *self.reservations])

    @property
    def headline(self) -> str:
        """One sentence or two."""
        judged = [one for one in self.asked if one.judged]
        if not self.asked:
            if any(one.base.combined for one in self.comparison.contrasts):
                return f"{self.baseline} picks among variants. Name one of them with --baseline."
            if self.comparison.contrasts or len(self.comparison.table.lines) == 1:
                return "There is only one row to judge, so nothing to compare."
            return f"There is no row {self.baseline} to compare with. Name one with --baseline."
        if not judged:
            what = "CaSN helped" if self.casn else f"anything beat {self.baseline}"
            why = dict.fromkeys(WHY_NOT[one.average.verdict] for one in self.asked)
            return f"This sweep cannot say whether {what}: {', and '.join(why)}."
        kinds, found = {one.average.verdict for one in judged}, self._findings(judged)
        if BETTER in kinds:
            said = "CaSN's results are mixed." if WORSE in kinds else "CaSN helped on your data."
            # To beat another baseline, such as majority, does not show that CaSN helped.
            return " ".join([said, *found] if self.casn and self.by_erm else found)
        if kinds == {WORSE} and not self.casn:
            return " ".join(found)
        who = "CaSN" if self.casn else joined([one.row for one in judged])
        if self.only_backbones and not self.casn:
            return "No backbone clearly beat the one that it was compared with."
        if kinds == {WORSE}:
            return f"CaSN did worse than {self.baseline} on your data, {self._by(judged)}."
        if kinds == {SAME}:
            return (
                f"{who} did the same as {self.baseline} on your data: on average they are within "
                f"{self.metric.points(self.metric.margin)} of each other."
            )
        most = max(
            self.metric.merit(end or 0) for d in judged for end in (d.average.low, d.average.high)
        )
        # A lead may be real without proof, so "no better" would overstate.
        how = "did no better than" if most <= self.metric.margin else "did not clearly beat"
        said = f"{who} {how} {self.baseline} on your data."
        return f"{said} An average gain of more than {self.metric.points(most)} is unlikely."

    @property
    def news(self) -> list[str]:
        """What the headline leaves out: other rows that differ, and always the user's own."""
        kinds = {one.average.verdict for one in self.asked}
        untold = [] if BETTER in kinds or kinds <= {WORSE, *WHY_NOT} else self.asked
        found = self._findings([*untold, *self.others])
        for one in (one for one in self.others if one.line.of.is_users and one.judged):
            if one.average.verdict == SAME:
                found.append(f"{one.row} did the same as {one.baseline}.")
            elif one.average.verdict == verdicts.NO_DIFFERENCE:
                found.append(f"{one.row} did not clearly differ from {one.baseline}.")
        return found

    @property
    def reservations(self) -> list[str]:
        """The rows without a verdict, a lead in trials, and any use of test data."""
        unjudged: dict[str, list[str]] = {}
        if any(one.judged for one in self.asked):
            for one in (one for one in (*self.asked, *self.others) if not one.judged):
                name = one.title if one.across_backbones else one.row
                unjudged.setdefault(WHY_NOT[one.average.verdict], []).append(name)
        found = [f"No verdict for {', '.join(rows)}: {why}." for why, rows in unjudged.items()]
        won = (one for one in (*self.asked, *self.others) if one.average.verdict == BETTER)
        found += [f"{one.row} had {one.budgets}." for one in won if one.budgets]
        if self.comparison.table.uses_test_data:
            found.append("Test data chose these models (selection: oracle), which flatters them.")
        return found

    @property
    def needs_seeds(self) -> bool:
        """Whether they are too few for a verdict, or for one that is exact to the margin."""
        averages = [one.average for one in self.asked]
        if self.comparison.table.seeds_stop or self.comparison.table.seeds >= verdicts.MOST_SEEDS:
            return False  # `within` would add none.
        few = any(one.verdict == verdicts.TOO_FEW_SEEDS for one in averages)
        return few or any(one.half_width > self.metric.margin for one in averages)

    def _findings(self, contrasts: Sequence[Contrast]) -> list[str]:
        groups: dict[tuple[str, str], list[Contrast]] = {}
        for one in sorted(contrasts, key=lambda one: one.average.verdict):
            if one.average.verdict in (BETTER, WORSE):
                groups.setdefault((one.average.verdict, one.baseline), []).append(one)
        return [
            f"{joined([one.row for one in its])} did {verdict} than {baseline}, {self._by(its)}."
            for (verdict, baseline), its in groups.items()
        ]

    def _by(self, contrasts: Sequence[Contrast]) -> str:
        sizes = sorted(abs(one.average.estimate or 0) for one in contrasts)
        least, most = self.metric.format(sizes[0]), self.metric.points(sizes[-1])
        return f"by {most if most.split()[0] == least else f'{least} to {most}'} on average"


def _is_casn(line: TableRow) -> bool:
    return line.of.algorithm in (FAMILY, *VARIANTS)
