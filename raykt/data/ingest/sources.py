"""Read the raw cells of each role from a DataFrame, or from all files of a log."""

import os
import re
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from raykt.data import limits
from raykt.data.ingest import columns, formats
from raykt.data.ingest.columns import RoleIndices
from raykt.data.ingest.formats import LogFormat
from raykt.data.ingest.options import ReadOptions
from raykt.data.ingest.pykt import ExplodedTable
from raykt.data.ingest.schema import LogSchema
from raykt.data.io import files
from raykt.data.io.log_files import find_log_files
from raykt.data.io.sequence_files import SequenceTable, is_sequence_file
from raykt.data.io.table_files import open_table, read_first_lines
from raykt.data.io.tables import FrameTable, Table, normalize_column_name
from raykt.data.parsing.cells import SKILL_JOIN, Column, join_columns
from raykt.errors import UserError

CellsByRole = dict[str, list[pd.Series]]


@dataclass(frozen=True)
class RawColumns:
    """The unparsed cells of a log, or of a chunk of its rows."""

    name: str
    format: LogFormat
    roles: RoleIndices  # of the first table
    columns: dict[str, list[Column]]  # by role; "skip" is the column of the format's `SkipRule`
    paths: list[Path]
    file_starts: list[int]  # the row number at which each file starts
    unused_columns: list[str]  # of the first table
    skipped_paths: list[Path]  # in the directory or glob, but not part of the log


@dataclass(frozen=True)
class _MappedTable:
    """One table of a log, with the source of each role."""

    table: Table
    format: LogFormat
    roles: RoleIndices
    extra_skill_indices: list[int]  # columns that are joined to the skill column
    constants: dict[str, object]  # the roles that the file's name supplies

    def count_role_columns(self) -> dict[str, int]:
        return {role: len(indices) for role, indices in self.roles.items()} | dict.fromkeys(self.constants, 1)

    def get_column_names(self, role: str) -> list[str]:
        return [self.table.header[index] for index in self.roles[role]] if role in self.roles else [role]

    def iter_cells(self) -> Iterator[CellsByRole]:
        column_indices = sorted(columns.get_assigned_indices(self.roles).union(self.extra_skill_indices))
        for cells in self.table.iter_chunks(column_indices):
            if self.extra_skill_indices:
                skill_indices = [*self.roles["skill"], *self.extra_skill_indices]
                skill_columns = [Column("", cells[index], self.table.format_location) for index in skill_indices]
                cells[skill_indices[0]] = join_columns(skill_columns, "skill", SKILL_JOIN).cells
            row_index = range(len(cells[column_indices[0]]))
            constant_cells = {role: [pd.Series(value, row_index)] for role, value in self.constants.items()}
            yield {role: [cells[index] for index in indices] for role, indices in self.roles.items()} | constant_cells


def open_source_table(source: object, options: ReadOptions, stored_columns: Mapping[str, str]) -> Table:
    """Open a DataFrame or a file as a table.

    Args:
        source: A DataFrame or a path.
        options: Supplies the encoding, and column names that identify the header.
        stored_columns: A schema's column names, which identify the header too.

    Returns:
        The table.

    Raises:
        UserError: `source` has another type, or the file is malformed.
    """
    if isinstance(source, pd.DataFrame):
        return FrameTable(source)
    if not isinstance(source, str | os.PathLike):
        raise UserError(
            f"Data must be a path, a benchmark data set's name or a pandas DataFrame, got {type(source).__name__}."
        )
    path = Path(source)
    first_lines = read_first_lines(path, options.codec)
    if first_lines and is_sequence_file(first_lines):
        return SequenceTable(path, options.codec)
    declared_names = {
        normalize_column_name(component)
        for name in (*options.columns.values(), *stored_columns.values())
        for component in name.split("+")
    }
    return open_table(path, options.codec, formats.KNOWN_NAMES | (declared_names - {""}), first_lines)


def iter_chunks(data: object, options: ReadOptions, schema: LogSchema) -> Iterator[RawColumns]:
    """Read a log's rows in order. Each chunk but the last has at least `limits.CHUNK_ROWS` rows.

    Args:
        data: A local path, a glob, a benchmark data set's name or a DataFrame.
        options: The user's statements about the data.
        schema: Supplies stored column names.

    Yields:
        The raw cells. A cell's index is its row number, counted over all files.

    Raises:
        UserError: A file is malformed, lacks a required column or differs in format from the first.
    """
    paths: list[Path] = []
    skipped_paths: list[Path] = []
    if isinstance(data, str | os.PathLike):
        paths, skipped_paths = find_log_files(data, options.items, options.codec)
    has_fold_files = [re.sub(r".*test", "", files.get_stem(path)) for path in paths] == list("12345")
    tables: list[_MappedTable] = []
    file_starts: list[int] = []
    pending_cells: list[CellsByRole] = []
    emitted_count = 0
    row_count = 0

    def get_log_name() -> str:
        return os.fspath(data) if isinstance(data, str | os.PathLike) else tables[0].table.name

    def format_location(row: int) -> str:
        file_index = bisect_right(file_starts, row) - 1
        return tables[file_index].table.format_location(row - file_starts[file_index])

    def flush_chunk() -> RawColumns:
        first = tables[0]
        role_columns = {
            role: [
                Column(name, values.set_axis(pd.RangeIndex(emitted_count, row_count)), format_location)
                for name, values in zip(first.get_column_names(role), role_cells, strict=True)
            ]
            for role, role_cells in concatenate_chunks(pending_cells).items()
        }
        pending_cells.clear()
        return RawColumns(
            name=get_log_name(),
            format=first.format,
            roles=first.roles,
            columns=role_columns,
            paths=paths,
            file_starts=file_starts,
            unused_columns=columns.list_unused_columns(first.table, first.roles),
            skipped_paths=skipped_paths,
        )

    for file_number, source in enumerate(paths or [data], start=1):
        mapped = _map_table(source, options, schema, fold=file_number if has_fold_files else None)
        if tables:
            _validate_same_layout(mapped, tables[0])
        tables.append(mapped)
        file_starts.append(row_count)
        for cells in mapped.iter_cells():
            if row_count - emitted_count >= limits.CHUNK_ROWS:
                yield flush_chunk()
                emitted_count = row_count
            pending_cells.append(cells)
            row_count += len(cells["student"][0])
            if row_count > limits.MAX_ROWS:
                raise files.make_row_count_error(mapped.table.name if len(tables) == 1 else get_log_name())
    cells = {}  # so that only the chunk references them
    yield flush_chunk()


def _map_table(source: object, options: ReadOptions, schema: LogSchema, fold: int | None) -> _MappedTable:
    table = open_source_table(source, options, schema.columns)
    if isinstance(table, SequenceTable):
        log_format = LogFormat("sequence file", columns={role: role for role in table.header}, is_chronological=True)
    else:
        log_format = formats.detect_format(table.header)
    if log_format.has_list_cells:
        table = ExplodedTable(table)
    roles = _assign_log_columns(table, log_format, options, schema.columns)
    extra_skill_indices = _find_extra_skill_columns(table, log_format, roles) if schema.version > 1 else []
    constants: dict[str, object] = {}
    if "student" not in roles and table.path:
        constants["student"] = files.get_stem(table.path)
    if "fold" not in roles and fold is not None:
        constants["fold"] = fold
    return _MappedTable(table, log_format, roles, extra_skill_indices, constants)


def _validate_same_layout(mapped: _MappedTable, first: _MappedTable) -> None:
    actual = mapped.count_role_columns()
    expected = first.count_role_columns()
    if mapped.format != first.format or actual != expected:
        raise UserError(
            f"{mapped.table.name} has {', '.join(actual)}, but {first.table.name} has {', '.join(expected)}.\n"
            "Pass only files of one format, with a glob if necessary."
        )


def _assign_log_columns(
    table: Table, log_format: LogFormat, options: ReadOptions, stored_columns: Mapping[str, str]
) -> RoleIndices:
    header = [normalize_column_name(name) for name in table.header]
    # The column that the user names for an item role may be in the items table instead.
    user_columns = {
        role: name
        for role, name in options.columns.items()
        if options.items is None or role not in formats.ITEM_ROLES or not name or normalize_column_name(name) in header
    }
    roles = columns.assign_columns(table, log_format, user_columns, stored_columns)
    if "student" not in roles and not (log_format.student_is_file and table.path):
        raise columns.make_missing_column_error(table, roles, "student")
    if "correct" in roles:
        roles = {role: indices for role, indices in roles.items() if role not in ("response", "key")}
    elif "response" not in roles:
        raise columns.make_missing_column_error(table, roles, "correct")
    if "item" not in roles and "skill" not in roles:
        raise columns.make_missing_column_error(table, roles, "item", "skill")
    if log_format.skip:
        roles["skip"] = [header.index(normalize_column_name(log_format.skip.column))]
    if log_format.has_list_cells and "id" in header:
        roles["id"] = [header.index("id")]
    return roles


def _find_extra_skill_columns(table: Table, log_format: LogFormat, roles: RoleIndices) -> list[int]:
    """Return the columns that repeat a DataShop skill model's name. R and pandas append a number to the repeats."""
    if len(roles.get("skill", ())) != 1 or "KC*" not in log_format.columns.get("skill", ""):
        return []
    first_index = roles["skill"][0]
    pattern = re.compile(re.escape(table.header[first_index]) + r"(\.\d+)?")
    return [index for index, name in enumerate(table.header) if index > first_index and pattern.fullmatch(name)]


def concatenate_chunks(chunks: list[CellsByRole]) -> CellsByRole:
    """Concatenate the rows of `chunks`, which have the same roles and numbers of columns."""
    return {
        role: [_concatenate_cells(series) for series in zip(*(chunk[role] for chunk in chunks), strict=True)]
        for role in chunks[0]
    }


def _concatenate_cells(series: tuple[pd.Series, ...]) -> pd.Series:
    dtypes = {cells.dtype for cells in series}
    if len(dtypes) > 1 and not all(isinstance(dtype, pd.CategoricalDtype) for dtype in dtypes):
        series = tuple(cells.astype(object) for cells in series)  # a common numeric type could round an id
    return series[0] if len(series) == 1 else pd.concat(series)
