"""The held-out figures of a sweep's winners, by one metric."""

from collections.abc import Iterable, Sequence

from analysis.errors import ResultsError
from analysis.record.rules import SelectedTrial
from analysis.record.sweep import Record
from analysis.record.wording import listed
from casn.metrics import Metric


class Scorer:
    """Scores all rows on the same domains: one where any seed's figure is undefined is left out."""

    def __init__(
        self, record: Record, winners: Iterable[SelectedTrial | None], metric: Metric | None = None
    ) -> None:
        self.metric, found = metric or record.manifest.metric, list(filter(None, winners))
        for winner in found:
            if self.metric.name not in winner.trial.scores:
                raise ResultsError(
                    f"The trials in {record.folder} did not record {self.metric.name}. Choose from "
                    f"{', '.join(winner.trial.scores)}, or run the sweep again in a new folder."
                )
        self.undefined = {
            domain
            for winner in found
            for domain in winner.trial.scored_domains
            if winner.held_out(self.metric, [domain]) is None
        }

    def defined(self, domains: Sequence[str]) -> list[str]:
        return [name for name in domains if name not in self.undefined]

    def figure(self, winner: SelectedTrial | None, domains: Sequence[str]) -> float | None:
        defined = self.defined(domains)
        score = winner.held_out(self.metric, defined) if winner and defined else None
        return None if score is None else self.metric.figure(score)

    def caveat(self) -> str | None:
        if not self.undefined:
            return None
        return (
            f"Missing: {self.metric} on {listed(sorted(self.undefined))}, where all scored "
            "examples of a seed have one class. The average and the worst are of the other domains."
        )
