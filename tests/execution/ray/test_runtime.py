"""The parts of the runtime that need no running Ray."""

import os

import pytest

from raykt.execution.ray.runtime import override_environment
from tests.logs import run_python


def test_override_environment_restores_every_variable(monkeypatch):
    monkeypatch.setenv("RAYKT_TEST_EXISTING", "original")
    expected = dict(os.environ)
    with pytest.raises(KeyError), override_environment({"RAYKT_TEST_EXISTING": "new", "RAYKT_TEST_ADDED": "new"}):
        assert os.environ["RAYKT_TEST_EXISTING"] == os.environ["RAYKT_TEST_ADDED"] == "new"
        os.environ["RAYKT_TEST_SET_INSIDE"] = "as ray.init does"
        raise KeyError
    assert dict(os.environ) == expected


@pytest.mark.slow
def test_entry_modules_do_not_import_ray():
    code = """
import sys
from raykt.execution.ray import datasets, executor, jobs, runtime
print("ray" in sys.modules)
"""
    assert run_python(code) == "False\n"
