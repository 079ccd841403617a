from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import raykt
from raykt.reporting.mastery_plot import find_practiced_states
from tests.logs import make_log

LOG = make_log()
HISTORY = LOG[LOG["student"] == "pupil-7"]
FORMULA_SKILL = "=1+1"
MARKUP_SKILL = r"$\oops$ <b>"
SPECIAL_NAMES_LOG = LOG.assign(skill=LOG["skill"].str.replace("s0", FORMULA_SKILL).str.replace("s1", MARKUP_SKILL))


def train_model(name, log=LOG, out=None, **settings):
    return raykt.train(log, out, model=name, settings={"epochs": 2} | settings, progress=False)


@pytest.fixture(scope="module")
def command_inputs(tmp_path_factory):
    """The MODEL and DATA arguments of `raykt mastery`."""
    directory = tmp_path_factory.mktemp("mastery")
    SPECIAL_NAMES_LOG.to_csv(directory / "answers.csv", index=False)
    train_model("tally", SPECIAL_NAMES_LOG, directory / "model")
    return directory / "model", directory / "answers.csv"


@pytest.mark.parametrize("name", ["tally", "dkt", "akt"])
def test_default_mastery_is_probability_on_new_item(name):
    model = train_model(name)
    actual = model.mastery(LOG).loc["pupil-7"]
    expected = model.predict_next(HISTORY, pd.DataFrame({"item": "new " + actual.index, "skill": actual.index}))
    np.testing.assert_allclose(actual, expected, atol=1e-5)
    assert model.states_are_probabilities


def test_item_model_mastery_averages_items_of_skill():
    model = train_model("dkt", by="item")
    expected = model.predict_next(HISTORY, ["q0", "q5", "q10"]).mean()
    assert model.mastery(HISTORY)["s9"].item() == pytest.approx(expected, abs=1e-5)


def test_bkt_initial_mastery_is_its_prior():
    model = train_model("bkt")
    expected = model.model.compute_probabilities(model.model.own.table.weight[1:])[0].detach().cpu()
    np.testing.assert_allclose(model.mastery(LOG, steps=True, students="pupil-7").iloc[0], expected, atol=1e-4)
    assert not model.states_are_probabilities


def test_learned_kcs_are_labeled_by_highest_loading():
    model = train_model("eakt", kc_count=3)
    assert len(model.kc_labels) == 3
    for number, (label, loadings) in enumerate(model.q_matrix.items(), start=1):
        assert label.startswith(f"kc{number}: {loadings.idxmax()}")
    assert list(model.mastery(LOG)) == model.kc_labels
    assert not model.states_are_probabilities


def test_skill_kcs_keep_their_names():
    assert list(train_model("eakt", q_matrix="skills").mastery(LOG)) == ["s0", "s1", "s2", "s3", "s9"]


def test_exported_q_matrix_can_be_edited_and_reused(tmp_path):
    train_model("eakt", SPECIAL_NAMES_LOG, tmp_path / "first", kc_count=2)
    q_matrix = pd.read_csv(tmp_path / "first" / "q_matrix.csv", index_col="skill").set_axis(["Sums", "Shapes"], axis=1)
    q_matrix.loc[f"'{FORMULA_SKILL}"] = [0, 1]
    q_matrix.to_csv(tmp_path / "edited.csv", sep=";", decimal=",")
    train_model("eakt", SPECIAL_NAMES_LOG, tmp_path / "second", q_matrix=str(tmp_path / "edited.csv"), train_q=False)
    actual = raykt.load(tmp_path / "second").q_matrix.loc[FORMULA_SKILL].to_dict()
    assert actual == pytest.approx({"Sums": 0, "Shapes": 0.8})


def test_mastery_command_writes_states_and_plot(command_inputs, tmp_path, cli):
    assert cli("mastery", *command_inputs, "--out", tmp_path / "final.csv").code == 0
    final_states = pd.read_csv(tmp_path / "final.csv")
    assert len(final_states) == 60
    assert final_states.columns[0] == "student"
    assert f"'{FORMULA_SKILL}" in final_states

    options = ["--student", "pupil-7", "--steps", "--out", tmp_path / "steps.csv", "--plot", tmp_path / "plot.svg"]
    assert cli("mastery", *command_inputs, *options).code == 0
    step_states = pd.read_csv(tmp_path / "steps.csv")
    assert step_states["item"].dropna().tolist() == HISTORY["item"].tolist()
    expected = final_states.set_index("student").loc["pupil-7"]
    np.testing.assert_allclose(step_states.iloc[-1, 4:].astype(float), expected, atol=1e-5)
    plot_texts = list(ElementTree.parse(tmp_path / "plot.svg").getroot().itertext())
    assert MARKUP_SKILL in plot_texts
    assert "probability" in plot_texts


def test_mastery_command_rejects_invalid_options(command_inputs, tmp_path, cli):
    _, data = command_inputs
    for options, message in (
        (["--plot", tmp_path / "all.png"], "one student"),
        (["--student", "nobody", "--out", tmp_path / "states.csv"], 'no student "nobody"'),
        (["--out", data], "one of the inputs"),
    ):
        result = cli("mastery", *command_inputs, *options)
        assert result.code == 2
        assert message in result.err


def test_practiced_states_are_skills_or_dominant_kcs():
    answers = pd.DataFrame({"skill": pd.Categorical(["a", "a~~b", None])})
    actual = find_practiced_states(answers, pd.Index(["b", "a"]), None)
    assert actual.tolist() == [[False, True], [True, True], [False, False]]
    q_matrix = pd.DataFrame([[1, 0.1], [0, 1]], pd.Index(["a", "b"], name="skill"))
    actual = find_practiced_states(answers, q_matrix.columns, q_matrix)
    assert actual.tolist() == [[True, False], [True, True], [False, False]]
