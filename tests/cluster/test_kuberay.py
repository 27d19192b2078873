"""No Kubernetes runs here: kubectl is a stand-in, and KubeRay's schema checks the manifest."""

import json
import re
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml

import casn
from tune.search.space import resolve_rows

HOSTILE = "a b 'c' \"d\" $(touch pwned) `touch pwned` $HOME $$ $(HF_HOME) %s é🙂;#"
MODULE = """import casn\r
class Mine(casn.Algorithm):  # $(HOME) é \x85 \t
    def update(self, x, y, step):
        return {}
"""
KUBECTL = """#!/bin/sh
printf '%s\\n' "$*" >> "$0.calls"
case "$*" in
  *"get pvc absent"* | *"get secret absent"*) echo 'Error from server (NotFound)' >&2; exit 1 ;;
  *"get secret"*) echo 'Error from server (Forbidden)' >&2; exit 1 ;;
  *bare*apply*) echo 'no matches for kind "RayJob"' >&2; exit 1 ;;
  *apply*) /bin/cat > "$0.applied" ;;
esac
"""


@pytest.fixture(autouse=True)
def programs(tmp_path, monkeypatch):
    """All that is on the PATH, so that no test can reach a real kubectl."""
    folder = tmp_path / "bin"
    folder.mkdir()
    (folder / "kubectl").write_text(KUBECTL)
    (folder / "kubectl").chmod(0o755)
    monkeypatch.setenv("PATH", str(folder))
    return folder


@pytest.fixture
def submit(cli, tmp_path):
    def run(*options, **settings):
        spec = tmp_path / "pacs.yaml"
        spec.write_text(yaml.safe_dump({"dataset": "/data/pacs.npz"} | settings))
        return cli("submit", spec, "--to", "kuberay", *options)

    return run


@pytest.fixture
def manifest(submit):
    def make(*options, **settings):
        result = submit("--dry-run", *options, **settings)
        assert result.status == 0, result.err
        return yaml.safe_load(result.out)

    return make


def groups(manifest):
    cluster = manifest["spec"]["rayClusterSpec"]
    return cluster["headGroupSpec"], *cluster["workerGroupSpecs"]


def container(group):
    return group["template"]["spec"]["containers"][0]


def variables(group):
    """As Kubernetes expands them: $$ is $, and $(NAME) is an earlier variable."""
    known = {}
    for entry in container(group)["env"]:
        known[entry["name"]] = re.sub(
            r"\$\$|\$\((\w+)\)",
            lambda found: known.get(found[1], found[0]) if found[1] else "$",
            entry.get("value", ""),
        )
    return known


def shipped(manifest):
    """The mount and the files of the head's downward API volume."""
    head = groups(manifest)[0]
    (volume,) = (one for one in head["template"]["spec"]["volumes"] if "downwardAPI" in one)
    (mount,) = (one for one in container(head)["volumeMounts"] if one["name"] == volume["name"])
    annotations = head["template"]["metadata"]["annotations"]
    return mount["mountPath"], {
        item["path"]: annotations[item["fieldRef"]["fieldPath"].split("'")[1]]
        for item in volume["downwardAPI"]["items"]
    }


def closed(schema):
    """The schema lets unknown fields pass, but kubectl does not."""
    if not isinstance(schema, dict):
        return schema
    strict = {"additionalProperties": False} if "properties" in schema else {}
    return strict | {key: closed(value) for key, value in schema.items()}


@pytest.mark.parametrize(
    "options",
    [
        ("--gpus=1",),
        ("--gpus=0", "--namespace=lab", "--secret=keys", "--tracking-uri=http://me:pw@mlflow.test"),
    ],
)
def test_the_manifest_follows_kuberays_schema(manifest, shared, options):
    schema = closed(json.loads((shared / "reference/rayjob-v1-schema.json").read_text()))
    job, validator = manifest(*options), jsonschema.Draft7Validator(schema)
    validator.validate(job)
    container(groups(job)[1])["volumeMount"] = []
    with pytest.raises(jsonschema.ValidationError):
        validator.validate(job)


def test_trials_run_on_workers_of_the_size_asked_for_and_all_share_the_volume(manifest, programs):
    size = "--gpus=2", "--cpus=12", "--memory=48G", "--workers=6"
    job = manifest(*size, "--volume=disk:/data/", dataset="rotated-mnist")
    head, workers = groups(job)
    assert head["rayStartParams"] == {"num-cpus": "0", "num-gpus": "0"}
    assert "nvidia.com/gpu" not in container(head)["resources"]["limits"]
    limits = {"cpu": "12", "nvidia.com/gpu": "2", "memory": "48Gi"}
    assert container(workers)["resources"] == {"requests": limits, "limits": limits}
    assert (workers["minReplicas"], workers["maxReplicas"]) == (0, 6)
    assert job["spec"]["rayClusterSpec"]["enableInTreeAutoscaling"]
    assert job["spec"]["backoffLimit"] > 0
    for group in head, workers:
        pod = group["template"]["spec"]
        volumes = {one["name"]: one for one in pod["volumes"]}
        mounts = {
            one["mountPath"]: volumes[one["name"]] for one in container(group)["volumeMounts"]
        }
        assert mounts["/data"]["persistentVolumeClaim"] == {"claimName": "disk"}
        assert mounts["/dev/shm"]["emptyDir"]["medium"] == "Memory"
        for cache in ("CASN_CACHE", "HF_HOME", "TORCH_HOME"):
            assert variables(group)[cache].startswith("/data/")
        pause = int(container(group)["lifecycle"]["preStop"]["exec"]["command"][1])
        assert 20 < pause < pod["terminationGracePeriodSeconds"]
    files = shipped(job)[1]
    assert yaml.safe_load(files["casn-spec.yaml"])["resources"]["gpus"] == 0.25
    assert "--out=/data/runs/pacs " in files["casn-job.sh"]
    assert not (programs / "kubectl.calls").exists()


def test_kuberay_watches_the_job_even_if_no_worker_is_ever_ready(manifest, programs):
    """Its controller leaves `Initializing` once the head and all `replicas` are ready. The head's
    probe begins after 10 s and repeats every 5, and fails for good once the sweep has ended."""
    job = manifest("--workers=8")
    workers = groups(job)[1]
    assert (workers["replicas"], workers["minReplicas"], workers["maxReplicas"]) == (0, 0, 8)
    for name in ("sleep", "casn"):
        (programs / name).write_text(f'#!/bin/sh\necho {name} "$1"')
        (programs / name).chmod(0o755)
    calls = subprocess.check_output(["/bin/sh", "-c", shipped(job)[1]["casn-job.sh"]], text=True)
    pause = int(re.fullmatch(r"sleep (\d+)\ncasn sweep\n", calls)[1])
    assert 15 < pause < job["spec"]["preRunningDeadlineSeconds"]


@pytest.mark.parametrize(
    ("settings", "cpus", "gpus"),
    [
        ({}, "4", "0"),
        ({"model": {"backbone": "timm:resnet50", "frozen": True}}, "4", "1"),
        ({"resources": {"cpus": 7.5, "gpus": 1}}, "8", "1"),
    ],
)
def test_a_worker_is_sized_for_the_sweep_by_default(manifest, settings, cpus, gpus):
    assert groups(manifest(**settings))[1]["rayStartParams"] == {"num-cpus": cpus, "num-gpus": gpus}


def test_without_gpus_fine_tuning_runs_on_the_workers_cpus(manifest):
    job = manifest("--gpus=0", model={"backbone": "timm:resnet50", "frozen": False})
    assert groups(job)[1]["rayStartParams"]["num-gpus"] == "0"
    assert yaml.safe_load(shipped(job)[1]["casn-spec.yaml"])["resources"]["gpus"] == 0


def test_gpus_that_nothing_would_use_get_a_warning(submit):
    assert "resources.gpus" in submit("--dry-run", "--gpus=1").err
    assert "resources.gpus" not in submit("--dry-run", "--gpus=1", resources={"gpus": 0.5}).err


@pytest.mark.parametrize("name", ["paper-pacs", "paper-vlcs"])
def test_the_papers_sweep_fits_the_default_workers(cli, name):
    example = Path(__file__).parents[2] / f"examples/{name}.yaml"
    result = cli("submit", example, "--to=kuberay", "--dry-run", "--set=dataset=/data/images")
    assert result.status == 0, result.err
    spec = yaml.safe_load(shipped(yaml.safe_load(result.out))[1]["casn-spec.yaml"])
    assert spec["resources"] == {"cpus": 4, "gpus": 1}


def test_a_users_text_passes_through_every_shell_unchanged(manifest, programs, tmp_path):
    (tmp_path / "mine.py").write_bytes(MODULE.encode())
    mount = f"/mnt/{HOSTILE} $(CASN_CACHE)\nline"
    settings = {"name": HOSTILE, "dataset": f"{mount}/x\r.npz", "algorithms": ["mine:Mine"]}
    job = manifest("--volume", f"disk:{mount}", **settings)
    assert variables(groups(job)[1])["HF_HOME"] == f"{mount}/cache/huggingface"

    place, files = shipped(job)
    pod = tmp_path / "pod"
    pod.mkdir()
    for path, content in files.items():
        (pod / path).write_bytes(content.replace(place, str(pod)).encode())
    (programs / "sh").symlink_to("/bin/sh")
    (programs / "touch").symlink_to("/bin/touch")
    for name, code in {
        "ray": "subprocess.run(shlex.join(sys.argv[4:]), shell=True)",  # As `ray job submit` does.
        "sleep": "",
        "casn": "print(json.dumps(sys.argv[1:]))",
    }.items():
        (programs / name).write_text(
            f"#!{sys.executable}\nimport json, shlex, subprocess, sys\n{code}"
        )
        (programs / name).chmod(0o755)
    entrypoint = job["spec"]["entrypoint"]
    assert "$" not in entrypoint  # Kubernetes would expand it.
    line = f"ray job submit -- {entrypoint.replace(place, str(pod))} ;"
    arguments = json.loads(subprocess.check_output(["/bin/bash", "-ce", "--", line], cwd=pod))
    assert f"--out={mount}/runs/{HOSTILE}" in arguments
    assert not (pod / "pwned").exists()
    spec = casn.load_spec(arguments[1])
    assert (spec.name, spec.dataset) == (HOSTILE, settings["dataset"])
    assert resolve_rows(spec)["mine"].code.files == {"mine.py": MODULE.encode()}


def test_a_login_comes_from_a_secret(submit, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "https://me:hunter2@mlflow.test")
    monkeypatch.setenv("RAY_AUTH_TOKEN", "hunter2")
    refused, accepted = submit("--dry-run"), submit("--dry-run", "--secret=keys")
    assert refused.status == 2
    assert "--secret" in refused.err
    assert "hunter2" not in refused.err + accepted.out + accepted.err
    reference = {"secretKeyRef": {"name": "keys", "key": "MLFLOW_TRACKING_URI"}}
    head = container(groups(yaml.safe_load(accepted.out))[0])
    assert {"name": "MLFLOW_TRACKING_URI", "valueFrom": reference} in head["env"]


@pytest.mark.parametrize("name", ["y", "1e3", "0o17", "on"])
def test_a_name_that_kubectl_would_read_as_a_number_or_truth_is_quoted(submit, name):
    assert f"claimName: '{name}'" in submit("--dry-run", f"--volume={name}").out


def test_a_weights_file_must_be_on_the_volume(submit):
    model = {"backbone": "timm:resnet18", "frozen": True}
    assert submit("--dry-run", model=model | {"weights": "/data/w.pt"}).status == 0
    result = submit("--dry-run", model=model | {"weights": "/home/w.pt"})
    assert result.status == 2
    assert re.search("model.weights.*/home/w.pt", result.err)


def test_names_that_are_no_paths_need_no_volume(manifest):
    manifest("--tracking-uri=http://mlflow.test", dataset="rotated-digits")
    manifest(dataset="/data/PACS", model={"backbone": "hf:facebook/dinov2-small", "frozen": True})


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--set=dataset=/database/x.npz", "dataset.*/database/x.npz"),
        ("--set=data.mnist=/home/mnist", "data.mnist.*/home/mnist"),
        ("--set=model.backbone=hf:/home/vit", "model.backbone.*/home/vit"),
        ("--tracking-uri=sqlite:////home/m.db", "tracking.uri.*/home/m.db"),
        ("--out=/data/../runs", "--out.* /runs"),
        ("--out=/data", "--out"),
        ("--volume=disk:data", "--volume"),
        ("--volume=disk:/", "--volume"),
        ("--volume=/data", "--volume.*/data"),
        ("--namespace=--all", "--namespace.*--all"),
        ("--image=my image", "my image"),
        ("--memory=32", "--memory"),
        ("--set=resources.gpus=2", "resources.gpus"),
        ("--redo=irm", "--redo irm.*erm"),
        ("--volume=absent", "pvc.*absent"),
        ("--secret=absent", "secret.*absent"),
        ("--namespace=bare", 'no matches for kind "RayJob"'),
    ],
)
def test_bad_input_is_refused(submit, programs, option, message):
    result = submit(option)
    assert (result.status, result.out) == (2, "")
    assert re.search(message, result.err), result.err
    assert not (programs / "kubectl.applied").exists()


@pytest.mark.parametrize(
    ("first_line", "message"),
    [(b"# coding: latin-1 \xe9\n", "UTF-8"), (b"#" * 250_000 + b"\n", "larger than")],
    ids=["latin-1", "large"],
)
def test_code_that_cannot_travel_is_refused(submit, tmp_path, first_line, message):
    code = b"import casn\nclass Mine(casn.Algorithm):\n    def update(self, x, y, step): ..."
    (tmp_path / "mine.py").write_bytes(first_line + code)
    result = submit(algorithms=["mine:Mine"])
    assert result.status == 2
    assert message in result.err


def test_kubectl_gets_the_manifest_and_the_user_its_name(submit, programs):
    options = ("--namespace=lab", "--image=registry.test/casn:1", "--secret=keys")
    result = submit(*options)
    assert result.status == 0, result.err
    name, applied = result.out.strip(), (programs / "kubectl.applied").read_text()
    assert yaml.safe_load(applied)["metadata"] == {"name": name, "namespace": "lab"}
    printed = submit(*options, "--dry-run").out
    assert applied == printed.replace(yaml.safe_load(printed)["metadata"]["name"], name)
    assert (programs / "kubectl.calls").read_text().endswith("--namespace lab apply -f -\n")
    assert f"kubectl --namespace lab delete rayjob {name}\n" in result.err


def test_without_kubectl_the_error_says_so(submit, programs):
    (programs / "kubectl").unlink()
    result = submit()
    assert result.status == 2
    assert "kubectl" in result.err
