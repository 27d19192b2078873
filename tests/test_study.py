"""The study's specs keep to its plan, and its summary equals a calculation by hand."""

import json
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import io, stats

import casn

STUDY = Path(__file__).resolve().parents[1] / "study"


@pytest.fixture
def script(monkeypatch, capsys):
    monkeypatch.syspath_prepend(STUDY)

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(STUDY / name), run_name="__main__")
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize(
    ("kind", "count", "trials", "seeds"), [("new", 4, 3, 5), ("development", 7, 1, 3)]
)
def test_the_specs_have_the_planned_seeds_and_budget(kind, count, trials, seeds):
    specs = list(map(casn.load_spec, (STUDY / "specs" / kind).glob("*.yaml")))
    assert [spec.search.trials for spec in specs] == [trials] * count
    assert {tuple(spec.seeds[:seeds]) for spec in specs} == {tuple(range(20, 20 + seeds))}


def test_the_summary_has_paired_intervals_and_every_winner(script, table_file, run_here, tmp_path):
    less = {"dataset": str(table_file), "test_domains": ["c"], "search.trials": 1}
    less |= {"train.steps": 11, "train.eval_every": 5}
    spec = casn.load_spec(STUDY / "specs" / "new" / "office.yaml", less)
    folder, plot, winners = tmp_path / "office", tmp_path / "plot.png", tmp_path / "winners"
    command = "summarise.py", folder, "--plot", plot, "--winners", winners
    run_here(spec, folder, stop_after=34)
    with pytest.raises(SystemExit):
        script(*command)
    assert not winners.exists()
    run_here(spec, folder)
    printed = script(*command).replace("−", "-").replace("*", "")

    scores, last_m = {}, {}
    for path in (folder / "trials").iterdir():
        trial = json.loads(path.read_text())
        cell, accuracy = (trial["seed"], trial["row"]), trial["scores"]["accuracy"]
        if trial["row"] not in ("majority", "logistic"):
            validation = np.mean([accuracy["out"][domain] for domain in "ab"], axis=0)
            scores[cell] = 100 * accuracy["in"]["c"][1 + validation[1:].round(9).argmax()]
        if trial["row"] in ("casn-base", "casn-irm", "casn-mmd"):
            last_m[cell] = trial["metrics"]["bound/m"][-1]
    scores = pd.Series(scores).unstack()
    for baseline, section in (("erm", 1), ("casn-no-m", 3)):
        test = stats.ttest_rel(scores["casn-base"], scores[baseline])
        low, high = test.confidence_interval(1 - 0.05 / 3)  # The three variants hold together.
        line = printed.split("## ")[section].split("| casn-base")[1].splitlines()[0]
        shown = list(map(float, re.findall(r"[+-][\d.]+", line)))
        assert shown == pytest.approx([(low + high) / 2, low, high], abs=0.051)
    assert f" {sum(m < 0.5 for m in last_m.values())} of 15 " in printed
    kept = pd.read_csv(winners / "office.csv", index_col=["seed", "algorithm"])
    assert len(kept) == 7 * 5
    assert kept.last_m.dropna().to_dict() == pytest.approx(last_m, abs=1e-5)
    assert Image.open(plot).format == "PNG"


def test_the_gas_batches_become_one_table(script, tmp_path):
    for batch in range(1, 11):
        (tmp_path / f"batch{batch}.dat").write_text(f"4 1:{batch}.5 128:-2\n")
    script("prepare.py", "gas", tmp_path, tmp_path)
    table = pd.read_csv(tmp_path / "gas.csv")
    assert table.shape == (5, 130)
    assert table.iloc[2][["batch", "gas", "sensor1_1", "sensor16_8"]].tolist() == [
        "batch6", 4, 6.5, -2
    ]  # fmt: skip


def test_no_count_of_bugs_stays_a_feature(script, tmp_path):
    text = "classname ; linesAddedUntil: ; bugs ; majorBugs ; \na ; 7 ; 2 ; 1 ; \nb ; 9 ; 0 ; 0 ; "
    for project in ("equinox", "jdt", "lucene", "mylyn", "pde"):
        (tmp_path / f"{project}.csv").write_text(text)
    script("prepare.py", "bugs", tmp_path, tmp_path)
    table = pd.read_csv(tmp_path / "bugs.csv")
    assert table[2:4].to_dict("list") == {
        "linesAddedUntil": [7, 9], "project": ["jdt", "jdt"], "buggy": [True, False]
    }  # fmt: skip


def test_rain_is_any_event_with_rain_and_its_amount_is_no_feature(script, tmp_path):
    text = "city,low_temp,precip,events\nA,1,T,Fog ; Rain\nA,2,0,\nB,3,1,Snow\n"
    (tmp_path / "Weather.csv").write_text(text)
    script("prepare.py", "rain", tmp_path, tmp_path)
    assert pd.read_csv(tmp_path / "rain.csv").to_dict("list") == {
        "low_temp": [1, 2, 3], "city": ["A", "A", "B"], "rain": [True, False, False]
    }  # fmt: skip


def test_each_photo_becomes_shares_and_keeps_its_source(script, tmp_path):
    for n, source in enumerate(("amazon", "Caltech10", "dslr", "webcam"), 1):
        arrays = {"fts": [[n, 3 * n]] * n, "labels": [[n]] * n}
        io.savemat(tmp_path / f"{source}_SURF_L10.mat", arrays)
    script("prepare.py", "office", tmp_path, tmp_path)
    saved = np.load(tmp_path / "office.npz")
    assert saved["x"].tolist() == [[0.25, 0.75]] * 10
    assert saved["y"][saved["domain"] == "dslr"].tolist() == [3, 3, 3]
