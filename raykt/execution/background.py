"""A runner on a thread of its own, so that the GPU has work while the driver reads a report."""

import queue
import threading
import time
from concurrent.futures import Future
from contextlib import suppress

import torch

from raykt.execution.protocol import WorkerCommand, WorkerReport
from raykt.execution.runner import TrialRunner
from raykt.search.messages import EpochResult

_REPORT_INTERVAL = 0.01  # seconds during which further results join the first, since a report costs the driver time
_IDLE_TIMEOUT = 0.25  # seconds after which an empty report lets the driver fill free slots


class BackgroundRunner:
    def __init__(self, runner: TrialRunner) -> None:
        self._runner = runner
        self._commands: queue.SimpleQueue[WorkerCommand | None] = queue.SimpleQueue()
        self._results: queue.SimpleQueue[EpochResult] = queue.SimpleQueue()
        self._pending_count = 0  # of requests with no result yet
        self._outcome: Future[None] = Future()
        threading.Thread(target=self._run, name="raykt-runner", daemon=True).start()

    def exchange(self, command: WorkerCommand) -> WorkerReport:
        self._commands.put(command)
        self._pending_count += len(command.requests)
        results: list[EpochResult] = []
        deadline = time.monotonic() + _IDLE_TIMEOUT
        with suppress(queue.Empty):
            while self._pending_count:
                results.append(self._results.get(timeout=max(deadline - time.monotonic(), 0)))
                self._pending_count -= 1
                deadline = min(deadline, time.monotonic() + _REPORT_INTERVAL)
        if self._outcome.done():
            self._outcome.result()  # raises what ended the thread
        return WorkerReport(results, self._runner.max_slots)

    def close(self) -> None:
        self._commands.put(None)
        self._outcome.exception()

    def _run(self) -> None:
        torch.set_num_threads(1)
        try:
            while self._apply_commands():
                for result in self._runner.advance():
                    self._results.put(result)
            self._runner.close()
        except BaseException as error:
            self._outcome.set_exception(error)
        else:
            self._outcome.set_result(None)

    def _apply_commands(self) -> bool:
        """Wait until the runner has work, and return False if it should stop instead."""
        while not (self._commands.empty() and self._runner.is_busy):
            command = self._commands.get()
            if command is None:
                return False
            self._runner.apply(command)
        return True
