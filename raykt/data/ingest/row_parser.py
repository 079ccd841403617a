"""`RowParser`: convert a log's raw cells to typed rows, joined with the items table."""

import re
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from raykt.data.hashing import FOLD_COUNT, get_sample_mask
from raykt.data.ingest import formats, skill_names
from raykt.data.ingest.items import find_items_source, lookup_item_values, read_items
from raykt.data.ingest.options import ReadOptions
from raykt.data.ingest.pykt import convert_pykt_folds
from raykt.data.ingest.row_filter import NOT_SAMPLED, RowFilter
from raykt.data.ingest.schema import LogSchema
from raykt.data.ingest.sources import RawColumns
from raykt.data.parsing import cells, number_cells
from raykt.data.parsing.cells import Column
from raykt.errors import UserError, format_option, truncate_text


@dataclass(frozen=True)
class ParsedRows:
    """The usable rows of a log, before they are ordered and merged."""

    rows: pd.DataFrame  # in input order, with every role but the time columns
    time_columns: dict[str, Column]  # the raw cells of `time`, `end` and `elapsed` in those rows
    items: pd.DataFrame  # the roles that come from the items table, indexed by item
    schema: LogSchema  # with the skill separator and spellings
    dropped_counts: dict[str, int]
    partial_credit_count: int


class RowParser:
    """Parses one `RawColumns`, once.

    Args:
        raw: The raw cells.
        options: The user's statements about the data.
        schema: The decisions so far. Its evidence and decimal marks are extended.
        is_inferring: Whether to infer the skill separator and spellings, instead of applying those of `schema`.
    """

    def __init__(self, raw: RawColumns, options: ReadOptions, schema: LogSchema, is_inferring: bool) -> None:
        self._raw = raw
        self._format = raw.format
        self._options = options
        self._schema = schema
        self._is_inferring = is_inferring
        self._filter = RowFilter(raw.columns)

    def parse_rows(self) -> ParsedRows:
        """Parse all roles but the time columns, and drop the rows that are not answers.

        Raises:
            UserError: A cell is malformed, or no row is usable.
        """
        rows = self._select_answer_rows()
        self._add_text_columns(rows)
        items = self._join_items(rows)
        partial_credit_count = 0
        if "correct" in self._raw.columns:
            rows, partial_credit_count = self._apply_threshold(rows)
        else:
            rows = self._grade_responses(rows)
        is_missing = [rows[role].array.isna() for role in ("item", "skill") if role in rows]
        rows = self._filter.drop_rows(rows, np.all(is_missing, axis=0), "no item or skill")
        dropped_counts = dict(self._filter.dropped_counts)
        if rows.empty:
            reasons = ", ".join(f"{count:,} dropped: {reason}" for reason, count in dropped_counts.items())
            raise UserError(
                f"{self._raw.name} has no answers ({reasons or 'no rows'}). Pass a log with graded answers."
            )
        self._add_integer_columns(rows)
        if "skill" in rows and self._schema.version > 1:
            self._unify_skill_spellings(rows, items)
        time_columns: dict[str, Column] = {
            role: self._filter.get_column(role, " ") for role in ("time", "end", "elapsed") if role in self._raw.columns
        }
        return ParsedRows(rows, time_columns, items, self._schema, dropped_counts, partial_credit_count)

    def _select_answer_rows(self) -> pd.DataFrame:
        """Return the `student` and `row` of each row that is an answer by a selected student."""
        row_filter = self._filter
        student_column = self._raw.columns["student"][0]
        rows = pd.DataFrame({"student": cells.compact_categories(cells.parse_ids(row_filter.get_column("student")))})
        rows["row"] = student_column.cells.index
        answer_role = "correct" if "correct" in self._raw.columns else "response"
        has_no_student = rows["student"].isna().to_numpy()
        if has_no_student.any():
            rows = row_filter.drop_rows(rows, has_no_student & row_filter.match_values(answer_role, ("",)), "empty row")
            rows = row_filter.drop_rows(rows, rows["student"].isna(), "no student")
        is_header = (rows["student"] == student_column.name.strip()).to_numpy()
        if is_header.any():
            answer_name = self._raw.columns[answer_role][0].name.strip().lower()
            is_header = is_header & row_filter.match_values(answer_role, (answer_name,))
            rows = row_filter.drop_rows(rows, is_header, "repeated header")
        if self._options.sample_students:
            is_sampled = get_sample_mask(rows["student"].cat.categories, self._options.sample_students)
            rows = row_filter.drop_rows(rows, ~is_sampled[rows["student"].cat.codes], NOT_SAMPLED)
        skip = self._format.skip
        if skip:
            rows = row_filter.drop_rows(rows, row_filter.match_values("skip", skip.values), skip.reason)
        return rows

    def _add_text_columns(self, rows: pd.DataFrame) -> None:
        for role in ("item", "bundle", "id", "response", "key"):
            if role in self._raw.columns:
                rows[role] = cells.parse_ids(self._filter.get_column(role))
        if "skill" in self._raw.columns:
            column = self._filter.get_column("skill", cells.SKILL_JOIN)
            rows["skill"] = cells.parse_skill_sets(column, self._separator_pattern, self._format.no_skill_markers)
            if self._adopt_comma_separator(rows["skill"].cat.categories.tolist()):
                rows["skill"] = cells.parse_skill_sets(column, self._separator_pattern, self._format.no_skill_markers)
        if "text" in self._raw.columns:
            rows["text"] = cells.parse_texts(self._filter.get_column("text", " "))

    @property
    def _separator_pattern(self) -> str:
        return re.escape(self._schema.skill_separator or "") or self._format.skill_separator

    def _adopt_comma_separator(self, skill_sets: list[str]) -> bool:
        """Return whether the skills turn out to be comma-separated, and must be parsed again."""
        if not self._is_inferring or self._schema.skill_separator or self._format is not formats.GENERIC_TABLE:
            return False
        if not skill_names.check_comma_separated(skill_sets):
            return False
        self._schema = replace(self._schema, skill_separator=",")
        self._schema.evidence["skill separator"] = "a comma: the parts of the cells are ids, or recur in other cells"
        return True

    def _join_items(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Add the item roles that `rows` lacks, from the items table and the schema, and return them by item."""
        roles = [role for role in formats.ITEM_ROLES if role not in rows and self._options.columns.get(role) != ""]
        if "correct" in self._raw.columns and "key" in roles:
            roles.remove("key")
        source = find_items_source(self._raw, self._options)
        items = pd.DataFrame() if source is None else self._read_items(source, roles)
        stored_items = {
            role: pd.Series(self._schema.items[role], dtype="str") for role in roles if role in self._schema.items
        }
        if stored_items and "item" in rows:  # the items table for a prediction may list only the new items
            items = items.combine_first(pd.DataFrame(stored_items))
        for role in items:
            rows[role] = lookup_item_values(items, role, rows["item"].array)
            if source is not None and len(rows) and rows[role].isna().all():
                example = truncate_text(rows["item"].iloc[0])
                raise UserError(
                    f'The items file has no {role} for any item of the log, such as "{example}". Check the ids.'
                )
        return items

    def _read_items(self, source: object, roles: list[str]) -> pd.DataFrame:
        if "item" not in self._raw.columns:
            raise UserError(
                f"{self._raw.name} has no item column to join {format_option('items')} to. "
                f"Specify it with {format_option('columns', {'item': 'NAME'})}"
            )
        items = read_items(source, self._options, roles, self._separator_pattern, self._format.no_skill_markers)
        if "skill" in items and self._adopt_comma_separator(items["skill"].dropna().unique().tolist()):
            items = read_items(source, self._options, roles, self._separator_pattern, self._format.no_skill_markers)
        if items.columns.empty and self._options.items is not None:
            raise UserError(
                f"{format_option('items')} has no skills, text or answer key that the log lacks. "
                f"Specify such a column with {format_option('columns')}."
            )
        return items

    def _grade_responses(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Replace `response` and `key` with `correct`, and drop the rows that lack either."""
        if "key" not in rows:
            option = format_option("items", self._format.items_file or "FILE")
            raise UserError(f"{self._raw.name} has responses but no answer key. Pass it with {option}")
        rows = self._filter.drop_rows(rows, rows["response"].isna(), "no answer")
        rows = self._filter.drop_rows(rows, rows["key"].isna(), "no answer key")
        response = rows.pop("response").astype("str").str.lower()
        key = rows.pop("key").astype("str").str.lower()
        return rows.assign(correct=(response == key).astype(np.int8))

    def _apply_threshold(self, rows: pd.DataFrame) -> tuple[pd.DataFrame, int]:
        """Return the rows that have a score, with `correct`, and the number of scores with partial credit."""
        column = self._filter.get_column("correct")
        scores = number_cells.parse_scores(
            column, self._format.answer_words, self._format.unknown_word_score, self._schema.decimal_marks
        )
        threshold = self._schema.threshold
        partial_credit_count = 0
        if threshold is None:
            column.reject_invalid(
                (scores < 0) | (scores > 1),
                "is a score, not correct (1) or incorrect (0)",
                f"Specify the lowest score that counts as correct, such as {format_option('threshold', 60)}",
            )
            threshold = 1
            partial_credit_count = int(((scores > 0) & (scores < 1)).sum())
        rows = rows.assign(correct=(scores >= threshold).astype(np.int8))
        return self._filter.drop_rows(rows, np.isnan(scores), "no answer"), partial_credit_count

    def _add_integer_columns(self, rows: pd.DataFrame) -> None:
        for role in ("order", "fold"):
            if role in self._raw.columns:
                column = self._filter.get_column(role)
                rows[role] = number_cells.parse_numbers(
                    column, role, is_integral=True, decimal_marks=self._schema.decimal_marks
                )
        if "fold" not in rows:
            return
        folds = rows["fold"].to_numpy()
        if self._format.has_list_cells:
            folds = convert_pykt_folds(folds)
        is_invalid = ~np.isin(folds, range(1, FOLD_COUNT + 1))
        valid_range = "-1 to 4" if self._format.has_list_cells else f"1 to {FOLD_COUNT}"
        self._filter.get_column("fold").reject_invalid(is_invalid, "is not a fold", f"Number the folds {valid_range}.")
        rows["fold"] = folds.astype(np.int8)
        is_conflict = (rows["fold"] != rows.groupby("student")["fold"].transform("first")).to_numpy()
        self._filter.get_column("student").reject_invalid(is_conflict, "is in two folds", "Give each student one fold.")

    def _unify_skill_spellings(self, rows: pd.DataFrame, items: pd.DataFrame) -> None:
        if self._is_inferring:
            names, variant_count = skill_names.choose_spellings(rows["skill"].array)
            self._schema = replace(self._schema, skill_names=names)
            if variant_count:
                reason = f"{variant_count:,} spellings differ from another only in case, spacing or Unicode form"
                self._schema.evidence["skill names"] = f"unified: {reason}"
        rows["skill"] = skill_names.unify_spellings(rows["skill"].array, self._schema.skill_names)
        if "skill" in items:
            item_skills = skill_names.unify_spellings(pd.Categorical(items["skill"]), self._schema.skill_names)
            items["skill"] = pd.Series(item_skills, items.index).astype("str")
