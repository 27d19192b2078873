"""A final model: several members, their calibration, and its rule for choosing a class."""

import mlflow.pyfunc
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from scipy.special import softmax

import casn
from casn.algorithms.registry import ALGORITHMS
from casn.data.open import open_dataset
from casn.folds import Fold
from casn.metrics import METRICS
from casn.training import TrainerConfig, fit
from casn.training.final import fit_final

FOLD = Fold(train=("a", "b", "c"))


@pytest.fixture
def config(hparams):
    def make(row, seed, **settings):
        changes = {"boosting_rounds": 6} if row == "boosting" else {"lr": 0.01}
        return TrainerConfig(
            algorithm=ALGORITHMS[row],
            hparams=hparams(row, **changes),
            seed=seed,
            steps=6,
            eval_every=5,
            metric=METRICS["balanced_accuracy"],
            **settings,
        )

    return make


@pytest.fixture(params=["erm", "boosting"])
def several(request, config, blobs, tmp_path):
    """The checkpoint of three members, some features, and what the members give one by one."""
    arrays = blobs(width=2)
    arrays["y"][::2] = 0
    np.savez(tmp_path / "uneven.npz", **arrays)
    data = open_dataset(str(tmp_path / "uneven.npz"))
    model, _ = fit_final(data, FOLD, config(request.param, 4), members=3)
    (path := tmp_path / "several.safetensors").write_bytes(model.checkpoint().to_bytes())
    stated, chances = model.header.calibration, []
    for seed, scale, bias in zip((4, 5, 6), stated["scales"], stated["biases"], strict=True):
        alone = fit(data, FOLD, config(request.param, seed, preprocessor=model.preprocessor))
        chances.append(softmax(alone(torch.tensor(data.x)).numpy(force=True) * scale + bias, 1))
    assert np.ptp(chances, axis=0).max() > 0.05
    mean = np.mean(chances, 0)
    labels = (np.log(mean) + stated["offsets"]).argmax(1)
    assert (labels != mean.argmax(1)).any()
    return path, data.x, mean, list(labels)


def test_they_are_saved_loaded_averaged_and_scored(several):
    path, x, chances, labels = several
    model, file = casn.load_model(path), path.with_name("uneven.npz")
    np.testing.assert_allclose(model.probabilities(x), chances, atol=1e-6)
    answers, scored = model.predict(x), model.evaluate(file)
    assert list(answers.label) == labels
    np.testing.assert_allclose(answers.probability, chances[range(len(x)), labels], atol=1e-6)
    wrong = answers[np.load(file)["y"] != labels]
    assert scored.overall["accuracy"] == pytest.approx(1 - len(wrong) / len(x))
    errors = scored.errors.sort_index()
    assert list(errors.predicted) == list(wrong.label)
    np.testing.assert_allclose(errors.probability, wrong.probability)


@pytest.mark.slow
def test_they_are_exported(several, cli, tmp_path):
    path, x, expected, labels = several
    for kind in ("onnx", "mlflow"):
        done = cli("export", path, "--to", kind, "--output", tmp_path / kind)
        assert done.status == 0, done.err
    chances, label = onnxruntime.InferenceSession(tmp_path / "onnx").run(None, {"x": x})
    served = mlflow.pyfunc.load_model(str(tmp_path / "mlflow")).predict(x)
    for found in (chances, served.filter(like="p:")):
        np.testing.assert_allclose(found, expected, atol=1e-5)
    assert list(label) == list(served.label) == labels


def test_a_later_member_gets_the_first_one_s_categories_and_medians(config, tmp_path):
    rows = np.arange(90)
    frame = pd.DataFrame({"label": rows % 2, "domain": np.repeat(list("abc"), 30)})
    frame["size"], frame["kind"] = np.where(rows % 9, rows**2, np.nan), rows // 3 % 30
    frame.assign(kind="k" + frame.kind.astype(str)).to_csv(tmp_path / "raw.csv", index=False)
    data = open_dataset(str(tmp_path / "raw.csv"))
    first, alone = (fit(data, FOLD, config("erm", seed)) for seed in (0, 1))
    joining = fit(data, FOLD, config("erm", 1, preprocessor=first.preprocessor))
    assert joining.header.signature == first.header.signature != alone.header.signature
    with pytest.raises(ValueError, match="preprocessor"):
        casn.Model(first.header, first.preprocessor, [*first.members, *alone.members])


def test_a_row_that_a_later_member_trained_on_is_no_outlier(hparams, tmp_path):
    rows = np.arange(90)
    frame = pd.DataFrame({"label": rows % 2, "domain": np.repeat(list("abc"), 30)})
    frame["size"] = rows * 37 % 90 / 90
    splits = [open_dataset(frame).splits(FOLD.train, (), seed, ()) for seed in (0, 1)]
    large = np.intersect1d(splits[0].validation["a"], splits[1].train["a"])[0]
    frame.loc[large, "size"] = 1000
    settings = {"hparams": hparams("logistic"), "seed": 0, "steps": 1, "eval_every": 1}
    config, labelled = TrainerConfig(algorithm=ALGORITHMS["logistic"], **settings), []
    for members in (1, 2):
        model, _ = fit_final(open_dataset(frame), FOLD, config, members=members)
        (path := tmp_path / f"{members}.safetensors").write_bytes(model.checkpoint().to_bytes())
        answers = casn.load_model(path).predict(pd.DataFrame({"size": [1000, 1e6]}))
        labelled.append(list(answers.label.notna()))
    assert labelled == [[False, False], [True, False]]
