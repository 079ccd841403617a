"""The requests that `submit` and `job` build, executed by the job's entry point in this process."""

import json
from contextlib import chdir
from types import SimpleNamespace

import pytest
import yaml

import raykt
from raykt.api.job import execute_request
from raykt.execution.ray.jobs import REQUEST_FILE
from raykt.runs.directory import RunDirectory
from tests.logs import make_log
from tests.search.sweeps import QUICK_SPACE, use_in_process_executor

pytestmark = pytest.mark.slow


class InProcessJobClient:
    """Executes a request in `submit_job`, with only the uploaded files and the request's JSON."""

    def __init__(self, address):
        self.address = "http://127.0.0.1:8265"

    def submit_job(self, request, working_directory, run_name):
        (working_directory / REQUEST_FILE).write_text(json.dumps(request, default=str))
        with chdir(working_directory):
            execute_request()

    def follow_logs(self, name):
        pass

    def get_latest_job(self, name):
        return SimpleNamespace(status=SimpleNamespace(value="SUCCEEDED"))


@pytest.fixture
def runs_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RAYKT_RUNS", str(tmp_path / "runs"))
    monkeypatch.setattr("raykt.api.remote.JobClient", InProcessJobClient)
    use_in_process_executor(monkeypatch)
    (tmp_path / "space.yaml").write_text(yaml.safe_dump(QUICK_SPACE))
    return tmp_path / "runs"


def test_submit_resume_and_confirm_round_trip(runs_directory, answers, cli):
    run = runs_directory / "a"
    result = raykt.submit(answers, "a", space="space.yaml", trials=1, epoch_limit="2m", concurrency=1)
    assert (result["name"], result["state"]) == ("a", "succeeded")
    assert RunDirectory(run).open_journal().options == {"epoch_limit": 120, "concurrency": 1}
    assert cli("job", "resume", "a", "--trials", 2, "--time", "10m", "--concurrency", 2).code == 0
    assert len(raykt.status(run)["trials"]) == 2
    assert RunDirectory(run).open_journal().options == {"epoch_limit": 120, "concurrency": 2}
    raykt.job("confirm", "a", top=1)
    assert len(raykt.table(run)) == 1
    with pytest.raises(raykt.UserError, match="raykt job resume a"):
        raykt.submit(answers, "a", space="space.yaml", trials=1)


def test_job_rejects_name_without_jobs(runs_directory, monkeypatch):
    monkeypatch.setattr(InProcessJobClient, "get_latest_job", lambda *_: None)
    with pytest.raises(raykt.UserError, match="has no job"):
        raykt.job("follow", "unknown", detach=True)


def test_submit_of_uri_equals_local_sweep(runs_directory, tmp_path, cli):
    log = make_log().rename(columns={"correct": "x"})
    log.drop(columns="skill").to_csv("log.csv", index=False)
    log[["item", "skill"]].drop_duplicates().to_csv("items.csv", index=False)
    flags = ["--space", "space.yaml", "--items", "items.csv", "--column", "correct=x", "--set", "epochs=2"]
    flags += ["--trials-per-model", 2, "--time", "10m", "--seed", 3, "--objective", "auc", "--split", "time"]
    assert cli("sweep", "log.csv", "--out", "previous", *flags).code == 0
    flags += ["--warm-start", "previous"]
    assert cli("sweep", "log.csv", "--out", "local", *flags).code == 0
    process = cli("submit", (tmp_path / "log.csv").as_uri(), "--out", "a", *flags)
    assert process.code == 0, process.err
    for key in ("fingerprint", "seed", "space", "split", "warm_start"):
        assert RunDirectory(runs_directory / "a").manifest[key] == RunDirectory("local").manifest[key]
    assert raykt.status(runs_directory / "a")["budget"] == raykt.status("local")["budget"]
