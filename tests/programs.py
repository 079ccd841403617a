"""Helpers for tests that run external programs and servers. Every server listens on loopback only."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress

import psutil
import pytest

requires_posix = pytest.mark.skipif(os.name == "nt", reason="requires POSIX signals")


def require_program(name):
    """Return the program's path. If it is missing, skip the test or, in CI, fail it."""
    path = shutil.which(name)
    if not path:
        message = f"{name} is not on the PATH"
        if os.environ.get("CI"):
            pytest.fail(message)
        pytest.skip(message)
    return path


def wait_until(condition, timeout=120):
    """Return the first truthy result of `condition()`, or fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out after {timeout} s"
        time.sleep(0.1)
    return result


def find_free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def list_descendants(process):
    return psutil.Process(process.pid).children(recursive=True)


def kill_process_tree(process):
    with suppress(psutil.NoSuchProcess):
        for member in [psutil.Process(process.pid), *list_descendants(process)]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()


@contextmanager
def start_process(*command, **options):
    """Run `command` during the block, and then kill it and its descendants. Its output is discarded by default."""
    default_options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(list(map(str, command)), **default_options | options) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                kill_process_tree(process)


def wait_for_exit(processes, timeout=60):
    """Wait until all `processes` have exited, or fail after `timeout` seconds."""

    def is_running(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE
        return False

    assert processes, "there is no process to wait for"
    wait_until(lambda: not any(map(is_running, processes)), timeout)
