"""Prepares the partitions of a large log in parallel, with Ray Data. Importing this module does not import Ray."""

import pickle
from collections.abc import Callable, Iterator

from raykt.execution.ray import runtime
from raykt.system.resources import get_cpu_count

_BYTES_PER_PARTITION = 4 * 2**30  # includes a margin for the driver, which concatenates the results


def map_partitions[Partition, Result](
    function: Callable[[Partition], Result], partitions: list[Partition]
) -> Iterator[Result]:
    """Apply `function` to each partition, in parallel on this machine, which holds the partitions' files.

    The partitions must already be grouped by student, since Ray's `groupby` is slow.
    """
    import ray

    from raykt.execution.ray.internals import silence_ray

    concurrency = max(1, min(get_cpu_count(), runtime.get_memory_bytes() // _BYTES_PER_PARTITION))
    with runtime.connect_to_ray("local", min_cpu_count=1), silence_ray():
        rows = [{"partition": pickle.dumps(partition)} for partition in partitions]
        dataset = ray.data.from_items(rows, override_num_blocks=len(rows))
        dataset.context.enable_progress_bars = False
        results = dataset.map(
            lambda row: {"result": pickle.dumps(function(pickle.loads(row["partition"])))},
            compute=ray.data.TaskPoolStrategy(size=concurrency),
            num_cpus=0,  # a head node may declare no CPUs
            label_selector={"ray.io/node-id": ray.get_runtime_context().get_node_id()},
        )
        yield from (pickle.loads(row["result"]) for row in results.iter_rows())
