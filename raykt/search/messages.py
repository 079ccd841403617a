"""The messages between the scheduler and its workers. Ray's queue actors import this, so it has no heavy imports."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class TrialRequest:
    """A request for the next epoch of a trial."""

    number: int
    config: dict[str, Any]
    fold: int  # the validation fold
    exclusive: bool = False  # whether it must share neither its worker nor its GPU
    use_graphs: bool = True


@dataclass(frozen=True)
class EpochResult:
    """The state of a trial after an epoch, or after its checkpoint was restored."""

    number: int
    curve: list[dict[str, float]] = field(default_factory=list)  # all of the trial's epochs so far
    done: bool = False
    scores: dict[str, float] = field(default_factory=dict)  # when done: the objectives other than AUC
    note: str | None = None  # a message for the user
    failure: str | None = None  # why the trial cannot continue
    fatal_error: str | None = None  # why no trial can continue until the user has fixed something
    graph_failure: str | None = None  # why its model cannot run as CUDA graphs
    out_of_memory: bool = False  # on the GPU
    needs_restart: bool = False  # the process can run no other trial, as after a CUDA error
    ranks_desynchronized: bool = False  # the other ranks of a Train group may be waiting for this one
