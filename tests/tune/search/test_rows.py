"""Named rows."""

import json
import re
import shlex
import shutil

import pytest

import casn
from analysis.record.reader import read_record
from casn.errors import InputError
from cluster.bundle import SPEC_FILE, make_bundle
from tune.search.samplers import default_config, random_config
from tune.search.space import resolve_rows

WIDE = {"name": "Wide-Delta", "algorithm": "CaSN-base", "space": {"delta": [3, 10]}}
MINE = """
import casn
import torch

class Mine(casn.Algorithm):
    hyperparameters = (casn.Hyperparameter(name="scale", default=1.0, search=casn.Range(1, 2)),)

    def update(self, x, y, step):
        with torch.no_grad():
            self.classifier.bias += self.hparams["scale"]
        return {}
"""


def test_it_draws_its_algorithms_configurations_but_for_its_own_space(small):
    rows = resolve_rows(small(algorithms=["casn-base", WIDE], space__casn={"dropout": [0.2, 0.3]}))
    deltas = set()
    for seed, index in [(seed, index) for seed in range(3) for index in range(8)]:
        parent, named = (random_config(row, seed, index) for row in rows.values())
        deltas.add(named["delta"])
        assert named == parent | {"delta": named["delta"]}
    assert deltas == {3, 10}


@pytest.mark.parametrize(
    "search",
    [
        {"method": "tpe", "trials": 7},
        {"trials": 3, "early_stopping": True},
        {"method": "grid"},
    ],
)
def test_without_a_space_it_repeats_its_algorithm_exactly(small, run_here, tmp_path, search):
    twin = {"name": "twin", "algorithm": "erm"}
    spec = small(algorithms=["erm", twin], search=search, space={"lr": [1e-4, 1e-3, 0.1]})
    ran = sorted(run_here(spec, tmp_path), key=lambda trial: trial.index)
    ours, theirs = (
        [(t.hparams, t.scores["accuracy"]) for t in ran if t.row == r] for r in ("twin", "erm")
    )
    assert len(ours) == search.get("trials", 3)
    assert ours == theirs
    assert len(read_record(tmp_path).everything()) == len(ran)  # Each has a key of its own.


def test_the_most_specific_entry_of_space_wins(small):
    named = WIDE | {"space": {"delta": 4, "lambda": 0.4}}
    space = {
        "wide-delta": {"lambda": 0.5},
        "casn-base": {"delta": 3, "lambda": 0.3, "lr": 0.03},
        "casn": {"delta": 2, "lambda": 0.2, "lr": 0.02, "dropout": 0.2},
        "weight_decay": 0.1,
    }
    config = default_config(resolve_rows(small(algorithms=named, space=space))["wide-delta"])
    expected = {"lambda": 0.5, "delta": 4, "lr": 0.03, "dropout": 0.2, "weight_decay": 0.1}
    assert config.items() >= (expected | {"exogeneity": "base"}).items()


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"name": "erm"}, "row erm"),
        ({"name": "casn"}, "row casn"),
        ({"name": "lr"}, "row lr"),
        ({"name": "TAKEN"}, "taken"),
        *(({"name": odd}, "letter") for odd in ("a@b", "a.b", "<b>", "=1", "-x", "")),
        ({"name": "a\n"}, "letter"),
        ({"name": None}, r"\bname\b"),
        ({"algorithm": ["erm", "irm"]}, r"\balgorithm\b"),
        ({"algorithm": "casn"}, "casn.*casn-irm"),
        ({"algorithm": "taken"}, "taken.*erm"),
        ({"delta": 3}, "'delta'"),
        ({"space": [3]}, r"\bx\b.*space"),
        ({"space": {"delta": 3}}, r"\bx\b.*space.delta"),
        ({"space": {"lr": -1}}, r"\bx\b.*space.lr"),
    ],
)
def test_a_bad_entry_is_named(small, entry, message):
    entries = [{"name": "taken", "algorithm": "irm"}, {"name": "x", "algorithm": "erm"} | entry]
    with pytest.raises(InputError, match=message):
        resolve_rows(small(algorithms=entries))


def test_its_winner_loads_and_trains_again(small, run_here, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_here(small(algorithms=["casn-irm", "casn-base", WIDE], search__trials=1), "run")
    assert re.search("wide-delta is casn-base.* delta", cli("report", "run").out)
    best = casn.best_config("run", algorithm="wide-delta")
    assert best.hparams["delta"] == 3
    assert casn.load_model(best.checkpoint).classes == (0, 1, 2)

    cli("best", "run", "--algorithm", "wide-delta", "--spec", "best.yaml")
    cli("train", "best.yaml", "--checkpoint", "again.safetensors")
    kept = best.checkpoint.read_bytes()
    best.checkpoint.unlink()
    command = casn.best_config("run", algorithm="wide-delta").retrain
    cli(*shlex.split(command.replace("SPEC", "best.yaml"))[1:])
    assert {path.read_bytes() for path in tmp_path.glob("*.safetensors")} == {kept}
    assert len(list(tmp_path.glob("*.safetensors"))) == 2


def test_a_name_cannot_pass_to_another_algorithm_without_redo(small, run_here, tmp_path):
    def spec(algorithm):
        return small(algorithms=["erm", {"name": "x", "algorithm": algorithm}], search__trials=1)

    run_here(spec("mmd"), tmp_path)
    with pytest.raises(InputError, match=r"mmd.*coral.* --redo x"):
        run_here(spec("coral"), tmp_path)
    assert [trial.row for trial in run_here(spec("coral"), tmp_path, redo="X")] == ["x"]


def test_a_users_class_can_be_named_and_sent_to_a_cluster(
    small, run_here, cli, tmp_path, monkeypatch
):
    (home := tmp_path / "home").mkdir()
    (home / "mine.py").write_text(MINE)
    monkeypatch.chdir(home)
    named = {"name": "big", "algorithm": "mine:Mine", "space": {"scale": 5}}
    spec = small(algorithms=["mine.py:Mine", named])
    drawn = {t.row: t.hparams for t in run_here(spec, tmp_path / "run") if t.index == 1}
    assert drawn["big"] == drawn["mine"] | {"scale": 5}

    monkeypatch.chdir(tmp_path)
    cli("best", "run", "--algorithm", "big", "--spec", "best.yaml", "--all-domains")
    assert json.loads(cli("train", "best.yaml", "--checkpoint", "m").out)["algorithm"] == "big"
    assert cli("predict", "m", spec.dataset, "--algorithm", "home/mine.py:Mine").status == 0

    bundle = make_bundle(casn.load_spec("best.yaml"), redo=["big"])
    shutil.rmtree(home)
    for path, content in bundle.files.items():
        (tmp_path / path).write_bytes(content)
    assert resolve_rows(casn.load_spec(SPEC_FILE))["big"].algorithm == "mine"


def verdicts(cli, folder):
    table = json.loads(cli("report", folder, "--format", "json").out)["tables"][0]
    found = {one["algorithm"]: one["average"]["verdict"] for one in table["comparison"]["rows"]}
    return {row["algorithm"]: (row["trials"], found.get(row["algorithm"])) for row in table["rows"]}


def test_majority_runs_once_and_gets_no_verdict(small, run_here, cli, tmp_path):
    rows = ["erm", {"name": "guess", "algorithm": "majority"}]
    space = {"balance": "classes", "lr": 0.01, "batch_size": [16], "weight_decay": 0, "dropout": 0}
    run_here(small(algorithms=rows, space=space, seeds=[0, 1, 2]), tmp_path)
    assert verdicts(cli, tmp_path) == {
        "erm": (2, None),
        "guess": (1, "no verdict: always one answer"),
    }
    assert re.search("configurations: erm .* 1", cli("report", tmp_path).out)
    assert not re.search(
        "majority|guess", str(casn.load_results(tmp_path).table().attrs["warnings"])
    )
    latex = cli("report", tmp_path, "--format", "latex").out.splitlines()
    assert "textbf" in next(line for line in latex if line.lstrip().startswith("ERM"))

    cli("best", tmp_path, "--algorithm", "guess", "--spec", tmp_path / "best.yaml")
    assert json.loads(cli("train", tmp_path / "best.yaml").out)["hparams"] == {"balance": "classes"}


def test_a_grid_judges_rows_of_any_size_and_states_their_budgets(small, run_here, cli, tmp_path):
    same = {"name": "same", "algorithm": "logistic", "space": {"logistic_c": [0.1, 1]}}
    space, rows = {"lr": [0.003, 0.01]}, ["erm", "majority", "logistic", same]
    run_here(small(algorithms=rows, space=space, seeds=[0, 1, 2], search__method="grid"), tmp_path)
    found = verdicts(cli, tmp_path)
    judged = {"better", "worse", "the same", "no detectable difference"}
    assert (found["logistic"][0], found["same"][0]) == (1, 2)
    assert {found["logistic"][1], found["same"][1]} <= judged
    assert re.search(r"\| logistic .*1 trial against 2", cli("report", tmp_path).out)

    cli("best", tmp_path, "--algorithm", "majority", "--spec", tmp_path / "best.yaml")
    assert json.loads(cli("train", tmp_path / "best.yaml").out)["hparams"] == {"balance": "domains"}
