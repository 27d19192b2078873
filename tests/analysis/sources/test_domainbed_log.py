"""DomainBed's results as restarts, shared folders and forks leave them."""

import json

import pytest

import casn

WHOLE = [(0, 0.015, 0.014), (4500, 0.835, 0.806), (5000, 0.824, 0.803)]
"""Steps with their validation and held-out accuracy. Selection takes 80.6."""


def unwrapped(text):
    return " ".join(text.split())


def lines(held_out, curve, envs=range(4), **changes):
    args = {"algorithm": "ERM", "dataset": "PACS", "test_envs": [held_out], "steps": None}
    args |= {"trial_seed": 0, "hparams_seed": 0, **changes}
    return [
        json.dumps(
            {"args": args, "hparams": {}, "step": step}
            | {f"env{i}_{s}_acc": test if i == held_out else v for i in envs for s in ("in", "out")}
        )
        + "\n"
        for step, v, test in curve
    ]


@pytest.fixture
def write(tmp_path):
    def write_log(texts, name="", done=True):
        folder = tmp_path / "output" / name
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "results.jsonl").write_text("".join(texts))
        if done:
            (folder / "done").touch()
        return tmp_path / "output"

    return write_log


def figures(folder):
    return casn.load_results(folder).table().loc["erm"].iloc[:-2].round(6).dropna().to_dict()


@pytest.mark.parametrize(
    "again",
    [
        lines(2, WHOLE[:1]),
        lines(2, [(0, 0.1, 0.1), (4500, 0.99, 0.99)]),
        lines(2, [(0, 0.99, 0.99)], steps=1),
        [*lines(2, WHOLE[:1]), '{"args": {"algo'],
    ],
)
def test_a_shorter_relaunch_leaves_the_finished_run_standing(cli, write, again):
    folder = write(lines(2, WHOLE) + again)
    assert figures(folder) == {"P": 80.6}
    text = unwrapped(cli("report", folder).out)
    assert "output (to step" in text


@pytest.mark.parametrize(("steps", "others"), [(5001, False), (None, True)])
def test_an_old_done_does_not_finish_a_run_that_stops_short(cli, write, steps, others):
    folder = write(lines(2, [(0, 0.1, 0.1), (300, 0.5, 0.5)], steps=steps), "short")
    if others:
        write(lines(0, WHOLE), "whole")
    assert figures(folder) == ({"A": 80.6} if others else {})
    assert "short (to step 300)" in unwrapped(cli("report", folder).out)


def test_the_first_evaluation_alone_is_no_result(write):
    assert figures(write(lines(2, WHOLE[:1]))) == {}


def test_a_fork_may_skip_the_last_evaluation(write):
    assert figures(write(lines(2, WHOLE[:2], steps=5000))) == {"P": 80.6}


def test_a_resumed_run_keeps_its_past_up_to_the_checkpoint(write):
    first = lines(2, [(0, 0.1, 0.1), (300, 0.9, 0.7), (600, 0.99, 0.99)])
    resumed = lines(2, [(600, 0.5, 0.5), (900, 0.6, 0.6)], resume="model.pkl")
    assert figures(write(first + resumed)) == {"P": 70}


def test_a_relaunch_after_a_kill_in_mid_line(write):
    texts = [*lines(2, WHOLE[:1]), '{"args": {"algo', *lines(2, [(0, 0.9, 0.4), (9, 0.5, 0.5)])]
    assert figures(write(texts)) == {"P": 40}


def test_runs_share_a_file_in_turn_or_at_once(write):
    a, b = lines(0, WHOLE), lines(1, [(0, 0.1, 0.1), (4500, 0.2, 0.2), (5000, 0.7, 0.6)])
    for texts in (a + b, [line for pair in zip(a, b, strict=True) for line in pair]):
        assert figures(write(texts)) == {"A": 80.6, "C": 60}
    assert casn.load_results(write(a + b)).trials.key.is_unique


def test_nested_runs_are_found_once_each(write):
    write(lines(0, WHOLE), "PACS/ERM/env0/seed0")
    folder = write(lines(3, WHOLE), "PACS/ERM/env3/seed0")
    (folder / "latest").symlink_to(folder / "PACS/ERM/env3")
    assert figures(folder) == {"A": 80.6, "S": 80.6}


def test_a_fork_that_logs_only_the_domains_it_uses(cli, write):
    curve = [(0, 0.1, 0.1), (5000, 0.96, 0.68)]
    folder = write(lines(5, curve, (0, 5), dataset="RotatedMNIST", train_envs=[0]))
    assert figures(folder) == {"75": 68}
    assert " 0 for 75" in unwrapped(cli("report", folder).out)
    folder = write(lines(5, curve, (0, 2, 5), dataset="RotatedMNIST"))
    assert " 0+30 for 75" in unwrapped(cli("report", folder).out)


def test_a_domain_that_does_not_train_does_not_select(write):
    first, last = map(json.loads, lines(3, [(0, 0.5, 0.3), (9, 0.4, 0.9)], train_envs=[0]))
    last["env1_out_acc"] = last["env2_out_acc"] = 1.0
    assert figures(write(f"{json.dumps(entry)}\n" for entry in (first, last))) == {"S": 30}


@pytest.mark.parametrize("form", ["markdown", "latex", "html", "json", "csv"])
def test_domain_adaptation_is_said_in_every_format(cli, write, form):
    folder = write(lines(0, WHOLE, task="domain_adaptation", uda_holdout_fraction=0.1))
    result = cli("report", folder, "--format", form)
    note = "unlabelled"
    assert note in (result.err if form == "csv" else unwrapped(result.out))
    assert note in cli("best", folder).err


def test_what_is_left_out_is_said(cli, write):
    write(lines(0, WHOLE, test_envs=[]), "all")
    folder = write([*lines(2, WHOLE[:1]), "\0\0\n", *lines(2, WHOLE[1:])], "torn")
    assert figures(folder) == {"P": 80.6}
    text = unwrapped(cli("report", folder).out)
    assert "line 2 of torn" in text
    assert ": all." in text


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (lines(2, WHOLE, envs=(0, 1)), "env2_in_acc"),
        (lines(2, WHOLE, envs=(2,)), "out_acc"),
        (lines(2, [(0, 1.5, 1.4), (9, 83.5, 80.6)]), "1.4"),
        (lines(2, WHOLE, train_envs=[0]) + lines(2, WHOLE, train_envs=[1]), "lines 3 and 6"),
        (["step,acc\n", "0,0.5\n"], "results.jsonl"),
    ],
)
def test_runs_that_give_no_sound_figure_are_refused(cli, write, texts, message):
    result = cli("report", write(texts))
    assert (result.status, result.out) == (2, "")
    assert message in result.err
    assert "Remove" not in result.err
