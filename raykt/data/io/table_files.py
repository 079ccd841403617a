"""Open a file as a `Table`: Parquet, a workbook or delimited text."""

from collections.abc import Collection
from itertools import islice
from pathlib import Path

from raykt.data import limits
from raykt.data.io import files
from raykt.data.io.parquet_table import ParquetTable
from raykt.data.io.tables import Table
from raykt.data.io.text_table import TextTable
from raykt.data.io.workbook import read_workbook
from raykt.data.io.writers import PARQUET_SUFFIXES
from raykt.errors import UserError

_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_UNSUPPORTED_SUFFIXES = (".xls", ".ods", ".json", ".jsonl")


def read_first_lines(path: Path, codec: str) -> list[str] | None:
    """Return the lines of a text file that may hold its header, or None for Parquet and workbooks.

    Raises:
        UserError: The file is empty or has an unsupported type.
    """
    suffix = path.suffix.lower()
    if suffix in PARQUET_SUFFIXES or suffix in _WORKBOOK_SUFFIXES:
        return None
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise UserError(f"raykt does not read {path.suffix} files. Save {path} as CSV, xlsx or Parquet.")
    first_lines = list(islice(files.iter_lines(path, codec), limits.MAX_TITLE_LINES + 1))
    if not "".join(first_lines).strip():
        raise files.make_empty_file_error(path)
    return first_lines


def open_table(path: Path, codec: str, known_names: Collection[str], first_lines: list[str] | None) -> Table:
    """Open a file with the `Table` class for its type.

    Args:
        path: The file.
        codec: The encoding of a text file.
        known_names: The normalized column names that distinguish the header from a title above it.
        first_lines: The result of `read_first_lines`.

    Returns:
        The table.

    Raises:
        UserError: The file is malformed or over a limit.
    """
    if first_lines is not None:
        return TextTable(path, codec, first_lines, known_names)
    return read_workbook(path, known_names) if path.suffix.lower() in _WORKBOOK_SUFFIXES else ParquetTable(path)
