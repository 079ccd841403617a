"""Read a log whose raw cells do not fit in memory. Only its answers, a tenth of the size, are held at once.

The rows are hashed by student into bucket files, the buckets are grouped into partitions, `LogReader` reads each
partition, and the results are concatenated. The first partition, a random sample of the students, supplies the schema
that the others apply.
"""

import pickle
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import union_categoricals

from raykt.data import limits
from raykt.data.hashing import get_sample_mask
from raykt.data.ingest import skill_names
from raykt.data.ingest.interaction_log import InteractionLog
from raykt.data.ingest.options import ReadOptions
from raykt.data.ingest.reader import LogReader
from raykt.data.ingest.row_filter import NOT_SAMPLED
from raykt.data.ingest.schema import LogSchema
from raykt.data.ingest.sources import CellsByRole, RawColumns, concatenate_chunks
from raykt.data.parsing import cells
from raykt.errors import UserError
from raykt.system.tempdir import create_temporary_directory

# Like the built-in `map`, but the results may be in any order.
PartitionMapper = Callable[[Callable[[Any], Any], list[Any]], Iterable[Any]]
_BUCKET_COUNT = 64


@dataclass(frozen=True)
class _Partition:
    template: RawColumns  # with no rows
    files: list[Path]

    def load_columns(self) -> RawColumns:
        """Load the raw cells. Each student's rows are in input order, since they are all in one bucket."""
        loaded = concatenate_chunks([pickle.loads(file.read_bytes()) for file in self.files])
        columns = {
            role: [replace(column, cells=values) for column, values in zip(role_columns, loaded[role], strict=True)]
            for role, role_columns in self.template.columns.items()
        }
        return replace(self.template, columns=columns)


@dataclass(frozen=True)
class _Buckets:
    template: RawColumns  # with no rows
    files: list[list[Path]]  # of each bucket
    row_counts: np.ndarray  # of each bucket
    students: set[str]  # collected only for sampling


def read_partitioned(
    chunks: Iterator[RawColumns], options: ReadOptions, schema: LogSchema | None, map_partitions: PartitionMapper
) -> InteractionLog:
    """Read a log through temporary files.

    Args:
        chunks: The log's raw cells, in order.
        options: The user's statements about the data.
        schema: A training log's schema, to apply. None infers one from the first partition.
        map_partitions: Maps a picklable function over the other partitions.

    Returns:
        The answers of all partitions, sorted by student.

    Raises:
        UserError: The log is malformed or ambiguous.
    """
    with create_temporary_directory() as directory:  # private to this user, so its pickles are safe to load
        buckets = _write_buckets(chunks, directory, collect_students=bool(options.sample_students))
        row_count = int(buckets.row_counts.sum())
        if options.sample_students:
            buckets = _sample_buckets(buckets, options.sample_students)
        first_files, *other_files = _group_buckets(buckets)
        logs = [LogReader(options, schema).read_chunk(_Partition(buckets.template, first_files).load_columns())]
        # With format 1, the first partition's schema would state what each partition must infer.
        reader = LogReader(options, schema if schema and schema.version == 1 else logs[0].schema, is_partition=True)
        picklable_template = _remove_rows(buckets.template, keep_locations=False)
        partitions = [_Partition(picklable_template, files) for files in other_files]
        for result in map_partitions(partial(_try_read_partition, reader), partitions) if partitions else ():
            if isinstance(result, _Partition):
                result = reader.read_chunk(_Partition(buckets.template, result.files).load_columns())
            logs.append(result)
    pa.default_memory_pool().release_unused()  # the pool would keep the raw cells' memory for the whole sweep
    return _concatenate_logs(logs, row_count)


def _try_read_partition(reader: LogReader, partition: _Partition) -> InteractionLog | _Partition:
    """Return the partition itself after an error, since only the calling process can locate its file and line."""
    try:
        return reader.read_chunk(partition.load_columns())
    except UserError:
        return partition


def _take_cells(raw: RawColumns, indices: np.ndarray) -> CellsByRole:
    return {role: [column.cells.take(indices) for column in columns] for role, columns in raw.columns.items()}


def _save_cells(file: Path, cells_by_role: CellsByRole, rows: slice) -> None:
    selected = {role: [values.iloc[rows] for values in columns] for role, columns in cells_by_role.items()}
    file.write_bytes(pickle.dumps(selected))


def _remove_rows(raw: RawColumns, keep_locations: bool = True) -> RawColumns:
    """Return `raw` without cells. Only without its locations, which refer to open tables, can it be pickled."""
    columns = {
        role: [
            replace(column, cells=pd.Series(), format_location=column.format_location if keep_locations else str)
            for column in role_columns
        ]
        for role, role_columns in raw.columns.items()
    }
    return replace(raw, columns=columns)


def _parse_students(raw: RawColumns) -> pd.Categorical:
    return cells.parse_ids(cells.join_columns(raw.columns["student"], "student"))


def _write_buckets(chunks: Iterator[RawColumns], directory: Path, collect_students: bool) -> _Buckets:
    files: list[list[Path]] = [[] for _ in range(_BUCKET_COUNT)]
    row_counts = np.zeros(_BUCKET_COUNT, int)
    all_students: set[str] = set()
    for chunk_index, chunk in enumerate(chunks):
        students = _parse_students(chunk)
        if collect_students:
            all_students.update(students.categories.tolist())
        names = cells.strip_zero_fraction(students.categories).to_numpy(object)
        student_buckets = np.append(pd.util.hash_array(names) % _BUCKET_COUNT, np.uint64(0)).astype(np.uint8)
        row_buckets = student_buckets[students.codes]
        sorted_cells = _take_cells(chunk, np.argsort(row_buckets, kind="stable"))
        chunk_counts = np.bincount(row_buckets, minlength=_BUCKET_COUNT)
        for bucket, (start, end) in enumerate(pairwise([0, *np.cumsum(chunk_counts)])):
            if end > start:
                files[bucket].append(directory / f"{bucket}-{chunk_index}")
                _save_cells(files[bucket][-1], sorted_cells, slice(start, end))
        row_counts += chunk_counts
        template = _remove_rows(chunk)
        del chunk, sorted_cells  # before the next chunk is read
    return _Buckets(template, files, row_counts, all_students)


def _sample_buckets(buckets: _Buckets, student_count: int) -> _Buckets:
    """Rewrite the files with only the sampled students. Rows without a student remain, for the reader to count."""
    all_students = pd.Index(list(buckets.students), dtype="str")
    sample = all_students[get_sample_mask(all_students, student_count)]
    row_counts = np.zeros(_BUCKET_COUNT, int)
    for bucket, files in enumerate(buckets.files):
        if not files:
            continue
        raw = _Partition(buckets.template, files).load_columns()
        students = _parse_students(raw)
        is_sampled = np.append(cells.find_indices(sample, students.categories) >= 0, [True])
        retained_rows = np.flatnonzero(is_sampled[students.codes])
        retained_cells = _take_cells(raw, retained_rows)
        for file in files:  # the first gets all rows
            _save_cells(file, retained_cells, slice(None if file == files[0] else 0))
        row_counts[bucket] = len(retained_rows)
    return replace(buckets, row_counts=row_counts)


def _group_buckets(buckets: _Buckets) -> list[list[Path]]:
    """Return the files of each partition. Their sizes are similar, so that none has too few rows for inference."""
    row_count = buckets.row_counts.sum()
    partition_count = -(-2 * row_count // limits.CHUNK_ROWS)
    midpoints = np.cumsum(buckets.row_counts) - buckets.row_counts / 2
    files_by_partition: dict[int, list[Path]] = {}
    for files, midpoint in zip(buckets.files, midpoints, strict=True):
        partition = min(int(midpoint * partition_count / row_count), partition_count - 1)
        files_by_partition.setdefault(partition, []).extend(files)
    return [files for files in files_by_partition.values() if files]


def _pop_column(logs: list[InteractionLog], role: str) -> np.ndarray | pd.Categorical:
    """Remove a column from each log's answers, and concatenate them. A log without it supplies missing values."""
    template = next(log.answers[role] for log in logs if role in log.answers).iloc[:0]
    columns = [
        log.answers.pop(role) if role in log.answers else template.reindex(range(len(log.answers))) for log in logs
    ]
    if isinstance(template.dtype, pd.CategoricalDtype):
        return cells.compact_categories(union_categoricals(columns))
    return np.concatenate(columns)


def _concatenate_logs(logs: list[InteractionLog], row_count: int) -> InteractionLog:
    """Move the partitions' answers into one log, a column at a time to limit the memory."""
    students = pd.Categorical(_pop_column(logs, "student"))
    order = np.argsort(students.codes, kind="stable")
    answers = {"student": students[order]}
    for role in dict.fromkeys(role for log in logs for role in log.answers):
        answers[role] = _pop_column(logs, role)[order]
    schema = logs[0].schema
    if "skill" in answers and schema.version > 1:  # the first partition may lack some skills
        answers["skill"] = cells.compact_categories(skill_names.unify_spellings(answers["skill"], schema.skill_names))
        schema = replace(schema, skill_names=skill_names.choose_spellings(answers["skill"])[0])
    unsampled_counts = Counter({NOT_SAMPLED: row_count - sum(log.row_count for log in logs)})
    return replace(
        logs[0],
        answers=pd.DataFrame(answers, copy=False),
        row_count=row_count,
        merged_count=sum(log.merged_count for log in logs),
        dropped_counts=dict(sum((Counter(log.dropped_counts) for log in logs), unsampled_counts)),
        partial_credit_count=sum(log.partial_credit_count for log in logs),
        schema=schema,
    )
