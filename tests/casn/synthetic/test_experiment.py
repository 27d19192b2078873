import csv
import subprocess
import sys

import pytest
from PIL import Image
from typer.testing import CliRunner

from casn.errors import InputError
from casn.synthetic.cli import app
from casn.synthetic.experiment import Correlations, run_experiment
from casn.synthetic.report import as_csv, as_markdown


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_training_ranks_the_sufficient_and_necessary_cause_first():
    trained, untrained = (
        {(r.algorithm, r.factor): r.mean for r in run_experiment([0.1], seeds=1, steps=steps)}
        for steps in (300, 1)
    )
    for row in ("casn-base", "casn-no-m"):
        sn, sf, nc, sp = (trained[row, factor] for factor in ("sn", "sf", "nc", "sp"))
        assert sn > max(sf, nc) > min(sf, nc) > sp
        # An untrained network already leans to sn, so the ranking alone would prove little.
        assert sn > untrained[row, "sn"] + 0.03
        assert sp < untrained[row, "sp"] - 0.1
    # Between sn and either coin, Pearson's correlation is √(0.9 / 1.1).
    ideal = [trained["ideal", factor] for factor in ("sn", "sf", "nc")]
    assert ideal == pytest.approx([1, 0.905, 0.905], abs=0.04)


def test_tables_show_the_mean_and_its_standard_error():
    results = [
        Correlations(degree=0.1, algorithm="casn-base", factor=factor, by_seed=(0.25, 0.75))
        for factor in ("sn", "sf", "nc", "sp")
    ]
    assert "| 0.1    | casn-base |" + " 0.500 ± 0.250 |" * 4 in as_markdown(results)
    assert as_csv(results).splitlines()[:2] == [
        "degree,algorithm,factor,mean,stderr,seeds",
        "0.1,casn-base,sn,0.5,0.25,2",
    ]


def test_the_command_prints_a_table_and_writes_the_same_files_each_time(tmp_path):
    degrees = "--degree", 1, "--degree", 0, "--degree", 1
    for name in ("first", "second"):
        run = invoke(*degrees, "--seeds", 1, "--steps", 2, "--out", tmp_path / name / "new")
        assert run.exit_code == 0
    assert run.stdout.count("casn-no-m") == 2
    assert "±" not in run.stdout
    first, second = (path.read_text() for path in tmp_path.glob("*/new/correlations.csv"))
    assert first == second
    lines = list(csv.DictReader(first.splitlines()))
    assert [line["degree"] for line in lines] == ["0.0"] * 12 + ["1.0"] * 12
    assert {line["stderr"] for line in lines} == {""}
    assert float(lines[-1]["mean"]) == pytest.approx(1)  # At degree 1, sp is sn.
    with Image.open(tmp_path / "first" / "new" / "correlations.png") as plot:
        assert plot.format == "PNG"


@pytest.mark.parametrize("degree", ["-0.1", "70", "nan"])
def test_a_degree_outside_the_unit_interval_is_refused(degree, tmp_path):
    with pytest.raises(InputError, match=f"--degree must be from 0 to 1, not {degree}"):
        invoke("--degree", degree, "--out", tmp_path)


@pytest.mark.parametrize("option", ["--seeds", "--steps"])
def test_counts_must_be_positive(option, tmp_path):
    assert invoke(option, 0, "--out", tmp_path).exit_code == 2


def test_a_folder_that_cannot_be_written_is_refused(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=r"Cannot write to the folder .*file.*--out"):
        invoke("--out", tmp_path / "file")


def test_mounting_the_command_imports_no_heavy_library():
    heavy = "{'torch', 'numpy', 'matplotlib'}"
    code = f"import sys, casn.synthetic.cli; sys.exit(bool({heavy} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("name", ["correlations.csv", "correlations.png"])
def test_a_users_file_of_that_name_is_kept(cli, tmp_path, name):
    (tmp_path / name).write_text("mine")
    refusal = cli("synthetic", "--degree", 0.1, "--seeds", 1, "--steps", 1, "--out", tmp_path)
    assert (refusal.status, (tmp_path / name).read_text()) == (2, "mine")
