"""Which trials a worker gets, and which trial its faults are charged to."""

import pytest

import raykt
from raykt.execution.dispatcher import INITIAL_SLOTS, Dispatcher, WorkerState
from raykt.execution.protocol import WorkerReport
from raykt.search.messages import EpochResult
from tests.search.sweeps import create_run, create_scheduler

CURVE = [{"auc": 0.7, "seconds": 0.0}]


@pytest.fixture
def dispatcher(tmp_path):
    return Dispatcher(create_scheduler(create_run(tmp_path, trials=12)), concurrency=None, epoch_limit=60)


def add_worker(dispatcher, max_slots=8, gpus=1):
    worker = WorkerState(max_slots, gpus)
    dispatcher.workers.append(worker)
    send_results(dispatcher, worker)
    return worker


def send_results(dispatcher, worker, *results):
    return dispatcher.handle_report(worker, WorkerReport(list(results), worker.max_slots))


def get_causes(tmp_path):
    return {trial["number"]: trial["cause"] for trial in raykt.status(tmp_path)["trials"] if trial["state"] == "failed"}


def test_slots_grow_with_finished_trials(dispatcher):
    worker = add_worker(dispatcher, max_slots=5)
    assert len(worker.requests) == INITIAL_SLOTS
    command = send_results(dispatcher, worker, EpochResult(0, CURVE, done=True), EpochResult(1, CURVE))
    assert (command.released, [request.number for request in command.requests]) == ([0], [1, 4, 5])
    send_results(dispatcher, worker, EpochResult(1, CURVE, done=True))
    assert len(worker.requests) == 5


def test_concurrency_limits_all_workers(dispatcher):
    dispatcher = Dispatcher(dispatcher.scheduler, concurrency=6, epoch_limit=60)
    assert [len(add_worker(dispatcher).requests) for _ in range(3)] == [4, 2, 0]
    assert len(dispatcher.workers) == 2  # the idle one is stopped


def test_out_of_memory_halves_then_isolates_then_fails(dispatcher, tmp_path):
    out_of_memory = EpochResult(0, failure="OutOfMemoryError", out_of_memory=True)
    worker = add_worker(dispatcher)
    send_results(dispatcher, worker, out_of_memory)
    assert (worker.capacity, list(worker.requests)) == (2, [1, 2, 3])
    send_results(dispatcher, worker, EpochResult(1, CURVE, done=True))
    assert list(worker.requests) == [2, 3, 0]
    assert not worker.requests[0].exclusive
    send_results(dispatcher, worker, out_of_memory, EpochResult(2, CURVE, done=True))
    assert list(worker.requests) == [3]
    send_results(dispatcher, worker, EpochResult(3, CURVE, done=True))
    assert [(request.number, request.exclusive) for request in worker.requests.values()] == [(0, True)]
    assert not get_causes(tmp_path)
    send_results(dispatcher, worker, out_of_memory)
    assert get_causes(tmp_path) == {0: "OutOfMemoryError"}


def test_cuda_error_is_charged_only_when_alone(dispatcher, tmp_path):
    error = {"failure": "CUDA error", "needs_restart": True}
    assert send_results(dispatcher, add_worker(dispatcher), EpochResult(1, **error)) is None
    assert not get_causes(tmp_path)
    workers = {next(iter(worker.requests)): worker for worker in (add_worker(dispatcher) for _ in range(4))}
    assert sorted(list(worker.requests) for worker in workers.values()) == [[0], [1], [2], [3]]
    assert send_results(dispatcher, workers[2], EpochResult(2, **error)) is None
    assert get_causes(tmp_path) == {2: "CUDA error"}


def test_failed_capture_fails_no_trial(dispatcher, tmp_path, caplog):
    caplog.set_level("INFO", "raykt")
    result = EpochResult(0, graph_failure="it synchronizes", needs_restart=True)
    assert send_results(dispatcher, add_worker(dispatcher), result) is None
    requests = add_worker(dispatcher).requests
    assert {number: request.use_graphs for number, request in requests.items()} == dict.fromkeys(range(4), False)
    assert caplog.messages == ["best_lr runs without CUDA graphs, which is slower: it synchronizes"]
    assert not get_causes(tmp_path)


def test_worker_deaths_isolate_the_culprit(dispatcher, tmp_path):
    for _ in range(2):
        worker = add_worker(dispatcher)
        assert sorted(worker.requests) == [0, 1, 2, 3]
        dispatcher.handle_worker_failure(worker, ".")
    assert not get_causes(tmp_path)
    worker = add_worker(dispatcher)
    [culprit] = worker.requests
    dispatcher.handle_worker_failure(worker, ".")
    assert get_causes(tmp_path) == {culprit: "Its worker died 3 times."}


def test_timeout_is_charged_only_when_alone(dispatcher, tmp_path):
    dispatcher = Dispatcher(dispatcher.scheduler, concurrency=None, epoch_limit=0)
    dispatcher.handle_worker_failure(add_worker(dispatcher), ".")
    assert not get_causes(tmp_path)
    dispatcher.handle_worker_failure(add_worker(dispatcher), ".")
    [cause] = get_causes(tmp_path).values()
    assert cause.startswith("An epoch took over 0 s")


def test_retired_worker_hands_over_its_trial(dispatcher):
    worker = add_worker(dispatcher, max_slots=1, gpus=0)
    worker.is_retired = True
    assert send_results(dispatcher, worker, EpochResult(0, CURVE)) is None
    assert list(add_worker(dispatcher).requests) == [0, 1, 2, 3]
