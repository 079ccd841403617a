"""No Python object is still in Arrow's threads when the interpreter shuts down."""

import gzip

import pytest

from raykt import UserError
from raykt.data import limits
from raykt.data.io import arrow_objects
from tests.logs import read_data, run_python

HEADER = b"student,item,correct\n"
ROWS = b"a,x,1\n" * 5000


@pytest.mark.slow
def test_exit_waits_for_tracked_objects():
    code = """
import threading, time
from raykt.data.io.arrow_objects import track_until_released
def release_later(objects):
    time.sleep(0.5)
    print("released", flush=True)
    objects.clear()
threading.Thread(target=release_later, args=([track_until_released(set())],), daemon=True).start()
"""
    assert run_python(code) == "released\n"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("undecodable.csv", HEADER + b"\xe9,x\n" + ROWS),
        ("ragged.csv", HEADER + b"a,x,y,1\n" + ROWS),
        ("truncated.csv.gz", gzip.compress(HEADER + ROWS * 9)[:-20]),
    ],
    ids=["undecodable", "ragged", "truncated"],
)
def test_read_error_releases_objects(tmp_path, monkeypatch, name, content):
    monkeypatch.setattr(limits, "MAX_LINE_BYTES", 2**10)
    monkeypatch.setattr(limits, "CHUNK_ROWS", 500)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=name) as error:
        read_data(tmp_path / name)
    assert error.value.__traceback__ is not None
    assert arrow_objects.wait_for_release()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_transcoding_spans_blocks(tmp_path, monkeypatch, encoding):
    monkeypatch.setattr(limits, "MAX_LINE_BYTES", 2**8 + 1)
    items = [f"€é{number}" for number in range(500)]
    (tmp_path / "a.csv").write_text("student,item,correct\n" + "".join(f"a,{item},1\n" for item in items), encoding)
    assert read_data(tmp_path / "a.csv", encoding=encoding).answers["item"].tolist() == items
