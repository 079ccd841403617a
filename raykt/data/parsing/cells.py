"""Parse raw cells to ids, texts and skill sets. Each distinct cell is converted once."""

import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from raykt.data import limits
from raykt.errors import UserError, format_option, truncate_text

SKILL_JOIN = "~~"
_STRING_DTYPE = pd.StringDtype("pyarrow", np.nan)  # "str"
_INTEGRAL_FLOAT_OR_EMPTY = re.compile(r"(-?[0-9]+\.0+)?")
_LIST_ELEMENT = re.compile(r"'[^']*'|\"[^\"]*\"|\d+")
_LIST_LITERAL = re.compile(rf"\[((?:\s*(?:{_LIST_ELEMENT.pattern})\s*,?)*+)\]")  # a Python list, as pandas saves it


@dataclass(frozen=True)
class Column:
    """The raw cells of one column.

    Attributes:
        name: The column's name in the header.
        cells: Indexed by row number.
        format_location: Returns the file and line of a row number, for error messages.
    """

    name: str
    cells: pd.Series
    format_location: Callable[[int], str]

    def select_rows(self, mask: np.ndarray) -> Self:
        """Return the column with only the rows in the boolean `mask`."""
        return replace(self, cells=self.cells[mask])

    def reject_invalid(self, is_invalid: np.ndarray, problem: str, fix: str) -> None:
        """Report the first invalid cell, if there is one.

        Args:
            is_invalid: A boolean for each cell.
            problem: Completes a sentence whose subject is the cell's value.
            fix: The message's second line.

        Raises:
            UserError: A cell is invalid. The message has its file, line, column and value.
        """
        if is_invalid.any():
            index = int(is_invalid.argmax())
            location = self.format_location(int(self.cells.index[index]))
            value = truncate_text(self.cells.iloc[index])
            raise UserError(f'{location}, column "{truncate_text(self.name)}": "{value}" {problem}.\n{fix}')

    def factorize_text(self) -> tuple[np.ndarray, pd.Series]:
        """Return each cell's code, and the trimmed text of each code. A missing cell is the empty string."""
        cells = self.cells.map(_format_cell) if self.cells.dtype == object else self.cells
        codes, values = cells.array.factorize(use_na_sentinel=False)
        if not isinstance(values.dtype, pd.StringDtype):
            values = [_format_cell(value) for value in values]
        text = _convert_to_arrow(values).fill_null("")
        return codes, pd.Series(_convert_to_pandas(pc.utf8_trim_whitespace(text)))


def join_columns(columns: list[Column], role: str, separator: str = " / ") -> Column:
    """Concatenate, row by row, the `columns` that together fill `role`. Empty cells add no `separator`."""
    if len(columns) == 1:
        return columns[0]
    joined, *others = (names.take(codes).reset_index(drop=True) for codes, names in map(Column.factorize_text, columns))
    for text in others:
        # Some tutors name a step by a counter and the problem's name. That is still one item.
        is_redundant = (text == "") | (role == "item" and text.str.replace(r"^\d+ ", "", regex=True) == joined)
        joined = (joined + separator + text).mask(is_redundant, joined)
    name = "+".join(column.name for column in columns)
    return Column(name, joined.set_axis(columns[0].cells.index), columns[0].format_location)


def _convert_to_arrow(texts: Iterable[str]) -> pa.Array:
    """Return an Arrow array. On one student's few cells, its string functions are ten times faster than pandas'."""
    array = pa.array(getattr(texts, "array", texts), pa.large_string())
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def _convert_to_pandas(texts: pa.Array) -> pd.arrays.ArrowStringArray:
    return pd.arrays.ArrowStringArray(texts, dtype=_STRING_DTYPE)


def _format_cell(value: object) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, list | tuple | set | frozenset | np.ndarray):
        return SKILL_JOIN.join(map(_format_cell, value))
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return "" if pd.isna(value) else str(value)


def build_categorical(codes: np.ndarray, names: pd.Series) -> pd.Categorical:
    """Return `names[codes]` as a categorical. Names may repeat, and the empty string becomes a missing value."""
    text = _convert_to_arrow(names)
    is_nonempty = pc.binary_length(text).cast(pa.bool_())
    encoded = pc.if_else(is_nonempty, text, pa.nulls(len(text), text.type)).dictionary_encode()
    new_codes = encoded.indices.fill_null(-1).to_numpy()
    return pd.Categorical.from_codes(new_codes[codes], pd.Index(_convert_to_pandas(encoded.dictionary)), validate=False)


def compact_categories(values: pd.Categorical) -> pd.Categorical:
    """Drop the unused categories and sort the others, so that the codes do not depend on the order of the rows."""
    counts = np.bincount(values.codes.astype(np.int64) + 1, minlength=len(values.categories) + 1)[1:]
    used_codes = np.flatnonzero(counts)
    names = _convert_to_arrow(values.categories)
    used_codes = used_codes[pc.array_sort_indices(names.take(used_codes)).to_numpy()]
    new_codes = np.full(len(values.categories) + 1, -1, np.int32)
    new_codes[used_codes] = np.arange(len(used_codes))
    categories = pd.Index(_convert_to_pandas(names.take(used_codes)))
    return pd.Categorical.from_codes(new_codes[values.codes], categories, validate=False)


def find_indices(known_names: pd.Index, names: pd.Index) -> np.ndarray:
    """Return the index of each of `names` in `known_names`, or -1. Without an exact match, 12.0 matches 12."""
    indices = known_names.get_indexer(names)
    if (indices < 0).any():
        by_integer_name = pd.Series(np.arange(len(known_names)), strip_zero_fraction(known_names.astype("str")))
        by_integer_name = by_integer_name[~by_integer_name.index.duplicated()]
        fallback_indices = by_integer_name.reindex(strip_zero_fraction(names.astype("str")), fill_value=-1)
        indices = np.where(indices < 0, fallback_indices, indices)
    return indices


def strip_zero_fraction(names: pd.Series) -> pd.Series:
    """Rewrite each name such as 12.0 as 12."""
    return names.str.replace(r"^(-?\d+)\.0+$", r"\1", regex=True)


def _restore_integer_ids(names: pd.Series) -> pd.Series:
    """Undo the conversion to 1.0, 2.0, ... that a missing value causes in a column of integers."""
    return strip_zero_fraction(names) if all(map(_INTEGRAL_FLOAT_OR_EMPTY.fullmatch, names.array)) else names


def parse_ids(column: Column) -> pd.Categorical:
    """Parse cells as textual ids.

    Raises:
        UserError: An id has lost digits, as a float or in a spreadsheet.
    """
    if pd.api.types.is_float_dtype(column.cells):
        max_exact_integer = 2.0 ** (24 if column.cells.dtype.itemsize == 4 else 53)
        is_rounded = np.abs(column.cells.to_numpy(float, na_value=np.nan)) > max_exact_integer
        fix = "Load that column as text (dtype=str)."
        column.reject_invalid(is_rounded, "is an id that lost digits as a float", fix)
    codes, names = column.factorize_text()
    if pc.match_substring(_convert_to_arrow(names), "E+").true_count:
        column.reject_invalid(
            names.str.fullmatch(r"\d\.\d{1,5}E\+(1[1-9]|[2-9]\d)").to_numpy()[codes],
            "is a long id that a spreadsheet has rounded",
            "Export the log again, and import that column as text.",
        )
    return build_categorical(codes, _restore_integer_ids(names))


def parse_texts(column: Column) -> pd.Categorical:
    """Parse cells as text. Each run of whitespace becomes one space, since programs save line breaks differently."""
    codes, text = column.factorize_text()
    return build_categorical(codes, text.str.replace(r"\s+", " ", regex=True))


def parse_skill_sets(column: Column, separator: str, no_skill_markers: Collection[str]) -> pd.Categorical:
    """Parse cells as sets of skills.

    Args:
        column: Each cell holds separated skills, or a Python list.
        separator: A regular expression for the text between two skills.
        no_skill_markers: The values that stand for no skill.

    Returns:
        Each cell's skills, sorted and joined with `SKILL_JOIN`.

    Raises:
        UserError: A cell has too many skills.
    """
    codes, names = column.factorize_text()
    separator_pattern = re.compile(f"{SKILL_JOIN}|{separator}")

    def split_skills(name: str) -> list[str]:
        list_literal = _LIST_LITERAL.fullmatch(name)
        if list_literal:
            skills = {element.strip("'\"") for element in _LIST_ELEMENT.findall(list_literal[1])}
        else:
            skills = {element.strip() for element in separator_pattern.split(name)}
        return sorted(skills - {"", *no_skill_markers})

    skill_sets = [split_skills(name) for name in _restore_integer_ids(names).tolist()]
    column.reject_invalid(
        np.array([len(skills) > limits.MAX_SKILLS_PER_ANSWER for skills in skill_sets], bool)[codes],
        f"is over the limit of {limits.MAX_SKILLS_PER_ANSWER} skills for one answer",
        f"Check {format_option('skill_separator')} and {format_option('columns', {'skill': 'NAME'})}.",
    )
    return build_categorical(codes, pd.Series([SKILL_JOIN.join(skills) for skills in skill_sets], dtype="str"))


def merge_skill_sets(groups: pd.Series, skills: pd.Series) -> pd.Series:
    """Return the union of the `skills` of each group's rows, indexed by group. Groups without skills are omitted."""
    pairs = pd.DataFrame({"group": groups, "skill": skills}).dropna().drop_duplicates()
    unions: dict[object, set[str]] = {}
    for group, joined in zip(pairs["group"].tolist(), pairs["skill"].tolist(), strict=True):
        unions.setdefault(group, set()).update(joined.split(SKILL_JOIN))
    return pd.Series([SKILL_JOIN.join(sorted(names)) for names in unions.values()], list(unions), dtype="str")
