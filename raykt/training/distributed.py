"""Collective operations over `torch.distributed`."""

from typing import cast

import torch.distributed as dist

from raykt.features.collective import Collective


class TorchCollective(Collective):
    """The workers of the default process group."""

    def __init__(self) -> None:
        self.rank = dist.get_rank()
        self.world_size = dist.get_world_size()

    def gather_objects[T](self, value: T) -> list[T]:
        values: list[T | None] = [None] * self.world_size
        dist.all_gather_object(values, value)
        return cast(list[T], values)
