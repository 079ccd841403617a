"""The interfaces between a sweep's driver, its executor and its workers."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from raykt.search.messages import EpochResult, TrialRequest

if TYPE_CHECKING:  # Ray's queues import this module, and must not load torch
    from raykt.data.sequences import Sequences
    from raykt.features.profile import Profile
    from raykt.models.base import Model
    from raykt.search.scheduler import TrialScheduler
    from raykt.system.storage import Store


@dataclass(frozen=True)
class SweepContext:
    """What all trials of a sweep share."""

    profiles: "dict[int, Profile]"  # by validation fold
    models: "dict[str, type[Model]]"
    store: "Store"  # of the trials' files
    attempt: int
    split: str
    objectives: tuple[str, ...]
    epoch_limit: float  # seconds, after which a Ray worker ends its own process


@dataclass(frozen=True)
class WorkerCommand:
    requests: list[TrialRequest] = field(default_factory=list)  # each asks for one more epoch
    released: list[int] = field(default_factory=list)  # the trials that will get no further request


@dataclass(frozen=True)
class WorkerReport:
    results: list[EpochResult] = field(default_factory=list)
    max_slots: int = 1  # how many trials the worker can hold; 0 while it is starting
    fatal_error: str | None = None  # why it can run none


class Runner(Protocol):
    """What a worker runs its trials with."""

    def exchange(self, command: WorkerCommand) -> WorkerReport:
        """Apply `command`, and return the epochs that have finished since the last call. It may wait for some.

        Each request gets exactly one result, in this call or in a later one. A trial's own errors are results too.
        """

    def close(self) -> None:
        """Stop all trials."""


class Executor(Protocol):
    """Provides the workers of a sweep."""

    def validate(self) -> None:
        """Check that trials can run, before a run directory is created.

        Raises:
            UserError: If they never can.
        """

    def run(
        self,
        scheduler: "TrialScheduler",
        sequences: "Sequences",
        run_store: "Store",
        create_context: "Callable[[Store], SweepContext]",
        should_stop: Callable[[], bool],
    ) -> None:
        """Run the scheduler's requests and hand it their results, until none is left.

        Args:
            scheduler: The source of requests.
            sequences: The log, with roles. Workers must get no test answer.
            run_store: The run directory on this machine.
            create_context: Takes the run directory as the workers reach it.
            should_stop: Must be called several times a second. Once it returns True, the workers are abandoned.
        """
