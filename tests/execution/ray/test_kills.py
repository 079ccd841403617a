"""Kills sweeps and exports at random times, including during startup. For a longer test:

KILLS=50 python -m pytest tests/execution/ray/test_kills.py
"""

import itertools
import os
import random
import subprocess
import tempfile
import time
from pathlib import Path

import pandas as pd
import pytest
import yaml

import raykt
from tests.execution.ray.processes import list_trials, start_raykt
from tests.logs import run_command
from tests.programs import list_descendants, wait_for_exit, wait_until
from tests.search.sweeps import create_run, run_in_process

pytestmark = pytest.mark.slow
KILL_COUNT = int(os.environ.get("KILLS", 4))
SPACE = {"models": {"dkt": {"lr": {"low": 1e-3, "high": 3e-2}, "epochs": 12, "patience": 12, "batch_size": 128}}}
# Each is the phase in which to kill, and the longest delay in seconds. "training" first waits for a trial to end.
KILL_PHASES = [("startup", 8), ("training", 1), ("training", 1), ("export", 4)]


def list_ended_trials(run):
    return [trial for trial in list_trials(run) if trial["state"] != "running"]


def wait_for_ended_trial(process, run, previous_count):
    wait_until(lambda: len(list_ended_trials(run)) > previous_count or process.poll() is not None)


def kill_driver(process):
    """Kill `process` alone, and return the descendants that it orphans."""
    descendants = list_descendants(process) if process.poll() is None else []
    process.kill()
    return descendants


def test_kills_preserve_trials_and_leak_nothing(answers, tmp_path):
    rng = random.Random(0)
    run = tmp_path / "run"
    trial_count = 3 * KILL_COUNT
    orphans = []
    (tmp_path / "space.yaml").write_text(yaml.safe_dump(SPACE))
    sweep_arguments = ["sweep", answers, "--space", tmp_path / "space.yaml", "--trials", trial_count]
    sweep_arguments += ["--concurrency", 1, "--out", run, "--resume-if-exists"]
    with tempfile.TemporaryDirectory(dir="/tmp" if os.name == "posix" else None) as temporary_root:
        env = os.environ | {"TMPDIR": temporary_root}
        for index, (phase, max_delay) in zip(range(KILL_COUNT), itertools.cycle(KILL_PHASES)):
            ended_trials = list_ended_trials(run)
            export = tmp_path / f"export{index}"
            arguments = ["export", run, "--out", export] if phase == "export" else sweep_arguments
            with start_raykt(*arguments, env=env, stderr=subprocess.DEVNULL) as process:
                if phase == "training":
                    wait_for_ended_trial(process, run, len(ended_trials))
                time.sleep(rng.uniform(0, max_delay))
                orphans += kill_driver(process)
            assert list_ended_trials(run)[: len(ended_trials)] == ended_trials
            if export.exists():
                raykt.load(export)  # an export is either complete or absent
        assert run_command(*sweep_arguments, env=env).returncode == 0
        wait_for_exit(orphans, timeout=90)  # Ray's orphaned agents exit after 60 s
        wait_until(lambda: not list(Path(temporary_root).glob("raykt*")), timeout=30)
    run_in_process(create_run(tmp_path / "uninterrupted", SPACE, answers, trials=trial_count))
    expected = raykt.status(tmp_path / "uninterrupted").leaderboard().drop(columns="seconds")
    actual = raykt.status(run).leaderboard().drop(columns="seconds")
    assert len(actual) == trial_count
    pd.testing.assert_frame_equal(actual, expected, check_exact=True)
