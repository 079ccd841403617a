"""Assigns the scheduler's trials to the slots of workers, and decides which trial a worker's fault is charged to."""

import logging
import math
import time
from dataclasses import dataclass, field

from raykt.errors import format_option
from raykt.execution.protocol import WorkerCommand, WorkerReport
from raykt.search.messages import EpochResult, TrialRequest
from raykt.search.scheduler import TrialScheduler

logger = logging.getLogger(__name__)

# A worker starts with few slots and gains one per finished trial, so that the sampler and the pruner have results to
# work from before many trials run. It loses half of them when it runs out of memory.
INITIAL_SLOTS = 4


@dataclass(eq=False)
class WorkerState:
    """The driver's view of one worker."""

    max_slots: int = 1
    gpus: float = 0
    slot_count: int = INITIAL_SLOTS
    is_ready: bool = False
    is_retired: bool = False  # if so, its trials move to other workers at its next report
    requests: dict[int, TrialRequest] = field(default_factory=dict)
    request_times: dict[int, float] = field(default_factory=dict)

    @property
    def capacity(self) -> int:
        return min(self.slot_count, self.max_slots)

    @property
    def has_partial_gpu(self) -> bool:
        return 0 < self.gpus < 1


class Dispatcher:
    def __init__(self, scheduler: TrialScheduler, concurrency: int | None, epoch_limit: float) -> None:
        self.scheduler = scheduler
        self.workers: list[WorkerState] = []
        self._concurrency = concurrency or math.inf
        self._epoch_limit = epoch_limit
        self._out_of_memory_trials: set[int] = set()

    def _count_assigned(self) -> int:
        return sum(len(worker.requests) for worker in self.workers)

    def count_required_slots(self) -> float:
        """Return how many trials could run now, given enough workers."""
        return min(self._count_assigned() + self.scheduler.count_remaining(), self._concurrency)

    def handle_report(self, worker: WorkerState, report: WorkerReport) -> WorkerCommand | None:
        """Return the worker's next command, or None if the worker should stop."""
        self.scheduler.fatal_error = self.scheduler.fatal_error or report.fatal_error or ""
        if report.max_slots:
            if not worker.is_ready:
                logger.debug("A worker with %g GPUs and up to %d slots is ready.", worker.gpus, report.max_slots)
            worker.is_ready = True
            worker.max_slots = min(worker.max_slots, report.max_slots)
        was_shared = len(worker.requests) > 1
        command = WorkerCommand()
        for result in report.results:
            request = worker.requests.pop(result.number)
            if self._handle_result(worker, request, result, was_shared):
                self._assign(worker, request, command)
            else:
                command.released.append(request.number)
        if worker.is_retired or any(result.needs_restart for result in report.results):
            has_cuda_error = any(result.needs_restart and result.failure for result in report.results)
            for number in worker.requests:
                self.scheduler.requeue(number, exclusive=has_cuda_error)
            worker.requests.clear()
        else:
            self._fill_slots(worker, command)
            if worker.requests or (not worker.is_ready and self.scheduler.count_remaining() > 0):
                return command
        self.workers.remove(worker)
        return None

    def _handle_result(self, worker: WorkerState, request: TrialRequest, result: EpochResult, was_shared: bool) -> bool:
        scheduler = self.scheduler
        number = request.number
        if result.graph_failure:
            scheduler.disable_graphs(request.config["model"], result.graph_failure)
        if result.needs_restart and (was_shared or not result.failure):
            # CUDA reports errors late, so in a shared worker any trial may have caused it.
            scheduler.requeue(number, exclusive=bool(result.failure))
            return False
        if result.out_of_memory and not request.exclusive and (worker.max_slots > 1 or worker.has_partial_gpu):
            exclusive = number in self._out_of_memory_trials or not was_shared
            self._out_of_memory_trials.add(number)
            worker.slot_count = max(1, (len(worker.requests) + 1) // 2)
            retry = "alone on a whole GPU" if exclusive else f"with at most {worker.slot_count} trials on its GPU"
            logger.info("Trial %d ran out of GPU memory, and is retried %s.", number, retry)
            scheduler.requeue(number, exclusive)
            return False
        if scheduler.handle_result(result):
            return True
        worker.slot_count = min(worker.slot_count + 1, worker.max_slots)
        return False

    def _fill_slots(self, worker: WorkerState, command: WorkerCommand) -> None:
        while worker.is_ready and len(worker.requests) < worker.capacity and self._count_assigned() < self._concurrency:
            if any(request.exclusive for request in worker.requests.values()):
                return
            if self.scheduler.is_next_exclusive() and (worker.requests or worker.has_partial_gpu):
                return
            request = self.scheduler.request_trial()
            if request is None:
                return
            self._assign(worker, request, command)

    def _assign(self, worker: WorkerState, request: TrialRequest, command: WorkerCommand) -> None:
        worker.requests[request.number] = request
        worker.request_times[request.number] = time.monotonic()
        command.requests.append(request)

    def handle_worker_failure(self, worker: WorkerState, cause: str) -> None:
        """Requeue or fail the trials of a worker that has died. `cause` completes "Its worker died 3 times"."""
        self.workers.remove(worker)
        was_shared = len(worker.requests) > 1
        for number in worker.requests:
            if time.monotonic() <= worker.request_times[number] + self._epoch_limit:
                self.scheduler.handle_worker_failure(number, cause, was_shared)
            elif was_shared:
                self.scheduler.requeue(number, exclusive=True)
            else:
                option = format_option("epoch_limit")
                failure = f"An epoch took over {self._epoch_limit:g} s. If that is no hang, raise {option}."
                self.scheduler.handle_result(EpochResult(number, failure=failure))
