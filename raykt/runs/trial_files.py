"""The files of one trial: its checkpoints while it runs, and afterwards its weights if they are retained."""

import re
from collections.abc import Container, Iterator
from contextlib import suppress
from typing import NamedTuple

from raykt.system.storage import Store

WEIGHTS = "weights.safetensors"
_CHECKPOINT_PATTERN = re.compile(r"attempt(\d+)-epoch(\d+)\.safetensors")


class _Checkpoint(NamedTuple):
    attempt: int
    epoch: int
    name: str


class TrialFiles:
    """The directory of trial `number` in `run_store`.

    Checkpoint names include the driver's attempt number, so a worker that outlives its driver overwrites nothing.
    """

    def __init__(self, run_store: Store, number: int) -> None:
        self.store = run_store / "trials" / str(number)

    def _list_checkpoints(self) -> list[_Checkpoint]:
        """Return the checkpoints, newest first."""
        matches = filter(None, map(_CHECKPOINT_PATTERN.fullmatch, self.store.list_names()))
        return sorted((_Checkpoint(int(match[1]), int(match[2]), match[0]) for match in matches), reverse=True)

    def save_checkpoint(self, attempt: int, epoch: int, content: bytes) -> None:
        """Write a checkpoint, and delete the older ones except the latest, in case a crash corrupts this one."""
        self.store.write(f"attempt{attempt}-epoch{epoch}.safetensors", content)
        older = [other for other in self._list_checkpoints() if other.attempt <= attempt and other.epoch < epoch]
        for checkpoint in older[1:]:
            self.store.delete(checkpoint.name)

    def iter_checkpoints(self, epochs: Container[int] | None = None) -> Iterator[bytes]:
        """Yield the checkpoints, newest first; with `epochs`, only those of these epochs."""
        for checkpoint in self._list_checkpoints():
            if epochs is None or checkpoint.epoch in epochs:
                with suppress(FileNotFoundError):
                    yield self.store.read(checkpoint.name)

    def copy_checkpoints(self, destination: "TrialFiles") -> None:
        for checkpoint in self._list_checkpoints():
            destination.store.write(checkpoint.name, self.store.read(checkpoint.name))

    def read_weights(self) -> bytes | None:
        """Return the weights of the trial's best epoch, or None if they were not retained."""
        try:
            return self.store.read(WEIGHTS)
        except FileNotFoundError:
            return None

    def clear(self, keep_weights: bool) -> None:
        """Delete the trial's files, except its weights if `keep_weights`."""
        names = self.store.list_names()
        if not (keep_weights and WEIGHTS in names):
            self.store.delete_all()
            return
        for name in names:
            if name != WEIGHTS:
                self.store.delete(name)
