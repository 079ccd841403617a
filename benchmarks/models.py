"""Measure the test AUC and CPU time of each model on each data set, with its defaults and one thread.

    python benchmarks/models.py [--models dkt tally] [--data assist2009] [--seconds 100] [--jobs 2] [--results FILE]

assist2009            the default split, which keeps duplicate students in one fold
assist2009-published  the published folds, which leak through duplicate students
cloze                 read from $RAYKT_DATA/cloze
cloze-untimed         the same answers in the same order, without times
"""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from measure import FitResult, call_in_subprocess, create_parser, format_table, format_test_auc, measure_fit, run_cases

DEFAULT_DATA = ["assist2009", "assist2009-published", "assist2015", "statics2011", "assist2017", "cloze"]
TARGET_AUCS = {
    "assist2009-published": {
        "tally": 0.792,
        "akt": 0.775,
        "simplekt": 0.775,
        "best_lr": 0.76,
        "dkt": 0.75,
        "dkvmn": 0.74,
        "post": 0.736,
        "sakt": 0.725,
    },
    "assist2015": {"tally": 0.733},
    "statics2011": {"tally": 0.838},
    "assist2017": {"tally": 0.813},
}
# A higher test AUC suggests a leak.
MAX_PLAUSIBLE_AUCS = {
    "assist2009": 0.80,
    "assist2009-published": 0.81,
    "assist2015": 0.745,
    "statics2011": 0.86,
    "assist2017": 0.84,
}


def measure_model(model: str, data: str, timeout: float) -> FitResult:
    from raykt.data.ingest.log import read_log
    from raykt.data.splits import PUBLISHED
    from raykt.training.prepared_dataset import PreparedDataset

    if data.startswith("cloze"):
        log = read_log(Path(os.environ["RAYKT_DATA"], "cloze"))
    else:
        log = read_log(data.removesuffix("-published"))
    if data == "cloze-untimed":
        log.answers.drop(columns=["time", "end", "elapsed"], errors="ignore", inplace=True)
    split = PUBLISHED if data.endswith("-published") else None
    return measure_fit(PreparedDataset.from_log(log, split), model, {}, timeout)


def list_default_models() -> list[str]:
    """Return the built-in models that need no text. text.py measures the others."""
    from raykt.models import registry

    return [name for name, model in registry.get_built_in_models().items() if "text" not in model.needs]


def format_cost(result: FitResult) -> str:
    return f"{result['cpu_seconds']:.0f} s, {result['epoch_count']}, {result['peak_megabytes']:.0f}"


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--models", nargs="+")
    parser.add_argument("--data", nargs="+", default=DEFAULT_DATA)
    parser.add_argument("--seconds", type=float, default=100, help="no epoch starts after this many CPU seconds")
    parser.add_argument("--jobs", type=int, default=1, help="the number of concurrent fits")
    parser.add_argument("--results", type=Path, help="a JSON file of finished fits, from which a rerun resumes")
    arguments = parser.parse_args()
    models = arguments.models or call_in_subprocess(list_default_models)
    cases = [(model, data) for data in arguments.data for model in models]
    results = run_cases(partial(measure_model, timeout=arguments.seconds), cases, arguments.jobs, arguments.results)

    def print_table(title: str, format_cell: Callable[[FitResult], str]) -> None:
        rows = [[f"`{model}`", *(format_cell(results[model, data]) for data in arguments.data)] for model in models]
        print(f"{title}\n\n{format_table(['model', *arguments.data], rows)}\n")

    print_table("Test AUC; * marks a fit that the time limit stopped", format_test_auc)
    print_table("CPU seconds, epochs and peak MB", format_cost)
    for (model, data), result in results.items():
        auc = result["test_auc"]
        target = TARGET_AUCS.get(data, {}).get(model, 0)
        if auc < target:
            print(f"Below target: {model} on {data} has test AUC {auc:.4f}, and the target is {target}.")
        if auc > MAX_PLAUSIBLE_AUCS.get(data, 1):
            print(f"Possible leak: {model} on {data} has test AUC {auc:.4f}, above {MAX_PLAUSIBLE_AUCS[data]}.")


if __name__ == "__main__":
    main()
