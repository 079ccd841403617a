"""Report on runs, and compare exports."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from raykt.api.exports import ModelOrPath, resolve_model
from raykt.api.log_output import with_logging
from raykt.api.options import document_options
from raykt.api.output_kinds import REPORT, RESULTS_TABLE
from raykt.api.progress import log_data_summary
from raykt.data.duplicates.student_groups import build_grouped_sequences, copy_groups
from raykt.data.ingest.options import ReadOptions
from raykt.data.sequences import Sequences
from raykt.data.splits import format_date_range, get_later_mask
from raykt.errors import UserError, format_option
from raykt.evaluation.bootstrap import compare_models
from raykt.evaluation.comparison import Comparison, ModelScores, describe_comparison
from raykt.evaluation.seen_answers import find_seen_answers
from raykt.inference.predictor import Predictor
from raykt.models import registry, user_code
from raykt.models.registry import ModelFiles
from raykt.system.output_file import OutputFile
from raykt.system.storage import PathLike


class EvaluationResult(Comparison[ModelScores]):
    """The result of `evaluate`."""

    verdict: list[str]
    notes: list[str]


@with_logging
def report(run: PathLike, out: PathLike, *, model_files: ModelFiles = None) -> Path:
    """Write a self-contained HTML report on a run, which may still be active.

    The report shows test scores only if `confirm` has computed them.

    Args:
        run: The output directory of `sweep`.
        out: The HTML file. It may replace only an earlier report.
        model_files: The source files of user-defined models.

    Returns:
        The path of the report.

    Raises:
        UserError: If `run` is not a run, or `out` may not be written.
    """
    from raykt.reporting.html.page import render_report
    from raykt.runs.directory import RunDirectory

    output = OutputFile(out, REPORT, registry.list_files(model_files))
    run_directory = RunDirectory(run)
    user_code.restore_models(run_directory.path, run_directory.manifest["code"], registry.load_files(model_files))
    output.write_bytes(render_report(run_directory).encode("utf-8", "replace"))
    return Path(out)


@with_logging
def table(runs: PathLike | Iterable[PathLike], out: PathLike | None = None) -> pd.DataFrame:
    """Tabulate confirmed runs: one run as models by metric, or several as models by data set.

    Args:
        runs: One or more run directories.
        out: A .csv, .md or .tex file to write the table to. It may replace only an earlier table.

    Returns:
        The table's cells, as text.

    Raises:
        UserError: If a run's best trial is not confirmed, or `out` may not be written.
    """
    from raykt.reporting import tables
    from raykt.runs.directory import RunDirectory
    from raykt.selection.confirmation import read_result

    output = None if out is None else OutputFile(out, RESULTS_TABLE)
    results = []
    for run in [runs] if isinstance(runs, str | os.PathLike) else runs:
        result = read_result(RunDirectory(run))
        if not result:
            raise UserError(f"The best trial of {run} is not confirmed. Run raykt confirm {run} first.")
        results.append(result)
    results_table = tables.build_run_table(results[0]) if len(results) == 1 else tables.build_multi_run_table(results)
    if output:
        output.write_bytes(results_table.render(output.suffix))
    return results_table.cells


@with_logging
@document_options(ReadOptions)
def evaluate(
    models: ModelOrPath | Iterable[ModelOrPath],
    data: object,
    *,
    after: object = None,
    model_files: ModelFiles = None,
    progress: bool = True,
    **keywords: Any,
) -> EvaluationResult:
    """Compare exports on the same answers: all but each student's first, or those `after` a date.

    Answers that trained or validated any of the models are excluded, under whatever student id they appear.

    Args:
        models: One or more export directories or loaded models.
        data: The log, in any form that `inspect` accepts.
        after: Score only the answers from this time on. Earlier ones remain as history.
        model_files: The source files of user-defined models.
        progress: Whether to summarize the log on stderr.

    Returns:
        Each model's scores with intervals, the `winner`, a `verdict`, and `notes` that count the excluded answers.

    Raises:
        UserError: If the models read `data` differently, or the remaining answers are all correct or all incorrect.
    """
    options = ReadOptions(**keywords)
    predictors = _resolve_named_models(models, model_files)
    first_name, first_predictor = next(iter(predictors.items()))
    start_time = None
    if after is not None:
        start_time = first_predictor.schema.parse_time(after, format_option("after"), options.date_order)
    logs = {name: predictor.read_data(data, options) for name, predictor in predictors.items()}
    first_log = logs[first_name]
    for name, log in logs.items():
        if not log.answers[["row", "correct"]].equals(first_log.answers[["row", "correct"]]):
            fix = f"Give {format_option('columns')} and {format_option('threshold')}."
            raise UserError(f"{name} and {first_name} read {first_log.name} differently. {fix}")

    grouped = build_grouped_sequences(first_log)
    sequences = {name: copy_groups(grouped, Sequences.from_log(log)) for name, log in logs.items()}
    candidate_mask = grouped.position > 0
    if start_time is not None:
        candidate_mask &= get_later_mask(grouped, start_time)
    seen_answers = [find_seen_answers(name, predictors[name], sequences[name], candidate_mask) for name in predictors]
    notes = [note for answers in seen_answers for note in answers.notes]
    target_mask = candidate_mask & ~np.any([answers.mask for answers in seen_answers], axis=0)
    labels = grouped["correct"][target_mask]
    if len(np.unique(labels)) < 2:
        lines = [f"{first_log.name} has {len(labels):,} answers to score, and needs correct and incorrect ones."]
        if start_time is not None:
            lines[0] += f" Its times are {format_date_range(grouped)}."
        if (candidate_mask & ~target_mask).any():
            lines += [*notes, "Give data that the model has not seen."]
        raise UserError("\n".join(lines))

    log_data_summary(first_log, first_predictor.describe_unknown_inputs(first_log))
    probabilities = {
        name: [predictors[name].predict_probabilities(sequences[name], target_mask)] for name in predictors
    }
    comparison = compare_models(labels, grouped.group[target_mask], probabilities)
    return {**comparison, "verdict": describe_comparison(comparison), "notes": notes}


def _resolve_named_models(models: ModelOrPath | Iterable[ModelOrPath], model_files: ModelFiles) -> dict[str, Predictor]:
    """Return the models by name or path. Equal names get their 1-based position as a suffix."""
    model_list = [models] if isinstance(models, str | os.PathLike | Predictor) else list(models)
    if not model_list:
        raise UserError("models must hold at least one export.")
    names = [model.config["model"] if isinstance(model, Predictor) else str(model) for model in model_list]
    predictors = {}
    for position, (name, model) in enumerate(zip(names, model_list, strict=True), start=1):
        unique_name = f"{name} ({position})" if names.count(name) > 1 else name
        predictors[unique_name] = resolve_model(model, model_files)
    return predictors
