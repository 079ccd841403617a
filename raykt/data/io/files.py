"""Resolve a path, directory or glob to files, and read their decompressed bytes and lines."""

import bz2
import codecs
import glob
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from raykt.data import limits
from raykt.errors import UserError, format_option

_DATA_SUFFIXES = {".csv", ".tsv", ".txt", ".tab", ".parquet", ".pq", ".xlsx", ".xlsm"}


class EncodingError(UserError):
    """A file's bytes are invalid in the encoding that was used to read it."""


def _open_single_zip_member(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        members = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
        if len(members) != 1:
            raise UserError(
                f"{path} must contain one file, but contains {len(members)}. Extract it, and pass the log or its "
                "directory."
            )
        return archive.open(members[0])


_DECOMPRESSORS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": pa.input_stream,
    ".zip": _open_single_zip_member,
}


def _list_data_files(directory: Path) -> list[Path]:
    """List the paths below `directory` that have a data suffix, except hidden and temporary ones."""
    suffixes = _DATA_SUFFIXES | _DECOMPRESSORS.keys()
    return [
        path
        for path in directory.rglob("*")
        if path.suffix.lower() in suffixes and not any(part[0] in "._~" for part in path.relative_to(directory).parts)
    ]


def _expand_glob(pattern: Path) -> list[Path]:
    return [Path(name) for name in glob.glob(str(pattern), recursive=True)]  # noqa: PTH207 (absolute patterns)


def find_files(pattern: str) -> list[Path]:
    """Resolve a file, a directory or a glob to data files.

    Args:
        pattern: The path or glob.

    Returns:
        The files in natural order: part2 precedes part10.

    Raises:
        UserError: `pattern` matches no regular file.
    """
    path = Path(pattern).expanduser()
    if path.is_file():
        return [path]
    matches = _list_data_files(path) if path.is_dir() else _expand_glob(path)
    files = [match for match in matches if match.is_file()]
    if files:
        return sorted(files, key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file)))
    if path.is_dir():
        raise UserError(f"The directory {pattern} contains no CSV, TSV, Parquet or xlsx file. Check the path.")
    if path.exists():
        raise UserError(f"{pattern} is not a regular file. Save the data to a file, and pass its path.")
    raise UserError(f"There is no file {pattern}. Check the path.")


def get_stem(path: Path) -> str:
    """Return the file name without its data and compression suffixes."""
    return (path.with_suffix("") if path.suffix.lower() in _DECOMPRESSORS else path).stem


@contextmanager
def open_decompressed(path: Path) -> Iterator[IO[bytes]]:
    """Open a file for reading, and decompress it according to its suffix.

    Raises:
        UserError: The file is over the size limit, or reading it fails, inside the `with` block too.
    """
    open_stream = _DECOMPRESSORS.get(path.suffix.lower(), partial(open, mode="rb"))
    try:
        if path.stat().st_size > limits.MAX_FILE_BYTES:
            raise UserError(
                f"{path} is over the limit of {limits.MAX_FILE_BYTES / 1e9:g} GB. Export a sample of the students."
            )
        with open_stream(path) as stream:
            yield stream
    except UnicodeError as error:
        raise make_encoding_error(str(path), getattr(error, "encoding", "valid")) from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise UserError(f"{path} cannot be read: {error}. Check that it is complete and matches its suffix.") from None


def iter_lines(path: Path, codec: str) -> Iterator[str]:
    """Yield the file's lines with their terminators. Invalid bytes become U+FFFD, for the caller to check."""
    byte_order_mark = codecs.BOM_UTF8.decode(codec, errors="replace")  # spreadsheets add it to files in any encoding
    with open_decompressed(path) as stream:
        text = io.TextIOWrapper(stream, "utf-8-sig" if codec == "utf-8" else codec, errors="replace", newline="")
        for line_number, line in enumerate(iter(lambda: text.readline(limits.MAX_LINE_BYTES + 1), ""), start=1):
            if len(line) > limits.MAX_LINE_BYTES:
                raise make_row_size_error(f"{path}, line {line_number}")
            yield line.removeprefix(byte_order_mark) if line_number == 1 else line


def make_encoding_error(location: str, codec: str) -> EncodingError:
    """Return the error for bytes at `location` that `codec` cannot decode."""
    return EncodingError(
        f"{location} is not {codec.upper()} text.\n"
        f"Specify its encoding, such as {format_option('encoding', 'cp1252')} or {format_option('encoding', 'utf-16')}."
    )


def make_row_size_error(location: str) -> UserError:
    """Return the error for a row that exceeds `limits.MAX_LINE_BYTES`."""
    return UserError(
        f"{location}: a row is over the limit of {limits.MAX_LINE_BYTES >> 20} MiB. Check for an unclosed quote."
    )


def make_row_count_error(name: str) -> UserError:
    """Return the error for a log that exceeds `limits.MAX_ROWS`."""
    return UserError(f"{name} is over the limit of {limits.MAX_ROWS:,} rows. Export a sample of the students.")


def make_empty_file_error(path: Path) -> UserError:
    """Return the error for a file without a header."""
    return UserError(f"{path} is empty. Check the export that created it.")
