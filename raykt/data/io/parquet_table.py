"""Parquet files, read in chunks."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from raykt.data import limits
from raykt.data.io import files
from raykt.data.io.size_budget import SizeBudget
from raykt.data.io.tables import Table
from raykt.errors import UserError

_NULLABLE_INTEGER_TYPES = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}  # floats would round long ids


class ParquetTable(Table):
    """A Parquet file."""

    path: Path

    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = str(path)
        with self._open_file() as file:
            self.header = file.schema_arrow.names
            if file.metadata.num_rows > limits.MAX_ROWS:
                raise files.make_row_count_error(self.name)

    @contextmanager
    def _open_file(self, dictionary_columns: list[str] | None = None) -> Iterator[pq.ParquetFile]:
        # Arrow's threads get a native file: releasing a Python one can deadlock the interpreter's shutdown.
        with files.open_decompressed(self.path), pa.OSFile(self.name) as stream:
            try:
                yield pq.ParquetFile(stream, read_dictionary=dictionary_columns)
            except pa.ArrowException:
                raise UserError(f"{self.name} is not a valid Parquet file. Export it again.") from None

    def iter_chunks(self, column_indices: list[int]) -> Iterator[dict[int, pd.Series]]:
        names = [self.header[index] for index in column_indices]
        self._validate_expanded_size(names)
        with self._open_file() as file:
            batches = file.iter_batches(limits.CHUNK_ROWS, columns=names) if file.metadata.num_rows else [file.read()]
            for batch in batches:
                yield {
                    index: batch[self.header[index]].to_pandas(types_mapper=_NULLABLE_INTEGER_TYPES.get)
                    for index in column_indices
                }

    def _validate_expanded_size(self, names: list[str]) -> None:
        """Measure each chunk's text while it is dictionary-encoded, since one stored value may fill every row."""
        with self._open_file() as file:
            columns = [file.schema.column(index) for index in range(len(file.schema))]
            text_indices = [
                index
                for index, column in enumerate(columns)
                if column.physical_type == "BYTE_ARRAY" and column.path in names
            ]
            for group in map(file.metadata.row_group, range(file.num_row_groups)):
                stored_bytes = sum(group.column(index).total_uncompressed_size for index in text_indices)
                SizeBudget(self.path).add_bytes(stored_bytes, group.num_rows)
            text_names = [columns[index].path for index in text_indices]
        if not text_names:
            return
        budget = SizeBudget(self.path)
        row_count = 0
        with self._open_file(dictionary_columns=text_names) as file:
            for batch in file.iter_batches(columns=text_names):
                lengths = [pc.binary_length(column.dictionary).take(column.indices) for column in batch.columns]
                budget.add_bytes(sum(pc.sum(column, min_count=0).as_py() for column in lengths), batch.num_rows)
                row_count += batch.num_rows
                if row_count >= limits.CHUNK_ROWS:
                    budget.reset()
                    row_count = 0
