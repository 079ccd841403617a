"""The ATC simulator of the EAKT paper (Pu et al., Scientific Reports 2022): eq. 1 for answers, eq. 15 for learning.

The paper does not publish its constants. With the defaults, students improve visibly and answer about 70% correctly.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from raykt.data import limits
from raykt.data.io.writers import write_csv
from raykt.errors import UserError, format_option, validate_integer

_MAX_STATE_VALUES = 10**9  # over all answers and knowledge components


@dataclass(frozen=True)
class Simulation:
    """A simulated log with its ground truth.

    Attributes:
        log: The columns `student`, `order`, `item` and `correct`.
        states: For each row of the log, the true state before the answer, and the true `p_correct`.
        q_matrix: A row per item, and a column per knowledge component.
    """

    log: pd.DataFrame
    states: pd.DataFrame
    q_matrix: pd.DataFrame

    def save(self, directory: Path) -> None:
        """Write log.csv, q_matrix.csv and states.parquet to an existing directory."""
        write_csv(self.log, directory / "log.csv")
        write_csv(self.q_matrix, directory / "q_matrix.csv")
        self.states.to_parquet(directory / "states.parquet", index=False, use_dictionary=False)


def simulate(
    students: int, items: int, kc_count: int, steps: int, gains: tuple[float, float], forgetting: float, seed: int
) -> Simulation:
    """Simulate students who answer random items.

    Args:
        students: The number of students.
        items: The number of items.
        kc_count: The number of knowledge components (KCs).
        steps: The number of answers per student.
        gains: The paper's l, the gain along an item's requirements, after an incorrect and after a correct answer.
        forgetting: The paper's β + r·Δt, the decay rate per step.
        seed: Seeds all random draws.

    Returns:
        The log, the true states and the true Q-matrix.

    Raises:
        UserError: An argument is out of range.
    """
    for name, value in (("gain_wrong", gains[0]), ("gain_right", gains[1]), ("forgetting", forgetting)):
        if not 0 <= value <= 10:
            raise UserError(f"{format_option(name)} must be between 0 and 10, got {value}.")
    validate_integer(format_option("items"), items, maximum=100_000)
    validate_integer(format_option("kc_count"), kc_count, maximum=1_000)
    validate_integer(format_option("steps"), steps, maximum=limits.MAX_HISTORY_LENGTH)
    max_students = min(limits.MAX_ROWS, _MAX_STATE_VALUES // kc_count) // steps
    validate_integer(format_option("students"), students, maximum=max_students)
    validate_integer(format_option("seed"), seed, minimum=0)

    rng = np.random.default_rng(seed)
    # Each item requires one KC in turn, and on average one more.
    is_required = np.arange(items)[:, None] % kc_count == np.arange(kc_count)
    is_required |= rng.random((items, kc_count)) < 1 / kc_count
    direction = is_required * rng.uniform(0.5, 1, is_required.shape)  # [items, KCs]
    direction /= np.linalg.norm(direction, axis=1, keepdims=True)
    difficulty = rng.uniform(0.5, 3.5, items)  # the norm of an item's requirements
    state = np.maximum(rng.normal(1.8, 0.6, (students, 1)) + rng.normal(0, 1, (students, kc_count)), 0)
    item_indices = rng.integers(items, size=(students, steps))
    states = np.empty((students, steps, kc_count + 1), np.float32)  # the last value is `p_correct`
    correct = np.empty((students, steps), np.int8)
    for step, item in enumerate(item_indices.T):
        probability = 1 / (1 + np.exp(difficulty[item] - (state * direction[item]).sum(axis=1)))
        states[:, step, :-1] = state
        states[:, step, -1] = probability
        correct[:, step] = rng.random(students) < probability
        state = (state + np.take(gains, correct[:, step])[:, None] * direction[item]) * np.exp(-forgetting)

    kc_names = [f"kc{number}" for number in range(1, kc_count + 1)]
    keys = {
        "student": np.repeat(np.arange(1, students + 1), steps),
        "order": np.tile(np.arange(1, steps + 1), students),
    }
    state_columns = dict(zip([*kc_names, "p_correct"], states.reshape(-1, kc_count + 1).T, strict=True))
    q_columns = dict(zip(kc_names, direction.T * difficulty, strict=True))
    return Simulation(
        log=pd.DataFrame(keys | {"item": item_indices.ravel() + 1, "correct": correct.ravel()}),
        states=pd.DataFrame(keys | state_columns),
        q_matrix=pd.DataFrame({"item": np.arange(1, items + 1)} | q_columns),
    )
