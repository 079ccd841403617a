"""Ray's own launcher and autoscalers on aws.yaml and on-premises.yaml, with a recording process runner."""

import json
import sys
from dataclasses import dataclass
from pathlib import PurePosixPath
from unittest import mock

import pytest
import yaml
from ray._raylet import AuthenticationTokenLoader
from ray.autoscaler._private import commands, providers, updater
from ray.autoscaler._private.autoscaler import StandardAutoscaler
from ray.autoscaler._private.load_metrics import LoadMetrics
from ray.autoscaler._private.local.node_provider import LocalNodeProvider
from ray.autoscaler._private.util import prepare_config, validate_config
from ray.autoscaler.tags import NODE_KIND_WORKER, TAG_RAY_NODE_KIND
from ray.autoscaler.v2.instance_manager.config import AutoscalingConfig
from ray.autoscaler.v2.instance_manager.ray_installer import RayInstaller
from ray.core.generated.instance_manager_pb2 import Instance

from tests.cluster.recording import CLUSTER_DIRECTORY, Host, RecordingRunner, get_image_instructions
from tests.programs import requires_posix

pytestmark = [requires_posix, pytest.mark.slow, pytest.mark.xdist_group("launcher")]
HEAD_IP = "127.0.0.1"
WORKER_IPS = ["127.0.0.2", "127.0.0.3"]
ADDRESSES = {"head_ip": HEAD_IP, "worker_ips": WORKER_IPS}
MOUNT_ROOT = "/tmp/ray_tmp_mount/raykt"
IMAGE_HOME = "/home/ray"
SSH_USER_IDS = {"ubuntu": "1000", "USER": "4321"}
PASSWD_HOMES = {"root": "/root", "1000": IMAGE_HOME}


@dataclass
class LaunchedCluster:
    head: Host
    workers: list[Host]
    token: str
    ssh_user: str

    @property
    def hosts(self):
        return [self.head, *self.workers]


def load_config(name):
    return yaml.safe_load((CLUSTER_DIRECTORY / name).read_text())


def switch_machine(patch, home):
    """Give Ray a new home and temporary directory, as on another machine."""
    (home / ".ssh").mkdir(parents=True)
    patch.setenv("HOME", str(home))
    patch.setenv("RAY_TMPDIR", str(home))
    patch.setattr(providers, "_provider_instances", {})


def start_workers_v1(config, runner):
    config["provider"]["foreground_node_launch"] = True
    autoscaler = StandardAutoscaler(lambda: config, LoadMetrics(), None, process_runner=runner, update_interval_s=0)
    autoscaler.update()  # creates the nodes
    autoscaler.update()  # starts their updaters
    for thread in autoscaler.updaters.values():
        thread.join()


def start_workers_v2(config, runner):
    provider = LocalNodeProvider(ADDRESSES, "raykt")
    installer = RayInstaller(provider, AutoscalingConfig(config), runner)
    for address in WORKER_IPS:
        provider.create_node({}, {TAG_RAY_NODE_KIND: NODE_KIND_WORKER}, 1)
        installer.install_ray(Instance(cloud_instance_id=address, instance_type="gpu"), HEAD_IP)


def launch_cluster(config, directory, patch):
    """Run `ray up` as on a laptop, then the head's autoscaler on the files that the head received."""
    for name in ("RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH", "RAY_USAGE_STATS_ENABLED"):
        patch.delenv(name, raising=False)
    patch.setenv("RAY_USAGE_STATS_PROMPT_ENABLED", "0")
    # The node updater's only use of the AWS API. A LocalNodeProvider replaces EC2.
    patch.setitem(sys.modules, "ray.autoscaler._private.aws.cloudwatch.cloudwatch_helper", mock.Mock())
    patch.setattr(updater, "AUTOSCALER_NODE_START_WAIT_S", 5)  # Ray would retry a failed command for 15 minutes
    laptop_home = directory / "laptop"
    switch_machine(patch, laptop_home)
    (laptop_home / ".ssh" / "KEY_FILE").write_text("private key")
    if config["provider"]["type"] == "aws":
        config["auth"]["ssh_private_key"] = "~/.ssh/KEY_FILE"  # Ray's AWS provider creates a key pair
    else:
        config["provider"] |= ADDRESSES
    config = prepare_config(config)
    validate_config(config)
    head = Host(has_gpu=False)
    workers = {address: Host(has_gpu=True) for address in WORKER_IPS}
    runner = RecordingRunner({HEAD_IP: head} | workers)
    provider = LocalNodeProvider(ADDRESSES, "raykt")
    commands.get_or_create_head_node(
        config, "cluster.yaml", False, False, True, None, _provider=provider, _runner=runner
    )

    head_home = directory / "head"
    switch_machine(patch, head_home)
    for destination, upload in head.uploads.items():
        path = head_home / PurePosixPath(destination).relative_to(f"{MOUNT_ROOT}/~")
        path.parent.mkdir(exist_ok=True)
        path.write_text(upload.content)
        path.chmod(upload.mode)
    environment, _ = head.parse_ray_start()
    start_workers = start_workers_v2 if environment["RAY_enable_autoscaler_v2"] == "1" else start_workers_v1
    start_workers(json.loads((head_home / "ray_bootstrap_config.yaml").read_text()), runner)
    token = (laptop_home / ".ray" / "auth_token").read_text()
    return LaunchedCluster(head, list(workers.values()), token, config["auth"]["ssh_user"])


@pytest.fixture(scope="module")
def clusters(tmp_path_factory):
    launched = {}
    for name in ("aws.yaml", "on-premises.yaml"):
        with pytest.MonkeyPatch.context() as patch:
            launched[name] = launch_cluster(load_config(name), tmp_path_factory.mktemp("launcher"), patch)
        AuthenticationTokenLoader.instance().reset_cache()
    return launched


@pytest.fixture(params=["aws.yaml", "on-premises.yaml"])
def cluster(request, clusters):
    return clusters[request.param]


def get_container_user(host):
    options = [word for word in host.get_docker_run_arguments() if word.startswith("--user=")]
    return options[-1].removeprefix("--user=") if options else get_image_instructions("USER")[-1][0]


def test_token_is_mounted_in_home_and_readable(cluster):
    source = f"{MOUNT_ROOT}/~/.ray/auth_token"
    for host in cluster.hosts:
        environment, _ = host.parse_ray_start()
        assert (environment["HOME"], environment["RAY_AUTH_MODE"]) == (IMAGE_HOME, "token")
        assert f"{source}:{IMAGE_HOME}/.ray/auth_token" in host.get_docker_run_arguments()
        assert (host.uploads[source].content, host.uploads[source].mode) == (cluster.token, 0o600)
        assert get_container_user(host) in ("root", SSH_USER_IDS[cluster.ssh_user])
        assert not any(cluster.token in command for command in host.commands)


def test_gpu_workers_get_their_gpus(cluster):
    for worker in cluster.workers:
        environment, _ = worker.parse_ray_start()
        assert {"--runtime=nvidia", "--env=NVIDIA_VISIBLE_DEVICES=all"} <= set(worker.get_docker_run_arguments())
        assert set(environment["NVIDIA_DRIVER_CAPABILITIES"].split(",")) == {"compute", "utility"}


def test_cpu_head_starts_without_nvidia_runtime(cluster):
    assert not [word for word in cluster.head.get_docker_run_arguments() if word.startswith(("--runtime", "--gpus"))]


def test_head_options(cluster):
    _, options = cluster.head.parse_ray_start()
    assert options["head"]
    assert options["dashboard_host"] == "127.0.0.1"
    assert options["disable_usage_stats"]  # `ray up` overrides the image's RAY_USAGE_STATS_ENABLED
    assert options["autoscaling_config"] == f"{IMAGE_HOME}/ray_bootstrap_config.yaml"
    assert f"--volume=raykt-runs:{IMAGE_HOME}/raykt-runs" in cluster.head.get_docker_run_arguments()


def test_every_worker_joins_head(cluster):
    port = cluster.head.parse_ray_start()[1]["port"]
    assert [worker.parse_ray_start()[1]["address"] for worker in cluster.workers] == [f"{HEAD_IP}:{port}"] * 2


def test_head_finds_ssh_key(cluster):
    key_path = f"{IMAGE_HOME}/ray_bootstrap_key.pem"
    assert any(command.endswith(f"raykt:{key_path}") for command in cluster.head.commands)
    assert [worker.identity_files for worker in cluster.workers] == [{"~/ray_bootstrap_key.pem"}] * 2
    # ssh expands ~ from /etc/passwd, not from $HOME.
    expanded_path = f"{PASSWD_HOMES[get_container_user(cluster.head)]}/ray_bootstrap_key.pem"
    assert expanded_path == key_path or f"ln -sf {key_path} {expanded_path}" in cluster.head.get_container_commands()


def test_nodes_install_nothing(cluster):
    assert not [command for host in cluster.hosts for command in host.commands if "pip install" in command]


def test_aws_resources(clusters):
    hosts = clusters["aws.yaml"].hosts
    actual = [json.loads(host.parse_ray_start()[0]["RAY_OVERRIDE_RESOURCES"]) for host in hosts]
    assert actual == [{"CPU": 0}, {"CPU": 4, "GPU": 1}, {"CPU": 4, "GPU": 1}]


def test_aws_keeps_default_security_group():
    assert "security_group" not in load_config("aws.yaml")["provider"]


def test_aws_node_configs_match_ec2_api():
    """botocore validates against the API model that it ships with, and makes no request."""
    pytest.importorskip("boto3")
    from botocore import session, validate

    shape = session.Session().get_service_model("ec2").operation_model("RunInstances").input_shape
    for node_type in load_config("aws.yaml")["available_node_types"].values():
        validate.validate_parameters(node_type["node_config"] | {"MinCount": 1, "MaxCount": 1}, shape)


def test_on_premises_uses_autoscaler_v1(clusters):
    environment, _ = clusters["on-premises.yaml"].head.parse_ray_start()
    assert environment["RAY_enable_autoscaler_v2"] == "0"
