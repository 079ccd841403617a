"""A heat map of one student's knowledge states over time, with a marker for each answer."""

import numpy as np
import pandas as pd

from raykt.data.parsing.cells import SKILL_JOIN
from raykt.errors import truncate_text
from raykt.reporting.drawing import create_figure, render_figure

_MAX_ROWS = 16
_ANSWER_MARKERS = ((1, "correct", "o", "white"), (0, "incorrect", "X", "#e6550d"))  # result, label, marker, color


def find_practiced_states(answers: pd.DataFrame, state_names: pd.Index, q_matrix: pd.DataFrame | None) -> np.ndarray:
    """Find the states that each answer practices.

    Args:
        answers: The answers of a log, with a `skill` or an `item` column.
        state_names: The columns of the states.
        q_matrix: The model's Q-matrix, if it has one.

    Returns:
        An [answers, states] mask. Without `q_matrix` it selects each answer's skills. With it, it selects the KCs
        whose loading is at least half of the answer's highest.
    """
    default_role = "skill" if "skill" in answers else "item"
    role = default_role if q_matrix is None else q_matrix.index.name
    names = answers[role].astype("str").reset_index(drop=True)
    if role == "skill":
        names = names.str.split(SKILL_JOIN).explode()
    if q_matrix is None:
        return pd.get_dummies(names).reindex(columns=state_names, fill_value=False).groupby(level=0).any().to_numpy()
    loadings = q_matrix.reindex(names, fill_value=0).set_axis(names.index).groupby(level=0).sum().to_numpy()
    return (loadings > 0) & (loadings >= loadings.max(axis=1, keepdims=True) / 2)


def render_mastery_plot(
    states: pd.DataFrame, practice_mask: np.ndarray, are_probabilities: bool, image_format: str, creator: str
) -> bytes:
    """Plot one student's most practiced states. Each answer is marked between the states before and after it.

    Args:
        states: The result of `mastery(steps=True)` for one student.
        practice_mask: The result of `find_practiced_states` for that student's answers.
        are_probabilities: Whether the states are probabilities, whose color scale is fixed from 0 to 1.
        image_format: "png", "svg" or "pdf".
        creator: The value of the file's "Creator" metadata.

    Returns:
        The content of the image file.
    """
    answer_count = len(practice_mask)
    state_indices = _select_plotted_states(practice_mask)
    row_count = len(state_indices)
    title = f"Student {truncate_text(states.index[0][0])}"
    if row_count < states.shape[1]:
        title += f": the {row_count} most practiced of {states.shape[1]} states"
    correct = states.index.get_level_values("correct")[:-1].to_numpy(int)
    marker_steps, marker_rows = np.nonzero(practice_mask[:, state_indices])
    marker_size = np.clip(4000 / answer_count, 8, 45)

    with create_figure(11, 1.5 + 0.32 * max(row_count, 4)) as figure:
        axes = figure.subplots()
        image = axes.imshow(
            states.to_numpy()[:, state_indices].T,
            "YlGnBu",
            aspect="auto",
            interpolation="nearest",
            vmin=0 if are_probabilities else None,
            vmax=1 if are_probabilities else None,
            extent=(0, answer_count + 1, row_count - 0.5, -0.5),
        )
        for result, label, marker, color in _ANSWER_MARKERS:
            has_result = correct[marker_steps] == result
            x = marker_steps[has_result] + 1
            y = marker_rows[has_result]
            axes.scatter(x, y, marker_size, color, marker=marker, label=label, edgecolors="k", lw=0.5)
        axes.set_yticks(range(row_count), [truncate_text(name, 50) for name in states.columns[state_indices]])
        axes.set_xlabel("answer")
        axes.locator_params("x", integer=True)
        axes.set_title(title, loc="left")
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, borderaxespad=0)
        figure.colorbar(image, label="probability" if are_probabilities else "state", pad=0.01)
        return render_figure(figure, image_format, {"Creator": creator})


def _select_plotted_states(practice_mask: np.ndarray) -> np.ndarray:
    """Return the indices of the most practiced states, in the order of their first practice."""
    practice_counts = practice_mask.sum(axis=0)
    row_count = min(np.count_nonzero(practice_counts) or _MAX_ROWS, _MAX_ROWS)
    state_indices = np.argsort(-practice_counts, kind="stable")[:row_count]
    return state_indices[np.argsort(practice_mask[:, state_indices].argmax(axis=0), kind="stable")]
