"""A simulation's true knowledge states, as columns of its sequences, so that they follow splits and shards."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from raykt.data.ingest.interaction_log import InteractionLog
from raykt.data.sequences import Sequences
from raykt.errors import UserError

_STATES_FILE = "states.parquet"
_COLUMN_PREFIX = "true_"
_MAX_STEPS = 2_000  # the time to compute a state distance is cubic in the steps
_FIX = "Pass the output directory of raykt simulate."


def find_simulation_directory(data: object) -> Path:
    """Return a simulation's directory, given that directory or its log file.

    Raises:
        UserError: `data` is not a saved simulation.
    """
    if not isinstance(data, str | os.PathLike):
        raise UserError(f"A {type(data).__name__} has no true states. {_FIX}")
    path = Path(data).expanduser()
    directory = path if path.is_dir() else path.parent
    if not (directory / _STATES_FILE).is_file():
        raise UserError(f"{data} has no true states: there is no {directory / _STATES_FILE}. {_FIX}")
    return directory


def add_true_states(sequences: Sequences, log: InteractionLog, directory: Path) -> Sequences:
    """Add a column for each knowledge component.

    Args:
        sequences: The answers of `log`, in its order.
        log: The simulation's log.
        directory: The simulation's directory.

    Returns:
        The sequences with the columns that `get_true_states` reads.

    Raises:
        UserError: The states do not match the log, or a history is too long.
    """
    path = directory / _STATES_FILE
    try:
        states = pd.read_parquet(path)
        answer_states = states.iloc[log.answers["row"].to_numpy()]
        codes, ids = pd.factorize(answer_states["student"])
        is_match = len(states) == log.row_count and (ids.astype(str)[codes] == log.answers["student"].astype(str)).all()
        values = answer_states.drop(columns=["student", "order", "p_correct"], errors="ignore").to_numpy(np.float32)
    except (OSError, ValueError, KeyError, IndexError):
        is_match = False
    if not is_match or not values.size or not np.isfinite(values).all():
        raise UserError(f"{path} does not have a state for each row of {log.name}. Simulate it again.")
    if sequences.position.max() >= _MAX_STEPS:
        raise UserError(
            f"{log.name} is over the limit of {_MAX_STEPS:,} steps for comparing states. Simulate fewer steps."
        )
    columns = {f"{_COLUMN_PREFIX}{index:04}": np.ascontiguousarray(column) for index, column in enumerate(values.T)}
    return replace(sequences, columns=sequences.columns | columns)


def get_true_states(sequences: Sequences) -> np.ndarray:
    """Return [answers, knowledge components]: the true state before each answer."""
    return np.stack([sequences[name] for name in sorted(sequences.columns) if name.startswith(_COLUMN_PREFIX)], axis=1)
