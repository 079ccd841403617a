"""`RowFilter`: drop a log's unusable rows, and count them by reason."""

from collections import Counter

import numpy as np
import pandas as pd

from raykt.data.parsing import cells
from raykt.data.parsing.cells import Column

NOT_SAMPLED = "not in the sample"  # a reason for dropping a row


class RowFilter:
    """Keeps the raw columns aligned with the typed rows while rows are dropped.

    A dropped row's other cells are never parsed, so they cannot cause an error.

    Attributes:
        columns: The raw cells of the remaining rows, by role.
        dropped_counts: The dropped rows, by reason.
    """

    def __init__(self, columns: dict[str, list[Column]]) -> None:
        self.columns = columns
        self.dropped_counts: Counter[str] = Counter()

    def get_column(self, role: str, separator: str = " / ") -> Column:
        """Return the remaining cells of `role`, joined with `separator` if it has several columns."""
        return cells.join_columns(self.columns[role], role, separator)

    def match_values(self, role: str, values: tuple[str, ...]) -> np.ndarray:
        """Return whether each remaining cell of `role` is one of the lowercase `values`, ignoring case."""
        codes, text = self.columns[role][0].factorize_text()
        return text.str.lower().isin(values).to_numpy()[codes]

    def drop_rows(self, rows: pd.DataFrame, is_unusable: np.ndarray | pd.Series, reason: str) -> pd.DataFrame:
        """Remove the unusable rows from the raw columns, and return `rows` without them."""
        is_retained = ~np.asarray(is_unusable, bool)
        if is_retained.all():
            return rows
        self.dropped_counts[reason] += int((~is_retained).sum())
        self.columns = {
            role: [column.select_rows(is_retained) for column in columns] for role, columns in self.columns.items()
        }
        return rows[is_retained]
