import pickle
import subprocess
import sys

import pytest
import yaml

import casn
from tune.search.space import resolve_rows

MODULE = """
import casn
from torch.nn.functional import cross_entropy
from spread import spread

class VREx(casn.Algorithm):
    min_domains = 2
    hyperparameters = [
        casn.Hyperparameter(name="vrex_weight", default=1.0, search=casn.Range(0.1, 9, log=True)),
    ]

    def update(self, x, y, step):
        risks = cross_entropy(self.predict(x).mT, y, reduction="none").mean(1)
        loss = risks.mean() + self.hparams["vrex_weight"] * spread(risks)
        self.descend(loss)
        return {"loss": loss, "spread": spread(risks).item()}
"""


@pytest.fixture
def project(tmp_path, table_file):
    """Writes a user's folder, and gives its spec."""

    def write(module=MODULE, entry="mine:VREx", **changes):
        (tmp_path / "mine.py").write_text(module)
        (tmp_path / "spread.py").write_text("def spread(risks):\n    return risks.var()\n")
        settings = {"dataset": str(table_file), "algorithms": [entry], "test_domains": "c"}
        settings |= {"seeds": [0], "search": {"trials": 2}, "train": {"steps": 5}, **changes}
        (tmp_path / "spec.yaml").write_text(yaml.safe_dump(settings))
        return tmp_path / "spec.yaml"

    return write


@pytest.mark.parametrize("entry", ["mine:VREx", "mine.py:VREx", "./mine.py:VREx"])
def test_it_is_a_row_with_its_own_space(project, run_here, tmp_path, entry):
    spec = project(entry=entry, space={"VREx": {"vrex_weight": [2, 3]}})
    ran = run_here(spec, tmp_path / "out")
    assert [(trial.row, trial.status) for trial in ran] == [("vrex", "finished")] * 2
    assert ran[0].hparams["vrex_weight"] == 2
    assert ran[0].metrics.keys() == {"train/loss", "train/spread"}
    assert not {"mine", "spread"} & sys.modules.keys()


def test_it_reaches_a_process_that_lacks_its_files(project, tmp_path):
    shipped = pickle.dumps(resolve_rows(casn.load_spec(project()))["vrex"].code)
    for name in ("mine.py", "spread.py"):
        (tmp_path / name).unlink()
    script = (
        "import pickle, sys, torch; code = pickle.load(sys.stdin.buffer); "
        "print(code.algorithm.update.__globals__['spread'](torch.tensor([1., 5.])).item())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], input=shipped) == b"8.0\n"


@pytest.mark.parametrize("file", ["mine.py", "spread.py"])
def test_changed_source_is_refused_until_the_row_is_redone(project, run_here, tmp_path, file):
    spec, out = project(), tmp_path / "out"
    first = run_here(spec, out)
    source = (tmp_path / file).read_text()
    (tmp_path / file).write_text(source, newline="\r\n")
    assert run_here(spec, out) == []
    (tmp_path / file).write_text(
        source.replace("risks.mean()", "risks.sum()").replace("var", "std")
    )
    with pytest.raises(casn.InputError, match=r"version.*--redo vrex"):
        run_here(spec, out)
    second = run_here(spec, out, redo="VREx")
    assert second[0].key != first[0].key
    assert second[0].metrics != first[0].metrics


def test_an_import_that_the_caller_made_earlier_is_neither_used_nor_disturbed(
    project, tmp_path, monkeypatch
):
    spec = project()
    monkeypatch.syspath_prepend(tmp_path)
    old = __import__("mine")
    project(MODULE.replace("min_domains = 2", "min_domains = 22"))
    assert resolve_rows(casn.load_spec(spec))["vrex"].code.algorithm.min_domains == 22
    assert sys.modules.pop("mine") is old
    del sys.modules["spread"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("self.descend(loss)", "self.step(loss)", "'step' at mine.py, line 15"),
        ("min_domains = 2", "def setup(self): self.encoder = None", "self.encoder"),
        ('return {"loss": loss,', 'return {"loss": risks,', "update must"),
    ],
)
def test_a_fault_in_training_fails_the_trial_and_says_where(
    project, run_here, tmp_path, old, new, message
):
    trial, _ = run_here(project(MODULE.replace(old, new)), tmp_path / "out")
    assert trial.status == "failed"
    assert message in trial.error


@pytest.mark.parametrize(
    ("entry", "old", "new", "message"),
    [
        ("nowhere:VREx", "", "", "nowhere.py"),
        ("nowhere.py:VREx", "", "", "nowhere.py"),
        ("mine:vrex", "", "", "VREx"),
        ("mine:ERM", "VREx", "ERM", " erm"),
        ("json:JSONDecoder", "", "", "casn.Algorithm"),
        ("__main__:VREx", "", "", "__main__"),
        ("my algo:VREx", "", "", "module:Class"),
        ("mine:VREx", "import casn", "import casn, nothing", "'nothing' at mine.py, line 2"),
        ("mine:VREx", "class ", "clas ", "(mine.py, line 6)"),
        ("mine:VREx", "import casn", "raise SystemExit(3)", "SystemExit"),
        ("mine:VREx", "def update", "def step", "update("),
        ("mine:VREx", 'name="vrex_weight"', 'name="seed"', "seed"),
        ("mine:VREx", 'name="vrex_weight"', 'name="β"', "β"),
        ("mine:VREx", "default=1.0", "default=1", "1.0"),
        ("mine:VREx", "default=1.0", "default=True", "vrex_weight"),
        ("mine:VREx", "casn.Range(0.1, 9, log=True)", "[1, 2]", "casn.Choice"),
        ("mine:VREx", "Range(0.1,", "Range(0,", "log scale"),
        ("mine:VREx", "min_domains = 2", "min_domains = 3", "vrex"),
        ("mine:VREx", "min_domains = 2", "g = (i for i in 'a')", "generator"),
    ],
)
def test_a_wrong_declaration_is_named_before_anything_runs(project, cli, entry, old, new, message):
    result = cli("sweep", project(MODULE.replace(old, new), entry), "--dry-run")
    assert (result.status, result.out) == (2, "")
    assert message in result.err


@pytest.mark.parametrize(
    ("condition", "named"),
    [
        ('("nrom", "l1")', "nrom"),
        ('("norm", "l3")', "l3"),
        ('("norm", "L1")', "L1"),
        ('("balance", "classes")', "balance"),
        ('("vrex_weight", 1.0)', "vrex_weight"),
        ('"norm"', "only_if"),
    ],
)
def test_a_condition_that_can_never_hold_is_refused(project, cli, condition, named):
    norm = 'casn.Hyperparameter(name="norm", default="l1", options=("l1", "l2")),'
    module = MODULE.replace("= [", f"= [{norm}").replace("1.0,", f"1.0, only_if={condition},")
    refusal = cli("sweep", project(module, space={"vrex_weight": 2}), "--dry-run")
    assert (refusal.status, named in refusal.err, "only_if" in refusal.err) == (2, True, True)


def test_a_search_in_numpys_numbers_gives_the_defaults_type(project, run_here, tmp_path):
    choice = "casn.Choice(list(__import__('numpy').arange(2, 5)))"
    spec = project(MODULE.replace("casn.Range(0.1, 9, log=True)", choice))
    assert {type(t.hparams["vrex_weight"]) for t in run_here(spec, tmp_path / "out")} == {float}
