"""`raykt doctor` on this machine, and on a real cluster on loopback."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import ray
import torch

import raykt
from raykt.execution.diagnostics import check_versions
from tests.execution.ray.processes import Cluster
from tests.logs import ROOT, run_command
from tests.programs import requires_posix


def get_failures(node):
    return {check["name"]: check["failure"] for check in node["checks"] if check["failure"]}


def test_local_machine_passes_and_leaves_no_file(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(ray, "init", lambda *_, **__: pytest.fail("Ray was started"))
    process = cli("doctor", "--storage", tmp_path / "new" / "runs", "--json")
    [node] = process.json()["nodes"]
    assert (process.code, process.json()["ok"], node["role"]) == (0, True, "local")
    assert node["versions"]["ray"] == ray.__version__
    assert 1 <= node["cores"] <= os.cpu_count()
    assert node["memory_bytes"] > 2**28
    assert node["checks"][-1]["name"] == "--storage is writable"
    assert not list(tmp_path.iterdir())


def test_unwritable_storage_fails_with_fix(cli, tmp_path):
    (tmp_path / "file").write_text("content")
    process = cli("doctor", "--storage", tmp_path / "file" / "runs")
    assert process.code == 1
    assert "FAILED  --storage is writable" in process.out
    assert "Check --storage" in process.out
    assert (tmp_path / "file").read_text() == "content"


def test_counted_gpu_that_cannot_compute_fails(monkeypatch):
    index = torch.cuda.device_count()
    monkeypatch.setattr(torch.cuda, "device_count", lambda: index + 1)
    result = raykt.doctor()
    assert not result["ok"]
    assert list(get_failures(result["nodes"][0])) == [f"GPU {index} computes"]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--wait-for-gpu", "1m"], "Add --address"),
        (["--address", "auto", "--wait-for-gpu", "5"], "--wait-for-gpu must be a duration"),
        (["--address", "127.0.0.1:port"], "There is no Ray to join"),
        (["--address", "ray://127.0.0.1:10001"], "dashboard's URL"),
        (["--storage", "s3://key:secret@bucket"], "may not hold credentials"),
    ],
)
def test_invalid_argument_exits_2(cli, arguments, expected):
    process = cli("doctor", *arguments)
    assert process.code == 2
    assert expected in process.err


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        ({"torch": "2.16.0+cpu"}, None),
        ({"torch": "2.15.0"}, "torch is 2.15.0, but 2.16.0+cu132 on the driver.\nFix."),
        ({}, "torch is not installed, but 2.16.0+cu132 on the driver.\nFix."),
    ],
)
def test_check_versions(actual, expected):
    assert check_versions(actual, {"torch": "2.16.0+cu132"}, "the driver", "Fix.").failure == expected


@requires_posix
@pytest.mark.slow
@pytest.mark.xdist_group("doctor")
class TestCluster:
    """The tests share one cluster, to which the last one adds nodes."""

    @pytest.fixture(scope="class")
    @staticmethod
    def cluster(tmp_path_factory):
        with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
            yield cluster

    @staticmethod
    def run_doctor(cluster, *arguments):
        process = run_command("doctor", "--json", *arguments, env=cluster.env)
        assert process.stdout, process.stderr
        return process.returncode, json.loads(process.stdout)

    def test_job_checks_head(self, cluster, tmp_path):
        exit_code, result = self.run_doctor(cluster, "--address", cluster.dashboard, "--storage", tmp_path)
        [head] = result["nodes"]
        assert (exit_code, head["role"], head["cores"]) == (0, "driver", 0)
        details = {check["name"]: check["detail"] for check in head["checks"]}
        assert details["runs directory is writable"].startswith(str(cluster.directory / "head" / "raykt-runs"))
        assert {"versions match this client", "--storage is writable"} < set(details)
        assert "--wait-for-gpu" in result["notes"][0]

    def test_wait_for_gpu_times_out(self, cluster):
        exit_code, result = self.run_doctor(cluster, "--address", cluster.address, "--wait-for-gpu", "1s")
        assert exit_code == 1
        assert "No GPU node joined within 1 seconds" in get_failures(result["nodes"][0])["a GPU node is running"]

    def test_faulty_workers_are_reported(self, cluster, tmp_path):
        edited_package = shutil.copytree(ROOT / "raykt", tmp_path / "edited" / "raykt")
        (edited_package / "addition.py").write_text("VALUE = 1\n")
        (tmp_path / "broken" / "raykt").mkdir(parents=True)
        (tmp_path / "broken" / "raykt" / "__init__.py").write_text("import missing_library\n")

        cluster.add_node("broken", cores=1, PYTHONPATH=str(tmp_path / "broken"))
        arguments = ["doctor", "--json", "--address", cluster.dashboard, "--wait-for-gpu", "3m"]
        with ThreadPoolExecutor() as pool:
            future = pool.submit(run_command, *arguments, env=cluster.env)
            # The GPU is logical, also on a machine that has real ones.
            cluster.add_node("edited", cores=2, gpus=1, PYTHONPATH=str(tmp_path / "edited"), CUDA_VISIBLE_DEVICES="99")
        process = future.result()
        assert process.returncode == 1, process.stderr
        failures = {node["cores"]: get_failures(node) for node in json.loads(process.stdout)["nodes"]}
        assert failures[0] == {}
        assert "No module named 'missing_library'" in failures[1]["raykt runs"]
        assert list(failures[2]) == ["versions match the driver", "GPU 0 computes"]
        assert failures[2]["versions match the driver"].startswith("raykt_source is ")
