"""On one GPU: agreement with the CPU, isolation between trials, and trials per hour beside pyKT and an earlier raykt.

    mkdir .baseline && git archive a3e2e62 raykt search_spaces | tar -x -C .baseline
    python benchmarks/gpu.py --baseline .baseline [--only PART ...] [--data assist2009]

It prints each part as it ends, and needs about 16 cores to end within eight minutes. For pyKT, see pykt_peer.py.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pykt_peer
import torch
import yaml
from measure import call_in_subprocess, format_table
from pykt_peer import WIDTHS
from synthetic_text import add_random_embeddings

import raykt
from raykt.data.ingest.log import read_log
from raykt.execution.in_process import InProcessExecutor
from raykt.execution.placement import MAX_SLOTS
from raykt.inference.scoring import predict_probabilities
from raykt.models import registry
from raykt.models.config import build_config
from raykt.runs.journal import Journal
from raykt.training.prepared_dataset import PreparedDataset
from raykt.training.trainer import GradientTrainer
from raykt.training.training_data import TrainingData

LEARNING_RATES = (1e-3, 2e-3, 4e-3, 8e-3)
DROPOUT = 0.2
CONFIGS = [(model, lr) for model in WIDTHS for lr in LEARNING_RATES]
REPEATS = 5  # of CONFIGS, for a sweep that is long enough to time
PROCESS_COUNTS = (2, 4, 8, 15)  # for pyKT
PYKT_TIMEOUT = 75  # seconds; a trial that is cut there counts with the epochs that it has run
SPAWN = multiprocessing.get_context("spawn")


@cache
def load_data(data: str) -> PreparedDataset:
    torch.set_num_threads(1)
    return PreparedDataset.from_log(read_log(data))


def format_target(actual: float, target: float, is_upper_limit: bool = False) -> str:
    return f"the target of {target:g} is {'met' if (actual <= target) == is_upper_limit else 'MISSED'}"


def compare_devices(data: str, name: str) -> tuple[list[str], float]:
    """Train for two epochs on the GPU, then predict with those weights on both devices."""
    prepared = load_data(data)
    model = registry.get_model_class(name)
    if "text" in model.needs:
        prepared = add_random_embeddings(prepared)
    trainer = GradientTrainer(
        TrainingData(prepared.sequences, prepared.profile), build_config(model, {}, 0, prepared.profile)
    )
    auc = max(trainer.train_epoch()["auc"] for _ in range(2))
    sample = prepared.sequences.select(slice(30_000))
    mask = np.ones(len(sample), bool)
    on_gpu, on_cpu = (
        predict_probabilities(trainer.ema_model.to(to), trainer.data.vocabulary, sample, mask) for to in ("cuda", "cpu")
    )
    gap = float(np.abs(on_gpu - on_cpu).max())
    return [f"`{name}`", f"{auc:.4f}", trainer.graphs.failure or str(len(trainer.graphs)), f"{gap:.0e}"], gap


class SweepResult(NamedTuple):
    aucs: dict[str, float]  # by family
    trial_count: int
    epoch_count: int
    training_seconds: float  # from the start of the first epoch to the end of the last trial
    total_seconds: float

    @property
    def trials_per_hour(self) -> float:
        return 3600 * self.trial_count / self.training_seconds

    def __str__(self) -> str:
        return (
            f"{self.trial_count} trials and {self.epoch_count} epochs in {self.training_seconds:.1f} s "
            f"({self.total_seconds:.1f} s with start-up): {self.trials_per_hour:,.0f} trials per hour; "
            f"best validation AUC {max(self.aucs.values()):.4f}"
        )


def read_sweep(run: Path, total_seconds: float) -> SweepResult:
    trials = Journal(run / "journal.log").get_trials()
    causes = [trial.cause for trial in trials if trial.cause]
    if causes:
        raise RuntimeError(f"{len(causes)} trials failed. The first cause: {causes[0]}")
    start = min(trial.end_seconds - sum(epoch["seconds"] for epoch in trial.curve) for trial in trials)
    end = max(trial.end_seconds for trial in trials)
    aucs = {trial.family: trial.value for trial in sorted(trials, key=lambda trial: trial.signed_value)}
    epoch_count = sum(len(trial.curve) for trial in trials)
    return SweepResult(aucs, len(trials), epoch_count, end - start, total_seconds)


def create_space(configs: list[tuple[str, float]], repeats: int) -> dict[str, Any]:
    """Return a family per trial, so that none is pruned and every library trains the same configs to their end."""
    settings = {"dropout": DROPOUT, "window": pykt_peer.WINDOW}
    return {
        "models": {
            f"{model}_{LEARNING_RATES.index(lr)}_{repeat}": settings
            | {"model": model, "lr": lr, "width": WIDTHS[model]}
            for model, lr in configs
            for repeat in range(repeats)
        }
    }


def run_without_ray(data: str, space: dict[str, Any], max_slots: int) -> SweepResult:
    os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as directory:
        start_time = time.monotonic()
        executor = InProcessExecutor(max_slots=max_slots)
        raykt.sweep(data, directory, space=space, trials_per_model=1, executor=executor, progress=False)
        return read_sweep(Path(directory), time.monotonic() - start_time)


def run_command(data: str, space: dict[str, Any] | None, source: Path | None = None) -> SweepResult:
    """Run `raykt sweep` on `space`, or for 200 trials of its default space. `source` holds another raykt."""
    with tempfile.TemporaryDirectory() as directory:
        arguments = ["--trials", "200"]
        if space:
            Path(directory, "space.yaml").write_text(yaml.safe_dump(space, sort_keys=False))
            arguments = ["--space", f"{directory}/space.yaml", "--trials-per-model", "1"]
        paths = [str((source or Path(raykt.__file__).parents[1]).resolve())]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join([*paths, os.environ.get("PYTHONPATH", "")])}
        data = str(Path(data).resolve()) if Path(data).exists() else data
        command = [sys.executable, "-m", "raykt", "sweep", data, "--out", f"{directory}/run", *arguments]
        start_time = time.monotonic()
        # Not in the checkout: Ray puts the working directory on its workers' path, ahead of `source`.
        process = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)
        if process.returncode:
            raise RuntimeError(process.stderr[-2000:])
        return read_sweep(Path(directory, "run"), time.monotonic() - start_time)


_peer: Any = None
_barrier: Any = None


def start_peer(data: str, barrier: Any) -> None:
    global _peer, _barrier
    _peer = pykt_peer.PyktTrainer(load_data(data).sequences)
    _barrier = barrier


def run_peer_trial(model: str, lr: float, **limits: Any) -> tuple[float, int, float]:
    """Return the AUC, the epochs and the seconds. It starts when every process has a task, so each gets one."""
    _barrier.wait()
    start_time = time.monotonic()
    auc, epochs = _peer.run_trial(model, lr, WIDTHS[model], DROPOUT, **limits) if model else (0, 0)
    return auc, epochs, time.monotonic() - start_time


@dataclass
class Benchmark:
    data: str
    baseline: Path | None
    rates: dict[str, float] = field(default_factory=dict)  # trials per hour

    @cached_property
    def runner(self) -> SweepResult:
        return call_in_subprocess(run_without_ray, self.data, create_space(CONFIGS, REPEATS), MAX_SLOTS)

    def run_agreement(self) -> None:
        with SPAWN.Pool(8) as pool:
            results = pool.starmap(
                compare_devices, [(self.data, name) for name in registry.get_built_in_models()], chunksize=1
            )
        print(
            format_table(
                ["model", "AUC after 2 epochs", "graphs", "largest gap to the CPU"], [row for row, _ in results]
            )
        )
        gap = max(gap for _, gap in results)
        print(f"Largest gap: {gap:.1e}; {format_target(gap, 1e-4, is_upper_limit=True)}.")

    def run_runner(self) -> None:
        print(f"The runner alone: {self.runner}.")

    def run_isolation(self) -> None:
        alone = call_in_subprocess(run_without_ray, self.data, create_space(CONFIGS[2::4], 1), 1).aucs
        shared = self.runner.aucs
        gap = max(abs(shared[f"{name[:-1]}{repeat}"] - auc) for name, auc in alone.items() for repeat in range(REPEATS))
        print(f"Among others and alone, AUCs differ by {gap:.1e}; {format_target(gap, 1e-3, is_upper_limit=True)}.")

    def run_sweep(self) -> None:
        result = run_command(self.data, create_space(CONFIGS, REPEATS))
        self.rates["raykt"] = result.trials_per_hour
        share = result.trials_per_hour / self.runner.trials_per_hour
        print(f"raykt sweep: {result}.\nThat is {share:.2f} of the runner alone; {format_target(share, 0.8)}.")

    def run_default(self) -> None:
        print(f"raykt sweep --trials 200: {run_command(self.data, None)}.")

    def run_baseline(self) -> None:
        if self.baseline:
            result = run_command(self.data, create_space(CONFIGS, 1), self.baseline)
            print(f"The baseline's raykt sweep: {result}.")
            self._print_ratio(result.trials_per_hour, 5)

    def run_pykt(self) -> None:
        """Time an epoch at each process count, and multiply each model's best by the epochs of its trials.

        Timing whole trials would not fit in the time, and would charge pyKT for the idle card at the end.
        """
        process_count = max(PROCESS_COUNTS)
        with SPAWN.Pool(process_count, start_peer, (self.data, SPAWN.Barrier(process_count))) as pool:

            def run_together(configs: list[tuple[str, float]], **limits: Any) -> list[tuple[float, int, float]]:
                padded = configs + [("", 0.0)] * (process_count - len(configs))
                tasks = [pool.apply_async(run_peer_trial, config, limits) for config in padded]
                return [task.get() for task in tasks][: len(configs)]

            costs = {}  # seconds of the card per epoch, by model and process count
            for model in WIDTHS:
                run_together([(model, 1e-3)] * process_count, epochs=1, stride=20)  # loads the kernels
                for count in PROCESS_COUNTS:
                    seconds = np.mean([result[2] for result in run_together([(model, 1e-3)] * count, epochs=1)])
                    costs[model, count] = seconds / count
            configs = [(model, lr) for model, lr in CONFIGS if lr in LEARNING_RATES[1:3]]
            trials = run_together(configs, timeout=PYKT_TIMEOUT)
        rows = []
        trial_seconds = []
        for model in WIDTHS:
            results = [result for (name, _), result in zip(configs, trials, strict=True) if name == model]
            best_count = min(PROCESS_COUNTS, key=lambda count: costs[model, count])
            epochs = np.mean([result[1] for result in results])
            trial_seconds.append(epochs * costs[model, best_count])
            bound = "at least " if any(result[2] > PYKT_TIMEOUT for result in results) else ""
            aucs = [self.runner.aucs[f"{model}_{index}_0"] for index in (1, 2)]
            cells = [str(best_count), f"{costs[model, best_count]:.3f} s", f"{bound}{epochs:.0f}"]
            rows.append([f"`{model}`", *cells, f"{max(result[0] for result in results):.4f}", f"{max(aucs):.4f}"])
        print(format_table(["pyKT's model", "processes", "epoch", "epochs", "validation AUC", "raykt's"], rows))
        print(f"pyKT: at most {3600 / np.mean(trial_seconds):,.0f} trials per hour.")
        self._print_ratio(3600 / float(np.mean(trial_seconds)), 20)

    def _print_ratio(self, trials_per_hour: float, target: float) -> None:
        if "raykt" in self.rates:
            ratio = self.rates["raykt"] / trials_per_hour
            print(f"raykt sweep is {ratio:.1f} times as fast; {format_target(ratio, target)}.")


def main() -> None:
    parts = ["agreement", "runner", "isolation", "sweep", "default", "baseline", "pykt"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--data", default="assist2009", help="a log with items and skills")
    parser.add_argument("--baseline", type=Path, help="a directory with the raykt package to compare with")
    arguments = parser.parse_args()
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, {arguments.data}", flush=True)
    benchmark = Benchmark(arguments.data, arguments.baseline)
    for part in arguments.only:
        start_time = time.monotonic()
        print(f"\n## {part}")
        getattr(benchmark, f"run_{part}")()
        print(f"({time.monotonic() - start_time:.0f} s)", flush=True)


if __name__ == "__main__":
    main()
