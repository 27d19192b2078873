"""Early stopping: asynchronous successive halving inside one cell, by the rule of Optuna's pruner.

A trial's thresholds come from earlier trials alone and are fixed before it starts, so its worker
needs no word from the driver, and timing decides nothing.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from analysis.record.rules import own_rule
from analysis.record.schema import Trial
from casn.metrics import METRICS

REDUCTION = 2
"""η: one in this many trials passes a rung."""
RUNGS = (1 / 16, 1 / 8, 1 / 4, 1 / 2)
"""As shares of the run. docs/performance.md says how these were chosen."""


def rungs(steps: int, eval_every: int) -> list[int]:
    """The evaluations at which a trial can stop: the nearest ones that are not step 0."""
    nearest = {max(1, round(share * steps / eval_every)) * eval_every for share in RUNGS}
    return sorted(step for step in nearest if step < steps - 1)


def schedule(steps: int, eval_every: int) -> dict[str, Any]:
    """For the manifest, by which a sweep keeps the schedule that it began with."""
    return {"rungs": rungs(steps, eval_every), "reduction": REDUCTION}


def score(trial: Trial, step: int) -> float:
    """The best validation score up to that step, signed so that more is better."""
    scores, merit = own_rule(trial).scores(trial), METRICS[trial.metric].merit
    eligible = (one for seen, one in scores.items() if trial.earliest_step <= seen <= step)
    return max(map(merit, eligible), default=-math.inf)


def thresholds(
    onset: float, earlier: Sequence[Trial], halving: Mapping[str, Any], eval_every: int
) -> dict[int, float]:
    """The score that a trial needs at each rung to go on."""
    # One that failed or diverged cannot win, so it must not keep others from winning.
    rivals = [trial for trial in earlier if trial.status in ("finished", "stopped_early")]
    found = {}
    for rung in halving["rungs"]:
        scores = sorted((score(one, rung) for one in rivals if rung in one.steps), reverse=True)
        # A penalty gets at least the time between two evaluations to show its effect.
        if scores and rung >= onset + eval_every:
            found[rung] = scores[max(1, (len(scores) + 1) // halving["reduction"]) - 1]
    return found


def should_prune(trial: Trial, needed: Mapping[int, float]) -> bool:
    """Whether a trial stops at its latest evaluation. A tie goes on."""
    step = trial.steps[-1]
    return step in needed and score(trial, step) < needed[step] - trial.tie_tolerance
