"""Sweeps under Ray's two real autoscalers, from a head with no CPUs and no worker. The nodes are local processes."""

from contextlib import suppress

import psutil
import pytest
from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID

import raykt
from tests.execution.ray.processes import LONG_SWEEP_OPTIONS, Cluster, list_trials, start_raykt
from tests.logs import run_command
from tests.programs import list_descendants, requires_posix, wait_until

pytestmark = [requires_posix, pytest.mark.slow]


def start_cluster(directory, version, resources, max_workers):
    provider = {
        "type": "external",
        "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
        "use_node_id_as_ip": True,
        "disable_node_updaters": True,
        "disable_launch_config_check": True,
    }
    environment = {"AUTOSCALER_UPDATE_INTERVAL_S": "1", "RAY_FAKE_CLUSTER": "1", "RAY_AUTH_MODE": "token"}
    environment["RAY_enable_autoscaler_v2"] = str(int(version == "v2"))
    if version == "v2":
        provider |= {"launch_multiple": True, "head_node_id": FAKE_HEAD_NODE_ID}
        environment |= dict.fromkeys(["RAY_CLOUD_INSTANCE_ID", "RAY_OVERRIDE_NODE_ID_FOR_TESTING"], FAKE_HEAD_NODE_ID)
    worker = {"resources": resources | {"object_store_memory": 10**8}, "min_workers": 0, "max_workers": max_workers}
    node_types = {"ray.head.default": {"resources": {"CPU": 0}, "max_workers": 0}, "worker": worker}
    config = {
        "cluster_name": "fake_multinode",
        "provider": provider,
        "max_workers": max_workers,
        "idle_timeout_minutes": 0.25,
        "upscaling_speed": 1.0,
        "head_node_type": "ray.head.default",
        "available_node_types": {name: node_type | {"node_config": {}} for name, node_type in node_types.items()},
        "file_mounts_sync_continuously": False,
    }
    config |= {key: {} for key in ("auth", "docker", "file_mounts")}
    config |= {key: [] for key in ("cluster_synced_files", "rsync_exclude", "rsync_filter")}
    for stage in ("initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray"):
        config[f"{stage}_commands"] = []
    return Cluster(directory, config, **environment)


def list_worker_nodes(cluster):
    """Return the raylets that the autoscaler has started."""
    raylets = []
    for process in list_descendants(cluster.head):
        with suppress(psutil.Error):
            if process.name() == "raylet" and process.cmdline() and process.ppid() != cluster.head.pid:
                raylets.append(process)
    return raylets


def count_trials(run, state):
    """Return how many trials in `state` have finished an epoch."""
    return sum(trial["state"] == state and trial["epochs"] > 0 for trial in list_trials(run))


def test_submitted_sweep_scales_from_zero_gpus(answers, tmp_path):
    with start_cluster(tmp_path, "v2", {"CPU": 1, "GPU": 1}, max_workers=2) as cluster:

        def run_on_cluster(*arguments):
            result = run_command(*arguments, "--address", cluster.dashboard, cwd=tmp_path, env=cluster.env)
            assert result.returncode == 0, result.stderr
            assert "INFO" not in result.stderr
            return result.stderr

        run = tmp_path / "head" / "raykt-runs" / "a"
        settings = ["--set", "epochs=8", "--set", "patience=8", "--set", "batch_size=64"]
        run_on_cluster("submit", answers, "--space", "eakt", *settings, "--trials", 16, "--out", "a", "--detach")
        wait_until(lambda: count_trials(run, "running") > 4)  # more than one node's initial slots
        raylet, _ = list_worker_nodes(cluster)
        for process in [*raylet.children(recursive=True), raylet]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        wait_until(lambda: count_trials(run, "complete"))
        run_on_cluster("job", "stop", "a")
        log = run_on_cluster("job", "follow", "a")
        assert "Waiting for the autoscaler: workers need 1 core and 1 GPU each." in log
        assert log.count("lost its worker") >= 2
        assert "[16/16]" in run_on_cluster("job", "resume", "a")
        run_on_cluster("fetch", "a", "--out", "a")
        wait_until(lambda: not list_worker_nodes(cluster))
    counts = raykt.status(tmp_path / "a")["counts"]
    assert counts["complete"] + counts["pruned"] == 16
    assert raykt.export(tmp_path / "a", tmp_path / "best").config["model"] == "eakt"


def test_sweep_falls_back_to_cpu_nodes(answers, tmp_path):
    """The driver is then killed, which must cancel its demand."""
    run = tmp_path / "run"
    with start_cluster(tmp_path, "v1", {"CPU": 1}, max_workers=2) as cluster:
        with start_raykt(
            "sweep",
            answers,
            *LONG_SWEEP_OPTIONS,
            "--time",
            "5m",
            "--address",
            cluster.address,
            "--out",
            run,
            env=cluster.env,
        ):
            wait_until(lambda: count_trials(run, "running") == 2)
            assert len(list_worker_nodes(cluster)) == 2
        wait_until(lambda: not list_worker_nodes(cluster))
