import csv
import io
import json
import re
import shutil

import pytest

import casn

RULES = ["training-domain", "leave-one-domain-out", "oracle"]


@pytest.fixture
def write_run(tmp_path):
    """Writes a run of two evaluations on three domains, all of which score `accuracy`."""

    def write(name, test_envs, accuracy=0.5, done=True, hparams=None, **changes):
        args = {"dataset": "Toy", "algorithm": "ERM", "hparams_seed": 0, "trial_seed": 0}
        args |= {"test_envs": test_envs, "steps": None, **changes}
        scores = {f"env{i}_{split}_acc": accuracy for i in range(3) for split in ("in", "out")}
        lines = [{"args": args, "hparams": hparams or {}, "step": s, **scores} for s in (0, 9)]
        folder = tmp_path / "sweep" / name
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / "results.jsonl").open("a") as file:
            file.writelines(json.dumps(line) + "\n" for line in lines)
        if done:
            (folder / "done").touch()
        return folder.parent

    return write


@pytest.mark.parametrize("number", range(3), ids=RULES)
def test_every_cell_of_domainbeds_own_tables(cli, shared, number):
    text = (shared / "reference/domainbed-sweep-tables.txt").read_text()
    by_domain, averages = re.findall(r"^ERM +(.*)$", text, re.MULTILINE)[2 * number :][:2]
    expected = re.findall(r"([\d.]+) \+/- ([\d.]+)", f"{by_domain} {averages}")
    sweep = shared / "reference/domainbed-sweep"
    out = cli("report", sweep, "--ddof", 0, "--selection", RULES[number], "--format", "csv").out
    lines = list(csv.DictReader(io.StringIO(out)))[:5]
    assert [(f"{float(x['mean']):.1f}", f"{float(x['stderr']):.1f}") for x in lines] == expected
    assert [line["domain"] for line in lines] == ["C", "L", "S", "V", ""]
    assert {(x["dataset"], x["algorithm"], x["selection"]) for x in lines} == {
        ("VLCS", "erm", RULES[number])
    }


def test_python_and_best_read_it_too(shared):
    sweep = shared / "reference/domainbed-sweep"
    results = casn.load_results(sweep)
    assert (results.complete, len(results.trials)) == (True, 16)
    assert "Left out" not in str(results)
    picks = [casn.best_config(sweep, test_domain="S", seed=s, selection="oracle") for s in (0, 1)]
    assert sum(pick.test_accuracy for pick in picks) / 2 == pytest.approx(0.716, abs=5e-4)
    assert {(pick.step, pick.checkpoint, pick.retrain) for pick in picks} == {(1000, None, None)}


def test_a_missing_auxiliary_run_is_not_passed_over_in_silence(cli, shared, tmp_path):
    sweep = shutil.copytree(shared / "reference/domainbed-sweep", tmp_path / "sweep")
    shutil.rmtree(sweep / "0657090f9a83ff76efe083a104fde93a")  # It holds out L and S.
    out = cli("report", sweep, "--selection", "leave-one-domain-out").out
    assert re.findall(r"Provisional: erm on (\w)", out) == ["L", "S"]
    assert "†" not in cli("report", sweep).out


def test_a_rule_without_its_runs_says_what_to_launch(cli, write_run):
    result = cli("report", write_run("a", [0]), "--selection", "leave-one-domain-out")
    assert result.status == 2
    assert " 2 " in result.err
    assert "--single_test_envs" in result.err


def test_a_run_that_has_not_ended_is_pending(cli, write_run):
    write_run("a", [0], 0.5)
    sweep = write_run("b", [0], 0.9, done=False, hparams_seed=7)
    with (sweep / "b/results.jsonl").open("a") as file:
        file.write('{"args": {"algo')
    assert "| erm       | 50.0 † |" in cli("report", sweep).out


def test_a_restarted_run_counts_once(write_run):
    write_run("a", [0], 0.9, done=False)
    assert casn.load_results(write_run("a", [0], 0.25)).table().loc["erm", "env0"] == 25


def test_each_data_set_has_its_table_and_a_row_may_be_called_casn(cli, write_run):
    write_run("a", [0], 0.5, algorithm="CaSN")
    sweep = write_run("b", [2], 0.75, dataset="ColoredMNIST")
    lines = cli("report", sweep, "--format", "csv").out.splitlines()
    assert lines[1] == "ColoredMNIST,erm,training-domain,domain,-90%,75.0,,1,accuracy,False"
    assert lines[4] == "Toy,casn,training-domain,domain,env0,50.0,,1,accuracy,False"
    with pytest.raises(casn.ResultsError, match="ColoredMNIST, Toy"):
        casn.load_results(sweep)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({}, "sweep/b"),
        ({"trial_seed": 1, "hparams": {"resnet18": True}}, "ResNet-18"),
        ({"trial_seed": 1, "holdout_fraction": 0.05}, "holdout_fraction"),
        ({"trial_seed": None}, "b/results.jsonl"),
    ],
)
def test_runs_that_do_not_belong_together_are_named(cli, write_run, changes, message):
    write_run("a", [0])
    result = cli("report", write_run("b", [0], **changes))
    assert (result.status, result.out) == (2, "")
    assert message in result.err


def test_its_own_departures_from_the_protocol_are_listed(cli, write_run):
    sweep = write_run("a", [0], hparams={"data_augmentation": False})
    assert "data_augmentation False" in cli("report", sweep).out
