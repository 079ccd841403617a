"""CSV, TSV and other delimited text, with the irregularities of real exports."""

import re
from collections.abc import Callable, Collection, Iterator
from functools import partial
from itertools import accumulate, islice
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from raykt.data import limits
from raykt.data.io import files
from raykt.data.io.arrow_objects import Utf8Stream, track_until_released
from raykt.data.io.csv_records import count_record_lines, split_record
from raykt.data.io.size_budget import SizeBudget
from raykt.data.io.tables import Table, detect_header_row
from raykt.data.io.transcoding import INVALID_BYTE_MARKER, Utf8Transcoder
from raykt.errors import UserError

_DELIMITERS = ",\t;|"
_RAGGED_ROW_OVERHEAD_BYTES = 150  # a dict entry, an int and a str
# Arrow raises ArrowInvalid, with no subclass or code, for each of these conditions.
_ROW_TOO_LONG_MESSAGE = re.compile("straddl")
_NO_ROWS_MESSAGE = re.compile("Empty CSV|Could not skip")


class TextTable(Table):
    """Delimited text. Row i is the i-th record below the header, empty ones included.

    A ragged row has another number of cells than the header.

    Args:
        path: The file.
        codec: Its encoding.
        first_lines: The lines that may hold the header.
        known_names: The normalized column names that distinguish the header from a title above it.

    Raises:
        UserError: The header is not text in `codec`, or has too many columns.
    """

    path: Path

    def __init__(self, path: Path, codec: str, first_lines: list[str], known_names: Collection[str]) -> None:
        self.path = path
        self.name = str(path)
        self._codec = codec
        candidates = [(line_index, delimiter) for line_index in range(len(first_lines)) for delimiter in _DELIMITERS]
        rows = [split_record(first_lines[line_index], delimiter) for line_index, delimiter in candidates]
        best_index = detect_header_row(rows, known_names)
        self._header_index, self._delimiter = candidates[best_index]
        self.header = rows[best_index]
        if "\0" in first_lines[self._header_index] or not "".join(self.header).replace("\ufffd", "").isprintable():
            raise files.make_encoding_error(self.name, codec)
        if len(self.header) > limits.MAX_COLUMNS:
            raise UserError(
                f"{self.name} is over the limit of {limits.MAX_COLUMNS:,} columns. Export one row per answer."
            )

    def iter_chunks(self, column_indices: list[int]) -> Iterator[dict[int, pd.Series]]:
        self._validate_row_count()
        last_column = len(self.header) - 1  # an unclosed quote shows in it
        parsed_columns = sorted({*column_indices, last_column})
        transcoder = Utf8Transcoder(self._codec)
        pending_rows: dict[int, str] = {}  # the text of each ragged row, by its index
        first_row = 0
        with files.open_decompressed(self.path) as stream:
            for table, is_last in self._parse_chunks(stream, transcoder, parsed_columns, pending_rows.__setitem__):
                if is_last and table.num_rows and table[str(last_column)][-1].as_py().endswith((b"\n", b"\r")):
                    raise self._make_unclosed_quote_error(first_row + table.num_rows + len(pending_rows) - 1)
                ragged_rows: dict[int, str] = {}
                for row in sorted(pending_rows):  # Arrow reads ahead, so some belong to the next chunk
                    if is_last or row < first_row + table.num_rows + len(ragged_rows):
                        ragged_rows[row] = pending_rows.pop(row)
                if ragged_rows:
                    table = self._insert_ragged_rows(table, ragged_rows, first_row)
                if transcoder.has_invalid_bytes:
                    self._validate_encoding(table, column_indices, first_row)
                yield {index: table[str(index)].cast(pa.large_string()).to_pandas() for index in column_indices}
                first_row += table.num_rows

    def format_location(self, row: int) -> str:
        body_lines = islice(files.iter_lines(self.path, self._codec), self._header_index + 1, None)
        return f"{self.name}, line {self._header_index + count_record_lines(body_lines, self._delimiter, row) + 2}"

    def _validate_row_count(self) -> None:
        """Count the rows first, which is much faster than reading them, if the file is large enough for too many."""
        if self.path.stat().st_size <= limits.MAX_ROWS * len(self.header):
            return
        with files.open_decompressed(self.path) as stream:
            chunks = self._parse_chunks(stream, Utf8Transcoder(self._codec), [0], lambda row, text: None)
            if any(row_count > limits.MAX_ROWS for row_count in accumulate(len(table) for table, _ in chunks)):
                raise files.make_row_count_error(self.name)

    def _parse_chunks(
        self,
        stream: IO[bytes],
        transcoder: Utf8Transcoder,
        column_indices: list[int],
        on_ragged_row: Callable[[int, str], None],
    ) -> Iterator[tuple[pa.Table, bool]]:
        """Yield each chunk, and whether it is the last. `on_ragged_row` gets the index and text of omitted rows."""
        schema = pa.schema([(str(index), pa.binary()) for index in column_indices])
        batches: list[pa.RecordBatch] = []
        budget = SizeBudget(self.path)

        def handle_ragged_row(row: pyarrow.csv.InvalidRow) -> str:
            try:
                budget.add_bytes(len(row.text) + _RAGGED_ROW_OVERHEAD_BYTES, 1)
            except UserError:  # Arrow cannot propagate it, so it is raised again below
                return "error"
            on_ragged_row(row.number - self._header_index - 2, row.text)
            return "skip"

        try:
            for batch in pyarrow.csv.open_csv(
                Utf8Stream(stream, transcoder),
                pyarrow.csv.ReadOptions(
                    use_threads=False,  # only then does Arrow number the ragged rows
                    block_size=limits.MAX_LINE_BYTES,
                    skip_rows=self._header_index + 1,
                    column_names=[str(index) for index in range(len(self.header))],
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self._delimiter,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=track_until_released(partial(handle_ragged_row)),  # a copy: no local holds it
                ),
                pyarrow.csv.ConvertOptions(column_types=schema, include_columns=schema.names),
            ):
                if batch.num_rows and sum(map(len, batches)) >= limits.CHUNK_ROWS:
                    yield pa.Table.from_batches(batches, schema), False
                    batches.clear()
                    budget.reset()
                budget.add_bytes(batch.nbytes, batch.num_rows)
                batches.append(batch)
        except pa.ArrowInvalid as error:
            budget.validate_size()
            if _ROW_TOO_LONG_MESSAGE.search(str(error)):
                raise files.make_row_size_error(self.name) from None
            if not _NO_ROWS_MESSAGE.search(str(error)):
                raise UserError(f"{self.name} cannot be parsed as a table: {error}") from None
        yield pa.Table.from_batches(batches, schema), True

    def _insert_ragged_rows(self, table: pa.Table, ragged_rows: dict[int, str], first_row: int) -> pa.Table:
        """Reinsert the rows that only lack or add empty cells at their end, as spreadsheets write them."""
        column_count = len(self.header)
        rows = []
        for row, text in ragged_rows.items():
            if INVALID_BYTE_MARKER in text:
                raise files.make_encoding_error(self.format_location(row), self._codec)
            cells = split_record(text, self._delimiter)
            if ("\n" in cells[-1] or "\r" in cells[-1]) and text.count('"') % 2:
                raise self._make_unclosed_quote_error(row)
            if any(cell.strip() for cell in cells[column_count:]):
                raise UserError(
                    f"{self.format_location(row)} has {len(cells)} cells, but the header has {column_count}.\n"
                    f"Quote the cells that contain {self._delimiter!r}."
                )
            rows.append(cells + [""] * (column_count - len(cells)))
        inserted = pa.table({name: [cells[int(name)] for cells in rows] for name in table.column_names}, table.schema)
        is_ragged = np.zeros(table.num_rows + len(rows), bool)
        is_ragged[np.subtract(list(ragged_rows), first_row)] = True
        return pa.concat_tables([table, inserted]).take(np.argsort(np.argsort(is_ragged, kind="stable")))

    def _validate_encoding(self, table: pa.Table, column_indices: list[int], first_row: int) -> None:
        """Reject invalid bytes in the requested columns. Those in other columns are harmless."""
        for index in column_indices:
            row = pc.index(pc.match_substring(table[str(index)], INVALID_BYTE_MARKER), True).as_py()
            if row >= 0:
                location = f'{self.format_location(first_row + row)}, column "{self.header[index]}"'
                raise files.make_encoding_error(location, self._codec)

    def _make_unclosed_quote_error(self, row: int) -> UserError:
        return UserError(
            f'{self.format_location(row)} opens a quote (") that is never closed. Close it, or double it ("").'
        )
