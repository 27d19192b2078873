"""A metric or a splitter takes one new class, and every command then works with it."""

import json

import numpy as np
import pytest

import casn
from casn.folds import SPLITTERS, Splitter
from casn.metrics import METRICS, Metric


class ErrorRate(Metric):
    name = title = meaning = "error"
    greater_is_better = False

    def __call__(self, answers):
        return float(1 - answers.correct.mean())


@pytest.mark.parametrize(
    "search", [{"trials": 3}, {"trials": 7, "method": "tpe", "early_stopping": True}]
)
def test_a_metric_where_lower_is_better_mirrors_its_opposite(
    small, run_here, cli, tmp_path, monkeypatch, search
):
    monkeypatch.setitem(METRICS, "error", ErrorRate())
    rows, found = {"algorithms": ["erm", "logistic"], "test_domains": ["b", "c"]}, {}
    for metric in ("accuracy", "error"):
        run_here(small(metric=metric, seeds=[0, 1, 2], search=search, **rows), tmp_path / metric)
        (table,) = json.loads(cli("report", tmp_path / metric, "--format=json").out)["tables"]
        results = casn.load_results(tmp_path / metric)
        final = casn.refit(results.folder, tmp_path / f"{metric}.st", overrides=NOT_LOGGED)
        trials = results.trials.drop(columns=["key", "seconds", "val_score", "test_score"])
        found[metric] = trials, results.table(), table["comparison"]["rows"][0], final
    ours, theirs = found["error"], found["accuracy"]
    assert ours[0].equals(theirs[0])
    np.testing.assert_allclose(ours[1], 100 - theirs[1])
    for statistic in ("average", "worst"):
        error, accuracy = ours[2][statistic], theirs[2][statistic]
        assert error["verdict"] == accuracy["verdict"]
        mirrored = [-accuracy[key] for key in ("estimate", "high", "low")]
        assert [error[key] for key in ("estimate", "low", "high")] == pytest.approx(mirrored)
    assert ours[2]["average"]["estimate"] != 0
    assert (ours[3].hparams, ours[3].step) == (theirs[3].hparams, theirs[3].step)


NOT_LOGGED = {"tracking.log_models": False}


def test_the_log_loss_is_shown_as_it_is(small, run_here, cli, tmp_path):
    trials = run_here(small(metric="log_loss", algorithms="erm", search__trials=3), tmp_path)
    curves = [np.mean([t.scores["log_loss"]["out"][d] for d in "ab"], axis=0) for t in trials]
    best, results = casn.best_config(tmp_path), casn.load_results(tmp_path)
    assert best.val_score == pytest.approx(np.min(curves))
    found = results.predictions()
    expected = -np.log([line[f"p:{line.label}"] for _, line in found.iterrows()]).mean()
    assert results.table().loc["erm", "c"] == pytest.approx(expected)
    for command in (["report"], ["report", "--format=html"], ["best"]):
        assert f"{expected:.3f}" in cli(*command, tmp_path).out


def test_a_splitter_chooses_the_training_domains(small, run_here, cli, tmp_path, monkeypatch):
    class Next(Splitter):
        name = "next"

        def train(self, test):
            return (self.pool[(self.pool.index(test[0]) + 1) % len(self.pool)],)

    monkeypatch.setitem(SPLITTERS, "next", Next)
    spec = small(train_on="next", test_domains="all", algorithms="erm", search__trials=1)
    ran = run_here(spec, tmp_path / "sweep")
    assert sorted(one.test_domains + one.train_domains for one in ran) == [
        ("a", "b"), ("b", "c"), ("c", "a"),
    ]  # fmt: skip
    with pytest.raises(casn.InputError, match="train_on"):
        casn.load_spec(spec, {"selection": "leave-one-domain-out"})
    best = casn.best_config(tmp_path / "sweep", test_domain="c")
    cli("best", tmp_path / "sweep", "--test-domain=c", "--spec", tmp_path / "best.yaml")
    assert json.loads(cli("train", tmp_path / "best.yaml").out)["test_score"] == best.test_score
