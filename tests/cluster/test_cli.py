import os
import re
import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("target", "option", "owners"),
    [
        ("ray", "--gpus=0", "slurm and kuberay"),
        ("ray", "--setup=module load cuda", "slurm"),
        ("slurm", "--image=casn", "kuberay"),
        ("slurm", "--address=http://head.test:8265", "ray"),
        ("kuberay", "--nodes=2", "slurm"),
    ],
)
def test_an_option_of_another_target_is_refused(cli, target, option, owners):
    result = cli("submit", "spec.yaml", "--to", target, option, "--dry-run")
    assert (result.status, result.out) == (2, "")
    assert re.search(f"{option.partition('=')[0]} .*--to {owners}", result.err)


@pytest.mark.parametrize("file", ["cluster.py", "cluster/__init__.py"])
def test_a_users_own_cluster_module_hides_nothing_and_help_stays_light(tmp_path, file):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text("raise SystemExit('the wrong module')")
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "casn", "submit", "--help"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert "KubeRay" in result.stdout, result.stderr
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "cluster.cli" in imported
    assert not imported & {"torch", "ray", "mlflow", "pandas"}


def test_the_python_interface_leaves_the_name_cluster_to_the_user(tmp_path):
    (tmp_path / "cluster.py").write_text("owner = 'the user'")
    code = "import casn, cluster; casn.load_spec; print(cluster.owner)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path) == b"the user\n"
