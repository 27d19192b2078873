"""Averages are worked out here from the weights that a run without averaging had at each step."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from casn.algorithms.erm import ERM
from casn.algorithms.hyperparameters import Hyperparameter
from casn.training.averaging import SWAD, weights_of
from casn.training.evaluation import Evaluator
from casn.training.state import pack, unpack


class Normed(ERM):
    def setup(self):
        self.classifier = nn.Sequential(nn.BatchNorm1d(self.n_features), self.classifier)


def copied(model):
    return {k: v.clone() for k, v in model.state_dict().items() if v.is_floating_point()}


def by_step(trainer):
    saved = []
    list(trainer.train(lambda: saved.append(copied(trainer.algorithm))))
    return [*saved, copied(trainer.algorithm)]


def mean(states):
    return {k: torch.stack([one[k] for one in states]).double().mean(0).float() for k in states[0]}


def swad_stretches(losses):
    """Those that the published rule averages, counted from 0, and whether the average has ended."""
    for start in range(len(losses) - 2):
        if losses[start] == min(losses[start : start + 3]):
            high = [loss > 1.3 * np.mean(losses[start : start + 3]) for loss in losses]
            for end in range(start, len(losses) - 5):
                if all(high[end : end + 6]):
                    return range(start, end), True
            return range(start, len(losses)), False
    return range(len(losses) - 1, len(losses)), False


@pytest.mark.parametrize(("row", "code"), [("casn-base", None), ("erm", Normed)])
def test_sma_is_the_mean_from_its_start_and_is_what_is_measured(make_trainer, row, code):
    settings = {"steps": 151, "eval_every": 50, "code": code, "dropout": 0.1}
    live = make_trainer(row, **settings)
    saved, trainer = by_step(live), make_trainer(row, averaging="sma", **settings)
    for found in trainer.train():
        expected = mean(saved[3 : found.step + 1] or saved[:1])  # 100 · 151 / 5001 is 3.
        torch.testing.assert_close(copied(trainer.algorithm), expected, atol=1e-6, rtol=1e-5)
        live.algorithm.load_state_dict(expected, strict=False)
        by_hand = live.evaluate(found.step)
        assert found.scores["in"]["c"] == pytest.approx(by_hand.scores["in"]["c"], rel=1e-4)
        assert by_hand.metrics == pytest.approx({k: found.metrics[k] for k in by_hand.metrics})
        assert ("bound/m" in by_hand.metrics) == (row == "casn-base")
    torch.testing.assert_close(copied(trainer.algorithm), expected, atol=1e-6, rtol=1e-5)


def test_ema_weighs_the_kth_weights_by_k_times_its_two_successors(make_trainer):
    settings = {"steps": 21, "eval_every": 20}
    saved = by_step(make_trainer("erm", averaging="none", **settings))
    shares = np.array([k * (k + 1) * (k + 2) for k in range(1, len(saved) + 1)])
    found = by_step(make_trainer("erm", averaging="ema", **settings))[-1]
    for key, weights in found.items():
        expected = np.average([one[key].numpy() for one in saved], 0, shares)
        np.testing.assert_allclose(weights, expected, atol=1e-6)


def test_swad_is_the_mean_over_the_valley_of_a_run_that_overfits(make_trainer, table):
    data = table(size=50, width=32)
    data.y[::3] = 0
    settings = {"steps": 121, "eval_every": 4, "lr": 1e-3}
    live = make_trainer("erm", data, **settings)
    saved, losses = by_step(live), []
    for state in saved[4::4]:
        live.algorithm.load_state_dict(state)
        x, y = torch.from_numpy(data.x), torch.from_numpy(data.y)
        each = cross_entropy(live.algorithm.predict(x), y, reduction="none").detach()
        losses.append(np.mean([each[rows].mean() for rows in live.splits.validation.values()]))
    trainer = make_trainer("erm", data, averaging="swad", **settings)
    trained = []
    for found in trainer.train():
        stretches, _ = swad_stretches(losses[: found.step // 4])
        steps = saved[4 * stretches[0] + 1 : 4 * stretches[-1] + 5] if found.step else saved[:1]
        torch.testing.assert_close(copied(trainer.algorithm), mean(steps), atol=1e-6, rtol=1e-5)
        trained.append("train/loss" in found.metrics)
    stretches, ended = swad_stretches(losses)
    assert ended
    assert len(stretches) > 2
    assert (len(trained), sum(trained)) == (31, 1 + stretches.stop + 6)


def test_swad_follows_the_rule_for_any_losses_also_across_snapshots(tmp_path):
    rng, kinds = np.random.default_rng(0), set()
    model = nn.Linear(1, 1, bias=False).double()
    (weight,) = weights_of(model)
    drawn = rng.choice([1.0, 1.25, 2.0, 3.0], (60, 16), p=[0.1, 0.1, 0.3, 0.5]).tolist()
    for losses in [list(range(16, 0, -1)), [0.1] + [3.0] * 15, *drawn]:
        values = [rng.random(rng.integers(1, 4)) for _ in losses]
        swad, resume_at = SWAD(model, 100), rng.integers(16)
        for index, loss in enumerate(losses):
            for value in values[index]:
                weight.fill_(value)
                swad.after_step(1)
            swad.before_evaluation(lambda: loss)  # noqa: B023
            if index == resume_at:
                (tmp_path / "state").write_bytes(pack(swad.state()))
                (swad := SWAD(model, 100)).restore(unpack(tmp_path / "state"))
            stretches, ended = swad_stretches(losses[: index + 1])
            expected = np.concatenate([values[i] for i in stretches]).mean()
            assert (swad.average().weights[0].item(), swad.ended) == (
                pytest.approx(expected),
                ended,
            )
            if ended:
                break
        kinds.add((ended, len(stretches) > 1))
    assert len(kinds) == 4


@pytest.mark.parametrize("averaging", ["sma", "swad"])
def test_an_average_resumes_exactly(make_trainer, check_resumes, monkeypatch, averaging):
    def loss(evaluator, algorithm):  # It starts the valley at once, and ends it after step 9.
        return float(algorithm.classifier[0].num_batches_tracked > 4) + 1

    monkeypatch.setattr(Evaluator, "validation_loss", loss)
    settings = {"steps": 13, "code": Normed, "averaging": averaging, "balance": "examples"}
    check_resumes(lambda: make_trainer("erm", eval_every=1 + (averaging == "sma"), **settings))


@pytest.mark.parametrize(("averaging", "balance"), [("sma", "subgroups"), ("swad", "classes")])
def test_held_out_labels_move_no_weight(make_trainer, table, averaging, balance):
    data = replace(table(), subgroup=np.arange(300) % 2)
    scrambled = replace(data, y=np.r_[data.y[:200], np.zeros(100, int)])
    settings = {"steps": 12, "eval_every": 1, "averaging": averaging, "balance": balance}
    # One after the other, as a new trainer seeds torch's global generator.
    runs = (make_trainer("casn-base", one, **settings) for one in (data, scrambled))
    first, second = ([copied(run.algorithm) for _ in run.train()] for run in runs)
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def test_a_classes_own_hyperparameter_of_such_a_name_stays_its_own(make_trainer):
    class Own(ERM):
        hyperparameters = (
            Hyperparameter(name="balance", default=0.5),
            Hyperparameter(name="averaging", default="sma", options=("sma",)),
        )

    own = make_trainer("erm", code=Own, balance=0.5, averaging="sma")
    torch.testing.assert_close(by_step(own), by_step(make_trainer("erm")), rtol=0, atol=0)
