"""Select the files of a directory or glob that belong to the log."""

import os
from functools import cache
from pathlib import Path

from raykt.data.io import datasets, files
from raykt.data.io.table_files import open_table, read_first_lines
from raykt.data.io.tables import normalize_column_name
from raykt.errors import UserError

_AUXILIARY_FILES = ("questions.csv", "lectures.csv", "q_matrix.csv", "states.parquet", "readme.txt", "license.txt")
_PREDICTION_COLUMNS = ["student", "item", "correct", "pcorrect"]
# pyKT writes the same answers in each of these forms. The first that is complete is read.
_PYKT_SUFFIXES = ("", "_sequences", "_quelevel", "_sequences_quelevel")


def _is_predictions_file(path: Path, codec: str) -> bool:
    """Return whether the file has exactly the columns that `predict` writes. The reader reports unreadable files."""
    try:
        header = open_table(path, codec, _PREDICTION_COLUMNS, read_first_lines(path, codec)).header
    except UserError:
        return False
    return list(map(normalize_column_name, header)) == _PREDICTION_COLUMNS


def _select_pykt_files(paths: list[Path]) -> list[Path]:
    """Return one form of pyKT's preprocessed files if `paths` is such a directory, and otherwise all paths."""
    if len({path.parent for path in paths}) == 1 and any(path.stem.startswith("train_valid_seq") for path in paths):
        paths_by_name = {path.name: path for path in paths}
        for suffix in _PYKT_SUFFIXES:
            names = [f"test{suffix}.csv", f"train_valid{suffix}.csv"]
            if paths_by_name.keys() >= set(names):
                return [paths_by_name[name] for name in names]
    return paths


def find_log_files(data: str | os.PathLike[str], items: object, codec: str) -> tuple[list[Path], list[Path]]:
    """Resolve `data` to files.

    Args:
        data: A path, a glob or a benchmark data set's name.
        items: The items table. If it is a path, that file is not part of the log.
        codec: The encoding of text files.

    Returns:
        The log's files, and the files that were skipped because they repeat its answers.

    Raises:
        UserError: `data` matches no file.
    """
    if isinstance(data, str) and data in datasets.DATASETS and not Path(data).is_file():
        return datasets.fetch_fold_files(data), []
    paths = files.find_files(os.fspath(data))
    items_path = Path(items).resolve() if isinstance(items, str | os.PathLike) else None
    main_paths = [path for path in paths if path.name.lower() not in _AUXILIARY_FILES and path.resolve() != items_path]
    paths = main_paths or paths
    if len(paths) == 1:
        return paths, []

    @cache
    def is_in_output_directory(directory: Path) -> bool:
        """Detect runs and exports by their manifest and schema."""
        if all((directory / name).is_file() for name in ("manifest.json", "reading.json")):
            return True
        return directory != directory.parent and is_in_output_directory(directory.parent)

    log_paths = [
        path
        for path in _select_pykt_files(paths)
        if not is_in_output_directory(path.parent) and not _is_predictions_file(path, codec)
    ]
    if not log_paths:
        return paths, []
    return log_paths, sorted(set(paths).difference(log_paths))
