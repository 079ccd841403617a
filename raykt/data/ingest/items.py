"""The items table: skills, text and answer keys, with one row per item or per item and skill."""

import os
from collections.abc import Collection

import numpy as np
import pandas as pd

from raykt.data.ingest import columns, formats
from raykt.data.ingest.options import ReadOptions
from raykt.data.ingest.sources import RawColumns, open_source_table
from raykt.data.io import files
from raykt.data.io.tables import normalize_column_name
from raykt.data.parsing import cells
from raykt.data.parsing.cells import Column
from raykt.errors import UserError

_ITEM_TABLE_ALIASES = (("item", "id"), ("key", "key"), ("key", "answer"))  # role and name; ambiguous in a log


def find_items_source(raw: RawColumns, options: ReadOptions) -> object:
    """Return the user's items table, else the format's file in or above the log's directory, else None."""
    if options.items is not None or not raw.format.items_file or not raw.paths:
        return options.items
    candidates = [directory / raw.format.items_file for directory in raw.paths[0].resolve().parents[:2]]
    return next((path for path in candidates if path.is_file()), None)


def read_items(
    source: object,
    options: ReadOptions,
    requested_roles: Collection[str],
    separator: str,
    no_skill_markers: Collection[str],
) -> pd.DataFrame:
    """Read an items table.

    Args:
        source: A path or a DataFrame.
        options: Supplies the encoding and the user's column names.
        requested_roles: A subset of `formats.ITEM_ROLES`.
        separator: A regular expression for the text between two skills.
        no_skill_markers: The values that stand for no skill.

    Returns:
        A text column for each requested role that the table has, indexed by item.

    Raises:
        UserError: The table has no item column, or two rows of an item conflict.
    """
    if isinstance(source, str | os.PathLike):
        source = files.find_files(os.fspath(source))[0]
    table = open_source_table(source, options, {})
    header = [normalize_column_name(name) for name in table.header]
    user_columns = {role: name for role, name in options.columns.items() if role in requested_roles}
    log_item_column = {"item": options.columns["item"]} if options.columns.get("item") else {}
    all_roles = ["item", *requested_roles]
    roles = columns.assign_columns(table, formats.GENERIC_TABLE, user_columns, log_item_column, all_roles)
    for role, name in _ITEM_TABLE_ALIASES:
        if role in all_roles and role not in roles and name in header:
            roles[role] = [header.index(name)]
    if "item" not in roles:
        raise UserError(
            f'{table.name} has no column for "item". {columns.format_header(table)}\nRename that column to "item".'
        )
    raw_cells = table.read_columns([indices[0] for indices in roles.values()])
    raw_columns = {
        role: Column(table.header[index], raw_cells[index], table.format_location)
        for role, (index, *_) in roles.items()
    }
    item = pd.Series(cells.parse_ids(raw_columns.pop("item"))).astype("str")
    values_by_role = {}
    for role, column in raw_columns.items():
        if role == "skill":
            skills = pd.Series(cells.parse_skill_sets(column, separator, no_skill_markers))
            values_by_role[role] = cells.merge_skill_sets(item, skills)
            continue
        values = pd.Series(cells.parse_ids(column) if role == "key" else cells.parse_texts(column)).astype("str")
        first_values = values.groupby(item).first()
        is_conflict = (item.notna() & values.notna() & (values != item.map(first_values))).to_numpy()
        column.reject_invalid(is_conflict, "differs from an earlier row for the same item", "Keep one of the two rows.")
        values_by_role[role] = first_values
    return pd.DataFrame(values_by_role)


def lookup_item_values(items: pd.DataFrame, role: str, item: pd.Categorical) -> pd.Categorical:
    """Return `items[role]` for each answer's `item`, or a missing value for an item that is not listed."""
    indices = cells.find_indices(items.index, item.categories)
    values = pd.concat([items[role].fillna(""), pd.Series([""], dtype="str")], ignore_index=True)
    return cells.build_categorical(np.append(indices, [-1])[item.codes], values)
