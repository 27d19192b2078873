import statistics

from analysis.record.rules import TrainingDomain
from analysis.record.schema import Trial
from tune.search.samplers import grid_configs, random_config, tpe_config
from tune.search.space import resolve_rows

RULE = TrainingDomain()


def scored(index, hparams, score):
    return Trial(
        key=str(index),
        row="casn-irm",
        train_domains=("a",),
        test_domains=("c",),
        seed=0,
        index=index,
        hparams=hparams,
        steps=[0],
        selection="training-domain",
        metric="accuracy",
        tie_tolerance=0,
        scores={"accuracy": {"out": {"a": [score]}, "in": {"c": [1 - score]}}},
    )


def test_the_first_trial_is_the_default_configuration(small):
    row = resolve_rows(small(space={}, train={"steps": 5001}))["casn-irm"]
    assert random_config(row, 5, 0) == {
        "exogeneity": "irm", "lr": 3e-3, "batch_size": 32, "weight_decay": 1e-4, "dropout": 0.3,
        "lambda": 0.01, "delta": 5, "variance": "fixed", "constraint": "exact",
        "adversary": "periodic", "ascent_every": 500, "ascent_lr": 1e-5,
        "irm_weight": 0.1, "irm_anneal": 100,
        "balance": "domains", "averaging": "ema", "probe_steps": 0,
    }  # fmt: skip


def test_every_trial_stays_in_the_users_space(small):
    space = {
        "delta": [2, 5],
        "lambda": {"low": 0.2, "high": 0.3},
        "batch_size": {"low": 4, "high": 6},
        "irm_anneal": 4000,
    }
    row = resolve_rows(small(space=space))["casn-irm"]
    configs = [random_config(row, 0, index) for index in range(40)]
    history = [scored(i, config, i / 40) for i, config in enumerate(configs)]
    configs += [tpe_config(row, 0, index, history[:index], RULE) for index in range(5, 15)]
    assert (configs[0]["delta"], configs[0]["lambda"], configs[0]["batch_size"]) == (5, 0.2, 6)
    assert {config["delta"] for config in configs} == {2, 5}
    assert {config["batch_size"] for config in configs} == {4, 5, 6}
    assert {config["irm_anneal"] for config in configs} == {4000}
    assert all(0.2 <= config["lambda"] <= 0.3 for config in configs)


def test_draws_differ_by_seed_and_index_but_not_by_other_ranges(small):
    row, other = (resolve_rows(small(space=s))["casn-irm"] for s in ({}, {"delta": 1}))
    draws = [random_config(row, seed, index)["lambda"] for seed in (0, 1) for index in (1, 2)]
    assert len(set(draws)) == 4
    assert random_config(other, 0, 1)["lambda"] == draws[0]


def test_tpe_moves_towards_good_validation_accuracy(small):
    row = resolve_rows(small(space={"lambda": {"low": 0, "high": 1}}))["casn-irm"]
    configs = [random_config(row, 0, index) for index in range(40)]

    def proposed(score):
        history = [scored(i, config, score(config["lambda"])) for i, config in enumerate(configs)]
        return statistics.mean(
            tpe_config(row, 0, i, history, RULE)["lambda"] for i in range(40, 50)
        )

    assert proposed(lambda value: 1 - value) < 0.3
    assert proposed(lambda value: value) > 0.7


def test_a_grid_repeats_no_trial_for_a_setting_without_effect(small):
    space = {"constraint": ["exact", "penalty"], "constraint_weight": [1, 2]}
    grid = grid_configs(resolve_rows(small(search={"method": "grid"}, space=space))["casn-irm"])
    points = [(config["constraint"], config.get("constraint_weight")) for config in grid]
    assert points == [("exact", None), ("penalty", 1), ("penalty", 2)]
    assert {config["lambda"] for config in grid} == {0.01}


def test_each_round_starts_with_its_longest_trials(small, run_here, tmp_path):
    ran = run_here(small(algorithms="erm", seeds=range(5), search={"trials": 3}), tmp_path)
    order = [(trial.index, -trial.hparams["batch_size"]) for trial in ran]
    assert order == sorted(order)
    assert len(set(order)) > 6
