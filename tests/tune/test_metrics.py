"""The spec's metric, from the trainer to the tables."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import casn

METRICS = ["accuracy", "balanced_accuracy", "f1", "auroc", "worst_group"]
OTHER_ROWS = [
    "majority",
    "logistic",
    {"name": "trees", "algorithm": "boosting", "space": {"boosting_rounds": 6}},
    {"name": "wide", "algorithm": "casn-base", "space": {"delta": [3, 10], "averaging": "sma"}},
]


@pytest.fixture(scope="module")
def rare(blobs):
    """One example in seven is ill, and nobody in the domain d."""
    data = blobs(domains=tuple("abcd"), size=140, classes=7)
    ill = (data["y"] == 0) & (data["domain"] != "d")
    return data | {"y": np.where(ill, "ill", "well")}


@pytest.fixture(scope="module")
def swept(rare, small, run_here, tmp_path_factory):
    home = tmp_path_factory.mktemp("metrics")
    np.savez(home / "rare.npz", **rare)
    spec = small(dataset=home / "rare.npz", metric="auroc", test_domains=["b", "c", "d"])
    run_here(spec, home / "sweep")
    return home / "sweep"


def test_the_table_has_scikit_learns_scores_of_the_kept_predictions(swept, rare):
    results = casn.load_results(swept)
    for row, domain in (("erm", "b"), ("casn-irm", "c")):
        found = results.predictions(algorithm=row, test_domain=domain, seed=0)
        assert len(found) == 112
        assert found.label.tolist() == rare["y"][found.row - 1].tolist()
        assert set(rare["domain"][found.row - 1]) == {domain}
        pair = found.label, found.predicted
        for metric, expected in {
            None: metrics.roc_auc_score(found.label == "ill", found["p:ill"]),
            "accuracy": metrics.accuracy_score(*pair),
            "balanced_accuracy": metrics.balanced_accuracy_score(*pair),
            "f1": metrics.f1_score(*pair, average="macro"),
            "worst_group": metrics.recall_score(*pair, average=None).min(),
        }.items():
            assert results.table(metric=metric).loc[row, domain] == pytest.approx(100 * expected)


def test_the_kept_predictions_are_those_of_the_winners_checkpoint(swept, rare):
    found = casn.load_results(swept).predictions(algorithm="erm", test_domain="b")
    model = casn.load_model(casn.best_config(swept, algorithm="erm", test_domain="b").checkpoint)
    again = model.probabilities(rare["x"][found.row - 1])
    np.testing.assert_allclose(found["p:ill"], again["ill"], atol=1e-6)
    assert len(list((swept / "predictions").iterdir())) == 6


def test_a_domain_of_one_class_is_missing_and_counts_as_nothing(swept, cli):
    table = casn.load_results(swept).table()
    assert table.d.isna().all()
    np.testing.assert_allclose(table.average, (table.b + table.c) / 2)
    np.testing.assert_allclose(table.worst, table[["b", "c"]].min(axis=1))
    assert "AUROC on d" in cli("report", swept).out
    assert casn.load_results(swept).table(metric="accuracy").notna().all(axis=None)


def test_the_winner_has_the_best_validation_score_of_all_curves(swept, cli):
    results = casn.load_results(swept)
    curves = results.curves.query("algorithm == 'casn-irm' and test_domain == 'b'")
    assert curves.step.tolist() == [0, 5, 10] * 2
    assert curves["bound/m"].between(0, 1).all()
    (winner,) = curves[curves.selected].itertuples()
    assert winner.val_auroc == curves.val_auroc.max()
    arguments = "best", swept, "--algorithm", "casn-irm", "--test-domain", "b", "--json"
    (best,) = json.loads(cli(*arguments).out)
    assert (best["metric"], best["val_score"]) == ("auroc", winner.val_auroc)
    assert (best["test_score"], best["test_accuracy"]) == (winner.test_auroc, winner.test_accuracy)
    assert winner.test_auroc in results.trials.query("selected").test_score.tolist()


def test_each_format_names_the_metric(swept, cli):
    def report(form):
        return cli("report", swept, "--metric", "Balanced-Accuracy", "--format", form).out

    assert set(pd.read_csv(io.StringIO(report("csv"))).metric) == {"balanced_accuracy"}
    (table,) = json.loads(report("json"))["tables"]
    assert (table["metric"], table["chosen_by"]) == ("balanced_accuracy", "auroc")
    for form in ("markdown", "latex", "html"):
        text = report(form)
        assert ("Balanced accuracy" in text, "AUROC" in text) == (True, True)
    refused = cli("report", swept, "--metric", "auc")
    assert (refused.status, "auroc" in refused.err) == (2, True)


@pytest.mark.parametrize(
    ("metric", "rows"), [*((metric, ["erm"]) for metric in METRICS), ("auroc", OTHER_ROWS)]
)
def test_scrambled_held_out_labels_change_no_choice(metric, rows, rare, small, run_here, tmp_path):
    def choices(name, y):
        np.savez(tmp_path / f"{name}.npz", **rare | {"y": y})
        search = {"method": "tpe", "trials": 10, "early_stopping": True}
        spec = small(
            dataset=tmp_path / f"{name}.npz", metric=metric, algorithms=rows, search=search
        )
        run_here(spec, tmp_path / name)
        trials = casn.load_results(tmp_path / name).trials
        assert trials.selected.sum() == len(rows)
        return trials.drop(columns=["seconds", "key", *trials.filter(like="test_")]), trials

    held_out = rare["domain"] == "c"
    flipped = np.where(held_out, np.where(rare["y"] == "ill", "well", "ill"), rare["y"])
    flipped[held_out] = np.random.default_rng(0).permutation(flipped[held_out])
    (before, scores), (after, other_scores) = choices("true", rare["y"]), choices("mixed", flipped)
    pd.testing.assert_frame_equal(before, after)
    assert not scores.test_score.equals(other_scores.test_score)
