"""Warns of winners that were kept after a single update."""

from collections.abc import Iterable

from analysis.record.rules import SelectedTrial
from analysis.record.wording import listed

NO_GAIN_ADVICE = "Try a lower lr, or a smaller train.eval_every."


def first_step_warnings(winners: Iterable[SelectedTrial]) -> list[str]:
    # A row that trains no network is evaluated at step 0 only if that is the one step.
    trained = [one for one in winners if one.trial.steps[0] == 0 and one.trial.steps[1:]]
    first = [one for one in trained if one.step == 0]
    if not first:
        return []
    tied = sum(list(one.rule.scores(one.trial).values()).count(one.val_score) > 1 for one in first)
    rows = listed(dict.fromkeys(one.trial.row for one in first))
    sentences = [
        f"Barely trained: {len(first):,} of the {len(trained):,} networks that won "
        f"{'are' if first[1:] else 'is'} from step 0, after a single update ({rows}), so the "
        "table may understate what training can do."
    ]

    def among(count: int) -> str:
        return "Validation" if count == len(first) else f"For {count:,} of them, validation"

    if tied:
        sentences.append(
            f"{among(tied)} could not tell the steps apart, and a tie goes to the earliest. "
            "Add more examples, or harder ones."
        )
    if worse := len(first) - tied:
        sentences.append(
            f"{among(worse)} was worse at every later step, so training did not help. "
            + NO_GAIN_ADVICE
        )
    return [" ".join(sentences)]
