"""Parse raw cells to numbers and scores. Each distinct cell is converted once."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
import pandas as pd

from raykt.data.parsing.cells import Column
from raykt.errors import format_option

DecimalMark = Literal["point", "comma", "none"]  # with "none", both characters separate thousands
DecimalMarks = dict[str, DecimalMark]  # by column name

_FLOAT_PATTERN = r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?"
_COMMA_GROUPED = r"-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?"
_NUMBER_PATTERNS: dict[DecimalMark, str] = {
    "point": rf"[-+]?\d*\.\d*([eE][-+]?\d+)?|{_COMMA_GROUPED}",
    "comma": r"[-+]?\d*,\d+([eE][-+]?\d+)?|-?[1-9]\d{0,2}(\.\d{3})+(,\d+)?",
    "none": r"0|-?[1-9]\d{0,2}([.,]\d{3})*",
}
_MISSING_MARKERS = ("", "na", "n/a", "#n/a", "nan", "nat", "null", "none", ".", "-", "\\n")  # not applied to ids
_ANSWER_WORDS = dict.fromkeys(["true", "t", "yes", "y", "correct", "right", "wahr", "vrai", "verdadero"], 1.0)
_ANSWER_WORDS |= dict.fromkeys(["false", "f", "no", "n", "incorrect", "wrong", "falsch", "faux", "falso"], 0.0)


def parse_floats(
    column: Column,
    codes: np.ndarray,
    text: pd.Series,
    is_integral: bool = False,
    decimal_marks: DecimalMarks | None = None,
) -> np.ndarray:
    """Parse distinct texts as floats. All cells of a column share one decimal mark.

    Args:
        column: The source of the texts.
        codes: Each cell's index into `text`.
        text: The distinct texts.
        is_integral: Whether integers are expected, so that 24.906 and 24,906 have thousands separators.
        decimal_marks: Stored decisions. The column's applies unless a cell contradicts it; else the mark is inferred
            from the cells and added.

    Returns:
        The value of each text, or NaN if it is not a number.

    Raises:
        UserError: The meaning of a comma is ambiguous.
    """
    decimal_marks = {} if decimal_marks is None else decimal_marks
    is_numeric = text.str.fullmatch(_FLOAT_PATTERN)
    has_point = (text.str.contains(".", regex=False) & is_numeric).any()
    may_be_grouped = is_integral or decimal_marks.get(column.name, "point") != "point"
    may_be_localized = not is_numeric.all() and text[~is_numeric].str.contains(r"\d", regex=True).any()
    if (has_point and may_be_grouped) or may_be_localized:
        text = _normalize_numbers(column, codes, text, is_integral, decimal_marks)
        is_numeric = text.str.fullmatch(_FLOAT_PATTERN)
    elif has_point:
        decimal_marks[column.name] = "point"
    return text.where(is_numeric).astype("float64[pyarrow]").to_numpy(float, na_value=np.nan, copy=True)


def _normalize_numbers(
    column: Column, codes: np.ndarray, text: pd.Series, is_integral: bool, decimal_marks: DecimalMarks
) -> pd.Series:
    """Rewrite localized numbers to match `_FLOAT_PATTERN`, and record the column's decimal mark."""
    text = text.str.replace(r"(\d)['\s\x{a0}\x{202f}](\d{3})", r"\1\2", regex=True)
    has_separator = text.str.contains(r"\d[.,]|[.,]\d", regex=True)
    if not has_separator.any():
        return text
    mark = decimal_marks.get(column.name)
    if mark is None or not text[has_separator].str.fullmatch(_NUMBER_PATTERNS[mark]).all():
        mark = _infer_decimal_mark(column, codes, text, is_integral)
        decimal_marks[column.name] = mark
    return _normalize_separators(text, mark)


def _infer_decimal_mark(column: Column, codes: np.ndarray, text: pd.Series, is_integral: bool) -> DecimalMark:
    if is_integral and (text.str.fullmatch(_NUMBER_PATTERNS["none"]).to_numpy() | mark_missing(text)).all():
        return "none"
    if not text.str.contains(r",|\..*\.", regex=True).any():
        return "point"
    is_comma_grouped = text.str.fullmatch(_COMMA_GROUPED)
    fits_decimal_comma = text.str.fullmatch(r"-?[\d.]*,\d+(e[-+]?\d+)?|-?\d{1,3}(\.\d{3}){2,}", case=False)
    if (fits_decimal_comma & ~is_comma_grouped).any():
        return "comma"
    if not (is_comma_grouped & text.str.contains(r",.*[,.]", regex=True)).any():
        column.reject_invalid(
            is_comma_grouped.to_numpy()[codes],
            "may have a decimal comma or a thousands separator",
            "Save the column without thousands separators, or with decimal points.",
        )
    return "point"


def _normalize_separators(text: pd.Series, mark: DecimalMark) -> pd.Series:
    """Remove the thousands separators, and replace a decimal comma with a point."""
    if mark == "none":
        return text.str.replace(r"(\d)[.,]", r"\1", regex=True)
    if mark == "comma":
        needs_conversion = text.str.contains(r",|^-?[1-9]\d{0,2}(?:\.\d{3})+$", regex=True)
        return text.mask(needs_conversion, text.str.replace(".", "").str.replace(",", "."))
    if not text.str.contains(",", regex=False).any():
        return text
    return text.mask(text.str.fullmatch(_COMMA_GROUPED), text.str.replace(",", ""))


def mark_missing(text: pd.Series) -> np.ndarray:
    """Return whether each text stands for a missing number."""
    return text.str.lower().isin(_MISSING_MARKERS).to_numpy()


def _get_typed_numbers(column: Column) -> np.ndarray:
    """Return the values of a column that has a numeric dtype."""
    values = column.cells.to_numpy(float, na_value=np.nan)
    column.reject_invalid(np.isinf(values), "is not a finite number", "Correct it, or leave the cell empty.")
    return values


def parse_numbers(
    column: Column, role: str | None = None, is_integral: bool = False, decimal_marks: DecimalMarks | None = None
) -> np.ndarray:
    """Parse cells as numbers. Durations such as h:mm:ss become seconds.

    Args:
        column: The raw cells.
        role: The column's role, if the error message may suggest ignoring it.
        is_integral: Whether integers are expected, so that 24.906 and 24,906 have thousands separators.
        decimal_marks: As for `parse_floats`.

    Returns:
        A float for each cell, or NaN where it is missing.

    Raises:
        UserError: A cell is not a number.
    """
    if pd.api.types.is_timedelta64_dtype(column.cells):
        return column.cells.dt.total_seconds().to_numpy(float, na_value=np.nan)
    if pd.api.types.is_numeric_dtype(column.cells):
        return _get_typed_numbers(column)
    codes, text = column.factorize_text()
    values = parse_floats(column, codes, text, is_integral, decimal_marks)
    is_duration = text.str.fullmatch(r"(\d+ days? )?\d+:\d\d:\d\d(\.\d+)?").to_numpy()
    values[is_duration] = pd.to_timedelta(text[is_duration], errors="coerce").dt.total_seconds()
    fix = f"Correct it, or ignore the column with {format_option('columns', {role: ''})}" if role else "Correct it."
    column.reject_invalid((np.isnan(values) & ~mark_missing(text))[codes], "is not a number", fix)
    return values[codes]


def parse_scores(
    column: Column, answer_words: Mapping[str, float], unknown_word_score: float | None, decimal_marks: DecimalMarks
) -> np.ndarray:
    """Parse cells as the scores of answers.

    Args:
        column: The raw cells: numbers, percentages or words.
        answer_words: The scores of lowercase words, in addition to the defaults such as true and false.
        unknown_word_score: The score of any other word. None rejects such words.
        decimal_marks: As for `parse_floats`.

    Returns:
        A float for each cell, or NaN where there is no answer.

    Raises:
        UserError: A cell is not a score.
    """
    if pd.api.types.is_numeric_dtype(column.cells):
        return _get_typed_numbers(column)
    codes, text = column.factorize_text()
    text = text.str.lower()
    word_scores = {**_ANSWER_WORDS, **answer_words}
    values = parse_floats(column, codes, text.str.removesuffix("%").str.strip(), decimal_marks=decimal_marks)
    is_word = text.isin(list(word_scores)).to_numpy()
    values[is_word] = text[is_word].map(word_scores)
    is_unknown = np.isnan(values) & ~is_word & ~mark_missing(text)
    if unknown_word_score is None:
        column.reject_invalid(
            is_unknown[codes],
            "is neither correct nor incorrect",
            "Use 0/1, true/false, yes/no or correct/incorrect, or select another column with "
            + format_option("columns", {"correct": "NAME"}),
        )
    values[is_unknown] = unknown_word_score
    return values[codes]
