import csv
import io
import math
import re

import pytest

import casn


def figures(text):
    return {
        (line["algorithm"], line["statistic"], line["domain"]): (
            line["mean"] and pytest.approx(float(line["mean"])),
            line["stderr"] and pytest.approx(float(line["stderr"]), abs=1e-9),
            int(line["seeds"]),
        )
        for line in csv.DictReader(io.StringIO(text))
    }


def test_csv_has_each_domain_the_average_and_the_worst(cli, write_sweep, two_seeds):
    folder = write_sweep(two_seeds, {"erm": 2}, seeds=(0, 1))
    text = cli("report", folder, "--format", "csv").out
    assert text.startswith(
        "dataset,algorithm,selection,statistic,domain,mean,stderr,seeds,metric,provisional\n"
        "letters,erm,training-domain,domain,a,"
    )
    assert figures(text) == {
        ("erm", "domain", "a"): (70, 10, 2),
        ("erm", "domain", "b"): (80, 10, 2),
        ("erm", "average", ""): (75, 0, 2),  # Both seeds average 75.
        ("erm", "worst", "a"): (70, 10, 2),  # Not 65, the mean of each seed's worst.
    }
    small = figures(cli("report", folder, "--format", "csv", "--ddof", "0").out)
    assert small["erm", "domain", "a"] == (70, 10 / math.sqrt(2), 2)


def test_markdown_names_its_rule_backbone_and_departures(cli, write_sweep, two_seeds):
    text = cli("report", write_sweep(two_seeds, {"erm": 2}, seeds=(0, 1))).out
    assert "| erm       | 70.0 ± 10.0 | 80.0 ± 10.0 | 75.0 ± 0.0 | 70.0 ± 10.0 (a) | 2 " in text
    for statement in ("training-domain", "timm:resnet18", "0/1/2"):
        assert statement in text
    assert "†" not in text


@pytest.mark.parametrize("ddof", [0, 1])
def test_one_seed_has_no_standard_error(cli, write_sweep, trial, ddof):
    folder = write_sweep([trial("erm", "a", 0, 0, 0.5, 0.25)], {"erm": 1}, domains="a")
    text = cli("report", folder, "--format", "csv", "--ddof", ddof).out
    assert figures(text)["erm", "domain", "a"] == (25, "", 1)


def test_a_missing_cell_takes_the_average_and_worst_with_it(cli, write_sweep, two_seeds):
    two_seeds[2]["status"], two_seeds[3]["status"] = "diverged", "failed"
    folder = write_sweep(two_seeds, {"erm": 2}, seeds=(0, 1))
    (reason,) = casn.load_results(folder).table().attrs["caveats"]
    assert re.search("erm on a .*seed 1.*1 diverged, 1 failed", reason)
    result = cli("report", folder, "--format", "csv")
    assert figures(result.out) == {
        ("erm", "domain", "a"): ("", "", 1),
        ("erm", "domain", "b"): (80, 10, 2),
        ("erm", "average", ""): ("", "", 1),
        ("erm", "worst", ""): ("", "", 1),
    }
    assert reason in result.err
    markdown = cli("report", folder).out
    assert "| missing | 80.0 ± 10.0 | missing | missing |" in markdown
    assert reason in markdown
    table = casn.load_results(folder).table()
    assert table.isna().loc["erm"].tolist() == [True, False, True, True]
    assert "0/1/2" in table.attrs.pop("setup")[1]
    assert table.attrs == {
        "selection": "training-domain", "metric": "accuracy", "caveats": [reason], "warnings": []
    }  # fmt: skip


def test_a_figure_from_part_of_the_budget_is_marked(cli, write_sweep, two_seeds):
    text = cli("report", write_sweep(two_seeds[:-1], {"erm": 2}, seeds=(0, 1))).out
    assert "| 70.0 ± 10.0 | 80.0 ± 10.0 † | 75.0 ± 0.0 † | 70.0 ± 10.0 † (a) |" in text
    assert re.search("erm on b .*seed 1.*1 pending", text)


def test_trials_outside_the_plan_are_left_out_and_counted(cli, write_sweep, two_seeds):
    text = cli("report", write_sweep(two_seeds, {"erm": 2}, seeds=(1,))).out
    assert "| 80.0 | 70.0 | 75.0 " in text
    assert re.search("4 trials .*seed 0", text)
    text = cli("report", write_sweep(two_seeds, {"erm": 1}, (0, 1), "b", name="narrow")).out
    assert re.search(r"6 trials .*budget.*domain a\b", text)
    assert "never held out: a" in text


def test_the_combined_row_picks_its_variant_by_validation(write_sweep, trial):
    trials = [
        trial("casn-base", "a", 0, 0, 0.9, 0.3),
        trial("casn-irm", "a", 0, 0, 0.8, 0.9),
        trial("casn-base", "b", 0, 0, 0.6, 0.8),
        trial("casn-irm", "b", 0, 0, 0.7, 0.5),
    ]
    results = casn.load_results(write_sweep(trials, {"casn-base": 1, "casn-irm": 1}))
    assert results.table().loc["casn"].to_dict() == pytest.approx(
        {"a": 30, "b": 50, "average": 40, "worst": 30}
    )
    assert "| 30.0 (a) | 2 " in str(results)
    alone = casn.load_results(write_sweep(trials[::2], {"casn-base": 1}, name="alone"))
    assert alone.table().index.tolist() == ["casn-base"]


def test_names_stay_text_in_markdown(cli, write_sweep, trial):
    names = ["art_painting", "x|<b>"]
    folder = write_sweep([trial("erm", n, 0, 0, 0.5, 0.5) for n in names], {"erm": 1}, [0], names)
    assert r"| art_painting | x\|\<b\> |" in cli("report", folder).out


def test_two_sweeps_on_one_data_set_stay_apart(cli, write_sweep, two_seeds, tmp_path):
    folders = [write_sweep(two_seeds, {"erm": 2}, name=name) for name in ("one", "two")]
    assert cli("report", *folders, "--output", tmp_path / "both.csv").out == ""
    lines = csv.DictReader(io.StringIO((tmp_path / "both.csv").read_text()))
    assert {line["dataset"] for line in lines} == {f"letters ({folder})" for folder in folders}


def test_csv_sends_the_departures_to_standard_error(cli, write_sweep, two_seeds):
    result = cli("report", write_sweep(two_seeds, {"erm": 2}, seeds=(0, 1)), "--format", "csv")
    assert "0/1/2" in result.err
    assert "0/1/2" not in result.out
