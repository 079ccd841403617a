"""A run in optuna-dashboard, TensorBoard and MLflow. The real tools run on loopback."""

import json
import sys
from contextlib import suppress
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pytest

import raykt
from tests.logs import make_log
from tests.programs import find_free_ports, start_process, wait_until
from tests.search.sweeps import IN_PROCESS, QUICK_SPACE

pytestmark = pytest.mark.slow


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    raykt.sweep(make_log(), tmp_path / "run", space=QUICK_SPACE, trials=2, executor=IN_PROCESS)
    raykt.resume(tmp_path / "run", trials=3, executor=IN_PROCESS)
    return tmp_path / "run"


def query_server(program, arguments, path):
    """Start the server `program`, and return its first non-empty JSON response for `path`."""
    [port] = find_free_ports(1)

    def fetch_json():
        with suppress(OSError), build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/{path}") as response:
            return json.load(response)

    with start_process(Path(sys.executable).with_name(program), *arguments, "--host=127.0.0.1", f"--port={port}"):
        return wait_until(fetch_json, timeout=60)


def test_optuna_dashboard_shows_trial_values(run):
    study = query_server("optuna-dashboard", [run / "journal.log"], "api/studies/0")
    expected = [[trial["value"]] for trial in raykt.status(run)["trials"]]
    assert [trial["values"] for trial in study["trials"]] == expected


def test_tensorboard_shows_learning_curve(run):
    path = "data/plugin/scalars/scalars?run=tensorboard/0002-best_lr&tag=valid/auc"
    points = query_server("tensorboard", ["--logdir", run, "--load_fast=false"], path)
    assert max(value for _, _, value in points) == pytest.approx(raykt.status(run)["trials"][2]["value"])


def test_mlflow_logs_each_trial_once(run):
    raykt.resume(run, track="mlflow", executor=IN_PROCESS)
    trials = raykt.resume(run, trials=4, executor=IN_PROCESS)["trials"]
    from mlflow import MlflowClient  # after raykt has disabled its telemetry

    client = MlflowClient(f"sqlite:///{run / 'mlflow.db'}")
    mlflow_runs = client.search_runs([client.get_experiment_by_name("run").experiment_id])
    mlflow_runs.sort(key=lambda mlflow_run: mlflow_run.info.run_name)
    actual = [(mlflow_run.data.metrics["auc"], float(mlflow_run.data.params["lr"])) for mlflow_run in mlflow_runs]
    assert actual == [(trial["value"], trial["params"]["lr"]) for trial in trials]
