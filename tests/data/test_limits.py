"""The real limits, in a process with limited memory and CPU time."""

import gzip
import sys

import pytest

from raykt.data import limits
from tests.logs import run_command

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="needs sparse files and RLIMIT_DATA"),
]
HEADER = b"student,item,correct\n"


def limit_resources():
    import resource

    resource.setrlimit(resource.RLIMIT_DATA, (2 * 10**9, 2 * 10**9))
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))


@pytest.mark.parametrize(
    ("prefix", "repeated", "repeat_count"),
    [
        (b"", b"x" * 10**7, 500),  # one line of 5 GB
        (HEADER + b"a,x,1\n" * 99 + b'a,"', b"x\n" * 10**7, 250),  # a quote that is never closed
        (b"3\n", b"1," * 10**7, 250),
        (HEADER, b"a,x,1\n" * limits.MAX_HISTORY_LENGTH, 2),
        (b"", b"a," * limits.MAX_COLUMNS, 2),
    ],
    ids=["line", "cell", "sequence", "history", "columns"],
)
def test_compressed_file_over_limit_is_rejected(tmp_path, prefix, repeated, repeat_count):
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(prefix) + gzip.compress(repeated) * repeat_count)
    result = run_command("inspect", tmp_path / "a.csv.gz", preexec_fn=limit_resources)
    assert (result.returncode, "over the limit" in result.stderr) == (2, True), result.stderr


def test_oversized_file_is_not_read(tmp_path):
    with (tmp_path / "a.csv").open("wb") as file:
        file.write(HEADER)
        file.truncate(limits.MAX_FILE_BYTES + 1)
    assert "over the limit of 20 GB" in run_command("inspect", tmp_path / "a.csv", preexec_fn=limit_resources).stderr
