"""Measure the test AUC and cost of sweeps with a fixed trial count, through the command line, on the published folds.

    python benchmarks/sweeps.py [--only eakt] [--data assist2009] [--keep DIR]

The `eakt` sweep is killed halfway through 24 trials, resumed, and extended to 32. The `tally` sweeps are uninterrupted.
"""

import json
import tempfile
from pathlib import Path
from typing import NamedTuple

from measure import create_parser, format_table, format_target, measure_command

import raykt


class Sweep(NamedTuple):
    space: str
    data: str
    trial_count: int
    target_auc: float


SWEEPS = [
    Sweep("eakt", "assist2009", 24, 0.74),
    Sweep("tally", "assist2009", 16, 0.797),
    Sweep("tally", "assist2015", 8, 0.736),
    Sweep("tally", "statics2011", 16, 0.843),
    Sweep("tally", "assist2017", 8, 0.822),
]


def measure_sweep(sweep: Sweep, output_directory: Path) -> list[str]:
    run = output_directory / "run"
    options = ["--split", "published", "--space", sweep.space, "--trials", sweep.trial_count, "--out", run]

    def is_past_halfway() -> bool:
        return run.exists() and len(raykt.status(run)["trials"]) > sweep.trial_count // 2

    if sweep.space == "eakt":
        costs = [
            measure_command("sweep", sweep.data, *options, should_kill=is_past_halfway),
            measure_command("resume", run),
            measure_command("resume", run, "--trials", sweep.trial_count * 4 // 3),
        ]
    else:
        costs = [measure_command("sweep", sweep.data, *options)]
    measure_command("export", run, "--out", output_directory / "best")
    status = raykt.status(run)
    metrics = json.loads((output_directory / "best" / "metrics.json").read_text())
    return [
        f"`{sweep.space}`",
        sweep.data,
        f"{len(status['trials'])} ({status['counts']['pruned']})",
        " + ".join(f"{seconds:.0f}" for seconds, _ in costs) + " s",
        f"{max(megabytes for _, megabytes in costs):,.0f} MB",
        f"{metrics['valid']['auc']:.4f}",
        f"{metrics['test']['auc']:.4f}",
        format_target(sweep.target_auc, metrics["test"]["auc"]),
    ]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--only", choices=["eakt", "tally"])
    parser.add_argument("--data", nargs="+", default=[sweep.data for sweep in SWEEPS])
    parser.add_argument("--keep", type=Path, help="a directory in which to keep the runs and exports")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        output_directory = arguments.keep or Path(temporary_directory)
        rows = [
            measure_sweep(sweep, output_directory / f"{sweep.space}-{sweep.data}")
            for sweep in SWEEPS
            if arguments.only in (None, sweep.space) and sweep.data in arguments.data
        ]
    header = ["space", "data", "trials (pruned)", "time", "peak memory", "validation AUC", "test AUC", "target"]
    print(format_table(header, rows))


if __name__ == "__main__":
    main()
