"""Expected values are scikit-learn's and LightGBM's own predictions, or hand calculations."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression

import casn
from casn.algorithms.registry import REFERENCES
from casn.data.splits import make_splits
from casn.training import TrainerConfig
from casn.training.fitting import Fitter
from casn.training.state import pack, unpack

ON_FEATURES = [row for row, kind in REFERENCES.items() if not kind.takes_terms]


@pytest.fixture(scope="session")
def make_fitter(hparams):
    def make(row, data, seed=0, **changes):
        changes = {"boosting_rounds": 12} | changes if row == "boosting" else changes
        config = TrainerConfig(
            algorithm=REFERENCES[row],
            hparams=hparams(row, **changes),
            seed=seed,
            steps=12,
            eval_every=5,
        )
        splits = make_splits(data.domain, data.domains, data.domains[:-1], data.domains[-1:], 0)
        return Fitter(data, splits, config, torch.device("cpu"))

    return make


def chances(fitter, x):
    list(fitter.train())
    return fitter.algorithm.predict(torch.from_numpy(x)).double().softmax(1).numpy()


@pytest.mark.parametrize("classes", [2, 4])
def test_logistic_is_scikit_learns_with_the_domains_weighted_equally(make_fitter, table, classes):
    data = table(classes=classes).take(np.arange(60, 300))
    fitter = make_fitter("logistic", data, logistic_c=0.1)
    rows = fitter.pool
    assert list(map(len, fitter.splits.train.values())) == [32, 80]
    weights = np.repeat([56 / 32, 56 / 80], [32, 80])
    usual = data.x[rows].clip(*np.quantile(data.x[rows], [0.01, 0.99], axis=0))
    z = (data.x - usual.mean(0)) / usual.std(0)
    x = z / np.sqrt(1 + (z / 3) ** 2)
    expected = LogisticRegression(C=0.1).fit(x[rows], data.y[rows], weights).predict_proba(x)
    np.testing.assert_allclose(chances(fitter, data.x), expected, atol=1e-3)


def test_logistic_takes_an_embedding_centred_and_of_unit_length(make_fitter, table):
    data = table(width=64)
    data.x[:] = 30 * data.x + 7
    fitter = make_fitter("logistic", data)
    centred = data.x - data.x[fitter.pool].mean(0)
    x = centred / np.sqrt(np.square(centred[fitter.pool]).sum(1).mean())
    expected = LogisticRegression().fit(x[fitter.pool], data.y[fitter.pool]).predict_proba(x)
    np.testing.assert_allclose(chances(fitter, data.x), expected, atol=1e-3)


@pytest.mark.parametrize(("classes", "depth"), [(2, 1), (2, 8), (30, 3)])
def test_the_forest_predicts_as_lightgbm_does(make_fitter, table, classes, depth):
    data = table(classes=classes)
    data.x[:, 0], data.x[:, 1] = data.x[:, 0] > 0, 1e6 + data.x[:, 1]
    fitter = make_fitter("boosting", data, boosting_depth=depth, boosting_min_leaf=2)
    list(fitter.train())
    # Inputs on each threshold and on both sides of it show any error in rounding.
    forest = fitter.algorithm.forest
    splits = forest.threshold.isfinite().nonzero().flatten()[:300]
    x = np.tile(data.x[: len(splits)], (2, 1))
    at = forest.threshold[splits].numpy()
    x[np.arange(len(x)), np.tile(forest.feature[splits], 2)] = np.r_[at, np.nextafter(at, np.inf)]
    x = np.r_[x * (abs(x) > 1e-30), data.x]  # LightGBM reads the tiniest numbers as 0.
    expected = fitter.algorithm.booster.predict(x)
    found = fitter.algorithm.predict(torch.from_numpy(x)).softmax(1).numpy()
    np.testing.assert_allclose(found[:, 1] if classes == 2 else found, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("balance", "share"), [("domains", (0.25 + 0.75) / 2), ("examples", 0.65), ("classes", 0.5)]
)
def test_majority_gives_the_training_rows_weighted_shares(make_fitter, table, balance, share):
    data = table(classes=2).take(np.arange(75, 300))
    small, large = make_fitter("majority", data).splits.train.values()
    data.y[:] = 0
    data.y[small[:5]] = data.y[large[:60]] = 1  # 5 of 20, and 60 of 80.
    found = chances(make_fitter("majority", data, balance=balance), data.x)
    np.testing.assert_allclose(found[:, 1], share, atol=1e-5)
    assert (found.argmax(1) == 1).all()


@pytest.mark.parametrize("row", ON_FEATURES)
@pytest.mark.parametrize("present", [[2], [1, 3], [0, 2, 3]])
def test_a_class_that_training_lacks_is_never_predicted(make_fitter, table, row, present):
    data = table(classes=4)
    data.y[:200] = np.array(present)[data.y[:200] % len(present)]
    found = chances(make_fitter(row, data), data.x)
    assert not np.delete(found, present, 1).any()
    if row != "majority":
        assert (found.argmax(1) == data.y)[:200].mean() > 0.75


@pytest.mark.parametrize("row", ON_FEATURES)
def test_constant_features_give_the_commonest_class(make_fitter, table, row):
    data = table(classes=2)
    data.x[:], data.y[:] = 3, np.arange(300) % 5 > 0
    assert (chances(make_fitter(row, data), data.x).argmax(1) == 1).all()


@pytest.mark.parametrize("row", ON_FEATURES)
def test_only_training_rows_are_learnt_from(make_fitter, table, row):
    data = table()
    fitter = make_fitter(row, data)
    x, y = -data.x, np.zeros_like(data.y)
    x[fitter.pool], y[fitter.pool] = data.x[fitter.pool], data.y[fitter.pool]
    other = make_fitter(row, replace(data, x=x, y=y))
    assert np.array_equal(chances(fitter, data.x), chances(other, data.x))


def test_boosting_follows_its_seed_and_not_its_threads(make_fitter, table):
    data, threads = table(), torch.get_num_threads()
    first = chances(make_fitter("boosting", data), data.x)
    assert not np.array_equal(first, chances(make_fitter("boosting", data, seed=1), data.x))
    torch.set_num_threads(2)
    try:
        fitter = make_fitter("boosting", data, boosting_rounds=1)
        second = chances(fitter, data.x)
    finally:
        torch.set_num_threads(threads)
    assert fitter.algorithm.booster.params["num_threads"] == 2
    assert np.array_equal(second, chances(make_fitter("boosting", data, boosting_rounds=1), data.x))


def test_boosting_spreads_its_rounds_over_the_steps_and_resumes(make_fitter, table, tmp_path):
    whole, saved, rounds = make_fitter("boosting", table(), boosting_rounds=24), [], {}
    expected = []
    for evaluation in whole.train(lambda: saved.append(pack(whole.state()))):
        rounds[evaluation.step] = len(whole.algorithm.forest.roots)
        expected.append(evaluation)
    assert rounds == {5: 12, 10: 22, 11: 24}
    (tmp_path / "state").write_bytes(saved[1])
    resumed = make_fitter("boosting", table(), boosting_rounds=24)
    resumed.restore(unpack(tmp_path / "state"))
    for found, one in zip(resumed.train(), expected[2:], strict=True):
        assert found == one
        assert found.logits["test"]["c"].equal(one.logits["test"]["c"])


@pytest.mark.parametrize("row", ON_FEATURES)
def test_a_checkpoint_gives_the_same_logits(make_fitter, table, row, tmp_path):
    data = table()
    fitter = make_fitter(row, data)
    list(fitter.train())
    (tmp_path / "model").write_bytes(fitter.checkpoint(11).to_bytes())
    x = torch.from_numpy(data.x)
    assert casn.load_model(tmp_path / "model")(x).equal(fitter.algorithm.predict(x))
