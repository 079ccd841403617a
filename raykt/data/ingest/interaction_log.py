"""`InteractionLog`: the result of reading a log."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from raykt.data.ingest.schema import LogSchema


@dataclass(frozen=True)
class InteractionLog:
    """A log with one row per real answer, and the record of how it was read.

    Attributes:
        name: Identifies the data in messages.
        answers: Sorted by student and time. It always has `student`, `correct`, `visible` (how many of the student's
            answers this one may see) and `row` (its index in the input), and where known `item`, `skill`, `time`,
            `elapsed`, `text` and `fold`. `time` is the start that models may see. Where it is derived, `end` holds
            the log's timestamp.
        format: The name of the detected `LogFormat`.
        columns: The source of each role: a column name, or the items file.
        row_count: The rows in the input.
        merged_count: The rows that were merged into another row's answer.
        dropped_counts: The unusable rows, by reason.
        partial_credit_count: The scores between 0 and 1, which count as incorrect.
        notes: Messages for the user about how the log was read.
        schema: The rules that were inferred or applied.
        paths: The files that were read. It is empty for a DataFrame.
    """

    name: str
    answers: pd.DataFrame
    format: str
    columns: dict[str, str]
    row_count: int
    merged_count: int
    dropped_counts: dict[str, int]
    partial_credit_count: int
    notes: list[str]
    schema: LogSchema
    paths: list[Path]
