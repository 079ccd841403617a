"""slurm.sbatch, with real Ray nodes on loopback and stubs for Slurm's commands."""

import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import raykt
from tests.execution.ray.processes import (
    LONG_SWEEP_OPTIONS,
    LOOPBACK_RAY,
    count_finished_trials,
    get_status_if_training,
)
from tests.logs import ROOT
from tests.programs import list_descendants, require_program, requires_posix, start_process, wait_for_exit, wait_until

SCRIPT = ROOT / "cluster" / "slurm.sbatch"
COMMAND_STUBS = {
    "srun": 'while [[ $1 == --* ]]; do shift; done; echo "$@" >srun.log; exec "$@" --dashboard-agent-listen-port=0',
    "ray": f'exec {shlex.join(LOOPBACK_RAY)} "$@"',
    "scontrol": 'echo "$@" >scontrol.log',
}


@pytest.mark.slow
def test_scripts_pass_shellcheck():
    subprocess.run([require_program("shellcheck"), SCRIPT, ROOT / ".ci" / "run"], check=True)


@requires_posix
@pytest.mark.slow
def test_requeued_job_resumes_on_fewer_nodes(answers, tmp_path):
    for name, body in COMMAND_STUBS.items():
        (tmp_path / name).write_text(f"#!/usr/bin/env bash\n{body}\n")
        (tmp_path / name).chmod(0o755)
    long_directory = tmp_path / ("long" * 30)  # too long for Ray's sockets
    long_directory.mkdir()
    env = os.environ | {
        "PATH": os.pathsep.join([str(tmp_path), str(Path(sys.executable).parent), os.environ["PATH"]]),
        "TMPDIR": str(long_directory),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "SLURM_JOB_ID": str(os.getpid()),
        "SLURMD_NODENAME": "127.0.0.1",
        "SLURM_CPUS_PER_TASK": "1",
        "SLURM_MEM_PER_NODE": "2000",
    }
    run = tmp_path / "run"
    command = ["bash", SCRIPT, answers, *LONG_SWEEP_OPTIONS, "--trials", "4", "--out", "run"]
    with start_process(*command, cwd=tmp_path, env=env | {"SLURM_JOB_NUM_NODES": "2"}, stderr=None) as job:
        wait_until(lambda: get_status_if_training(run))
        descendants = list_descendants(job)
        job.send_signal(signal.SIGUSR1)
        job.wait(60)
    wait_for_exit(descendants)
    assert "--num-cpus=1" in (tmp_path / "srun.log").read_text()
    assert (tmp_path / "scontrol.log").read_text() == f"requeue {os.getpid()}\n"
    assert raykt.status(run)["counts"]["running"]

    subprocess.run(command, cwd=tmp_path, env=env | {"SLURM_JOB_NUM_NODES": "1"}, check=True, timeout=200)
    trials = raykt.status(run)["trials"]
    assert count_finished_trials(trials) == len(trials) == 4
