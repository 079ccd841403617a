"""Small files that expand to much memory."""

import gzip

import openpyxl
import pandas as pd
import pytest

from raykt.data import limits
from raykt.errors import UserError
from tests.logs import make_log, read_data

LOG = make_log()[["student", "item", "correct"]]
LONG_CELLS = LOG.assign(item="x" * 10_000)


@pytest.fixture
def small_budget(monkeypatch):
    monkeypatch.setattr(limits, "EXPANDED_BYTES", 10**6)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("log.csv.gz", lambda frame, path: frame.to_csv(path, index=False)),
        ("log.csv.zip", lambda frame, path: frame.to_csv(path, index=False)),
        ("dictionary.parquet", lambda frame, path: frame.to_parquet(path)),
        ("categorical.parquet", lambda frame, path: frame.astype({"item": "category"}).to_parquet(path)),
        ("plain.parquet", lambda frame, path: frame.to_parquet(path, use_dictionary=False, compression="zstd")),
        ("log.xlsx", lambda frame, path: frame.to_excel(path, index=False)),
    ],
)
def test_expansion_is_limited(tmp_path, small_budget, name, write):
    write(LOG, tmp_path / name)
    assert len(read_data(tmp_path / name).answers) == len(LOG)
    write(LONG_CELLS, tmp_path / name)
    with pytest.raises(UserError, match="expands to over the limit"):
        read_data(tmp_path / name)


@pytest.mark.parametrize(
    "content",
    [b"1\n1\n1\n" * 10_000, b"student,item,correct\n" + (b"s," + b"x" * 10_000 + b",1,\n") * 500],
    ids=["sequence_file", "ragged_rows"],
)
def test_rows_held_in_python_are_limited(tmp_path, small_budget, content):
    (tmp_path / "log.txt.gz").write_bytes(gzip.compress(content))
    with pytest.raises(UserError, match="expands to over the limit"):
        read_data(tmp_path / "log.txt.gz")


def test_uncompressed_file_is_not_limited(tmp_path, small_budget):
    LONG_CELLS.to_csv(tmp_path / "log.csv", index=False)
    assert len(read_data(tmp_path / "log.csv").answers) == len(LOG)


@pytest.mark.parametrize("cell", ["XFD1048576", "XFD5"])
def test_stray_cell_outside_table_is_ignored(tmp_path, cell):
    path = tmp_path / "log.xlsx"
    LOG.to_excel(path, index=False)
    expected = read_data(path).answers
    workbook = openpyxl.load_workbook(path)
    workbook.active[cell] = "x"
    workbook.save(path)
    pd.testing.assert_frame_equal(read_data(path).answers, expected)
