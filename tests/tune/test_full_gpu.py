"""The commands on a machine whose GPU somebody else has filled. Its CUDA is a pretence."""

import io
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import casn

pytestmark = pytest.mark.slow
# One process runs all the commands, since each start would cost seconds.
SESSION = """
import contextlib, io, json, logging, sys
import torch
from casn.__main__ import main

assert torch.cuda.is_available()
outcomes = {}
for name, words in json.loads(sys.argv[1]).items():
    sys.argv[1:], out, err = words.split(), io.TextIOWrapper(io.BytesIO()), io.StringIO()
    logging.getLogger("casn").handlers.clear()
    try:
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            main()
    except SystemExit as stop:
        out.seek(0)
        outcomes[name] = {"status": stop.code, "out": out.read(), "err": err.getvalue()}
        outcomes[name]["cuda"] = torch.cuda.is_initialized()
import mlflow.pyfunc, pandas
image = pandas.DataFrame({"image": ["images/c/x/0.png"]})
served = mlflow.pyfunc.load_model("served").predict(image)
json.dump([outcomes, served["probability"].tolist()], open("outcomes.json", "w"))
"""
OWN = """
import casn, torch

class Own(casn.Algorithm):
    def setup(self):
        self.optimiser = torch.optim.RMSprop(self.parameters())

    def update(self, x, y, step):
        self.descend(torch.nn.functional.cross_entropy(self.predict(x).mT, y))
        return {"gpus": torch.cuda.device_count()}
"""
ON_CPUS = {
    "dry run": "sweep table.yaml --dry-run",
    "sweep": "sweep table.yaml --out sweep",
    "train": "train table.yaml --algorithm own",
    "refit": "refit sweep --algorithm casn --checkpoint table.model",
    "predict": "predict table.model {table}",
    "evaluate": "evaluate table.model {table}",
    "synthetic": "synthetic --steps 2 --seeds 1 --degree 0.1",
    "train on images": "train images.yaml --set resources.gpus=0 --checkpoint images.model",
    "mlflow": "export images.model --to mlflow --output served",
    "predict on the cpu": "predict images.model images/c --device cpu",
}
STARTING_CUDA = {
    "onnx": "export table.model --to onnx --output table.onnx",
    "predict on any": "predict images.model images/c",
    "evaluate on any": "evaluate images.model images",
    "train on any": "train images.yaml",
    "predict on the gpu": "predict images.model images/c --device cuda",
    "train on the gpu": "train images.yaml --set resources.gpus=1",
}


@pytest.fixture(scope="module")
def place(shared, small, table_file, tmp_path_factory):
    place = tmp_path_factory.mktemp("full-gpu")
    (place / "own.py").write_text(OWN)
    spec = small(algorithms=["casn", f"{place}/own.py:Own"], search__trials=1, resources={})
    (place / "table.yaml").write_text(spec.model_dump_json())
    for domain, label, i in ((d, c, i) for d in "abc" for c in "xy" for i in range(5)):
        (folder := place / "images" / domain / label).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), (ord(domain), ord(label), i)).save(folder / f"{i}.png")
    (place / "images.yaml").write_text(
        "{dataset: images, test_domains: [c], algorithms: [erm], space: {batch_size: 2},"
        " model: {backbone: convnet-tiny}, train: {steps: 1, precision: fp32}}"
    )
    commands = {k: v.format(table=table_file) for k, v in (ON_CPUS | STARTING_CUDA).items()}
    done = subprocess.run(
        [shared / "reference/pretend_cuda/run", "python", "-c", SESSION, json.dumps(commands)],
        env=os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"},
        cwd=place,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return place


@pytest.fixture
def outcomes(place):
    return json.loads((place / "outcomes.json").read_text())[0]


@pytest.mark.parametrize("name", ON_CPUS)
def test_work_on_cpus_succeeds_and_never_starts_cuda(outcomes, name):
    assert (outcomes[name]["status"], outcomes[name]["cuda"]) == (0, False), outcomes[name]["err"]
    assert "CUDA" not in outcomes[name]["out"] + outcomes[name]["err"]


def test_onnx_export_succeeds(outcomes):
    """torch's exporter reads the state of the GPU's generator, which needs no context."""
    assert outcomes["onnx"]["status"] == 0, outcomes["onnx"]["err"]


def test_a_trial_on_cpus_sees_no_gpu(place):
    assert casn.load_results(place / "sweep").complete
    trials = [json.loads(path.read_text()) for path in place.glob("sweep/trials/*.json")]
    (own,) = (trial for trial in trials if trial["row"] == "own")
    assert set(own["metrics"]["train/gpus"]) == {0}


def test_work_that_could_use_a_gpu_takes_the_cpu_and_says_why(place, outcomes):
    for name in ("predict on any", "evaluate on any", "train on any"):
        assert outcomes[name]["status"] == 0
        assert "out of memory" in outcomes[name]["err"]
    assert outcomes["predict on any"]["out"] == outcomes["predict on the cpu"]["out"]
    expected = pd.read_csv(io.StringIO(outcomes["predict on the cpu"]["out"]))["probability"][0]
    served = json.loads((place / "outcomes.json").read_text())[1]
    np.testing.assert_allclose(served, [expected], atol=1e-5)


@pytest.mark.parametrize("name", ["predict on the gpu", "train on the gpu"])
def test_asking_for_the_full_gpu_is_an_error_that_names_the_cause(outcomes, name):
    assert (outcomes[name]["status"], outcomes[name]["out"]) == (2, "")
    assert "out of memory" in outcomes[name]["err"]
    assert "batch_size" not in outcomes[name]["err"]
