"""Optimal-transport measures between two sequences of states, from eq. 16–19 of the EAKT paper.

Both are invariant to the order of the steps.
"""

import numpy as np
import ot
from scipy.spatial.distance import cdist

_MAX_PIVOTS = 10**8  # POT's default would stop before the optimum on a long history
_MIN_NORM = 1e-12


def compute_word_movers_distance(first: np.ndarray, second: np.ndarray) -> float:
    """Return the transport cost between the [steps, KCs] `first` and `second`: uniform masses, Euclidean costs."""
    return _compute_transport_cost(np.ones(len(first)), np.ones(len(second)), cdist(first, second))


def compute_word_rotators_similarity(first: np.ndarray, second: np.ndarray) -> float:
    """Return 1 minus the transport cost between the [steps, KCs] `first` and `second`.

    The mass of a state is its norm, and the cost between two states is their cosine distance.
    """
    first_norms = np.linalg.norm(first, axis=1).astype(float).clip(_MIN_NORM)
    second_norms = np.linalg.norm(second, axis=1).astype(float).clip(_MIN_NORM)
    cosines = (first / first_norms[:, None]) @ (second / second_norms[:, None]).T
    return 1 - _compute_transport_cost(first_norms, second_norms, 1 - cosines)


def _compute_transport_cost(source_masses: np.ndarray, target_masses: np.ndarray, costs: np.ndarray) -> float:
    source_masses = source_masses / source_masses.sum()
    target_masses = target_masses / target_masses.sum()
    if 1 in costs.shape:  # there is only one transport plan
        return float(source_masses @ costs @ target_masses)
    plan = ot.emd(source_masses, target_masses, costs, _MAX_PIVOTS, center_dual=False, check_marginals=False)
    return float((plan * costs).sum())
