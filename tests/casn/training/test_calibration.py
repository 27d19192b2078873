"""Expected values come from data whose true probabilities are known."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics

from casn.algorithms.reference import ABSENT
from casn.metrics import METRICS, Answers
from casn.training.calibration import calibrate


def drawn(shares, n=20_000, seed=0):
    """Labels, and their true logits given a Gaussian around each class's own corner."""
    rng = np.random.default_rng(seed)
    y = rng.choice(len(shares), n, p=shares)
    x = np.eye(len(shares))[y] + rng.normal(size=(n, len(shares)))
    return y, x + np.log(shares)


def fitted(logits, y, metric="accuracy"):
    found = calibrate([Answers(logits, y, None, logits.shape[1] == 2)], METRICS[metric])
    return logits * found["scales"][0] + found["biases"][0], np.array(found["offsets"])


@pytest.mark.parametrize("shares", [(0.95, 0.05), (0.7, 0.2, 0.1)])
@pytest.mark.parametrize("sharpness", [0.1, 1, 30])
def test_it_undoes_balance_and_a_wrong_temperature(shares, sharpness):
    y, true = drawn(shares)
    logits, offsets = fitted(sharpness * (true - np.log(shares)), y)
    assert np.abs(softmax(logits, 1) - softmax(true, 1)).mean() < 0.005
    assert not offsets.any()


@pytest.mark.parametrize("shares", [(0.95, 0.05), (0.5, 0.5), (0.85, 0.1, 0.05)])
@pytest.mark.parametrize("metric", ["f1", "balanced_accuracy"])
def test_the_decision_is_as_good_as_with_or_without_balance(shares, metric):
    def score(logits):
        if metric == "balanced_accuracy":
            return metrics.balanced_accuracy_score(y, logits.argmax(1))
        return metrics.f1_score(y, logits.argmax(1), average="macro" if shares[2:] else "binary")

    y, true = drawn(shares)
    logits, offsets = fitted(true - np.log(shares), y, metric)
    assert score(logits + offsets) > max(score(true), score(true - np.log(shares))) - 0.005


def test_a_few_rows_without_a_mistake_do_not_make_it_certain():
    y = np.arange(20) % 2
    logits, _ = fitted(np.eye(2)[y], y)
    assert 0.9 < softmax(logits, 1).max() < 0.99


def test_a_class_that_training_lacked_does_not_flatten_the_others():
    y, true = drawn((0.5, 0.5))
    y[:10] = 2
    logits, _ = fitted(np.c_[true, np.full(len(y), ABSENT)], y)
    assert np.abs(softmax(logits, 1)[:, :2] - softmax(true, 1)).max() < 0.02


def test_a_class_that_only_a_second_run_learns_stays_rare():
    shares = (0.6, 0.398, 0.002)
    y, true = drawn(shares)
    balanced = true - np.log(shares)
    first = np.c_[balanced[:, :2], np.full(len(y), ABSENT)]
    found = calibrate([Answers(first, y, None, False)], METRICS["f1"])
    second = softmax(balanced * found["scales"][0] + found["biases"][0], 1)
    assert second.mean(0) == pytest.approx(shares, rel=0.3)
