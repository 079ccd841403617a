"""The three-line and four-line sequence files of knowledge-tracing benchmarks.

Each student is a header line, then comma-separated lines: items (four-line files only), skills, answers.
The header is the number of answers, or a running number and the student's id.
"""

import re
from itertools import dropwhile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from raykt.data import limits
from raykt.data.io import files
from raykt.data.io.size_budget import SizeBudget
from raykt.data.io.tables import FrameTable
from raykt.errors import UserError, truncate_text

_HEADER = re.compile(r"[0-9]{1,18}(,[\w.@-]+)?")
_LINE_OVERHEAD_BYTES = 150  # a tuple, an int and a str

type _NumberedLine = tuple[int, str]


def _normalize_line(line: str) -> str:
    """Undo what spreadsheets do: they pad short lines with delimiters, and may change the delimiter."""
    return line.translate({ord(";"): ",", ord("\t"): ",", ord('"'): None, ord(" "): None}).rstrip(",\r\n")


def _is_title(line: str) -> bool:
    """Return whether a line above the first student can be skipped. A table's header has more cells."""
    return line.count(",") < 2 and not _HEADER.fullmatch(line)


def is_sequence_file(first_lines: list[str]) -> bool:
    """Return whether the first line below any title is a student's header."""
    return bool(_HEADER.fullmatch(next(dropwhile(_is_title, map(_normalize_line, first_lines)), "")))


class SequenceTable(FrameTable):
    """A sequence file as a table with one row per answer.

    Raises:
        UserError: The file is malformed, ambiguous or over a limit.
    """

    def __init__(self, path: Path, codec: str) -> None:
        numbered_lines = _read_numbered_lines(path, codec)
        block_size = _detect_block_size(path, numbered_lines)
        lines = [line for _, line in numbered_lines]
        lists = [
            pc.split_pattern(pa.array(lines[offset::block_size], pa.large_string()), ",")
            for offset in range(1, block_size)
        ]
        lengths = pc.list_value_length(lists[0]).to_numpy()
        # A header that holds only a length has no id, so the file's name and the block's number identify the student.
        ids = [
            header.partition(",")[2] or f"{files.get_stem(path)}:{block_number}"
            for block_number, header in enumerate(lines[::block_size], start=1)
        ]
        columns = {"student": pd.Series(pd.Categorical(ids).repeat(lengths))}
        for role, values in zip(["item", "skill", "correct"][4 - block_size :], lists, strict=True):
            columns[role] = values.flatten().to_pandas()
        super().__init__(pd.DataFrame(columns), str(path))
        self.path = path
        self._end_rows = np.cumsum(lengths)
        self._answer_line_numbers = [line_number for line_number, _ in numbered_lines[block_size - 1 :: block_size]]

    def format_location(self, row: int) -> str:
        block_index = int(np.searchsorted(self._end_rows, row, side="right"))
        return f"{self.name}, line {self._answer_line_numbers[block_index]}"


def _read_numbered_lines(path: Path, codec: str) -> list[_NumberedLine]:
    """Return the normalized, non-empty lines below any title."""
    numbered_lines: list[_NumberedLine] = []
    cell_count = 0
    budget = SizeBudget(path)
    for line_number, line in enumerate(map(_normalize_line, files.iter_lines(path, codec)), start=1):
        if "\ufffd" in line:
            raise files.make_encoding_error(f"{path}, line {line_number}", codec)
        cell_count += line.count(",") + 1
        if cell_count > 4 * limits.MAX_ROWS:
            raise files.make_row_count_error(str(path))
        if line and (numbered_lines or not _is_title(line)):
            budget.add_bytes(len(line) + _LINE_OVERHEAD_BYTES)
            numbered_lines.append((line_number, line))
    return numbered_lines


def _detect_block_size(path: Path, lines: list[_NumberedLine]) -> int:
    """Return the number of lines per student."""
    errors = {block_size: _find_first_error(lines, block_size) for block_size in (3, 4)}
    valid_sizes = [block_size for block_size, error in errors.items() if error is None]
    if len(valid_sizes) == 2:
        raise UserError(
            f"{path} could have three or four lines per student. Convert it to a table with one row per answer."
        )
    if valid_sizes:
        return valid_sizes[0]
    line_number, problem = max(filter(None, errors.values()))  # the layout that parsed further is the intended one
    raise UserError(
        f"{path}, line {line_number}: {problem}.\n"
        "Each student needs a header line, then equally long lines of items (optional), skills and 0/1 answers."
    )


def _find_first_error(lines: list[_NumberedLine], block_size: int) -> tuple[int, str] | None:
    """Return the line number and the description of the first error, with `block_size` lines per student."""
    for start in range(0, len(lines), block_size):
        (line_number, header), *body = lines[start : start + block_size]
        if not _HEADER.fullmatch(header):
            return line_number, f'"{truncate_text(header, 20)}" is not a length or a pair of ids'
        if not body:
            return line_number, "the file ends before this student's answers"
        expected_length = body[0][1].count(",") + 1 if "," in header else int(header)
        for line_number, line in body:
            length = line.count(",") + 1
            if length != expected_length:
                return line_number, f"there are {length} values where {expected_length} are expected"
        if len(body) < block_size - 1:
            return line_number, "the file ends before this student's answers"
        invalid_answers = set(line.split(",")) - {"0", "1", "0.0", "1.0"}
        if invalid_answers:
            return line_number, f'the answer "{truncate_text(min(invalid_answers), 20)}" is not 0 or 1'
    return None
