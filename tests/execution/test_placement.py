import pytest

from raykt import UserError
from raykt.execution.placement import MAX_SLOTS, Node, Placement, WorkerSpec


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [WorkerSpec(1, MAX_SLOTS), WorkerSpec()]),
        ({"concurrency": 3}, [WorkerSpec(1, 3), WorkerSpec()]),
        ({"gpus_per_trial": 0}, [WorkerSpec()]),
        ({"gpus_per_trial": 1}, [WorkerSpec(1, 1)]),
        ({"gpus_per_trial": 0.4}, [WorkerSpec(1, 2)]),
        ({"gpus_per_trial": 0.25, "concurrency": 2}, [WorkerSpec(0.5, 2)]),
        ({"workers_per_trial": 2}, [WorkerSpec(1, 1, 2), WorkerSpec(0, 1, 2)]),
        ({"workers_per_trial": 1, "gpus_per_trial": 0.5}, [WorkerSpec(0.5, 1, 1)]),
    ],
)
def test_worker_specs(options, expected):
    assert Placement(**options).get_worker_specs() == expected


def test_count_fitting():
    assert WorkerSpec(1, 16).count_fitting([Node(16, 2), Node(1, 4)]) == 3
    assert WorkerSpec(0.4).count_fitting([Node(16, 2)]) == 4
    assert WorkerSpec(1, 1, 2).count_fitting([Node(16, 4)]) == 2
    assert WorkerSpec(0, 1, 2).count_fitting([Node(5, 0)]) == 2


def test_gpu_without_a_core_does_not_fit():
    nodes = [Node(8, 0), Node(0, 1)]
    assert Placement().fits(nodes)
    assert not Placement(gpus_per_trial=1).fits(nodes)
    assert "at most 8 cores and 0 GPUs" in Placement(gpus_per_trial=1).format_shortage(nodes)


@pytest.mark.parametrize(("workers", "gpus"), [(None, 1.5), (None, -1), (None, float("nan")), (2, 1)])
def test_invalid_gpu_count(workers, gpus):
    with pytest.raises(UserError, match="gpus_per_trial must be"):
        Placement(workers, gpus)
