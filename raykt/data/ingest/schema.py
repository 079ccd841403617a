"""`LogSchema`: every decision that the reader makes about a log. Runs and exports store it as `reading.json`."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal, Self

from raykt.data.parsing.number_cells import DecimalMarks
from raykt.data.parsing.timestamps import DAY, TimeUnit, parse_timestamp

MIN_VISIBLE_GAP = 1800.0  # seconds

Direction = Literal["ascending", "descending"]
Evidence = dict[str, str]  # topic → the decision and its reason
IdMeaning = Literal["answer", "bundle", "ignored"]
OverlapUnit = Literal["files", "segments"]
SkillWindow = Literal["adjacent", "moment", "history"]


@dataclass(frozen=True)
class ClockRules:
    """How the `time`, `end` and `elapsed` columns are interpreted. Durations are in seconds."""

    time_unit: TimeUnit = "calendar"  # of numeric timestamps
    elapsed_unit: float | None = None  # seconds per unit of the `elapsed` column
    ignored_role: Literal["time", "end"] | None = None  # of two clocks, the one that adds no information
    resolution: float | None = DAY  # every timestamp is a multiple of it; None for a constant clock
    tolerance: float = 0.0  # consecutive timestamps at most this far apart are one moment
    marks: Literal["start", "end", "unknown"] = "unknown"
    # The source of the start time that models see. "long_gaps" is the previous timestamp plus the rounded gap, if that
    # is at least `min_visible_gap`.
    start: Literal["clock", "end_minus_elapsed", "long_gaps"] = "clock"
    min_visible_gap: float = MIN_VISIBLE_GAP


@dataclass(frozen=True)
class OrderRules:
    """How rows with equal timestamps, or with none, are ordered."""

    ties: Literal["sequence", "bundle"] = "sequence"  # whether an answer sees earlier ones with its timestamp
    missing_times: Literal["sequence", "bundle"] = "sequence"  # the same, for adjacent rows without a timestamp
    key: Literal["order", "id"] = "order"  # the role that breaks ties, where the data has it
    key_direction: Direction = "ascending"
    row_direction: Direction = "ascending"  # the last tie-breaker is the row number
    clock_direction: Direction | None = None  # of the timestamps in the file; None if they are unsorted


@dataclass(frozen=True)
class MergeRules:
    """Which rows are copies of one answer, and which answers were submitted together."""

    overlaps: OverlapUnit | None = None  # exports that repeat each other's rows: files, or also parts of a file
    id_meaning: IdMeaning = "answer"
    order_is_id: bool = False  # rows with one value of `order`, item and result are one answer
    identical_moments: bool = False  # rows with one item, result and moment are one answer
    skill_window: SkillWindow | None = "adjacent"  # where the rows of one answer's skills are found
    bundle_skill_rows: bool = False  # adjacent rows of one item have a separate result for each skill
    skill_pairs: tuple[tuple[str, str], ...] = ()  # without items: adjacent skills that belong to one answer
    skill_pair_action: Literal["merge", "bundle"] = "bundle"


@dataclass(frozen=True)
class LogSchema:
    """The interpretation of a log, inferred once and then applied to all other data for the same model.

    Version 1 stored no inferred rules. Data for its models is read by `raykt.data.ingest.format1`.
    """

    columns: dict[str, str] = field(default_factory=dict)  # role → column name
    encoding: str | None = None
    threshold: float | None = None
    date_order: str | None = None
    skill_separator: str | None = None
    items: dict[str, dict[str, str]] = field(default_factory=dict)  # role → item → value
    version: Literal[1, 2] = 2
    skill_names: tuple[str, ...] = ()  # the canonical spelling of each skill
    clock: ClockRules = ClockRules()
    order: OrderRules = OrderRules()
    merge: MergeRules = MergeRules()
    decimal_marks: DecimalMarks = field(default_factory=dict)  # of the numeric columns that have a point or a comma
    evidence: Evidence = field(default_factory=dict, compare=False)

    def to_json(self) -> dict[str, Any]:
        """Return the content of `reading.json`."""
        return asdict(self)

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        """Parse the content of `reading.json`, of any released format.

        Args:
            content: The decoded JSON object. Format 1 has no `version` key.

        Returns:
            The validated schema.

        Raises:
            ValueError: A field has the wrong type or an unknown value.
        """
        from pydantic import TypeAdapter

        return TypeAdapter(cls).validate_python({"version": 1} | content)

    def parse_time(self, value: object, name: str, date_order: str | None = None) -> float:
        """Convert one timestamp, in the log's format, to seconds on the log's clock.

        Args:
            value: A string, number or datetime.
            name: The parameter that supplied `value`, for the error message.
            date_order: Overrides the schema's date order.

        Returns:
            Seconds since 1970, or since the origin of a relative clock.

        Raises:
            UserError: `value` is not a timestamp.
        """
        return parse_timestamp(value, name, date_order or self.date_order, self.clock.time_unit)
