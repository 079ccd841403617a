"""Commands that outlive their terminal."""

import os
import subprocess
import sys

import pytest

from tests.logs import RAYKT_COMMAND

pty = pytest.importorskip("pty")
pytestmark = pytest.mark.slow


def test_train_finishes_after_its_terminal_closes(answers, tmp_path):
    controller, terminal = pty.openpty()
    command = [*RAYKT_COMMAND, "train", answers, "--model", "best_lr", "--out", tmp_path / "model"]
    with subprocess.Popen(command, stdout=terminal, stderr=terminal) as process:
        os.close(terminal)
        assert os.read(controller, 1)
        os.close(controller)
    assert process.returncode == 0
    assert (tmp_path / "model" / "manifest.json").exists()


def test_closed_stdout_pipe_raises():
    code = "from raykt.system import streams\nwith streams.guard_standard_streams(): print(1, flush=True)"
    read_end, write_end = os.pipe()
    os.close(read_end)
    result = subprocess.run([sys.executable, "-c", code], stdout=write_end, stderr=subprocess.PIPE)
    os.close(write_end)
    assert b"BrokenPipeError" in result.stderr
