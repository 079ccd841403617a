"""Sweeps that are resumed, warm-started or retried."""

import pytest

import raykt
from raykt.execution.in_process import InProcessExecutor
from raykt.search.messages import EpochResult
from tests.logs import make_log
from tests.search.sweeps import IN_PROCESS, QUICK_SPACE, create_run, create_scripted_runner

LOG = make_log()
ARGUMENTS = {"data": LOG, "space": QUICK_SPACE, "resume_if_exists": True, "executor": IN_PROCESS}


def test_resume_if_exists_extends_same_sweep(tmp_path):
    first = raykt.sweep(out=tmp_path, trials=2, **ARGUMENTS)
    second = raykt.sweep(out=tmp_path, trials=3, **ARGUMENTS)
    assert second["trials"][:2] == first["trials"]
    assert len(second["trials"]) == 3


@pytest.mark.parametrize(
    ("changed_arguments", "expected_difference"),
    [
        ({"data": make_log(students=70)}, r"the data \(in training: answers was"),
        ({"data": LOG.assign(correct=1 - LOG["correct"])}, r"the data \(other answers"),
        ({"settings": {"epochs": 4}}, "best_lr.epochs was 5 and is 4"),
        ({"seed": 1}, "seed was 0 and is 1"),
    ],
)
def test_resume_if_exists_rejects_different_sweep(tmp_path, changed_arguments, expected_difference):
    create_run(tmp_path, trials=1)
    with pytest.raises(raykt.UserError, match=f"(?s){expected_difference}.*warm_start="):
        raykt.sweep(out=tmp_path, **ARGUMENTS | changed_arguments)


def test_warm_start_searches_near_previous_best(tmp_path):
    def run_sweep(name, log, best_auc, **options):
        runner = create_scripted_runner(lambda config, _: best_auc - abs(config["m"] - 8) / 100, epochs=1)
        space = {"models": {"eakt": {"m": {"low": 0, "high": 10}}}}
        return raykt.sweep(log, tmp_path / name, space=space, executor=InProcessExecutor(runner), **options)

    def sum_distances(status):
        return sum(abs(trial["params"]["m"] - 8) for trial in status["trials"])

    source = run_sweep("source", LOG, 0.8, trials=20)
    cold = run_sweep("cold", make_log(seed=1), 0.7, trials=6)
    warm = run_sweep("warm", make_log(seed=1), 0.7, trials=6, warm_start=tmp_path / "source")
    assert warm["trials"][0]["params"]["m"] == source["best"]["params"]["m"]
    assert sum_distances(warm) < sum_distances(cold) / 2


def test_retry_failed_replaces_each_trial_once(tmp_path):
    class FailingRunner(create_scripted_runner(lambda config, _: 0.5 + config["lr"], epochs=1)):
        def step(self, request):
            if request.number in (1, 2):
                return EpochResult(request.number, failure="a library is missing")
            return super().step(request)

    executor = InProcessExecutor(FailingRunner)
    before = raykt.sweep(LOG, tmp_path, space=QUICK_SPACE, trials=4, executor=executor)
    assert raykt.resume(tmp_path, executor=executor)["trials"] == before["trials"]
    for _ in range(2):
        after = raykt.resume(tmp_path, retry_failed=True, executor=executor)
        assert [trial["retry_of"] for trial in after["trials"]] == [None] * 4 + [1, 2]
    assert after["counts"] == {"complete": 4, "pruned": 0, "failed": 0, "running": 0}
    assert after["trials"][4]["params"] == before["trials"][1]["params"]
