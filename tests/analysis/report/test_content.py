"""What the page and the exports hold, on sweeps whose answer is plain."""

import csv
import html
import itertools
import json
import re

import pytest

WOBBLE = (-0.001, 0.0, 0.001)


@pytest.fixture
def sweep(write_sweep, trial):
    """Each row scores the same on a and b. All but the first wobble from seed to seed."""

    def write(scores, seeds=3, budget=1, **changes):
        trials = [
            trial(row, domain, seed, 0, 0.9, score + WOBBLE[seed] * bool(i))
            for i, (row, score) in enumerate(scores.items())
            for domain, seed in itertools.product("ab", range(seeds))
        ]
        return write_sweep(trials, dict.fromkeys(scores, budget), range(seeds), **changes)

    return write


@pytest.fixture
def page(cli):
    return lambda folder, *options: cli("report", folder, "--format", "html", *options).out


def first_screen(page):
    text = page[page.index('id="answer"') : page.index("</section>")]
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", text)).split())


def saved(page, form):
    """By title."""
    found = re.findall(f'data-title="toy: ([^"]*)"[^>]* data-{form}="([^"]*)"', page)
    return {title: html.unescape(text) for title, text in found}


def test_each_row_is_set_against_the_baseline_on_its_backbone(sweep, page):
    scores = {"erm@x": 0.7, "casn-base@x": 0.7, "erm@y": 0.9, "casn-base@y": 0.85}
    found = re.findall(r"([+-]\S+) (?:\[[^]]*\] )?against (\S+)", first_screen(page(sweep(scores))))
    assert found == [("+0.0", "erm@x"), ("+20.0", "erm@x"), ("-5.0", "erm@y")]


@pytest.mark.parametrize(
    ("size", "commands"),
    [
        ({}, ["refit DIR --checkpoint toy.safetensors"]),
        ({"budget": 2}, ["sweep SPEC --out DIR"]),
        (
            {"seeds": 2},
            ["sweep SPEC --out DIR --set seeds.within=1", "refit DIR --checkpoint toy.safetensors"],
        ),
    ],
)
def test_the_next_commands(sweep, page, size, commands):
    text = page(sweep({"erm": 0.7, "casn-base": 0.8}, **size))
    assert re.findall('<code class="whole">casn (.*?)<', text) == commands


def test_a_folder_in_the_default_place_is_named(sweep, page, tmp_path):
    (tmp_path / "runs").mkdir()
    folder = sweep({"erm": 0.7}).rename(tmp_path / "runs/toy")
    assert "casn refit runs/toy --checkpoint" in first_screen(page(folder))


def test_the_trials_behind_the_row_casn_are_marked(write_sweep, trial, page):
    val = {"casn-base": (0.9, 0.5), "casn-irm": (0.6, 0.7)}
    trials = [
        trial(row, domain, 0, 0, its[i], 0.5, delta=3.0 + i, **{"lambda": len(row) / 100})
        for row, its in val.items()
        for i, domain in enumerate("ab")
    ]
    text = saved(page(write_sweep(trials, dict.fromkeys(val, 1))), "csv")["winners"]
    assert [line.split(",")[:6] for line in text.splitlines() if ",casn," in line] == [
        ["casn-base", "casn", "a", "0", "0.09", "3.0"],
        ["casn-irm", "casn", "b", "0", "0.08", "4.0"],
    ]


def test_it_speaks_of_the_metric_and_warns_of_the_majority_class(sweep, page):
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
    text = first_screen(page(folder))
    assert re.search("majority class on a: erm, logistic.*AUROC in %.* 50.0 ± 0.0", text)
    assert "accuracy" not in text.lower()


def test_the_winners_by_other_metrics(write_sweep, trial, page):
    def scored(row, domain, index, val, auroc):
        curves = {"in": {domain: [auroc]}, "out": {}}
        return trial(row, domain, 0, index, val, 0.9) | {"scores": {"auroc": curves}}

    trials = [
        *(scored("erm", "a", 0, 0.8, 0.6), scored("erm", "a", 1, 0.7, 0.99)),
        *(scored("erm", "b", 0, 0.8, 0.7), scored("erm", "c", 0, 0.8, None)),
        scored("irm", "a", 0, 0.8, 0.5),
    ]
    text = saved(page(write_sweep(trials, {"erm": 2, "irm": 1}, domains="abc")), "copy")
    lines = [line.split("\t")[:3] for line in text["average by each metric"].splitlines()]
    assert lines == [["algorithm", "accuracy", "AUROC"], ["erm", "90.0", "65.0"], ["irm", "–", "–"]]


def test_a_copy_of_the_differences_has_plain_numbers(sweep, page):
    copies = saved(page(sweep({"erm": 0.7, "casn-base": 0.8, "irm": 0.6})), "copy")
    lines = [line.split("\t")[1:5] for line in copies["differences"].splitlines()[1:]]
    assert lines == [["+10.0", "+9.8", "+10.2", "better"], ["-10.0", "-10.2", "-9.8", "worse"]]
    assert "'" not in "".join(copies.values())


@pytest.mark.parametrize("budget", [1, 2])
def test_every_export_of_an_unfinished_sweep_says_so(sweep, page, budget):
    text = page(sweep({"erm": 0.7, "casn-base": 0.8}, budget=budget))
    scores = csv.DictReader(saved(text, "csv")["scores"].splitlines())
    assert {line["provisional"] for line in scores} == {str(budget == 2)}
    for form, mark in (
        ("copy", "†|provisional"),
        ("tex", "dagger|provisional"),
        ("csv", "True|sweep\n.*,provisional"),
    ):
        tables = saved(text, form)
        assert len(tables) == 3
        assert {bool(re.search(mark, one)) for one in tables.values()} == {budget == 2}


def test_latex_has_the_papers_names_labels_and_marks(sweep, cli):
    scores = {"erm": 0.7, "casn-irm": 0.8, "groupdro": 0.6, "mmd": 0.7, "my-erm": 0.6}
    text = cli("report", sweep(scores), "--format", "latex").out
    assert re.findall(r"label\{(.*)\}", text) == ["tab:toy", "tab:toy-verdicts"]
    lines = [line.split(" & ") for line in text.splitlines() if line.endswith("& 1 \\\\")]
    marks = {line[0]: "".join(re.findall(r"\^\{(.)\}", "".join(line[1:]))) for line in lines}
    assert marks == {"ERM": "", "CaSN (irm)": "++", "GroupDRO": "--", "MMD": "==", "my-erm": "--"}


def test_the_oracle_reads_the_last_step_of_trials_that_ran_out_of_patience(
    small, run_here, cli, page, tmp_path
):
    train = {"steps": 300, "eval_every": 2, "patience": 1}
    trials = run_here(small(algorithms=["erm"], train=train, search__trials=3), tmp_path)
    assert max(one.steps[-1] for one in trials) < 299
    curves = [one.scores["accuracy"] for one in sorted(trials, key=lambda one: -one.index)]
    last = max(curves, key=lambda one: one["out"]["c"][-1])["in"]["c"][-1]
    done = cli("report", tmp_path, "--selection", "oracle")
    assert f"| erm       | {100 * last:.1f} " in done.out
    assert "each trial's last step" in " ".join(done.out.split())
    assert "oracle" in first_screen(page(tmp_path, "--selection", "oracle"))
