from dataclasses import replace

import numpy as np
import pytest

from casn.algorithms.registry import NETWORKS
from casn.data.dataset import FeatureTable
from casn.training.balance import BatchSampler, example_weights

EIGHT = FeatureTable(
    name="eight",
    domains=("a", "b"),
    classes=("0", "1"),
    x=np.zeros((8, 1), np.float32),
    domain=np.array([0, 0, 0, 0, 0, 0, 1, 1]),
    y=np.array([0, 0, 0, 0, 1, 1, 1, 1]),
    subgroup=np.array([0, 0, 0, 1, 0, 0, 0, 1]),
)
SHARES = {
    "domains": [1 / 12] * 6 + [1 / 4] * 2,
    "examples": [1 / 8] * 8,
    "classes": [1 / 16] * 4 + [1 / 8] * 2 + [1 / 4] * 2,
    "subgroups": [1 / 18] * 3 + [1 / 6] + [1 / 12] * 2 + [1 / 4] * 2,
}
TRAIN = {"a": np.arange(6), "b": np.arange(6, 8)}


@pytest.mark.parametrize("per_step", [None, 1])
@pytest.mark.parametrize("balance", SHARES)
def test_weights_and_batches_give_each_example_its_share(balance, per_step):
    weights = example_weights(EIGHT, TRAIN, balance)
    np.testing.assert_allclose(weights / weights.sum(), SHARES[balance])
    sampler, drawn = BatchSampler(EIGHT, TRAIN, balance, per_step, 0), []
    for _ in range(2000):
        domains, rows = sampler.draw(16)
        assert not (EIGHT.domain[rows].T - ([0, 1] if domains is None else domains)).any()
        drawn.append(rows)
    np.testing.assert_allclose(np.bincount(np.ravel(drawn)) / np.size(drawn), SHARES[balance], 0.1)


@pytest.mark.parametrize("row", NETWORKS)
def test_every_row_trains_when_a_domain_has_several_batches(make_trainer, table, row):
    data = table().take(np.arange(90, 300))
    trainer = make_trainer(row, data, steps=4, balance="examples", averaging="swad")
    assert [1, 1] in [trainer.algorithm.drawn_domains.tolist() for _ in trainer.train()]


def test_subgroups_raise_the_worst_group_under_a_spurious_attribute(make_trainer):
    rng, size = np.random.default_rng(0), 4500
    y = rng.integers(2, size=size)
    place = y ^ (rng.random(size) < 0.04)
    x = np.c_[2 * y + rng.normal(size=size), place].astype(np.float32)
    data = replace(
        EIGHT, domains=tuple("abc"), x=x, y=y, subgroup=place, domain=np.arange(size) % 3
    )

    def worst_group(balance):
        *_, last = make_trainer("erm", data, steps=100, batch_size=64, balance=balance).train()
        return last.scores["in"]["c"]["worst_group"]

    assert worst_group("subgroups") > max(map(worst_group, ["domains", "classes"])) + 0.2


def test_groupdro_favours_the_worst_domain_and_not_the_largest(make_trainer, table):
    data = table().take(np.arange(75, 300))  # Domain a is a quarter of b's size.
    data.y[:25] = np.random.default_rng(0).integers(3, size=25)
    trainer = make_trainer("groupdro", data, steps=30, balance="examples")
    list(trainer.train())
    assert trainer.algorithm.log_weights.argmax() == 0


@pytest.mark.parametrize("balance", ["examples", "classes"])
def test_balanced_batches_resume_exactly(make_trainer, check_resumes, table, balance):
    data = table().take(np.arange(75, 300))
    check_resumes(lambda: make_trainer("groupdro", data, steps=4, balance=balance))


@pytest.mark.parametrize(("one_in", "meant"), [(4, "domains"), (5, "classes")])
@pytest.mark.parametrize("held_out", [0, 1])
def test_auto_goes_by_the_training_rows_alone(table, one_in, meant, held_out):
    data, train = table(classes=2), {"a": np.arange(100), "b": np.arange(100, 200)}
    data.y[:200], data.y[200:] = np.arange(200) % one_in == 0, held_out
    for made in example_weights, lambda *given: BatchSampler(*given, None, 0).draw(8)[1]:
        np.testing.assert_array_equal(made(data, train, "auto"), made(data, train, meant))
