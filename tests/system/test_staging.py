"""Output directories after a kill."""

import subprocess
import sys

import pytest

from raykt.errors import UserError
from raykt.system.atomic import create_directory_atomically, validate_output_directory

KILLED_WRITER = """
import os, pathlib, sys
from raykt.system.atomic import create_directory_atomically

rename = pathlib.Path.rename
pathlib.Path.rename = lambda path, target: os._exit(9) if path.name == "manifest.json" else rename(path, target)
with create_directory_atomically(sys.argv[1]) as directory:
    for name in ("manifest.json", "weights"):
        (directory / name).write_text(name)
    if sys.argv[2] == "writing":
        os._exit(9)
"""


def run_killed_writer(path, phase):
    assert subprocess.run([sys.executable, "-c", KILLED_WRITER, path, phase]).returncode == 9


def list_names(directory):
    return sorted(path.name for path in directory.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("exists", [True, False])
def test_staging_of_killed_writer_is_removed(tmp_path, exists):
    output_directory = tmp_path / "out"
    if exists:
        output_directory.mkdir()
    run_killed_writer(output_directory, "writing")
    with create_directory_atomically(output_directory) as directory:
        (directory / "second").touch()
    assert list_names(tmp_path) == ["out"]
    assert list_names(output_directory) == ["second"]


@pytest.mark.slow
def test_staging_completes_interrupted_commit(tmp_path):
    run_killed_writer(tmp_path, "moving")
    assert not (tmp_path / "manifest.json").exists()
    with pytest.raises(UserError, match="already exists"):
        validate_output_directory(tmp_path)
    assert list_names(tmp_path) == ["manifest.json", "weights"]


def test_staging_of_live_writer_is_kept(tmp_path):
    with create_directory_atomically(tmp_path) as directory:
        (directory / "first").touch()
        with pytest.raises(UserError, match="already exists"):
            validate_output_directory(tmp_path)
    assert list_names(tmp_path) == ["first"]


def test_staging_recovery_keeps_other_hidden_directories(tmp_path):
    (tmp_path / ".notes.partial").mkdir()
    with pytest.raises(UserError, match="already exists"):
        validate_output_directory(tmp_path)
    assert list_names(tmp_path) == [".notes.partial"]
