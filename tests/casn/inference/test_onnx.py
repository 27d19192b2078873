"""Each file is used through the functions that the docs print."""

import io
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch

import casn
from casn._shadowing import ROOT

OWN = """
import torch
from casn import Algorithm

class Own(Algorithm):
    def update(self, x, y, step):
        return {{"loss": 0.0}}

    def predict(self, x):
        logits = super().predict(x)
        return {}
"""


@pytest.fixture(scope="module")
def docs():
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/models.md").read_text(), re.DOTALL)
    names = {}
    for block in (block for block in blocks if "def label_" in block):
        exec(block.partition("\nsession = ")[0], names)
    return SimpleNamespace(**names)


@pytest.fixture
def exported(cli, tmp_path):
    def export(checkpoint):
        result = cli("export", checkpoint, "--to", "onnx", "--output", tmp_path / "model.onnx")
        assert result.status == 0, result.err
        assert str(ROOT).encode() not in (tmp_path / "model.onnx").read_bytes()
        return onnxruntime.InferenceSession(tmp_path / "model.onnx")

    return export


@pytest.fixture
def agree(cli):
    def check(found, checkpoint, inputs):
        result = cli("predict", checkpoint, inputs, "--probabilities", "--precision", "fp32")
        expected = pd.read_csv(io.StringIO(result.out), dtype={"label": str})
        np.testing.assert_allclose(found[0], expected.filter(like="p:"), atol=1e-5)
        assert found[1].astype(str).tolist() == expected["label"].str.removeprefix("'").tolist()

    return check


@pytest.mark.parametrize(
    "row",
    [
        "erm",
        *(pytest.param(r, marks=pytest.mark.slow) for r in ("majority", "logistic", "boosting")),
    ],
)
def test_a_raw_table_with_gaps_and_new_categories(exported, agree, docs, ward, tmp_path, row):
    table = ward.table.astype(str)
    table.loc[:2, "pain"], table.loc[3:5, "age"] = ["SHARP", "new", "NA"], ["", "?", "1e3"]
    table.loc[6:8, "ward"] = ["7", "12.0", "99"]
    table.to_csv(tmp_path / "new.csv", index=False)
    found = docs.label_rows(exported(ward.checkpoints[row]), tmp_path / "new.csv")
    agree(found, ward.checkpoints[row], tmp_path / "new.csv")


@pytest.mark.slow
def test_a_table_of_numbers_gives_no_label_for_a_gap(exported, agree, docs, swept, workshop):
    checkpoint = swept["table"].best.checkpoint
    session = exported(checkpoint)
    agree(docs.label_rows(session, workshop / "table.csv"), checkpoint, workshop / "table.csv")
    feed = {one.name: np.float32([1, np.nan]) for one in session.get_inputs()}
    chances, labels = session.run(None, feed)
    assert (np.isnan(chances).all(1).tolist(), labels[1]) == ([False, True], "")


@pytest.mark.slow
def test_features_without_names(exported, agree, swept, blobs, table_file):
    checkpoint = swept["array"].best.checkpoint
    agree(exported(checkpoint).run(None, {"x": blobs()["x"]}), checkpoint, table_file)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["frozen", "tuned", "small"])
def test_images(exported, agree, docs, swept, workshop, kind):
    checkpoint, folder = swept[kind].best.checkpoint, workshop / "images/c"
    agree(docs.label_images(exported(checkpoint), sorted(folder.glob("*/*"))), checkpoint, folder)


@pytest.mark.slow
def test_texts(exported, agree, docs, reviews):
    found = docs.label_texts(exported(reviews.checkpoint), reviews.table["review"].tolist())
    agree(found, reviews.checkpoint, reviews.file)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        ("logits - logits.mean(0)", "depend on the batch"),
        ("logits if logits.sum() > 0 else -logits", "cannot be written as ONNX"),
    ],
)
def test_what_onnx_cannot_hold_is_refused_and_goes_to_mlflow(
    cli, small, run_here, tmp_path, monkeypatch, answer, reason
):
    monkeypatch.chdir(tmp_path)
    Path("own.py").write_text(OWN.format(answer))
    run_here(small(algorithms=["own:Own"], search__trials=1), tmp_path / "sweep")
    words = "export", casn.best_config("sweep").checkpoint, "--algorithm", "own.py:Own"
    result = cli(*words, "--to", "onnx", "--output", "out")
    assert (result.status, Path("out").exists()) == (2, False)
    assert reason in result.err
    assert "--to mlflow" in result.err
    assert cli(*words, "--to", "mlflow", "--output", "out").status == 0


def test_a_file_is_not_replaced_and_a_missing_extra_is_named(cli, ward, tmp_path, monkeypatch):
    words = "export", ward.checkpoint, "--to", "onnx", "--output"
    assert "exists already" in cli(*words, ward.file).err
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    assert "casn[onnx]" in cli(*words, tmp_path / "model.onnx").err


@pytest.mark.slow
def test_the_free_axes_are_given_as_torch_2_6_takes_them(exported, reviews, monkeypatch):
    export = torch.onnx.export

    def as_in_2_6(*arguments, dynamic_shapes, **options):
        if any(isinstance(axis, str) for axes in dynamic_shapes for axis in axes.values()):
            raise ValueError("Unexpected dimension mapped to index 0")
        return export(*arguments, dynamic_shapes=dynamic_shapes, **options)

    monkeypatch.setattr(torch.onnx, "export", as_in_2_6)
    assert [one.shape for one in exported(reviews.checkpoint).get_inputs()] == [["n", "length"]] * 2
