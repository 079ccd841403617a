"""The executor that runs trials on Ray. Importing this module does not import Ray."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass

from raykt.data.sequences import Sequences
from raykt.errors import UserError
from raykt.execution.dispatcher import Dispatcher
from raykt.execution.placement import Node, Placement
from raykt.execution.protocol import SweepContext
from raykt.execution.ray import runtime
from raykt.search.scheduler import TrialScheduler
from raykt.system.devices import list_usable_gpus
from raykt.system.resources import get_cpu_count, pause_garbage_collection
from raykt.system.storage import Store


@dataclass(frozen=True)
class RayExecutor:
    """An `Executor` on the Ray that this process has joined, or else at `address`, or else on an embedded Ray."""

    placement: Placement
    address: str | None = None

    def validate(self) -> None:
        runtime.validate_address(self.address)
        if runtime.is_embedded(self.address):
            nodes = [Node(max(get_cpu_count(), 2), len(list_usable_gpus()))]
        else:
            from raykt.execution.ray import cluster

            with runtime.connect_to_ray(self.address, min_cpu_count=0):
                nodes = cluster.list_nodes()
                if not self.placement.fits(nodes) and cluster.has_autoscaler():
                    return
        if not self.placement.fits(nodes):
            raise UserError(self.placement.format_shortage(nodes))

    def run(
        self,
        scheduler: TrialScheduler,
        sequences: Sequences,
        run_store: Store,
        create_context: Callable[[Store], SweepContext],
        should_stop: Callable[[], bool],
    ) -> None:
        with pause_garbage_collection():
            from raykt.execution.ray import driver_store, internals, tuner
            from raykt.execution.ray.pool import WorkerPool
            from raykt.execution.ray.shards import Shards
            from raykt.execution.ray.worker_context import WorkerContext

        is_embedded = runtime.is_embedded(self.address)
        rank_count = self.placement.workers_per_trial or 1
        with ExitStack() as stack:
            temporary_directory = stack.enter_context(runtime.create_ray_temporary_directory())
            stack.enter_context(runtime.connect_to_ray(self.address, min_cpu_count=rank_count))
            stack.enter_context(internals.silence_ray())
            max_workers = None
            if not is_embedded:
                run_store = stack.enter_context(driver_store.serve_store(run_store))
            elif not self.placement.concurrency:
                max_workers = runtime.count_trials_fitting_memory(len(sequences))
            sweep = create_context(run_store)
            context = WorkerContext(
                sweep, Shards.from_sequences(sequences, rank_count), temporary_directory if is_embedded else None
            )
            dispatcher = Dispatcher(scheduler, self.placement.concurrency, sweep.epoch_limit)
            pool = WorkerPool(dispatcher, self.placement, can_autoscale=not is_embedded, max_workers=max_workers)
            stack.callback(pool.cancel_demand)
            if not should_stop():
                tuner.run_workers(pool, context, temporary_directory, should_stop)
