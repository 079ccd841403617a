"""Read a run's status. This needs neither Ray nor torch."""

from raykt.api.log_output import with_logging
from raykt.runs import mirror
from raykt.runs.directory import JOURNAL, RunDirectory
from raykt.runs.status import Status, get_status
from raykt.system.storage import MANIFEST, PathLike, is_uri
from raykt.system.tempdir import create_temporary_directory


@with_logging
def status(run: PathLike) -> Status:
    """Read the status of a sweep, which may still be active.

    Args:
        run: The output directory of `sweep`, or the URI of its mirror.

    Returns:
        A dict with every trial, the `best` one and the budget. Its `leaderboard()` gives a DataFrame.

    Raises:
        UserError: If `run` is not a run, or cannot be reached.
    """
    if not is_uri(run):
        run_directory = RunDirectory(run)
        is_active = run_directory.is_active()
        return get_status(run_directory.open_journal(), is_active)
    with create_temporary_directory() as directory:
        mirror.download_run(str(run), directory, only=(MANIFEST, JOURNAL))
        return get_status(RunDirectory(directory).open_journal(), mirror.is_active(str(run)))
