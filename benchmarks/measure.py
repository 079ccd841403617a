"""Utilities shared by the benchmarks. Measuring the peak memory requires Linux or macOS."""

import argparse
import json
import multiprocessing
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

if TYPE_CHECKING:  # importing torch would add to the peak memory of the benchmarks that do not need it
    from raykt.training.prepared_dataset import PreparedDataset

type Case = tuple[str, ...]


class FitResult(TypedDict):
    cpu_seconds: float
    timed_out: bool
    epoch_count: int
    peak_megabytes: float
    test_auc: float


def create_parser(description: str | None) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)


def get_peak_megabytes() -> float:
    """Return the peak resident memory of this process."""
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit / 1e6


def call_in_subprocess[**P, R](function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
    """Call `function` in a new process, so that the peak memory is that of this call alone."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, args, kwargs)


def measure_command(*arguments: object, should_kill: Callable[[], bool] = lambda: False) -> tuple[float, float]:
    """Run a raykt command, and sample the memory of its process tree once per second.

    Args:
        *arguments: The command line after `raykt`.
        should_kill: Polled with each sample. Once it returns True, the command is killed.

    Returns:
        The wall time in seconds, and the peak memory in MB. Shared pages count once where the system reports PSS.

    Raises:
        subprocess.CalledProcessError: If the command fails.
    """
    import psutil

    start_time = time.monotonic()
    peak_bytes = 0
    process = psutil.Popen([sys.executable, "-m", "raykt", *map(str, arguments)], stdout=sys.stderr)
    while not should_kill():
        with suppress(psutil.Error):
            usages = [member.memory_full_info() for member in [process, *process.children(recursive=True)]]
            peak_bytes = max(peak_bytes, sum(getattr(usage, "pss", usage.rss) for usage in usages))
        with suppress(psutil.TimeoutExpired):
            exit_code = process.wait(1)
            if exit_code:
                raise subprocess.CalledProcessError(exit_code, process.args)
            break
    else:
        process.kill()
    return time.monotonic() - start_time, peak_bytes / 1e6


def measure_fit(dataset: "PreparedDataset", model: str, settings: Mapping[str, object], timeout: float) -> FitResult:
    """Train and score a model on one thread. No epoch starts after `timeout` CPU seconds.

    CPU time depends little on the machine's other load. Text encoding is not included.
    """
    import torch

    from raykt.models import registry
    from raykt.models.config import build_config
    from raykt.training.model_building import build_trained_model, score_model
    from raykt.training.trainer import GradientTrainer
    from raykt.training.training_data import TrainingData

    torch.set_num_threads(1)
    config = build_config(registry.get_model_class(model), settings, 0, dataset.profile)
    encoders = config.settings.get_text_encoders()
    if encoders:
        dataset.profile.texts.export_arrays(encoders, 1)
    start_time = time.process_time()
    trainer = GradientTrainer(TrainingData(dataset.sequences, dataset.profile), config)
    while not trainer.done and time.process_time() - start_time < timeout:
        trainer.train_epoch()
    cpu_seconds = time.process_time() - start_time
    trained = score_model(dataset, build_trained_model(dataset, config, trainer.best_weights, trainer.curve))
    return FitResult(
        cpu_seconds=cpu_seconds,
        timed_out=not trainer.done,
        epoch_count=len(trainer.curve),
        peak_megabytes=get_peak_megabytes(),
        test_auc=trained.metrics["test"]["auc"],
    )


def run_cases[R](
    function: Callable[..., R],
    cases: Iterable[Case],
    job_count: int,
    results_file: Path | None = None,
    reuse_processes: bool = False,
) -> dict[Case, R]:
    """Call `function(*case)` for each case, in subprocesses.

    Args:
        function: A picklable function whose result is JSON-serializable.
        cases: The arguments of each call.
        job_count: The number of concurrent calls.
        results_file: A JSON file that is updated after each call. The cases that it already contains are skipped.
        reuse_processes: Whether a process may run several cases, which then share their peak memory.

    Returns:
        The result of each case, including those read from `results_file`.
    """
    results = {}
    if results_file and results_file.exists():
        results = {tuple(case): result for case, result in json.loads(results_file.read_text())}
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(job_count, context, max_tasks_per_child=None if reuse_processes else 1) as pool:
        pending_cases = {pool.submit(function, *case): case for case in cases if case not in results}
        for future in as_completed(pending_cases):
            results[pending_cases[future]] = future.result()
            if results_file:
                results_file.write_text(json.dumps(list(results.items()), indent=1))
    return results


def format_test_auc(result: FitResult) -> str:
    """Format the test AUC, with an asterisk if the fit timed out."""
    return f"{result['test_auc']:.4f}{'*' if result['timed_out'] else ''}"


def format_target(target: float, actual: float, unit: str = "") -> str:
    """Format a lower bound, and state whether `actual` is below it."""
    return f"{target}{unit}, not met" if actual < target else f"{target}{unit}"


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Format a Markdown table, without padding, as the docs have them."""
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])
