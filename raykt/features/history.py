"""Running statistics over the answers that are visible to each answer."""

import numpy as np

from raykt.data.ingest.groups import find_run_starts
from raykt.features.encoded import EncodedSequences


class HistoryIndex:
    """Maps each row to its history: the same student's visible rows with the same key.

    A row is an answer, or a pair of an answer and a skill. Methods take one value per answer and return one per row.

    Attributes:
        answer_index: Each row's answer.
        count: The length of each row's history.
    """

    def __init__(
        self, answers: EncodedSequences, key: np.ndarray | None = None, answer_index: np.ndarray | None = None
    ) -> None:
        sequences = answers.sequences
        self.answer_index = np.arange(len(answers)) if answer_index is None else answer_index
        student = sequences["student"][self.answer_index].astype(np.int64)
        group = student if key is None else student * (int(key.max(initial=0)) + 1) + key
        self._order = np.argsort(group, kind="stable")
        inverse_order = np.empty_like(self._order)
        inverse_order[self._order] = np.arange(len(group))
        self._continues_group = np.diff(group[self._order], prepend=-1) == 0
        start = find_run_starts(self._continues_group)
        sorted_answers = self.answer_index[self._order]
        first_hidden = (sequences.first_index + sequences["visible"])[sorted_answers]
        stop = np.arange(len(group))
        if (first_hidden < sorted_answers).any():
            stride = len(answers) + 1
            stop = np.searchsorted(start * stride + sorted_answers, start * stride + first_hidden)
        # A row's history is [start, stop) of the sorted rows.
        self._start = start[inverse_order]
        self._stop = stop[inverse_order]
        self.count = self._stop - self._start

    def _sort_by_group(self, values: np.ndarray) -> np.ndarray:
        return values[self.answer_index[self._order]]

    def sum_history(self, values: np.ndarray) -> np.ndarray:
        prefix_sums = np.append([0], np.cumsum(self._sort_by_group(values), dtype=np.float64))
        return prefix_sums[self._stop] - prefix_sums[self._start]

    def compute_moving_averages(self, values: np.ndarray, rates: tuple[float, ...]) -> list[np.ndarray]:
        """Return an exponential moving average, initialized at 0, for each smoothing factor in `rates`."""
        from scipy.signal import lfilter

        sorted_values = np.append([0.0], self._sort_by_group(values))
        averages = []
        for rate in rates:
            # The filter carries over from one group to the next, so the decayed carry-over is subtracted.
            filtered = lfilter([rate], [1, rate - 1], sorted_values)
            decay = (1 - rate) ** np.arange(self.count.max(initial=0) + 1)
            averages.append(filtered[self._stop] - decay[self.count] * filtered[self._start])
        return averages

    def get_last_value(self, values: np.ndarray, default: float) -> np.ndarray:
        """Return the most recent value in each history, or `default` where the history is empty."""
        return np.where(self.count > 0, self._sort_by_group(values)[self._stop - 1], default)

    def compute_streak(self, correct: np.ndarray) -> np.ndarray:
        """Return the length of each history's final run of equal results; negative for incorrect answers."""
        results = self._sort_by_group(correct)
        run_starts = find_run_starts(self._continues_group & (results == np.roll(results, 1)))
        run_length = np.arange(1, len(results) + 1) - run_starts
        return np.where(self.count > 0, (run_length * (2 * results - 1))[self._stop - 1], 0)

    def sum_leave_one_out(self, values: np.ndarray) -> np.ndarray:
        """Sum over the group's other rows, later ones included. Use it only to fit on training answers."""
        row_values = values[self.answer_index]
        return np.bincount(self._start, row_values)[self._start] - row_values


class HistoryIndexes:
    """The histories over all answers, on the same item, and on each skill (one row per `answers.pairs`)."""

    def __init__(self, answers: EncodedSequences) -> None:
        self.overall = HistoryIndex(answers)
        self.item = HistoryIndex(answers, answers.item_key)
        self.skill = HistoryIndex(answers, answers.pairs.key, answers.pairs.answer)
