"""raykt installed outside its checkout, with this environment's dependencies."""

import json
import os
import subprocess
import sys

import pytest

import raykt
from tests.logs import ROOT, run_command, run_python
from tests.programs import require_program

pytestmark = pytest.mark.slow
LOAD_BUILT_IN_SPACE = """
from raykt.search.space import BUILT_IN_SPACES, Space

assert Space.load("auto").families
print(BUILT_IN_SPACES)
"""


def install_package(requirement, directory):
    """Install raykt into `directory`, and return the subprocess options that use that copy."""
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--target", directory / "site", requirement], check=True)
    return {"cwd": directory, "env": os.environ | {"PYTHONPATH": str(directory / "site")}}


def assert_spaces_are_installed(directory, process_options):
    actual = run_python(LOAD_BUILT_IN_SPACE, **process_options)
    assert actual.startswith(str(directory / "site" / "raykt" / "search_spaces"))


def test_wheel_runs_demo(tmp_path):
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT], check=True)
    process_options = install_package(next(tmp_path.glob("*.whl")), tmp_path)
    assert_spaces_are_installed(tmp_path, process_options)
    process = run_command("demo", "--json", **process_options)
    assert process.returncode == 0, process.stderr
    assert json.loads(process.stdout)["metrics"]["test"]["auc"] > 0.7
    assert raykt.load(tmp_path / "raykt-demo" / "best")
    assert "Leaderboard" in (tmp_path / "raykt-demo" / "report.html").read_text("utf-8")


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")
def test_git_install_includes_search_spaces(tmp_path):
    require_program("git")
    assert_spaces_are_installed(tmp_path, install_package(f"git+{ROOT.as_uri()}", tmp_path))
