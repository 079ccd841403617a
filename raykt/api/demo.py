"""A short end-to-end run on simulated data."""

from itertools import count
from pathlib import Path
from typing import TypedDict

from raykt.api.data import simulate
from raykt.api.log_output import with_logging
from raykt.api.results import report
from raykt.api.sweeps import sweep
from raykt.api.training import export
from raykt.inference.model_metrics import ModelMetrics
from raykt.runs.status import Status
from raykt.system.atomic import validate_output_directory
from raykt.system.storage import PathLike


class DemoResult(TypedDict):
    """The result of `demo`."""

    folder: str
    status: Status
    metrics: ModelMetrics


@with_logging
def demo(out: PathLike | None = None, *, progress: bool = True) -> DemoResult:
    """Simulate a log, run a sweep on it, export the best model, and write a report.

    Args:
        out: A new directory for `data/`, `run/`, `best/` and `report.html`; by default `raykt-demo`, numbered if
            that exists.
        progress: Whether to report progress on stderr.

    Returns:
        The output directory as `folder`, the sweep's `status`, and the export's `metrics`.

    Raises:
        UserError: If `out` is not empty.
        TrainingFailed: If no trial completes.
        Interrupted: After SIGINT or SIGTERM.
    """
    directory = validate_output_directory(out or _find_unused_directory())
    run = directory / "run"
    simulate(directory / "data", students=1000)
    status = sweep(directory / "data" / "log.csv", run, space="tally,eakt,dkt,best_lr", trials=8, time="50s")
    predictor = export(run, directory / "best")
    report(run, directory / "report.html")
    return DemoResult(folder=str(directory), status=status, metrics=predictor.metrics)


def _find_unused_directory() -> Path:
    candidates = (Path("raykt-demo" if number == 1 else f"raykt-demo-{number}") for number in count(1))
    return next(path for path in candidates if not path.exists())
