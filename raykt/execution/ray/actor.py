"""The Tune actor that runs a sweep's trials."""

from typing import Any

from raykt.system.resources import pause_garbage_collection

with pause_garbage_collection():  # these are a worker process's first imports
    import torch
    from ray import tune

    from raykt.errors import TrainingFailed
    from raykt.execution.background import BackgroundRunner
    from raykt.execution.placement import WorkerSpec
    from raykt.execution.protocol import Runner, WorkerCommand, WorkerReport
    from raykt.execution.ray.worker_context import WorkerContext, count_slots, set_up_device
    from raykt.execution.runner import TrialRunner


class WorkerActor(tune.Trainable):
    """One Tune trial, which runs many of raykt's trials in turn and reuses its tensors or its Train group."""

    def setup(self, config: dict[str, Any], context: Any = None) -> None:
        torch.set_num_threads(1)
        self._context: WorkerContext = context
        self._command = WorkerCommand()
        self._runner: Runner | None = None

    def set_command(self, command: WorkerCommand) -> None:
        """Set the input of the next `step`, which takes no argument. Ray runs one caller's calls in order."""
        self._command = command

    def step(self) -> dict[str, Any]:
        try:
            self._runner = self._runner or _create_runner(self._context, self.config["spec"])
        except TrainingFailed as error:
            return {"report": WorkerReport(fatal_error=str(error))}
        command = self._command
        self._command = WorkerCommand()
        return {"report": self._runner.exchange(command)}

    def cleanup(self) -> None:
        if self._runner:
            self._runner.close()


def _create_runner(context: WorkerContext, spec: WorkerSpec) -> Runner:
    if spec.rank_count:
        from raykt.execution.ray.train_group import TrainGroup

        return TrainGroup(context, spec)
    device = set_up_device(spec.gpus)
    max_slots = count_slots(device, spec.gpus, spec.max_slots)
    runner = TrialRunner(context.sweep, context.shards.load_shard(0), None, device, max_slots, enforce_epoch_limit=True)
    return BackgroundRunner(runner) if max_slots > 1 else runner
