import contextlib
import errno
import fcntl
import signal
import subprocess
import sys
import time

import pytest

from casn.errors import InputError
from tune.storage import lock

WRITER = """
import fcntl, pathlib, socket, sys
from tune.storage import lock

folder, *traits = sys.argv[1:]
if "on node7" in traits:
    socket.gethostname = lambda: "node7"
if "unseen flock" in traits:  # As on some network file systems.
    fcntl.flock = lambda *_: None
lock.PULSE_SECONDS = 0.05
with lock.locked(pathlib.Path(folder)) as lease:
    print(flush=True)
    input()
    lease.check()
"""


@pytest.fixture
def writer(tmp_path):
    """Starts a process that holds the folder. Given a line, it ends with 0 if it may write."""
    with contextlib.ExitStack() as stack:

        def start(*traits):
            command = [sys.executable, "-c", WRITER, tmp_path, *traits]
            pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
            process = stack.enter_context(subprocess.Popen(command, text=True, **pipes))
            stack.callback(process.kill)
            assert process.stdout.readline()
            return process

        yield start


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(lock, "SILENCE_SECONDS", 1)


@pytest.mark.parametrize("traits", [[], ["on node7"], ["on node7", "unseen flock"]])
def test_a_live_writer_is_named_and_goes_on(tmp_path, writer, traits):
    first = writer(*traits)
    with pytest.raises(InputError, match=rf"\b{first.pid}\b"), lock.locked(tmp_path):
        pass
    first.communicate("\n")
    assert first.returncode == 0


def test_a_killed_writer_on_this_machine_needs_no_wait(tmp_path, writer):
    first = writer()
    first.kill()
    first.wait()
    start = time.monotonic()
    with lock.locked(tmp_path) as lease:
        lease.check()
    assert time.monotonic() - start < lock.SILENCE_SECONDS / 2
    assert not (tmp_path / lock.PULSE).exists()


@pytest.mark.parametrize("traits", [["on node7"], ["on node7", "unseen flock"]])
def test_a_frozen_writer_is_replaced_and_may_write_no_more(tmp_path, writer, impatient, traits):
    first = writer(*traits)
    first.send_signal(signal.SIGSTOP)
    with lock.locked(tmp_path) as lease:
        first.send_signal(signal.SIGCONT)
        assert str(tmp_path) in first.communicate("\n")[1]
        assert first.returncode != 0
        lease.check()


@pytest.mark.parametrize("left", ["", '{"mach'])
def test_a_writer_killed_as_it_took_the_lock_needs_no_hand_work(tmp_path, impatient, left):
    (tmp_path / lock.PULSE).write_text(left)
    with lock.locked(tmp_path) as lease:
        lease.check()


def test_a_file_system_without_locks_still_has_one_writer(tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    with lock.locked(tmp_path) as first:
        with pytest.raises(InputError), lock.locked(tmp_path):
            pass
        first.check()
