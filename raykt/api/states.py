"""Compute students' knowledge states, and compare them with a simulation's true states."""

from typing import Any, NotRequired

import pandas as pd

from raykt.api.exports import ModelOrPath, list_inputs, resolve_model
from raykt.api.log_output import with_logging
from raykt.api.options import document_options
from raykt.api.output_kinds import PLOT, PLOT_CREATOR, STATES
from raykt.api.progress import log_data_summary
from raykt.data import ground_truth
from raykt.data.duplicates.student_groups import split_log
from raykt.data.ingest.matrix_file import read_matrix
from raykt.data.ingest.options import ReadOptions
from raykt.data.io.writers import write_table
from raykt.data.splits import TEST
from raykt.errors import UserError, format_option, validate_integer
from raykt.evaluation.state_comparison import (
    QMatrixRecovery,
    StateComparison,
    compare_states,
    compute_q_matrix_recovery,
)
from raykt.inference.predictor import Predictor, select_students
from raykt.inference.trained_model import TrainedModel
from raykt.models.registry import ModelFiles
from raykt.system.output_file import OutputFile
from raykt.system.storage import PathLike


class InterpretationResult(StateComparison):
    """The result of `interpret`."""

    q_matrix: NotRequired[QMatrixRecovery]
    same_data: bool


@with_logging
@document_options(ReadOptions)
def mastery(
    model: ModelOrPath,
    data: object,
    out: PathLike | None = None,
    *,
    steps: bool = False,
    students: object = None,
    plot: PathLike | None = None,
    model_files: ModelFiles = None,
    progress: bool = True,
    **keywords: Any,
) -> pd.DataFrame:
    """Compute each student's state per skill or knowledge component.

    Args:
        model: An export's directory, or a loaded model.
        data: The log, in any form that `inspect` accepts.
        out: A CSV, TSV or Parquet file to write the rows to. It may replace only an earlier mastery file.
        steps: Whether to include the state before each answer.
        students: One student id, or several. By default, all students.
        plot: A PNG, SVG or PDF file to plot one student's states to. It may replace only an earlier plot.
        model_files: The source files of user-defined models.
        progress: Whether to summarize the log on stderr.

    Returns:
        A column per state, and a row per student or, with `steps`, per step.

    Raises:
        UserError: If the model or the log cannot be read, an output may not be written, or `plot` is given for more
            than one student.
    """
    options = ReadOptions(**keywords)
    inputs = list_inputs(data, options, model_files)
    table_output = None if out is None else OutputFile(out, STATES, inputs)
    plot_output = None if plot is None else OutputFile(plot, PLOT, inputs)
    predictor = resolve_model(model, model_files)
    full_log = predictor.read_data(data, options)
    if table_output:
        table_output.validate_not_input(full_log.paths)
    log = full_log if students is None else select_students(full_log, students)
    if plot_output and (student_count := log.answers["student"].nunique()) > 1:
        raise UserError(
            f"{format_option('plot')} draws one student, not {student_count:,}. "
            f"Select one with {format_option('students', 'ID', flag='--student')}."
        )
    log_data_summary(full_log, predictor.describe_unknown_inputs(log))
    states = predictor.compute_log_mastery(log, steps, None)
    if table_output:
        with table_output.open() as stream:
            write_table(states.reset_index(allow_duplicates=True), stream, table_output.suffix, STATES.name)
    if plot_output:
        step_states = states if steps else predictor.compute_log_mastery(log, True, None)
        plot_output.write_bytes(_render_plot(predictor, log.answers, step_states, plot_output.suffix.removeprefix(".")))
    return states


def _render_plot(predictor: Predictor, answers: pd.DataFrame, states: pd.DataFrame, image_format: str) -> bytes:
    from raykt.reporting.mastery_plot import find_practiced_states, render_mastery_plot

    q_matrix = predictor.q_matrix if isinstance(predictor, TrainedModel) else None
    practiced = find_practiced_states(answers, states.columns, q_matrix)
    return render_mastery_plot(states, practiced, predictor.states_are_probabilities, image_format, PLOT_CREATOR)


@with_logging
def interpret(
    model: ModelOrPath, simulation: PathLike, *, students: int | None = None, model_files: ModelFiles = None
) -> InterpretationResult:
    """Compare a model's states with the true states of a simulation's test students.

    Args:
        model: An export's directory, or a loaded model.
        simulation: The output directory of `simulate`.
        students: Use only the first this many test students.
        model_files: The source files of user-defined models.

    Returns:
        The distances and correlations of the states, and the same for a constant baseline. `q_matrix` is present if
        the model learns one, and `same_data` is whether the model was trained on this simulation.

    Raises:
        UserError: If `simulation` has no true states, or `model` is an ensemble.
    """
    if students is not None:
        validate_integer(format_option("students"), students, minimum=2)
    directory = ground_truth.find_simulation_directory(simulation)
    trained = resolve_model(model, model_files)
    if not isinstance(trained, TrainedModel):
        raise UserError("An ensemble has no states of its own. Export one trial, and interpret that.")
    log = trained.read_data(directory / "log.csv", ReadOptions())
    sequences = ground_truth.add_true_states(split_log(log), log, directory)
    comparison = compare_states(trained.model, trained.vocabulary, trained.schema.items, sequences, TEST, students)
    result: InterpretationResult = {**comparison, "same_data": sequences.compute_fingerprint() == trained.fingerprint}
    learned_matrix = trained.q_matrix
    if learned_matrix is not None and (directory / "q_matrix.csv").is_file():
        true_matrix = read_matrix(str(directory / "q_matrix.csv"), {})
        items = true_matrix.index.intersection(learned_matrix.index)
        if len(items) > 1:
            result["q_matrix"] = compute_q_matrix_recovery(
                learned_matrix.loc[items].to_numpy(), true_matrix.loc[items].to_numpy()
            )
    return result
