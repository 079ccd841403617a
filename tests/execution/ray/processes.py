"""Sweeps in subprocesses, and clusters of real Ray nodes on loopback."""

import json
import os
import secrets
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import requests

import raykt
from raykt.execution.ray.runtime import create_ray_temporary_directory
from tests.logs import RAYKT_COMMAND
from tests.programs import find_free_ports, is_listening, start_process, wait_until

LOOPBACK_RAY = [sys.executable, str(Path(__file__).with_name("loopback_ray.py"))]
LONG_SWEEP_OPTIONS = ["--space", "dkt", "--set", "epochs=40", "--set", "patience=40", "--set", "batch_size=128"]


@contextmanager
def start_raykt(*arguments, **options):
    """Run a raykt command during the block, and then kill it, but not its descendants."""
    default_options = {"stderr": subprocess.PIPE, "text": True}
    process = subprocess.Popen([*RAYKT_COMMAND, *map(str, arguments)], **default_options | options)
    try:
        yield process
    finally:
        process.kill()
        process.communicate()


def list_trials(run):
    """Return the run's trials, or none if the run does not exist yet."""
    with suppress(raykt.UserError):
        return raykt.status(run)["trials"]
    return []


def count_finished_trials(trials):
    return sum(trial["state"] in ("complete", "pruned") for trial in trials)


def get_status_if_training(run, min_ended=0):
    """Return the run's status if `min_ended` trials have ended and another is a few epochs in, and otherwise None."""
    with suppress(raykt.UserError):
        status = raykt.status(run)
        running_trials = [trial for trial in status["trials"] if trial["state"] == "running"]
        ended_count = len(status["trials"]) - len(running_trials)
        if ended_count >= min_ended and any(2 < trial["epochs"] < 30 for trial in running_trials):
            return status
    return None


class Cluster(ExitStack):
    """A head with no CPUs, to which nodes can be added. Each node has a separate working and home directory."""

    def __init__(self, directory, autoscaling_config=None, **environment):
        super().__init__()
        gcs_port, dashboard_port, *self._agent_ports = find_free_ports(24)
        self.directory = directory
        self.address = f"127.0.0.1:{gcs_port}"
        self.dashboard = f"http://127.0.0.1:{dashboard_port}"
        self.env = os.environ | {
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "MARKER_DIRECTORY": str(directory),
            "RAYKT_LOGICAL_GPUS": "1",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
            "RAY_gcs_rpc_server_reconnect_timeout_s": "10",  # after this, Ray terminates a driver whose head has died
            "RAY_health_check_period_ms": "1000",
            "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
            **environment,
        }
        head_options = [
            f"--port={gcs_port}",
            f"--dashboard-port={dashboard_port}",
            f"--temp-dir={self.enter_context(create_ray_temporary_directory())}",
        ]
        if autoscaling_config:
            autoscaling_config["provider"]["gcs_address"] = self.address
            config_path = directory / "autoscaling.json"
            config_path.write_text(json.dumps(autoscaling_config))
            head_options.append(f"--autoscaling-config={config_path}")
        self.head = self._start_node("head", "--head", "--num-cpus=0", "--dashboard-host=127.0.0.1", *head_options)
        wait_until(lambda: is_listening(dashboard_port))

    def add_node(self, name, cores=1, gpus=0, **environment):
        options = [f"--address={self.address}", f"--num-cpus={cores}", f"--num-gpus={gpus}"]
        return self._start_node(name, *options, **environment)

    def count_live_nodes(self):
        """Return how many nodes Ray considers alive, including the head."""
        headers = {"Authorization": f"Bearer {self.env['RAY_AUTH_TOKEN']}"}
        response = requests.get(f"{self.dashboard}/api/v0/nodes", headers=headers, timeout=30)
        return sum(node["state"] == "ALIVE" for node in response.json()["data"]["result"]["result"])

    def _start_node(self, name, *options, **environment):
        home = self.directory / name
        home.mkdir()
        # With this file in its home directory, Ray does not query cloud metadata addresses.
        (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
        command = [*LOOPBACK_RAY, "start", "--block", "--object-store-memory=100000000"]
        command += [f"--dashboard-agent-listen-port={self._agent_ports.pop()}"]
        command += ["--min-worker-port=0", "--max-worker-port=0", *options]
        env = self.env | {"HOME": str(home), "XDG_STATE_HOME": str(home / "state")} | environment
        log_path = home / "ray.log"
        with log_path.open("w") as log_file:
            node = self.enter_context(start_process(*command, cwd=home, env=env, stdout=log_file, stderr=log_file))
        wait_until(lambda: "This command will now block" in log_path.read_text() or node.poll() is not None)
        assert node.poll() is None, log_path.read_text()
        return node
