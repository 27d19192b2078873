import sys

import pytest

from cluster.slurm import commands


def test_a_requeue_is_judged_by_its_answer_and_not_by_the_sigterm_it_brings(tmp_path, monkeypatch):
    (scontrol := tmp_path / "scontrol").write_text(
        f"#!{sys.executable}\n"
        "import os, signal, sys\n"
        "os.kill(os.getpid(), signal.SIGTERM)\n"
        "sys.exit(0 if sys.argv[2] == '7' else 'Invalid job id')\n"
    )
    scontrol.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    commands.requeue("7")
    with pytest.raises(OSError, match=r" 8.*Invalid job id"):
        commands.requeue("8")
