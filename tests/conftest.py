import json
import signal
import sys
from types import SimpleNamespace

import pytest
import torch
from hypothesis import HealthCheck, settings

from raykt.cli import main
from raykt.models import registry
from tests.logs import make_log

settings.register_profile(
    "quick", max_examples=40, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")
torch.set_num_threads(1)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("there is no GPU")


@pytest.fixture(autouse=True, scope="session")
def _isolate_state_directory(tmp_path_factory):
    """Keep the record of trusted model code out of the real home directory."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(autouse=True)
def _reset_user_models(monkeypatch):
    monkeypatch.setattr(registry, "_MODELS", registry.get_built_in_models())


@pytest.fixture(autouse=True)
def _check_thread_count():
    """The thread count changes the rounding, so a leaked one would fail a later test that compares weights."""
    yield
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    assert thread_count == 1


@pytest.fixture
def answers(tmp_path):
    path = tmp_path / "answers.csv"
    make_log().to_csv(path, index=False)
    return path


@pytest.fixture
def cli(monkeypatch, capfd):
    """The command line, in this process."""

    def run_cli(*arguments):
        monkeypatch.setattr(sys, "argv", ["raykt", *map(str, arguments)])
        handler = signal.getsignal(signal.SIGTERM)
        with pytest.raises(SystemExit) as stop:
            main()
        signal.signal(signal.SIGTERM, handler)
        out, err = capfd.readouterr()
        return SimpleNamespace(code=stop.value.code, out=out, err=err, json=lambda: json.loads(out))

    return run_cli
