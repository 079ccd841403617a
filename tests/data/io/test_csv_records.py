"""Records are split as the standard library's `csv` module splits them."""

import csv
import io

from hypothesis import given, settings
from hypothesis import strategies as st

from raykt.data.io.csv_records import count_record_lines, split_record


@settings(max_examples=500)
@given(text=st.text('a ,|""\n\r', max_size=25), delimiter=st.sampled_from(",|"))
def test_records_match_csv_module(text, delimiter):
    lines = io.StringIO(text, newline="").readlines()
    reader = csv.reader(lines, delimiter=delimiter)
    first_line = 0
    for record_count, expected in enumerate(reader, start=1):
        assert count_record_lines(lines, delimiter, record_count) == reader.line_num
        assert split_record("".join(lines[first_line : reader.line_num]), delimiter) == (expected or [""])
        first_line = reader.line_num
