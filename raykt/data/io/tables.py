"""`Table`: a header and columns of raw cells, from text, Parquet, a workbook or a DataFrame."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import pandas as pd


def normalize_column_name(name: object) -> str:
    """Remove case, spacing and punctuation, so that `KC (Default)` equals R's `KC..Default.`."""
    return "".join(filter(str.isalnum, str(name).casefold()))


class Table(ABC):
    """A source of raw cells.

    Attributes:
        name: Identifies the table in error messages.
        header: The column names, which may repeat.
        path: The file, or None for a DataFrame.
    """

    name: str
    header: list[str]
    path: Path | None = None

    @abstractmethod
    def iter_chunks(self, column_indices: list[int]) -> Iterator[dict[int, pd.Series]]:
        """Read columns in one or more chunks of rows. Only a file's chunks have a bounded size.

        Args:
            column_indices: Indices into `header`.

        Yields:
            The cells of each column, by its index.

        Raises:
            UserError: The file is malformed or over a limit.
        """

    def read_columns(self, column_indices: list[int]) -> dict[int, pd.Series]:
        """Return all cells of each column, by its index into `header`."""
        chunks = list(self.iter_chunks(column_indices))
        return {index: pd.concat([chunk[index] for chunk in chunks], ignore_index=True) for index in column_indices}

    def format_location(self, row: int) -> str:
        """Return the file and the line or row of the zero-based `row`, for an error message."""
        return f"{self.name}, row {row + 1}"


class FrameTable(Table):
    """A table in memory. Named index levels count as columns.

    Args:
        frame: The cells.
        name: Identifies the table in error messages.
        first_row_number: The number that error messages give the first row.
    """

    def __init__(self, frame: pd.DataFrame, name: str = "The DataFrame", first_row_number: int = 1) -> None:
        named_levels = [level for level in frame.index.names if level is not None and level not in frame.columns]
        self._frame = frame.reset_index(named_levels) if named_levels else frame
        self._first_row_number = first_row_number
        self.name = name
        self.header = [str(column) for column in self._frame.columns]

    def iter_chunks(self, column_indices: list[int]) -> Iterator[dict[int, pd.Series]]:
        yield {index: self._frame.iloc[:, index].reset_index(drop=True) for index in column_indices}

    def format_location(self, row: int) -> str:
        return f"{self.name}, row {row + self._first_row_number}"


def detect_header_row(rows: Iterable[list[str]], known_names: Collection[str]) -> int:
    """Choose the header among candidate rows.

    Args:
        rows: The cells of each candidate.
        known_names: Normalized column names.

    Returns:
        The index of the first row with the most `known_names` or, if none has two, with the most non-empty cells.
    """

    def score_row(row: list[str]) -> tuple[int, int]:
        names = {normalize_column_name(cell) for cell in row[:200] if len(cell) < 200}
        known_count = len(names.intersection(known_names))
        return (known_count, 0) if known_count > 1 else (0, sum(bool(cell.strip()) for cell in row))

    scores = [score_row(row) for row in rows]
    return scores.index(max(scores))
