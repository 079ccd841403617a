"""The Typer application, assembled from the command modules."""

from typing import Annotated

import typer
from typer import Option

import raykt
from raykt.cli import job_commands, model_commands, sweep_commands

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
app.add_typer(sweep_commands.commands)
app.add_typer(model_commands.commands)
app.add_typer(job_commands.commands)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"raykt {raykt.__version__}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Find the best knowledge-tracing model for a log of student answers."""
