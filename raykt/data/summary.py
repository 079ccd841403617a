"""The summary of a log that `inspect` returns."""

from dataclasses import asdict
from typing import TypedDict

import numpy as np

from raykt.data import splits
from raykt.data.duplicates.student_groups import DuplicateCounts, build_grouped_sequences
from raykt.data.ingest.groups import compute_positions, get_question_role, mark_runs, match_previous_answer
from raykt.data.ingest.interaction_log import InteractionLog
from raykt.data.ingest.schema import Evidence, LogSchema
from raykt.data.parsing.cells import SKILL_JOIN
from raykt.data.parsing.number_cells import DecimalMarks
from raykt.data.parsing.timestamps import DAY
from raykt.errors import UserError


class HistorySummary(TypedDict):
    """The distribution of the number of answers per student."""

    min: int
    median: float
    max: int


class DuplicateSummary(TypedDict):
    """The groups of duplicate students, with all their ids and answers."""

    groups: int
    students: int
    answers: int


class SchemaSummary(TypedDict):
    """A `LogSchema` without its items and skill names."""

    columns: dict[str, str]
    encoding: str | None
    threshold: float | None
    date_order: str | None
    skill_separator: str | None
    version: int
    clock: dict[str, object]  # the fields of `ClockRules`
    order: dict[str, object]  # of `OrderRules`
    merge: dict[str, object]  # of `MergeRules`
    decimal_marks: DecimalMarks
    evidence: Evidence


class LogSummary(TypedDict):
    """The result of `raykt.inspect`. Its keys are also those of `raykt inspect --json`."""

    format: str
    columns: dict[str, str]  # the source of each role
    rows: int  # in the input
    students: int
    interactions: int  # answers, after merging and dropping rows
    correct: int
    items: int
    skills: int
    without_skill: int  # answers
    merged: int  # rows
    dropped: dict[str, int]  # rows, by reason
    partial_credit: int
    bundled: int  # answers that were submitted together with another
    history: HistorySummary
    duplicates: DuplicateSummary
    schema: SchemaSummary
    warnings: list[str]


def summarize_log(log: InteractionLog) -> LogSummary:
    """Count the log's contents, and list the problems that would affect training or splitting."""
    answers = log.answers
    lengths = np.bincount(answers["student"].cat.codes)
    skill_sets = answers["skill"].cat.categories if "skill" in answers else []
    continues_bundle = answers["visible"].to_numpy() < compute_positions(answers)
    warnings = list_warnings(log)
    sequences = build_grouped_sequences(log)
    try:
        splits.assign_roles(sequences, log.name)
    except UserError as error:
        warnings.append(str(error).replace("\n", " "))
    duplicates = DuplicateCounts.from_sequences(sequences)
    return LogSummary(
        format=log.format,
        columns=log.columns,
        rows=log.row_count,
        students=len(lengths),
        interactions=len(answers),
        correct=int(answers["correct"].sum()),
        items=len(answers["item"].cat.categories) if "item" in answers else 0,
        skills=len({skill for joined in skill_sets for skill in joined.split(SKILL_JOIN)}),
        without_skill=int(answers["skill"].isna().sum()) if "skill" in answers else len(answers),
        merged=log.merged_count,
        dropped=log.dropped_counts,
        partial_credit=log.partial_credit_count,
        bundled=int(mark_runs(continues_bundle).sum()),
        history=HistorySummary(min=int(lengths.min()), median=float(np.median(lengths)), max=int(lengths.max())),
        duplicates=DuplicateSummary(groups=duplicates.groups, students=duplicates.students, answers=duplicates.answers),
        schema=_summarize_schema(log.schema),
        warnings=warnings,
    )


def _summarize_schema(schema: LogSchema) -> SchemaSummary:
    return SchemaSummary(
        columns=schema.columns,
        encoding=schema.encoding,
        threshold=schema.threshold,
        date_order=schema.date_order,
        skill_separator=schema.skill_separator,
        version=schema.version,
        clock=asdict(schema.clock),
        order=asdict(schema.order),
        merge=asdict(schema.merge),
        decimal_marks=schema.decimal_marks,
        evidence=schema.evidence,
    )


def list_warnings(log: InteractionLog) -> list[str]:
    """Return the reader's notes, and the properties of the log that would degrade a model trained on it."""
    answers = log.answers
    warnings = list(log.notes)
    is_ordered = "order" in log.columns or log.format in ("sequence file", "pyKT sequences")
    if not is_ordered and ("time" not in answers or answers["time"].min() == answers["time"].max()):
        warnings.append("No time or order column: the rows are assumed to be in chronological order.")
    if log.schema.order.ties == "bundle" and log.schema.clock.resolution == DAY:
        warnings.append(
            "The order within a date is unknown, so a date's answers do not see each other. Add an order column."
        )
    if "item" in answers:
        singleton_count = int((np.bincount(answers["item"].cat.codes + np.int64(1))[1:] == 1).sum())
        if singleton_count > 0.2 * len(answers["item"].cat.categories):
            warnings.append(f"{singleton_count:,} items are seen only once: a model can learn little about each.")
    # Retries follow incorrect answers and sometimes succeed. Copies of a row never change the result.
    is_repeat = match_previous_answer(answers, get_question_role(answers))
    is_repeat &= answers["visible"].diff().to_numpy() > 0
    copy_count = int((is_repeat & match_previous_answer(answers, "correct")).sum())
    if is_repeat.sum() >= max(20, 0.05 * len(answers)) and copy_count >= 0.95 * is_repeat.sum():
        warnings.append(
            f"{copy_count:,} rows repeat the question and result of the previous row. If they are copies, they leak "
            "results and inflate the scores: add a time or id column so that they can be merged."
        )
    return warnings
