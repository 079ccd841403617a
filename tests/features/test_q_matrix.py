"""The sources of EAKT's initial Q-matrix."""

import numpy as np
import pandas as pd
import pytest
import torch

import raykt
from raykt.features import q_matrix
from raykt.features.collective import Collective
from raykt.features.training_set import TrainingSet
from tests.logs import make_log, make_trainer

LOG = make_log()


def build_q_matrix(log=LOG, **settings):
    trainer = make_trainer(log, "eakt", train_q=False, **settings)
    names = trainer.data.vocabulary.get_names(trainer.settings.by)
    return pd.DataFrame(trainer.model.q_matrix(), ["unknown", *names])


def test_retry_matrix_follows_attempt_counts():
    log = pd.DataFrame({"student": np.repeat(range(5), 7), "skill": list("abbcccc") * 5, "correct": [0, 1] * 17 + [0]})
    training = TrainingSet(make_trainer(log, "majority").data.training, Collective(), None)
    assert q_matrix.build_retry_matrix(training, "skill").toarray().tolist() == [[0, 0, 0.5, 0.75]] * 3


def test_nmf_groups_questions_retried_together():
    rows = [(student, skill) for student in range(40) for skill in ("ab", "cd")[student % 2] * (2 + student % 3)]
    log = pd.DataFrame(rows + [(student, "once") for student in range(40)], columns=["student", "skill"])
    matrix = build_q_matrix(log.assign(correct=log.index % 2), kc_count=2, factors=2)
    kc = matrix.idxmax(axis=1)
    assert kc["a"] == kc["b"] != kc["c"] == kc["d"]
    np.testing.assert_allclose(matrix.loc[["unknown", "once"]], [matrix.loc[list("abcd")].mean()] * 2, atol=1e-6)


def test_skills_source_uses_skill_tags():
    matrix = build_q_matrix(q_matrix="skills", by="item")
    assert (matrix.loc["q5"] > 0).tolist() == [False, True, False, False, True]  # s1 and s9


def test_atc_source_differs_from_nmf():
    matrix = build_q_matrix(q_matrix="atc", kc_count=3)
    assert matrix.shape == (6, 3)
    assert not np.allclose(matrix, build_q_matrix(kc_count=3), atol=0.05)


def test_file_source_is_stored_in_export(tmp_path):
    path = tmp_path / "q.csv"
    path.write_text("add;Item;subtract\n1;q1;\n0,5;q2;0,5\n1;elsewhere;1\n")
    matrix = build_q_matrix(q_matrix=str(path))
    np.testing.assert_allclose(matrix.loc[["q1", "q2"]] / q_matrix.ROW_NORM, [[1, 0], [0.5**0.5] * 2], atol=1e-6)
    raykt.train(LOG, tmp_path / "out", model="eakt", settings={"q_matrix": str(path), "epochs": 1})
    path.unlink()
    assert len(raykt.load(tmp_path / "out").predict(LOG)) == len(LOG)


@pytest.mark.parametrize("train_q", [True, False])
def test_train_q_controls_updates(train_q):
    trainer = make_trainer(LOG, "eakt", train_q=train_q)
    initial_weights = trainer.model.root_q.table.weight.clone()
    trainer.train_epoch()
    assert torch.equal(initial_weights, trainer.model.root_q.table.weight) != train_q


def test_nmf_rejects_fewer_factors_than_components():
    with pytest.raises(raykt.UserError, match="factors=4 must be at least kc_count=5"):
        build_q_matrix(factors=4, kc_count=5)


@pytest.mark.parametrize("first_id", [0, 1])
def test_headerless_file_needs_unambiguous_rows(tmp_path, first_id):
    log = LOG.assign(skill=LOG.index % 3 + first_id)
    path = tmp_path / "q.csv"
    path.write_text("0,1\n1,0\n\n0,2.5\n")
    actual = build_q_matrix(log, q_matrix=str(path))[1:].idxmax(axis=1).to_dict()
    assert actual == {str(first_id + index): kc for index, kc in enumerate([1, 0, 1])}
    for ambiguous_content in ("0,1\n1,0\n", "1,0,1\n2,1,0\n3,0,1\n"):
        path.write_text(ambiguous_content)
        with pytest.raises(raykt.UserError, match="has no header"):
            build_q_matrix(log, q_matrix=str(path))
