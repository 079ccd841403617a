"""Parse the `time`, `end` and `elapsed` columns, and infer the units that the schema stores."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from raykt.data.ingest.clock import check_looks_like_durations
from raykt.data.ingest.formats import GENERIC_TABLE, LogFormat
from raykt.data.ingest.groups import CLOCK_ROLES
from raykt.data.ingest.schema import LogSchema
from raykt.data.io.tables import normalize_column_name
from raykt.data.parsing import number_cells
from raykt.data.parsing.cells import Column
from raykt.data.parsing.number_cells import DecimalMarks
from raykt.data.parsing.timestamps import parse_timestamps
from raykt.errors import UserError, format_option, truncate_text

_MILLISECONDS = re.compile(r"(^|[\W_])ms($|[\W_])|[a-z]Ms$|(?i:\bms\b|_ms$|millis|(elapsed|time|duration)ms$)")
_MINUTES = re.compile(r"(?i)minutes|[\W_]mins?\W?$")
_SECONDS = re.compile(r"(?i)seconds|[\W_](s|secs?)\W?$")


def is_start_name(name: str | None) -> bool:
    """Return whether a column's name says that it holds the time at which a question was shown."""
    return bool(re.search("start|begin|began|shown|presented|opened", normalize_column_name(name)))


def _get_declared_unit(column: Column, log_format: LogFormat) -> float | None:
    """Return the seconds per unit of an `elapsed` column, if its name, its cells or the format state them."""
    for pattern, unit in ((_MILLISECONDS, 0.001), (_MINUTES, 60.0), (_SECONDS, 1.0)):
        if pattern.search(column.name):
            return unit
    if log_format is not GENERIC_TABLE:
        return log_format.elapsed_unit
    return 1.0 if any(":" in str(cell) for cell in column.cells.array[:20]) else None


def _parse_elapsed(column: Column, is_integral: bool, decimal_marks: DecimalMarks | None = None) -> np.ndarray:
    elapsed = number_cells.parse_numbers(column, "elapsed", is_integral, decimal_marks)
    return np.where(elapsed >= 0, elapsed, np.nan)


def _add_elapsed(rows: pd.DataFrame, column: Column, log_format: LogFormat, schema: LogSchema) -> LogSchema:
    """Add `elapsed` in the column's unit, and return the schema with that unit, or None if it is unknown."""
    unit = _get_declared_unit(column, log_format)
    rows["elapsed"] = _parse_elapsed(column, unit is not None and unit < 1, schema.decimal_marks)
    if unit is None and normalize_column_name(column.name) == normalize_column_name(schema.columns.get("elapsed")):
        unit = schema.clock.elapsed_unit
    return replace(schema, clock=replace(schema.clock, elapsed_unit=unit))


def infer_time_columns(
    rows: pd.DataFrame, columns: dict[str, Column], log_format: LogFormat, schema: LogSchema, is_start_stated: bool
) -> tuple[LogSchema, list[str]]:
    """Add the columns to `rows`, inferring the time unit and the date order.

    Args:
        rows: The typed rows, which are modified.
        columns: The raw cells, by role.
        log_format: The log's format.
        schema: The decisions so far. Its evidence and decimal marks are extended.
        is_start_stated: Whether the user or the column's name says that `time` holds starts.

    Returns:
        The updated schema, and the clock roles whose cells have no time of day.

    Raises:
        UserError: A cell is malformed or ambiguous, or `time` seems to hold durations.
    """
    unit = log_format.time_unit
    date_roles = []
    for role in (role for role in CLOCK_ROLES if role in columns):
        column = columns[role]
        clock = parse_timestamps(column, schema.date_order, unit, schema.decimal_marks)
        if clock.unit == "seconds" and _MILLISECONDS.search(column.name):
            clock = parse_timestamps(column, schema.date_order, "milliseconds", schema.decimal_marks)
        rows[role] = clock.seconds
        if clock.is_date_only:
            date_roles.append(role)
        if clock.date_order != schema.date_order and clock.date_order:
            schema = replace(schema, date_order=clock.date_order)
            schema.evidence["date order"] = f"{clock.date_order}: a day above 12, or periods between the fields"
        if not np.isnan(clock.seconds).all():
            unit = unit or clock.unit
    if unit in ("seconds", "milliseconds") and log_format.time_unit is None:
        schema.evidence["time unit"] = f"{unit} from an arbitrary origin: the values are not calendar times"
        name = columns["time"].name if "time" in columns else ""
        if (
            normalize_column_name(name) in ("time", "timems")
            and not is_start_stated
            and check_looks_like_durations(rows)
        ):
            location = columns["time"].format_location(int(rows["row"].iloc[0]))
            raise UserError(
                f'{location}, column "{truncate_text(name)}" looks like durations, '
                "not timestamps: its small numbers rise and fall within each history.\n"
                f"Specify {format_option('columns', {'elapsed': name})} or {format_option('columns', {'time': name})}."
            )
    schema = replace(schema, clock=replace(schema.clock, time_unit=unit or "calendar"))
    if "elapsed" in columns:
        schema = _add_elapsed(rows, columns["elapsed"], log_format, schema)
    return schema, date_roles


def parse_time_columns(
    rows: pd.DataFrame, columns: dict[str, Column], log_format: LogFormat, schema: LogSchema
) -> LogSchema:
    """Add the columns to `rows` in the units of a stored schema, and return it with this data's `elapsed_unit`."""
    unit = log_format.time_unit or schema.clock.time_unit
    for role in (role for role in CLOCK_ROLES if role in columns):
        rows[role] = parse_timestamps(columns[role], schema.date_order, unit, schema.decimal_marks).seconds
    return _add_elapsed(rows, columns["elapsed"], log_format, schema) if "elapsed" in columns else schema


def parse_format1(
    rows: pd.DataFrame, columns: dict[str, Column], log_format: LogFormat, date_order: str | None
) -> list[str]:
    """Add the columns to `rows` in seconds, and return the clock roles that are neither constant nor date-only."""
    if "elapsed" in columns:
        unit = 0.001 if _MILLISECONDS.search(columns["elapsed"].name) else log_format.elapsed_unit
        rows["elapsed"] = _parse_elapsed(columns["elapsed"], unit < 1) * unit
    real_clocks = []
    for role in (role for role in CLOCK_ROLES if role in columns):
        clock = parse_timestamps(columns[role], date_order, log_format.time_unit)
        rows[role] = clock.seconds
        if not clock.is_date_only and rows[role].min() < rows[role].max():
            real_clocks.append(role)
    return real_clocks
