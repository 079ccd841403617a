"""Inspect a log, or simulate one."""

from typing import Any

from raykt.api.log_output import with_logging
from raykt.api.options import SimulationOptions, SplitOptions, document_options
from raykt.data import simulator
from raykt.data.ingest.interaction_log import InteractionLog
from raykt.data.ingest.log import read_log
from raykt.data.ingest.options import ReadOptions
from raykt.data.splits import resolve_split
from raykt.data.summary import LogSummary, summarize_log
from raykt.system.atomic import create_directory_atomically
from raykt.system.storage import PathLike


@with_logging
@document_options(ReadOptions)
def inspect(data: object, **keywords: Any) -> LogSummary:
    """Read a log, and summarize what was read, merged and dropped.

    Args:
        data: A file, a directory, a glob, a URI, a benchmark data set's name or a DataFrame.

    Returns:
        The counts, the inferred `schema` with its `evidence`, and `warnings` about what would degrade a model.

    Raises:
        UserError: If an option is invalid, or `data` is unreadable or ambiguous.
    """
    return summarize_log(read_log(data, ReadOptions(**keywords)))


@with_logging
@document_options(SimulationOptions)
def simulate(out: PathLike | None = None, **keywords: Any) -> simulator.Simulation:
    """Generate a log with the ATC simulator.

    Args:
        out: A new directory in which to save the simulation.

    Returns:
        An object with the DataFrames `log`, `states` (the true states) and `q_matrix`.

    Raises:
        UserError: If an option is out of range, or `out` is not empty.
    """
    options = SimulationOptions(**keywords)
    gains = (options.gain_wrong, options.gain_right)
    simulation = simulator.simulate(
        options.students, options.items, options.kc_count, options.steps, gains, options.forgetting, options.seed
    )
    if out is not None:
        with create_directory_atomically(out) as directory:
            simulation.save(directory)
    return simulation


def resolve_log_split(options: SplitOptions, read_options: ReadOptions, log: InteractionLog) -> str | None:
    """Return the name of the requested split, if any. `after` is parsed in the date order and time unit of `log`."""
    date_order = read_options.date_order or log.schema.date_order
    return resolve_split(options.split, options.after, date_order, log.schema.clock.time_unit)
