"""Where a row's winners fail, from the predictions that they stored."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.special import expit, logsumexp

from analysis.errors import ResultsError
from analysis.record.predictions import StoredPredictions
from analysis.record.reader import predictions_path
from analysis.record.rules import SelectedTrial
from analysis.record.sweep import Record
from analysis.selection.winners import kept_file

SUREST = 12
MOST_BYTES = 100e6
"""Once a row's files come to this, its later seeds are not read."""


@dataclass
class Tally:
    """Answers to the examples of one class."""

    answers: int = 0
    wrong: Counter[str] = field(default_factory=Counter)
    """By the class that was given instead."""

    @property
    def percent(self) -> float:
        return 100 * self.wrong.total() / self.answers

    @property
    def taken_for(self) -> str | None:
        return self.wrong.most_common(1)[0][0] if self.wrong else None


@dataclass(frozen=True, kw_only=True)
class Mistake:
    domain: str
    place: str | int
    """The name of its file, or the number of its row."""
    label: str
    predicted: str
    log_odds: float
    """Of the wrong class. They still rank where probabilities reach 1."""

    @property
    def probability(self) -> float:
        return float(expit(self.log_odds))


class Mistakes:
    """Those of one row, with the answers of its seeds pooled."""

    def __init__(self, record: Record, row: str, winners: Sequence[SelectedTrial]) -> None:
        self.row, self.winners, self.read = row, len(winners), 0
        self.by_class: dict[str, Tally] = {}
        self.by_domain: dict[str, dict[str, Tally]] = {}
        self.seeds: Counter[str] = Counter()
        """By domain, how many winners answered."""
        self._surest: list[Mistake] = []
        data = record.manifest.data
        for stored in _stored(record, winners):
            self.read += 1
            self._add(stored, data.domains, data.classes)

    def examples(self, domain: str, label: str) -> int:
        """That one winner was scored on, as a mean over the seeds. Some seeds may have had none."""
        return max(1, round(self.by_domain[domain][label].answers / self.seeds[domain]))

    @property
    def surest(self) -> list[Mistake]:
        """The wrong answers with the highest probability, and each example once."""
        found: dict[tuple[str, str | int], Mistake] = {}
        for one in sorted(self._surest, key=lambda one: -one.log_odds):
            found.setdefault((one.domain, one.place), one)
        return list(found.values())[:SUREST]

    def _add(self, stored: StoredPredictions, domains: list[str], classes: list[str]) -> None:
        logits, predicted = stored.logits, stored.logits.argmax(1)
        self.seeds.update(domains[domain] for domain in np.unique(stored.domain))
        shape = len(domains), len(classes), len(classes)
        codes = np.ravel_multi_index((stored.domain, stored.label, predicted), shape)
        codes, counts = np.unique(codes, return_counts=True)
        found = np.column_stack([*np.unravel_index(codes, shape), counts]).tolist()
        for domain, label, answer, count in found:
            for tallies in (self.by_class, self.by_domain.setdefault(domains[domain], {})):
                tally = tallies.setdefault(classes[label], Tally())
                tally.answers += count
                if answer != label:
                    tally.wrong[classes[answer]] += count
        wrong = np.flatnonzero(predicted != stored.label)
        others = logits[wrong]
        others[np.arange(len(wrong)), predicted[wrong]] = -np.inf
        log_odds = logits[wrong, predicted[wrong]] - logsumexp(others, axis=1)
        self._surest += [
            Mistake(
                domain=domains[stored.domain[wrong[i]]],
                place=stored.place[wrong[i]].item(),
                label=classes[stored.label[wrong[i]]],
                predicted=classes[predicted[wrong[i]]],
                log_odds=float(log_odds[i]),
            )
            for i in np.argsort(-log_odds, kind="stable")[:SUREST]
        ]


def _stored(record: Record, winners: Sequence[SelectedTrial]) -> Iterator[StoredPredictions]:
    if not record.folder.is_absolute():  # It was read from MLflow, and may be on another host.
        return
    size = 0
    for seed in record.manifest.plan.seeds:
        if size >= MOST_BYTES:
            return
        for winner in (one for one in winners if one.trial.seed == seed):
            if path := kept_file(record, winner, predictions_path(record.folder, winner.trial.key)):
                try:
                    stored = StoredPredictions.read(path)
                except ResultsError:  # Damaged, or a running sweep has just found a better trial.
                    continue
                size += stored.logits.nbytes
                yield stored
