"""Read an xlsx workbook, in memory that does not grow with the position of a stray cell."""

import math
import zipfile
from collections.abc import Collection
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from raykt.data import limits
from raykt.data.io import files
from raykt.data.io.size_budget import SizeBudget
from raykt.data.io.tables import FrameTable, detect_header_row
from raykt.errors import UserError

if TYPE_CHECKING:
    from openpyxl.cell.read_only import EmptyCell, ReadOnlyCell
    from openpyxl.worksheet._read_only import ReadOnlyWorksheet

_MAX_ROWS = 2**20  # of the xlsx format
_CELL_BYTES = 16  # a pointer in the row, and one in the DataFrame


def read_workbook(path: Path, known_names: Collection[str]) -> FrameTable:
    """Read the sheet whose header has the most known column names. Cells to the right of the header are ignored.

    Args:
        path: The workbook.
        known_names: The normalized column names that distinguish the header from a title above it.

    Returns:
        The sheet's table.

    Raises:
        UserError: The workbook is empty, corrupt or over a limit, or two sheets have that header.
    """
    sheets = _read_sheets(path, known_names)
    if not sheets:
        raise files.make_empty_file_error(path)
    table = sheets[detect_header_row([sheet.header for sheet in sheets], known_names)]
    for sheet in sheets:
        if sheet is not table and sheet.header == table.header:
            raise UserError(
                f"{table.name} and {sheet.name} have the same columns.\nSave them as separate files in one directory."
            )
    table.path = path
    return table


def _read_sheets(path: Path, known_names: Collection[str]) -> list[FrameTable]:
    import openpyxl

    budget = SizeBudget(path)
    with files.open_decompressed(path) as stream:
        try:
            with zipfile.ZipFile(stream) as archive:
                SizeBudget(path).add_bytes(sum(member.file_size for member in archive.infolist()))
            with closing(openpyxl.load_workbook(stream, read_only=True, data_only=True, keep_links=False)) as workbook:
                tables = [_read_sheet(sheet, path, known_names, budget) for sheet in workbook.worksheets]
        except UserError:
            raise
        except (ValueError, KeyError, SyntaxError, zipfile.BadZipFile):
            raise UserError(f"{path} is not a valid xlsx workbook. Save it again.") from None
    return [table for table in tables if table is not None]


def _read_sheet(
    sheet: "ReadOnlyWorksheet", path: Path, known_names: Collection[str], budget: SizeBudget
) -> FrameTable | None:
    name = f'{path}, sheet "{sheet.title}"'
    sheet.reset_dimensions()  # the declared ones are often wrong
    first_rows = [[str(_convert_cell(cell)) for cell in row] for row in sheet.iter_rows(max_row=limits.MAX_TITLE_LINES)]
    if not any(map(any, first_rows)):
        return None
    header_index = detect_header_row(first_rows, known_names)
    column_count = max((index + 1 for index, title in enumerate(first_rows[header_index]) if title), default=1)
    header = first_rows[header_index][:column_count]
    first_row_number = header_index + 2
    empty_row: list[object] = [""] * column_count
    rows: list[list[object]] = []
    previous_cells = None
    for index, cells in enumerate(sheet.iter_rows(min_row=first_row_number, max_col=column_count)):
        if index >= _MAX_ROWS:
            raise UserError(f"{name} is over the limit of {_MAX_ROWS:,} rows. Save it again.")
        if cells is previous_cells:  # openpyxl yields one tuple for all the rows that the file omits
            continue
        previous_cells = cells
        row = list(map(_convert_cell, cells))
        if row != empty_row:
            text_bytes = sum(len(value) for value in row if isinstance(value, str))
            budget.add_bytes(_CELL_BYTES * column_count * (index + 1 - len(rows)) + text_bytes)
            rows += [empty_row] * (index - len(rows))  # the row numbers in messages include them
            rows.append(row)
    return FrameTable(pd.DataFrame(rows, columns=header, dtype=object), name, first_row_number)


def _convert_cell(cell: "ReadOnlyCell | EmptyCell") -> object:
    if cell.value is None:
        return ""
    if cell.data_type == "e":  # such as #N/A
        return math.nan
    if isinstance(cell.value, float) and cell.value.is_integer():
        return int(cell.value)
    return cell.value
