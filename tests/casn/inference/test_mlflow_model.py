import base64
import errno
import os
import subprocess
import sys
from pathlib import Path

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest

import casn
from casn._shadowing import ROOT
from tune.export.mlflow_model import save_model


@pytest.fixture
def served(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))  # MLflow adds the model's code to it.

    def load(checkpoint, **config):
        save_model(Path(checkpoint), tmp_path / "model")
        config = {"device": "cpu", **config}
        return mlflow.pyfunc.load_model(tmp_path / "model", True, model_config=config)

    return load


def weights(folder):
    (file,) = folder.rglob("*.safetensors")
    return file


def test_it_scores_a_raw_table_as_pandas_reads_it(ward, served):
    raw, model = pd.read_csv(ward.file), served(ward.checkpoint)
    expected = casn.load_model(ward.checkpoint).predict(ward.file, probabilities=True)
    pd.testing.assert_frame_equal(model.predict(raw), expected.reset_index(drop=True))
    assert model.metadata.get_output_schema().input_names() == list(expected.columns)
    # Without gaps, the same columns have other types.
    whole = raw.dropna().astype({"pulse": int, "smoker": bool})
    assert np.allclose(model.predict(whole)["p:well"], expected["p:well"].iloc[whole.index])


def test_it_takes_images_as_paths_bytes_or_base64(swept, models, workshop, served):
    files = sorted((workshop / "images/c/cat").iterdir())[:3]
    cells = [str(files[0]), files[1].read_bytes(), base64.b64encode(files[2].read_bytes()).decode()]
    found = served(swept["frozen"].best.checkpoint).predict(pd.DataFrame({"image": cells}))
    assert found["p:dog"].tolist() == models["frozen"].probabilities(files)["dog"].tolist()


def test_a_model_without_column_names_takes_an_array(swept, models, blobs, served):
    x = blobs()["x"]
    found = served(swept["array"].best.checkpoint).predict(x)
    pd.testing.assert_frame_equal(found, models["array"].predict(x, probabilities=True))


def test_the_checkpoint_is_linked_or_else_copied(ward, tmp_path, monkeypatch):
    def across_disks(*_):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    save_model(ward.checkpoint, tmp_path / "linked", link=True)
    assert weights(tmp_path / "linked").samefile(ward.checkpoint)
    monkeypatch.setattr(Path, "hardlink_to", across_disks)
    save_model(ward.checkpoint, tmp_path / "copied", link=True)
    assert weights(tmp_path / "copied").read_bytes() == ward.checkpoint.read_bytes()


def test_an_export_outlasts_a_write_over_its_checkpoint(cli, ward, tmp_path):
    original = ward.checkpoint.read_bytes()
    (file := tmp_path / "mine.safetensors").write_bytes(original)
    assert cli("export", file, "--to", "mlflow", "--output", tmp_path / "model").status == 0
    file.write_bytes(b"another model")
    assert weights(tmp_path / "model").read_bytes() == original


def test_the_working_folder_s_project_stays_out(ward, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("uv.lock", "pyproject.toml"):
        Path(name).touch()
    save_model(ward.checkpoint, tmp_path / "model")
    assert not [*Path("model").glob("*.lock"), *Path("model").glob("*.toml")]


def test_only_an_empty_folder_is_replaced(ward, tmp_path):
    save_model(ward.checkpoint, tmp_path)
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(casn.InputError, match="exists already"):
        save_model(ward.checkpoint, tmp_path)
    assert sorted(tmp_path.rglob("*")) == before
    assert "casn" not in (tmp_path / "requirements.txt").read_text()


@pytest.mark.slow
def test_it_runs_where_our_package_is_not_installed(ward, tmp_path):
    save_model(ward.checkpoint, tmp_path / "model")
    script = (
        f"import sys; sys.path = [p for p in sys.path if p != {str(ROOT)!r}]\n"
        "import mlflow.pyfunc, pandas\n"
        "model = mlflow.pyfunc.load_model('model', model_config={'device': 'cpu'})\n"
        f"model.predict(pandas.read_csv({str(ward.file)!r})).to_csv('out.csv')\n"
        "print(sys.modules['casn'].__file__)"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert b"casn.zip" in done.stdout, os.fsdecode(done.stderr)
    expected = casn.load_model(ward.checkpoint).probabilities(ward.file)
    assert np.allclose(pd.read_csv(tmp_path / "out.csv")["p:well"], expected["well"], atol=1e-6)
