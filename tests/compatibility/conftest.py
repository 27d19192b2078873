import gzip
import shutil
import tarfile
from pathlib import Path

import pytest


@pytest.fixture
def release(tmp_path, monkeypatch):
    """A copy of what release 0.1.0 left behind, as the working folder."""
    copy = shutil.copytree(Path(__file__).with_name("release-0.1.0"), tmp_path / "release")
    for packed in copy.glob("sweeps/*/mlflow.db.gz"):
        packed.with_suffix("").write_bytes(gzip.decompress(packed.read_bytes()))
        packed.unlink()
    monkeypatch.chdir(copy)
    return copy


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """All that the release left behind, moved to the working folder."""
    with tarfile.open(Path(__file__).with_name("format-2.tar.xz")) as archive:
        archive.extractall(tmp_path / "stored", filter="data")
    monkeypatch.chdir(tmp_path / "stored")
    return tmp_path / "stored"


@pytest.fixture
def output_of(cli):
    """Runs a command that must succeed, and gives what it printed."""

    def run(*words):
        result = cli(*words)
        assert result.status == 0, result.err
        return result.out

    return run
