"""Decides which workers to start on the nodes that exist, and requests missing nodes from the autoscaler."""

import logging
import math
import time
from dataclasses import replace

import ray
from ray.util.placement_group import PlacementGroup

from raykt.execution.dispatcher import INITIAL_SLOTS, Dispatcher, WorkerState
from raykt.execution.placement import Node, Placement, WorkerSpec
from raykt.execution.ray import cluster, internals

logger = logging.getLogger(__name__)

_POLL_INTERVAL = 1  # seconds
_PLACEMENT_DELAY = 0.2  # seconds
_MAX_STARTUP_ROUNDS = 3  # consecutive rounds of workers that die before their first report
_MIN_DEMAND_LIMIT = 16  # workers requested at a time; a larger cluster may request as many as it has
_GPU_TIMEOUT = 20  # seconds with no node starting, after which CPU nodes are requested too
_AUTOSCALER_TIMEOUT = 300  # seconds with no node starting and none that fits, after which the sweep stops


class WorkerPool:
    """The workers of a sweep, and its demand for more.

    Demand is expressed as pending placement groups. Unlike `request_resources`, those are removed if the driver dies.

    Args:
        dispatcher: Holds the workers' states, and assigns trials to them.
        placement: The resources of a trial.
        can_autoscale: Whether nodes may join, which they cannot on an embedded Ray.
        max_workers: An upper limit on the workers, if any.
    """

    def __init__(
        self, dispatcher: Dispatcher, placement: Placement, can_autoscale: bool, max_workers: int | None
    ) -> None:
        self.dispatcher = dispatcher
        self._placement = placement
        self._specs = placement.get_worker_specs()
        self._can_autoscale = can_autoscale
        self._max_workers = max_workers or math.inf
        self._nodes: list[Node] = []
        self._next_poll_time = -math.inf
        self._demand: dict[WorkerSpec, list[PlacementGroup]] = {spec: [] for spec in self._specs}
        self._last_progress_time = time.monotonic()
        self._has_seen_gpus = False
        self._startup_rounds: dict[WorkerState, int] = {}
        self._failed_round_count = 0
        self._last_message = ""

    def _get_current_spec(self) -> WorkerSpec:
        """Return the most preferred kind of worker that fits on the nodes that exist."""
        return next((spec for spec in self._specs if spec.count_fitting(self._nodes)), self._specs[0])

    def _list_workers(self, spec: WorkerSpec) -> list[WorkerState]:
        return [worker for worker in self.dispatcher.workers if bool(worker.gpus) == bool(spec.gpus)]

    def _count_missing_workers(self, spec: WorkerSpec) -> float:
        """Return how many more workers of this kind would have trials to run."""
        capacity = sum(worker.capacity for worker in self._list_workers(spec))
        missing_slots = self.dispatcher.count_required_slots() - capacity
        return max(missing_slots, 0) / min(INITIAL_SLOTS, spec.max_slots)

    def add_worker(self) -> tuple[WorkerState, WorkerSpec] | None:
        """Return a worker to start, if one is needed and fits."""
        is_poll_due = time.monotonic() >= self._next_poll_time
        if is_poll_due:
            self._poll_cluster()
        spec = self._get_current_spec()
        limit = min(spec.count_fitting(self._nodes), self._max_workers)
        if not self._count_missing_workers(spec) or len(self._list_workers(spec)) >= limit:
            # Demand is requested only if no worker can start. Otherwise it would be cancelled while Ray places it,
            # and Ray can then fail to release its CPU.
            if is_poll_due and self._can_autoscale:
                self._update_demand()
            return None
        if 0 < spec.gpus < 1 and self.dispatcher.scheduler.is_next_exclusive():
            spec = replace(spec, gpus=1)
        self.cancel_demand()  # a pending group would take the worker's resources
        worker = WorkerState(spec.max_slots, spec.gpus)
        self.dispatcher.workers.append(worker)
        self._startup_rounds[worker] = self._failed_round_count + 1
        return worker, spec

    def handle_worker_failure(self, worker: WorkerState, cause: str) -> None:
        """Requeue the worker's trials. `cause` is the end of a sentence about the failure, with its punctuation."""
        self.dispatcher.handle_worker_failure(worker, cause)
        self._next_poll_time = -math.inf  # its node may have died too
        if worker.is_ready:
            self._failed_round_count = 0
            return
        self._failed_round_count = max(self._failed_round_count, self._startup_rounds[worker])
        has_ready_worker = any(other.is_ready for other in self.dispatcher.workers)
        if self._failed_round_count >= _MAX_STARTUP_ROUNDS and not has_ready_worker:
            self.dispatcher.scheduler.fatal_error = f"Workers died {_MAX_STARTUP_ROUNDS} times while starting{cause}"

    def _poll_cluster(self) -> None:
        """Refresh the node list, and retire the workers that no longer suit it."""
        self._next_poll_time = time.monotonic() + _POLL_INTERVAL
        self._nodes = cluster.list_nodes()
        if self._placement.fits(self._nodes):
            spec = self._get_current_spec()
            self._has_seen_gpus |= bool(spec.gpus)
            self._retire_other_workers(spec)

    def _retire_other_workers(self, spec: WorkerSpec) -> None:
        """Retire the workers that a worker of `spec`, the preferred kind that fits, should replace."""
        workers = self.dispatcher.workers
        if not spec.gpus:
            # A Train group whose GPU node died during startup would wait forever, and its leader's fraction of a CPU
            # could block a CPU group.
            for worker in workers:
                worker.is_retired = bool(worker.gpus) and not worker.is_ready
        elif spec.rank_count or any(worker.gpus and worker.is_ready for worker in workers):
            for worker in workers:
                worker.is_retired = not worker.gpus

    def _update_demand(self) -> None:
        if not all(worker.is_ready for worker in self.dispatcher.workers):
            self._last_progress_time = time.monotonic()
            return  # a starting worker's own placement group already expresses demand
        autoscaler = internals.get_autoscaler_status()
        if autoscaler and autoscaler.is_launching:
            self._last_progress_time = time.monotonic()
        idle_seconds = time.monotonic() - self._last_progress_time
        has_autoscaler = bool(autoscaler and autoscaler.is_enabled)
        use_fallback = bool(self._demand[self._specs[-1]]) or idle_seconds > _GPU_TIMEOUT or not has_autoscaler
        requested_spec = self._specs[-1] if use_fallback and not self._has_seen_gpus else self._specs[0]
        limit = max(_MIN_DEMAND_LIMIT, len(self.dispatcher.workers))
        requested_count = math.ceil(min(self._count_missing_workers(requested_spec), limit))
        for spec in self._specs:  # one GPU worker stays requested, in case such a node becomes available
            self._set_demand(spec, requested_count if spec == requested_spec else int(bool(spec.gpus)))
        fits = self._placement.fits(self._nodes)
        if requested_count and (has_autoscaler or not fits):
            awaited = "the autoscaler" if has_autoscaler else "a node"
            self._log_once(f"Waiting for {awaited}: workers need {requested_spec} each.")
        has_timed_out = has_autoscaler and idle_seconds > _AUTOSCALER_TIMEOUT
        if requested_count and has_timed_out and not fits and not self._has_seen_gpus:
            self.dispatcher.scheduler.fatal_error = (
                f"The autoscaler has started no node in {_AUTOSCALER_TIMEOUT} s for workers that need "
                f"{requested_spec}. Check ray status, and the cluster's node types and max_workers."
            )

    def _set_demand(self, spec: WorkerSpec, count: int) -> None:
        groups = self._demand[spec]
        while len(groups) > count:
            ray.util.remove_placement_group(groups.pop())
        while len(groups) < count:
            groups.append(ray.util.placement_group([{"CPU": 1, "GPU": spec.gpus}] * spec.process_count))

    def cancel_demand(self) -> None:
        """Remove every requested group.

        Ray can leak the resources of a group that is removed while it is being placed. So placement gets time to
        finish, and the groups that were placed go last: their removal would start the placement of the others.
        """
        groups = [group for spec in self._specs for group in self._demand[spec]]
        self._demand = {spec: [] for spec in self._specs}
        if groups:
            time.sleep(_PLACEMENT_DELAY)
        for group in sorted(groups, key=lambda group: ray.util.placement_group_table(group).get("state") != "PENDING"):
            ray.util.remove_placement_group(group)

    def _log_once(self, message: str) -> None:
        if message != self._last_message:
            logger.info(message)
            self._last_message = message
