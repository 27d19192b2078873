"""What `casn sweep` suggests at its end. Its trials run here, without Ray."""

import re
import shlex
from pathlib import Path

import pytest
import torch

import casn
from tune.execution.local import LocalExecutor
from tune.sweep import Sweep


@pytest.fixture
def steps(cli, small, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    executor = LocalExecutor(torch.device("cpu"))
    monkeypatch.setattr(Sweep, "run", lambda sweep, *_: sweep.run_on(executor, lambda *_: []))
    spec = small(algorithms=["erm", "logistic"], search__trials=1)
    Path("my spec.yaml").write_text(spec.model_dump_json())

    def run(*options, program="casn"):
        done = cli("sweep", "my spec.yaml", *options, program=program)
        assert done.status == 0, done.err
        return done.err.partition("Next:\n")[2]

    return run


def command_with(word, steps):
    (line,) = (line for line in steps.splitlines() if word in line)
    return shlex.split(line.partition(": ")[2])


def test_the_command_that_adds_seeds_keeps_the_options_and_runs(steps):
    options = ["--set", "train.steps=6", "--out", "my runs"]
    command = command_with("seeds.within", steps("--set", "seeds=[0,1]", *options, "--redo", "erm"))
    assert command == ["casn", "sweep", "my spec.yaml", *options, "--set", "seeds.within=1"]
    steps(*command[3:], "--set", "seeds.at_most=5")
    assert set(casn.load_results("my runs").trials.seed) == {0, 1, 2, 3, 4}


@pytest.mark.parametrize("option", ["--tracking-uri=", "--set=tracking.uri="])
def test_a_login_is_never_printed(steps, free_port, option):
    found = steps(f"{option}http://me:secret@127.0.0.1:{free_port()}")
    assert command_with("seeds.within", found)[-2:] == ["--set", "seeds.within=1"]
    assert "secret" not in found


def test_the_row_and_the_file_of_the_final_model_are_named(steps):
    found = steps()
    best = casn.load_results("runs/small").table()["average"].idxmax()
    assert re.search(rf"\b{best}\b.*casn refit runs/small --checkpoint small.safetensors", found)


def test_it_ends_in_the_tables_and_at_most_15_other_lines(steps, cli):
    rows = "algorithms=[erm, casn-base, casn-irm, casn-mmd, majority, logistic]"
    settings = rows, "seeds=[0,1,2]", "space.delta=1e-6", "space.lr=1e-7"
    done = cli("sweep", "my spec.yaml", *(word for one in settings for word in ("--set", one)))
    lines = (done.out + done.err[done.err.index("Next:") :]).splitlines()
    assert "majority class" in done.out
    assert len([line for line in lines if line and line[0] != "|"]) <= 15
    whole = Path("runs/small/table.md").read_text().splitlines()
    assert [line for line in lines if "|" in line] == [line for line in whole if "|" in line]


def test_one_row_needs_no_more_seeds(steps):
    assert "seeds.within" not in steps("--set", "algorithms=[erm]")


@pytest.mark.parametrize(("delta", "said"), [(1e-6, True), (1e3, False)])
def test_it_says_if_the_shift_did_nothing(steps, cli, delta, said):
    settings = "algorithms=[casn-base]", f"space.delta={delta}", "space.lr=1e-2", "train.steps=61"
    done = cli("sweep", "my spec.yaml", *(word for one in settings for word in ("--set", one)))
    assert done.status == 0
    assert ("δ" in done.out) == said


@pytest.mark.parametrize(
    ("called", "path", "typed"),
    [
        ("my env/casn", "my env", "casn"),
        ("my env/casn", "nowhere", "my env/casn"),
        ("my env/casn", "other", "my env/casn"),
        ("casn/__main__.py", "nowhere", "casn"),
    ],
)
def test_the_program_is_named_by_its_path_unless_it_is_on_the_path(
    steps, monkeypatch, tmp_path, called, path, typed
):
    for folder in ("my env", "other"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "casn").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / path))
    assert command_with(" refit ", steps(program=called))[0] == typed
