"""`make demo` must end in a verdict, and in commands that work when they are pasted."""

import os
import sys
from pathlib import Path

import pytest

from tune.cli.sweep import _program
from tune.sweep import prepare

DEMO = Path(__file__).parents[3] / "examples" / "demo.yaml"


def test_the_demo_has_the_seeds_and_the_equal_budgets_that_a_verdict_needs(tmp_path):
    plan = prepare(DEMO, tmp_path / "out", (), None, None, dry_run=True).plan
    assert len(plan.seeds) >= 3
    assert {"erm", "casn-base"} <= plan.budgets.keys()
    assert len(set(plan.budgets.values())) == 1


@pytest.mark.parametrize(
    ("called", "path", "typed"),
    [
        ("my env/casn", "my env", "casn"),
        ("my env/casn", "nowhere", "'my env/casn'"),
        ("my env/casn", "other", "'my env/casn'"),
        ("casn/__main__.py", "nowhere", "casn"),
    ],
)
def test_next_steps_name_the_program_by_its_path_unless_it_is_on_the_path(
    monkeypatch, tmp_path, called, path, typed
):
    for folder in ("my env", "other"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "casn").touch(0o755)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", os.fspath(tmp_path / path))
    monkeypatch.setattr(sys, "argv", [called])
    assert _program() == typed
