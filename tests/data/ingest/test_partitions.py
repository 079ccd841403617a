"""Reading a log in partitions gives the same result as reading it at once."""

import os
import sys

import numpy as np
import pandas as pd
import pytest

from raykt import UserError
from raykt.data import limits
from raykt.data.ingest import partitions
from raykt.data.ingest.log import read_log
from raykt.data.ingest.options import ReadOptions
from tests.logs import get_public_path, make_log, read_data
from tests.programs import start_process, wait_until


@pytest.fixture
def read_partitioned(monkeypatch):
    """Return a function that reads with small chunks, and asserts that the log was partitioned."""

    def read(data, chunk_rows=2000, min_partition_count=3, **options):
        partition_counts = []
        group_buckets = partitions._group_buckets

        def count_partitions(buckets):
            files_by_partition = group_buckets(buckets)
            partition_counts.append(len(files_by_partition))
            return files_by_partition

        with monkeypatch.context() as patch:
            patch.setattr(limits, "CHUNK_ROWS", chunk_rows)
            patch.setattr(limits, "MAX_LINE_BYTES", 2**14)  # also the size of a block
            patch.setattr(partitions, "_group_buckets", count_partitions)
            log = read_log(data, ReadOptions(**options))
        assert len(partition_counts) == 1
        assert partition_counts[0] >= min_partition_count
        return log

    return read


def assert_logs_equal(actual, expected):
    pd.testing.assert_frame_equal(actual.answers, expected.answers, check_like=True)
    assert vars(actual) | {"answers": None} == vars(expected) | {"answers": None}


def write_irregular_log(directory, seed):
    """Write a shuffled log with copies, empty rows, short rows, and a text that only one student has."""
    log = make_log(students=300, bundles=True, seed=seed)
    log = pd.concat([log, log.sample(200, random_state=seed)]).sample(frac=1, random_state=seed)
    lines = log.assign(text=np.where(log["student"] == "pupil-7", "rare", "")).to_csv(index=False).splitlines()
    for index in np.random.default_rng(seed).integers(1, len(lines), 300).tolist():
        lines[index] = lines[index].rstrip(",")
        if index % 3 == 0:
            lines[index] += "\n"
    path = directory / "log.csv"
    path.write_text("\n".join(lines))
    return path


@pytest.mark.parametrize(("sample_students", "min_partition_count"), [(None, 6), (200, 4), (3, 1)])
@pytest.mark.parametrize("seed", range(2))
def test_irregular_file_matches_single_read(tmp_path, read_partitioned, seed, sample_students, min_partition_count):
    path = write_irregular_log(tmp_path, seed)
    actual = read_partitioned(path, min_partition_count=min_partition_count, sample_students=sample_students)
    assert_logs_equal(actual, read_data(path, sample_students=sample_students))


def test_parquet_directory_matches_single_read(tmp_path, read_partitioned):
    log = make_log(students=300).sample(frac=1, random_state=0)
    log["student"] = log["student"].str.removeprefix("pupil-").astype(int)
    for index in range(2):
        log[index::2].to_parquet(tmp_path / f"{index}.parquet")
    assert_logs_equal(read_partitioned(tmp_path), read_data(tmp_path))


@pytest.mark.slow
def test_benchmark_set_matches_single_read(read_partitioned):
    path = get_public_path("assist2009")
    assert_logs_equal(read_partitioned(path, 60_000, threshold=1), read_data(path, threshold=1))


def test_invalid_cell_error_names_line(tmp_path, read_partitioned):
    log = make_log(students=300).astype({"correct": object})
    log.loc[5000, "correct"] = "perhaps"
    log.to_csv(tmp_path / "log.csv", index=False)
    with pytest.raises(UserError, match='line 5002, column "correct": "perhaps"') as error:
        read_partitioned(tmp_path / "log.csv")
    assert any(entry.path.name == "partitions.py" for entry in error.traceback)


@pytest.mark.slow
def test_killed_process_leaves_no_bucket_files(tmp_path):
    path = tmp_path / "log.parquet"
    make_log(students=300).to_parquet(path)
    temporary_directory = tmp_path / "tmp"
    temporary_directory.mkdir()
    code = """
import sys, time
from raykt.data import limits
from raykt.data.ingest.log import read_log
limits.CHUNK_ROWS = 2000
read_log(sys.argv[1], map_partitions=lambda *_: time.sleep(100))
"""
    environment = os.environ | {"TMPDIR": str(temporary_directory)}
    with start_process(sys.executable, "-c", code, path, env=environment) as process:
        wait_until(lambda: list(temporary_directory.glob("*/*")))
        assert process.poll() is None
        process.kill()
        wait_until(lambda: not list(temporary_directory.iterdir()), 20)


def test_row_limit_is_checked_before_partitioning(read_partitioned, tmp_path, monkeypatch):
    log = make_log(students=300).assign(note="two\nlines")
    path = tmp_path / "log.csv"
    log.to_csv(path, index=False)
    monkeypatch.setattr(limits, "MAX_ROWS", len(log))
    assert read_partitioned(path, chunk_rows=1000).row_count == len(log)
    monkeypatch.setattr(limits, "MAX_ROWS", len(log) - 1)
    monkeypatch.delattr(partitions, "read_partitioned")
    with pytest.raises(UserError, match="over the limit"):
        read_partitioned(path, chunk_rows=1000)
