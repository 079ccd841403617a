"""Measure the time and memory to read and prepare a log, and to compute its tallies.

    python benchmarks/reading.py [--rows 1000000 10000000]

Targets: per million rows, 3 s to read and prepare and 2 s for the tallies; linear growth of time and memory.
"""

import tempfile
import time
from pathlib import Path

from measure import call_in_subprocess, create_parser, format_table, get_peak_megabytes
from synthetic_logs import write_log


def measure_reading(path: Path) -> list[str]:
    import scipy.signal  # noqa: F401 (imported here so that the import is not timed)

    from raykt.data.ingest.log import read_log
    from raykt.features import priors, tallies
    from raykt.features.training_set import TrainingSet
    from raykt.training.prepared_dataset import PreparedDataset
    from raykt.training.training_data import TrainingData

    start_time = time.perf_counter()
    dataset = PreparedDataset.from_log(read_log(path))
    cells = [f"{time.perf_counter() - start_time:.1f} s", f"{get_peak_megabytes():,.0f} MB"]
    data = TrainingData(dataset.sequences, dataset.profile)
    start_time = time.perf_counter()
    fitted_priors = priors.Priors.fit(TrainingSet(data.training, data.group, train_model=lambda *_: None))
    answer_count = len(tallies.compute_tallies(data.answers, fitted_priors))
    seconds_per_million = (time.perf_counter() - start_time) * 1e6 / answer_count
    return [*cells, f"{seconds_per_million:.1f} s", f"{get_peak_megabytes():,.0f} MB"]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--rows", nargs="+", type=int, default=[10**6, 10**7])
    arguments = parser.parse_args()
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "log.csv")
        for row_count in arguments.rows:
            for time_format in ("epoch", "ISO"):
                call_in_subprocess(write_log, path, row_count, time_format)
                rows.append([f"{row_count:,}", time_format, *call_in_subprocess(measure_reading, path)])
    header = ["rows", "time format", "read and prepare", "peak memory", "tallies per million", "peak memory"]
    print(format_table(header, rows))


if __name__ == "__main__":
    main()
