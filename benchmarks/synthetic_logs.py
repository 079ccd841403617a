"""Synthetic logs that resemble a platform's export: interleaved students, string ids, some items with two skills."""

from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

# The arguments of `write_log` for each named shape.
SHAPES = {
    "10,000": {"row_count": 10**4, "item_count": 100},
    "1 million": {"row_count": 10**6},
    "10 million": {"row_count": 10**7},
    "100 items": {"row_count": 10**6, "item_count": 100},
    "200,000 items": {"row_count": 10**6, "item_count": 200_000},
    "5 answers each": {"row_count": 10**6, "history_length": 5},
    "20,000 each": {"row_count": 10**6, "history_length": 20_000},
}


def write_log(
    path: Path,
    row_count: int,
    time_format: Literal["epoch", "ISO"] = "epoch",
    item_count: int = 20_000,
    history_length: int = 100,
) -> Path:
    """Write a CSV log with `history_length` answers per student on average, and return `path`."""
    rng = np.random.default_rng(0)
    student_count = row_count // history_length
    students = rng.integers(student_count, size=row_count)
    items = rng.integers(item_count, size=row_count)
    timestamps = 1_700_000_000 + np.sort(rng.integers(10**8, size=row_count))
    logits = 0.8 + rng.normal(size=student_count)[students] - rng.normal(size=item_count)[items]
    columns = {
        "student": pd.Categorical.from_codes(students, [f"user-{index:08x}" for index in range(student_count)]),
        "item": pd.Categorical.from_codes(items, [f"q{index}" for index in range(item_count)]),
        "skill": pa.array([_format_skills(index) for index in range(item_count)]).take(items),
        "correct": (rng.logistic(size=row_count) < logits).astype(int),
        "time": timestamps if time_format == "epoch" else timestamps.astype("datetime64[s]"),
        "elapsed": rng.gamma(2, 12, row_count).round(1),
    }
    pyarrow.csv.write_csv(pa.table(columns), str(path), pyarrow.csv.WriteOptions(quoting_style="none"))
    return path


def _format_skills(item_index: int) -> str:
    if item_index % 6 == 0:
        return f"skill {item_index % 200};skill {item_index % 77}"
    return f"skill {item_index % 200}"
