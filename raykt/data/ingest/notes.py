"""The notes that tell the user how a log was read."""

from raykt.data.ingest import formats
from raykt.data.ingest.options import ReadOptions
from raykt.data.ingest.schema import LogSchema
from raykt.data.ingest.sources import RawColumns
from raykt.errors import format_option, truncate_text

_MAX_LISTED_PATHS = 3
_MAX_LISTED_COLUMNS = 10


def list_notes(
    raw: RawColumns, options: ReadOptions, schema: LogSchema, origins: dict[str, str], is_inferred: bool
) -> list[str]:
    """List the decisions that the user may want to override.

    Args:
        raw: The log's raw cells.
        options: The user's statements about the data.
        schema: The rules that were applied.
        origins: The source of each role.
        is_inferred: Whether `schema` was inferred from this log.

    Returns:
        A message for each decision.
    """
    notes = []
    if is_inferred and "end" in origins and "end" not in raw.roles:
        notes.append(f'"{origins["end"]}" fits the end of each answer, so start times are derived from it.')
    if raw.skipped_paths:
        names = [truncate_text(path.name) for path in raw.skipped_paths]
        if len(names) > _MAX_LISTED_PATHS:
            names[_MAX_LISTED_PATHS:] = ["..."]
        notes.append(f"Skipped as raykt's output or as another form of the same answers: {', '.join(names)}.")
    if not is_inferred or raw.format is not formats.GENERIC_TABLE:
        return notes
    comma_names = [name for name in schema.skill_names if "," in name]
    if len(comma_names) > 0.3 * len(schema.skill_names):
        notes.append(
            f'"{truncate_text(comma_names[0])}" is read as one skill. If such cells are lists, pass '
            + format_option("skill_separator", ",")
        )
    if "skill" not in origins and "skill" not in options.columns and raw.unused_columns:
        names = [truncate_text(name, 40) for name in raw.unused_columns[:_MAX_LISTED_COLUMNS]]
        notes.append(
            f"No skill column was found. Unused columns: {', '.join(names)}. "
            f"Select one with {format_option('columns', {'skill': 'NAME'})}."
        )
    return notes
