"""The commands that use an export, and the simulator that tests its states."""

from typing import Annotated, Any

from typer import Argument, Option, Typer

import raykt
from raykt.api.options import SimulationOptions
from raykt.cli import printing
from raykt.cli.options import DataArgument, ExportArgument, JsonFlag, ModelFilesFlag, OutputDirectoryFlag, add_flags
from raykt.cli.printing import print_result
from raykt.data.ingest.options import ReadOptions
from raykt.errors import UserError
from raykt.system.streams import divert_summary

commands = Typer()


@commands.command()
@add_flags(ReadOptions)
def predict(
    model: ExportArgument,
    data: DataArgument,
    out: Annotated[str, Option(metavar="FILE", help="A row per answer, as .csv, .tsv, .csv.gz or .parquet.")],
    model_files: ModelFilesFlag = None,
    as_json: JsonFlag = False,
    **keywords: Any,
) -> None:
    """Predict each answer from the answers before it."""
    row_count = len(raykt.predict(model, data, out, model_files=model_files, **keywords))
    with divert_summary(out):
        print_result({"out": out, "rows": row_count}, as_json, f"Wrote {row_count:,} predictions to {out}.")


@commands.command()
@add_flags(ReadOptions)
def evaluate(
    paths: Annotated[list[str], Argument(metavar="MODEL... DATA", help="One or more exports, and then the data.")],
    after: Annotated[str | None, Option(metavar="DATE", help="Score only the answers from this date on.")] = None,
    model_files: ModelFilesFlag = None,
    as_json: JsonFlag = False,
    **keywords: Any,
) -> None:
    """Compare exports on new data, with confidence intervals."""
    *exports, data = paths
    if not exports:
        raise UserError("Give one or more exports, and then the data: raykt evaluate MODEL... DATA")
    result = raykt.evaluate(exports, data, after=after, model_files=model_files, **keywords)
    print_result(result, as_json, printing.print_evaluation)


@commands.command()
@add_flags(ReadOptions)
def mastery(
    model: ExportArgument,
    data: DataArgument,
    out: Annotated[str | None, Option(metavar="FILE", help="A row per student, as .csv, .tsv or .parquet.")] = None,
    steps: Annotated[bool, Option("--steps", help="Include the state before each answer.")] = False,
    student: Annotated[list[str] | None, Option(metavar="ID", help="Select this student. Repeatable.")] = None,
    plot: Annotated[str | None, Option(metavar="FILE.png", help="Plot one student, as .png, .svg or .pdf.")] = None,
    model_files: ModelFilesFlag = None,
    as_json: JsonFlag = False,
    **keywords: Any,
) -> None:
    """Compute each student's state per skill or knowledge component."""
    if not (out or plot):
        raise UserError("Give --out FILE.csv, --plot FILE.png or both.")
    states = raykt.mastery(
        model, data, out, steps=steps, students=student or None, plot=plot, model_files=model_files, **keywords
    )
    sentences = []
    if out:
        sentences.append(f"Wrote {len(states):,} rows of {states.shape[1]:,} states to {out}.")
    if plot:
        sentences.append(f"Wrote the plot to {plot}.")
    result = {"out": out, "plot": plot, "rows": len(states), "states": list(states)}
    with divert_summary(out, plot):
        print_result(result, as_json, " ".join(sentences))


@commands.command()
@add_flags(SimulationOptions)
def simulate(out: OutputDirectoryFlag, as_json: JsonFlag = False, **keywords: Any) -> None:
    """Generate a log with known true states and Q-matrix."""
    log = raykt.simulate(out, **keywords).log
    correct = log["correct"]
    result = {"out": out, "students": keywords["students"], "interactions": len(log), "correct": int(correct.sum())}
    print_result(result, as_json, f"Wrote {len(log):,} answers, {correct.mean():.0%} correct, to {out}/log.csv.")


@commands.command()
@add_flags()
def interpret(
    model: ExportArgument,
    simulation: Annotated[str, Argument(metavar="DIR", help="The output directory of simulate.")],
    students: Annotated[int | None, Option(metavar="N", help="Use only this many test students.")] = None,
    model_files: ModelFilesFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Compare a model's states with a simulation's true states."""
    result = raykt.interpret(model, simulation, students=students, model_files=model_files)
    print_result(result, as_json, printing.print_interpretation)
