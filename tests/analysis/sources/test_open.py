"""What `casn report` reads, and what it refuses to write over."""

import csv
import io
import json
import shutil

import pytest

from analysis.record.mlflow_uris import sqlite_uri
from analysis.record.reader import read_record
from tune.tracking.sync import sync

USERS_FILES = {
    "data.csv": "dataset,algorithm,score\nmine,erm,1\n",
    "notes.md": "## toy\n\nWhat I found.\n",
    "paper.tex": "\\documentclass{article}\n\\usepackage{booktabs,graphicx}\n\\begin{document}\n",
    "page.html": "<!doctype html>\n<title>Mine</title>\n",
    "tables.json": '{\n  "tables": []\n}\n',
    "model.safetensors": "\0\1\2",
}


@pytest.mark.parametrize("name", [*USERS_FILES, "y/sweep.json", "y/trials/erm-a-0-0.json", "link"])
def test_no_output_replaces_a_file_that_is_no_report(cli, write_sweep, two_seeds, tmp_path, name):
    source, _ = (write_sweep(two_seeds, {"erm": 2}, (0, 1), name=one) for one in "xy")
    for file, text in USERS_FILES.items():
        (tmp_path / file).write_text(text)
    (tmp_path / "link").symlink_to(tmp_path / "data.csv")
    before, refusal = (
        (tmp_path / name).read_bytes(),
        cli("report", source, "--output", tmp_path / name),
    )
    assert (refusal.status, name in refusal.err) == (2, True)
    assert (tmp_path / name).read_bytes() == before


@pytest.mark.parametrize("name", ["toy", "玩具"])
def test_a_report_in_any_format_can_be_replaced(cli, write_sweep, two_seeds, tmp_path, name):
    folder = write_sweep(two_seeds, {"erm": 2}, (0, 1), name=name)
    (output := tmp_path / "report").touch()
    for form in ("markdown", "csv", "latex", "latex-fragment", "json", "html", "markdown"):
        assert cli("report", folder, "--output", output, "--format", form).status == 0
    assert output.read_text() == cli("report", folder).out


@pytest.mark.slow
def test_experiments_go_to_the_stores_among_the_sources(cli, small, run_here, tmp_path):
    one, two = tmp_path / "one", tmp_path / "two"
    for folder in (one, two):
        run_here(small(name=folder.name, algorithms=["erm"], search__trials=1), folder)
    sync(read_record(two), None)
    shutil.copy(two / "mlflow.db", one)
    sync(read_record(one), None)
    first, second = sqlite_uri(one / "mlflow.db"), sqlite_uri(two / "mlflow.db")
    both = ("--experiment", "one", "--experiment", "two")

    def names(*arguments):
        found = cli("report", *arguments, "--format", "json")
        assert (found.status, found.err) == (0, "")
        return [table["name"] for table in json.loads(found.out)["tables"]]

    assert names(first, *both) == names(first, second, *both) == ["one", "two"]
    assert names(one, second, "--experiment", "two") == ["one", "two"]
    text = cli("report", one / "mlflow.db", *both, "--format", "csv").out
    assert len({line["dataset"] for line in csv.DictReader(io.StringIO(text))}) == 2
    refusal = cli("report", first, second, first, *both)
    assert (refusal.status, "--experiment" in refusal.err) == (2, True)
    refusal = cli("report", one, "--experiment", "two")
    assert (refusal.status, str(one) in refusal.err) == (2, True)
