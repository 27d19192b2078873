"""Rows that get no label, the labels' type, and that all ways to predict agree on both."""

import io
import sys

import mlflow.pyfunc
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch

import casn
from casn.data.open import make_dataset, open_dataset
from casn.data.options import DataOptions
from casn.inference.preprocessor import Preprocessor
from casn.models.network import Network
from tune.train import train_once


@pytest.fixture(scope="module")
def trained(small, tmp_path_factory):
    def train(frame):
        folder = tmp_path_factory.mktemp("model")
        frame.to_csv(folder / "t.csv", index=False)
        spec = small(dataset=folder / "t.csv", algorithms=["logistic"], space={})
        train_once(spec, None, None, None, folder / "m.safetensors")
        return folder / "m.safetensors"

    return train


def patients(labels=(0, 1), size=300):
    rng, y = np.random.default_rng(0), np.arange(size) % 2
    return pd.DataFrame(
        {
            "age": (50 + 10 * y + rng.normal(0, 8, size)).round(),
            "dose": [f"{value:.2f} mg" for value in rng.uniform(1, 9, size)],
            "pain": np.array(["Große Enge", "typical angina"])[y ^ (rng.random(size) < 0.1)],
            "score": np.where(rng.random(size) < 0.1, 999, rng.integers(10, size=size)),
            "label": np.array(labels)[y],
            "domain": np.repeat(list("abc"), size // 3),
        }
    )


@pytest.fixture(scope="module")
def checkpoint(trained):
    return trained(patients())


@pytest.mark.parametrize("labels", [(3, 10), (False, True), (0.5, 1.0), ("007", "7"), ("a", "1")])
def test_labels_are_what_pandas_reads(trained, labels):
    frame = patients(labels)
    model = casn.load_model(trained(frame))
    found = model.predict(frame).label
    assert (model.classes, found.dtype) == (tuple(sorted(labels)), frame.label.dtype)
    assert (found == frame.label).mean() == model.evaluate(frame).overall["accuracy"] > 0.8
    assert model.probabilities(frame).idxmax(axis=1).tolist() == found.tolist()


@pytest.mark.parametrize(
    ("age", "labelled"), [(18250, False), (-999, False), (0, True), (300, True)]
)
def test_a_value_far_outside_training_gets_no_label_unless_allowed(
    cli, checkpoint, tmp_path, age, labelled
):
    frame = patients()[:6]
    frame.loc[2, "age"] = age
    frame.to_csv(tmp_path / "new.csv", index=False)
    result = cli("predict", checkpoint, tmp_path / "new.csv")
    answers = pd.read_csv(io.StringIO(result.out)).label
    assert answers.notna().tolist() == [True, True, labelled, True, True, True]
    assert (result.status, "age: 1 row, from line 4" in result.err) == (1 - labelled, not labelled)
    for command in ("predict", "evaluate"):
        assert cli(command, checkpoint, tmp_path / "new.csv", "--allow-outliers").status == 0


def test_a_gap_that_the_model_cannot_fill_costs_only_its_row(trained, tmp_path, caplog):
    model = casn.load_model(trained(patients()[["age", "label", "domain"]]))
    for content in ("age\n30\n\n90\n", "age,note\n30,a\n,\n\n90,b\n"):
        (tmp_path / "new.csv").write_text(content)
        assert model.predict(tmp_path / "new.csv").label.to_dict() == {1: 0, 2: None, 3: 1}
    assert "age: 1 row" in caplog.text


def test_empty_rows_are_no_examples_to_score(checkpoint, tmp_path):
    frame, model = patients(), casn.load_model(checkpoint)
    header, *rows = frame.to_csv(index=False).splitlines()
    (tmp_path / "new.csv").write_text("\n".join([header, ",,,,,", *rows]))
    found, expected = model.evaluate(tmp_path / "new.csv"), model.evaluate(frame)
    assert (found.overall, [*found.errors.index - 2]) == (
        expected.overall,
        [*expected.errors.index],
    )


@pytest.mark.slow
@pytest.mark.parametrize("flags", [(), ("--allow-outliers",)])
def test_the_command_python_mlflow_and_onnx_agree(
    output_of, cli, checkpoint, tmp_path, monkeypatch, flags
):
    monkeypatch.setattr(sys, "path", list(sys.path))  # MLflow adds the model's code to it.
    frame = patients()[:120]
    frame["age"] = np.resize([55, 18250, -999, np.nan, 54, 56, 53], 120)
    spellings = ["typical_angina", " Typical  ANGINA.", "ｔｙｐｉｃａｌangina", "TA", "GROSSE enge"]
    frame["pain"] = np.resize([*spellings, "große_enge", "NA", "typical"], 120)
    frame.to_csv(path := tmp_path / "new.csv", index=False)
    expected = casn.load_model(checkpoint, allow_outliers=bool(flags)).predict(
        path, probabilities=True
    )
    assert expected.label.isna().sum() == (0 if flags else 34)
    labels = expected.label.astype(float).to_numpy()

    printed = pd.read_csv(io.StringIO(cli("predict", checkpoint, path, *flags).out))
    for kind in ("mlflow", "onnx"):
        output_of("export", checkpoint, "--to", kind, "--output", tmp_path / kind, *flags)
    served = mlflow.pyfunc.load_model(tmp_path / "mlflow").predict(pd.read_csv(path))
    numbers = frame.assign(dose=frame.dose.str[:-3])[["age", "dose", "score"]].astype("float32")
    feed = {name: numbers[name].to_numpy() for name in numbers} | {
        "pain": frame.pain.to_numpy(object)
    }
    chances, answers = onnxruntime.InferenceSession(tmp_path / "onnx").run(None, feed)
    np.testing.assert_allclose(chances, expected.filter(like="p:"), atol=1e-5)
    for found in (printed.label, served.label, np.where(answers < 0, np.nan, answers)):
        np.testing.assert_array_equal(np.array(found, float), labels)


@pytest.mark.parametrize(
    ("name", "label", "domain"),
    [
        ("heart.csv", "disease", "hospital"),
        ("diabetes-130.csv.gz", "readmitted", "admission_source_id"),
    ],
)
def test_a_real_new_domain_is_not_outside(shared, name, label, domain):
    options = DataOptions(label_column=label, domain_column=domain, min_domain_size=100)
    data = open_dataset(str(shared / "data" / name), options)
    for held_out in range(len(data.domains)):
        new = data.domain == held_out
        fitted, encoded = Preprocessor.fit(data, np.flatnonzero(~new)[::5], Network(), "fp32")
        assert fitted.limits(torch.from_numpy(encoded.x[new][:5000])).any(1).float().mean() <= 0.01


def test_a_dimension_that_was_nearly_silent_in_an_embedding_may_wake():
    x = np.random.default_rng(0).random((60, 8)) * [*[1] * 7, 1e-4]
    data = make_dataset(pd.DataFrame({"embedding": list(x)}), np.arange(60) % 2)
    limits = Preprocessor.fit(data, np.arange(60), Network(), "fp32")[0].limits
    assert limits(torch.tensor([[1.0] * 8, [100.0] * 8])).any(1).tolist() == [False, True]
