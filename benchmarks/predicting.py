"""Measure the prediction speed of a `tally` export: `predict` on all cores, and `predict_next` on one.

    python benchmarks/predicting.py [--rows 1000000 10000000]

Targets: under 10 ms for `predict_next` with 200 past answers and 100 candidates; 200,000 answers/s for `predict`.
"""

import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from measure import call_in_subprocess, create_parser, format_table, get_peak_megabytes
from synthetic_logs import write_log

import raykt

ITEM_COUNT = 2000


def train_model(directory: Path) -> None:
    log_path = write_log(directory / "log.csv", 100_000, item_count=ITEM_COUNT)
    raykt.train(log_path, directory / "model", settings={"epochs": 1}, progress=False)


def measure_predict(directory: Path, row_count: int) -> list[str]:
    model = raykt.load(directory / "model")
    model.predict(directory / "log.csv")  # warm-up, so that imports are not timed
    start_time = time.perf_counter()
    model.predict(directory / "new.csv")
    throughput = row_count / (time.perf_counter() - start_time)
    return [f"`predict`, {row_count:,} answers from CSV", f"{throughput:,.0f}/s", f"{get_peak_megabytes():,.0f} MB"]


def measure_predict_next(directory: Path) -> list[str]:
    torch.set_num_threads(1)
    model = raykt.load(directory / "model")
    history = pd.read_csv(directory / "log.csv").drop(columns="student")[:200]
    candidates = [f"q{index}" for index in range(100)]
    query_time = history["time"].max() + 60
    latencies = timeit.repeat(lambda: model.predict_next(history, candidates, at=query_time), number=1, repeat=200)
    return ["`predict_next`, median", f"{1000 * np.median(latencies):.1f} ms", f"{get_peak_megabytes():,.0f} MB"]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--rows", nargs="+", type=int, default=[10**6, 10**7])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        call_in_subprocess(train_model, directory)
        rows = [call_in_subprocess(measure_predict_next, directory)]
        for row_count in arguments.rows:
            call_in_subprocess(write_log, directory / "new.csv", row_count, item_count=ITEM_COUNT)
            rows.append(call_in_subprocess(measure_predict, directory, row_count))
    print(format_table(["operation", "speed", "peak memory"], rows))


if __name__ == "__main__":
    main()
