"""Starting Ray, or joining a cluster."""

import contextlib
import logging
import os
import signal
import socket
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ray

from casn.errors import InputError, first_line
from tune.execution.ray_compat import cpus_within_quota
from tune.spec.resources import allocate, this_machine, usable_cpus
from tune.spec.schema import Spec

log = logging.getLogger("casn")


def check_reachable(spec: Spec, address: str | None) -> None:
    """The checks that need no Ray: the machine's size, or that the cluster answers."""
    if ray.is_initialized() or address == "auto":
        return
    if address in (None, "local"):
        allocate(spec, [this_machine()], "this machine")
        return
    host, _, port = str(address).rpartition(":")
    if "/" in host or not (host and port.isdigit() and int(port) < 2**16):
        raise InputError(
            f"The Ray address {address} must be `auto` or the head's HOST:PORT, as `ray start` "
            "prints it. Run the command on a node of the cluster."
        )
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
    except OSError as error:  # Ray itself would retry for minutes.
        raise InputError(
            f"No Ray cluster answers at {address} ({first_line(error)}). "
            "Check the address, or leave it out to run on this machine."
        ) from error


@contextlib.contextmanager
def connected(address: str | None) -> Iterator[bool]:
    """Ray for the length of the block, and whether the cluster is somebody else's.

    A connection that the caller made is used and left open.
    """
    ours = not ray.is_initialized()
    try:
        if ours:
            try:
                _init(address or "local")
            except OSError:  # Our own Ray, which a busy moment can keep from starting.
                ray.shutdown()
                _init("local")
        yield not ours or address not in (None, "local")
    finally:
        if ours:
            ray.shutdown()


def _init(address: str) -> None:
    log.info("Starting Ray." if address == "local" else f"Joining Ray at {address}.")
    # Without an address, Ray would join any cluster that it finds.
    options: dict[str, Any] = {"address": address}
    if address == "local":
        options["include_dashboard"] = False
        options["num_cpus"] = cpus_within_quota(usable_cpus())  # Ray ignores the affinity.
        if "RAY_TMPDIR" not in os.environ and len(tempfile.gettempdir()) > 25:
            options["_temp_dir"] = "/tmp/ray"  # A socket's path is limited to about 100 bytes.
    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        # Workers put this folder first on their path, where a user's tune.py would hide ours.
        with contextlib.chdir(Path(__file__).anchor):
            ray.init(**options, log_to_driver=False, logging_level=logging.ERROR)
    except Exception as error:  # When its start times out, Ray raises a bare one.
        if address == "local":
            raise OSError(
                f"Ray did not start: {first_line(error)}. If the machine is busy, run the same "
                "command again later."
            ) from error
        raise InputError(
            f"Ray at {address} could not be joined: {first_line(error)}. Check the address, "
            "the token, and that the cluster runs the same Ray and Python."
        ) from error
    finally:
        if on_sigterm is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_sigterm)  # Ray installs its own.
