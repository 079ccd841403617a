"""Logs finished trials to TensorBoard and MLflow.

Each tracker knows which trials it already has, so the next driver logs those that a killed one missed.
"""

import os
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple, Protocol

from raykt.errors import UserError, format_exception, format_option, make_unknown_name_error
from raykt.runs.records import TrialRecord, TrialState

_METRICS = ("auc", "accuracy", "log_loss", "rmse")


class Tracker(Protocol):
    """An experiment tracker.

    Attributes:
        logged_trials: The numbers of the trials that it has. The caller adds to it after `log_trial`.
    """

    logged_trials: set[int]

    def log_trial(self, trial: TrialRecord) -> None:
        """Log a trial's learning curve.

        Args:
            trial: A finished trial that is not in `logged_trials`.

        Raises:
            Exception: Any error of the tracker's backend. The driver then disables the tracker, and continues.
        """


class _Scalar(NamedTuple):
    step: int
    name: str
    value: float


def _format_run_name(trial: TrialRecord) -> str:
    return f"{trial.number:04}-{trial.family}"


def _list_scalars(trial: TrialRecord) -> list[_Scalar]:
    return [
        _Scalar(epoch, f"valid/{name}", metrics[name])
        for epoch, metrics in enumerate(trial.curve, start=1)
        for name in _METRICS
        if name in metrics
    ]


class TensorBoard:
    """Writes one event file per trial, under the run's tensorboard directory."""

    def __init__(self, run_directory: Path) -> None:
        self._directory = run_directory / "tensorboard"
        event_files = self._directory.glob("[0-9]*-*/*tfevents")
        self.logged_trials = {int(path.parent.name.partition("-")[0]) for path in event_files}

    def log_trial(self, trial: TrialRecord) -> None:
        # A SummaryWriter would start a thread for each file, and put the host name in the file name.
        from tensorboardX.proto.event_pb2 import Event
        from tensorboardX.record_writer import RecordWriter

        directory = self._directory / _format_run_name(trial)
        directory.mkdir(parents=True, exist_ok=True)
        partial_file = directory / "events.partial"
        writer = RecordWriter(str(partial_file))
        for scalar in _list_scalars(trial):
            summary = {"value": [{"tag": scalar.name, "simple_value": scalar.value}]}
            writer.write(Event(wall_time=trial.end_timestamp, step=scalar.step, summary=summary).SerializeToString())
        writer.close()
        partial_file.replace(directory / "events.tfevents")


def validate_tracker(name: str | None) -> None:
    """Raise UserError if the `track` option names a tracker that is unknown or not installed."""
    if name not in (None, "mlflow"):
        raise make_unknown_name_error("tracker", name, ["mlflow"])
    if name and not find_spec("mlflow"):
        raise UserError(
            f"{format_option('track', 'mlflow')} needs MLflow, from raykt's mlflow extra.\n"
            "Install it with: pip install mlflow"
        )


class MLflow:
    """Logs to an experiment named after the run directory, at $MLFLOW_TRACKING_URI or else in the run's mlflow.db.

    Raises:
        UserError: The tracking server is unreachable.
    """

    def __init__(self, run_directory: Path, run_id: str, objectives: tuple[str, ...]) -> None:
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "ERROR")
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")  # the default of 7 blocks the sweep for minutes
        import mlflow

        self._run_id = run_id
        self._objectives = objectives
        directory = run_directory.resolve()
        local_uri = f"sqlite:///{(directory / 'mlflow.db').as_posix()}"
        try:
            self._client = mlflow.MlflowClient(None if mlflow.is_tracking_uri_set() else local_uri)
            experiment = self._client.get_experiment_by_name(directory.name)
            if experiment:
                self._experiment_id = experiment.experiment_id
            else:
                self._experiment_id = self._client.create_experiment(directory.name)
            self.logged_trials = set(self._iter_logged_trials())
        except Exception as error:
            message = f"MLflow is unreachable: {format_exception(error)}\nCheck $MLFLOW_TRACKING_URI."
            raise UserError(message) from error

    def _iter_logged_trials(self) -> Iterator[int]:
        query = f"tags.raykt_run = '{self._run_id}'"
        page_token = None
        while True:
            page = self._client.search_runs([self._experiment_id], query, page_token=page_token)
            yield from (int(run.data.tags["trial"]) for run in page if run.info.status != "RUNNING")
            page_token = page.token
            if not page_token:
                return

    def log_trial(self, trial: TrialRecord) -> None:
        from mlflow.entities import Metric, Param

        tags = {"raykt_run": self._run_id, "trial": trial.number, "state": trial.state.value}
        run_id = self._client.create_run(self._experiment_id, tags=tags, run_name=_format_run_name(trial)).info.run_id
        scalars = _list_scalars(trial)
        scalars += [_Scalar(0, name, value) for name, value in zip(self._objectives, trial.values, strict=False)]
        milliseconds = int(1000 * trial.end_timestamp)
        metrics = [Metric(scalar.name, scalar.value, milliseconds, scalar.step) for scalar in scalars]
        self._client.log_batch(run_id, metrics, [Param(key, str(value)) for key, value in trial.config.items()])
        self._client.set_terminated(run_id, "FAILED" if trial.state == TrialState.FAILED else "FINISHED")
