"""Parse raw cells to seconds since 1970, UTC."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from raykt.data.parsing import number_cells
from raykt.data.parsing.cells import Column
from raykt.errors import UserError, format_option, truncate_text

DAY = 86_400
# "calendar" numbers are epoch times, day numbers or yyyymmdd. The others count from an arbitrary origin.
TimeUnit = Literal["calendar", "seconds", "milliseconds"]
_DAY_NUMBER_1970 = 25_569
_DAY_NUMBER_2100 = 73_050
_TIMESTAMP_PATTERN = (
    r"^(?P<date>[^:]*?)(?:(?:,? +|t|, ?| at )(?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>(?:[0-5]\d|60)(?:[.,]\d+)?))?[ \x{202f}]?(?P<meridiem>[ap]?)(?:\.?m\.?)?"
    r" ?(?:z|utc|gmt)? ?(?:(?P<sign>[-+])(?P<zone_hour>\d\d?):?(?P<zone_minute>\d\d)?)?(?P<year> \d{4})?)?$"
)


@dataclass(frozen=True)
class Timestamps:
    """A parsed column of timestamps."""

    seconds: np.ndarray  # NaN where missing
    is_date_only: bool  # no cell has a time of day
    unit: TimeUnit = "calendar"
    date_order: str | None = None  # if some date needed one


def parse_timestamps(
    column: Column,
    date_order: str | None,
    unit: TimeUnit | None,
    decimal_marks: number_cells.DecimalMarks | None = None,
) -> Timestamps:
    """Parse cells as timestamps.

    Args:
        column: The raw cells: text, numbers or datetimes.
        date_order: "dmy" or "mdy". None infers it from the column.
        unit: The unit of numeric cells. None infers it from the column.
        decimal_marks: As for `number_cells.parse_floats`.

    Returns:
        The timestamps, with the unit and date order that were applied.

    Raises:
        UserError: A cell is malformed or ambiguous.
    """
    if pd.api.types.is_datetime64_any_dtype(column.cells):
        datetimes = pd.DatetimeIndex(column.cells)
        is_date_only = bool((datetimes.dropna() == datetimes.dropna().normalize()).all())
        return Timestamps(_convert_to_epoch_seconds(datetimes), is_date_only)
    if pd.api.types.is_timedelta64_dtype(column.cells):
        return _parse_numeric_timestamps(column, number_cells.parse_numbers(column, "time"), "seconds")
    if pd.api.types.is_numeric_dtype(column.cells):
        return _parse_numeric_timestamps(column, number_cells.parse_numbers(column, "time"), unit)
    codes, text = column.factorize_text()
    is_missing = number_cells.mark_missing(text)
    is_numeric = text[~is_missing].head(100).str.fullmatch(r"[-+]?(\d+|[\d,.' ]+)([eE][-+]?\d+)?").all()
    if not is_numeric or text.head(100).str.fullmatch(r"\d{1,4}\.\d\d?\.\d\d(\d\d)?").any():  # such as 31.03.2024
        return _parse_text_timestamps(column, codes, text.str.lower(), is_missing, date_order)
    column.reject_invalid(
        text.str.fullmatch(r"\d[.,]\d{1,5}E\+\d\d").to_numpy()[codes],
        "is a timestamp that a spreadsheet has rounded",
        "Export the log again, as text.",
    )
    values = number_cells.parse_floats(column, codes, text, decimal_marks=decimal_marks)
    column.reject_invalid((np.isnan(values) & ~is_missing)[codes], "is not a timestamp", _format_fix())
    return _parse_numeric_timestamps(column, values[codes], unit)


def parse_timestamp(value: object, name: str, date_order: str | None, unit: TimeUnit | None = None) -> float:
    """Parse one timestamp, in any format that a log may use.

    Args:
        value: A string, number or datetime.
        name: The option that supplied `value`, for the error message.
        date_order: "dmy" or "mdy". None infers it.
        unit: The unit of a number. None infers it.

    Returns:
        Seconds since 1970, or since the origin of a relative clock.

    Raises:
        UserError: `value` is not a timestamp.
    """
    try:
        seconds = parse_timestamps(Column(name, pd.Series([value]), lambda _: name), date_order, unit).seconds[0]
    except UserError:
        seconds = np.nan
    if np.isnan(seconds):
        raise UserError(
            f'{name} must be a time such as 2024-03-31 or "2024-03-31 14:05", got "{truncate_text(value)}".'
        )
    return float(seconds)


def _format_fix() -> str:
    option = format_option("columns", {"time": ""})
    return f"Use timestamps like 2024-03-31 14:05:00, or ignore the column with {option}"


def _convert_to_epoch_seconds(datetimes: pd.DatetimeIndex) -> np.ndarray:
    naive = datetimes if datetimes.tz is None else datetimes.tz_convert(None)
    return (naive.as_unit("us").to_numpy() - np.datetime64(0, "us")) / np.timedelta64(1, "s")


def _mark_day_numbers(values: np.ndarray) -> np.ndarray:
    """Return which values are a spreadsheet's day numbers from 1970 to 2100."""
    return (values >= _DAY_NUMBER_1970) & (values <= _DAY_NUMBER_2100)


def _mark_packed_dates(values: np.ndarray) -> np.ndarray:
    """Return which values are dates written as yyyymmdd."""
    is_date = (values >= 1970_01_01) & (values <= 2100_01_01)
    is_date[is_date] = (values[is_date] % 100 <= 31) & (values[is_date] // 100 % 100 <= 12)
    return is_date


def _infer_unit(column: Column, values: np.ndarray) -> TimeUnit:
    present = values[~np.isnan(values)]
    if _mark_day_numbers(present).all() or _mark_packed_dates(present).all():
        return "calendar"
    if present.max() > 1e12 and np.median(present) > 1e12:
        is_in_seconds = (values > 1e9) & (values < 1e10)
        column.reject_invalid(is_in_seconds, "is in seconds, but other timestamps are not", _format_fix())
    return "calendar" if (present >= 1e8).sum() >= 0.99 * (present > 0).sum() > 0 else "seconds"


def _convert_calendar_numbers(values: np.ndarray) -> np.ndarray:
    """Convert each value according to its magnitude, so that the result depends on no other row."""
    # From 1e11, epoch seconds would be past the year 5000: these are milli-, micro- or nanoseconds.
    seconds = values / np.array([1, 1e3, 1e6, 1e9])[np.searchsorted([1e11, 1e14, 1e17], values, side="right")]
    is_day_number = _mark_day_numbers(values)
    seconds[is_day_number] = np.round((values[is_day_number] - _DAY_NUMBER_1970) * DAY, 3)
    is_packed = _mark_packed_dates(values)
    if is_packed.any():
        seconds[is_packed] = _convert_to_epoch_seconds(
            pd.to_datetime(values[is_packed], format="%Y%m%d", errors="coerce")
        )
    return seconds


def _parse_numeric_timestamps(column: Column, values: np.ndarray, unit: TimeUnit | None) -> Timestamps:
    unit = unit or _infer_unit(column, values)
    if unit == "milliseconds":
        return Timestamps(values * 0.001, is_date_only=False, unit=unit)
    seconds = _convert_calendar_numbers(values) if unit == "calendar" else values
    return Timestamps(seconds, is_date_only=not (seconds % DAY > 0).any(), unit=unit)


def _parse_text_timestamps(
    column: Column, codes: np.ndarray, text: pd.Series, is_missing: np.ndarray, date_order: str | None
) -> Timestamps:
    fields = pc.extract_regex(pa.array(text), _TIMESTAMP_PATTERN)

    def get_field(name: str) -> pd.Series:
        return pc.struct_field(fields, name).to_pandas().fillna("")

    def parse_field(name: str) -> np.ndarray:
        field_codes, values = pd.factorize(get_field(name))
        return np.array([float(value.replace(",", ".") or 0) for value in values])[field_codes]

    hour = parse_field("hour")
    meridiem = get_field("meridiem")
    hour = np.where(meridiem == "", hour, hour % 12 + 12 * (meridiem == "p"))
    time_of_day = hour * 3600 + parse_field("minute") * 60 + parse_field("second")
    offset_sign = np.where(get_field("sign") == "-", -1, 1)
    utc_offset = (parse_field("zone_hour") * 3600 + parse_field("zone_minute") * 60) * offset_sign
    date_codes, dates = pd.factorize(get_field("date") + get_field("year"))
    midnights, date_order = _parse_dates(column, date_codes[codes], pd.Series(dates), date_order)
    midnights = midnights[date_codes]
    column.reject_invalid((np.isnan(midnights) & ~is_missing)[codes], "is not a date and time", _format_fix())
    seconds = (midnights + time_of_day - utc_offset)[codes]
    return Timestamps(seconds, is_date_only=not time_of_day.any(), date_order=date_order)


def _parse_dates(
    column: Column, codes: np.ndarray, dates: pd.Series, date_order: str | None
) -> tuple[np.ndarray, str | None]:
    """Return the midnight of each distinct date, and the order of day and month, which all dates of a column share."""
    fields = dates.str.extract(r"^(?P<first>\d\d?)(?P<separator>[-/.]) ?(?P<second>\d\d?)[-/.] ?(?P<year>\d\d|\d{4})$")
    first = fields["first"].astype(float).to_numpy()
    second = fields["second"].astype(float).to_numpy()
    if date_order is None:
        if (first > 12).any() or (fields["separator"] == ".").any():
            date_order = "dmy"
        elif (second > 12).any():
            date_order = "mdy"
        else:
            column.reject_invalid(
                (np.abs(first - second) > 0)[codes],
                "may have the day or the month first",
                f"Specify {format_option('date_order', 'dmy')} or {format_option('date_order', 'mdy')}",
            )
    is_day_first = date_order == "dmy"
    column.reject_invalid(
        ((second if is_day_first else first) > 12)[codes],
        f"does not have the {'day' if is_day_first else 'month'} first",
        f"Use the same order in every date, and check {format_option('date_order')}",
    )
    day = fields["first" if is_day_first else "second"]
    month = fields["second" if is_day_first else "first"]
    is_numeric = fields["first"].notna()
    month_first_dates = dates.mask(is_numeric, month + "/" + day + "/" + fields["year"])
    is_complete = is_numeric | dates.str.fullmatch(  # the parser would fill a missing field from today's date
        r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d{8}|([a-z]+,? )?(\d\d?\w*[-/. ]+[a-z]+|[a-z]+\.? +\d\d?[a-z]*)[-/., ]+\d{2,4}"
    )
    parsed = pd.to_datetime(month_first_dates.where(is_complete), format="mixed", errors="coerce")
    return _convert_to_epoch_seconds(pd.DatetimeIndex(parsed)), date_order
