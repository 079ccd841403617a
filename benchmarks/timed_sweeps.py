"""Measure the best trial and the ensemble of a default sweep with a time limit, on the published folds.

    python benchmarks/timed_sweeps.py [--time 20m] [--top 2] [--data assist2009] [--keep DIR]

The --top trials are then confirmed, for the mean over folds. The ensemble targets are for 20 minutes on two cores.
Further targets on assist2009: test AUC 0.792 in 2 minutes, the first epoch within 12 s, and 90% of core time in epochs.
"""

import sys
import tempfile
import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from measure import create_parser, format_table, format_target, measure_command

import raykt
from raykt.runs.directory import JOURNAL, RunDirectory
from raykt.system.resources import get_cpu_count

TARGET_AUCS = {"assist2009": 0.8, "assist2015": 0.737, "statics2011": 0.846, "assist2017": 0.825}


def wait_for_first_epoch(journal_path: Path, sweep: Future) -> float:
    """Return the seconds until the journal records an epoch, or until the sweep ends."""
    start_time = time.monotonic()
    while not (sweep.done() or (journal_path.exists() and b'"intermediate_value":' in journal_path.read_bytes())):
        time.sleep(0.1)
    return time.monotonic() - start_time


def measure_sweep(data: str, duration: str, finalist_count: int, run: Path) -> list[str]:
    with ThreadPoolExecutor() as pool:
        sweep = pool.submit(measure_command, "sweep", data, "--split", "published", "--time", duration, "--out", run)
        first_epoch_seconds = wait_for_first_epoch(run / JOURNAL, sweep)
        sweep_seconds, _ = sweep.result()
    trials = RunDirectory(run).open_journal().get_trials()
    training_seconds = sum(epoch["seconds"] for trial in trials for epoch in trial.curve)
    best_auc = raykt.export(run, progress=False).metrics["test"]["auc"]
    ensemble_auc = raykt.export(run, ensemble=True, progress=False).metrics["test"]["auc"]
    cells = [
        data,
        f"{first_epoch_seconds:.1f} s",
        str(len(trials)),
        f"{training_seconds / sweep_seconds / get_cpu_count():.0%}",
        f"{best_auc:.4f}",
        f"{ensemble_auc:.4f}",
        format_target(TARGET_AUCS[data], ensemble_auc),
    ]
    print(cells, file=sys.stderr)
    if finalist_count:
        measure_command("confirm", run, "--top", finalist_count)
        metrics = raykt.export(run, ensemble=True, progress=False).metrics
        cells += [f"{metrics['test']['auc']:.4f}", f"{metrics['test_auc_over_folds']:.4f}"]
    return cells


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--time", default="20m")
    parser.add_argument("--top", type=int, default=2, help="the number of trials to confirm; 0 skips the confirmation")
    parser.add_argument("--data", nargs="+", default=list(TARGET_AUCS), choices=TARGET_AUCS)
    parser.add_argument("--keep", type=Path, help="a directory in which to keep the runs")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        output_directory = arguments.keep or Path(temporary_directory)
        rows = [measure_sweep(data, arguments.time, arguments.top, output_directory / data) for data in arguments.data]
    header = ["data", "first epoch", "trials", "core time in epochs", "best trial", "ensemble", "target"]
    if arguments.top:
        header += ["confirmed ensemble", "its mean over folds"]
    print(format_table(header, rows))


if __name__ == "__main__":
    main()
