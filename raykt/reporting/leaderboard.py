"""A sweep's leaderboard, for a terminal."""

from rich.console import Group
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from raykt.reporting import formatting
from raykt.runs.status import Status, TrialStatus

_ROW_STYLES = {"running": "cyan", "failed": "red"}
_MAX_LIVE_FINISHED_ROWS = 10


def build_leaderboard(status: Status, trials: list[TrialStatus]) -> Table:
    """Return a table with one row for each of `trials`."""
    objectives = status["objectives"]
    table = Table(box=None, pad_edge=False)
    for title in ("trial", "model", "state", *(f"valid {name.upper()}" for name in objectives), "epochs", "time"):
        table.add_column(title, justify="left" if title in ("model", "state") else "right", no_wrap=True)
    table.add_column("settings", overflow="fold")
    for trial in trials:
        state = formatting.get_display_state(status, trial)
        values = [trial["value"], *map(trial["values"].get, objectives[1:])]
        cells = [
            str(trial["number"]),
            trial["family"],
            state,
            *("" if value is None else f"{value:.4f}" for value in values),
            str(trial["epochs"]),
            "" if trial["seconds"] is None else formatting.format_duration(trial["seconds"]),
            formatting.format_searched_settings(trial),
        ]
        table.add_row(*map(Text, cells), style=_ROW_STYLES.get(state))  # Text is not parsed as markup
    return table


def build_live_leaderboard(status: Status, height: int) -> Group:
    """Return the progress line, the best finished trials and the running trials, for a terminal of `height` lines."""
    ranked = formatting.rank_trials(status)
    running = [trial for trial in ranked if trial["state"] == "running"][: max(1, height // 4)]
    finished_row_count = max(1, min(_MAX_LIVE_FINISHED_ROWS, height // 2 - len(running)))
    finished = [trial for trial in ranked if trial["state"] != "running"][:finished_row_count]
    spinner = Spinner("dots", Text(formatting.format_progress(status)))
    return Group(spinner, build_leaderboard(status, finished + running))
