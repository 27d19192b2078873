"""Sweeps with many domains, validation domains, given splits or no held-out domain."""

import csv
import io
import json
import re
import shutil
import subprocess

import pytest

import casn
from analysis.record.reader import read_record
from tune.tracking.runs import parameters, points, run_state

MANY = [f"site-{i:03}" for i in range(50)]
ROWS = ["erm", "irm", "groupdro", "mixup", "coral", "casn-base", "casn-irm", "casn-mmd"]


@pytest.fixture
def sweep(write_sweep):
    """Writes a sweep of one trial for each cell, whose curves `accuracy` gives."""

    def write(domains, groups, accuracy, rows=("erm",), seeds=(0,), data=None, **spec):
        val, rule = spec.get("val_domains", []), spec.get("selection", "training-domain")
        trials = [
            {
                "key": f"{row}-{i}-{seed}",
                "row": row,
                "train_domains": [name for name in domains if name not in [*group, *val]],
                "test_domains": group,
                "val_domains": val,
                "selection": rule,
                "seed": seed,
                "index": 0,
                "hparams": {},
                "steps": [0, 10],
                "times": [1.0, 2.0],
                "accuracy": accuracy(row, group, seed),
            }
            for row in rows
            for i, group in enumerate(groups)
            for seed in seeds
        ]
        plan = {"budgets": dict.fromkeys(rows, 1), "grids": {}, "test_domains": groups}
        data = {"name": "sites", "domains": list(domains), **(data or {})}
        return write_sweep(trials, {}, spec=spec, data=data, plan=plan | {"seeds": list(seeds)})

    return write


def by_number(row, group, seed):
    """Site i scores 20 + i in the mean over the seeds 0, 1 and 2."""
    curves = {name: [0.99, (19 + int(name[5:]) + seed) / 100] for name in group}
    return {"in": curves, "mean": {"out": [0.1, 0.2]}}


@pytest.fixture
def many(sweep):
    return sweep(MANY, [[name] for name in MANY[:10]], by_number, ROWS, (0, 1, 2))


@pytest.fixture
def subpopulations(sweep):
    """ERM scores 90 on a and 50 on b. IRM gains 1, 2 and 3 on a, and 19, 20 and 21 on b."""

    def accuracy(row, group, seed):
        a, b = (0.9, 0.5) if row == "erm" else (0.91 + seed / 100, 0.69 + seed / 100)
        return {"in": {"a": [1, a], "b": [1, b]}, "out": {"a": [0.1, 0.2], "b": [0.1, 0.2]}}

    counts = {name: {"in": 60, "out": 10, "test": 30} for name in "ab"}
    data = {"counts": counts, "examples": 200, "classes": ["x", "y"]}
    return sweep("ab", [[]], accuracy, ("erm", "irm"), (0, 1, 2), data)


@pytest.fixture
def validated(sweep):
    """The validation domain prefers the first step, and the training domain the second."""
    curves = {"in": {"c": [0.3, 0.6]}, "out": {"a": [0.1, 0.9], "b": [0.8, 0.7]}}
    return sweep(
        "abc",
        [["c"]],
        lambda *_: curves,
        data={"notes": ["no patient lies on both sides of a split"]},
        val_domains=["b"],
        selection="validation-domains",
        train={"domains_per_step": 8},
    )


def cells(text):
    lines = (line for line in text.splitlines() if line.startswith("| "))
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]


def test_many_domains_go_downwards_within_100_columns(cli, many):
    text = cli("report", many).out
    header, _, erm, *others = cells(text)
    assert header == ["algorithm", "average", "worst", "trials"]
    assert erm == ["erm", "24.5 ± 0.6", "20.0 ± 0.6 (site-000)", "1"]
    last = [figure for line in others if line[0] == "site-009" for figure in line[1:]]
    assert last == ["29.0 ± 0.6"] * (len(ROWS) + 1)
    assert max(len(line) for line in text.splitlines()) <= 100
    assert re.search(r"site-013\sand\s36\smore", text)
    lines = csv.DictReader(io.StringIO(cli("report", many, "--format", "csv").out))
    assert [line["domain"] for line in lines][:12] == [*MANY[:10], "", "site-000"]
    assert "<th>site-009</th><td>29.0 ± 0.6</td>" in casn.load_results(many)._repr_html_()


def test_a_row_has_one_note_for_its_many_missing_domains(many):
    for path in (many / "trials").glob("irm-[1-9]-0.json"):
        path.unlink()
    (note,) = casn.load_results(many).table().attrs["caveats"]
    assert re.search("irm .*site-001.* 6 more.*pending", note)


def test_a_large_group_has_a_short_heading_and_its_lowest_domain(cli, sweep):
    folder = sweep(MANY, [MANY[:21]], by_number, seeds=(1,))
    header, _, erm = cells(cli("report", folder).out)
    assert header[1] == "site-000+…+site-020 (21 domains)"
    assert erm[1:4] == ["30.0", "30.0", "20.0 (site-000)"]
    assert casn.best_config(folder, test_domain=header[1]).test_domain == "+".join(MANY[:21])


@pytest.mark.slow
def test_a_long_list_of_domains_compiles_as_latex(cli, sweep, unavailable):
    if not shutil.which("pdflatex"):
        unavailable("needs pdflatex with booktabs")
    folder = sweep(MANY, [MANY[:6], *([name] for name in MANY)], by_number, ROWS)
    assert cli("report", folder, "--output", folder / "t.tex").status == 0
    assert (folder / "t.tex").read_text().count("\nsite-049 & ") == 2
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "t.tex"]
    assert subprocess.run(command, cwd=folder, capture_output=True, timeout=100).returncode == 0
    log = (folder / "t.log").read_bytes()
    assert not any(sign in log for sign in (b"Float too large", b"Overfull", b"Missing character"))


def test_without_a_held_out_domain_each_domain_is_a_column(cli, subpopulations):
    table = casn.load_results(subpopulations).table()
    assert table.loc["irm"].to_dict() == pytest.approx(
        {"a": 92, "b": 70, "average": 81, "worst": 70}
    )
    report = json.loads(cli("report", subpopulations, "--format", "json").out)
    (irm,) = report["tables"][0]["comparison"]["rows"]
    # The seeds' averages gain 10, 11 and 12, and t at 2 degrees of freedom and 2.5% is 4.3027.
    assert irm["average"]["low"] == pytest.approx(11 - 4.3027 / 3**0.5, abs=1e-3)
    # The domain b is clearly the worst of both rows, so its own paired interval applies.
    assert irm["worst"]["low"] == pytest.approx(20 - 4.3027 / 3**0.5, abs=1e-3)
    assert "one test set" in cli("report", subpopulations).out


@pytest.mark.parametrize("command", ["report", "best"])
def test_nothing_is_then_called_held_out(cli, subpopulations, command):
    (subpopulations / "trials/irm-0-2.json").unlink()
    text = cli(command, subpopulations).out
    assert ("Missing: irm (seed 2:" if command == "report" else "irm/none/seed2 is") in text
    assert "held" not in " ".join(text.split()).replace("no domain is held out", "")


def test_best_then_needs_no_domain(subpopulations):
    best = casn.best_config(subpopulations, algorithm="erm", seed=0)
    assert (best.test_domain, best.step, best.test_accuracy) == (None, 10, pytest.approx(0.7))
    assert "None" not in str(best)
    with pytest.raises(casn.ResultsError):
        casn.best_config(subpopulations, test_domain="a")


def test_its_page_counts_the_test_rows(cli, subpopulations):
    page = cli("report", subpopulations, "--format", "html").out
    assert '<td data-value="100">100</td>' in page
    assert "held-out accuracy" not in page


def test_it_shares_no_table_with_held_out_figures(cli, subpopulations, tmp_path):
    paper = tmp_path / "paper.csv"
    paper.write_text("dataset,algorithm,domain,mean\nsites,erm,a,50\nsites,erm,b,60\n")
    assert "## Published: sites" in cli("report", subpopulations, "--published", paper).out


@pytest.mark.parametrize("rule", ["oracle", "leave-one-domain-out", "validation-domains"])
def test_a_rule_without_its_domains_is_refused(cli, subpopulations, rule):
    result = cli("report", subpopulations, "--selection", rule)
    assert (result.status, result.out, rule in result.err) == (2, "", True)


def test_validation_domains_select_and_every_departure_is_noted(cli, validated):
    results = casn.load_results(validated)
    assert results.table().loc["erm", "c"] == 30
    assert results.table("training-domain").loc["erm", "c"] == 60
    departures = "held out: a;.*validation.*: b;.* 8 .*no patient lies on both sides of a split"
    assert re.search(departures, " ".join(str(results).split()))


def test_the_oracle_needs_val_rows(cli, validated):
    result = cli("best", validated, "--selection", "oracle")
    assert (result.status, bool(re.search(r"val .*\bc\b", result.err))) == (2, True)
    assert cli("report", validated, "--format", "html").status == 0


def test_mlflows_validation_curve_is_the_rules_own(validated):
    record = read_record(validated)
    (trial,) = record.planned()
    found = points(trial, run_state(record, trial, selected=True))
    assert [value for name, value, *_ in found if name == "val/accuracy"] == [0.8, 0.7]
    assert parameters(trial)["val_domains"] == "b"
