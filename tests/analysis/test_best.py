import json

import pytest

import casn


def test_best_lists_every_cell_and_says_which_are_missing(cli, write_sweep, two_seeds):
    folder = write_sweep(two_seeds[:-2], {"erm": 2}, seeds=(0, 1))
    (folder / "checkpoints").mkdir()
    checkpoint = folder / "checkpoints" / "erm-a-0-0.safetensors"
    checkpoint.touch()
    first, second, _, last = json.loads(cli("best", folder, "--json").out)
    expected = {
        "algorithm": "erm",
        "test_domain": "a",
        "seed": 0,
        "trial": 0,
        "step": 10,
        "hparams": {"lr": 0.1},
        "val_accuracy": 0.9,
        "test_accuracy": 0.6,
        "checkpoint": str(checkpoint),
    }
    assert {key: first[key] for key in expected} == expected
    assert second["checkpoint"] is None
    assert (last["test_accuracy"], "2 pending" in last["note"]) == (None, True)
    text = cli("best", folder, "--test-domain", "b", "--seed", 0, "--algorithm", "ERM").out
    assert "| erm       | b        | 0    | 0     | 10   | 90.0  | 90.0   | " in text
    assert "| 0.1 |" in text
    assert text.count("| erm") == 1


def test_casn_stands_for_any_variant_and_no_algorithm_for_any_row(write_sweep, trial):
    trials = [
        trial("erm", "a", 0, 0, 0.9, 0.1),
        trial("casn-base", "a", 0, 0, 0.7, 0.9, exogeneity="base"),
        trial("casn-irm", "a", 0, 0, 0.8, 0.2, exogeneity="irm"),
    ]
    folder = write_sweep(trials, {"erm": 1, "casn-base": 1, "casn-irm": 1})
    best = casn.best_config(folder, test_domain="a", algorithm="casn", seed=0)
    assert (best.algorithm, best.hparams["exogeneity"], best.test_accuracy) == ("casn", "irm", 0.2)
    assert casn.best_config(folder, test_domain="a").algorithm == "erm"


def test_seeds_that_tried_the_same_configurations_are_averaged(write_sweep, trial):
    scores = {(0, 0): 0.9, (1, 0): 0.5, (0, 1): 0.7, (1, 1): 0.8}
    trials = [trial("erm", "a", s, i, val, 0.5, lr=i) for (s, i), val in scores.items()]
    best = casn.best_config(write_sweep(trials, {"erm": 2}, (0, 1), "a"))
    assert (best.hparams, best.seed) == ({"lr": 1}, 1)
    assert "mean" in best.basis


def test_else_the_best_seed_wins(write_sweep, two_seeds):
    best = casn.best_config(write_sweep(two_seeds, {"erm": 2}, (0, 1)), test_domain="a")
    assert (best.seed, best.val_accuracy, best.test_accuracy) == (0, 0.9, 0.6)
    assert "mean" not in best.basis


@pytest.mark.parametrize(
    ("question", "message"),
    [
        ({}, "test_domain.*a, b"),
        ({"test_domain": "z"}, "'z'.*a, b"),
        ({"test_domain": "a", "algorithm": "casn"}, "'casn'.*erm"),
        ({"test_domain": "a", "seed": 4}, "seed 4.* 0"),
        ({"test_domain": "b"}, r"\bb\b.*2 pending"),
    ],
)
def test_a_question_without_an_answer_says_why(write_sweep, two_seeds, question, message):
    with pytest.raises(casn.ResultsError, match=message):
        casn.best_config(write_sweep(two_seeds[:2], {"erm": 2}), **question)


def test_a_shorter_curve_counts_with_its_best_step(write_sweep, trial):
    trials = [
        trial("erm", "a", 0, 0, [0.5, 0.9], [0.1, 0.2], lr=0),
        trial("erm", "a", 1, 0, 0.7, 0.3, "stopped_early", lr=0),
        trial("erm", "a", 0, 1, [0.5, 0.6], [0.9, 0.9], lr=1),
        trial("erm", "a", 1, 1, [0.5, 0.95], [0.9, 0.9], lr=1),
    ]
    best = casn.best_config(write_sweep(trials, {"erm": 2}, (0, 1), "a"))
    assert (best.hparams, best.seed, best.step, best.test_accuracy) == ({"lr": 0}, 0, 10, 0.2)


def test_the_mlflow_run_is_given_once_there_is_one(write_sweep, two_seeds):
    folder = write_sweep(two_seeds, {"erm": 2}, (0, 1))
    best = casn.best_config(folder, test_domain="a")
    assert (best.mlflow_run, best.mlflow_url) == (None, None)
    links = {"server": "http://localhost:7", "experiment": "3", "runs": {"erm-a-0-0": "abc"}}
    (folder / "mlflow.json").write_text(json.dumps(links))
    best = casn.best_config(folder, test_domain="a")
    assert (best.mlflow_run, best.mlflow_url) == (
        "abc",
        "http://localhost:7/#/experiments/3/runs/abc?workflowType=machine_learning",
    )
    assert best.mlflow_url in str(best)


def test_results_print_as_text_and_as_escaped_html(write_sweep, trial):
    trials = [trial("<i>", "a", 0, 0, 0.9, 0.625, lr=0.00123456, mode="<b>")]
    folder = write_sweep(trials, {"<i>": 2}, domains="a", name="<script>")
    best, results = casn.best_config(folder), casn.load_results(folder)
    assert "  held out    62.5%\n  lr          0.00123\n" in repr(best)
    assert "<td>&lt;b&gt;</td>" in best._repr_html_()
    assert "<th>&lt;i&gt;</th><td>62.5 †</td>" in results._repr_html_()
    assert "1 pending" in results._repr_html_()
    for tag in ("<i>", "<b>", "<script>"):
        assert tag not in best._repr_html_() + results._repr_html_()


def test_a_spec_needs_one_held_out_domain(cli, write_sweep, two_seeds, tmp_path):
    result = cli("best", write_sweep(two_seeds, {"erm": 2}, (0, 1)), "--spec", tmp_path / "a.yaml")
    assert (result.status, (tmp_path / "a.yaml").exists()) == (2, False)
    assert "--test-domain: a, b" in result.err


def test_the_columns_are_the_settings_that_differ(cli, write_sweep, trial):
    many = [f"a_rather_long_name_{i}" for i in range(5)]
    trials = [
        trial("erm", "a", s, 0, 0.9, 0.5, lr=0.1, dropout=s / 2, **dict.fromkeys(many, s))
        for s in (0, 1)
    ]
    text = cli("best", write_sweep(trials, {"erm": 1}, (0, 1), "a")).out
    assert text.splitlines()[0].replace(" ", "").split("|")[8:-1] == ["dropout", *many[:3]]
    assert f"{many[3]}, {many[4]}" in text


def test_a_spec_is_no_source(cli, tmp_path):
    (tmp_path / "mine.yaml").touch()
    result = cli("best", tmp_path / "mine.yaml")
    assert (result.status, "runs/mine" in result.err) == (2, True)


def test_trials_stopped_early_count_as_ended(cli, write_sweep, trial):
    trials = [trial("erm", "a", 0, 0, 0.9, 0.5), trial("erm", "a", 0, 1, 0.5, 0.5, "stopped_early")]
    for budget, left in ((2, "."), (3, ", 1 pending.")):
        text = cli("status", write_sweep(trials, {"erm": budget}, domains="a", name=f"s{budget}"))
        assert f"2 of {budget} trials ended (1 finished, 1 stopped early){left}" in text.out


def test_the_best_of_the_variants_is_named_where_one_always_wins(cli, write_sweep, trial):
    trials = [
        trial(f"casn-{variant}", "a", seed, 0, val, 0.5, exogeneity=variant, lr=0.1 + seed)
        for variant, val in (("base", 0.6), ("mmd", 0.9))
        for seed in (0, 1)
    ]
    folder = write_sweep(trials, {"casn-base": 1, "casn-mmd": 1}, (0, 1), domains="a")
    assert cli("best", folder, "--algorithm", "casn").out.count("mmd") == 2
