"""Parsing and validation of the arguments of `predict_next`: `history`, `items` and `at`."""

import re
from collections.abc import Collection, Iterable

import numpy as np
import pandas as pd

from raykt.data.ingest import formats
from raykt.data.ingest.clock import round_gaps
from raykt.data.ingest.interaction_log import InteractionLog
from raykt.data.ingest.items import read_items
from raykt.data.ingest.options import ReadOptions
from raykt.data.ingest.schema import LogSchema
from raykt.data.ingest.skill_names import unify_spellings
from raykt.data.io.tables import normalize_column_name
from raykt.data.parsing import cells
from raykt.data.parsing.cells import Column
from raykt.data.parsing.timestamps import parse_timestamp
from raykt.data.sequences import Sequences
from raykt.errors import UserError
from raykt.features.vocabulary import resolve_column
from raykt.inference.candidates import append_query_step, make_placeholder_sequences

_CLOCK_TOLERANCE_SECONDS = 60  # how far a start may precede the previous end, which rounded durations can cause


def add_student_column(history: object, schema: LogSchema) -> pd.DataFrame:
    """Return `history`, with a constant student column if it has none that `schema` or an alias names.

    Raises:
        UserError: `history` is not a DataFrame.
    """
    if not isinstance(history, pd.DataFrame):
        raise UserError(f"history must be a DataFrame of one student's answers, got {type(history).__name__}.")
    if formats.detect_format(list(map(str, history))) is not formats.GENERIC_TABLE:
        return history
    training_column = normalize_column_name(schema.columns.get("student", "student"))
    student_columns = {"student", training_column, *formats.get_aliases("student")}
    if student_columns.isdisjoint(map(normalize_column_name, history)):
        return history.assign(student="one")
    return history


def parse_candidates(items: object, schema: LogSchema, input_roles: Collection[str]) -> tuple[pd.DataFrame, pd.Index]:
    """Convert the `items` argument to a table of candidate questions.

    Args:
        items: An id, an iterable of ids, or a DataFrame with an id column and optionally `skill` and `text`.
        schema: The schema of the training log. It supplies the skills and texts that `items` omits.
        input_roles: The roles that the training log had. If it had no items, the ids are skills.

    Returns:
        The questions as `score_candidates` takes them, and the ids as they were given.

    Raises:
        UserError: `items` has no id column, or an invalid id.
    """
    id_role = resolve_column("item", tuple(input_roles))
    attribute_roles = [role for role in ("skill", "text") if role in input_roles and role != id_role]
    separator = formats.GENERIC_TABLE.skill_separator
    if schema.version > 1 and schema.skill_separator:
        separator = re.escape(schema.skill_separator)

    attributes = pd.DataFrame()
    if isinstance(items, pd.DataFrame):
        if id_role not in items:
            raise UserError(f'items has no column "{id_role}". Rename the column of ids to "{id_role}".')
        attributes = read_items(items.rename(columns={id_role: "item"}), ReadOptions(), attribute_roles, separator, ())
        items = items[id_role]
    index = pd.Index(convert_to_list(items), name=id_role)
    column = Column(id_role, pd.Series(index), "Candidate {}".format)
    ids = (cells.parse_ids(column) if id_role == "item" else cells.parse_skill_sets(column, separator, ())).tolist()

    candidates = {id_role: ids}
    for role in attribute_roles:
        overrides = attributes[role].dropna().to_dict() if role in attributes else {}
        defaults = schema.items.get(role, {})
        candidates[role] = [overrides.get(item_id) or defaults.get(item_id) for item_id in ids]
    if "skill" in candidates and schema.version > 1:
        skills = pd.Categorical(pd.Series(candidates["skill"], dtype="str"))
        candidates["skill"] = unify_spellings(skills, schema.skill_names).tolist()
    return pd.DataFrame(candidates, dtype="str"), index


def convert_to_list(ids: object) -> list[object]:
    """Return the elements of the iterable `ids`, or a list that holds it if it is a single id."""
    return list(ids) if isinstance(ids, Iterable) and not isinstance(ids, str) else [ids]


def build_query_sequences(log: InteractionLog | None, at: object, schema: LogSchema) -> tuple[Sequences, np.ndarray]:
    """Append a placeholder for the next answer to one student's history.

    Args:
        log: The history, or None for a new student.
        at: The start time of the next answer, or None for the end of the last one.
        schema: The schema of the training log, which determines how `at` is parsed and rounded.

    Returns:
        The sequences, and an array that holds the placeholder's row index.

    Raises:
        UserError: `log` has several students, or `at` is invalid or precedes an answer of `log`.
    """
    if log is None:
        return make_placeholder_sequences(1), np.zeros(1, int)
    student_count = len(log.answers["student"].cat.categories)
    if student_count > 1:
        raise UserError(f"history has {student_count:,} students. Pass one student's answers.")
    sequences = Sequences.from_log(log)
    if at is None:
        return append_query_step(sequences)
    start_time = schema.parse_time(at, "at") if schema.version > 1 else parse_timestamp(at, "at", schema.date_order)
    if "time" not in sequences.columns:
        return append_query_step(sequences)
    last_end = sequences.columns.get("end", sequences["time"])[-1]
    if (sequences["time"] > start_time).any() or start_time < last_end - _CLOCK_TOLERANCE_SECONDS:
        raise UserError(f"at={at} is before the last answer in history. Remove the later answers.")
    if schema.clock.start == "long_gaps":
        start_time = float(last_end + round_gaps(np.array(start_time - last_end), schema.clock.min_visible_gap))
    return append_query_step(sequences, start_time)
