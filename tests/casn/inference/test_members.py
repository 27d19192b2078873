"""A model of several members. The expected answer is the mean of each one's own."""

from dataclasses import replace

import mlflow.pyfunc
import numpy as np
import onnxruntime
import pandas as pd
import pytest

import casn
from casn.algorithms.registry import ALGORITHMS
from casn.data.open import open_dataset
from casn.folds import Fold
from casn.training import TrainerConfig, fit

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
            **settings,
        )

    return make


@pytest.fixture(params=["erm", "boosting"])
def several(request, config, table_file, tmp_path):
    """The checkpoint of three members, some features, and their mean probabilities."""
    data = open_dataset(str(table_file))
    first = fit(data, FOLD, config(request.param, 0))
    shared = {"preprocessor": first.preprocessor}
    each = [first, *(fit(data, FOLD, config(request.param, seed, **shared)) for seed in (1, 2))]
    header = replace(first.header, members=[one.header.members[0] for one in each])
    model = casn.Model(header, first.preprocessor, [one.members[0] for one in each])
    (path := tmp_path / "several.safetensors").write_bytes(model.checkpoint().to_bytes())
    chances = np.array([one.probabilities(data.x) for one in each])
    assert np.ptp(chances, axis=0).max() > 0.05
    return path, data.x, chances.mean(0)


def test_they_are_saved_loaded_and_averaged(several):
    path, x, expected = several
    model = casn.load_model(path)
    np.testing.assert_allclose(model.probabilities(x), expected, atol=1e-6)
    assert list(model.predict(x).label) == list(expected.argmax(1))


@pytest.mark.slow
def test_they_are_exported(several, cli, tmp_path):
    path, x, expected = several
    for kind in ("onnx", "mlflow"):
        done = cli("export", path, "--to", kind, "--output", tmp_path / kind)
        assert done.status == 0, done.err
    chances, labels = onnxruntime.InferenceSession(tmp_path / "onnx").run(None, {"x": x})
    served = mlflow.pyfunc.load_model(str(tmp_path / "mlflow")).predict(x)
    for found in (chances, served.filter(like="p:")):
        np.testing.assert_allclose(found, expected, atol=1e-5)
    assert list(labels) == list(served.label) == list(expected.argmax(1))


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
