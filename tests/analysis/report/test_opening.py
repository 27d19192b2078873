"""What the page says first, on sweeps whose answer is plain."""

import itertools
import json
import shlex

import pytest

from analysis.record.reader import read_record
from analysis.record.rules import Oracle
from analysis.report import grids, sentences
from analysis.report.opening import Opening
from analysis.report.sections import SweepReport
from analysis.tables.build import build_table
from analysis.tables.significance import compare
from casn.metrics import ACCURACY

WOBBLE = (-0.001, 0.0, 0.001)


def report(folder, **options):
    record = read_record(folder, bounds=True)
    return SweepReport(record, compare([build_table(record, **options)])[0])


@pytest.fixture
def sweep(write_sweep, trial):
    """Each row scores the same on a and b. All but the first wobble from seed to seed."""

    def write(scores, seeds=3, **changes):
        trials = [
            trial(row, domain, seed, 0, 0.9, score + WOBBLE[seed] * bool(i))
            for i, (row, score) in enumerate(scores.items())
            for domain, seed in itertools.product("ab", range(seeds))
        ]
        return write_sweep(trials, dict.fromkeys(scores, 1), range(seeds), **changes)

    return write


def test_a_named_row_counts_as_its_algorithm(sweep):
    folder = sweep({"erm": 0.7, "wide": 0.8}, rows={"wide": {"algorithm": "casn-base"}})
    assert Opening(report(folder)).headline.startswith("CaSN helped on your data. wide did better")


def test_a_better_backbone_is_not_credited_to_casn(sweep):
    scores = {"erm@x": 0.7, "casn-base@x": 0.7, "erm@y": 0.9, "casn-base@y": 0.9}
    opening = Opening(report(sweep(scores)))
    assert "the same" in opening.headline
    assert opening.news[0].startswith("erm@y did better than erm@x")


def test_the_command_for_more_seeds_keeps_the_old_ones(sweep):
    steps = Opening(report(sweep({"erm": 0.7, "casn-base": 0.8}, seeds=2))).steps
    assert shlex.split(steps[-1][1])[-1] == "seeds.within=1"


def test_the_trials_behind_the_row_casn_are_listed_and_marked(write_sweep, trial):
    val = {"casn-base": (0.9, 0.5), "casn-irm": (0.6, 0.7)}
    trials = [
        trial(row, domain, 0, 0, its[i], 0.5, delta=3.0 + i, **{"lambda": len(row) / 100})
        for row, its in val.items()
        for i, domain in enumerate("ab")
    ]
    found = report(write_sweep(trials, dict.fromkeys(val, 1)))
    lines = [line.split(",")[:5] for line in grids.casn_winners(found).csv().splitlines()]
    assert lines == [
        ["held out", "seed", "variant", "lambda", "delta"],
        ["a", "0", "casn-base", "0.09", "3.0"],
        ["b", "0", "casn-irm", "0.08", "4.0"],
    ]
    assert [line[1].text for line in grids.winners(found).lines] == ["casn", "", "", "casn"]
    assert "casn-base won once and casn-irm won once" in sentences.what_won(found)


def test_it_speaks_of_the_metric_and_warns_of_the_majority_class(cli, sweep):
    folder = sweep({"erm": 0.9, "logistic": 0.9})
    for path in (folder / "trials").iterdir():
        one = json.loads(path.read_text())
        halves = {split: {name: [0.5] for name in its} for split, its in one["accuracy"].items()}
        one |= {"metric": "auroc", "scores": {"auroc": halves}}
        one["majority"] = {one["test_domains"][0]: {"auroc": 0.5}}
        path.write_text(json.dumps(one))
    manifest = json.loads((folder / "sweep.json").read_text())
    manifest["spec"]["metric"] = "auroc"
    (folder / "sweep.json").write_text(json.dumps(manifest))
    page = cli("report", folder, "--format", "html").out
    answer = page[page.index('id="answer"') : page.index('id="words"')]
    assert "AUROC is 50.0%" in answer
    assert "No better than the majority class on a: erm, logistic." in answer
    assert "accuracy" not in (answer + page[page.index('id="better"') :]).lower()
    other = Opening(report(folder, metric=ACCURACY))
    assert "the sweep's own AUROC" in other.best_model[1]


def test_the_oracle_is_warned_of_without_a_verdict(sweep):
    record = read_record(sweep({"erm": 0.7}, seeds=1)).under(Oracle)
    found = SweepReport(record, compare([build_table(record)])[0])
    assert Opening(found).reservations[0].startswith("Test data chose these models")


def test_the_winners_by_other_metrics(write_sweep, trial):
    def scored(row, domain, index, val, auroc):
        curves = {"in": {domain: [auroc]}, "out": {}}
        return trial(row, domain, 0, index, val, 0.9) | {"scores": {"auroc": curves}}

    trials = [
        *(scored("erm", "a", 0, 0.8, 0.6), scored("erm", "a", 1, 0.7, 0.99)),
        *(scored("erm", "b", 0, 0.8, 0.7), scored("erm", "c", 0, 0.8, None)),
        scored("irm", "a", 0, 0.8, 0.5),
    ]
    found = report(write_sweep(trials, {"erm": 2, "irm": 1}, domains="abc"))
    assert grids.by_metric(found).copied().splitlines() == [
        "algorithm\taccuracy\tAUROC",
        "erm\t90.0\t65.0",
        "irm\t–\t–",
    ]


def test_the_gain_of_the_later_trials(write_sweep, trial):
    trials = [trial("erm", "a", 0, i, val, 0.5) for i, val in enumerate((0.70, 0.74))]
    said = sentences.last_gain(report(write_sweep(trials, {"erm": 2}, domains="a")))
    assert said == "Going from 1 to 2 trials gained 4.0 points in validation for erm."
