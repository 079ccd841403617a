"""Measure a sweep at scale: the overhead per trial, many trials, and a large log.

    python benchmarks/scale.py [--only overhead trials rows] [--rows 30000000] [--trials 1000] [--in-flight 32]

Targets: an overhead per trial under 0.2 s in a warm actor, and under 12 s on Ray Train; a constant driver time per
trial over 1,000 trials, 64 at a time; and 30 million answers within 12 GB. Each concurrent trial needs 0.4 GB.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
from measure import call_in_subprocess, create_parser, format_table, measure_command
from synthetic_logs import write_log

import raykt
from raykt.execution.ray import runtime
from raykt.runs.directory import RunDirectory
from raykt.search.scheduler import TrialScheduler

TINY_SPACE = {"models": {"best_lr": {"epochs": 1, "lr": {"low": 1e-4, "high": 0.1}}}}
PLACEMENTS = {"a warm actor": {"concurrency": 1}, "two Ray Train workers": {"workers_per_trial": 2}}


def measure_large_log(directory: Path, arguments: argparse.Namespace) -> list[list[str]]:
    log_path = call_in_subprocess(write_log, directory / "large.csv", arguments.rows)
    options = ["--space", "tally", "--trials", 1, "--set", "epochs=1", "--out", directory / "large"]
    seconds, megabytes = measure_command("sweep", log_path, *options)
    label = f"reading and one epoch of `tally` in a sweep, {arguments.rows:,} answers"
    return [[label, f"{seconds:.0f} s, {megabytes:,.0f} MB"]]


def measure_trial_overhead(directory: Path, _: argparse.Namespace) -> list[list[str]]:
    rows = []
    for name, options in PLACEMENTS.items():
        raykt.sweep(directory / "tiny.csv", directory / name, space=TINY_SPACE, trials=30, progress=False, **options)
        trials = RunDirectory(directory / name).open_journal().get_trials()
        intervals = np.diff([trial.end_seconds for trial in trials])
        overheads = intervals - [trial.curve[0]["seconds"] for trial in trials[1:]]
        cost = f"{overheads.mean():.2f} s; the first trial ends after {trials[0].end_seconds:.0f} s"
        rows.append([f"overhead per trial in {name}", cost])
    return rows


def measure_many_trials(directory: Path, arguments: argparse.Namespace) -> list[list[str]]:
    run = directory / "many"
    cpu_times = []
    finish_trial = TrialScheduler._finish_trial

    def record_cpu_time(*args: object, **kwargs: object) -> None:
        finish_trial(*args, **kwargs)
        cpu_times.append(time.process_time())

    with (
        runtime.connect_to_ray(None, arguments.in_flight),
        mock.patch.object(TrialScheduler, "_finish_trial", record_cpu_time),
    ):
        raykt.sweep(directory / "tiny.csv", run, space=TINY_SPACE, trials=arguments.trials, progress=False)
    window = arguments.trials // 5
    starts = [arguments.trials * percent // 100 for percent in (10, 40, 70)]
    costs = [f"{(cpu_times[start + window] - cpu_times[start]) / window:.3f} s" for start in starts]
    label = f"driver CPU time per trial, from trial {', '.join(map(str, starts))}, {arguments.in_flight} at a time"
    rows = [[label, ", ".join(costs)]]
    commands = {
        "`raykt --help`": ["--help"],
        "`raykt status` on that run": ["status", run],
        "`raykt report` on that run": ["report", run, "--out", directory / "report.html"],
    }
    for label, command in commands.items():
        start_time = time.perf_counter()
        subprocess.run([sys.executable, "-m", "raykt", *command], check=True, capture_output=True)
        rows.append([label, f"{time.perf_counter() - start_time:.2f} s"])
    return rows


def main() -> None:
    sections = {"overhead": measure_trial_overhead, "trials": measure_many_trials, "rows": measure_large_log}
    parser = create_parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=sections, default=list(sections))
    parser.add_argument("--rows", type=int, default=30_000_000, help="the size of the large log")
    parser.add_argument("--trials", type=int, default=1000, help="the size of the long sweep")
    parser.add_argument("--in-flight", type=int, default=32, help="the number of concurrent trials in that sweep")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        write_log(directory / "tiny.csv", 1000, item_count=20, history_length=20)
        rows = [row for name in arguments.only for row in sections[name](directory, arguments)]
    print(format_table(["operation", "cost"], rows))


if __name__ == "__main__":
    main()
