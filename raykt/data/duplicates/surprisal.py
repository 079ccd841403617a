"""The surprisal of each answer, in bits: how unlikely it is that another student repeats it by chance.

Two histories that agree on answers with a total of b bits do so by chance with a probability of about 2**-b. Every
estimate errs towards fewer bits. None is used to predict, so all may be fitted on the whole log.
"""

import math
from functools import cached_property

import numpy as np

from raykt.data.hashing import combine_hashes
from raykt.data.sequences import Sequences

_MULTIPLIER = 0x9E3779B97F4A7C15
_MARGIN_BITS = 6  # a whole log has a chance match with a probability of about 2**-6
_PRIOR_WEIGHT = 20  # in answers
_PATTERN_LENGTH = 6  # previous results that predict the next
_BIN_COUNT = 16
_PATH_LENGTH = 4  # consecutive questions
_MAX_RARE_COUNT = 4  # a path or timestamp that occurs more often comes from the curriculum or the timetable


def encode_keys(*columns: np.ndarray) -> np.ndarray:
    """Return a code, from 0 and below the row count, for each distinct combination of the integer `columns`.

    Few combinations are numbered directly. Otherwise one sort of a hash with the row index in its low bits groups
    them, several times faster than a hash table. A few in a million then share a code, which barely moves a frequency.
    """
    row_count = len(columns[0])
    sizes = [int(values.max()) - int(values.min()) + 1 for values in columns]
    keys = np.zeros(row_count, np.uint64)
    is_small = math.prod(sizes) <= row_count
    for values, size in zip(columns, sizes, strict=True):
        keys *= np.uint64(size if is_small else _MULTIPLIER)
        keys += (values - values.min()).astype(np.uint64)
    if is_small:
        return keys.astype(np.int32)
    index_bits = row_count.bit_length()
    keys = combine_hashes(keys) << index_bits | np.arange(row_count, dtype=np.uint64)
    keys.sort()
    codes = np.empty(row_count, np.int32)
    is_boundary = np.diff(keys >> index_bits) != 0
    codes[(keys & 2**index_bits - 1).view(np.int64)] = np.cumulative_sum(is_boundary, include_initial=True)
    return codes


def count_until_sum(bits: np.ndarray, thresholds: np.ndarray | float) -> np.ndarray:
    """Return the length of the shortest window from each index whose `bits` reach the threshold. It may overrun."""
    sums = np.cumulative_sum(bits, dtype=float, include_initial=True)
    return (np.searchsorted(sums, sums[:-1] + thresholds) - np.arange(len(bits))).astype(np.int32)


def count_occurrences(codes: np.ndarray) -> np.ndarray:
    """Return, for each element of the non-negative `codes`, the number of elements that equal it."""
    return np.bincount(codes).astype(np.float32)[codes]


def get_required_bits(query_count: int, peer_counts: np.ndarray | int) -> np.ndarray:
    """Return the surprisal that rules out chance, when each of `query_count` queries has `peer_counts` candidates."""
    return np.log2(np.float32(query_count) * peer_counts) + _MARGIN_BITS


def get_milliseconds(sequences: Sequences) -> np.ndarray:
    """Return each answer's time as an integer, or -1 where it is missing."""
    return np.nan_to_num(sequences.columns.get("end", sequences["time"]) * 1000, nan=-1).round().astype(np.int64)


class Surprisal:
    """Per-answer surprisal of the result, of the question given the previous one, and of the time.

    Args:
        sequences: The log.
        copy_count: How many occurrences of an answer to exclude from the frequencies that score it: 2 to test whether
            two students of the log are copies, and 1 to test a student from outside against one inside.
    """

    def __init__(self, sequences: Sequences, copy_count: int) -> None:
        self._sequences = sequences
        self._copy_count = copy_count
        self._position = sequences.position.astype(np.int32)
        self._student = np.cumsum(self._position == 0, dtype=np.int32) - 1

    @cached_property
    def question(self) -> np.ndarray:
        """A code for each answer's item or, where it has none, its skills."""
        sequences = self._sequences
        missing = np.full(len(sequences), -1, np.int32)
        item = sequences.columns.get("item", missing)
        return encode_keys(np.where(item >= 0, item, -2 - sequences.columns.get("skill", missing)))

    @cached_property
    def result_bits(self) -> np.ndarray:
        """The surprisal of each result under whichever of several predictors expects it most.

        Ability, difficulty, streaks and mastery of a skill thus explain agreement. Uniform results have 0 bits.
        """
        correct = self._sequences["correct"]
        pattern = np.zeros(len(correct), np.int32)
        for lag in range(1, _PATTERN_LENGTH + 1):
            pattern += 3 ** (lag - 1) * (self._shift_values(correct, lag) + 1).astype(np.int32)
        is_retry = self._shift_values(self.question, 1) == self.question
        by_question = self._estimate_probability(self.question)
        by_student = count_occurrences(2 * self._student + correct) / count_occurrences(self._student)
        easiness = np.where(correct, by_question, 1 - by_question)
        ability = np.bincount(self._student, correct - easiness) / np.bincount(self._student)
        levels = _quantize_shares((ability + 1) / 2)[self._student] * (_BIN_COUNT + 1) + _quantize_shares(easiness)
        probability = np.maximum(by_question, by_student)
        for context in (2 * pattern + is_retry, levels, self._encode_skill_record()):
            np.maximum(probability, self._estimate_probability(context), out=probability)
        by_recent_results = self._estimate_probability(encode_keys(self.question, pattern % 3**3), by_question)
        return -np.log2(np.maximum(probability, by_recent_results))

    @cached_property
    def order_bits(self) -> np.ndarray:
        """The surprisal of each question, given the previous question and result. A common path has 0 bits."""
        previous = self._shift_values(self.question, 1)
        context = encode_keys(previous, self._shift_values(self._sequences["correct"], 1))
        path = encode_keys(*(self._shift_values(self.question, lag) for lag in range(_PATH_LENGTH)))
        is_informative = (previous >= 0) & (previous != self.question) & (count_occurrences(path) <= _MAX_RARE_COUNT)
        return self._compute_choice_bits(context, encode_keys(context, self.question)) * is_informative

    @cached_property
    def timed_question(self) -> np.ndarray:
        """A code for each combination of question and time."""
        return encode_keys(self.question, get_milliseconds(self._sequences))

    @cached_property
    def time_bits(self) -> np.ndarray:
        """The surprisal of each time, given the question. A time that follows from the previous ones has 0 bits."""
        milliseconds = get_milliseconds(self._sequences)
        gap = milliseconds - self._shift_values(milliseconds, 1)
        is_informative = (milliseconds != -1) & (gap != 0) & (gap != self._shift_values(gap, 1)) & (self._position != 1)
        is_informative &= count_occurrences(self.timed_question) <= _MAX_RARE_COUNT
        return self._compute_choice_bits(self.question, self.timed_question) * is_informative

    def _shift_values(self, values: np.ndarray, lag: int) -> np.ndarray:
        """Return the value `lag` answers earlier in the same history, or -1."""
        return np.where(self._position >= lag, np.roll(values, lag), -1)

    def _count_others(self, codes: np.ndarray) -> np.ndarray:
        return np.maximum(count_occurrences(codes) - self._copy_count, 0)

    def _estimate_probability(self, context: np.ndarray, prior: np.ndarray | float = 0.5) -> np.ndarray:
        """Return the smoothed frequency of each answer's result among the other answers with its `context`."""
        equal_count = self._count_others(2 * context + self._sequences["correct"])
        return (equal_count + _PRIOR_WEIGHT * prior) / (self._count_others(context) + _PRIOR_WEIGHT)

    def _encode_skill_record(self) -> np.ndarray:
        """Return a code for the numbers of right and wrong among the student's other answers on the same skills."""
        correct = self._sequences["correct"]
        cell = encode_keys(self._student, self._sequences.columns.get("skill", self.question))
        right_count = np.bincount(cell, correct).astype(np.float32)[cell] - correct
        other_count = count_occurrences(cell) - 1
        share = _quantize_shares((right_count + 0.5) / (other_count + 1))
        return share * (_BIN_COUNT + 1) + np.minimum(other_count, _BIN_COUNT).astype(np.int32)

    def _compute_choice_bits(self, context: np.ndarray, choice: np.ndarray) -> np.ndarray:
        """Return the surprisal of `choice`, a code that includes `context`. The prior is the log's collision rate."""
        peer_counts = count_occurrences(context) - 1
        collisions = (count_occurrences(choice) - 1) / np.maximum(peer_counts, 1)
        collision_rate = float((collisions.sum() + 1) / (np.count_nonzero(peer_counts) + 1))
        return -np.log2((self._count_others(choice) + collision_rate) / (self._count_others(context) + 1))


def _quantize_shares(shares: np.ndarray) -> np.ndarray:
    return (shares * _BIN_COUNT).astype(np.int32)
