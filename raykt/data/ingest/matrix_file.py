"""Read a file with a row of numbers per item or skill, such as a Q-matrix."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from raykt.data.ingest import formats
from raykt.data.io import files
from raykt.data.io.table_files import open_table, read_first_lines
from raykt.data.io.tables import Table, normalize_column_name
from raykt.data.io.writers import unescape_formulas
from raykt.data.parsing import cells, number_cells
from raykt.data.parsing.cells import Column
from raykt.errors import UserError, truncate_text

_ROLES_BY_NAME = {name: role for role in ("item", "skill") for name in (role, *formats.get_aliases(role))}
_HEADER_FIX = 'Add a header, with a column "item" or "skill" and a column for each knowledge component.'


def read_matrix(name: str, log_ids: Mapping[str, pd.Index]) -> pd.DataFrame:
    """Read a matrix of non-negative numbers.

    Args:
        name: The file's path.
        log_ids: The log's ids, for the roles "item" and "skill" where it has them.

    Returns:
        The numbers, indexed by id. The index is named "item" or "skill".

    Raises:
        UserError: The file is malformed, or shares no id with the log.
    """
    path = files.find_files(name)[0]
    table = open_table(path, "utf-8", (), read_first_lines(path, "utf-8"))
    indices = [index for index, title in enumerate(table.header) if title.strip()]
    indices.sort(key=lambda index: normalize_column_name(table.header[index]) not in _ROLES_BY_NAME)  # the ids first
    columns = [
        Column(table.header[index], values, table.format_location)
        for index, values in table.read_columns(indices).items()
    ]
    first_row = pd.to_numeric(pd.Series([column.name for column in columns]), errors="coerce").to_numpy()
    if len(columns) > 1 and normalize_column_name(columns[0].name) in _ROLES_BY_NAME:
        matrix = _parse_indexed_matrix(columns[0], columns[1:])
    elif columns and (first_row >= 0).all():
        matrix = pd.DataFrame([first_row, *_parse_values(columns)]).dropna(how="all")
        matrix.index = _infer_index(table, matrix, log_ids)
    else:
        header = truncate_text(",".join(table.header))
        raise UserError(f'{table.name} starts with "{header}", unlike a Q-matrix.\n{_HEADER_FIX}')
    role = matrix.index.name
    if not (matrix > 0).to_numpy().any():
        raise UserError(f"{table.name} has no number above 0. Mark the components that each {role} needs with 1.")
    if role in log_ids and (cells.find_indices(log_ids[role], matrix.index) < 0).all():
        first_id = truncate_text(matrix.index[0])
        raise UserError(f'{table.name} has no {role} of the log: its first is "{first_id}". Check the ids.')
    return matrix.fillna(0)


def _parse_values(columns: list[Column]) -> np.ndarray:
    values = np.stack([number_cells.parse_numbers(column) for column in columns], axis=1)
    for column, column_values in zip(columns, values.T, strict=True):
        column.reject_invalid(column_values < 0, "is negative", "Use 0 where a component is not needed.")
    return values


def _parse_indexed_matrix(id_column: Column, columns: list[Column]) -> pd.DataFrame:
    ids = unescape_formulas(pd.Series(cells.parse_ids(id_column)).astype("str"))
    is_duplicate = (ids.duplicated() & ids.notna()).to_numpy()
    id_column.reject_invalid(is_duplicate, "has a row already", "Keep one of the two rows.")
    index = pd.Index(ids, name=_ROLES_BY_NAME[normalize_column_name(id_column.name)])
    names = unescape_formulas(pd.Series([column.name.strip() for column in columns], dtype="str")).tolist()
    return pd.DataFrame(_parse_values(columns), index, names)[index.notna()]


def _infer_index(table: Table, matrix: pd.DataFrame, log_ids: Mapping[str, pd.Index]) -> pd.Index:
    """Label a matrix without a header, as papers publish them. The log's ids must span as many integers as rows."""
    starts_with_ids = len(matrix) > 2 and matrix[0].is_unique and (matrix[0] % 1 == 0).all()
    for role, names in log_ids.items():
        numbers = pd.to_numeric(names, errors="coerce")
        if not starts_with_ids and (numbers % 1 == 0).all() and numbers.max() - numbers.min() + 1 == len(matrix):
            return pd.Index(int(numbers.min()) + np.arange(len(matrix)), dtype="str", name=role)
    raise UserError(f"{table.name} has no header, so the ids of its {len(matrix):,} rows are unknown.\n{_HEADER_FIX}")
