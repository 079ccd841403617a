"""An executor without Ray, for tests and benchmarks."""

from collections.abc import Callable
from dataclasses import dataclass

from raykt.data.sequences import Sequences
from raykt.data.splits import VALID, drop_later_splits
from raykt.execution.dispatcher import Dispatcher, WorkerState
from raykt.execution.protocol import Runner, SweepContext, WorkerCommand
from raykt.execution.runner import TrialRunner
from raykt.search.scheduler import TrialScheduler
from raykt.system.storage import Store


@dataclass(frozen=True)
class InProcessExecutor:
    """Runs one worker at a time in the driver's process, and replaces it when it must restart."""

    create_runner: Callable[..., Runner] = TrialRunner  # takes the context, the sequences and `max_slots=`
    max_slots: int = 1

    def validate(self) -> None:
        pass

    def run(
        self,
        scheduler: TrialScheduler,
        sequences: Sequences,
        run_store: Store,
        create_context: Callable[[Store], SweepContext],
        should_stop: Callable[[], bool],
    ) -> None:
        context = create_context(run_store)
        dispatcher = Dispatcher(scheduler, None, context.epoch_limit)
        while dispatcher.count_required_slots() > 0 and not should_stop():
            worker = WorkerState(self.max_slots)
            dispatcher.workers.append(worker)
            runner = self.create_runner(context, drop_later_splits(sequences, VALID), max_slots=self.max_slots)
            command: WorkerCommand | None = WorkerCommand()
            while command and not should_stop():
                command = dispatcher.handle_report(worker, runner.exchange(command))
            runner.close()
