import re
import shutil

import pytest
import yaml

import casn
from cluster.bundle import SPEC_FILE, driver_arguments, job_name, make_bundle
from tune.search.space import resolve_rows
from tune.spec.model import load_network
from tune.spec.resources import Allocation, Node, allocate, allocate_backbone

MODULE = """
import casn
from parts.scale import SCALE

class {name}(casn.Algorithm):
    def update(self, x, y, step):
        return {{"scale": SCALE}}
"""
NETWORK = """
import torch
from parts.scale import SCALE

def build():
    return torch.nn.Sequential(torch.nn.Conv2d(3, SCALE, 32, 32), torch.nn.Flatten())
"""


def write(folder, files):
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content if isinstance(content, bytes) else content.encode())


def unpacked(bundle, folder):
    write(folder, bundle.files)
    return casn.load_spec(folder / SPEC_FILE)


@pytest.mark.parametrize(
    ("file", "entry"),
    [
        ("mine.py", "mine:Mine"),
        ("parts/mine.py", "parts.mine:Mine"),
        ("my method.py", "my method.py:Mine"),
    ],
)
def test_an_algorithm_arrives_with_what_it_imports_and_keeps_its_version(tmp_path, file, entry):
    home = tmp_path / "home"
    settings = yaml.safe_dump({"dataset": "data.npz", "algorithms": ["erm", entry]})
    write(home, {file: MODULE.format(name="Mine"), "parts/scale.py": "SCALE = 2\n"})
    write(home, {"pacs.yaml": settings, "unused.py": "", "parts/unused.py": "", ".env": "KEY=1"})
    spec = casn.load_spec(home / "pacs.yaml")
    bundle, version = make_bundle(spec), resolve_rows(spec)["mine"].code.version
    assert bundle.files.keys() == {SPEC_FILE, file, "parts/scale.py"}
    shutil.rmtree(home)
    arrived = unpacked(bundle, tmp_path / "job")
    assert resolve_rows(arrived)["mine"].code.version == version
    assert (arrived.name, arrived.dataset) == ("pacs", str(home / "data.npz"))


@pytest.mark.parametrize(
    ("file", "entry"), [("mynet.py", "mynet:build"), ("parts/net.py", "parts.net:build")]
)
def test_a_backbone_arrives_with_what_it_imports_and_keeps_its_identity(tmp_path, file, entry):
    home = tmp_path / "home"
    settings = {"dataset": "images", "model": {"backbone": entry, "frozen": True}}
    write(home, {file: NETWORK, "parts/scale.py": "SCALE = 2\n", "unused.py": ""})
    write(home, {"pacs.yaml": yaml.safe_dump(settings)})
    spec = casn.load_spec(home / "pacs.yaml")
    bundle, identity = make_bundle(spec), load_network(spec).identity
    assert bundle.files.keys() == {SPEC_FILE, file, "parts/scale.py"}
    shutil.rmtree(home)
    arrived = load_network(unpacked(bundle, tmp_path / "job")).identity
    assert arrived | {"name": None} == identity | {"name": None}


def test_two_files_of_one_name_are_refused(small, tmp_path):
    for name in ("One", "Two"):
        module = {f"{name.lower()}.py": MODULE.format(name=name)}
        write(tmp_path / name, module | {"parts/scale.py": f"SCALE = {name!r}\n"})
    spec = small(algorithms=[f"{tmp_path}/One/one.py:One", f"{tmp_path}/Two/two.py:Two"])
    with pytest.raises(casn.InputError, match=r"parts/scale\.py"):
        make_bundle(spec)


@pytest.mark.parametrize(
    "text", ["a 'b' \"c\" $(d) #e", "f\ng\r\th", "é🙂\x7f\x85\u2028", "null", "015", "no"]
)
def test_text_and_settings_arrive_unchanged(small, tmp_path, text):
    spec = small(dataset=f"/data/{text}", test_domains=[text, ["a", "b"]], space={"lr": 1e-5})
    arrived = unpacked(make_bundle(spec), tmp_path)
    assert arrived.model_dump(exclude={"space"}) == spec.model_dump(exclude={"space"})
    assert resolve_rows(arrived)["erm"].space == resolve_rows(spec)["erm"].space
    assert "keep" not in arrived.model_fields_set  # A default must not become a choice.


@pytest.mark.parametrize(
    ("uri", "secret"),
    [
        ("http://mlflow.test:5000", False),
        ("https://me:hunter2@mlflow.test", True),
        ("postgresql://db.test/runs?password=hunter2", True),
    ],
)
def test_a_login_is_in_no_file(small, tmp_path, uri, secret):
    bundle = make_bundle(small(tracking__uri=uri))
    assert b"hunter2" not in b"".join(bundle.files.values())
    assert bundle.secret_uri == (uri if secret else None)
    assert unpacked(bundle, tmp_path).tracking.uri == (None if secret else uri)


def test_trials_are_fitted_to_the_workers_and_not_to_this_machine(small, tmp_path):
    spec = small(resources={}, model={"backbone": "timm:resnet50", "frozen": False})
    resources = unpacked(make_bundle(spec, Node(12, 2)), tmp_path).resources
    assert (resources.cpus, resources.gpus) == (6, 1)
    with pytest.raises(casn.InputError, match=r"resources.gpus"):
        make_bundle(small(resources__gpus=1), Node(4, 0))


def test_a_frozen_backbone_keeps_the_workers_gpus_and_its_heads_take_none(small, tmp_path):
    spec = small(resources={}, model={"backbone": "timm:resnet50", "frozen": True})
    arrived = unpacked(make_bundle(spec, Node(12, 2)), tmp_path)
    assert allocate_backbone(arrived, [Node(12, 2)], "here").gpus > 0
    assert allocate(arrived, [Node(12, 2)], "here").slots == 12


def test_fine_tuning_on_a_running_cluster_takes_the_devices_that_it_finds(small, tmp_path):
    spec = small(resources={}, model={"backbone": "timm:resnet50", "frozen": False})
    arrived = unpacked(make_bundle(spec), tmp_path)
    assert allocate(arrived, [Node(4, 0)], "here") == Allocation(cpus=1, gpus=0, slots=4)
    assert allocate(arrived, [Node(4, 0), Node(6, 1)], "here") == Allocation(6, 1, slots=1)


def test_fine_tuning_on_workers_without_gpus_waits_for_none(small, tmp_path):
    spec = small(resources={}, model={"backbone": "timm:resnet50", "frozen": False})
    assert unpacked(make_bundle(spec, Node(4, 0)), tmp_path).resources.gpus == 0


@pytest.mark.parametrize("wait", [None, 90, float("inf")])
def test_the_driver_accepts_its_arguments(small, cli, tmp_path, wait):
    write(tmp_path, make_bundle(small()).files)
    arguments = driver_arguments(str(tmp_path / SPEC_FILE), str(tmp_path / "out"), wait)
    assert ("--wait-for-nodes" in " ".join(arguments)) == (wait is not None)
    result = cli(*arguments, "--dry-run")
    assert result.status == 0, result.err
    assert str(tmp_path / "out") in result.out


@pytest.mark.parametrize("name", ["My PACS_2", "9", "图像", "long-" * 30])
def test_a_jobs_name_is_new_and_suits_kubernetes(small, name):
    first, second = (job_name(small(name=name)) for _ in range(2))
    assert first != second
    assert re.fullmatch("casn(-[a-z0-9]+)+", first)
    assert len(first) <= 47
