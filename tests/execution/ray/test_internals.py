"""Checks what raykt.execution.ray.internals assumes about the installed Ray. No test starts Ray."""

import ast
import dataclasses
import inspect
import json
import logging
import os
import re
import signal
import textwrap
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import psutil
import pytest
import ray
from ray import _raylet
from ray._private import ray_constants, services, worker
from ray._private.node import Node
from ray._private.runtime_env import packaging
from ray.air._internal import usage
from ray.air.execution._internal.actor_manager import RayActorManager
from ray.autoscaler._private import monitor
from ray.autoscaler._private.autoscaler import AutoscalerSummary
from ray.autoscaler._private.node_provider_availability_tracker import NodeAvailabilityRecord, NodeAvailabilitySummary
from ray.autoscaler.v2 import schema, sdk, utils
from ray.dashboard.modules import dashboard_sdk
from ray.dashboard.modules.state.state_head import StateHead
from ray.exceptions import OutOfMemoryError, RayActorError
from ray.experimental import internal_kv
from ray.job_submission import JobSubmissionClient
from ray.tune import tune
from ray.tune.execution.tune_controller import TuneController
from ray.tune.experiment import Trial

from raykt.execution.ray import internals
from raykt.execution.ray.internals import AutoscalerStatus
from tests.logs import ROOT
from tests.programs import requires_posix


def list_referenced_names(definition):
    """Return the dotted names that the source of a function, class or module refers to."""
    tree = ast.parse(textwrap.dedent(inspect.getsource(definition)))
    return {ast.unparse(node) for node in ast.walk(tree) if isinstance(node, ast.Name | ast.Attribute)}


def list_parameters(function):
    return list(inspect.signature(function).parameters)


def find_private_ray_names(path):
    names = []
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names += [prefix + alias.name for alias in node.names]
        elif isinstance(node, ast.Attribute | ast.Constant):
            names.append(ast.unparse(node).strip("'"))
    return [name for name in names if re.match(r"ray(\.\w+)*\.(_[a-z]|experimental|autoscaler)", name)]


def test_only_internals_uses_private_ray_names():
    actual = [path for path in (ROOT / "raykt").rglob("*.py") if find_private_ray_names(path)]
    assert actual == [ROOT / "raykt" / "execution" / "ray" / "internals.py"]


@pytest.mark.parametrize(
    ("caller", "expected"),
    [
        (ray.init, "ray._private.utils.set_sigterm_handler"),
        (Node, "ray._private.utils.set_sigterm_handler"),
        (worker.Worker, "ray._private.utils.set_sigterm_handler"),
        (services.get_node_ip_address, "ray_constants.ENABLE_RAY_CLUSTER"),
        (services.start_gcs_server, "start_ray_process"),
        (services.start_raylet, "start_ray_process"),
        (services.start_reaper, "ray_constants.PROCESS_TYPE_REAPER"),
        (ray.shutdown, "_global_node.kill_all_processes"),
        (Node.kill_all_processes, "self.all_processes"),
        (worker.listen_error_messages, "print_to_stdstream"),
        (monitor.Monitor, "ray_constants.DEBUG_AUTOSCALING_STATUS"),
        (RayActorManager._schedule_tracked_actor_task, "self._actor_task_failed"),
        (tune.run, "air_usage.tag_callbacks"),
        (TuneController._actor_started, "trial.set_ray_actor"),
        (Trial.set_ray_actor, "self.temporary_state.ray_actor"),
        (JobSubmissionClient.submit_job, "self._raise_error"),
        (JobSubmissionClient._upload_package, "self._raise_error"),
    ],
    ids=lambda value: getattr(value, "__name__", value),
)
def test_ray_still_uses_name(caller, expected):
    assert expected in list_referenced_names(caller)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (services.start_ray_process, ["command", "process_type"]),
        (Node.kill_all_processes, ["self", "check_alive", "allow_graceful", "wait"]),
        (RayActorManager._actor_task_failed, ["self", "tracked_actor_task", "exception"]),
        (JobSubmissionClient._raise_error, ["self", "r"]),
        (JobSubmissionClient._do_request, ["self", "method", "endpoint", "data", "json_data", "kwargs"]),
        (sdk.get_cluster_status, ["gcs_address"]),
        (utils.is_autoscaler_v2, ["fetch_from_server"]),
        (internal_kv._internal_kv_get, ["key"]),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_leading_parameters_are_unchanged(function, expected):
    assert list_parameters(function)[: len(expected)] == expected


def test_node_starts_no_unknown_process():
    """A process that a new Ray adds may listen on other interfaces, or make outbound requests."""
    names = list_referenced_names(Node.start_head_processes) | list_referenced_names(Node.start_ray_processes)
    actual = {name.removeprefix("self.") for name in names if name.startswith("self.start_")}
    # The client server starts only if it is given a port, which `ray.init` does not do.
    assert actual == {"start_gcs_server", "start_raylet", "start_ray_client_server", *internals._DISABLED_NODE_METHODS}


@pytest.mark.parametrize("parameter", ["_memory", "_temp_dir"])
def test_init_accepts_private_parameter(parameter):
    assert re.search(rf'kwargs\.pop\(\s*"{parameter}"', inspect.getsource(ray.init))


def test_core_worker_reads_signal_handler_constant():
    """The reader is compiled, so only its name can be checked here. test_signals.py checks the effect."""
    assert b"RAY_DISABLE_FAILURE_SIGNAL_HANDLER" in Path(_raylet.__file__).read_bytes()


def test_preserve_signal_handlers_keeps_sigterm_handler():
    expected = signal.getsignal(signal.SIGTERM)
    with internals.preserve_signal_handlers():
        ray._private.utils.set_sigterm_handler(print)
        assert ray_constants.RAY_DISABLE_FAILURE_SIGNAL_HANDLER
    assert signal.signal(signal.SIGTERM, expected) == expected


def test_embedded_ray_initializes_on_loopback(monkeypatch, tmp_path):
    addresses = []
    monkeypatch.setattr(worker, "_global_node", None)
    monkeypatch.setattr(services, "node_ip_address_from_perspective", lambda *_: pytest.fail("Ray probed the network"))
    monkeypatch.setattr(ray, "init", lambda *_, **__: addresses.append(services.get_node_ip_address()))
    shutdown = mock.Mock()
    monkeypatch.setattr(ray, "shutdown", shutdown)
    with internals.start_embedded_ray(1, 0, 2**30, 2**30, str(tmp_path)):
        assert addresses == ["127.0.0.1"]
        shutdown.assert_not_called()
    shutdown.assert_called_once()


@requires_posix
@pytest.mark.parametrize(("process_type", "expected"), [("raylet", True), (ray_constants.PROCESS_TYPE_REAPER, False)])
def test_processes_start_with_sigterm_blocked(monkeypatch, process_type, expected):
    def is_sigterm_blocked(*_):
        return signal.SIGTERM in signal.pthread_sigmask(signal.SIG_BLOCK, [])

    monkeypatch.setattr(services, "start_ray_process", is_sigterm_blocked)
    with internals.patch_process_lifecycle():
        assert services.start_ray_process([], process_type, False) == expected
    assert not is_sigterm_blocked()


def test_process_info_holds_process():
    assert "process" in services.ProcessInfo._fields


def test_system_memory_is_in_bytes():
    assert 2**28 < internals.get_system_memory_bytes() <= psutil.virtual_memory().total


def test_reset_token_cache_reloads_token():
    try:
        for token in ("first", "second"):
            with mock.patch.dict(os.environ, RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=token):
                internals.reset_token_cache()
                headers = _raylet.AuthenticationTokenLoader.instance().get_token_for_http_header()
            assert list(headers.values()) == [f"Bearer {token}"]
    finally:
        internals.reset_token_cache()


def test_silence_ray_restores_output(capsys):
    error = {"lines": ["a worker died"], "pid": "raylet", "is_err": False}
    expected_level = logging.getLogger("ray").level
    with internals.silence_ray():
        worker.print_to_stdstream(error, ignore_prefix=True)
        assert not logging.getLogger("ray.tune").isEnabledFor(logging.ERROR)
    assert not capsys.readouterr().out
    assert logging.getLogger("ray").level == expected_level


def test_tune_handles_memory_error_only_when_patched():
    task = mock.Mock()
    with pytest.raises(RuntimeError, match="unexpected exception"):
        RayActorManager._actor_task_failed(mock.Mock(), task, OutOfMemoryError("killed"))
    with internals.patch_memory_monitor_error():
        RayActorManager._actor_task_failed(mock.Mock(), task, OutOfMemoryError("killed"))
    assert isinstance(task._on_error.call_args.args[1], RayActorError)


def test_disable_usage_tags_reaches_tune():
    original = usage.tag_callbacks
    with internals.disable_usage_tags():
        assert tune.air_usage.tag_callbacks is not original


def test_job_client_logger_names_are_unchanged():
    assert dashboard_sdk.logger.name == "ray.dashboard.modules.dashboard_sdk"
    assert packaging.default_logger.name == "ray._private.runtime_env.packaging"


def test_dashboard_serves_log_files():
    source = inspect.getsource(StateHead.get_logs)
    assert '"/api/v0/logs/{media_type}"' in source
    for parameter in ("node_id", "filename", "lines", "timeout"):
        assert f'req.query.get("{parameter}"' in source


@pytest.mark.parametrize(
    ("instance_id", "pending_launches", "expected"),
    [("", [], AutoscalerStatus(False, False)), ("i-1", ["request"], AutoscalerStatus(True, True))],
)
def test_autoscaler_v2_status(monkeypatch, instance_id, pending_launches, expected):
    node = schema.NodeInfo("type", "type", instance_id, "127.0.0.1")
    status = schema.ClusterStatus(idle_nodes=[node], pending_launches=pending_launches)
    monkeypatch.setattr(utils, "is_autoscaler_v2", lambda fetch_from_server: True)
    monkeypatch.setattr(sdk, "get_cluster_status", lambda _: status)
    monkeypatch.setattr(ray, "get_runtime_context", lambda: SimpleNamespace(gcs_address=""))
    assert internals.get_autoscaler_status() == expected


@pytest.mark.parametrize(
    ("node_type", "is_available", "expected"),
    [("node_1f", True, AutoscalerStatus(False, False)), ("head", False, AutoscalerStatus(True, True))],
)
def test_autoscaler_v1_status(monkeypatch, node_type, is_available, expected):
    summary = AutoscalerSummary(
        active_nodes={node_type: 1},
        idle_nodes=None,
        pending_nodes=[],
        pending_launches={},
        failed_nodes=[],
        node_availability_summary=NodeAvailabilitySummary(
            {"gpu": NodeAvailabilityRecord("gpu", is_available, 0, None)}
        ),
    )
    report = json.dumps({"autoscaler_report": dataclasses.asdict(summary)})
    assert 'status["autoscaler_report"] = asdict(autoscaler_summary)' in inspect.getsource(monitor.Monitor)
    monkeypatch.setattr(utils, "is_autoscaler_v2", lambda fetch_from_server: False)
    monkeypatch.setattr(internal_kv, "_internal_kv_get", lambda _: report)
    assert internals.get_autoscaler_status() == expected
