"""Split single CSV records, which Arrow's reader cannot do.

The `csv` module would need a larger `field_size_limit`, which is process-wide. The dialect is its default one: a quote
is special only at the start of a cell, and is escaped by doubling.
"""

import re
from collections.abc import Iterable
from functools import cache

_QUOTED_TEXT = r'(?:[^"]++|"")*+'


@cache
def _compile_cell_pattern(delimiter: str) -> re.Pattern[str]:
    """Match a delimiter and the next cell. The groups are the cell's quoted and unquoted parts."""
    delimiter = re.escape(delimiter)
    return re.compile(rf'{delimiter}(?:"({_QUOTED_TEXT})"?)?([^{delimiter}\r\n]*)')


@cache
def _compile_record_pattern(delimiter: str) -> re.Pattern[str]:
    """Match a record in which every quote is closed."""
    delimiter = re.escape(delimiter)
    cell = rf'(?:"{_QUOTED_TEXT}"|(?!"))[^{delimiter}]*+'
    return re.compile(rf"{cell}(?:{delimiter}{cell})*+")


def split_record(record: str, delimiter: str) -> list[str]:
    """Return the cells of one record. A cell with an unclosed quote extends to the end, line terminator included."""
    if '"' not in record:
        return record.rstrip("\r\n").split(delimiter)
    cells = _compile_cell_pattern(delimiter).findall(delimiter + record)
    return [quoted.replace('""', '"') + unquoted for quoted, unquoted in cells]


def count_record_lines(lines: Iterable[str], delimiter: str, record_count: int) -> int:
    """Return the number of `lines` that the first `record_count` records occupy. Cells may contain line breaks."""
    match_record = _compile_record_pattern(delimiter).fullmatch
    line_count = 0
    is_quote_open = False
    for line in lines:
        if record_count <= 0:
            break
        line_count += 1
        if '"' in line:
            is_quote_open = not match_record('"' + line if is_quote_open else line)
        if not is_quote_open:
            record_count -= 1
    return line_count
