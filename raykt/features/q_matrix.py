"""Q-matrices: a row per question, a column per knowledge component. Row 0 is the unknown question.

In every function, `by` says whether a question is an "item" or a "skill".
"""

import warnings

import numpy as np
import pandas as pd
from scipy import sparse

from raykt.features.training_set import TrainingSet

ROW_NORM = 0.8  # EAKT's k multiplies the matrix. At this norm, a state of 0 gives a probability near 0.5.
_MAX_NMF_STUDENTS = 20_000  # bounds the time; more students hardly change the factors


def build_retry_matrix(training: TrainingSet, by: str) -> sparse.csr_array:
    """Return [students, questions]: 1 − 1/attempts (eq. 5 of the EAKT paper)."""
    answers = training.answers
    rows = np.unique(answers.sequences["student"], return_inverse=True)[1]
    columns = answers.item
    if by == "skill":
        rows = rows[answers.pairs.answer]
        columns = answers.pairs.skill
    shape = len(answers.sequences.offsets) - 1, len(answers.vocabulary.get_names(by)) + 1
    attempts = sparse.coo_array((np.ones(len(rows), np.float32), (rows, columns)), shape).tocsr()
    attempts.data = 1 - 1 / attempts.data
    attempts.eliminate_zeros()
    return sparse.vstack(training.collective.gather_objects(attempts), format="csr")


def from_retries(training: TrainingSet, by: str, factor_count: int, kc_count: int) -> np.ndarray:
    """Factorize the retries into `factor_count` candidates (eq. 6), and merge them into `kc_count` with k-means."""
    from sklearn.cluster import KMeans
    from sklearn.decomposition import NMF
    from sklearn.exceptions import ConvergenceWarning
    from threadpoolctl import threadpool_limits

    def factorize_retries() -> np.ndarray:
        matrix = build_retry_matrix(training, by)
        is_retried = matrix.sum(axis=0) > 0
        candidates = np.zeros((factor_count, matrix.shape[1]), np.float32)
        if is_retried.any():
            sample = matrix[np.flatnonzero(matrix.sum(axis=1))][:, is_retried]
            sample = sample[:: -(-sample.shape[0] // _MAX_NMF_STUDENTS)]
            candidates[:, is_retried] = NMF(factor_count, max_iter=60, random_state=0).fit(sample).components_
        return candidates / np.linalg.norm(candidates, axis=1, keepdims=True).clip(1e-9)

    def merge_candidates() -> np.ndarray:
        candidates = training.answers.get_or_compute(("nmf", by, factor_count), factorize_retries)
        clusters = KMeans(kc_count, n_init=3, random_state=0).fit_predict(candidates)
        return training.collective.gather_objects(candidates.T @ np.eye(kc_count, dtype=np.float32)[clusters])[0]

    with warnings.catch_warnings(), threadpool_limits(1):  # rounding, and so the model, depends on the thread count
        warnings.simplefilter("ignore", ConvergenceWarning)  # the matrix is only an initialization
        return training.answers.get_or_compute(("q_matrix", by, factor_count, kc_count), merge_candidates)


def from_skill_tags(training: TrainingSet, by: str) -> np.ndarray:
    """Return a binary matrix with one component per skill."""
    answers = training.answers
    skill_count = len(answers.vocabulary.skills) + 1
    if by == "skill":
        return np.eye(skill_count, dtype=np.float32)[:, 1:]
    tags = np.zeros((len(answers.vocabulary.items) + 1, skill_count), np.float32)
    tags[answers.item[answers.pairs.answer], answers.pairs.skill] = 1
    return training.collective.reduce_sum(tags)[:, 1:].clip(max=1)


def from_table(training: TrainingSet, table: pd.DataFrame) -> np.ndarray:
    """Order the rows of `table`, whose index is named "item" or "skill", by id. Missing rows are zero."""
    vocabulary = training.answers.vocabulary
    by = table.index.name
    matrix = np.zeros((len(vocabulary.get_names(by)) + 1, table.shape[1]), np.float32)
    matrix[vocabulary.get_ids(by, table.index)] = table.to_numpy()
    return matrix


def normalize_rows(matrix: np.ndarray) -> np.ndarray:
    """Scale each row to `ROW_NORM`. The unknown question and any row of zeros get the mean row."""
    norms = np.linalg.norm(matrix, axis=1, keepdims=True)
    is_known = (norms[:, 0] > 1e-6) & (np.arange(len(matrix)) > 0)
    if not is_known.any():
        return np.full(matrix.shape, ROW_NORM / matrix.shape[1] ** 0.5, np.float32)
    rows = ROW_NORM * matrix / norms.clip(1e-6)
    return np.where(is_known[:, None], rows, rows[is_known].mean(axis=0)).astype(np.float32)
