"""The commands that lead from a log to an export."""

import shlex
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer

import raykt
from raykt.api.options import ConfirmOptions, ExportOptions, ResumeOptions, SweepOptions, TrainOptions
from raykt.cli import printing
from raykt.cli.options import DataArgument, JsonFlag, ModelFilesFlag, OutputDirectoryFlag, RunArgument, add_flags
from raykt.cli.printing import print_result
from raykt.data.ingest.options import ReadOptions
from raykt.errors import make_unknown_name_error
from raykt.system.streams import divert_summary

if TYPE_CHECKING:
    from raykt.api.demo import DemoResult

commands = Typer()


@commands.command()
@add_flags(ReadOptions)
def inspect(data: DataArgument, as_json: JsonFlag = False, **keywords: Any) -> None:
    """Summarize what was read, merged and dropped, and why."""
    print_result(raykt.inspect(data, **keywords), as_json, printing.print_log_summary)


@commands.command()
@add_flags(SweepOptions)
def sweep(
    data: DataArgument,
    out: OutputDirectoryFlag,
    resume_if_exists: Annotated[
        bool, Option("--resume-if-exists", help="Resume the run if it exists, as a requeued job must.")
    ] = False,
    model_files: ModelFilesFlag = None,
    as_json: JsonFlag = False,
    **keywords: Any,
) -> None:
    """Search models and their settings for the best validation AUC."""
    result = raykt.sweep(data, out, resume_if_exists=resume_if_exists, model_files=model_files, **keywords)
    print_result(result, as_json, lambda _: printing.print_status(result, out))


@commands.command()
@add_flags(ResumeOptions)
def resume(run: RunArgument, model_files: ModelFilesFlag = None, as_json: JsonFlag = False, **keywords: Any) -> None:
    """Finish a sweep. A larger --trials, or more --time, extends it."""
    result = raykt.resume(run, model_files=model_files, **keywords)
    print_result(result, as_json, lambda _: printing.print_status(result, run))


@commands.command()
@add_flags()
def status(
    run: RunArgument,
    top: Annotated[int, Option(metavar="N", min=1, help="The number of trials to list.")] = printing.LEADERBOARD_SIZE,
    as_json: JsonFlag = False,
) -> None:
    """Show the leaderboard of a sweep, which may still be running."""
    print_result(raykt.status(run), as_json, lambda result: printing.print_status(result, run, top))


@commands.command()
@add_flags(ConfirmOptions)
def confirm(run: RunArgument, model_files: ModelFilesFlag = None, as_json: JsonFlag = False, **keywords: Any) -> None:
    """Cross-validate the best trials, then compute test scores."""
    print_result(raykt.confirm(run, model_files=model_files, **keywords), as_json, printing.print_confirmation)


@commands.command()
@add_flags()
def report(
    run: RunArgument,
    out: Annotated[str, Option(metavar="FILE.html", help="The report, which needs no network to open.")],
    model_files: ModelFilesFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Write an HTML report on a sweep, which may still be running."""
    raykt.report(run, out, model_files=model_files)
    with divert_summary(out):
        print_result({"out": out}, as_json, f"Wrote {out}.")


@commands.command()
@add_flags()
def table(
    runs: Annotated[list[str], Argument(metavar="RUN...", help="Confirmed runs; several give a column per data set.")],
    out: Annotated[str, Option(metavar="FILE", help="The table, as .csv, .md or .tex.")],
    as_json: JsonFlag = False,
) -> None:
    """Write confirmed results as a table for publication."""
    cells = raykt.table(runs, out)
    with divert_summary(out):
        print_result({"out": out, "rows": cells.to_dict("records")}, as_json, cells.to_string(index=False))


@commands.command()
@add_flags(ExportOptions)
def export(
    run: RunArgument,
    out: OutputDirectoryFlag,
    model_files: ModelFilesFlag = None,
    as_json: JsonFlag = False,
    **keywords: Any,
) -> None:
    """Export a sweep's best model, and score it on the test answers."""
    metrics = raykt.export(run, out, model_files=model_files, **keywords).metrics
    print_result(metrics, as_json, lambda _: printing.print_metrics(metrics, out))


@commands.command()
@add_flags(TrainOptions)
def train(
    data: DataArgument,
    out: OutputDirectoryFlag,
    model_files: ModelFilesFlag = None,
    as_json: JsonFlag = False,
    **keywords: Any,
) -> None:
    """Train one model, and export it."""
    metrics = raykt.train(data, out, model_files=model_files, **keywords).metrics
    print_result(metrics, as_json, lambda _: printing.print_metrics(metrics, out))


@commands.command()
@add_flags()
def models(
    name: Annotated[str | None, Argument(metavar="[MODEL]", help="Describe this model's settings.")] = None,
    model_files: ModelFilesFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """List the models, with their inputs and settings."""
    descriptions = raykt.models(model_files)  # type: ignore[operator]
    if name is None:
        print_result(descriptions, as_json, printing.print_models)
    elif name in descriptions:
        print_result({name: descriptions[name]}, as_json, printing.print_settings)
    else:
        raise make_unknown_name_error("model", name, descriptions)


@commands.command()
@add_flags()
def demo(
    out: Annotated[str | None, Option(metavar="DIR", help="A new directory; by default raykt-demo.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Run a short sweep on simulated data, with export and report."""
    print_result(raykt.demo(out), as_json, _print_demo)


def _print_demo(result: "DemoResult") -> None:
    directory = result["folder"]
    printing.print_status(result["status"], None)
    printing.print_metrics(result["metrics"], f"{directory}/best")
    print(f"The report is {directory}/report.html")
    print("Next:", shlex.join(["raykt", "predict", f"{directory}/best", f"{directory}/data/log.csv", "--out", "p.csv"]))
