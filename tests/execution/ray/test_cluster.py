"""Sweeps on a head and worker nodes. The tests share one cluster, and the last one kills it."""

import json
import re

import pytest
import yaml

import raykt
from tests.execution.ray.faults import Fault, make_faulty_space, write_faulty_model
from tests.execution.ray.processes import (
    LONG_SWEEP_OPTIONS,
    Cluster,
    count_finished_trials,
    get_status_if_training,
    start_raykt,
)
from tests.logs import make_log, run_command
from tests.programs import kill_process_tree, requires_posix, wait_until
from tests.search.sweeps import EXAMPLE_MODEL_SOURCE, run_in_process

pytestmark = [requires_posix, pytest.mark.slow, pytest.mark.xdist_group("cluster")]
WORKER_LOST = "lost its worker"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.nodes = [cluster.add_node("one", cores=2, gpus=1)]
        yield cluster


@pytest.fixture
def run_client(cluster, tmp_path, answers):
    """A function that runs a raykt command with the cluster's token, in the directory of answers.csv."""
    return lambda *arguments, **environment: run_command(*arguments, cwd=tmp_path, env=cluster.env | environment)


@pytest.fixture
def run_faulty_sweep(run_client, cluster, tmp_path):
    """A function that runs one trial per family of a space, and returns the trials and the command's stderr."""

    def run_sweep(space, *options):
        (tmp_path / "space.yaml").write_text(yaml.safe_dump(space))
        options += ("--model-file", write_faulty_model(tmp_path), "--space", "space.yaml", "--trials-per-model", 1)
        process = run_client("sweep", "answers.csv", "--address", cluster.address, "--out", "run", *options)
        assert process.returncode == 0, process.stderr
        return raykt.status(tmp_path / "run")["trials"], process.stderr

    return run_sweep


def test_sweep_rejects_infeasible_placement(run_client, cluster, tmp_path):
    process = run_client("sweep", "answers.csv", "--address", cluster.address, "--workers-per-trial", 3, "--out", "run")
    assert process.returncode == 2
    assert "A trial needs 3 cores, but there are at most 2 cores and 1 GPUs" in process.stderr
    assert not (tmp_path / "run").exists()


def test_sweep_recovers_from_gpu_errors(run_faulty_sweep):
    """A trial that runs out of memory is retried on a whole GPU, and a CUDA error replaces its actor."""
    space = make_faulty_space(Fault.OUT_OF_GPU_MEMORY, Fault.CUDA_ERROR, Fault.NONE, Fault.NONE, epochs=2)
    trials, stderr = run_faulty_sweep(space, "--gpus-per-trial", 0.25, "--concurrency", 3)
    assert [trial["state"] for trial in trials] == ["complete", "failed", "complete", "complete"]
    assert "illegal memory access" in trials[1]["cause"]
    assert "Trial 0 ran out of GPU memory" in stderr


def test_unusable_gpu_stops_the_sweep(run_client, cluster, tmp_path):
    node = cluster.add_node("no-driver", gpus=1, RAYKT_LOGICAL_GPUS="", CUDA_VISIBLE_DEVICES="99")
    process = run_client("sweep", "answers.csv", *LONG_SWEEP_OPTIONS, "--address", cluster.address, "--out", "run")
    node.terminate()
    node.wait()
    wait_until(lambda: cluster.count_live_nodes() == 2)  # or the next test would plan for the dead node's GPU
    assert process.returncode == 1
    assert re.search(r"Node \S+ \(127.0.0.1\) cannot use the GPU that Ray gave it: \w", process.stderr)
    assert raykt.status(tmp_path / "run")["counts"]["failed"] == 0


def test_trial_resumes_after_rank_dies(run_faulty_sweep):
    space = make_faulty_space(Fault.EXIT_ONCE, epochs=5, patience=5, batch_size=100_000)
    [trial], stderr = run_faulty_sweep(space, "--workers-per-trial", 2)
    assert (trial["state"], trial["epochs"]) == ("complete", 5)
    assert stderr.count(f"Trial 0 {WORKER_LOST}") == 1


def test_submit_stop_resume_and_fetch(run_client, cluster, answers, tmp_path):
    def run_job_command(*arguments, **environment):
        return run_client(*arguments, "--address", cluster.dashboard, **environment)

    (tmp_path / "my_model.py").write_text(EXAMPLE_MODEL_SOURCE)
    rejected = run_job_command("submit", "answers.csv", "--out", "a", RAY_AUTH_TOKEN="wrong")
    assert rejected.returncode == 2
    assert "rejected the token" in rejected.stderr

    options = ["--model-file", "my_model.py", "--space", "my_gru", "--set", "epochs=2", "--time", "5m"]
    submitted = run_job_command("submit", "answers.csv", "--out", "a", *options, "--detach")
    assert submitted.returncode == 0, submitted.stderr
    head_run = cluster.directory / "head" / "raykt-runs" / "a"
    wait_until(lambda: head_run.exists() and raykt.status(head_run)["best"])
    assert json.loads(run_job_command("job", "stop", "a", "--json").stdout)["state"] == "stopped"

    trial_count = len(raykt.status(head_run)["trials"]) + 1
    resumed = run_job_command("job", "resume", "a", "--trials", trial_count)
    assert resumed.stderr.count(f"[{trial_count}/{trial_count}]") == 1, resumed.stderr

    fetched = run_job_command("fetch", "a", "--out", "fetched")
    assert fetched.returncode == 0, fetched.stderr
    assert raykt.status(tmp_path / "fetched") == raykt.status(head_run)
    model = raykt.export(tmp_path / "fetched", model_files=tmp_path / "my_model.py")
    assert len(model.predict(make_log())) == len(make_log())

    student_id_prefix = "pupil-"
    assert student_id_prefix in answers.read_text()
    for secret in (cluster.env["RAY_AUTH_TOKEN"], student_id_prefix):
        assert not any(secret.encode() in path.read_bytes() for path in head_run.rglob("*") if path.is_file())


def test_run_survives_node_and_head_failure(cluster, answers, tmp_path):
    run = tmp_path / "run"
    options = [*LONG_SWEEP_OPTIONS, "--trials", 3, "--gpus-per-trial", 0, "--address", cluster.address]
    with start_raykt("sweep", answers, *options, "--out", run, env=cluster.env) as process:
        wait_until(lambda: get_status_if_training(run))
        kill_process_tree(cluster.nodes[0])
        expected_configs = [trial["params"] for trial in raykt.status(run)["trials"]]
        cluster.add_node("two")
        wait_until(lambda: get_status_if_training(run, min_ended=1))
        kill_process_tree(cluster.head)
        _, stderr = process.communicate(timeout=120)
    assert WORKER_LOST in stderr
    assert process.returncode == 1
    run_in_process(run)
    trials = raykt.status(run)["trials"]
    assert count_finished_trials(trials) == len(trials) == 3
    assert [trial["params"] for trial in trials[: len(expected_configs)]] == expected_configs
