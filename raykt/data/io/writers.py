"""Writers of tables: CSV that is safe to open in a spreadsheet, TSV and Parquet."""

from pathlib import Path
from typing import IO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

PARQUET_SUFFIXES = (".parquet", ".pq")
PARQUET_KIND_KEY = b"raykt"
_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_COMPRESSED_SUFFIXES = tuple(text + compression for text in (".csv", ".tsv") for compression in _COMPRESSIONS)
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *PARQUET_SUFFIXES, *_COMPRESSED_SUFFIXES)
_FORMULA = r"(\s*[=+\-@＝＋－＠]|[\t\r])"  # noqa: RUF001


def _escape_formulas(text: pa.Array) -> pa.Array:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula, except negative numbers."""
    is_number = pc.match_substring_regex(text, r"^-\d+(\.\d+)?$")
    return pc.if_else(is_number, text, pc.replace_substring_regex(text, f"^{_FORMULA}", r"'\1"))


def unescape_formulas(text: pd.Series) -> pd.Series:
    """Remove the apostrophes that `write_csv` adds to text that looks like a formula."""
    return text.str.replace(f"^'{_FORMULA}", r"\1", regex=True)


def write_csv(frame: pd.DataFrame, path: Path | IO[bytes], delimiter: str = ",") -> None:
    """Write the columns of `frame`, without its index, and escape text that looks like a formula."""
    columns = []
    for _, column in frame.items():
        if pd.api.types.is_numeric_dtype(column):
            columns.append(pa.array(column))
        else:
            codes, names = pd.factorize(column)
            columns.append(
                _escape_formulas(pa.array(list(map(str, names)), pa.string())).take(pa.array(codes, mask=codes < 0))
            )
    names = _escape_formulas(pa.array(list(map(str, frame.columns)))).to_pylist()
    header_quoting = "none" if all(name.isidentifier() for name in names) else "needed"
    options = pyarrow.csv.WriteOptions(delimiter=delimiter, quoting_header=header_quoting)
    pyarrow.csv.write_csv(pa.table(columns, names=names), path, options)


def get_delimiter(suffix: str) -> str:
    """Return the delimiter of the text format that `suffix` names."""
    return "\t" if suffix.startswith(".tsv") else ","


def get_compression(suffix: str) -> str | None:
    """Return Arrow's name of the compression that `suffix` names, if any."""
    return _COMPRESSIONS.get(suffix[suffix.rfind(".") :])


def write_table(frame: pd.DataFrame, stream: IO[bytes], suffix: str, kind: str) -> None:
    """Write the columns of `frame`, without its index.

    Args:
        frame: The table. Column names may repeat.
        stream: The destination, which need not be seekable.
        suffix: The format, one of `TABLE_SUFFIXES`.
        kind: What the table holds, for a Parquet file's metadata.
    """
    if suffix in PARQUET_SUFFIXES:
        columns = [pa.array(column) for _, column in frame.items()]
        table = pa.table(columns, names=list(map(str, frame.columns)), metadata={PARQUET_KIND_KEY: kind})
        pq.write_table(table, stream)
        return
    with pa.output_stream(stream, get_compression(suffix)) as compressed:
        write_csv(frame, compressed, get_delimiter(suffix))
