"""Inputs that were once read wrongly, each with a hand-written spec and with `casn init`'s."""

import io
import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest

import casn
from casn.data.images.decode import open_image
from tune.search.plan import open_data

both = pytest.mark.parametrize("spec", ["by hand", "init"], indirect=True)


@pytest.fixture
def case(shared, tmp_path, monkeypatch):
    def make(name):
        monkeypatch.chdir(shutil.copytree(shared / "cases" / name, tmp_path / name))
        runpy.run_path(str(Path("make.py").absolute()))

    return make


@pytest.fixture
def spec(request, output_of):
    def write(dataset, **data):
        path = Path(f"{dataset}.yaml")
        if request.param == "by hand":
            path.write_text(json.dumps({"dataset": dataset, "data": data}))
        else:
            flags = [f"--{key.replace('_', '-')}={value}" for key, value in data.items()]
            output_of("init", dataset, "--output", path, *flags)
        return path

    return write


@pytest.fixture
def train(output_of):
    def run(spec, row="logistic", domain="C", *more):
        settings = f"algorithms=[{row}]", "space={}", "train={steps: 101, eval_every: 100}"
        words = [word for one in settings for word in ("--set", one)]
        return json.loads(output_of("train", spec, "--test-domain", domain, *words, *more))

    return run


@both
@pytest.mark.parametrize(
    ("name", "clean", "odd", "data"),
    [
        ("category-case", "clean.csv", "d.csv", {}),
        ("labels-warned", "clean.csv", "case.csv", {"positive": "yes"}),
        ("labels-warned", "clean.csv", "units.csv", {}),
    ],
)
def test_a_mended_table_scores_as_the_clean_one(case, spec, train, name, clean, odd, data):
    case(name)
    expected, found = train(spec(clean))["test_accuracy"], train(spec(odd, **data))["test_accuracy"]
    assert found == pytest.approx(expected, abs=0.005)
    assert found > 0.92


@both
@pytest.mark.parametrize(
    ("name", "table"),
    [
        ("duplicates", "across.csv"),
        ("duplicates", "within.csv"),
        ("id-leak", "id.csv"),
        ("id-leak", "record.csv"),
    ],
)
def test_coin_flips_score_about_half(case, spec, train, name, table):
    case(name)
    result = train(spec(table), "boosting")
    assert result["test_accuracy"] < 0.62
    assert result["val_accuracy"] < 0.7  # It is the best of several, on few rows.


@both
def test_patients_who_span_domains_stay_on_one_side(case, spec, train, cli):
    case("patient-across-domains")
    assert train(spec("d.csv"), "boosting")["test_accuracy"] < 0.62


@both
def test_a_code_for_a_gap_scores_as_if_it_were_stated(case, spec, train):
    case("sentinel-gaps")
    path = spec("table.csv")
    found = train(path, "logistic", "site3")
    assert found == train(path, "logistic", "site3", "--set", "data.missing=[-9999]")
    assert found["test_accuracy"] > 0.9


@both
@pytest.mark.parametrize(
    ("name", "dataset", "size", "data"),
    [
        ("jsonl-reviews", "reviews.jsonl", 90, {"text_column": "text"}),
        ("odd-exif", "photos", 36, {}),
        ("parquet-timestamps", "log.parquet", 90, {}),
        ("r-row-names", "log.csv", 90, {"label_column": "occupied", "domain_column": "room"}),
        ("table-per-domain", "projects", 90, {}),
        ("table-per-domain", "parts.parquet", 90, {}),
        ("text-pair", "pairs.csv", 120, {}),
        ("tsv-quoted-word", "reviews.tsv", 90, {}),
        ("tsv-stray-quote", "reviews.tsv", 90, {}),
    ],
)
def test_every_example_is_read(case, spec, name, dataset, size, data):
    case(name)
    model = {"model.backbone": "convnet-tiny"} if dataset == "photos" else {}
    found = open_data(casn.load_spec(spec(dataset, **data), model))
    assert (np.bincount(found.domain).tolist(), len(found.classes)) == ([size // 3] * 3, 2)
    if name == "odd-exif":
        tops = [np.asarray(open_image(file))[:16].mean() > 128 for file in found.files]
        assert tops == [found.classes[label] == "sky" for label in found.y]
    elif name == "text-pair":
        table = pd.read_csv(dataset)
        assert list(found.texts) == list(table.premise + "\n" + table.hypothesis)
    elif name.startswith("tsv"):
        assert list(found.texts) == list(pd.read_csv(dataset, sep="\t", quoting=3).text)
    elif name != "jsonl-reviews":
        assert found.x.shape[1] == (1 if name == "parquet-timestamps" else 2)


def test_a_column_of_timestamps_is_one_of_dates_in_either_format(case, output_of):
    case("parquet-timestamps")
    first, second = (output_of("data", "check", file) for file in ("log.csv", "log.parquet"))
    assert (first, "dates" in first) == (second, True)


@both
def test_the_notes_name_a_column_that_tells_the_label(case, spec, run_here, output_of, tmp_path):
    case("label-in-a-feature")
    little = {"algorithms": ["logistic"], "space": {}, "seeds": [0], "search.trials": 1}
    run_here(casn.load_spec(spec("table.csv"), little), tmp_path / "sweep")
    for words in (("data", "check", "table.csv"), ("report", tmp_path / "sweep")):
        assert "subtype alone tells the label in all 300" in " ".join(output_of(*words).split())
    best = casn.best_config(tmp_path / "sweep", test_domain="site2")
    assert "subtype" in casn.load_model(best.checkpoint).columns


@pytest.mark.parametrize(
    ("name", "table", "cause"),
    [
        ("labels-warned", "na.csv", "label looks missing"),
        ("multi-label", "table.csv", "lists"),
        ("numeric-target", "decimals.csv", "regression"),
        ("numeric-target", "whole.csv", "regression"),
    ],
)
def test_labels_that_are_no_classes_get_one_refusal(case, cli, name, table, cause):
    case(name)
    Path("mine.yaml").write_text(f"dataset: {table}")
    commands = [f"data check {table}", f"init {table} --output new.yaml", "sweep mine.yaml"]
    for command in commands + [f"data check {table} --positive Edema"] * (cause == "lists"):
        result = cli(*command.split())
        assert (result.status, result.err.count("Error"), cause in result.err) == (2, 1, True)


@both
def test_unknown_labels_are_not_scored(case, spec, train, cli):
    case("evaluate-positive")
    train(spec("d.csv", positive="yes"), "logistic", "C", "--checkpoint", "m")
    result = cli("evaluate", "m", "new.csv")
    assert (result.status, "N, Y" in result.err) == (2, True)


@both
def test_shifted_input_is_answered_or_explained(case, spec, train, cli, request):
    case("predict-shifted")
    train(spec("d.csv"), "logistic", "C", "--checkpoint", "m")
    found = {name: cli("predict", "m", f"{name}.csv") for name in (
        "ok", "days", "minus999", "abbreviated", "blank", "underscore"
    )}  # fmt: skip
    labels = {name: pd.read_csv(io.StringIO(one.out)).label for name, one in found.items()}
    assert (found["ok"].err, labels["ok"].notna().all()) == ("", True)
    assert labels["days"].isna().all()
    assert labels["minus999"].isna().equals(pd.read_csv("minus999.csv").age == -999)
    assert all("age: " in found[name].err for name in ("days", "minus999"))
    share = (pd.read_csv("abbreviated.csv").cp == "TA").mean()
    assert f"TA, in {share:.0%}" in found["abbreviated"].err
    assert labels["blank"].drop(2).equals(labels["ok"][:6].drop(2))
    if request.node.callspec.params["spec"] == "init":  # Once is enough for the slow export.
        cli("export", "m", "--to", "onnx", "--output", "m.onnx")
        table = pd.read_csv("underscore.csv")
        feed = {"age": table.age.to_numpy("float32"), "cp": table.cp.to_numpy(object)}
        (answers,) = onnxruntime.InferenceSession("m.onnx").run(["label"], feed)
        assert answers.tolist() == labels["underscore"].tolist() == labels["ok"].tolist()
