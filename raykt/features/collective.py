"""Collective operations across the workers that hold the shards of one log."""

import numpy as np


class Collective:
    """The single-worker implementation, and the base class of distributed ones.

    Statistics are computed per shard and merged through these methods, so the same code runs on any number of workers.
    Every worker must call the same methods in the same order.
    """

    rank = 0
    world_size = 1

    def gather_objects[T](self, value: T) -> list[T]:
        """Return every worker's `value`, ordered by rank."""
        return [value]

    def reduce_sum(self, counts: np.ndarray) -> np.ndarray:
        """Return the elementwise sum of every worker's `counts`."""
        return np.sum(self.gather_objects(counts), axis=0)

    def gather_concatenated(self, values: np.ndarray) -> np.ndarray:
        """Return every worker's `values`, concatenated in rank order."""
        return np.concatenate(self.gather_objects(values))
