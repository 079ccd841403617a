"""A model that fails on purpose. Its `window` setting selects the fault."""

from enum import IntEnum


class Fault(IntEnum):
    EXIT = 3
    EXCEPTION = 4
    NONE = 5
    HANG = 6
    OUT_OF_GPU_MEMORY = 7  # unless the trial has a whole GPU
    CUDA_ERROR = 8  # also fails every later trial in the same process
    EXIT_ONCE = 9


FAULTY_MODEL_SOURCE = f"""
import os, pathlib, time
import torch
from raykt.models import Model, register

@register("faulty")
class Faulty(Model):
    ranges = dict(window=[{Fault.EXIT}, {Fault.EXCEPTION}, {Fault.NONE}])

    def __init__(self, settings, profile):
        super().__init__(settings, profile)
        self.logit = torch.nn.Parameter(torch.zeros(()))
        self.evaluation_count = 0

    def forward(self, batch):
        is_last_rank = not torch.distributed.is_initialized() or torch.distributed.get_rank() == 1
        if self.profile.students > 20 and is_last_rank:  # the causality check has fewer students
            self.inject_fault(self.settings.window)
        return self.logit.expand_as(batch.correct)

    def inject_fault(self, fault):
        import ray

        if not self.training:
            self.evaluation_count += 1
        if fault == {Fault.EXIT}:
            os._exit(1)
        if fault == {Fault.EXCEPTION}:
            raise ValueError("injected fault")
        if fault == {Fault.HANG}:
            time.sleep(1000)
        if fault == {Fault.OUT_OF_GPU_MEMORY} and ray.get_runtime_context().get_assigned_resources()["GPU"] < 1:
            raise torch.OutOfMemoryError("CUDA out of memory")
        if fault == {Fault.CUDA_ERROR} or os.environ.get("CUDA_IS_BROKEN"):
            os.environ["CUDA_IS_BROKEN"] = "1"
            raise RuntimeError("CUDA error: an illegal memory access was encountered")
        if fault == {Fault.EXIT_ONCE} and self.evaluation_count > 2:
            marker = pathlib.Path(os.environ["MARKER_DIRECTORY"], "exited")
            if not marker.exists():
                marker.touch()
                os._exit(1)
"""


def write_faulty_model(directory):
    path = directory / "faulty.py"
    path.write_text(FAULTY_MODEL_SOURCE)
    return path


def make_faulty_space(*faults, **settings):
    """Return a search space with one family for each of `faults`."""
    families = [{"model": "faulty", "window": fault.value} | settings for fault in faults]
    return {"models": {f"f{index}": family for index, family in enumerate(families)}}
