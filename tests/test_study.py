"""The study's specs keep to its plan, and its summary equals a calculation by hand."""

import importlib
import json
import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import stats

import casn

STUDY = Path(__file__).resolve().parents[1] / "study"
SPECS = sorted((STUDY / "specs").glob("*.yaml"))


@pytest.fixture
def script(monkeypatch, capsys):
    monkeypatch.syspath_prepend(STUDY)

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(STUDY / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_each_data_set_has_a_spec_with_the_planned_seeds_and_budget(script):
    assert {path.stem for path in SPECS} == set(importlib.import_module("summarise").TITLES)
    specs = list(map(casn.load_spec, SPECS))
    assert {(tuple(spec.seeds), spec.search.trials) for spec in specs} == {
        ((10, 11, 12, 13, 14), 3)
    }


def test_the_summary_has_paired_intervals_and_every_winner(script, table_file, run_here, tmp_path):
    less = {"dataset": str(table_file), "test_domains": ["c"], "search.trials": 1}
    spec = casn.load_spec(STUDY / "specs" / "pacs.yaml", less | {"train.steps": 11})
    run_here(spec, tmp_path / "pacs", stop_after=54)
    plot, winners = tmp_path / "plot.png", tmp_path / "winners.csv"
    command = "summarise.py", tmp_path, "--only", "pacs", "--plot", plot, "--winners", winners
    with pytest.raises(SystemExit):
        script(*command)
    assert not winners.exists()
    run_here(spec, tmp_path / "pacs")
    printed = script(*command).replace("−", "-").replace("*", "")

    scores = {}
    for path in (tmp_path / "pacs" / "trials").iterdir():
        trial = json.loads(path.read_text())
        best = np.mean(
            [trial["scores"]["accuracy"]["out"][domain] for domain in "ab"], axis=0
        ).argmax()
        scores[trial["seed"], trial["row"]] = 100 * trial["scores"]["accuracy"]["in"]["c"][best]
    scores = pd.Series(scores).unstack()
    for baseline, section in (("erm", 1), ("casn-no-m", 3)):
        test = stats.ttest_rel(scores["wide-delta"], scores[baseline])
        low, high = test.confidence_interval(1 - 0.05 / 4)  # Three variants, and wide-delta.
        line = printed.split("## ")[section].split("| wide-delta")[1].splitlines()[0]
        assert f"{(low + high) / 2:+.1f} [{low:+.1f}, {high:+.1f}]" in line
    kept = pd.read_csv(winners)
    assert len(kept) == 11 * 5
    assert set(kept[kept.algorithm == "wide-delta"].delta) == {5}
    assert Image.open(plot).format == "PNG"


def test_only_trials_with_an_informative_bound_count(script):
    bound = importlib.import_module("bound")
    trials = pd.DataFrame({
        "algorithm": "wide-delta",
        "test_domain": "c",
        "selected": [True, False, False, False, True, True],
        "bound/upper": [0.1, 0.2, 0.3, 0.4, 1.0, 1.5],
        "test/bound/risk": [0.2, 0.1, 0.1, 0.5, 0.6, 0.1],
        "test_accuracy": [0.8, 0.9, 0.7, 0.6, 0.5, 1.0],
        "val_accuracy": [0.6, 0.5, 0.7, 0.8, 0.9, 0.1],
    })  # fmt: skip
    assert bound.informative_winners(trials) == {"wide-delta": "2 of 3"}
    # One swap of neighbours among five: ρ = 1 - 6·2 / (5·24).
    assert list(bound.predictive_power(trials).values()) == ["3 of 5", "+0.90", "−1.00"]
    assert list(bound.predictive_power(trials[5:]).values()) == ["0 of 0", "–", "–"]


def test_the_gas_batches_become_one_table(script, tmp_path):
    for batch in range(1, 11):
        (tmp_path / f"batch{batch}.dat").write_text(f"4 1:{batch}.5 128:-2\n")
    script("gas_table.py", tmp_path, tmp_path / "gas.csv")
    table = pd.read_csv(tmp_path / "gas.csv")
    assert table.shape == (5, 130)
    assert table.iloc[2][["batch", "gas", "sensor1_1", "sensor16_8"]].tolist() == [
        "batch6", 4, 6.5, -2
    ]  # fmt: skip
