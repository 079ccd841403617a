import numpy as np
import pandas as pd
import pytest

import raykt


def test_simulated_answers_follow_true_states():
    simulation = raykt.simulate(students=2000)
    assert (len(simulation.log), simulation.q_matrix.shape) == (2000 * 50, (30, 11))
    assert 0.6 < simulation.log["correct"].mean() < 0.8
    by_step = simulation.log.groupby("order")["correct"].mean()
    assert by_step.iloc[-5:].mean() > by_step.iloc[:5].mean() + 0.1
    required = simulation.q_matrix.set_index("item").loc[simulation.log["item"]].to_numpy()
    length = np.linalg.norm(required, axis=1)
    probability = 1 / (1 + np.exp(length - (simulation.states.filter(like="kc") * required).sum(axis=1) / length))
    np.testing.assert_allclose(simulation.states["p_correct"], probability, atol=1e-5)
    assert simulation.log["correct"][probability < 0.5].mean() == pytest.approx(
        probability[probability < 0.5].mean(), abs=0.01
    )


def test_simulation_is_seeded_and_trainable(tmp_path):
    simulation = raykt.simulate(tmp_path, students=30, seed=1)
    assert simulation.log.equals(raykt.simulate(students=30, seed=1).log)
    assert not simulation.log.equals(raykt.simulate(students=30, seed=2).log)
    assert pd.read_parquet(tmp_path / "states.parquet").equals(simulation.states)
    assert raykt.inspect(tmp_path)["warnings"] == []
    settings = {"q_matrix": str(tmp_path / "q_matrix.csv"), "epochs": 1}
    assert raykt.train(tmp_path / "log.csv", model="eakt", settings=settings).config["kc_count"] == 10
