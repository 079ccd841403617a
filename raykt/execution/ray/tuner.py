"""Runs the workers with Ray Tune, whose searcher, scheduler and stopper delegate to the pool and the dispatcher."""

import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.exceptions import RayActorError
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from raykt.errors import truncate_text
from raykt.execution.dispatcher import WorkerState
from raykt.execution.placement import WorkerSpec
from raykt.execution.ray import internals
from raykt.execution.ray.actor import WorkerActor
from raykt.execution.ray.pool import WorkerPool
from raykt.execution.ray.runtime import override_environment
from raykt.execution.ray.worker_context import LEADER_CORES, WorkerContext
from raykt.models import registry

_WAIT_INTERVAL = 0.1  # seconds
_TUNE_ENVIRONMENT = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # the journal is the record
    "TUNE_GLOBAL_CHECKPOINT_S": "1e9",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_FORCE_TRIAL_CLEANUP_S": "3",
    "TUNE_MAX_PENDING_TRIALS_PG": "10000",  # the pool limits the workers
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "RAY_AIR_NEW_OUTPUT": "0",  # the new output format prints a banner even at verbose=0
}


class _AbortTune(BaseException):
    """Exits Tune immediately. Its own shutdown waits for every running epoch."""


@dataclass
class _TuneState:
    pool: WorkerPool
    should_stop: Callable[[], bool]
    is_embedded: bool
    workers: dict[str, WorkerState] = field(default_factory=dict)  # by the id of Tune's trial

    def is_finished(self) -> bool:
        return self.should_stop() or self.pool.dispatcher.count_required_slots() <= 0


class _TuneAdapter:
    def __init__(self, state: _TuneState) -> None:
        super().__init__()
        self.state = state

    def __getstate__(self) -> dict[str, Any]:
        """Return no state. Tune pickles its adapters into its storage path, but they are never restored."""
        return {}


class _Searcher(_TuneAdapter, Searcher):
    def suggest(self, trial_id: str) -> Any:  # a config, None for none yet, or FINISHED
        state = self.state
        while not state.is_finished():
            new_worker = state.pool.add_worker()
            if new_worker:
                worker, spec = new_worker
                state.workers[trial_id] = worker
                return {"spec": spec}
            if state.workers:
                return None
            time.sleep(_WAIT_INTERVAL)  # with no trial, Tune would wait for one without calling its stopper
        return Searcher.FINISHED

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        pass


class _Scheduler(_TuneAdapter, FIFOScheduler):
    def on_trial_result(self, tune_controller: object, trial: Trial, result: dict[str, Any]) -> str:
        command = self.state.pool.dispatcher.handle_report(self.state.workers[trial.trial_id], result["report"])
        if command is None:
            del self.state.workers[trial.trial_id]
            return self.STOP
        internals.get_trial_actor(trial).set_command.remote(command)
        return self.CONTINUE


class _FailureCallback(_TuneAdapter, tune.Callback):
    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **info: object) -> None:
        worker = self.state.workers.pop(trial.trial_id, None)
        if worker is None or self.state.should_stop():  # a signal may also have killed the workers of the user's Ray
            return
        self.state.pool.handle_worker_failure(worker, _format_failure_cause(trial))


def _format_failure_cause(trial: Trial) -> str:
    """Return the end of a sentence about a failed worker: the exception that it raised, if it raised one."""
    # Tune passes no exception to callbacks. `Trial.get_pickled_error` reads a copy that is not yet synchronized.
    if trial.pickled_error_file:
        error = ray.cloudpickle.loads(Path(trial.pickled_error_file).read_bytes())
        if isinstance(error, RayActorError) and not error.actor_init_failed:
            return ", possibly out of memory."
    last_line = Path(trial.error_file).read_text(errors="replace").strip().splitlines()[-1]
    return f": {truncate_text(last_line, 300)}"


class _Stopper(_TuneAdapter, tune.Stopper):
    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        is_finished = self.state.is_finished()
        if is_finished and self.state.is_embedded and self.state.workers:  # they are killed with Ray
            raise _AbortTune
        return is_finished


def _get_resources(spec: WorkerSpec) -> tune.PlacementGroupFactory:
    return tune.PlacementGroupFactory([{"CPU": LEADER_CORES} if spec.rank_count else {"CPU": 1, "GPU": spec.gpus}])


def run_workers(pool: WorkerPool, context: WorkerContext, storage_path: str, should_stop: Callable[[], bool]) -> None:
    """Run workers until the budget is spent.

    The Tuner is always a new one, since `Tuner.restore` loses and repeats trials.
    """
    for model in context.sweep.models.values():
        if not registry.is_built_in(model) and registry.get_model_source(model).file:  # workers cannot import it
            ray.cloudpickle.register_pickle_by_value(sys.modules[model.__module__])
    state = _TuneState(pool, should_stop, is_embedded=context.shared_directory is not None)
    trainable = tune.with_parameters(WorkerActor, context=context)
    with (
        override_environment(_TUNE_ENVIRONMENT),
        internals.patch_memory_monitor_error(),
        internals.disable_usage_tags(),
        suppress(_AbortTune),
    ):
        tune.Tuner(
            tune.with_resources(trainable, lambda config: _get_resources(config["spec"])),
            tune_config=tune.TuneConfig(
                search_alg=_Searcher(state),
                scheduler=_Scheduler(state),
                metric="auc",
                mode="max",
                num_samples=-1,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                storage_path=storage_path,
                stop=_Stopper(state),
                callbacks=[_FailureCallback(state)],
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                verbose=0,
                progress_reporter=tune.CLIReporter(),  # the notebook reporter clears the cell, even at verbose=0
            ),
        ).fit()
