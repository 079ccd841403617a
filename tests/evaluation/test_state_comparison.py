import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import raykt
from raykt.evaluation.state_comparison import (
    StateAlignment,
    compute_q_matrix_recovery,
    compute_state_metrics,
    match_columns,
)
from raykt.evaluation.state_distances import compute_word_movers_distance, compute_word_rotators_similarity
from tests.search.sweeps import use_in_process_executor


@pytest.fixture
def small_simulation(tmp_path):
    directory = tmp_path / "simulation"
    raykt.simulate(directory, students=80, items=6, kc_count=2, steps=12)
    return directory


@pytest.mark.parametrize(
    ("first", "second", "expected_wmd", "expected_wrs"),
    [
        ([[3, 4]], [[6, 8]], 5, 1),
        ([[1, 0]], [[0, 1]], 2**0.5, 0),
        ([[1, 0], [0, 1]], [[0, 1], [1, 0]], 0, 1),  # the order of steps is ignored
        ([[3, 0], [0, 1]], [[1, 0], [0, 3]], 2, 0.5),  # masses 3/4 and 1/4: half of the mass rotates by 90°
        ([[4, 0], [0, 4]], [[1, 0]], (3 + 17**0.5) / 2, 0.5),
        ([[1, 0], [2, 0], [9, 0]], [[1, 0], [9, 0]], (1 + 7) / 6, 1),  # the middle state is divided equally
    ],
)
def test_distances_match_known_values(first, second, expected_wmd, expected_wrs):
    first = np.array(first, float)
    second = np.array(second, float)
    for pair in ((first, second), (second, first)):
        assert compute_word_movers_distance(*pair) == pytest.approx(expected_wmd)
        assert compute_word_rotators_similarity(*pair) == pytest.approx(expected_wrs)


@given(st.integers(0, 999), st.integers(0, 3))
def test_alignment_inverts_permutation_offset_and_scale(seed, noise_column_count):
    rng = np.random.default_rng(seed)
    true = rng.random((200, 4))
    columns = np.hstack([true * rng.uniform(0.1, 9, 4) - 5, rng.random((200, noise_column_count))])
    learned = rng.permutation(columns, axis=1)
    np.testing.assert_allclose(StateAlignment.fit(learned, true)(learned), true, atol=1e-9)


def test_match_columns_reuses_columns_only_when_necessary():
    rng = np.random.default_rng(0)
    true = rng.random((500, 1)) + 0.1 * rng.random((500, 3))
    columns, _ = match_columns(np.c_[true[:, 0], rng.random((500, 2))], true)
    assert sorted(columns) == [0, 1, 2]
    columns, _ = match_columns(true[:, :1], true)
    assert columns.tolist() == [0, 0, 0]


def test_alignment_never_has_negative_slope():
    rng = np.random.default_rng(0)
    true = rng.random((500, 1)) + 0.1 * rng.random((500, 3))
    assert StateAlignment.fit(-true, true).slope.tolist() == [0, 0, 0]


def test_only_correlation_detects_reversed_steps():
    true = np.random.default_rng(0).random((400, 10, 2))
    step = np.tile(np.arange(10), 400)
    actual = compute_state_metrics(true[:, ::-1].reshape(-1, 2), true.reshape(-1, 2), step)
    assert actual["wmd_total"] == pytest.approx(0)
    assert actual["wrs_total"] == pytest.approx(400)
    assert max(map(abs, [actual["correlation"], *actual["correlation_by_step"]])) < 0.1


def test_q_matrix_recovery_ignores_column_order_and_scale():
    true = raykt.simulate(students=1).q_matrix.to_numpy()[:, 1:]
    actual = compute_q_matrix_recovery(3 * true[:, ::-1], true)
    assert actual["correlation"] == pytest.approx(1)
    assert 0.1 < actual["random"] < 0.5


@pytest.mark.slow
def test_interpret_ranks_eakt_above_dkt_and_constant(tmp_path, cli):
    simulation = tmp_path / "simulation"
    raykt.simulate(simulation, students=1200, items=12, kc_count=3, steps=30)

    def interpret_model(name):
        raykt.train(simulation, tmp_path / name, model=name, settings={"epochs": 6}, progress=False)
        return cli("interpret", tmp_path / name, simulation, "--json").json()

    eakt, dkt, majority = map(interpret_model, ("eakt", "dkt", "majority"))
    constant = eakt["constant_baseline"]
    assert eakt["wmd_mean"] < dkt["wmd_mean"] < constant["wmd_mean"]
    assert eakt["wrs_mean"] > dkt["wrs_mean"] > constant["wrs_mean"]
    assert eakt["wmd_total"] == pytest.approx(eakt["wmd_mean"] * eakt["students"])
    assert eakt["correlation_by_step"][0] == 0 < eakt["correlation_by_step"][5] < eakt["correlation_by_step"][-1]
    assert eakt["q_matrix"]["correlation"] > eakt["q_matrix"]["random"]
    assert majority["wmd_mean"] == pytest.approx(constant["wmd_mean"], abs=1e-4)
    assert "constant" in cli("interpret", tmp_path / "dkt", simulation, "--students", 20).out


def test_state_objective_requires_true_states(answers, tmp_path):
    with pytest.raises(raykt.UserError, match="has no true states"):
        raykt.sweep(answers, tmp_path / "run", objective="wrs")


def test_interpret_rejects_states_of_another_log(small_simulation):
    log_path = small_simulation / "log.csv"
    pd.read_csv(log_path)[::-1].to_csv(log_path, index=False)
    model = raykt.train(small_simulation, model="majority", progress=False)
    with pytest.raises(raykt.UserError, match="does not have a state for each row"):
        raykt.interpret(model, small_simulation)


@pytest.mark.slow
def test_pareto_sweep_resumes_exports_and_reports(small_simulation, tmp_path, cli, monkeypatch):
    use_in_process_executor(monkeypatch)
    run = tmp_path / "run"
    space = ["--space", "eakt", "--set", "epochs=2", "--set", "width=8"]
    assert cli("sweep", small_simulation, *space, "--objective", "auc,wmd", "--trials", 5, "--out", run).code == 0
    status = raykt.resume(run, trials=12, progress=False)
    values = {trial["number"]: trial["values"] for trial in status["trials"]}
    expected_front = {
        number
        for number, point in values.items()
        if not any(other["auc"] > point["auc"] and other["wmd"] < point["wmd"] for other in values.values())
    }
    assert set(status["pareto"]) == expected_front
    assert status["counts"]["complete"] == 12
    assert "Pareto front" in cli("status", run).out
    assert not raykt.export(run, trial=status["pareto"][-1]).metrics["retrained"]
    assert "Pareto front" in raykt.report(run, tmp_path / "report.html").read_text()


def test_distance_objective_is_minimized(small_simulation, tmp_path, monkeypatch):
    use_in_process_executor(monkeypatch)
    status = raykt.sweep(
        small_simulation, tmp_path / "run", space="majority,dkt", objective="wmd", trials=3, settings={"epochs": 2}
    )
    assert status["best"]["value"] == min(trial["value"] for trial in status["trials"]) < status["trials"][0]["value"]
    assert status.leaderboard()["number"].iloc[0] == status["best"]["number"]
