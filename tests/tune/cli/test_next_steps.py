"""What `casn sweep` suggests at its end. Its trials run here, without Ray."""

import shlex
from pathlib import Path

import pytest
import torch

import casn
from tune.execution.local import LocalExecutor
from tune.sweep import Sweep

SEEDS = "Add seeds for a surer answer:"


@pytest.fixture
def steps(cli, small, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    executor = LocalExecutor(torch.device("cpu"))
    monkeypatch.setattr(Sweep, "run", lambda sweep, *_: sweep.run_on(executor, lambda *_: []))
    spec = small(algorithms=["erm", "logistic"], search__trials=1)
    Path("my spec.yaml").write_text(spec.model_dump_json())

    def run(*options):
        done = cli("sweep", "my spec.yaml", *options)
        assert done.status == 0, done.err
        lines = (line.partition(": ") for line in done.err.partition("Next:\n")[2].splitlines())
        return {f"{purpose.strip()}:": command.strip() for purpose, _, command in lines}

    return run


def test_the_command_that_adds_seeds_keeps_the_options_and_runs(steps):
    options = ["--set", "train.steps=6", "--out", "my runs"]
    command = shlex.split(steps("--set", "seeds=[3,7]", *options, "--redo", "erm")[SEEDS])
    assert command == ["casn", "sweep", "my spec.yaml", *options, "--set", "seeds=[3,7,8,9]"]
    steps(*command[3:])
    assert set(casn.load_results("my runs").trials.seed) == {3, 7, 8, 9}


@pytest.mark.parametrize("option", ["--tracking-uri=", "--set=tracking.uri="])
def test_a_login_is_never_printed(steps, free_port, option):
    found = steps(f"{option}http://me:secret@127.0.0.1:{free_port()}")
    assert found[SEEDS] == "run the same command, and add --set 'seeds=[0,1,2]'"
    assert "secret" not in str(found)


def test_the_row_and_the_file_of_the_final_model_are_named(steps):
    found = steps()
    best = casn.load_results("runs/small").table()["average"].idxmax()
    command = found[f"Train the best, {best}, on all domains:"]
    assert command == "casn refit runs/small --checkpoint small.safetensors"


def test_one_row_needs_no_more_seeds(steps):
    assert SEEDS not in steps("--set", "algorithms=[erm]")


@pytest.mark.parametrize(("delta", "said"), [(1e-6, True), (1e3, False)])
def test_it_says_if_the_shift_did_nothing(steps, cli, delta, said):
    settings = "algorithms=[casn-base]", f"space.delta={delta}", "space.lr=1e-2", "train.steps=61"
    done = cli("sweep", "my spec.yaml", *(word for one in settings for word in ("--set", one)))
    assert done.status == 0
    assert ("M never fell in 1 of 1 CaSN winners" in " ".join(done.err.split())) == said
