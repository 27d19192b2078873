"""What a sweep does on features when its spec leaves the choice to us."""

import json

import numpy as np
import pytest
import torch

import casn
from analysis.record.reader import read_record

LONG = {"train.steps": 401, "train.eval_every": 10, "search.trials": 1, "test_domains": ["c"]}


class Watched(casn.Algorithm):
    """It learns as ERM does, and has one more hyperparameter."""

    hyperparameters = (casn.Hyperparameter(name="own", default=1.0, search=casn.Range(1, 2)),)

    def update(self, x, y, step):
        loss = torch.nn.functional.cross_entropy(self.predict(x).mT, y)
        self.descend(loss)
        return {"loss": loss}


@pytest.fixture
def sweep(table_file, run_here, tmp_path):
    def run(changes, name="sweep", dataset=table_file):
        settings = {"dataset": dataset, "algorithms": ["erm"], "seeds": [0]}
        return run_here(casn.load_spec(settings, LONG | changes), tmp_path / name)

    return run


def validation(trial, metric):
    return np.mean([trial.scores[metric]["out"][name] for name in trial.train_domains], axis=0)


def due_end(trial, patience, onset=0):
    """The step at which the manual says that the trial ends."""
    scores = np.array([validation(trial, "accuracy"), -validation(trial, "log_loss")]).T
    best, last_gain = np.full(2, -np.inf), onset
    aurocs = validation(trial, "auroc")
    for step, now, auroc in zip(trial.steps[1:], scores[1:], aurocs[1:], strict=True):
        if (gains := now > best + 0.003).any():
            best[gains], last_gain = now[gains], max(step, onset)
        if patience == "auto":
            if step >= max(100, 2 * last_gain) and auroc > 0.6:
                return step
        elif step == last_gain + 10 * patience:
            return step
    return trial.steps[-1]


@pytest.mark.parametrize("patience", [3, "auto"])
def test_patience_ends_each_row_by_one_rule_and_only_cuts_its_curves(sweep, patience):
    rows = {"algorithms": ["erm", "casn-irm", "boosting"], "space.irm_anneal": 150}
    rows |= {"space.boosting_lr": 0.5}
    whole = sweep(rows | {"train.patience": "none"}, "whole")
    cut = sweep(rows | ({} if patience == "auto" else {"train.patience": patience}))
    for long, short in zip(whole, cut, strict=True):
        end = due_end(long, patience, 150 * (long.row == "casn-irm"))
        assert (long.steps[-1], short.steps[-1], short.status) == (400, end, "finished")
        assert end < 400
        curve = validation(short, "accuracy")
        assert curve.tolist() == validation(long, "accuracy")[: len(curve)].tolist()


def test_a_model_that_still_guesses_is_given_time_to_find_the_pattern(sweep, tmp_path):
    """The label is the parity of three signs among 16 numbers, so no two of them say anything."""
    x = np.random.default_rng(0).normal(size=(2000, 16))
    domain, table = np.resize(list("abcd"), 2000), tmp_path / "parity.npz"
    np.savez(table, x=x, y=(x[:, :3] > 0).sum(1) % 2, domain=domain)
    (trial,) = sweep({"train.steps": 1001, "train.eval_every": 50}, dataset=table)
    accuracy = dict(zip(trial.steps, validation(trial, "accuracy"), strict=True))
    assert accuracy[100] < 0.56
    assert max(accuracy.values()) > 0.7


def test_a_trial_ends_early_where_no_domain_has_an_auroc(sweep, tmp_path):
    y = np.arange(800) % 2
    x = np.random.default_rng(0).normal(size=(800, 3)) + 9 * y[:, None]
    np.savez(table := tmp_path / "apart.npz", x=x, y=y, domain=np.resize(list("abcd"), 800))
    (trial,) = sweep({}, dataset=table)
    assert trial.steps[-1] < 400


@pytest.mark.parametrize(("given", "read"), [("Auto", "auto"), ("NONE", None), ("4", 4), (4.0, 4)])
def test_patience_is_a_count_or_a_word(table_file, given, read):
    found = casn.load_spec({"dataset": table_file}, {"train.patience": given}).train.patience
    assert (found, type(found)) == (read, type(read))


@pytest.mark.parametrize("given", [0, -1, 2.5, True, "soon", [3], float("inf"), float("nan")])
def test_any_other_patience_is_refused_with_the_choices(table_file, given):
    with pytest.raises(casn.InputError, match=r"train\.patience.*auto.*none"):
        casn.load_spec({"dataset": table_file}, {"train.patience": given})


@pytest.mark.parametrize("rule", ["oracle", "leave-one-domain-out"])
def test_patience_is_off_under_a_rule_that_needs_whole_runs(sweep, rule):
    ran = sweep({"selection": rule, "train.patience": 1, "train.steps": 101})
    assert {trial.steps[-1] for trial in ran} == {100}


def test_the_oracle_reads_a_patient_sweep_at_each_trials_last_step(sweep, output_of, tmp_path):
    (trial,) = sweep({})
    printed = output_of("report", tmp_path / "sweep", "--selection=oracle", "--format=json")
    (table,) = json.loads(printed)["tables"]
    last = 100 * trial.scores["accuracy"]["in"]["c"][-1]
    assert table["rows"][0]["average"]["mean"] == pytest.approx(last)
    assert "last step" in str(table["notes"])


def test_scrambled_held_out_labels_change_no_trial_step_or_winner(sweep, blobs, tmp_path):
    table, found = blobs(), []
    for name in ("true", "scrambled"):
        np.savez(file := tmp_path / f"{name}.npz", **table)
        rows = ["erm", "casn", "logistic", "boosting"]
        ran = sweep({"algorithms": rows, "search.trials": 2, "train.steps": 201}, name, file)
        trials = casn.load_results(tmp_path / name).trials
        curves = [(one.hparams, one.steps, validation(one, "log_loss").tolist()) for one in ran]
        found.append((curves, trials[["step", "selected"]].to_dict(), trials.test_accuracy.mean()))
        held_out = table["domain"] == "c"
        table["y"][held_out] = np.random.default_rng(0).permutation(table["y"][held_out])
    assert found[0][:2] == found[1][:2]
    assert found[0][2] > 0.7 > 0.5 > found[1][2]


def test_a_trained_model_wins_although_step_0_validates_as_well(sweep, tmp_path):
    (trial,) = sweep({"space.lr": 1e-12})
    assert len(set(validation(trial, "accuracy"))) == 1
    assert casn.best_config(tmp_path / "sweep", test_domain="c").step == 10


def test_rows_share_their_draws_their_first_weights_and_their_batches(sweep):
    rows = ["erm", f"{__file__}:Watched", "casn-mmd", "casn-no-m", "coral"]
    ran = sweep({"algorithms": rows, "search.trials": 3, "train.steps": 21})
    for index in range(3):
        trials = {one.row: one for one in ran if one.index == index}
        common = [[one.hparams[key] for key in trials["erm"].hparams] for one in trials.values()]
        assert common == common[:1] * 5
        assert trials["casn-mmd"].hparams["lambda"] == trials["casn-no-m"].hparams["lambda"]
        assert trials["watched"].metrics["train/loss"] == pytest.approx(
            trials["erm"].metrics["train/loss"], rel=1e-3
        )
        # Before any update, CaSN differs by its slight noise alone.
        first = trials["erm"].metrics["train/loss"][0]
        assert trials["casn-mmd"].metrics["train/sf"][0] == pytest.approx(first, abs=0.005)
    assert len({one.hparams["lr"] for one in ran}) == 3


WITHIN = {"algorithms": ["erm", "logistic"], "train.steps": 11}


def half_width(folder):
    line = casn.load_results(folder).verdicts().iloc[0]
    return (line.high - line.low) / 2


def test_within_adds_seeds_until_the_interval_is_narrow_enough(sweep, tmp_path):
    assert len(sweep(WITHIN | {"seeds": {"within": 50}})) == 2 * 5
    aim = 0.7 * half_width(tmp_path / "sweep")
    more = sweep(WITHIN | {"seeds": {"within": aim, "at_most": 40}})
    seeds = read_record(tmp_path / "sweep").manifest.plan.seeds
    assert sorted(one.seed for one in more) == sorted(2 * seeds[5:]) != []
    assert half_width(tmp_path / "sweep") <= aim
    assert sweep(WITHIN | {"seeds": {"within": aim, "at_most": 40}}) == []


def test_within_stops_at_its_limit_however_it_is_interrupted(
    table_file, run_here, outcomes, tmp_path
):
    seeds = {"seeds": {"within": 0.01, "at_most": 12}}
    spec = casn.load_spec({"dataset": table_file}, LONG | WITHIN | seeds)
    assert {one.seed for one in run_here(spec, tmp_path / "whole")} == set(range(12))
    while run_here(spec, tmp_path / "cut", stop_after=7):
        pass
    assert outcomes(tmp_path / "cut") == outcomes(tmp_path / "whole")
