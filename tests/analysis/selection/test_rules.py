import random

import pytest

from analysis.record.rules import Oracle, TrainingDomain
from analysis.record.schema import trial_from_stored

pick_step, select = TrainingDomain().pick, TrainingDomain().select


def test_validation_is_the_unweighted_mean_over_training_domains(trial):
    stored = trial("erm", "a", 0, 0, [0.9, 0.7], [0.1, 0.2])
    stored["train_domains"] = ["b", "c"]
    stored["accuracy"]["out"]["c"] = [0.3, 0.6]
    pick = pick_step(trial_from_stored(stored))
    assert (pick.step, pick.val_accuracy, pick.test_accuracy) == (10, pytest.approx(0.65), 0.2)


def test_ties_go_to_the_earliest_step_and_the_latest_trial(trial):
    trials = [
        trial_from_stored(trial("erm", "a", 0, 1, [0.5, 0.8, 0.8], [0.1, 0.2, 0.3])),
        trial_from_stored(trial("erm", "a", 0, 0, [0.8, 0.8, 0.8], [0.4, 0.5, 0.6])),
    ]
    pick = select(trials)
    assert (pick.trial.index, pick.step, pick.test_accuracy) == (1, 10, 0.2)


@pytest.mark.parametrize("status", ["diverged", "failed"])
def test_a_trial_that_broke_is_never_selected(trial, status):
    broken = trial_from_stored(trial("erm", "a", 0, 1, 1.0, 1.0, status))
    assert select([broken]) is None
    assert select([broken, trial_from_stored(trial("erm", "a", 0, 0, 0.1, 0.1))]).trial.index == 0


@pytest.mark.parametrize("seed", range(20))
def test_neither_order_nor_held_out_scores_move_the_choice(trial, seed):
    rng = random.Random(seed)
    vals = [[rng.choice([0.25, 0.5, 0.75]) for _ in range(3)] for _ in range(5)]
    top = max(map(max, vals))
    winner = max(i for i, val in enumerate(vals) if top in val)
    trials = [
        trial_from_stored(trial("erm", "a", 0, i, val, [rng.random() for _ in val]))
        for i, val in enumerate(vals)
    ]
    rng.shuffle(trials)
    pick = select(trials)
    assert (pick.trial.index, pick.step) == (winner, 10 * vals[winner].index(top))


def test_the_oracle_takes_the_last_step_and_the_held_out_validation_split(trial):
    # The fixture's held-out validation accuracy is 1 − val: 0.9, 0.4 and then 0.2, 0.5.
    trials = [
        trial_from_stored(trial("erm", "a", 0, 0, [0.1, 0.6], [0.99, 0.98])),
        trial_from_stored(trial("erm", "a", 0, 1, [0.8, 0.5], [0.97, 0.3])),
    ]
    pick = Oracle().select(trials)
    assert (pick.trial.index, pick.step, pick.val_accuracy, pick.test_accuracy) == (1, 10, 0.5, 0.3)
