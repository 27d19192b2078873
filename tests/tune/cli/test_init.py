import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import casn
from analysis.selection.spec_writer import comment, setting
from tune.search.space import resolve_rows
from tune.spec.yaml_file import parse_yaml

REFERENCE_ROWS = ["majority", "logistic", "boosting"]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def started(cli, *arguments):
    """The spec that `casn init` writes, which a sweep accepts without a doubt."""
    written = cli("init", *arguments)
    assert written.status == 0, written.err
    path = Path(written.out.strip())
    planned = cli("sweep", path, "--dry-run")
    assert (planned.status, planned.err) == (0, "")
    return path, casn.load_spec(path)


def test_a_built_in_data_set(cli):
    path, spec = started(cli, "RotatedDigits")
    assert (path.name, spec.dataset) == ("rotated-digits.yaml", "rotated-digits")
    assert (spec.exogeneity, spec.test_domains) == (["base", "irm", "mmd"], None)
    assert cli("init", "rotated-digits").status == 2


def test_two_domains_get_the_rows_that_can_train_on_one(cli, blobs):
    arrays = blobs(domains=("no", "015"))
    frame = pd.DataFrame(arrays["x"]).assign(Kind=arrays["y"], site=arrays["domain"], note="x")
    frame.to_csv("my #1: data.csv", index=False)
    assert "--label-column" in cli("init", "my #1: data.csv").err
    assert not list(Path().glob("*.yaml"))
    options = ["--label-column", "Kind", "--domain-column", "site", "--ignore-columns", "note"]
    path, spec = started(cli, "my #1: data.csv", "--output", "specs/a.yaml", *options)
    assert (spec.exogeneity, spec.model.backbone) == (["base"], None)
    assert "'../my #1: data.csv'" in path.read_text()
    assert "groupdro" not in path.read_text()
    result = json.loads(cli("train", path, "--test-domain", "no", "--set", "train.steps=50").out)
    assert result["val_accuracy"] > 0.6


def test_of_many_domains_the_largest_are_held_out(cli, blobs):
    arrays = blobs(domains=tuple("abcdefgh"), size=30)
    np.savez("many.npz", **{name: values[5:-5] for name, values in arrays.items()})
    assert started(cli, "many.npz")[1].test_domains == [[name] for name in "bcdefg"]


@pytest.mark.parametrize(
    ("side", "model"), [(32, ("convnet-tiny", None)), (64, ("hf:facebook/dinov2-small", True))]
)
def test_the_backbone_suits_the_images(cli, side, model):
    for i in range(18):
        (folder := Path("photos", "abc"[i % 3], "xy"[i % 2])).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (side, side), (i, 0, 0)).save(folder / f"{i}.png")
    spec = started(cli, "photos")[1]
    assert (spec.model.backbone, spec.model.frozen) == model
    assert spec.algorithms[2:] == (REFERENCE_ROWS if spec.model.frozen else [])


@pytest.mark.parametrize(
    "name", ["no", "015", "null", "~", "a: b #c", "[x]", "'\"", "a\nb", "é😀", "\x85", " a", "1e3"]
)
def test_any_name_survives_as_text(name):
    text = "\n".join([comment(name), setting("one", name, name), setting("two", [[name]])])
    assert parse_yaml(text, "spec") == {"one": name, "two": [[name]]}


def test_the_trials_are_counted_and_the_commented_search_is_the_default(cli, blobs):
    np.savez("t.npz", **blobs())
    # 3 domains and 5 seeds, each with 3 trials for six rows and 1 for majority.
    assert "285 trials" in cli("init", "t.npz").err
    text = Path("t.yaml").read_text()
    Path("u.yaml").write_text(
        text.replace("space: {}", "space:\n" + "\n".join(re.findall("#(   \\w+: {low.*)", text)))
    )
    before, after = casn.load_spec("t.yaml"), casn.load_spec("u.yaml")
    assert after.space.keys() - before.space.keys() == {"lambda", "delta", "lr"}
    assert resolve_rows(after)["casn-irm"].space == resolve_rows(before)["casn-irm"].space


def test_a_domain_with_classes_of_its_own_cannot_be_held_out(cli, blobs):
    arrays = blobs()
    np.savez("t.npz", **arrays | {"y": arrays["y"] + 3 * (arrays["domain"] == "c")})
    Path("a.yaml").write_text("dataset: t.npz")
    for command in ("init t.npz", "sweep a.yaml --dry-run", "train a.yaml --test-domain c"):
        result = cli(*command.split())
        assert (result.status, "domain c " in result.err) == (2, True)
    assert not Path("t.yaml").exists()
    assert cli("sweep", "a.yaml", "--dry-run", "--set", "test_domains=[a]").status == 0


def test_a_folder_as_the_spec_points_to_init(cli):
    Path("photos").mkdir()
    result = cli("sweep", "photos")
    assert (result.status, "`casn init photos`" in result.err) == (2, True)


def test_the_report_says_how_much_data_there_is(cli, small, run_here, tmp_path):
    y = ["cat", "dog"] * 12 + ["cat"] * 5
    np.savez("t.npz", x=np.eye(29), y=y, domain=["a"] * 13 + ["b"] * 11 + ["c"] * 5)
    run_here(small(dataset=tmp_path / "t.npz", algorithms=["erm"]), tmp_path / "out")
    page = cli("report", "out", "--format", "html").out
    text = " ".join(re.sub("<[^>]*>", " ", page).split())
    assert "29 examples" in text
    assert "a 13 11 2 none b 11 9 2 none c 5 4 1 dog" in text


def test_hundreds_of_domains_share_the_steps_and_small_ones_are_left_out(cli, blobs):
    arrays = blobs([f"d{i:03}" for i in range(300)], 20)
    np.savez("many.npz", **{name: values[:-18] for name, values in arrays.items()})
    assert cli("init", "many.npz").status == 0
    spec = casn.load_spec("many.yaml")
    assert (spec.train.domains_per_step, spec.data.min_domain_size) == (8, 20)


def test_the_datas_own_splits_say_which_domains_validate_and_are_held_out(cli):
    parts = {"a": ["train", "val"], "b": ["train"], "c": ["val"], "d": ["test"]}
    lines = [
        f"{name},{splits[i % len(splits)]},{'xy'[i % 3 > 0]},{i * i / 7}"
        for name, splits in parts.items()
        for i in range(20)
    ]
    Path("wilds.csv").write_text("\n".join(["domain,split,label,size", *lines]))
    assert cli("init", "wilds.csv", "--split-column", "split").status == 0
    spec = casn.load_spec("wilds.yaml")
    assert (spec.train_domains, spec.val_domains, spec.test_domains) == (["a", "b"], ["c"], [["d"]])
    assert spec.selection == "validation-domains"


@pytest.mark.parametrize(
    ("example", "flags"),
    [
        ("heart", "--label-column disease --domain-column hospital"),
        ("sentences", "--domain-column site"),
        (
            "diabetes",
            "--label-column readmitted --domain-column admission_source_id "
            "--positive <30 --positive >30",
        ),
    ],
)
def test_a_real_table_gets_the_settings_of_its_example(cli, shared, example, flags):
    expected = casn.load_spec(Path(__file__).parents[3] / "examples" / f"{example}.yaml")
    table = shared / "data" / Path(expected.dataset).name
    result = cli("init", table, "--output", "mine.yaml", *flags.split())
    assert result.status == 0, result.err
    written = casn.load_spec("mine.yaml")
    assert (written.model, written.algorithms) == (expected.model, expected.algorithms)
    for key, value in expected.data:
        found = getattr(written.data, key)
        assert sorted(found) == sorted(value) if isinstance(value, list) else found == value, key


def write_visits(domains, **columns):
    rows = np.arange(240)
    frame = {"size": rows**2 % 17 / 4, "label": rows % 2, "domain": rows * domains // 240}
    pd.DataFrame(frame | columns).to_csv("visits.csv", index=False)
    return "visits.csv"


def test_a_domain_with_val_rows_alone_validates(cli):
    table = write_visits(4, part=["train", "val", "test"] * 60 + ["val"] * 60)
    assert cli("init", table, "--split-column", "part").status == 0
    spec = casn.load_spec("visits.yaml")
    assert (spec.val_domains, spec.test_domains) == (["3"], [["0"], ["1"], ["2"]])


def test_splits_without_train_rows_are_refused(cli):
    table = write_visits(4, part=["val", "test"] * 120)
    result = cli("init", table, "--split-column", "part")
    assert (result.status, "train" in result.err) == (2, True)


@pytest.mark.parametrize(
    ("domains", "train_on", "pointed"),
    [
        ("2018 2019 2020", "earlier", False),
        ("b1 b2 b10", "others", True),
        ("x y z", "others", False),
    ],
)
def test_domains_in_time_train_on_the_past_and_numbered_ones_are_told_of_it(
    cli, domains, train_on, pointed
):
    result = cli("init", write_visits(3, domain=np.repeat(domains.split(), 80)))
    assert casn.load_spec("visits.yaml").train_on == train_on
    assert ("train_on: earlier" in result.err) == pointed
    assert cli("sweep", "visits.yaml", "--dry-run").status == 0


def test_a_group_that_repeats_the_domain_is_ignored(cli):
    assert cli("init", write_visits(12, subject=np.arange(240) // 20 + 100)).status == 0
    data = casn.load_spec("visits.yaml").data
    assert (data.group_column, data.ignore_columns) == (None, ["subject"])


def test_a_group_with_gaps_is_not_dropped_in_silence(cli):
    result = cli("init", write_visits(4, patient=[None, *(f"p{i // 4}" for i in range(239))]))
    assert re.search("1 row .* patient", result.err)
    assert casn.load_spec("visits.yaml").data.group_column == "patient"


ROWS = np.arange(240)
PLACES = np.array(["land", "water"])[ROWS // 7 % 2]
SUBGROUPS = "--subgroup-column place"


@pytest.mark.parametrize(
    ("one_in", "flags", "metric", "balance"),
    [
        (4, "", "accuracy", None),
        (5, "", "balanced_accuracy", "auto"),
        (5, "--metric AUROC", "auroc", "auto"),
        (5, "--metric accuracy", "accuracy", None),
        (5, "--metric worst-group", "worst_group", "auto"),
        (2, "--metric f1", "f1", "auto"),
        (2, SUBGROUPS, "worst_group", "subgroups"),
        (5, SUBGROUPS, "worst_group", "subgroups"),
        (5, f"{SUBGROUPS} --metric auroc", "auroc", "auto"),
    ],
)
def test_the_metric_and_the_balance_fit_the_classes(cli, one_in, flags, metric, balance):
    table = write_visits(3, label=np.where(ROWS % one_in, "well", "ill"), place=PLACES)
    result = cli("init", table, *flags.split())
    spec = casn.load_spec("visits.yaml")
    assert (spec.metric, spec.space.get("balance")) == (metric, balance)
    assert spec.data.subgroup_column == ("place" if SUBGROUPS in flags else None)
    reason = re.search("balanced_accuracy.* ill .* 48 of 240", result.err)
    assert bool(reason) == (metric == "balanced_accuracy")


def test_a_class_is_judged_after_positive_and_without_test_rows(cli):
    assert cli("init", write_visits(3, label=ROWS % 6), "--positive", "0").status == 0
    assert casn.load_spec("visits.yaml").metric == "balanced_accuracy"
    table = write_visits(
        4, label=(ROWS % 2) * (ROWS < 60), part=np.where(ROWS < 60, "train", "test")
    )
    assert cli("init", table, "--split-column", "part", "--output", "given.yaml").status == 0
    assert casn.load_spec("given.yaml").metric == "accuracy"


@pytest.mark.parametrize("name", ["recall", ""])
def test_an_unknown_metric_is_refused(cli, name):
    result = cli("init", write_visits(3), "--metric", name)
    assert (result.status, "balanced_accuracy" in result.err) == (2, True)
    assert not Path("visits.yaml").exists()


@pytest.mark.parametrize("flags", ["", SUBGROUPS])
def test_every_row_of_the_spec_trains(cli, run_here, tmp_path, flags):
    table = write_visits(3, label=np.where(ROWS % 5, "well", "ill"), place=PLACES)
    assert cli("init", table, *flags.split()).status == 0
    less = {"seeds": [0], "test_domains": ["0"], "search.trials": 1, "train.steps": 3}
    trials = run_here(casn.load_spec("visits.yaml", less), tmp_path / "out")
    assert {trial.row: trial.status for trial in trials} == dict.fromkeys(
        ["erm", "casn-base", "casn-irm", "casn-mmd", *REFERENCE_ROWS], "finished"
    )
    assert {trial.hparams["balance"] for trial in trials} == {"subgroups" if flags else "auto"}


def test_each_problem_is_an_error_of_its_own(cli):
    table = write_visits(3, label=np.where(ROWS == 5, "", "ill"), dose=[*ROWS[1:] / 7, "high"])
    lines = cli("init", table).err.splitlines()
    problems = [line for line in lines if not line.startswith(("  ", "Warning: "))]
    assert len(problems) > 1
    assert all(line.startswith("Error: ") for line in problems)


def test_the_fix_for_an_entry_that_no_row_uses_can_be_typed(cli, table_file):
    path, _ = started(cli, table_file)
    path.write_text(path.read_text().replace("space: {}", "space: {lr: 0.01, delta: 3}"))
    command = ["sweep", path, "--dry-run", "--set", "algorithms=[erm,logistic]"]
    refused = cli(*command)
    assert refused.status == 2
    fix = re.search(r"on the command line: (.*?)\)", refused.err)[1]
    assert cli(*command, *fix.split()).status == 0
    assert list(casn.load_spec(path, {"space.delta": None}).space) == ["lr"]
    assert "delta" in cli("sweep", path, "--dry-run", "--set", "space.detla=null").err


@pytest.mark.parametrize("setting", ["space.delta=", "space.dropout=null"])
def test_only_a_typed_null_removes_an_entry_that_exists(cli, table_file, setting):
    path = cli("init", table_file).out.strip()
    refused = cli("sweep", path, "--dry-run", "--set", setting)
    assert (refused.status, setting.partition("=")[0] in refused.err) == (2, True)
