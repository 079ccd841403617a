import pytest

from raykt import UserError
from raykt.models import registry
from raykt.search.space import Space, list_built_in_spaces
from tests.logs import ROOT, get_doc_example, make_log, prepare_dataset

PROFILE = prepare_dataset(make_log(texts=True)).profile


def test_built_in_spaces_come_from_checkout():
    assert list_built_in_spaces() == sorted(path.stem for path in (ROOT / "search_spaces").glob("*.yaml"))
    assert "auto" in list_built_in_spaces()


@pytest.mark.parametrize("name", [*list_built_in_spaces(), *registry.get_built_in_models(), "dkt, sakt"])
def test_space_is_valid_and_round_trips(name):
    space = Space.load(name)
    assert all(family.list_variations(PROFILE) for family in space.families.values())
    assert Space.parse(space.to_json()).to_json() == space.to_json()


def test_pinned_settings_are_not_searched():
    assert set(Space.load("eakt").families["eakt"].dimensions) == {"lr", "kc_count", "m", "k", "head"}
    families = Space.load("eakt,dkt").pin_settings({"m": "3", "epochs": "2"}).families
    assert families["eakt"].fixed == {"m": 3.0, "epochs": 2}
    assert families["dkt"].fixed == {"epochs": 2}
    assert "m" not in families["eakt"].dimensions


def test_dimensions_sort_by_condition_then_file_order():
    settings = {
        "k": {"choices": [1], "when": {"m": 1}},
        "lr": {"choices": [0.1], "when": {"width": 8}},
        "m": {"choices": [1], "when": {"head": "sum", "epochs": 2}},
        "head": ["sum"],
        "width": [8],
    }
    family = Space.parse({"models": {"eakt": settings}}).families["eakt"]
    assert list(family.dimensions) == ["head", "width", "lr", "m", "k"]


def test_filter_families_excludes_missing_inputs():
    profile = prepare_dataset(make_log(texts=True)[["student", "skill", "correct", "text"]]).profile
    space, notes = Space.load("auto").filter_families(profile)
    assert set(Space.load("auto").families) - set(space.families) == {"saint_plus", "dkt_by_item"}
    assert "saint_plus is excluded: the log lacks time or elapsed." in notes


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("models: {eakt: {kc_cuont: [3]}}", 'Did you mean "kc_count"'),
        ("models: {eakkt: }", 'Did you mean "eakt"'),
        ("model: {eakt: }", 'Did you mean "models"'),
        ("models: {eakt: {lr: {low: 0.1, hihg: 1}}}", 'Did you mean "high"'),
        ("models: {eakt: {lr: {low: 1, high: 0.1}}}", "above high"),
        ("models: {eakt: {m: {low: 0, high: 1, log: true}}}", "low above 0"),
        ("models: {eakt: {kc_count: {low: 0.5, high: 4}}}", "integer"),
        ("models: {eakt: {head: [sum, mean]}}", "head=mean is invalid"),
        ("models: {eakt: {head: {low: sum, high: sum}}}", "has no range"),
        ("models: {eakt: {lr: []}}", "at least one choice"),
        ("models: {eakt: {m: {choices: [1], when: {haed: sum}}}}", 'Did you mean "head"'),
        ("models: {eakt: {m: {choices: [1], when: {k: 1}}, k: {choices: [1], when: {m: 1}}}}", "m and k form a cycle"),
        ("models: {eakt: {m: {choices: [1], when: {m: 1}}}}", "of m form a cycle"),
        ("models: {sakt: {width: [30], heads: 4}}", "multiple of heads"),
        ("models: {eakt: {q_matrix: [nmf, gone.csv]}}", "no file gone.csv"),
        ("models:\n  dkt:\n  dkt:\n", "given twice"),
        ("models: [dkt\n", "line 2"),
        ("models: !!python/object/apply:print [1]", "not valid YAML"),
        ("", "key: value"),
    ],
)
def test_invalid_space_is_rejected(tmp_path, text, expected_message):
    path = tmp_path / "space.yaml"
    path.write_text(text)
    with pytest.raises(UserError, match=expected_message):
        for family in Space.load(path).families.values():
            family.list_variations(PROFILE)


def test_documented_space_parses(tmp_path):
    path = tmp_path / "space.yaml"
    path.write_text(get_doc_example("sweeps.md", "yaml"))
    families = Space.load(path).families
    assert families["eakt"].dimensions["m"].when == {"head": ["product"]}
    assert families["dkt_by_item"].fixed == {"by": "item"}
    assert "lr" in families["dkt_by_item"].dimensions
