"""Measure each model's setup time, and its epoch time relative to DKT's, on synthetic logs of unusual shapes.

    python benchmarks/wide_models.py [--shapes "1 million" "200,000 items"] [--models dkt tally]

Times are CPU seconds on one core. An epoch's time is extrapolated from evenly spaced batches, which cover at least 5%
of the log and at least 40,000 answers.
"""

import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest import mock

import torch
from measure import create_parser, format_table, run_cases
from synthetic_logs import SHAPES, write_log
from synthetic_text import add_random_embeddings

from raykt.data.batches import make_batch_indices
from raykt.data.ingest.log import read_log
from raykt.models import registry
from raykt.models.config import build_config
from raykt.training import schedule
from raykt.training.prepared_dataset import PreparedDataset
from raykt.training.trainer import GradientTrainer
from raykt.training.training_data import TrainingData

MIN_TIMED_ANSWERS = 40_000
MAX_STRIDE = 20


def measure_model(data: TrainingData, model: str) -> tuple[float, float]:
    """Return the CPU seconds of the setup, and of one epoch including validation."""
    stride = min(max(1, len(data.answers) // MIN_TIMED_ANSWERS), MAX_STRIDE)
    config = build_config(registry.get_model_class(model), {}, 0, data.profile)
    start_time = time.process_time()
    trainer = GradientTrainer(data, config)
    epoch_start_time = time.process_time()
    batches = data.get_validation_batches(config.settings.window)
    with mock.patch.object(schedule, "make_batch_indices", lambda *args: make_batch_indices(*args)[::stride]):
        trainer.train_without_validation(1)
    replace(batches, spans=batches.spans[stride // 2 :: stride]).collect(trainer.ema_model, trainer.tensors)
    return epoch_start_time - start_time, (time.process_time() - epoch_start_time) * stride


def measure_shape(shape: str, models: list[str]) -> dict[str, str]:
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as directory:
        log = read_log(write_log(Path(directory, "log.csv"), **SHAPES[shape]))
    dataset = add_random_embeddings(PreparedDataset.from_log(log))
    data = TrainingData(dataset.sequences, dataset.profile)
    dkt_seconds = min(measure_model(data, "dkt")[1] for _ in range(2))
    cells = {}
    for model in models:
        setup_seconds, epoch_seconds = measure_model(data, model)
        cells[model] = f"{dkt_seconds:.1f} s" if model == "dkt" else f"{epoch_seconds / dkt_seconds:.1f}x"
        if setup_seconds > 1:
            cells[model] += f" + {setup_seconds:.0f} s"
    return cells


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--shapes", nargs="+", default=list(SHAPES), choices=SHAPES)
    parser.add_argument("--models", nargs="+", default=list(registry.get_built_in_models()))
    parser.add_argument("--jobs", type=int, default=1, help="the number of shapes to measure concurrently")
    arguments = parser.parse_args()
    cases = [(shape,) for shape in arguments.shapes]
    results = run_cases(partial(measure_shape, models=arguments.models), cases, arguments.jobs)
    rows = [[f"`{model}`", *(results[case][model] for case in cases)] for model in arguments.models]
    print(format_table(["model", *arguments.shapes], rows))


if __name__ == "__main__":
    main()
