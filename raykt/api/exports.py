"""Load an export, and predict with it. This needs neither Ray nor Optuna."""

from typing import Any

import pandas as pd

from raykt.api.log_output import with_logging
from raykt.api.options import document_options
from raykt.api.output_kinds import PREDICTIONS
from raykt.api.progress import log_data_summary
from raykt.data.ingest.options import ReadOptions
from raykt.data.io.writers import write_table
from raykt.inference.export_format import load_export
from raykt.inference.predictor import Predictor
from raykt.models import registry
from raykt.models.registry import ModelFiles
from raykt.system.output_file import OutputFile
from raykt.system.storage import PathLike

ModelOrPath = PathLike | Predictor


@with_logging
def load(folder: PathLike, *, model_files: ModelFiles = None) -> Predictor:
    """Load an export.

    Args:
        folder: The output directory of `export` or `train`.
        model_files: The source files of user-defined models that are not registered yet.

    Returns:
        A model with `predict`, `predict_next`, `mastery`, `metrics` and `config`.

    Raises:
        UserError: If `folder` is not a complete export, or its user-defined model is unavailable.
    """
    registry.load_files(model_files)
    return load_export(folder)


@with_logging
@document_options(ReadOptions)
def predict(
    model: ModelOrPath,
    data: object,
    out: PathLike | None = None,
    *,
    model_files: ModelFiles = None,
    progress: bool = True,
    **keywords: Any,
) -> pd.DataFrame:
    """Predict each answer from the answers before it.

    Args:
        model: An export's directory, or a loaded model.
        data: The log, in any form that `inspect` accepts.
        out: A CSV, TSV or Parquet file to write the rows to. It may replace only earlier predictions.
        model_files: The source files of user-defined models.
        progress: Whether to summarize the log on stderr.

    Returns:
        A row per answer, with `student`, `item`, `correct` and `p_correct`.

    Raises:
        UserError: If the model or the log cannot be read, or `out` may not be written.
    """
    options = ReadOptions(**keywords)
    output = None if out is None else OutputFile(out, PREDICTIONS, list_inputs(data, options, model_files))
    predictor = resolve_model(model, model_files)
    log = predictor.read_data(data, options)
    if output:
        output.validate_not_input(log.paths)
    predictions = predictor.predict_log(log, data)
    log_data_summary(log, predictor.describe_unknown_inputs(log))
    if output:
        with output.open() as stream:
            write_table(predictions, stream, output.suffix, PREDICTIONS.name)
    return predictions


def resolve_model(model: ModelOrPath, model_files: ModelFiles) -> Predictor:
    """Return `model`, loading it first if it is a path."""
    return model if isinstance(model, Predictor) else load(model, model_files=model_files)


def list_inputs(data: object, options: ReadOptions, model_files: ModelFiles) -> list[object]:
    """Return the arguments of a prediction that may name files, which no output may replace."""
    return [data, options.items, *registry.list_files(model_files)]
