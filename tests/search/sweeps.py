"""Helpers that run sweeps in the test process, without Ray."""

import time

from raykt.data.splits import DEFAULT_VALIDATION_FOLD
from raykt.execution.driver import ExecutionOptions
from raykt.execution.in_process import InProcessExecutor
from raykt.execution.protocol import SweepContext, WorkerCommand, WorkerReport
from raykt.execution.runner import TrialRunner
from raykt.runs.directory import RunDirectory
from raykt.runs.journal import Budget
from raykt.search.messages import EpochResult
from raykt.search.scheduler import TrialScheduler
from raykt.search.space import Space
from raykt.search.sweep import SweepSpec, validate_space
from raykt.search.trial_sources import SearchTrialSource
from raykt.training.dataset_files import load_dataset
from tests.logs import get_doc_example, make_log, prepare_dataset

EXAMPLE_MODEL_SOURCE = get_doc_example("own-model.md", "python")
QUICK_SPACE = {
    "models": {"best_lr": {"lr": {"low": 1e-4, "high": 0.1, "log": True}, "epochs": 5, "batch_size": 512}},
}
IN_PROCESS = InProcessExecutor()


def create_run(directory, space=QUICK_SPACE, data=None, **budget):
    """Create a run with no trials, and return its path."""
    dataset = prepare_dataset(make_log() if data is None else data)
    space, _ = Space.load(space).filter_families(dataset.profile)
    validate_space(space, dataset)
    return SweepSpec(dataset, space).create_run(directory, Budget(**budget), {}).path


class SteppedRunner:
    """Runs one request at a time through `step`, which a test overrides to inject results or faults."""

    def __init__(self, context, sequences, max_slots):
        self._runner = TrialRunner(context, sequences)
        self._max_slots = max_slots

    def exchange(self, command):
        self._runner.apply(WorkerCommand(released=command.released))
        return WorkerReport([self.step(request) for request in command.requests], self._max_slots)

    def step(self, request):
        return self._runner.exchange(WorkerCommand([request])).results[0]

    def close(self):
        self._runner.close()


def create_scheduler(directory):
    run = RunDirectory(directory)
    journal = run.open_journal(repair=True)
    profile = load_dataset(run.path, run.manifest).profile
    trial_source = SearchTrialSource(journal, Space.parse(run.manifest["space"]), profile, seed=0)
    return TrialScheduler(journal, trial_source, time.monotonic())


def run_in_process(directory, create_runner=TrialRunner, max_slots=1):
    """Run the remaining trials of a run from `create_run`, and return the scheduler."""
    run = RunDirectory(directory)
    dataset = load_dataset(run.path, run.manifest)
    scheduler = create_scheduler(directory)
    profiles = {DEFAULT_VALIDATION_FOLD: dataset.profile}
    models = scheduler.trial_source.space.get_model_classes()
    context = SweepContext(profiles, models, run.store, scheduler.journal.start_attempt(), "students", ("auc",), 60)
    scheduler.remove_stale_files()
    executor = InProcessExecutor(create_runner, max_slots)
    executor.run(scheduler, dataset.sequences, run.store, lambda _: context, scheduler.should_stop)
    scheduler.close()
    return scheduler


def use_in_process_executor(monkeypatch, create_runner=TrialRunner):
    """Replace the default executor, for CLI commands and other calls that cannot pass `executor=`."""
    monkeypatch.setattr(ExecutionOptions, "get_executor", lambda _: InProcessExecutor(create_runner))


def create_scripted_runner(score, epochs=6):
    """Return a runner class that trains nothing, and reports `score(config, epoch)` as the AUC."""

    class ScriptedRunner(SteppedRunner):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            self.curves = {}

        def step(self, request):
            curve = self.curves.setdefault(request.number, [])
            curve.append({"auc": score(request.config, len(curve) + 1), "seconds": 0.0})
            return EpochResult(request.number, list(curve), done=len(curve) == epochs)

    return ScriptedRunner


def summarize_trials(status):
    """Return the fields of each trial that are the same in every execution of a sweep."""
    return [{key: trial[key] for key in ("state", "value", "params", "epochs")} for trial in status["trials"]]
