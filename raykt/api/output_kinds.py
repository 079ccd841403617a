"""The kinds of files that commands write, and how an earlier file of each kind is recognized by its content."""

import csv
import os
import re
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from raykt.data.io.writers import PARQUET_KIND_KEY, PARQUET_SUFFIXES, TABLE_SUFFIXES, get_compression, get_delimiter
from raykt.system.output_file import OutputKind

PLOT_CREATOR = "raykt mastery"
_SAMPLE_BYTES = 2**22  # read from each end of a file; a row of 100,000 states fits
_NUMBER = re.compile(r"-?\d+(\.\d+)?(e[+-]?\d+)?")


def _read_head(path: Path, compression: str | None = None) -> bytes:
    with pa.input_stream(path, compression) as stream:
        return stream.read(_SAMPLE_BYTES)


def _read_tail(path: Path) -> bytes:
    with path.open("rb") as stream:
        stream.seek(-min(path.stat().st_size, _SAMPLE_BYTES), os.SEEK_END)
        return stream.read()


def _make_table_kind(name: str, matches_rows: Callable[[list[str], list[str]], bool]) -> OutputKind:
    """Parquet files carry `name` in their metadata. Text files are recognized by their header and first row."""

    def matches(path: Path, suffix: str) -> bool:
        try:
            if suffix in PARQUET_SUFFIXES:
                return (pq.read_schema(path).metadata or {}).get(PARQUET_KIND_KEY) == name.encode()
            lines = _read_head(path, get_compression(suffix)).decode(errors="replace").splitlines(keepends=True)
            rows = csv.reader(lines, delimiter=get_delimiter(suffix))
            header = next(rows, [])
            # raykt quotes every text cell, but a header of identifiers never. Spreadsheets, pandas and R differ.
            if lines[0].startswith('"') == all(column.isidentifier() for column in header):
                return False
            return lines[rows.line_num].startswith('"') and matches_rows(header, next(rows))
        except (OSError, IndexError, csv.Error, pa.ArrowException):
            return False

    return OutputKind(name, TABLE_SUFFIXES, matches)


def _matches_predictions(header: list[str], row: list[str]) -> bool:
    return header == ["student", "item", "correct", "p_correct"] and len(row) == len(header)


def _matches_states(header: list[str], row: list[str]) -> bool:
    key_count = 4 if header[:4] == ["student", "step", "item", "correct"] else 1
    states = row[key_count:]
    if header[:1] != ["student"] or len(row) != len(header) or header[-2:] == ["correct", "p_correct"]:
        return False
    # States are unrounded floats, unlike the ids, results and grades of a user's table.
    return all(map(_NUMBER.fullmatch, states)) and any(re.search(r"\.\d{5}", state) for state in states)


def _matches_report(path: Path, _: str) -> bool:
    head = _read_head(path)
    return head.startswith(b"<!doctype html>") and b": raykt report</title>" in head


def _matches_results_table(path: Path, suffix: str) -> bool:
    """A document into which a table was pasted has text before the table or after its notes."""
    head = _read_head(path)
    if suffix == ".csv":
        return head.startswith(b"data,model,trial,winner,")
    last_line = _read_tail(path).rstrip().rpartition(b"\n")[2]
    has_origin_note = re.search(rb": fingerprint [0-9a-f]{16}; ", last_line) is not None
    return head.startswith((b"| model |", b"\\begin{tabular}")) and has_origin_note


def _matches_plot(path: Path, suffix: str) -> bool:
    head = _read_head(path)
    creator = PLOT_CREATOR.encode()
    if suffix == ".pdf":  # a document that embeds a plot also embeds its metadata, but has another header
        return head.startswith(b"%PDF-1.4\n%\xac\xdc \xab\xba") and b"/Creator (%b)" % creator in _read_tail(path)
    return creator in head[:2000]


PREDICTIONS = _make_table_kind("predictions file", _matches_predictions)
STATES = _make_table_kind("mastery file", _matches_states)
REPORT = OutputKind("report", (".html", ".htm"), _matches_report)
RESULTS_TABLE = OutputKind("table", (".csv", ".md", ".tex"), _matches_results_table)
PLOT = OutputKind("plot", (".png", ".svg", ".pdf"), _matches_plot, option="plot")
