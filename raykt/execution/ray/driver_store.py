"""Gives workers access to the run directory on the driver's disk, with no shared file system."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import ray
from pyarrow import fs
from ray.actor import ActorHandle
from ray.exceptions import RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from raykt.system.storage import Store

_LOCK_RETRY_INTERVAL = 0.5  # seconds


class _FileActor:
    """Runs the methods of a local `Store` on the driver's node."""

    def call_method(self, root: str, method_name: str, *arguments: object) -> object:
        return getattr(Store(fs.LocalFileSystem(), root), method_name)(*arguments)


class _LockActor:
    """A named actor serves as a lock: its name is unique, and is released when its owner dies."""


@dataclass(frozen=True)
class DriverFileStore(Store):
    """A directory on the driver's machine, accessed through an actor there.

    The actor dies with the driver, so an orphaned worker cannot write to the run.
    """

    file_actor: ActorHandle

    def _call_actor(self, method_name: str, *arguments: object) -> Any:
        try:
            return ray.get(self.file_actor.call_method.remote(self.root, method_name, *arguments))
        except RayTaskError as error:
            raise error.cause from None

    def list_names(self) -> list[str]:
        return self._call_actor("list_names")

    def read(self, name: str) -> bytes:
        return self._call_actor("read", name)

    def write(self, name: str, content: bytes) -> None:
        self._call_actor("write", name, content)

    def delete(self, name: str) -> None:
        self._call_actor("delete", name)

    @contextmanager
    def lock(self, name: str) -> Iterator[None]:
        lock_actor = _acquire_lock(f"{self.root}/{name}")
        try:
            yield
        finally:
            ray.kill(lock_actor)


def _acquire_lock(name: str) -> Any:
    """Wait until no actor is called `name`, and return a new one that is."""
    while True:
        try:
            return ray.remote(_LockActor).options(name=name, num_cpus=0, scheduling_strategy="DEFAULT").remote()
        except ValueError:  # ActorAlreadyExistsError, or a plain ValueError if two workers register the name at once
            time.sleep(_LOCK_RETRY_INTERVAL)


@contextmanager
def serve_store(store: Store) -> Iterator[DriverFileStore]:
    """Make the driver's local `store` accessible from every node inside the block."""
    strategy = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    options = {"num_cpus": 0, "max_concurrency": 8, "max_restarts": -1, "max_task_retries": 3}
    file_actor: Any = ray.remote(_FileActor).options(scheduling_strategy=strategy, **options).remote()
    try:
        yield DriverFileStore(store.filesystem, store.root, file_actor)
    finally:
        ray.kill(file_actor)
