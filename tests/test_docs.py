"""The signatures, attributes and paths that the docs name exist in the code."""

import ast
import dataclasses
import inspect
import pkgutil
import re
import tomllib

import numpy as np
import pytest

import raykt
from raykt.inference.predictor import Predictor
from raykt.models import Batch, Model, registry
from raykt.models.protocols import SupportsStates
from tests.logs import ROOT, make_log

PAGES = sorted((ROOT / "docs").glob("*.md"))


def read_section(page, heading):
    """Return the text from `heading` to the next heading of any level but the first."""
    text = (ROOT / "docs" / page).read_text("utf-8")
    return re.search(rf"(?ms)^## {heading}\n(.*?)(?=^##|\Z)", text)[1]


def list_table_keys(page, heading):
    """Return the code spans in the first column of a section's tables."""
    cells = re.findall(r"(?m)^\|([^|]*)", read_section(page, heading))
    return re.findall(r"`([^`]*)`", "".join(cells))


def list_signatures(page, heading):
    return [key for key in list_table_keys(page, heading) if key.endswith(")")]


def assert_signature_matches(documented, function):
    """Compare the names, order and defaults of the documented parameters with the function's positional ones."""
    call = ast.parse(documented, mode="eval").body
    actual = [(argument.id, inspect.Parameter.empty) for argument in call.args]
    actual += [(keyword.arg, ast.literal_eval(keyword.value)) for keyword in call.keywords]
    expected = [
        (name, parameter.default)
        for name, parameter in inspect.signature(function).parameters.items()
        if parameter.kind == parameter.POSITIONAL_OR_KEYWORD and name != "self"
    ]
    assert actual == expected


def get_function_name(signature):
    return signature.partition("(")[0]


@pytest.mark.parametrize("signature", list_signatures("python.md", "Functions"))
def test_function_signature_matches(signature):
    assert_signature_matches(signature, getattr(raykt, get_function_name(signature)))


def test_every_public_function_is_documented():
    actual = {get_function_name(signature) for signature in list_signatures("python.md", "Functions")}
    assert actual == {name for name in raykt.__all__ if name.islower()} | {"models"}


@pytest.mark.parametrize("signature", list_signatures("python.md", "Predictors"))
def test_predictor_signature_matches(signature):
    assert_signature_matches(signature, getattr(Predictor, get_function_name(signature)))


@pytest.mark.parametrize("signature", list_signatures("own-model.md", "Optional members"))
def test_model_signature_matches(signature):
    name = get_function_name(signature)
    assert_signature_matches(signature, getattr(SupportsStates if name == "states" else Model, name))


def test_batch_fields_exist():
    documented = set(list_table_keys("own-model.md", "The batch"))
    assert "target_mask" in documented
    assert documented <= {field.name for field in dataclasses.fields(Batch)}


def test_inspect_keys_match():
    row = re.search(r"(?m)^\| `inspect` \|(.*)", read_section("python.md", "JSON"))[1]
    assert set(re.findall(r"`(\w+)`", row)) == set(raykt.inspect(make_log()))


@pytest.mark.slow
def test_features_example_trains_with_documented_attributes(tmp_path, monkeypatch):
    heading = "Fitted statistics and features"
    model_file = tmp_path / "counts_model.py"
    model_file.write_text(re.search(r"(?s)```python\n(.*?)```", read_section("own-model.md", heading))[1])
    monkeypatch.setattr(registry, "_MODELS", dict(registry._MODELS))
    registry.load_files(model_file)
    model_class = registry.get_model_class("counts")
    original_start = model_class.start
    training_sets = []

    def record_start(model, training):
        training_sets.append(training)
        original_start(model, training)

    monkeypatch.setattr(model_class, "start", record_start)
    predictor = raykt.train(make_log(), model="counts", settings={"epochs": 1}, progress=False)
    assert np.ptp(predictor.predict(make_log())["p_correct"]) > 0
    for expression in list_table_keys("own-model.md", heading):
        assert eval(expression, {"training": training_sets[-1], "answers": training_sets[-1].answers}) is not None


def test_package_table_matches_import_contract():
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["importlinter"]["contracts"]
    layers = next(contract["layers"] for contract in contracts if contract["type"] == "layers")
    modules = [name for layer in reversed(layers) for name in layer.split(" | ")]
    expected = [name for name in modules if name not in ("install_gensim", "__main__")]
    assert list_table_keys("architecture.md", "Packages") == expected


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_named_modules_and_paths_exist(page):
    text = page.read_text("utf-8")
    for qualified_name in re.findall(r"`(raykt(?:\.\w+)+)`", text):
        pkgutil.resolve_name(qualified_name)
    paths = re.findall(r"[` ]((?:raykt|tests|benchmarks|cluster|search_spaces)/[\w./-]*[\w/])", text)
    assert [path for path in paths if not (ROOT / path).exists()] == []
