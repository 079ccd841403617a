"""Convert typed rows to answers. `infer_rules` makes every decision once, and `build_answers` only applies them."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from raykt.data.ingest import clock, copy_check, order, overlaps, repeats, skill_rows
from raykt.data.ingest.groups import find_run_starts, get_values, match_previous_answer, sort_by_keys
from raykt.data.ingest.options import ROW_ORDERS, ReadOptions
from raykt.data.ingest.schema import LogSchema, MergeRules, OrderRules
from raykt.data.parsing import cells

SAMPLE_ROWS = 100_000  # the rules of a larger log are inferred from whole students with 1 to 2 times as many


@dataclass(frozen=True)
class LogFacts:
    """What the format, the column names and the cells say about a log."""

    name: str
    file_names: list[str]
    date_roles: list[str]  # the clock roles whose cells have no time of day
    is_start_stated: bool  # `time` is known to hold starts
    is_chronological: bool  # the format stores each history in order, with the rows of an answer adjacent
    elapsed_is_previous: bool


def _sample_students(rows: pd.DataFrame) -> pd.DataFrame:
    stride = len(rows) // SAMPLE_ROWS
    if stride > 1:
        rows = rows[pd.factorize(get_values(rows["student"]), sort=True)[0] % stride == 0]
        rows = rows.assign(
            **{role: cells.compact_categories(rows[role].array) for role in ("item", "id") if role in rows}
        )
    return sort_by_keys(rows, [])


def _select_columns(rows: pd.DataFrame, schema: LogSchema) -> pd.DataFrame:
    """Drop the columns that the schema ignores, and convert `elapsed` to seconds."""
    if "time" in rows and "end" in rows and schema.clock.ignored_role:
        rows = rows.drop(columns=schema.clock.ignored_role)
    if "id" in rows and schema.merge.id_meaning == "ignored":
        rows = rows.drop(columns="id")
    if "elapsed" in rows and schema.clock.elapsed_unit not in (None, 1):
        rows = rows.assign(elapsed=rows["elapsed"] * schema.clock.elapsed_unit)
    return rows


def _add_visible(answers: pd.DataFrame, schema: LogSchema) -> pd.DataFrame:
    visible = repeats.find_bundle_starts(answers, schema) - find_run_starts(match_previous_answer(answers))
    return answers.assign(visible=visible.astype(np.int32))


def infer_rules(rows: pd.DataFrame, schema: LogSchema, facts: LogFacts, options: ReadOptions) -> LogSchema:
    """Infer the clock, order and merge rules of a log.

    Args:
        rows: The typed rows, in input order.
        schema: The decisions made while parsing the cells.
        facts: What is known without inference.
        options: The user's statements.

    Returns:
        The complete schema, with the evidence for its rules.

    Raises:
        UserError: The log is ambiguous, and none of its readings is safe from leaks.
    """
    evidence = dict(schema.evidence)
    rows = _sample_students(rows)
    clock_rules = clock.infer_resolution(rows, schema.clock, facts.date_roles, evidence)
    merge = MergeRules(id_meaning=repeats.infer_id_meaning(rows, evidence))
    if "elapsed" in rows and clock_rules.elapsed_unit is None:
        unscaled_rows = _select_columns(rows, replace(schema, clock=clock_rules))
        clock_rules = replace(clock_rules, elapsed_unit=clock.infer_elapsed_unit(unscaled_rows, clock_rules, evidence))
    rows = _select_columns(rows, replace(schema, clock=clock_rules, merge=merge))

    order_rules = OrderRules(clock_direction=order.infer_clock_direction(rows))
    if not options.keep_repeats:
        merge = replace(merge, overlaps=overlaps.infer_overlaps(rows, order_rules.clock_direction, evidence))
    distinct_rows = overlaps.drop_overlaps(rows, merge.overlaps, order_rules.clock_direction)
    row_order = options.row_order or ("oldest-first" if facts.is_chronological else None)
    can_use_id = "id" in rows and merge.id_meaning == "answer"
    order_rules = order.infer_order(
        distinct_rows, order_rules, clock_rules, row_order, can_use_id, facts.name, evidence
    )

    if facts.is_chronological and not options.row_order:
        evidence["row order"] = "oldest-first: the format says so"

    answers = repeats.merge_by_id(order.sort_rows(distinct_rows, order_rules), merge)
    if not options.keep_repeats and repeats.infer_order_is_id(answers, evidence):
        merge = replace(merge, order_is_id=True)
        answers = repeats.merge_by_id(answers, merge)
    if order_rules.ties == "bundle":
        merge = replace(merge, identical_moments=repeats.infer_identical_moments(answers, clock_rules.resolution))
    if merge.identical_moments:
        evidence["copies"] = "rows with one item, result and moment are one answer"
    if options.keep_repeats:
        merge = replace(merge, skill_window=None)
    else:
        merge = skill_rows.infer_skill_window(answers, merge, clock_rules, facts.is_chronological, evidence)
    schema = replace(schema, clock=clock_rules, order=order_rules, merge=merge, evidence=evidence)
    answers = repeats.merge_copies(answers, schema)
    if not row_order:
        order_rules = order.verify_tie_order(rows, answers, order_rules, clock_rules, facts.name, evidence)
        schema = replace(schema, order=order_rules)

    if not options.keep_repeats:
        is_bundled = repeats.find_bundle_starts(answers, schema) != np.arange(len(answers))
        schema = replace(schema, merge=skill_rows.infer_skill_pairs(answers, merge, is_bundled, facts.name, evidence))
        answers = skill_rows.merge_skill_pairs(answers, schema.merge)
    answers = _add_visible(answers, schema)
    if not options.keep_repeats:
        is_ordered = order_rules.missing_times == "sequence"
        copy_check.reject_unmerged_copies(answers, facts.name, is_ordered, facts.file_names)
    clock_rules = clock.infer_start(answers, clock_rules, facts.is_start_stated, facts.elapsed_is_previous, evidence)
    return replace(schema, clock=clock_rules)


def adapt_to_input(rows: pd.DataFrame, schema: LogSchema, options: ReadOptions, name: str) -> LogSchema:
    """Fit a stored schema to the way that new data is packaged: its row order, and files that overlap.

    Args:
        rows: The typed rows, in input order.
        schema: The stored schema.
        options: The user's statements about the new data.
        name: Of the data, for the error message.

    Returns:
        The schema to apply.

    Raises:
        UserError: The row order matters, contradicts the schema and is not stated.
    """
    needs_direction = schema.order.ties == "sequence" and not options.row_order
    needs_overlaps = "file" in rows and schema.merge.overlaps is None and not options.keep_repeats
    if needs_direction or needs_overlaps:
        rows = _select_columns(_sample_students(rows), schema)
    if needs_direction:
        order.validate_direction(rows, schema.order, name)
    if needs_overlaps:
        schema = replace(schema, merge=replace(schema.merge, overlaps=overlaps.infer_overlaps(rows, None, {})))
    if options.row_order:
        direction = ROW_ORDERS[options.row_order]
        clock_direction = order.infer_clock_direction(sort_by_keys(rows, [])) or direction
        schema = replace(schema, order=replace(schema.order, row_direction=direction, clock_direction=clock_direction))
    return schema


def build_answers(rows: pd.DataFrame, schema: LogSchema) -> pd.DataFrame:
    """Apply `schema` to typed rows in input order. A student's answers depend on no other student's rows.

    Returns:
        One row per answer, sorted by student and time, with `visible` and the start time that models may see.
    """
    rows = _select_columns(rows, schema)
    if schema.merge.overlaps:
        rows = overlaps.drop_overlaps(sort_by_keys(rows, []), schema.merge.overlaps, schema.order.clock_direction)
    rows = repeats.merge_by_id(order.sort_rows(rows, schema.order), schema.merge)
    answers = skill_rows.merge_skill_pairs(repeats.merge_copies(rows, schema), schema.merge)
    return clock.add_start_times(_add_visible(answers, schema), schema.clock)
