import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn import metrics

from casn.metrics import score, score_majority


def cases():
    """Small, so that classes are absent or alone, and with few distinct logits, which then tie."""
    rng = np.random.default_rng(0)
    for _ in range(120):
        classes, size = rng.integers(2, 6), rng.integers(1, 30)
        present = rng.choice(classes, rng.integers(1, classes + 1), replace=False)
        logits = rng.normal(size=(size, classes))
        if rng.random() < 0.6:
            logits = logits[rng.integers(min(size, 4), size=size)].round()
        yield logits.astype(np.float32), rng.choice(present, size), rng.integers(3, size=size)


def by_scikit_learn(logits, labels, positive):
    answers, present = logits.argmax(1), np.unique(labels)
    chances = softmax(logits.astype(float), axis=1)
    ranked = [] if len(present) < 2 else [1] if logits.shape[1] == 2 else present
    areas = [metrics.roc_auc_score(labels == one, chances[:, one]) for one in ranked]
    with warnings.catch_warnings(action="ignore"):
        return {
            "accuracy": metrics.accuracy_score(labels, answers),
            "balanced_accuracy": metrics.balanced_accuracy_score(labels, answers),
            "f1": metrics.f1_score(
                labels, answers, labels=[1] if positive else present, average="macro"
            ),
            "log_loss": metrics.log_loss(labels, chances, labels=range(logits.shape[1])),
            "auroc": np.mean(areas) if areas else None,
            "worst_group": min(metrics.recall_score(labels, answers, labels=present, average=None)),
        }


def test_each_metric_equals_scikit_learns():
    seen = set()
    for place, (logits, labels, _) in enumerate(cases()):
        positive = logits.shape[1] == 2 and place % 2 == 0
        expected = by_scikit_learn(logits, labels, positive)
        assert score(logits, labels, None, positive) == pytest.approx(expected, abs=1e-12)
        seen.add((positive, expected["auroc"] is None))
    assert len(seen) == 4


def test_the_worst_group_is_the_lowest_pair_of_class_and_subgroup():
    for logits, labels, subgroups in cases():
        expected = pd.Series(logits.argmax(1) == labels).groupby([labels, subgroups]).mean().min()
        assert score(logits, labels, subgroups, False)["worst_group"] == pytest.approx(expected)


def test_an_answer_that_is_no_number_is_wrong_by_every_metric():
    found = score(np.full((4, 2), np.nan), np.array([0, 0, 1, 1]), None, True)
    assert found.pop("log_loss") > 30
    assert set(found.values()) == {0}


@pytest.mark.parametrize(("positive", "f1"), [(False, (2 * 9 / 19 + 0) / 2), (True, 2 / 11)])
def test_the_majority_of_nine_to_one(positive, f1):
    assert score_majority(np.array([0] * 9 + [1]), None, positive) == pytest.approx(
        {"accuracy": 0.9, "balanced_accuracy": 0.5, "f1": f1, "auroc": 0.5, "worst_group": 0}
        | {"log_loss": -0.9 * np.log(0.9) - 0.1 * np.log(0.1)}
    )
