"""Where trials run, and how many at a time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from raykt.errors import UserError, format_option, validate_integer

MAX_SLOTS = 16  # trials on the streams of one GPU


class Node(NamedTuple):
    cores: float
    gpus: float


@dataclass(frozen=True)
class WorkerSpec:
    """The resources of one worker: a Tune actor or, with `rank_count`, a Ray Train group. A process has one core."""

    gpus: float = 0  # of each process
    max_slots: int = 1
    rank_count: int | None = None

    @property
    def process_count(self) -> int:
        return self.rank_count or 1

    def count_fitting(self, nodes: Sequence[Node]) -> int:
        """Return how many such workers fit on `nodes`. A process needs its core and its GPU on one node."""
        if not self.gpus:
            return sum(int(node.cores) for node in nodes) // self.process_count
        return sum(min(int(node.cores), int(node.gpus) * int(1 / self.gpus)) for node in nodes) // self.process_count

    def __str__(self) -> str:
        cores = "1 core" if self.process_count == 1 else f"{self.process_count} cores"
        gpus = self.gpus * self.process_count
        if not gpus:
            return cores
        return f"{cores} and {gpus:g} GPUs" if gpus > 1 else f"{cores} and {gpus:g} GPU"


@dataclass(frozen=True)
class Placement:
    workers_per_trial: int | None = None  # None: a Tune actor; a number: a Ray Train group
    gpus_per_trial: float | None = None  # None: GPUs where there are any, with as many trials as suit them
    concurrency: int | None = None  # None: as many as fit

    def __post_init__(self) -> None:
        for name, value in (("workers_per_trial", self.workers_per_trial), ("concurrency", self.concurrency)):
            if value is not None:
                validate_integer(format_option(name), value, maximum=10_000)
        gpus = self.gpus_per_trial or 0
        worker_count = self.workers_per_trial or 1
        option = format_option("gpus_per_trial")
        if worker_count == 1 and not 0 <= gpus <= 1:
            raise UserError(f"{option} must be from 0 to 1, got {gpus:g}.")
        if worker_count > 1 and gpus not in (0, worker_count):
            raise UserError(
                f"{option} must be 0 or equal {format_option('workers_per_trial')} ({worker_count}), got {gpus:g}."
            )

    def get_worker_specs(self) -> list[WorkerSpec]:
        """Return the kinds of worker that may run the trials, the preferred one first."""
        cpu_spec = WorkerSpec(rank_count=self.workers_per_trial)
        if self.gpus_per_trial == 0:
            return [cpu_spec]
        fraction = (self.gpus_per_trial or 0) / cpu_spec.process_count
        if self.workers_per_trial:
            gpu_spec = WorkerSpec(fraction or 1, rank_count=self.workers_per_trial)
        else:
            trials_per_gpu = math.floor(1 / fraction) if fraction else math.inf
            concurrency = self.concurrency or math.inf
            gpus = fraction * concurrency if fraction and concurrency < trials_per_gpu else 1
            gpu_spec = WorkerSpec(gpus, int(min(trials_per_gpu, concurrency, MAX_SLOTS)))
        return [gpu_spec] if self.gpus_per_trial else [gpu_spec, cpu_spec]

    def fits(self, nodes: Sequence[Node]) -> bool:
        return any(spec.count_fitting(nodes) for spec in self.get_worker_specs())

    def format_shortage(self, nodes: Sequence[Node]) -> str:
        """Return the cause and the fix, for `nodes` on which no worker fits."""
        spec = self.get_worker_specs()[-1]
        cores = sum(node.cores for node in nodes)
        gpus = sum(node.gpus for node in nodes if node.cores)
        shortage = f"A trial needs {spec}, but there are at most {cores:g} cores and {gpus:g} GPUs."
        if not cores:
            return f"{shortage}\nAdd worker nodes."
        option = format_option("gpus_per_trial" if cores >= spec.process_count else "workers_per_trial")
        return f"{shortage}\nLower {option}, or add nodes."
