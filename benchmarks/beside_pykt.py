"""Compare the CPU time per epoch, including validation, with pyKT on the same answers, folds, width and window.

    python benchmarks/beside_pykt.py [--auc dkt sakt] [--models dkt] [--set input_width=200] [--jobs 2]

Both use the published folds. pyKT pads every sequence to one length, so its slow models are timed on a subset of the
sequences. raykt then trains until early stopping. pyKT does so only for the --auc models, because that takes it minutes
to hours. pykt_peer.py describes how to install pyKT.
"""

import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from measure import create_parser, format_table, format_target, run_cases
from pykt_peer import WIDTHS, WINDOW, PyktTrainer

from raykt.data.ingest.log import read_log
from raykt.data.splits import PUBLISHED
from raykt.models import registry
from raykt.models.config import build_config
from raykt.training.prepared_dataset import PreparedDataset
from raykt.training.trainer import GradientTrainer
from raykt.training.training_data import TrainingData

TARGET_SPEEDUPS = {
    "assist2009": {"dkt": 7, "sakt": 20, "akt": 10, "saint": 10, "dkvmn": 10},
    "assist2017": {"dkt": 3, "sakt": 5, "akt": 5, "saint": 5},
}
PYKT_STRIDES = {"dkt": 1, "sakt": 4, "akt": 10, "saint": 8, "dkvmn": 8}
SHARED_SETTINGS = {"lr": 3e-3, "dropout": 0.2}
REPEAT_COUNT = 3  # the libraries alternate and the fastest epoch counts, because epoch times vary by 10% or more


def measure_cpu_seconds(function: Callable[[], object]) -> float:
    return timeit.timeit(function, number=1, timer=time.process_time)


def compare_model(data: str, model: str, pykt_auc_models: list[str], overrides: dict[str, str]) -> list[str]:
    """Return the table row of `model` on `data`. `overrides` apply only to raykt's model."""
    torch.set_num_threads(1)
    dataset = PreparedDataset.from_log(read_log(data), PUBLISHED)
    settings = SHARED_SETTINGS | {"width": WIDTHS[model]}
    model_class = registry.get_model_class(model)
    config = build_config(model_class, settings | {"window": WINDOW} | overrides, 0, dataset.profile)
    trainer = GradientTrainer(TrainingData(dataset.sequences, dataset.profile), config)
    run_pykt_trial = partial(PyktTrainer(dataset.sequences).run_trial, model, **settings)
    stride = PYKT_STRIDES[model]
    raykt_times = []
    pykt_times = []
    for _ in range(REPEAT_COUNT):
        raykt_times.append(measure_cpu_seconds(trainer.train_epoch))
        pykt_times.append(stride * measure_cpu_seconds(partial(run_pykt_trial, epochs=1, stride=stride)))
    speedup = min(pykt_times) / min(raykt_times)
    while not trainer.done:
        trainer.train_epoch()
    return [
        data,
        f"`{model}`, width {WIDTHS[model]}",
        f"{min(raykt_times):.1f} s",
        f"{min(pykt_times):.1f} s",
        f"{speedup:.1f}x",
        format_target(TARGET_SPEEDUPS[data][model], speedup, "x"),
        f"{max(epoch['auc'] for epoch in trainer.curve):.4f} in {len(trainer.curve)}",
        "{:.4f} in {}".format(*run_pykt_trial()) if model in pykt_auc_models else "",
    ]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--auc", nargs="+", default=[], choices=WIDTHS, help="the models that pyKT trains fully")
    parser.add_argument("--data", nargs="+", default=list(TARGET_SPEEDUPS), choices=TARGET_SPEEDUPS)
    parser.add_argument("--models", nargs="+", default=list(WIDTHS), choices=WIDTHS)
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="settings for raykt's models only")
    parser.add_argument("--jobs", type=int, default=1, help="the number of concurrent comparisons")
    parser.add_argument("--results", type=Path, help="a JSON file of finished rows, from which a rerun resumes")
    arguments = parser.parse_args()
    overrides = dict(assignment.split("=") for assignment in arguments.set)
    cases = [(data, model) for data in arguments.data for model in arguments.models if model in TARGET_SPEEDUPS[data]]
    compare = partial(compare_model, pykt_auc_models=arguments.auc, overrides=overrides)
    rows = run_cases(compare, cases, arguments.jobs, arguments.results)
    header = ["data", "model", "raykt", "pyKT", "speedup", "target", "validation AUC, in epochs", "pyKT"]
    print(format_table(header, [rows[case] for case in cases]))


if __name__ == "__main__":
    main()
