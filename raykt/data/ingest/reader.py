"""`LogReader`: run the reading steps in order, from raw cells to one row per real answer."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from raykt.data import limits
from raykt.data.ingest import format1, formats, pipeline, time_columns
from raykt.data.ingest.groups import CLOCK_ROLES, compute_positions
from raykt.data.ingest.interaction_log import InteractionLog
from raykt.data.ingest.notes import list_notes
from raykt.data.ingest.options import ReadOptions
from raykt.data.ingest.row_parser import ParsedRows, RowParser
from raykt.data.ingest.schema import LogSchema
from raykt.data.ingest.sources import RawColumns
from raykt.data.io.tables import normalize_column_name
from raykt.data.parsing import cells
from raykt.errors import UserError, format_option, truncate_text

_ANSWER_COLUMNS = ("student", "item", "skill", "correct", "visible", "time", "end", "elapsed", "text", "fold", "row")


@dataclass(frozen=True)
class LogReader:
    """Reads raw cells, and either infers their schema or applies a given one. It holds no state between reads.

    Attributes:
        options: The user's statements, which override `schema`.
        schema: The schema to apply. None infers one.
        is_partition: Whether `schema` comes from another partition of the same input.
    """

    options: ReadOptions
    schema: LogSchema | None
    is_partition: bool = False

    def read_chunk(self, raw: RawColumns) -> InteractionLog:
        """Read cells that include all rows of each of their students.

        Raises:
            UserError: The log is malformed, ambiguous or over a limit.
        """
        is_inferring = self.schema is None
        origins = {
            role: "+".join(column.name for column in columns) for role, columns in raw.columns.items() if role != "skip"
        }
        parsed = RowParser(raw, self.options, self._override_schema(origins), is_inferring).parse_rows()
        origins |= dict.fromkeys(parsed.items, "the items file")
        if parsed.schema.version == 1:
            schema = parsed.schema
            answers = self._build_format1_answers(raw, parsed, origins.get("time"))
        else:
            schema, is_start_stated = self._resolve_schema(raw, parsed, origins.get("time"))
            has_end_column = "end" in parsed.rows and schema.clock.ignored_role != "end"
            if schema.clock.marks == "end" and "time" in parsed.rows and not has_end_column and not is_start_stated:
                parsed.rows["end"] = parsed.rows.pop("time")
                origins["end"] = origins.pop("time")
            answers = pipeline.build_answers(parsed.rows, schema)
            _drop_empty_columns(answers)
        _validate_history_lengths(answers, raw.name)
        return InteractionLog(
            name=raw.name,
            answers=_select_answer_columns(answers),
            format=raw.format.name,
            columns=origins,
            row_count=len(raw.columns["student"][0].cells),
            merged_count=len(parsed.rows) - len(answers),
            dropped_counts=parsed.dropped_counts,
            partial_credit_count=parsed.partial_credit_count,
            notes=list_notes(raw, self.options, schema, origins, is_inferring),
            schema=self._record_sources(schema, raw, origins, parsed.items),
            paths=raw.paths,
        )

    def _override_schema(self, origins: dict[str, str]) -> LogSchema:
        """Return the initial schema, with the user's statements in place of the stored ones."""
        schema = self.schema or LogSchema()
        threshold = self.options.threshold
        stored_column = normalize_column_name(schema.columns.get("correct"))
        if threshold is None and normalize_column_name(origins.get("correct")) == stored_column:
            threshold = schema.threshold  # it belongs to that column's scale
        return replace(
            schema,
            encoding=self.options.encoding,
            threshold=threshold,
            date_order=self.options.date_order or schema.date_order,
            skill_separator=self.options.skill_separator or schema.skill_separator,
            decimal_marks=dict(schema.decimal_marks),
            evidence=dict(schema.evidence),
        )

    def _resolve_schema(self, raw: RawColumns, parsed: ParsedRows, time_name: str | None) -> tuple[LogSchema, bool]:
        """Add the time columns to `parsed.rows`. Return the complete schema, and whether `time` is a stated start."""
        rows = parsed.rows
        if len(raw.file_starts) > 1:
            rows["file"] = (np.searchsorted(raw.file_starts, rows["row"], side="right") - 1).astype(np.int32)
        is_start_stated = "time" in self.options.columns or time_columns.is_start_name(time_name)
        if self.schema is not None:
            schema = time_columns.parse_time_columns(rows, parsed.time_columns, raw.format, parsed.schema)
            if not self.is_partition:
                schema = pipeline.adapt_to_input(rows, schema, self.options, raw.name)
                is_start_stated |= normalize_column_name(time_name) == "time"  # a new column with the role's name
            return schema, is_start_stated
        schema, date_roles = time_columns.infer_time_columns(
            rows, parsed.time_columns, raw.format, parsed.schema, is_start_stated
        )
        _drop_empty_columns(rows)
        facts = pipeline.LogFacts(
            name=raw.name,
            file_names=list(map(str, raw.paths)),
            date_roles=date_roles,
            is_start_stated=is_start_stated,
            is_chronological=raw.format.is_chronological,
            elapsed_is_previous=raw.format.elapsed_is_previous,
        )
        return pipeline.infer_rules(rows, schema, facts, self.options), is_start_stated

    def _build_format1_answers(self, raw: RawColumns, parsed: ParsedRows, time_name: str | None) -> pd.DataFrame:
        rows = parsed.rows
        real_clocks = time_columns.parse_format1(rows, parsed.time_columns, raw.format, parsed.schema.date_order)
        _drop_empty_columns(rows)
        is_clock_stated = (
            raw.format is not formats.GENERIC_TABLE
            or "time" in self.options.columns
            or parsed.schema.columns.get("time") == time_name
            or "start" in normalize_column_name(time_name)
        )
        return format1.build_answers(rows, real_clocks, not is_clock_stated, raw.format.elapsed_is_previous)

    def _record_sources(
        self, schema: LogSchema, raw: RawColumns, origins: dict[str, str], items: pd.DataFrame
    ) -> LogSchema:
        """Return `schema` with the column names and item values that later data is read with."""
        columns = {}
        if raw.format is formats.GENERIC_TABLE:
            columns = {role: name for role, name in origins.items() if role in raw.roles or role in CLOCK_ROLES}
        columns |= {role: name for role, name in self.options.columns.items() if role not in items}
        return replace(
            schema, columns=columns, items={role: values.dropna().to_dict() for role, values in items.items()}
        )


def _drop_empty_columns(rows: pd.DataFrame) -> None:
    for role in [role for role, column in rows.items() if column.array.isna().all()]:
        del rows[role]


def _validate_history_lengths(answers: pd.DataFrame, name: str) -> None:
    positions = compute_positions(answers)
    if positions.max() >= limits.MAX_HISTORY_LENGTH:
        student = truncate_text(answers["student"].iloc[positions.argmax()])
        raise UserError(
            f'{name}: student "{student}" is over the limit of {limits.MAX_HISTORY_LENGTH:,} answers.\n'
            f"Check {format_option('columns', {'student': 'NAME'})}, or remove that account."
        )


def _select_answer_columns(answers: pd.DataFrame) -> pd.DataFrame:
    arrays = {role: answers[role].array for role in _ANSWER_COLUMNS if role in answers}
    for role, values in arrays.items():
        if isinstance(values, pd.Categorical):
            arrays[role] = cells.compact_categories(values)
    return pd.DataFrame(arrays, copy=False)
