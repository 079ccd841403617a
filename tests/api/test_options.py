"""How keyword arguments are parsed, documented and stored."""

import inspect
from dataclasses import fields
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

import raykt
from raykt.api.options import BudgetOptions, CommandOptions, SweepOptions, get_option_fields
from raykt.execution.in_process import InProcessExecutor
from raykt.runs.directory import RunDirectory
from tests.logs import make_log
from tests.search.sweeps import QUICK_SPACE

FUNCTION_NAMES = [name for name in raykt.__all__ if name.islower()]


def list_subclasses(base):
    return [subclass for child in base.__subclasses__() for subclass in (child, *list_subclasses(child))]


@pytest.mark.parametrize("options_class", list_subclasses(CommandOptions))
def test_command_groups_share_no_keyword(options_class):
    field_count = sum(len(field.type.model_fields) for field in fields(options_class))
    assert len(get_option_fields(options_class)) == field_count


@pytest.mark.parametrize("name", FUNCTION_NAMES)
def test_function_rejects_unknown_keyword(name):
    function = getattr(raykt, name)
    parameters = inspect.signature(function).parameters.values()
    arguments = ["resume" for parameter in parameters if parameter.kind is parameter.POSITIONAL_OR_KEYWORD]
    with pytest.raises(TypeError, match="unexpected keyword argument 'trails'"):
        function(*arguments, trails=None)


@pytest.mark.parametrize("name", FUNCTION_NAMES)
def test_function_documents_every_parameter(name):
    function = getattr(raykt, name)
    documented = {line.split(":")[0].strip(" *") for line in function.__doc__.splitlines()}
    expected = {"Args", "Returns", "Raises", *inspect.signature(function).parameters} - {"executor"}
    assert expected <= documented


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"trials": True}, "^trials must be an integer"),
        ({"trials": 2.5}, "^trials must be an integer"),
        ({"seed": -1}, "^seed must be an integer from 0"),
        ({"epoch_limit": "30"}, "^epoch_limit must be a duration"),
        ({"gpus_per_trial": "half"}, "^gpus_per_trial is invalid"),
        ({"trials": 2, "trials_per_model": 2}, "trials or trials_per_model"),
    ],
)
def test_invalid_value_names_its_keyword(keywords, message):
    with pytest.raises(raykt.UserError, match=message):
        SweepOptions.from_keywords(keywords)


@pytest.mark.parametrize("time", ["1m30s", 90, timedelta(seconds=90)])
def test_budget_is_normalized_for_json(time):
    actual = BudgetOptions(trials=np.int64(3), time=time, trials_per_model=None).to_keywords()
    assert actual == {"trials": 3, "time": 90.0}
    assert type(actual["trials"]) is int


def test_resume_merges_options_with_stored_ones(tmp_path):
    run = tmp_path / "run"
    transient = {"executor": InProcessExecutor(), "progress": False}
    placement = {"workers_per_trial": 2, "epoch_limit": "2m", "storage": tmp_path / "mirror"}
    raykt.sweep(make_log(), run, space=QUICK_SPACE, trials=1, **placement, **transient)
    expected = {"workers_per_trial": 2, "epoch_limit": 120, "location": str(tmp_path / "mirror" / "run")}
    assert RunDirectory(run).open_journal().options == expected
    raykt.resume(run, gpus_per_trial=2, **transient)  # valid only with the stored number of workers
    with pytest.raises(raykt.UserError, match="gpus_per_trial"):
        raykt.resume(run, gpus_per_trial=3, **transient)
    assert RunDirectory(run).open_journal().options == expected | {"gpus_per_trial": 2}


def test_after_uses_the_inferred_date_order():
    log = make_log(steps=30)
    dates = pd.Timestamp("2024-03-01") + pd.to_timedelta(log.groupby("student").cumcount(), unit="D")
    log["time"] = dates.dt.strftime("%d/%m/%Y 09:30")
    models = [
        raykt.train(log, model="best_lr", settings={"epochs": 1}, after=after, progress=False)
        for after in ("02/04/2024", "2024-04-02")
    ]
    assert models[0].metrics["test"] == models[1].metrics["test"]
