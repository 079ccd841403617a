"""Compare a sweep of 24 DKT configs on all cores with stock Ray Tune around raykt's training loop, and with pyKT.

    python benchmarks/beside_sweeps.py [--peers tune pykt] [--pykt-trials 24]

All use the published folds of assist2009. Stock Tune is a function trainable with OptunaSearch and ASHA, with their
defaults. pyKT trains raykt's configs until its early stopping, in one process per core. That takes hours, so
--pykt-trials runs a sample, whose time is extrapolated to 24 configs.
"""

import multiprocessing
import tempfile
import time
from dataclasses import dataclass

import optuna
import torch
from measure import call_in_subprocess, create_parser, format_table, format_target
from pykt_peer import WINDOW, PyktTrainer

import raykt
from raykt.data.ingest.log import read_log
from raykt.data.splits import PUBLISHED
from raykt.execution.ray import runtime
from raykt.models.config import build_config
from raykt.models.families.dkt import DKT
from raykt.runs.directory import RunDirectory
from raykt.system.resources import get_cpu_count
from raykt.training.prepared_dataset import PreparedDataset
from raykt.training.trainer import GradientTrainer
from raykt.training.training_data import TrainingData

DATA = "assist2009"
TRIAL_COUNT = 24
AUC_TOLERANCE = 0.001
TARGET_SPEEDUPS = {"tune": 2, "pykt": 20}

type SearchedSettings = dict[str, float]


@dataclass(frozen=True)
class SweepResult:
    seconds: float
    trials: list[tuple[float, float]]  # each trial's end time, in seconds from the start, and its best validation AUC


def load_dataset() -> PreparedDataset:
    return PreparedDataset.from_log(read_log(DATA), PUBLISHED)


def run_raykt_sweep() -> tuple[SweepResult, list[SearchedSettings]]:
    """Return the result, and the configs that the sweep sampled."""
    with tempfile.TemporaryDirectory() as directory:
        start_time = time.monotonic()
        raykt.sweep(DATA, directory, space="dkt", split=PUBLISHED, trials=TRIAL_COUNT, settings={"window": WINDOW})
        seconds = time.monotonic() - start_time
        trials = RunDirectory(directory).open_journal().get_trials()
    configs = [{key: trial.config[key] for key in DKT.ranges} for trial in trials]
    return SweepResult(seconds, [(trial.end_seconds, trial.value or 0) for trial in trials]), configs


def run_tune_sweep() -> SweepResult:
    start_time = time.time()
    from ray import tune
    from ray.tune.schedulers import ASHAScheduler
    from ray.tune.search.optuna import OptunaSearch
    from ray.tune.search.sample import Domain

    def run_trial(settings: SearchedSettings, dataset: PreparedDataset) -> None:
        config = build_config(DKT, settings | {"window": WINDOW}, 0, dataset.profile)
        trainer = GradientTrainer(TrainingData(dataset.sequences, dataset.profile), config)
        while not trainer.done:
            trainer.train_epoch()
            tune.report({"auc": max(epoch["auc"] for epoch in trainer.curve)})

    def convert_range(search_range: list[float] | dict[str, float]) -> Domain:
        if isinstance(search_range, list):
            return tune.choice(search_range)
        distribution = tune.loguniform if search_range["log"] else tune.uniform
        return distribution(search_range["low"], search_range["high"])

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with runtime.connect_to_ray(None, 1), tempfile.TemporaryDirectory() as directory:
        results = tune.Tuner(
            tune.with_parameters(run_trial, dataset=load_dataset()),
            param_space={key: convert_range(search_range) for key, search_range in DKT.ranges.items()},
            tune_config=tune.TuneConfig(
                metric="auc",
                mode="max",
                search_alg=OptunaSearch(seed=0),
                scheduler=ASHAScheduler(),
                num_samples=TRIAL_COUNT,
            ),
            run_config=tune.RunConfig(storage_path=directory, verbose=0),
        ).fit()
        trials = [(result.metrics["timestamp"] - start_time, result.metrics["auc"]) for result in results]
    return SweepResult(time.time() - start_time, trials)


def run_pykt_trial(config: SearchedSettings) -> tuple[float, float, float]:
    """Return the start time, the end time and the best validation AUC."""
    torch.set_num_threads(1)
    trainer = PyktTrainer(load_dataset().sequences)
    start_time = time.time()
    auc, _ = trainer.run_trial("dkt", **config)
    return start_time, time.time(), auc


def run_pykt_sweep(configs: list[SearchedSettings]) -> SweepResult:
    """Train `configs` in pyKT. The time excludes data loading, and cores that idle during the last trial."""
    with multiprocessing.get_context("spawn").Pool(get_cpu_count()) as pool:
        trials = pool.map(run_pykt_trial, configs, chunksize=1)
    busy_seconds = sum(end - start for start, end, _ in trials)
    start_time = min(start for start, _, _ in trials)
    seconds = busy_seconds / get_cpu_count() * TRIAL_COUNT / len(configs)
    return SweepResult(seconds, [(end - start_time, auc) for _, end, auc in trials])


def sample_configs(configs: list[SearchedSettings], count: int) -> list[SearchedSettings]:
    """Select `count` configs evenly by width, which determines the cost, starting with the widest."""
    sorted_configs = sorted(configs, key=lambda config: -config["width"])
    return [sorted_configs[int((index + 0.5) * len(configs) / count)] for index in range(count)]


def format_row(name: str, result: SweepResult, raykt_seconds: float) -> list[str]:
    best_auc = max(auc for _, auc in result.trials)
    seconds_to_best = min(end_seconds for end_seconds, auc in result.trials if auc > best_auc - AUC_TOLERANCE)
    cells = [name, str(len(result.trials)), f"{best_auc:.4f}", f"{seconds_to_best:.0f} s", f"{result.seconds:,.0f} s"]
    if name not in TARGET_SPEEDUPS:
        return [*cells, "", ""]
    speedup = result.seconds / raykt_seconds
    return [*cells, f"{speedup:.1f}x", format_target(TARGET_SPEEDUPS[name], speedup, "x")]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--peers", nargs="*", default=list(TARGET_SPEEDUPS), choices=TARGET_SPEEDUPS)
    parser.add_argument("--pykt-trials", type=int, default=TRIAL_COUNT)
    arguments = parser.parse_args()
    raykt_result, configs = call_in_subprocess(run_raykt_sweep)
    results = {"raykt": raykt_result}
    if "tune" in arguments.peers:
        results["tune"] = call_in_subprocess(run_tune_sweep)
    if "pykt" in arguments.peers:
        results["pykt"] = run_pykt_sweep(sample_configs(configs, arguments.pykt_trials))
    header = ["", "trials run", "best validation AUC", f"within {AUC_TOLERANCE} of it", f"{TRIAL_COUNT} trials"]
    rows = [format_row(name, result, raykt_result.seconds) for name, result in results.items()]
    print(format_table([*header, "speedup", "target"], rows))


if __name__ == "__main__":
    main()
