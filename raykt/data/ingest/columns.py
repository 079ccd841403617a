"""Assign a table's columns to roles."""

from collections.abc import Collection, Mapping

from raykt.data.ingest import formats
from raykt.data.ingest.formats import LogFormat
from raykt.data.io.tables import Table, normalize_column_name
from raykt.errors import UserError, format_option, truncate_text

RoleIndices = dict[str, list[int]]  # role → the indices of its columns, which are joined if there are several

_AMBIGUOUS_ROLE_NAMES = ("id", "key", "response")  # a column with such a name seldom has that role
_MAX_LISTED_COLUMNS = 30


def assign_columns(
    table: Table,
    log_format: LogFormat,
    user_columns: Mapping[str, str],
    stored_columns: Mapping[str, str],
    requested_roles: Collection[str] = tuple(formats.ROLE_ALIASES),
) -> RoleIndices:
    """Find each role's columns. `user_columns` take precedence, then `stored_columns`, the format and the aliases.

    Args:
        table: Supplies the header.
        log_format: The table's format.
        user_columns: The user's column name for a role. An empty name disables the role.
        stored_columns: The names in a training log's schema, which apply where the table has them.
        requested_roles: The roles to look up by their name or an alias.

    Returns:
        The column indices of each role that the table has.

    Raises:
        UserError: One of `user_columns` does not exist, or a role has two candidates.
    """
    roles: RoleIndices = {}
    for role, name in user_columns.items():
        roles[role] = _find_columns(table, name)
        if name and not roles[role]:
            raise UserError(
                f'{table.name} has no column "{name}". {format_header(table)}\n'
                f"Correct {format_option('columns', {role: 'NAME'})}"
            )
    for declared_columns in (stored_columns, log_format.columns):
        for role, name in declared_columns.items():
            indices = _find_columns(table, name)
            has_conflict = declared_columns is stored_columns and get_assigned_indices(roles) & set(indices)
            if role not in roles and not has_conflict and (indices or not name):
                roles[role] = indices
    decided_roles = set(roles)
    roles = {role: indices for role, indices in roles.items() if indices}
    if "time" in user_columns or "end" in user_columns:  # the user's clock replaces the format's
        roles = {
            role: indices for role, indices in roles.items() if role in user_columns or role not in ("time", "end")
        }
    assigned_indices = get_assigned_indices(roles)
    for role in requested_roles:
        if role in decided_roles:
            continue
        candidates = [] if role in _AMBIGUOUS_ROLE_NAMES else _match_names(table, {role}, assigned_indices)
        if role == "time" and candidates:
            candidates += _match_names(table, {"date"}, assigned_indices)
        if not candidates and log_format is formats.GENERIC_TABLE:
            candidates = _match_names(table, formats.get_aliases(role), assigned_indices)
        if candidates:
            roles[role] = _resolve_candidates(table, role, candidates)
    return roles


def get_assigned_indices(roles: RoleIndices) -> set[int]:
    """Return the indices of the columns that have a role."""
    return {index for indices in roles.values() for index in indices}


def list_unused_columns(table: Table, roles: RoleIndices) -> list[str]:
    """Return the non-empty names of the columns that have no role."""
    assigned_indices = get_assigned_indices(roles)
    return [name for index, name in enumerate(table.header) if index not in assigned_indices and name.strip()]


def _match_names(table: Table, names: Collection[str], excluded_indices: Collection[int]) -> list[int]:
    return [
        index
        for index, name in enumerate(table.header)
        if normalize_column_name(name) in names and index not in excluded_indices
    ]


def _resolve_candidates(table: Table, role: str, candidates: list[int]) -> list[int]:
    """Accept a single column, or a date column with a time column."""
    names = [table.header[index] for index in candidates]
    if len(names) == 1:
        return candidates
    if role == "time" and sorted(map(normalize_column_name, names)) == ["date", "time"]:
        return sorted(candidates, key=lambda index: normalize_column_name(table.header[index]))
    fix = f"Select one with {format_option('columns', {role: names[0]})}" if names[0] != names[1] else "Rename one."
    raise UserError(f'{table.name} has two columns for "{role}": "{names[0]}" and "{names[1]}".\n{fix}')


def _find_columns(table: Table, name: str) -> list[int]:
    """Return the indices for a name in the notation of `LogFormat.columns`, or an empty list."""
    if not name:
        return []
    if name in table.header:
        return [table.header.index(name)]
    if "|" in name:
        return next(filter(None, (_find_columns(table, choice) for choice in name.split("|"))), [])
    if "+" in name:
        matches = [_find_columns(table, component) for component in name.split("+")]
        return [indices[0] for indices in matches] if all(matches) else []
    target = normalize_column_name(name)
    for index, candidate in enumerate(map(normalize_column_name, table.header)):
        if candidate == target or (name.endswith("*") and candidate.startswith(target)):
            return [index]
    return []


def format_header(table: Table) -> str:
    """Return a sentence that lists the table's columns, for an error message."""
    names = [truncate_text(name, 40) for name in table.header if name.strip()]
    if len(names) > _MAX_LISTED_COLUMNS:
        names[_MAX_LISTED_COLUMNS:] = ["..."]
    return f"Found: {', '.join(names)}."


def make_missing_column_error(table: Table, roles: RoleIndices, role: str, *alternatives: str) -> UserError:
    """Return the error for a table that has neither `role` nor one of its `alternatives`."""
    unused_columns = list_unused_columns(table, roles)
    example = truncate_text(unused_columns[0]) if len(unused_columns) == 1 else "NAME"
    role_names = " or ".join(f'"{name}"' for name in (role, *alternatives))
    return UserError(
        f"{table.name} has no column for {role_names}. {format_header(table)}\n"
        f"Specify it with {format_option('columns', {role: example})}"
    )
