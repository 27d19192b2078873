import re
import time

import pytest
from rich.text import Text

from analysis.record.rows import Row
from analysis.record.schema import DataSummary, Manifest, Plan, Trial
from analysis.record.sweep import Record
from tune.events import TrialResult
from tune.progress import SweepProgress


@pytest.fixture
def shown(monkeypatch, capsys, tmp_path):
    """What a sweep prints whose i-th cell has a validation accuracy of i percent."""

    def run(held_out, live, ends_at=None):
        for name, value in {"TERM": "xterm", "COLUMNS": 100, "TTY_COMPATIBLE": int(live)}.items():
            monkeypatch.setenv(name, str(value))
        clock = [0]
        monkeypatch.setattr(time, "monotonic", lambda: clock[0])
        plan = Plan(budgets={"erm": 1}, grids={}, test_domains=held_out, seeds=[0])
        domains = ["train", *(name for group in held_out for name in group)]
        manifest = Manifest(
            id="", name="sweep", spec={}, data=DataSummary(name="", domains=domains), plan=plan,
            rows={"erm": Row(name="erm", algorithm="erm")}, regime="features", precision="fp32",
            tie_tolerance=0,
        )  # fmt: skip
        record = Record(tmp_path, manifest, [])
        with SweepProgress(record, len(held_out)) as progress:
            progress.on_sweep_start()
            for i, domains in enumerate(held_out):
                accuracy = {
                    "out": {name: [i / 100] for name in ("train", *domains)},
                    "in": {name: [0.5] for name in domains or ["train"]},
                }
                cell = {"row": "erm", "test_domains": domains, "seed": 0, "index": 0, "hparams": {}}
                trial = Trial(
                    key=str(i),
                    train_domains=["train"],
                    steps=[0],
                    scores={"accuracy": accuracy},
                    selection="training-domain",
                    metric="accuracy",
                    tie_tolerance=0,
                    **cell,
                )
                record.add(trial)
                clock[0] = ends_at[i] if ends_at else 0
                progress.on_trial_end(TrialResult(trial))
        return Text.from_ansi(capsys.readouterr().err).plain

    return run


def domains(count):
    return [(f"site{i}",) for i in range(count)]


@pytest.mark.parametrize(
    ("held_out", "heading", "scores"),
    [
        ([()], "none", "0.0"),
        (domains(3), "site0 site1 site2", "0.0 1.0 2.0"),
        ([tuple("abcdefg")], "a+…+g (7 domains)", "0.0"),
        (domains(40), "mean of 40", "19.5"),
    ],
)
def test_the_live_table_names_its_columns_and_has_few(shown, held_out, heading, scores):
    last = shown(held_out, live=True).rpartition("held out")[2]
    assert " ".join(last.split()).startswith(f"{heading} erm {scores}")


def test_a_log_gets_one_line_for_each_row(shown):
    (line,) = [line for line in shown(domains(40), live=False).splitlines() if "erm" in line]
    assert "19.5%" in line


@pytest.mark.parametrize(
    ("ends_at", "left"),
    [
        ([500, 520, 540, 560], ["40 s", "20 s"]),  # The slow start does not count.
        ([14, 16, 17, 18], []),  # Trials that end together say nothing of the pace.
    ],
)
def test_the_time_left_follows_the_pace_since_the_first_result(shown, ends_at, left):
    assert re.findall(r"\d+ s\b", shown(domains(4), live=False, ends_at=ends_at)) == left
