import re

import pytest

import casn


@pytest.fixture
def scored(trial):
    """A trial with an accuracy and an AUROC, on a domain where the majority class has 80%."""

    def make(row, domain, accuracy, auroc, seed=0):
        curves = trial(row, domain, seed, 0, 0.5, [auroc])["accuracy"]
        majority = {domain: {"accuracy": 0.8, "auroc": 0.5}}
        others = {"scores": {"auroc": curves}, "majority": majority}
        return trial(row, domain, seed, 0, 0.5, accuracy) | others

    return make


def test_a_figure_at_or_below_the_majority_class_draws_a_warning(write_sweep, scored, cli):
    trials = [
        *(scored("erm", "a", 0.8, 0.6), scored("erm", "b", 0.81, 0.6)),
        *(scored("irm", "a", 0.7, 0.6), scored("irm", "b", 0.9, 0.5)),
        *(scored("majority", "a", 0.8, 0.5), scored("majority", "b", 0.8, 0.5)),
    ]
    folder = write_sweep(trials, {"erm": 1, "irm": 1, "majority": 1})
    results = casn.load_results(folder)
    (warning,) = results.table().attrs["warnings"]
    assert re.search("majority.* a: erm, irm.* 80.0", warning)
    (warning,) = results.table(metric="auroc").attrs["warnings"]
    assert " b: irm" in warning
    for form in ("markdown", "json", "latex", "html", "csv"):
        shown = cli("report", folder, "--format", form)
        assert " a: erm, irm" in shown.out + shown.err


def test_a_domain_that_one_seed_cannot_score_is_left_out_for_all(write_sweep, scored):
    aurocs = {("a", 0): 0.6, ("a", 1): 0.7, ("b", 0): 0.99, ("b", 1): None}
    trials = [scored("erm", domain, 0.9, auroc, seed) for (domain, seed), auroc in aurocs.items()]
    table = casn.load_results(write_sweep(trials, {"erm": 1}, (0, 1))).table(metric="auroc")
    assert table.fillna(-1).loc["erm"].tolist() == pytest.approx([65, -1, 65, 65])


def test_a_metric_that_was_not_recorded_is_refused(write_sweep, two_seeds, cli):
    folder = write_sweep(two_seeds, {"erm": 2}, (0, 1))
    refused = cli("report", folder, "--metric", "f1")
    assert (refused.status, "f1" in refused.err) == (2, True)
    assert cli("report", folder, "--metric", "accuracy").out == cli("report", folder).out
    results = casn.load_results(folder)
    assert results.curves.val_accuracy.tolist()[:3] == [0.5, 0.9, 0.7]
    assert results.curves.val_f1.isna().all()
    with pytest.raises(casn.ResultsError, match="erm/a/seed0"):
        results.predictions()


def test_a_rare_class_decides_how_exact_an_auroc_is(write_sweep, scored, cli):
    counts = {name: {"in": 9900, "out": 2475} for name in "ab"}
    data = {"name": "letters", "domains": ["a", "b"], "classes": ["x", "y"], "counts": counts}
    trials = [scored("erm", domain, 0.9, 0.5) for domain in "ab"]
    folder = write_sweep(trials, {"erm": 1}, data=data | {"rarest": {"a": 0.01, "b": 0.5}})
    assert "(n = " not in cli("report", folder).out
    # 99 examples at 50%: 98 / sqrt(99 + 1.96²).
    assert "±9.7 points on a (n = 9,900)" in cli("report", folder, "--metric=auroc").out
