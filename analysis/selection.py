"""The selection rule: which trial and step stand for a cell."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from analysis.errors import ResultsError
from analysis.record import Trial

RULES = {"training-domain": "mean accuracy on the training domains' validation splits"}


@dataclass(frozen=True)
class Pick:
    """A trial at its selected step."""

    trial: Trial
    step: int
    val_accuracy: float
    test_accuracy: float

    def accuracy_on(self, held_out: str) -> float:
        return self.trial.accuracy["in"][held_out][self.trial.steps.index(self.step)]


def check_rule(rule: str) -> None:
    if rule not in RULES:
        raise ResultsError(
            f"The selection rule {rule} is not in this release. Use {', '.join(RULES)}."
        )


def val_accuracy(trial: Trial, evaluation: int) -> float:
    return _mean_accuracy(trial, "out", trial.train_domains, evaluation)


def held_out_accuracy(trial: Trial, evaluation: int) -> float:
    return _mean_accuracy(trial, "in", trial.test_domains, evaluation)


def best_evaluation(trial: Trial, among: Iterable[int]) -> int:
    """Of these evaluations, the one that validates best. A tie goes to the earliest."""
    return max(among, key=lambda evaluation: (val_accuracy(trial, evaluation), -evaluation))


def pick_step(trial: Trial) -> Pick | None:
    """None for a trial that failed or diverged, however well it did before that."""
    if trial.status in ("failed", "diverged"):
        return None
    best = best_evaluation(trial, range(len(trial.steps)))
    return Pick(trial, trial.steps[best], val_accuracy(trial, best), held_out_accuracy(trial, best))


def best_of(picks: Iterable[Pick | None]) -> Pick | None:
    """The pick that validates best. A tie goes to the latest trial, as in DomainBed."""
    return max(
        filter(None, picks),
        key=lambda pick: (pick.val_accuracy, pick.trial.index, pick.trial.row),
        default=None,
    )


def select(trials: Iterable[Trial]) -> Pick | None:
    return best_of(map(pick_step, trials))


def _mean_accuracy(trial: Trial, split: str, domains: Sequence[str], evaluation: int) -> float:
    return sum(trial.accuracy[split][domain][evaluation] for domain in domains) / len(domains)
