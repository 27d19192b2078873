"""What `casn submit --to slurm` checks and writes. None of this needs Slurm."""

import itertools
import json
import os
import shutil
import subprocess
import sys

import pytest
from PIL import Image

from cluster.slurm import commands
from cluster.slurm.job import allocation
from cluster.slurm.job.allocation import Share
from cluster.slurm.job.requeue import achievements
from cluster.slurm.script import shell_word

HOSTILE = ["a b", "it's", '"q"', "$(touch x)`y`", "5%j", "a\\", "\n#PBS -q x\r\n", "‘é’", "\udcff0"]


@pytest.fixture
def submit(cli, table_file, tmp_path):
    (tmp_path / "spec.yaml").write_text(json.dumps({"dataset": str(table_file)}))
    return lambda *options: cli(
        "submit", tmp_path / "spec.yaml", "--to=slurm", f"--out={tmp_path}/out", *options
    )


@pytest.fixture
def scripts(submit):
    def make(*options):
        result = submit("--dry-run", *options)
        assert result.status == 0, result.err
        return [f"#!{text}" for text in result.out.split("#!")[1:]]

    return make


@pytest.fixture
def sbatch(tmp_path, monkeypatch):
    """A stand-in that keeps its environment in the file that this gives."""
    program = tmp_path / "bin/sbatch"
    program.parent.mkdir()
    program.write_text('#!/bin/sh\nenv > "$0.env"\necho "Welcome!"\necho "77;cluster"\n')
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{program.parent}{os.pathsep}{os.environ['PATH']}")
    return program.with_suffix(".env")


def directives(script):
    return {line.removeprefix("#SBATCH ") for line in script.splitlines() if "#SBATCH" in line}


def test_a_dry_run_prints_the_options_and_writes_nothing(scripts, tmp_path):
    (script,) = scripts(
        *("--partition=gpu", "--account=lab", "--time=1-12:00:00", "--nodes=3", "--gpus=2"),
        *("--cpus=6", "--memory=32G", "--setup=module load cuda", "--directive=#SBATCH --qos long"),
        *("--directive=-C 'a100|h100'", "--directive=--exclusive", "--directive=--gres=tmp:9G"),
    )
    assert directives(script) >= {
        *("--partition=gpu", "--account=lab", "--time=1-12:00:00", "--nodes=3", "--mem=32G"),
        *("--cpus-per-task=6", "--gres=gpu:2,tmp:9G", "--qos=long", '-C"a100|h100"'),
        *("--exclusive", "--signal=B:USR1@60", "--requeue", "--no-kill"),
    }
    assert "\nmodule load cuda\n" in script
    assert not (tmp_path / "out").exists()


def test_a_head_with_workers_asks_for_little(scripts):
    head, worker = scripts(
        *("--workers=5", "--cpus=16", "--directive=workers:--gres=gpu:a100:4"),
        *("--partition=gpu", "--directive=head:--partition=cpu"),
    )
    assert directives(head) - directives(worker) >= {"--cpus-per-task=2", "--partition=cpu"}
    assert directives(worker) - directives(head) >= {"--gres=gpu:a100:4", "--partition=gpu"}
    assert "--wait-for-nodes=inf" in head


@pytest.mark.parametrize(
    ("options", "cpus", "gres"),
    [
        ([], 1, None),
        (["--set=resources.cpus=2.5"], 3, None),
        (["--gpus=2", "--set=resources.gpus=0.25"], 8, "gpu:2"),
        (["--set=resources.gpus=0.5"], 2, "gpu:1"),
        (["--directive=--gpus-per-node=v100:3", "--set=resources.gpus=0.25"], 12, None),
    ],
)
def test_a_node_is_sized_for_the_trials_by_default(scripts, options, cpus, gres):
    given = dict(one.split("=") for one in directives(scripts(*options)[0]) if "=" in one)
    assert (given["--cpus-per-task"], given.get("--gres")) == (str(cpus), gres)


@pytest.fixture
def fine_tuning(tmp_path):
    """The options that turn the spec into one that fine-tunes."""
    for domain, label, i in itertools.product("abc", "xy", range(3)):
        (folder := tmp_path / "images" / domain / label).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 4), (ord(domain), ord(label), i)).save(folder / f"{i}.png")
    settings = f"dataset={tmp_path}/images", "model.backbone=timm:resnet18", "model.frozen=false"
    return [f"--set={one}" for one in settings]


@pytest.fixture
def sizes(scripts, fine_tuning):
    """What each job of a fine-tuning sweep asks for."""
    starts = "--cpus", "--gres", "--mem"
    return lambda *options: [
        " ".join(sorted(one for one in directives(script) if one.startswith(starts)))
        for script in scripts(*fine_tuning, *options)
    ]


@pytest.mark.parametrize(
    ("options", "jobs"),
    [
        (["--partition=gpu"], ["--cpus-per-task=8 --gres=gpu:1 --mem=32G"]),
        (["--directive=--gres=gpu:a100:2"], ["--cpus-per-task=16 --gres=gpu:a100:2 --mem=64G"]),
        (["--cpus=3", "--memory=9G"], ["--cpus-per-task=3 --gres=gpu:1 --mem=9G"]),
        (["--directive=--mem-per-cpu=2G"], ["--cpus-per-task=8 --gres=gpu:1 --mem-per-cpu=2G"]),
        (
            ["--workers=2", "--directive=workers:--mem-per-gpu=20G"],
            ["--cpus-per-task=2 --mem=8G", "--cpus-per-task=8 --gres=gpu:1 --mem-per-gpu=20G"],
        ),
        (["--gpus=0"], ["--cpus-per-task=1"]),
        (["--set=resources.gpus=0"], ["--cpus-per-task=1"]),
        (["--set=model.frozen=true"], ["--cpus-per-task=1"]),
        (["--set=model.frozen=true", "--gpus=1"], ["--cpus-per-task=4 --gres=gpu:1"]),
    ],
)
def test_fine_tuning_asks_for_a_gpu_with_cpus_and_memory_to_match(sizes, options, jobs):
    assert sizes(*options) == jobs


def test_memory_from_sbatchs_own_variables_is_kept(sizes, monkeypatch):
    monkeypatch.setenv("SBATCH_MEM_PER_CPU", "2G")
    assert sizes() == ["--cpus-per-task=8 --gres=gpu:1"]


def test_redo_lets_a_changed_row_into_the_queue(submit, sbatch, run_here, small, tmp_path):
    run_here(small(), tmp_path / "out", stop_after=1)
    changed = small(space={"lr": 0.5}).model_dump_json(exclude_unset=True)
    (tmp_path / "spec.yaml").write_text(changed)
    assert "--redo" in submit().err
    result = submit("--redo=erm", "--redo=casn")
    assert result.status == 0, result.err
    assert "--row=erm" in next(tmp_path.glob("out/jobs/*/head.sbatch")).read_text()
    assert len(list(tmp_path.glob("out/trials/*.json"))) == 1  # The job moves it, once it runs.


@pytest.mark.parametrize("name", ["".join(HOSTILE[:5]), "".join(HOSTILE[:-1])])
def test_the_scripts_pass_shellcheck(scripts, unavailable, tmp_path, name):
    if not shutil.which("shellcheck"):
        unavailable("needs shellcheck")
    out = f"--out={tmp_path / name}"
    for script in (*scripts(out, "--nodes=2"), *scripts(out, "--workers=2")):
        done = subprocess.run(["shellcheck", "-"], input=script, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout
        assert "\n#PBS" not in script


def test_any_text_passes_through_bash():
    words = " ".join(map(shell_word, HOSTILE))
    echoed = subprocess.check_output(["bash", "-c", f"printf '%s\\0' {words}"])
    assert os.fsdecode(echoed).split("\0")[:-1] == HOSTILE


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--workers=2", "--nodes=2"], "--workers"),
        (["--time=2h"], "--time"),
        (["--memory=1.5G"], "--memory"),
        (["--partition=a\ntouch x"], "--partition"),
        (["--directive=--comment=a\ntouch x"], "--directive"),
        (["--directive=qos=high"], "qos=high"),
        (["--directive=-N4"], "--nodes"),
        (["--directive=head:--qos=a"], "--workers"),
        (["--gpus=1", "--directive=--gres=gpu:2"], "--gpus"),
        (["--cpus=2", "--set=resources.cpus=4"], "resources.cpus"),
        (["--gpus=0", "--set=resources.gpus=1"], "resources.gpus"),
        (["--set=dataset=/no/such.npz"], "/no/such.npz"),
        (["--set=test_domains=z"], "a, b, c"),
        (["--tracking-uri=http://a:b@127.0.0.1:9", "--directive=--export=NONE"], "--export"),
    ],
)
def test_bad_input_is_refused_before_the_queue(submit, sbatch, tmp_path, options, message):
    result = submit(*options)
    assert (result.status, result.out) == (2, "")
    assert message in result.err
    assert not sbatch.exists()
    assert not (tmp_path / "out").exists()


def test_a_missing_sbatch_is_explained(submit, monkeypatch):
    monkeypatch.setenv("PATH", "")
    result = submit()
    assert result.status == 2
    assert "sbatch" in result.err


def test_a_spec_that_cannot_continue_the_folder_is_refused(
    submit, sbatch, run_here, small, tmp_path
):
    run_here(small(), tmp_path / "out", stop_after=1)
    result = submit("--set=train.steps=12")
    assert result.status == 2
    assert "train.steps" in result.err
    assert not sbatch.exists()


def test_weights_are_fetched_before_the_job_is_queued(submit, fine_tuning, sbatch, monkeypatch):
    fetched = []
    monkeypatch.setattr("tune.spec.model.load_network", lambda *_: fetched.append(sbatch.exists()))
    submit("--dry-run", *fine_tuning)
    assert fetched == []
    result = submit(*fine_tuning)
    assert (result.status, result.out, fetched) == (0, "77\n", [False])
    assert "scancel 77" in result.err


def test_a_job_inherits_nothing_from_the_job_that_submits_it(submit, sbatch, monkeypatch):
    for name in ("SLURM_JOB_ID", "SLURM_GPUS_ON_NODE", "SLURM_CONF", "SBATCH_QOS"):
        monkeypatch.setenv(name, "4")
    assert submit().status == 0
    kept = {line for line in sbatch.read_text().splitlines() if line.startswith(("SLURM", "SBAT"))}
    assert kept == {"SLURM_CONF=4", "SBATCH_QOS=4"}


@pytest.mark.parametrize(
    ("variables", "share"),
    [
        ({}, Share(4, 0, None)),
        ({"MEM_PER_NODE": "0"}, Share(4, 0, None)),
        ({"MEM_PER_CPU": "256", "GPUS_ON_NODE": "2"}, Share(4, 2, 2**30)),
        ({"MEM_PER_GPU": "1024", "JOB_GPUS": "1,3"}, Share(4, 2, 2**31)),
    ],
)
def test_a_node_offers_the_allocation(monkeypatch, variables, share):
    given = {f"SLURM_{k}": v for k, v in (variables | {"CPUS_ON_NODE": "4"}).items()}
    monkeypatch.setattr(os, "environ", given)
    assert allocation.share_of_this_node() == share


@pytest.mark.parametrize(
    ("said", "jobs"), [("Invalid job id specified", {}), ("Unable to contact controller", None)]
)
def test_a_silent_slurm_is_not_taken_for_an_ended_job(sbatch, said, jobs):
    sbatch.with_name("squeue").write_text(f"#!/bin/sh\necho {said} >&2\nexit 1\n")
    sbatch.with_name("squeue").chmod(0o755)
    assert commands.queued(["7"]) == jobs


def test_results_and_snapshots_are_progress_but_logs_are_not(run_here, small, tmp_path):
    run_here(small(keep="none"), tmp_path, stop_after=1)
    for name, counts in ("jobs/log", 0), ("snapshots/signal", 0), ("snapshots/a.pt", 1):
        before = achievements(tmp_path)
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
        assert len(achievements(tmp_path) - before) == counts
    before = achievements(tmp_path)
    run_here(small(keep="none"), tmp_path, stop_after=1)
    assert len(achievements(tmp_path) - before) == 1


def test_the_job_loads_no_large_library():
    code = "import sys, cluster.slurm.__main__; print({'torch', 'ray', 'pandas'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
