"""The validation metrics that a sweep can optimize. The first objective ranks the trials."""

from collections.abc import Iterable, Sequence

import numpy as np

from raykt.errors import UserError, format_option, make_unknown_name_error

OBJECTIVE_SIGNS = {"auc": 1, "wrs": 1, "wmd": -1}  # 1 is maximized, and -1 is minimized
AUC_ONLY = ("auc",)


def parse_objectives(objective: str | Iterable[str] | None) -> tuple[str, ...]:
    """Return the distinct objective names in a comma-separated string or an iterable; by default, AUC.

    Raises:
        UserError: A name is unknown, or there are more than two.
    """
    raw_names = objective.split(",") if isinstance(objective, str) else objective or AUC_ONLY
    names = tuple(dict.fromkeys(str(name).strip().lower() for name in raw_names))
    for name in names:
        if name not in OBJECTIVE_SIGNS:
            raise make_unknown_name_error("objective", name, OBJECTIVE_SIGNS)
    if len(names) > 2:
        example = format_option("objective", "auc,wrs")
        raise UserError(f"A sweep takes one or two objectives, such as {example}, got {len(names)}.")
    return names


def find_pareto_indices(values: Sequence[Sequence[float]], objectives: Sequence[str]) -> list[int]:
    """Return the indices of the non-dominated rows of `values`, best first in the first of one or two `objectives`."""
    signed_values = np.reshape(values, (-1, len(objectives))) * [OBJECTIVE_SIGNS[name] for name in objectives]
    front: list[int] = []
    for index in np.lexsort(-signed_values.T[::-1]).tolist():
        if not front or signed_values[index, -1] > signed_values[front[-1], -1]:
            front.append(index)
    return front
