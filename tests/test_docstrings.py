"""Each public function has an example in its docstring, and each example runs."""

import doctest
import inspect
import runpy
from functools import cached_property
from pathlib import Path

import pytest

import casn

INTERNAL = runpy.run_path(str(Path(__file__).parents[1] / "docs/make_reference.py"))["INTERNAL"]
SWEEP = "runs/digits"
"""The example of `run_sweep` makes it, and others read it."""


def public():
    """By name, all that must have an example."""
    found = {name: getattr(casn, name) for name in casn.__all__}
    found |= {f"pns.{name}": getattr(casn.pns, name) for name in casn.pns.__all__}
    for cls in (casn.Results, casn.Model, casn.EvaluationResult):
        found |= {
            f"{cls.__name__}.{name}": member
            for name, member in vars(cls).items()
            if not name.startswith("_") and name not in INTERNAL.get(cls.__name__, ())
        }
    made_by_users = (casn.Algorithm, casn.Hyperparameter, casn.Range, casn.Choice)
    return {
        name: one
        for name, one in found.items()
        if inspect.isfunction(one) or isinstance(one, cached_property) or one in made_by_users
    }


DOCSTRINGS = {name: one.__doc__ or "" for name, one in public().items()}
ON_THE_SWEEP = [name for name, text in DOCSTRINGS.items() if SWEEP in text]


def examples(name):
    return doctest.DocTestParser().get_doctest(DOCSTRINGS[name], {"casn": casn}, name, None, None)


def run(name):
    report = []
    failed, _ = doctest.DocTestRunner(verbose=False).run(examples(name), out=report.append)
    assert not failed, "".join(report)


@pytest.mark.parametrize("name", DOCSTRINGS)
def test_each_public_function_has_an_example_that_uses_it(name):
    source = "".join(example.source for example in examples(name).examples)
    used = "model(" if name == "Model.forward" else f".{name.rpartition('.')[2]}"
    assert used in source


@pytest.mark.parametrize("name", [name for name in DOCSTRINGS if name not in ON_THE_SWEEP])
def test_examples_that_need_no_sweep(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run(name)


def test_the_example_of_an_algorithm_trains(small, run_here, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = "".join(example.source for example in examples("Algorithm").examples)
    (tmp_path / "vrex.py").write_text(f"import casn\n{source}")
    run_here(small(algorithms=["erm", "vrex:VREx"]), tmp_path / "sweep")
    trials = casn.load_results(tmp_path / "sweep").trials.query("algorithm == 'vrex'")
    assert list(trials["status"]) == ["finished"] * 2


@pytest.fixture(scope="module")
def desk(without_ray, tmp_path_factory):
    folder = tmp_path_factory.mktemp("desk")
    with pytest.MonkeyPatch.context() as patch, without_ray():
        patch.chdir(folder)
        run("run_sweep")
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in ON_THE_SWEEP if name != "run_sweep"])
def test_examples_on_the_sweep_that_the_example_of_run_sweep_makes(name, desk, monkeypatch):
    monkeypatch.chdir(desk)
    run(name)
