"""Temporary directories that are removed even after SIGKILL, since they may hold student data."""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# Ray's processes outlive a killed driver by some seconds, and write their logs meanwhile.
_CLEANUP_SCRIPT = """
import shutil, sys, time
sys.stdin.read()
for _ in range(8):
    time.sleep(2)
    shutil.rmtree(sys.argv[1], ignore_errors=True)
"""


@contextmanager
def create_temporary_directory(parent: str | None = None) -> Iterator[Path]:
    """Yield a directory in `parent` that only this user can read.

    It is removed when the block ends or, by a separate process, if this process is killed.
    """
    directory = tempfile.mkdtemp(prefix="raykt", dir=parent)
    command = [sys.executable, "-I", "-S", "-c", _CLEANUP_SCRIPT, directory]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True
    ) as cleanup_process:
        try:
            yield Path(directory)
        finally:
            shutil.rmtree(directory, ignore_errors=True)
            cleanup_process.kill()
