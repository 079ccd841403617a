"""Sweeps on real Ray processes."""

import json
import os
import re
import shlex
import socket
import time
from contextlib import suppress
from pathlib import Path
from unittest import mock

import pandas as pd
import psutil
import pytest
import ray
from jupyter_client.manager import start_new_kernel

import raykt
from raykt.data import limits
from raykt.data.ingest.log import read_log
from raykt.execution.ray import runtime
from raykt.execution.ray.datasets import map_partitions
from raykt.models import registry
from tests.execution.ray.faults import FAULTY_MODEL_SOURCE, Fault, make_faulty_space, write_faulty_model
from tests.execution.ray.processes import (
    LONG_SWEEP_OPTIONS,
    count_finished_trials,
    get_status_if_training,
    start_raykt,
)
from tests.logs import get_doc_example, make_log, run_command, run_doc_commands, run_python
from tests.pretrained_models import SMALL_SENTENCE_MODEL
from tests.programs import list_descendants, requires_posix, wait_until
from tests.search.sweeps import EXAMPLE_MODEL_SOURCE, create_run, run_in_process

pytestmark = pytest.mark.slow


def test_killed_sweep_resumes_exports_and_retrains(answers, tmp_path, cli):
    run = tmp_path / "my run"
    with start_raykt("sweep", answers, *LONG_SWEEP_OPTIONS, "--trials", 3, "--concurrency", 1, "--out", run):
        assert wait_until(lambda: get_status_if_training(run))["active"]
        wait_until(lambda: get_status_if_training(run, min_ended=1))
    killed_status = raykt.status(run)
    assert not killed_status["active"]
    assert killed_status["counts"]["running"]
    assert "interrupted" in cli("status", run).out

    resumed = run_command("resume", run, "--trials", 4, "--concurrency", 2, "--json")
    assert resumed.returncode == 0, resumed.stderr
    final_status = json.loads(resumed.stdout)
    assert count_finished_trials(final_status["trials"]) == len(final_status["trials"]) == 4
    for expected, actual in zip(killed_status["trials"], final_status["trials"], strict=False):
        if expected["state"] == "running":
            assert actual["params"] == expected["params"]
        else:
            assert actual == expected
    assert "[4/4]" in resumed.stderr
    for line in resumed.stderr.splitlines():
        assert re.match(r"\d+ of 4 trials ended|\[\d/4\] trial \d dkt ", line)

    export = tmp_path / "best"
    exported = cli("export", run, "--out", export, "--json").json()
    assert exported["valid"]["auc"] == pytest.approx(final_status["best"]["value"], abs=1e-6)
    assert cli("predict", export, answers, "--out", tmp_path / "p.csv").code == 0
    assert len(pd.read_csv(tmp_path / "p.csv")) == len(make_log())
    retrained = cli("train", answers, "--config", export / "config.yaml", "--out", tmp_path / "new", "--json").json()
    assert retrained["test"] == pytest.approx(exported["test"], abs=1e-6)


@requires_posix
def test_terminal_shows_live_leaderboard(answers, tmp_path):
    reader, terminal = os.openpty()
    arguments = ["sweep", answers, *LONG_SWEEP_OPTIONS, "--trials", 2, "--out", tmp_path / "run"]
    with start_raykt(*arguments, stdout=terminal, stderr=terminal, env=os.environ | {"TERM": "xterm"}) as process:
        os.close(terminal)
        output = b""
        with suppress(OSError), os.fdopen(reader, "rb", buffering=0) as stream:
            while chunk := stream.read(4096):
                output += chunk
        assert process.wait() == 0
    assert output.count(b"valid AUC") > 3
    assert b"running" in output
    assert not re.search(rb"INFO|WARN|pid=", output)


def monitor_process_tree(process):
    """Return the command lines and the listening addresses of `process` and its descendants, once it has exited."""
    command_lines = set()
    addresses = set()
    while process.poll() is None:
        with suppress(psutil.Error):
            for member in [psutil.Process(process.pid), *list_descendants(process)]:
                command_lines.add(" ".join(member.cmdline()))
                connections = member.net_connections("tcp")
                addresses |= {connection.laddr.ip for connection in connections if connection.status == "LISTEN"}
        time.sleep(0.5)
    return command_lines, {address.removeprefix("::ffff:") for address in addresses}


def test_distributed_sweep_is_private_and_correct(tmp_path):
    """Ray listens on loopback only and makes no outbound request, and two ranks learn what one process does.

    Every model is trained, on uneven shards, with dropout disabled.
    """
    log = make_log(students=31, bundles=True, texts=True)
    log.to_csv(tmp_path / "answers.csv", index=False)
    home = tmp_path / "home"
    home.mkdir()
    options = ["--space", ",".join(registry.get_built_in_models()), "--trials-per-model", 1, "--workers-per-trial", 2]
    options += [f"--set={setting}" for setting in ("epochs=2", "dropout=0", "item_dropout=0", "lr=0.001")]
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        env = {name: value for name, value in os.environ.items() if not re.match("RAY_|no_proxy", name, re.IGNORECASE)}
        env |= dict.fromkeys(["http_proxy", "https_proxy"], f"http://127.0.0.1:{proxy.getsockname()[1]}")
        env |= {"HOME": str(home), "USERPROFILE": str(home), "no_grpc_proxy": "127.0.0.1"}
        with start_raykt("sweep", tmp_path / "answers.csv", "--out", tmp_path / "run", *options, env=env) as process:
            command_lines, listening_addresses = monitor_process_tree(process)
            assert process.returncode == 0, process.stderr.read()
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()
    assert listening_addresses == {"127.0.0.1"}
    assert any("RayTrainWorker" in line for line in command_lines)
    assert not any("monitor.py" in line for line in command_lines)
    trials = raykt.status(tmp_path / "run")["trials"]
    assert trials
    for trial in trials:
        settings = dict(trial["params"])
        expected = raykt.train(log, model=settings.pop("model"), settings=settings, progress=False).metrics
        actual = raykt.export(tmp_path / "run", trial=trial["number"]).metrics
        assert not actual["retrained"]
        last_epoch = actual["curve"][-1]
        assert last_epoch["answers"] == expected["valid"]["answers"]
        assert last_epoch["log_loss"] == pytest.approx(expected["curve"][-1]["log_loss"], abs=1e-3), trial["family"]


def test_notebook_model_runs_two_sweeps(answers, tmp_path):
    (tmp_path / "my_model.py").write_text(EXAMPLE_MODEL_SOURCE)
    cell = f"""
import pandas, raykt, sys
frame = pandas.read_csv({str(answers)!r})
raykt.sweep(frame, "run", space="my_gru", trials=1, settings={{"epochs": 2}})
print(raykt.resume("run", trials=2)["counts"]["complete"], len(raykt.export("run").predict(frame)))
assert "mlflow" not in sys.modules
"""
    manager, kernel = start_new_kernel(cwd=str(tmp_path), startup_timeout=60)
    messages = []
    try:
        for code in (EXAMPLE_MODEL_SOURCE, cell):
            reply = kernel.execute_interactive(code, timeout=200, output_hook=messages.append)["content"]
            assert reply["status"] == "ok", reply
    finally:
        kernel.stop_channels()
        manager.shutdown_kernel(now=True)
    stdout = "".join(message["content"]["text"] for message in messages if message["content"].get("name") == "stdout")
    assert stdout == f"2 {len(make_log())}\n"
    assert "display_data" not in {message["msg_type"] for message in messages}


@pytest.mark.xdist_group("existing_ray")
class TestExistingRay:
    """Sweeps in a process that has already joined a Ray."""

    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def existing_ray(cls):
        with runtime.connect_to_ray(None, min_cpu_count=2):
            yield
            wait_until(lambda: ray.available_resources().get("CPU") == ray.cluster_resources()["CPU"], timeout=30)
            assert {group["state"] for group in ray.util.placement_group_table().values()} <= {"REMOVED"}

    def test_own_model_doc_commands(self, answers, tmp_path, cli, monkeypatch):
        monkeypatch.chdir(tmp_path)
        (tmp_path / "my_model.py").write_text(EXAMPLE_MODEL_SOURCE)
        for line in get_doc_example("own-model.md", "sh").splitlines():
            process = cli(*shlex.split(line)[1:])
            assert process.code == 0, process.err
            registry._MODELS.pop("my_gru", None)
        assert [trial["family"] for trial in raykt.status("run")["trials"]] == ["my_gru", "dkt"] * 3
        assert pd.read_csv("p.csv")["p_correct"].between(0, 1).all()

    def test_results_and_exports_doc_examples(self, answers, tmp_path, cli, monkeypatch):
        monkeypatch.chdir(tmp_path)
        run_doc_commands(cli, "results.md")
        assert raykt.load("best").metrics["refit"]
        assert "tabular" in Path("table.tex").read_text()
        namespace = {}
        exec(get_doc_example("exports.md", "python"), namespace)
        assert list(namespace["probabilities"].index) == ["q3", "q4", "q5"]
        assert namespace["probabilities"].between(0, 1).all()

    def test_python_doc_example(self, answers, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        namespace = {}
        exec(get_doc_example("python.md", "python"), namespace)
        assert namespace["answers"]["p_correct"].between(0, 1).all()
        assert raykt.status("run")["counts"]["complete"] == 3

    def test_ray_sweep_matches_in_process_sweep(self, tmp_path):
        run_in_process(create_run(tmp_path / "in-process", trials=8))
        expected = raykt.status(tmp_path / "in-process").leaderboard()
        actual = raykt.resume(create_run(tmp_path / "ray", trials=8), concurrency=1, progress=False).leaderboard()
        pd.testing.assert_frame_equal(actual.drop(columns="seconds"), expected.drop(columns="seconds"))

    def test_actors_share_text_embeddings(self, tmp_path):
        settings = {
            "encoder": "sentence_transformer",
            "encoders": "count,sentence_transformer",
            "sentence_model": SMALL_SENTENCE_MODEL,
            "epochs": 1,
        }
        status = raykt.sweep(make_log(texts=True), tmp_path, space="text", trials_per_model=1, settings=settings)
        assert status["counts"]["complete"] == 5
        assert len(list((tmp_path / "texts").glob("*.safetensors"))) == 2

    def test_exception_and_exit_fail_only_their_trials(self, tmp_path, cli, capfd):
        raykt.sweep(make_log(), tmp_path / "run", space="faulty", trials=3, model_files=write_faulty_model(tmp_path))
        causes = {trial["params"]["window"]: trial["cause"] for trial in raykt.status(tmp_path / "run")["trials"]}
        assert not capfd.readouterr().out
        assert "worker died 3 times, possibly out of memory" in causes[Fault.EXIT]
        line_number = FAULTY_MODEL_SOURCE.partition("injected fault")[0].count("\n") + 1
        assert re.match(rf"ValueError: injected fault \(line {line_number} of .*faulty.py", causes[Fault.EXCEPTION])
        assert causes[Fault.NONE] is None
        assert "failed: ValueError: injected fault" in cli("status", tmp_path / "run").out

    def test_epoch_limit_fails_only_hanging_trial(self, tmp_path):
        options = {"space": make_faulty_space(Fault.HANG, Fault.NONE), "model_files": write_faulty_model(tmp_path)}
        trials = raykt.sweep(make_log(), tmp_path / "run", trials=2, epoch_limit="5s", **options)["trials"]
        assert [trial["state"] for trial in trials] == ["failed", "complete"]
        assert "An epoch took over 5 s" in trials[0]["cause"]

    def test_partitioned_read_matches_single_read(self, tmp_path, monkeypatch):
        path = tmp_path / "log.parquet"
        make_log(students=300).sample(frac=1, random_state=0).to_parquet(path)
        expected = read_log(path)
        monkeypatch.setattr(limits, "CHUNK_ROWS", 2000)
        spy = mock.Mock(wraps=map_partitions)
        actual = read_log(path, map_partitions=spy)
        spy.assert_called()
        pd.testing.assert_frame_equal(actual.answers, expected.answers)

    def test_worker_killed_for_memory_is_replaced(self, tmp_path, monkeypatch, capfd):
        errors = [ray.exceptions.OutOfMemoryError("1 worker(s) were killed due to the node running low on memory")]
        original_get = ray.get

        def fail_first_result(*args, **kwargs):
            result = original_get(*args, **kwargs)
            if isinstance(result, dict) and "report" in result and result["report"].results and errors:
                raise errors.pop()
            return result

        monkeypatch.setattr(ray, "get", fail_first_result)
        assert raykt.resume(create_run(tmp_path, trials=1))["counts"]["complete"] == 1
        assert "Trial 0 lost its worker" in capfd.readouterr().err

    def test_sweep_exits_1_if_all_trials_fail(self, answers, tmp_path, cli):
        process = cli("sweep", answers, "--space", "sakt", "--set", "lr=1e30", "--trials", 2, "--out", tmp_path / "run")
        assert process.code == 1
        assert "Every trial failed. The first cause: The predictions became NaN" in process.err

    def test_sweep_by_address_obeys_time_budget(self, answers, tmp_path):
        address = ray.get_runtime_context().gcs_address
        code = "import raykt, sys; print(raykt.sweep(*sys.argv[1:3], address=sys.argv[3], time=1)['best']['epochs'])"
        assert run_python(code, answers, tmp_path / "run", address) == "1\n"


def test_rank_exception_fails_only_its_trial(tmp_path):
    status = raykt.sweep(
        make_log(),
        tmp_path / "run",
        space=make_faulty_space(Fault.EXCEPTION, Fault.NONE),
        trials=2,
        split="items",
        workers_per_trial=2,
        model_files=write_faulty_model(tmp_path),
    )
    assert [trial["state"] for trial in status["trials"]] == ["failed", "complete"]
    assert "injected fault" in status["trials"][0]["cause"]
    assert not ray.is_initialized()
    metrics = raykt.export(tmp_path / "run").metrics
    assert metrics["split"] == "items"
    assert metrics["valid"]["answers"] == metrics["curve"][0]["answers"]
