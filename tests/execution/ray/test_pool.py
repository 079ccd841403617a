"""The worker pool's decisions as nodes join and die. No test starts Ray."""

from unittest import mock

import pytest

from raykt.execution.dispatcher import Dispatcher
from raykt.execution.placement import Node, Placement
from raykt.execution.protocol import WorkerReport
from raykt.execution.ray import cluster
from raykt.execution.ray import pool as pool_module
from raykt.search.scheduler import TrialScheduler

CPU_NODE = Node(cores=2, gpus=0)
GPU_NODE = Node(cores=2, gpus=2)


@pytest.fixture
def nodes(monkeypatch):
    live_nodes = []
    monkeypatch.setattr(cluster, "list_nodes", lambda: list(live_nodes))
    monkeypatch.setattr(pool_module, "_POLL_INTERVAL", 0)
    return live_nodes


@pytest.fixture
def pool(nodes):
    scheduler = mock.create_autospec(TrialScheduler, instance=True)
    scheduler.fatal_error = ""
    scheduler.count_remaining.return_value = 10
    dispatcher = Dispatcher(scheduler, concurrency=None, epoch_limit=60)
    return pool_module.WorkerPool(dispatcher, Placement(workers_per_trial=2), can_autoscale=False, max_workers=None)


def test_starting_gpu_group_retires_without_gpus(pool, nodes):
    nodes += [CPU_NODE, GPU_NODE]
    gpu_worker, _ = pool.add_worker()
    assert pool.dispatcher.handle_report(gpu_worker, WorkerReport(max_slots=0)) is not None
    nodes.remove(GPU_NODE)
    cpu_worker, _ = pool.add_worker()
    assert (gpu_worker.gpus, cpu_worker.gpus) == (1, 0)
    assert pool.dispatcher.handle_report(gpu_worker, WorkerReport(max_slots=0)) is None
    assert pool.dispatcher.workers == [cpu_worker]
    assert not cpu_worker.is_retired


def test_demand_is_requested_only_without_capacity(pool, nodes, monkeypatch):
    create_group = mock.Mock()
    monkeypatch.setattr(pool_module.ray.util, "placement_group", create_group)
    monkeypatch.setattr(pool_module.internals, "get_autoscaler_status", lambda: None)
    pool = pool_module.WorkerPool(pool.dispatcher, Placement(workers_per_trial=2), can_autoscale=True, max_workers=None)
    nodes.append(CPU_NODE)
    worker, _ = pool.add_worker()
    create_group.assert_not_called()
    worker.is_ready = True
    assert pool.add_worker() is None
    create_group.assert_called()


def test_starting_group_waits_if_nothing_fits(pool, nodes):
    nodes.append(GPU_NODE)
    worker, _ = pool.add_worker()
    nodes.clear()
    assert pool.add_worker() is None
    assert not worker.is_retired


def test_cpu_group_retires_when_gpus_join(pool, nodes):
    nodes.append(CPU_NODE)
    pool.add_worker()
    nodes.append(GPU_NODE)
    pool.add_worker()
    assert [(worker.gpus, worker.is_retired) for worker in pool.dispatcher.workers] == [(0, True), (1, False)]
