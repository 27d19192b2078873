import doctest
import pickle
import random

import numpy as np
import pandas as pd
import pytest
import sklearn
import torch
from sklearn.base import clone
from sklearn.model_selection import LeaveOneGroupOut, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import casn
from casn import CaSNClassifier


@parametrize_with_checks([CaSNClassifier(steps=21, hparams={"lr": 0.02})])
def test_scikit_learn_s_checks(estimator, check):
    check(estimator)


@pytest.fixture(scope="module")
def raw():
    """A frame in which `size` and `make` decide the label, with its labels and domains."""
    rng, n = np.random.default_rng(0), 240
    frame = pd.DataFrame({"id": np.arange(n), "size": rng.normal(size=n)}, rng.permutation(n))
    frame["make"], frame["site"] = rng.choice(["vane", "screw"], n), rng.choice([*"abc"], n)
    failed = frame["size"] + 2 * (frame["make"] == "vane") > 1
    return frame, failed.map({True: "yes", False: "no"}).rename("failed"), frame["site"]


def quick(**changes):
    return CaSNClassifier(**{"steps": 41, "hparams": {"lr": 0.01}} | changes)


def test_the_example_in_its_docstring():
    example = doctest.DocTestParser().get_doctest(CaSNClassifier.__doc__, {"casn": casn}, "", "", 0)
    assert doctest.DocTestRunner(verbose=False).run(example) == (0, 4)


def test_raw_heart_is_cross_validated_by_hospital(shared):
    heart = pd.read_csv(shared / "data/heart.csv")
    x, y, groups = heart.drop(columns=["disease", "hospital"]), heart["disease"], heart["hospital"]
    model = CaSNClassifier(exogeneity="mmd", delta=10, lambda_=0.01, steps=101)
    with sklearn.config_context(enable_metadata_routing=True):
        scores = cross_val_score(
            model, x, y, params={"groups": groups}, cv=LeaveOneGroupOut(), scoring="roc_auc"
        )
    assert len(scores) == 4
    assert scores.mean() > 0.72  # scikit-learn's logistic regression gets 0.80.


def test_ids_and_the_answers_own_columns_are_no_features(raw):
    x, y, groups = raw
    model = quick(delta=7, lambda_=0.02).fit(x.assign(failed=y), y, groups)
    header = model.model_.header
    assert (model.model_.columns, header.train_domains) == (("size", "make"), ["a", "b", "c"])
    assert (header.hparams["delta"], header.hparams["lambda"]) == (7, 0.02)
    assert model.score(x[["make", "size"]], y) > 0.9
    copy = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(copy.predict_proba(x), model.predict_proba(x))


@pytest.mark.filterwarnings("ignore:A column-vector y")
@pytest.mark.parametrize("names", [["size", "site", "failed"], [0, 1, 2]])
@pytest.mark.parametrize("pick", [lambda name: name, lambda name: [name]])
def test_the_answers_are_no_features_however_they_are_picked(raw, names, pick):
    x, y, groups = raw
    frame = pd.concat([x["size"], groups, y], axis=1).set_axis(names, axis=1)
    y, groups = frame[pick(names[2])], frame[pick(names[1])]
    model = CaSNClassifier(algorithm="logistic").fit(frame, y, groups)
    assert model.model_.columns == (str(names[0]),)
    assert 0.6 < model.score(frame, y) < 0.9


@pytest.mark.parametrize(("dtype", "kind"), [("Int64", int), ("boolean", bool)])
def test_nullable_labels_keep_their_type(dtype, kind):
    x, y = np.linspace(-1, 1, 40)[:, None], pd.Series(np.repeat([0, 1], 20), dtype=dtype)
    assert type(CaSNClassifier(algorithm="logistic").fit(x, y).predict(x).tolist()[0]) is kind


def test_a_pipeline_routes_the_groups(blobs):
    data = blobs()
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(StandardScaler(), quick(exogeneity="irm"))
        pipeline.fit(data["x"], data["y"], groups=data["domain"])
    assert pipeline[-1].model_.header.train_domains == ["a", "b", "c"]
    assert pipeline.score(data["x"], data["y"]) > 0.8


@pytest.mark.parametrize("labels", [("10", "9"), (10, 9), (True, False), (2.0, -1.0), ("b", "A")])
def test_labels_come_back_as_given_and_in_the_order_of_the_probabilities(labels):
    x = np.linspace(-1, 1, 40)[:, None]
    model = CaSNClassifier(algorithm="logistic").fit(x, np.repeat(labels, 20))
    assert model.classes_.tolist() == sorted(labels)
    assert model.predict(x[[0, -1]]).tolist() == list(labels)
    assert {*map(type, model.predict(x).tolist())} == {type(labels[0])}
    assert model.classes_[model.predict_proba(x[[0, -1]]).argmax(1)].tolist() == list(labels)


def test_every_row_is_labelled_and_outliers_draw_a_warning(raw):
    x, y, _ = raw
    model = quick().fit(x[["size"]], y)
    with pytest.warns(UserWarning, match="1 row .* size"):
        labels = model.predict(pd.DataFrame({"size": [1e6, np.nan, -2]}))
    assert (labels[0], labels[1] in model.classes_, labels[2]) == ("yes", True, "no")


def test_the_rule_for_choosing_a_class_suits_the_metric():
    rng = np.random.default_rng(0)
    y = rng.random(3000) < 0.05
    x = (rng.normal(size=len(y)) + y)[:, None]
    model = CaSNClassifier(algorithm="logistic", metric="balanced_accuracy").fit(x, y)
    assert model.predict_proba(x)[:, 1].mean() == pytest.approx(0.05, abs=0.02)
    assert model.predict(x)[y].mean() == pytest.approx(0.69, abs=0.1)  # Φ(1/2).


def test_a_series_of_texts():
    texts = pd.Series([f"pump {n} is {['fine', 'poor'][n % 2]} today" for n in range(40)])
    model = CaSNClassifier(algorithm="tfidf").fit(texts, [1, 0] * 20)
    assert model.predict(pd.Series(["poor", "fine"])).tolist() == [0, 1]


def test_the_seed_decides_and_the_process_stays_as_it_was(raw):
    def state():
        settings = torch.get_num_threads(), torch.are_deterministic_algorithms_enabled()
        return pickle.dumps(
            (torch.get_rng_state().numpy(), np.random.get_state(), random.getstate(), settings)
        )

    before, model = state(), quick(steps=3)
    with torch.no_grad():
        found = [
            clone(model).set_params(random_state=seed).fit(*raw).predict_proba(raw[0])
            for seed in (1, 1, 2, None, np.random.RandomState(0))
        ]
    assert state() == before
    assert [np.array_equal(one, found[0]) for one in found] == [True, True, False, False, False]


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"exogeneity": "mmd"}, "groups"),
        ({"exogeneity": "mdd"}, "mmd"),
        ({"algorithm": "tfidf", "hparams": None}, "text_column"),
        ({"algorithm": "erm", "delta": 3}, "delta"),
        ({"lambda_": -1}, "lambda"),
        ({"hparams": {"droput": 0.1}}, "dropout"),
        ({"metric": "roc_auc"}, "auroc"),
        ({"members": 0}, "members"),
        ({"steps": 2.5}, "steps"),
        ({"patience": "soon"}, "patience.*auto"),
        ({"hparams": [0.1]}, "hparams"),
        ({"data": {"copies": "togehter"}}, "together"),
        ({"data": {"ignore_column": "id"}}, "ignore_columns"),
        ({"data": {"ignore_columns": "absent"}}, "absent"),
    ],
)
def test_a_wrong_parameter_is_named(raw, changes, named):
    with pytest.raises(casn.InputError, match=named):
        quick(**changes).fit(*raw[:2])
