import math
import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.distributions import Normal, kl_divergence
from torch.testing import assert_close

from casn.algorithms.registry import NETWORKS
from casn.training.evaluation import DivergedError

BOUND_TERMS = ["sf", "nc", "m", "risk", "upper", "kl_c", "kl_cbar", "pac_sf", "pac_m"]


def finish(trainer):
    """A run's evaluations and its final state."""
    return list(trainer.train()), trainer.algorithm.state_dict()


def same_state(first, second):
    return all(torch.equal(first[name], second[name]) for name in first)


def rows_of(data, split, domains, seed=0):
    splits = data.splits(domains, (), seed)
    return np.concatenate(list((splits.train if split == "in" else splits.validation).values()))


def accuracies(evaluation):
    return {
        split: {domain: scores["accuracy"] for domain, scores in domains.items()}
        for split, domains in evaluation.scores.items()
    }


def seen_by_selection(evaluation):
    metrics = {k: v for k, v in evaluation.metrics.items() if not k.startswith("test/")}
    return evaluation.step, metrics, [accuracies(evaluation)["out"][domain] for domain in "ab"]


@pytest.mark.parametrize("classes", [2, 12])
@pytest.mark.parametrize("row", NETWORKS)
def test_every_row_learns_any_number_of_classes(make_trainer, table, row, classes):
    data = table(classes=classes, width=32)
    first, last = make_trainer(row, data, steps=40, lr=3e-3, batch_size=16).train()
    assert accuracies(last)["in"]["c"] > 0.85
    assert last.metrics["train/loss"] < first.metrics["train/loss"]


@pytest.mark.parametrize("row", NETWORKS)
def test_a_seed_fixes_the_result_whatever_ran_before(make_trainer, row):
    evaluations, state = finish(make_trainer(row, seed=3, dropout=0.5))
    _, other_state = finish(make_trainer(row, seed=4, dropout=0.5))
    next(make_trainer("casn-mmd", seed=5).train())  # A run that is stopped early.
    for reseed in (torch.manual_seed, np.random.seed, random.seed):
        reseed(99)
    again, state_again = finish(make_trainer(row, seed=3, dropout=0.5))
    assert again == evaluations
    assert same_state(state_again, state)
    assert not same_state(other_state, state)


def test_the_seed_sets_the_first_weights_and_the_order_of_batches(make_trainer):
    def places_drawn(trainer):
        pool = trainer.loader.x[trainer.splits.train["a"]]
        return torch.cdist(next(trainer.batches())[0][0], pool).argmin(1).tolist()

    first, second = make_trainer("erm", seed=0), make_trainer("erm", seed=1)
    assert not torch.equal(first.algorithm.classifier.weight, second.algorithm.classifier.weight)
    assert places_drawn(first) != places_drawn(second)


@pytest.mark.parametrize("row", ["erm", "casn-base"])
def test_evaluating_more_often_changes_nothing(make_trainer, row):
    rarely, state = finish(make_trainer(row, dropout=0.5, eval_every=300))
    often, state_often = finish(make_trainer(row, dropout=0.5, eval_every=2))
    assert same_state(state_often, state)
    assert accuracies(often[-1]) == accuracies(rarely[-1])
    assert often[-1].metrics.get("bound/m") == rarely[-1].metrics.get("bound/m")


@pytest.mark.parametrize("change", ["labels", "features", "overflow", "size"])
@pytest.mark.parametrize("row", ["erm", "casn-mmd"])
def test_the_held_out_domain_changes_neither_training_nor_validation(
    make_trainer, table, row, change
):
    data = table()
    if change == "labels":
        data.y[200:] = (data.y[200:] + 1) % 3
    elif change == "features":
        data.x[200:] = 50 - 20 * data.x[200:]
    elif change == "overflow":
        data.x[200:] = np.finfo(np.float32).max
    else:
        data = replace(data, x=data.x[:230], y=data.y[:230], domain=data.domain[:230])

    expected, expected_state = finish(make_trainer(row, table(), eval_every=4, dropout=0.1))
    evaluations, state = finish(make_trainer(row, data, eval_every=4, dropout=0.1))
    assert same_state(state, expected_state)
    assert list(map(seen_by_selection, evaluations)) == list(map(seen_by_selection, expected))
    assert accuracies(evaluations[-1])["in"] != accuracies(expected[-1])["in"]


def test_an_output_that_is_not_finite_counts_as_wrong(make_trainer, table):
    data = table()
    data.x[200:], data.y[200:] = np.nan, 0  # The argmax of NaNs is 0.
    (evaluation,) = make_trainer("erm", data, steps=1).train()
    assert accuracies(evaluation)["in"]["c"] == accuracies(evaluation)["out"]["c"] == 0


def test_standardisation_uses_the_training_domains_in_splits_alone(make_trainer, table):
    data = table()
    x = data.x[rows_of(data, "in", "ab", seed=2)]
    x = x.clip(*np.quantile(x, [0.01, 0.99], axis=0).astype(x.dtype))
    standardise = make_trainer("erm", data, seed=2).algorithm.standardise
    assert_close(standardise.mean.numpy(), x.mean(0))
    assert_close(standardise.std.numpy(), x.std(0))


@pytest.mark.parametrize("row", ["erm", "casn-base"])
def test_the_features_units_do_not_matter(make_trainer, table, row):
    data = table()
    scaled = replace(data, x=data.x * 2 ** np.arange(8, dtype=np.float32))  # Without rounding.
    assert list(make_trainer(row, scaled).train()) == list(make_trainer(row, data).train())


def test_each_batch_comes_from_one_training_domains_in_split(make_trainer, table):
    data = table(domains=("a", "b", "c", "d"), size=20)
    data.domain[:5] = 3  # Domains of unequal size, one of them not contiguous.
    data.x[:, 0] = np.arange(80)
    x, y = next(make_trainer("erm", data, train="ad", test="b", batch_size=500).batches())
    assert x.shape == (2, 500, 8)
    drawn = x[..., 0].long().numpy()
    assert [set(rows) for rows in drawn] == [set(rows_of(data, "in", name)) for name in "ad"]
    assert np.array_equal(y, data.y[drawn])


@pytest.mark.parametrize(
    ("steps", "every", "expected"),
    [(1, 300, [0]), (7, 3, [0, 3, 6]), (6, 3, [0, 3, 5]), (3, 1, [0, 1, 2]), (5, 300, [0, 4])],
)
def test_evaluations_follow_the_protocol(make_trainer, monkeypatch, steps, every, expected):
    trainer = make_trainer("erm", steps=steps, eval_every=every)
    updates = []

    def update(x, y, step):
        updates.append(step)
        return {"loss": torch.tensor(float(step))}

    monkeypatch.setattr(trainer.algorithm, "update", update)
    seen = [(e.step, len(updates), e.metrics["train/loss"]) for e in trainer.train()]
    assert updates == list(range(steps))
    # The loss is the mean since the last evaluation: here, that of those steps' numbers.
    previous = [-1, *expected[:-1]]
    assert seen == [(s, s + 1, (p + 1 + s) / 2) for p, s in zip(previous, expected, strict=True)]


@pytest.mark.parametrize("row", ["erm", "casn-base"])
def test_accuracies_are_those_of_the_model_at_that_moment(make_trainer, table, row):
    data = table(domains=("a", "b", "c", "d"))
    trainer = make_trainer(row, data, train="bd", test="ac", dropout=0.5)
    trainer.loader.evaluation_size = 7
    evaluation = next(trainer.train())
    assert trainer.algorithm.training
    right = trainer.algorithm.eval().predict(torch.tensor(data.x)).argmax(1).numpy() == data.y
    assert accuracies(evaluation) == {
        split: {domain: right[rows_of(data, split, domain)].mean() for domain in domains}
        for split, domains in [("in", "ac"), ("out", "abcd")]
    }


def test_the_names_of_the_metrics(make_trainer):
    (erm,) = make_trainer("erm", steps=1).train()
    (casn,) = make_trainer("casn-mmd", steps=1).train()
    assert erm.metrics.keys() == {"train/loss"}
    assert casn.metrics.keys() == {
        *(f"train/{name}" for name in ["loss", "sf", "m", "kl_c", "kl_cbar", "mmd"]),
        *(f"{prefix}/{name}" for prefix in ["bound", "test/bound"] for name in BOUND_TERMS),
    }


@pytest.mark.parametrize("variance", ["fixed", "learned"])
@pytest.mark.parametrize(
    ("prefix", "split", "domains"), [("bound", "out", "ab"), ("test/bound", "in", "c")]
)
def test_logged_divergences_and_sample_size_terms(
    make_trainer, table, variance, prefix, split, domains
):
    data = table()
    trainer = make_trainer("casn-base", data, variance=variance, lr=0.01)
    *_, last = trainer.train()
    logged = {name: last.metrics[f"{prefix}/{name}"] for name in BOUND_TERMS}

    mean, log_variance = trainer.algorithm._encode(trainer.loader.x[rows_of(data, split, domains)])
    std = 0.001**0.5 if variance == "fixed" else log_variance.exp().sqrt()
    kl = kl_divergence(Normal(mean, std), Normal(0, 1)).sum(1).mean().item()
    assert logged["kl_c"] == pytest.approx(kl, rel=1e-6)
    sample = math.log(160 / 0.05) / (2 * 159)  # Two in splits of 80.
    assert logged["pac_sf"] - logged["kl_c"] == pytest.approx(sample)
    assert logged["pac_m"] - logged["kl_c"] - logged["kl_cbar"] == pytest.approx(sample)


@pytest.mark.parametrize("classes", [2, 7])
@pytest.mark.parametrize("delta", [0.3, 3.0])
def test_the_risk_is_bounded_in_every_evaluation(make_trainer, table, classes, delta):
    trainer = make_trainer("casn-base", table(classes=classes), delta=delta, eval_every=3)
    for evaluation in trainer.train():
        for prefix in ("bound", "test/bound"):
            sf, nc, m, risk, upper = (evaluation.metrics[f"{prefix}/{n}"] for n in BOUND_TERMS[:5])
            assert (risk, upper) == pytest.approx((sf + nc, m + 2 * sf))
            assert 0 < risk <= upper + 1e-12


@pytest.mark.parametrize("row", NETWORKS)
def test_a_huge_learning_rate_diverges(make_trainer, row):
    with pytest.raises(DivergedError, match=r"not finite by step \d"):
        list(make_trainer(row, lr=1e30).train())


def test_one_infinite_loss_between_evaluations_is_divergence(make_trainer, monkeypatch):
    trainer = make_trainer("erm", eval_every=4)
    losses = torch.ones(10).index_fill(0, torch.tensor(5), math.inf)
    monkeypatch.setattr(trainer.algorithm, "update", lambda x, y, step: {"loss": losses[step]})
    with pytest.raises(DivergedError, match="by step 8"):
        list(trainer.train())


def test_one_validation_output_that_is_not_finite_is_divergence(make_trainer, table):
    data = table()
    data.x[rows_of(data, "out", "a")[0]] = np.nan
    with pytest.raises(DivergedError, match="by step 0"):
        list(make_trainer("erm", data).train())


def test_a_stopped_run_leaves_the_processes_arithmetic_as_it_was(make_trainer):
    run = make_trainer("erm").train()
    next(run)
    run.close()
    assert (torch.tensor(1e-37) / 1000).item() > 0


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize("row", NETWORKS)
def test_every_row_learns_on_cuda(make_trainer, table, hparams, row):
    early = {name: 5 for name in ("ascent_every", "irm_anneal") if name in hparams(row)}
    trainer = make_trainer(row, table(width=32), device="cuda", steps=40, lr=3e-3, **early)
    *_, last = trainer.train()
    assert all(parameter.is_cuda for parameter in trainer.algorithm.parameters())
    assert accuracies(last)["in"]["c"] > 0.9


def test_other_draws_during_a_run_do_not_change_it(make_trainer):
    expected = list(make_trainer("casn-base", eval_every=3).train())
    evaluations = []
    for evaluation in make_trainer("casn-base", eval_every=3).train():
        evaluations.append(evaluation)
        torch.rand(1)  # As load_model does when it builds a network.
    assert evaluations == expected
