"""pyKT's preprocessed files, which have one row per student and a list in each cell."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from raykt.data.io.tables import FrameTable, Table, normalize_column_name
from raykt.data.parsing.cells import Column

_SCALAR_COLUMNS = ("uid", "fold")
_LIST_COLUMNS = ("responses", "questions", "concepts", "timestamps", "usetimes", "selectmasks", "isrepeat")


class ExplodedTable(FrameTable):
    """A pyKT table with one row per list element, and without padding.

    Raises:
        UserError: The lists of a row differ in length.
    """

    def __init__(self, table: Table) -> None:
        indices = {normalize_column_name(name): index for index, name in enumerate(table.header)}
        list_names = [name for name in _LIST_COLUMNS if name in indices]
        names = [*_SCALAR_COLUMNS, *list_names]
        raw_cells = table.read_columns([indices[name] for name in names])
        columns = {}
        texts = {}
        for name in names:
            columns[name] = Column(table.header[indices[name]], raw_cells[indices[name]], table.format_location)
            codes, distinct_texts = columns[name].factorize_text()
            texts[name] = distinct_texts.take(codes)
        lists = {name: pc.split_pattern_regex(pa.array(texts[name]), ",|~~") for name in list_names}
        lengths = pc.list_value_length(lists["responses"]).to_numpy()
        for name, values in lists.items():
            columns[name].reject_invalid(
                pc.list_value_length(values).to_numpy() != lengths,
                "differs in length from the list of responses",
                "Generate the file again.",
            )
        source_rows = np.repeat(np.arange(len(lengths)), lengths)
        frame = pd.DataFrame({name: pc.list_flatten(values).to_pandas().str.strip() for name, values in lists.items()})
        for name in _SCALAR_COLUMNS:
            frame[name] = texts[name].array.take(source_rows)
        is_answer = frame["responses"] != "-1"
        if "selectmasks" in frame:  # -1 also marks the history that a sliding window repeats
            is_answer &= frame["selectmasks"] != "-1"
        if "isrepeat" in frame:  # a repeat is the previous answer, under another skill
            frame["id"] = (frame["isrepeat"] != "1").cumsum()
        super().__init__(frame[is_answer], table.name)
        self.path = table.path
        self._source_table = table
        self._source_rows = source_rows[is_answer]

    def format_location(self, row: int) -> str:
        return self._source_table.format_location(int(self._source_rows[row]))


def convert_pykt_folds(folds: np.ndarray) -> np.ndarray:
    """Map pyKT's folds (-1 tests, 0 to 4 cross-validate) to raykt's (1 tests, 2 validates, 3 to 5 train)."""
    if not (folds == -1).any():
        return folds % 5 + 1
    return np.where(folds <= 0, folds + 2, (folds - 1) % 3 + 3)
