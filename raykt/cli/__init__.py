"""The command line."""

from raykt.cli.app import app
from raykt.errors import exit_cleanly
from raykt.system.streams import guard_standard_streams


def main() -> None:
    """Run the command in `sys.argv`, and exit."""
    with guard_standard_streams(), exit_cleanly():
        app(prog_name="raykt")
