"""Declarations of the standard knowledge-tracing log formats, and of the column names in any other table."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from raykt.data.io.tables import normalize_column_name
from raykt.data.parsing.timestamps import TimeUnit


@dataclass(frozen=True)
class SkipRule:
    """Identifies the rows of a format that are not answers."""

    column: str
    values: tuple[str, ...]  # lowercase
    reason: str  # a key of `InteractionLog.dropped_counts`


@dataclass(frozen=True)
class LogFormat:
    """The columns and conventions of one kind of export."""

    name: str
    signature: str = ""  # the space-separated column names that identify it
    # Role → column. "a|b" selects the first that exists, "a+b" joins two, and "a*" selects the first with that prefix.
    columns: Mapping[str, str] = field(default_factory=dict)
    skill_separator: str = r"[;|]"  # a regular expression
    no_skill_markers: tuple[str, ...] = ()
    answer_words: Mapping[str, float] = field(default_factory=dict)  # lowercase word → score
    unknown_word_score: float | None = None  # the score of any other word; None rejects such words
    skip: SkipRule | None = None
    time_unit: TimeUnit | None = None  # of a numeric clock; None infers it
    elapsed_unit: float = 1.0  # seconds per unit
    elapsed_is_previous: bool = False  # `elapsed` holds the previous bundle's duration
    student_is_file: bool = False  # without a student column, the file's name is the id
    items_file: str | None = None  # searched for in the log's directory and its parent
    has_list_cells: bool = False  # one row per student, whose cells are comma-separated lists
    is_chronological: bool = False  # each history is stored in order, with the rows of an answer adjacent


_DATASHOP_COLUMNS = {
    "student": "Anon Student Id",
    "item": "Problem Name+Step Name",
    "skill": "KC (Default)|KC*",
    "id": "Row",
}
_STEP_COLUMNS = {**_DATASHOP_COLUMNS, "time": "Step Start Time", "elapsed": "Step Duration (sec)"}
_OUTCOMES = {
    "hint": 0.0,
    "error": 0.0,
    "initial_hint": 0.0,
    "hint_level_change": 0.0,
    "ok": 1.0,
    "unknown": float("nan"),
}
_ASSISTMENTS_COLUMNS = {
    "student": "user_id",
    "item": "problem_id",
    "skill": "skill_id|skill_name",
    "correct": "correct",
}

FORMATS = (
    LogFormat(
        "ASSISTments 2009",
        "order_id user_id problem_id correct",
        {**_ASSISTMENTS_COLUMNS, "id": "order_id", "order": "order_id", "elapsed": "ms_first_response"},
        skill_separator=r"(?<=\d)_(?=\d)",
        no_skill_markers=("NA", "NULL"),
        elapsed_unit=0.001,
    ),
    LogFormat(
        "ASSISTments 2012",
        "user_id problem_id skill_id correct start_time ms_first_response",
        {**_ASSISTMENTS_COLUMNS, "id": "problem_log_id", "time": "start_time", "elapsed": "ms_first_response"},
        no_skill_markers=("NA", "NULL"),
        elapsed_unit=0.001,
    ),
    LogFormat(
        "ASSISTments 2015",
        "user_id log_id sequence_id correct",
        {"student": "user_id", "skill": "sequence_id", "correct": "correct", "id": "log_id", "order": "log_id"},
    ),
    LogFormat(
        "ASSISTments 2017",
        "studentId problemId skill correct startTime timeTaken",
        {"student": "studentId", "item": "problemId", "skill": "skill", "correct": "correct"}
        | {"time": "startTime", "elapsed": "timeTaken", "id": "actionId|action_num"},
        no_skill_markers=("noskill",),
    ),
    LogFormat(
        "KDD Cup 2010",
        "AnonStudentId ProblemName StepName CorrectFirstAttempt",
        {**_STEP_COLUMNS, "correct": "Correct First Attempt"},
        skill_separator="~~",
    ),
    LogFormat(
        "DataShop student-step export",
        "AnonStudentId ProblemName StepName FirstAttempt",
        {**_STEP_COLUMNS, "correct": "First Attempt"},
        skill_separator="~~",
        no_skill_markers=(".",),
        answer_words=_OUTCOMES,
    ),
    LogFormat(
        "DataShop transaction export",
        "AnonStudentId ProblemName StepName Outcome Time",
        {**_DATASHOP_COLUMNS, "correct": "Outcome", "end": "Time", "elapsed": "Duration (sec)", "text": "Problem Name"},
        skill_separator="~~",
        no_skill_markers=(".", "NA"),
        answer_words=_OUTCOMES,
        skip=SkipRule("Outcome", ("study",), "study trial"),
    ),
    LogFormat(
        "EdNet KT1",
        "timestamp solving_id question_id user_answer",
        {"item": "question_id", "response": "user_answer", "end": "timestamp", "bundle": "solving_id"}
        | {"elapsed": "elapsed_time", "student": "user_id|student_id", "key": "correct_answer", "skill": "tags"},
        no_skill_markers=("-1",),
        time_unit="milliseconds",
        elapsed_unit=0.001,
        student_is_file=True,
        items_file="questions.csv",
    ),
    LogFormat(
        "Riiid",
        "user_id content_id content_type_id task_container_id answered_correctly",
        {"student": "user_id", "item": "content_id", "correct": "answered_correctly", "bundle": "task_container_id"}
        | {"end": "timestamp", "elapsed": "prior_question_elapsed_time", "id": "row_id", "skill": "tags"},
        skill_separator=" ",
        skip=SkipRule("content_type_id", ("1", "true"), "lecture"),
        time_unit="milliseconds",
        elapsed_unit=0.001,
        elapsed_is_previous=True,
        items_file="questions.csv",
    ),
    LogFormat(
        "POJ",
        "User Problem Result SubmitTime",
        {"student": "User", "item": "Problem", "correct": "Result", "end": "Submit Time", "id": "Run ID"},
        answer_words={"accepted": 1.0} | dict.fromkeys(["waiting", "compiling", "running & judging"], float("nan")),
        unknown_word_score=0.0,
    ),
    LogFormat(
        "pyKT sequences",
        "fold uid concepts responses",
        {"student": "uid", "item": "questions", "skill": "concepts", "correct": "responses", "fold": "fold"}
        | {"time": "timestamps", "elapsed": "usetimes"},
        skill_separator="_",
        no_skill_markers=("-1",),
        elapsed_unit=0.001,
        has_list_cells=True,
        is_chronological=True,
    ),
)
GENERIC_TABLE = LogFormat("table")

ITEM_ROLES = ("skill", "text", "key")  # the roles that an items table may supply

# A column with the name of the role takes precedence over these.
ROLE_ALIASES = {
    "student": "student_id user user_id uid learner learner_id anon_student_id pupil pupil_id username student_name",
    "item": "item_id question question_id problem problem_id exercise exercise_id task task_id qid problem_name",
    "skill": "skills skill_id skill_ids skill_name kc kcs kc_id concept concepts concept_id tag tags topic "
    "knowledge_component",
    "correct": "is_correct correctness answered_correctly outcome result score success right",
    "time": "timestamp ts start start_time started started_at date datetime created_at time_ms timestamp_ms",
    "end": "end_time ended_at submit_time submitted submitted_at submission_time completed_at finished_at answered_at",
    "elapsed": "elapsed_time elapsed_seconds elapsed_s duration duration_s duration_sec duration_seconds response_time "
    "time_taken time_spent seconds elapsed_ms elapsed_time_ms duration_ms response_time_ms ms_first_response",
    "text": "question_text item_text problem_text exercise_text",
    "bundle": "bundle_id",
    "order": "order_id sequence_number",
    "id": "interaction_id log_id event_id transaction_id order_id",
    "response": "user_answer student_answer",
    "key": "correct_answer answer_key",
}


def get_aliases(role: str) -> set[str]:
    """Return the normalized column names that imply `role` in a generic table."""
    return {normalize_column_name(name) for name in ROLE_ALIASES.get(role, "").split()}


KNOWN_NAMES = frozenset(
    [*ROLE_ALIASES, *(name for role in ROLE_ALIASES for name in get_aliases(role))]
    + [normalize_column_name(name) for log_format in FORMATS for name in log_format.signature.split()]
)


def detect_format(header: list[str]) -> LogFormat:
    """Return the first format whose signature columns are all in `header`, or `GENERIC_TABLE`."""
    names = {normalize_column_name(name) for name in header}
    for log_format in FORMATS:
        if names.issuperset(map(normalize_column_name, log_format.signature.split())):
            return log_format
    return GENERIC_TABLE
