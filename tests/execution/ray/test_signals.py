"""SIGINT and SIGTERM, sent to a sweep on an embedded Ray."""

import os
import signal
import sys
from subprocess import PIPE

import psutil
import pytest

import raykt
from tests.execution.ray.processes import LONG_SWEEP_OPTIONS, get_status_if_training, start_raykt
from tests.logs import run_python
from tests.programs import list_descendants, requires_posix, start_process, wait_for_exit, wait_until

pytestmark = [requires_posix, pytest.mark.slow]


def start_long_sweep(answers, run, **options):
    return start_raykt("sweep", answers, *LONG_SWEEP_OPTIONS, "--time", "5m", "--out", run, **options)


def filter_ray_processes(processes):
    """Return `processes` without those that remove raykt's temporary directories."""
    ray_processes = [process for process in processes if "-I" not in process.cmdline()]
    assert ray_processes
    return ray_processes


def assert_clean_stop(process, signal_number, descendants, run):
    _, stderr = process.communicate(timeout=60)
    assert process.returncode == 128 + signal_number
    assert stderr.endswith(f"raykt resume {run}\n")
    assert "Traceback" not in stderr
    assert "lost its worker" not in stderr
    assert raykt.status(run)["counts"]["failed"] == 0
    wait_for_exit(descendants)


def test_sweep_holds_lock_and_stops_on_sigint(answers, tmp_path):
    run = tmp_path / "run"
    with start_long_sweep(answers, run, start_new_session=True) as process:
        wait_until(lambda: get_status_if_training(run))
        with pytest.raises(raykt.UserError, match="Another process is running"):
            raykt.resume(run)
        descendants = list_descendants(process)
        os.killpg(process.pid, signal.SIGINT)
        assert_clean_stop(process, signal.SIGINT, descendants, run)


def test_sigterm_reaches_ray_before_driver(answers, tmp_path):
    run = tmp_path / "run"
    with start_long_sweep(answers, run) as process:
        wait_until(lambda: get_status_if_training(run))
        descendants = list_descendants(process)
        ray_processes = filter_ray_processes(descendants)
        for descendant in descendants:
            descendant.terminate()
        exited_processes, _ = psutil.wait_procs(ray_processes, timeout=1)
        assert not exited_processes
        process.terminate()
        assert_clean_stop(process, signal.SIGTERM, descendants, run)


def test_sigterm_during_ray_startup(answers, tmp_path):
    run = tmp_path / "run"
    with start_long_sweep(answers, run) as process:
        wait_until(lambda: "gcs_server" in [descendant.name() for descendant in list_descendants(process)])
        descendants = list_descendants(process)
        process.terminate()
        assert_clean_stop(process, signal.SIGTERM, descendants, run)


def test_connect_to_ray_preserves_sigterm_handler():
    code = """
import signal
from raykt.execution.ray import runtime
signal.signal(signal.SIGTERM, lambda *_: print("handled"))
with runtime.connect_to_ray(None, 1):
    signal.raise_signal(signal.SIGTERM)
signal.raise_signal(signal.SIGTERM)
"""
    assert run_python(code) == "handled\n" * 2


def test_reaper_cleans_up_after_killed_driver():
    """On macOS the kernel does not kill a dead driver's children, so Ray's reaper process does."""
    code = """
import sys, ray
from raykt.execution.ray import runtime
ray._private.utils.detect_fate_sharing_support = lambda: False
with runtime.connect_to_ray(None, 1):
    print(flush=True)
    sys.stdin.read()
"""
    with start_process(sys.executable, "-c", code, stdin=PIPE, stdout=PIPE, start_new_session=True) as process:
        assert process.stdout.readline()
        ray_processes = filter_ray_processes(list_descendants(process))
        assert any("reaper" in " ".join(member.cmdline()) for member in ray_processes)
        process.kill()
        wait_for_exit(ray_processes)
