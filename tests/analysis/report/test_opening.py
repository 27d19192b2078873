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


@pytest.mark.parametrize(
    ("scores", "seeds", "headline"),
    [
        ({"casn-base": 0.8}, 3, "CaSN helped on your data. casn-base did better than erm on"),
        ({"casn-base": 0.7}, 3, "CaSN did no better than standard training (ERM)"),
        ({"casn-base": 0.6}, 3, "on your data. casn-base did worse than erm on average and on"),
        ({"casn-base": 0.8, "casn-irm": 0.6}, 3, "CaSN's results are mixed."),
        ({"casn-base": 0.8}, 2, "This sweep cannot say whether CaSN helped: that takes 3 seeds."),
        ({"casn-base": 0.7, "boosting": 0.9}, 3, "CaSN did no better"),
        ({"irm": 0.8}, 3, "irm is better than erm in average and worst-domain accuracy."),
    ],
)
def test_the_headline_follows_the_verdicts(sweep, scores, seeds, headline):
    assert headline in Opening(report(sweep({"erm": 0.7} | scores, seeds))).headline


def test_the_figures_their_range_and_the_best_model(sweep):
    opening = Opening(report(sweep({"erm": 0.7, "casn-base": 0.8})))
    assert opening.figures == [
        "The average held-out accuracy is 70.0% for erm, against 80.0% for casn-base "
        "(10.0 points higher)."
    ]
    # 0.1 / √3 points, times Student's t of 6.205 for 2.5% at 2 degrees of freedom, is 0.36.
    assert "+9.6 to +10.4 points for casn-base" in opening.certainty[0]
    assert opening.best_model[0].startswith("casn-base")
    assert "optimistic" in opening.best_model[-1]
    assert [command for _, command in opening.steps] == [
        "casn refit DIR --checkpoint toy.safetensors"
    ]


def test_wide_ranges_are_explained_where_they_stand(sweep, write_sweep, trial):
    assert "so wide" not in str(Opening(report(sweep({"erm": 0.7, "casn-base": 0.8}))).certainty)
    trials = [
        trial(row, domain, seed, 0, 0.9, 0.7 + spread * (seed - 1))
        for row, spread in {"erm": 0, "casn-base": 0.05}.items()
        for domain, seed in itertools.product("ab", range(3))
    ]
    found = report(write_sweep(trials, {"erm": 1, "casn-base": 1}, range(3), name="noisy"))
    # 5 / √3 points, times Student's t of 6.205, is 17.9.
    ranges, why, *_ = Opening(found).certainty
    assert "-17.9 to +17.9 points" in ranges
    assert why.startswith("The ranges are so wide because a few seeds")


def test_a_named_row_counts_as_its_algorithm(sweep):
    folder = sweep({"erm": 0.7, "wide": 0.8}, rows={"wide": {"algorithm": "casn-base"}})
    assert Opening(report(folder)).headline.startswith("CaSN helped on your data. wide did better")


def test_a_better_backbone_is_not_credited_to_casn(sweep):
    scores = {"erm@x": 0.7, "casn-base@x": 0.7, "erm@y": 0.9, "casn-base@y": 0.9}
    opening = Opening(report(sweep(scores)))
    assert opening.headline.startswith("CaSN did no better")
    assert opening.backbones == [
        "The average of erm is 70.0% on x and 90.0% on y.",
        "erm@y did better than erm@x on average and on the worst domain.",
    ]


def test_many_ranges_are_summed_up_and_none_is_dropped(sweep):
    scores = {"erm": 0.7} | {f"row{i}": 0.6 + i / 20 for i in range(7)}
    # 0.1 / √3 points, times Student's t of 16.69 for 5% / 14 at 2 degrees of freedom, is 0.96.
    assert "-11.0 to +21.0 points for all 7 rows" in Opening(report(sweep(scores))).certainty[0]


def test_the_command_for_more_seeds_keeps_the_old_ones(sweep):
    steps = Opening(report(sweep({"erm": 0.7, "casn-base": 0.8}, seeds=2))).steps
    assert shlex.split(dict(steps)["To get a verdict, add seeds."])[-1] == "seeds=[0,1,2,3]"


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
    assert "The average held-out AUROC is 50.0% for erm" in answer
    assert "No better than the majority class on a: erm, logistic." in answer
    assert "accuracy" not in (answer + page[page.index('id="better"') :]).lower()
    other = Opening(report(folder, metric=ACCURACY))
    assert "90.0% for erm" in other.figures[0]
    assert "the sweep's own AUROC" in other.best_model[1]


def test_a_wide_range_is_not_passed_off_as_no_gain(write_sweep, trial):
    def doubt(name, differences):
        trials = [
            trial(row, "a", seed, 0, 0.9, 0.7 + difference * (row != "erm"))
            for row in ("erm", "casn-base")
            for seed, difference in enumerate(differences)
        ]
        budgets = {"erm": 1, "casn-base": 1}
        return Opening(report(write_sweep(trials, budgets, range(3), "a", name))).doubt

    assert "vary too much to rule out even a large gain" in doubt("noisy", (-0.05, 0, 0.05))
    assert "an average gain of more than 0.4 points is unlikely" in doubt("steady", WOBBLE)
    assert "an average gain of any size is unlikely" in doubt("worse", (-0.101, -0.1, -0.099))
    assert doubt("better", (0.101, 0.1, 0.099)) == ""


def test_the_other_methods_are_named_best_first(sweep):
    scores = {"erm": 0.7, "casn-base": 0.7, "majority": 0.6, "logistic": 0.8}
    said = "Among the other methods it is 80.0% for logistic and 60.0% for majority."
    assert said in Opening(report(sweep(scores))).figures


def test_the_oracle_is_warned_of_without_a_verdict(sweep):
    record = read_record(sweep({"erm": 0.7}, seeds=1)).under(Oracle)
    found = SweepReport(record, compare([build_table(record)])[0])
    assert Opening(found).warnings[0].startswith("Test data chose these models")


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
