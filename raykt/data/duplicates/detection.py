"""Find students who appear under several ids, in time and memory near-linear in the number of answers.

Two histories are linked if they agree on answers whose surprisal rules out chance. Two searches propose links: hashed
windows find contiguous copies in a log of any density, and an inverted index of rare answers finds scattered ones.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from raykt.data.duplicates.surprisal import Surprisal, count_occurrences, count_until_sum, get_required_bits
from raykt.data.hashing import RollingHash, combine_hashes
from raykt.data.sequences import Sequences

_WINDOW_LENGTHS = (6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256)
_MAX_EXCESS = 2  # times the shortest sufficient window: two copies need a common length, though their bits differ
_MIN_RESULT_BITS = 5  # the same questions at the same times are no evidence without surprising results
_CONFLICT_BITS = 5  # the cost of a differing result: a copy may have about 2**-5 of them
_MAX_CONFLICT_SHARE = 0.05
_MIN_CONTAINMENT = 0.9  # of the shorter history's cells, for the choice of questions to be evidence
_MAX_SELECTION_BITS = 4  # for each independent choice of questions that a pair shares
_POSTINGS_PER_CELL = 4  # the budget of the inverted index...
_MIN_POSTINGS = 10_000_000  # ...and its minimum for a whole log
_MIN_SHARED_PROBES = 2
_CANDIDATE_COUNT = 3  # per student
_CHUNK_SIZE = 2_000_000  # postings or cells at a time


def find_duplicate_groups(sequences: Sequences) -> np.ndarray:
    """Group the students whose histories are copies of each other, in whole or in part, in any order.

    Args:
        sequences: The log.

    Returns:
        A label for each student, in the order of `sequences.offsets`. Duplicates share a label.
    """
    student_count = len(sequences.offsets) - 1
    student = np.repeat(np.arange(student_count, dtype=np.int32), np.diff(sequences.offsets))
    correct = sequences["correct"]
    surprisal = Surprisal(sequences, copy_count=2)
    question = surprisal.question
    result_bits = surprisal.result_bits
    no_bits = np.zeros(len(sequences), np.float32)
    cells = _Cells.from_answers(student, question, correct, result_bits, no_bits)
    tokens = combine_hashes(question, correct)
    links = [
        _match_windows(student, question, tokens, result_bits, no_bits),
        _match_cells(cells, student_count, is_whole_log=True),
    ]

    # Classmates share rare paths too, so a match that needs the order as evidence must hold for the whole history.
    pairs = _match_windows(student, question, tokens, result_bits, surprisal.order_bits)
    for comparison in _compare_cells(cells, pairs, student_count):
        links.append(comparison.pairs[:, comparison.conflict_count <= comparison.shared_count * _MAX_CONFLICT_SHARE])

    tokens = combine_hashes(cells.question, cells.correct_count, cells.incorrect_count)
    links.append(_match_windows(cells.student, cells.question, tokens, cells.result_bits, cells.context_bits))

    if "time" in sequences.columns:
        is_shared = count_occurrences(surprisal.timed_question) > 1
        if surprisal.time_bits[is_shared].any():
            columns = student, surprisal.timed_question, correct, result_bits, surprisal.time_bits
            timed_cells = _Cells.from_answers(*(values[is_shared] for values in columns))
            links.append(_match_cells(timed_cells, student_count, is_whole_log=False))

    first, second = np.hstack(links)
    graph = sparse.coo_array((np.ones(len(first), bool), (first, second)), (student_count, student_count))
    return connected_components(graph, directed=False)[1]


def _match_windows(
    student: np.ndarray, question: np.ndarray, tokens: np.ndarray, result_bits: np.ndarray, order_bits: np.ndarray
) -> np.ndarray:
    """Return [2, pairs]: the students who share a window of `tokens` that has the required bits for both."""
    rolling_hash = RollingHash(tokens)
    required_bits = get_required_bits(len(tokens), count_occurrences(question))
    # The first question's order bits depend on an answer outside the window.
    min_lengths = count_until_sum(result_bits + order_bits, required_bits + order_bits)
    if order_bits.any():
        np.maximum(min_lengths, count_until_sum(result_bits, _MIN_RESULT_BITS), out=min_lengths)
    np.maximum(min_lengths, _WINDOW_LENGTHS[0], out=min_lengths)
    remaining = np.cumsum(np.bincount(student))[student] - np.arange(len(tokens))
    max_lengths = np.minimum(remaining, _MAX_EXCESS * min_lengths).astype(np.int32)
    pair_keys = []
    for length in _WINDOW_LENGTHS:
        eligible = np.flatnonzero((min_lengths <= length) & (length <= max_lengths))
        window_hashes = rolling_hash.hash_windows(eligible, length)
        ordered = np.sort(window_hashes)
        repeated = ordered[1:][np.diff(ordered) == 0]
        members = np.flatnonzero(pd.Index(window_hashes).isin(repeated))
        members = members[np.argsort(window_hashes[members], kind="stable")]
        equal = np.flatnonzero(np.diff(window_hashes[members]) == 0)
        owners = student[eligible[members]]
        pair_keys.append(np.unique(_pack_keys(owners[equal], owners[equal + 1])))
    return np.stack(np.divmod(np.unique(np.concatenate(pair_keys)), 2**32))


@dataclass(frozen=True)
class _Cells:
    """One element per student and question, sorted by both: the histories without their order."""

    student: np.ndarray
    question: np.ndarray
    correct_count: np.ndarray
    incorrect_count: np.ndarray
    result_bits: np.ndarray  # the mean over the cell's answers, since counts hold less information than a sequence
    context_bits: np.ndarray  # the evidence of sharing the question at all

    @classmethod
    def from_answers(
        cls,
        student: np.ndarray,
        question: np.ndarray,
        correct: np.ndarray,
        result_bits: np.ndarray,
        context_bits: np.ndarray,
    ) -> Self:
        keys = _pack_keys(student, question)
        order = np.argsort(keys)
        starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
        answer_count = np.diff(starts, append=len(keys)).astype(np.int32)
        correct_count = np.add.reduceat(correct[order], starts, dtype=np.int32)
        return cls(
            student[order[starts]],
            question[order[starts]],
            correct_count,
            answer_count - correct_count,
            np.add.reduceat(result_bits[order], starts) / answer_count.astype(np.float32),
            np.maximum.reduceat(context_bits[order], starts),
        )


def _pack_keys(high: np.ndarray, low: np.ndarray) -> np.ndarray:
    return high.astype(np.int64) << 32 | low


def _split_by_cost(costs: np.ndarray) -> list[np.ndarray]:
    """Return consecutive index ranges, each with a total cost of about `_CHUNK_SIZE`."""
    return np.split(np.arange(len(costs)), np.flatnonzero(np.diff(np.cumsum(costs) // _CHUNK_SIZE)) + 1)


@dataclass(frozen=True)
class _Comparison:
    """What each of some pairs of students has in common."""

    indices: np.ndarray  # among the compared pairs
    pairs: np.ndarray  # [2, pairs], the shorter history first
    shared_count: np.ndarray  # cells
    public_count: np.ndarray  # shared cells whose question a third student has answered
    conflict_count: np.ndarray  # shared cells of which neither contains the other
    result_bits: np.ndarray  # over the equal cells
    context_bits: np.ndarray
    peer_count: np.ndarray  # students on the rarest shared question: no other could have matched as well


def _match_cells(cells: _Cells, student_count: int, is_whole_log: bool) -> np.ndarray:
    """Return [2, pairs]: the candidates whose shared cells have the required bits, net of their conflicts.

    If `cells` hold the whole log, sharing the questions is evidence too, unless a quiz or a long history explains it.
    """
    pairs, leads = _find_candidates(cells, student_count)
    cell_counts = np.bincount(cells.student, minlength=student_count)
    # The share of the log's cells whose question each student has answered.
    coverage = np.bincount(cells.student, count_occurrences(cells.question), student_count) / len(cells.student)
    links = []
    for comparison in _compare_cells(cells, pairs, student_count):
        shorter, longer = comparison.pairs
        net_bits = comparison.result_bits - _CONFLICT_BITS * comparison.conflict_count
        # Questions that come together, as in a quiz, are shared with a third student too, and so give no lead.
        choice_count = leads[comparison.indices] * comparison.public_count / comparison.shared_count - 1
        selection_bits = choice_count.clip(0) * np.minimum(-np.log2(coverage[longer]), _MAX_SELECTION_BITS)
        selection_bits *= is_whole_log & (comparison.shared_count >= _MIN_CONTAINMENT * cell_counts[shorter])
        total_bits = net_bits + comparison.context_bits + selection_bits
        is_link = total_bits >= get_required_bits(student_count, comparison.peer_count)
        links.append(comparison.pairs[:, is_link & (net_bits >= _MIN_RESULT_BITS)])
    return np.hstack(links)


def _compare_cells(cells: _Cells, pairs: np.ndarray, student_count: int) -> Iterator[_Comparison]:
    """Compare the [2, pairs] students in chunks, in time proportional to the shorter history of each pair."""
    cell_counts = np.bincount(cells.student, minlength=student_count)
    offsets = np.cumulative_sum(cell_counts, include_initial=True)
    pairs = np.where(cell_counts[pairs[0]] <= cell_counts[pairs[1]], pairs, pairs[::-1])  # the shorter history first
    keys = _pack_keys(cells.student, cells.question)
    peer_counts = count_occurrences(cells.question)
    for chunk in _split_by_cost(cell_counts[pairs[0]]):
        shorter, longer = pairs[:, chunk]
        lengths = cell_counts[shorter]
        pair = np.repeat(np.arange(len(chunk)), lengths)
        left = np.arange(len(pair)) + (offsets[shorter] - np.cumsum(lengths) + lengths)[pair]
        queries = _pack_keys(longer[pair], cells.question[left])
        right = np.searchsorted(keys, queries).clip(max=len(keys) - 1)
        is_shared = keys[right] == queries
        pair, left, right = (indices[is_shared] for indices in (pair, left, right))

        correct_excess = cells.correct_count[left] - cells.correct_count[right]
        incorrect_excess = cells.incorrect_count[left] - cells.incorrect_count[right]
        is_equal = (correct_excess == 0) & (incorrect_excess == 0)
        is_conflict = np.sign(correct_excess) * np.sign(incorrect_excess) < 0
        result_bits, context_bits = (
            np.bincount(pair, np.minimum(bits[left], bits[right]) * is_equal, len(chunk))
            for bits in (cells.result_bits, cells.context_bits)
        )
        peer_count = np.full(len(chunk), student_count, np.float32)
        np.minimum.at(peer_count, pair, peer_counts[left])
        counts = (np.bincount(pair, mask, len(chunk)) for mask in (None, peer_counts[left] > 2, is_conflict))
        shared_count, public_count, conflict_count = counts
        yield _Comparison(
            chunk, pairs[:, chunk], shared_count, public_count, conflict_count, result_bits, context_bits, peer_count
        )


def _find_candidates(cells: _Cells, student_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Find, for each student, the others who share most of that student's rarest cells.

    Returns:
        [2, pairs] students, and each pair's lead: its shared probes over those of the next best candidate.
    """
    offsets = np.cumulative_sum(np.bincount(cells.student, minlength=student_count), include_initial=True)
    token = 2 * cells.question + (cells.correct_count > cells.incorrect_count)
    shape = student_count, int(token.max()) + 1
    index = sparse.csr_array((np.ones(len(token), np.int32), token, offsets), shape).T.tocsr()
    posting_counts = np.diff(index.indptr)[token]
    # Each student probes the index with their rarest cells, until their share of the budget is spent.
    order = np.argsort(_pack_keys(cells.student, posting_counts), kind="stable")
    spent = np.cumulative_sum(posting_counts[order] - 1, dtype=np.int64, include_initial=True)
    budgets = np.diff(offsets) * max(_POSTINGS_PER_CELL, _MIN_POSTINGS // len(token))
    probes = order[spent[1:] <= (spent[offsets[:-1]] + budgets)[cells.student]]
    queries = sparse.csr_array((np.ones(len(probes), np.int32), (cells.student[probes], token[probes])), shape)
    pairs = []
    leads = []
    for chunk in _split_by_cost(np.bincount(cells.student[probes], posting_counts[probes], student_count)):
        shared = (queries[chunk] @ index).tocoo()
        is_candidate = (shared.data >= _MIN_SHARED_PROBES) & (chunk[shared.row] != shared.col)
        student = chunk[shared.row[is_candidate]]
        other = shared.col[is_candidate]
        probe_counts = shared.data[is_candidate]
        # Among equally good matches, a short history is the least likely to match by chance.
        ranking = np.lexsort((offsets[other + 1] - offsets[other], -probe_counts, student))
        rank = np.arange(len(student)) - np.searchsorted(student, student)
        pairs.append(np.stack([student, other])[:, ranking[rank < _CANDIDATE_COUNT]])
        next_counts = np.where(np.roll(rank, -1) > 0, np.roll(probe_counts[ranking], -1), 1)
        leads.append(np.where(rank == 0, probe_counts[ranking] / next_counts, 1)[rank < _CANDIDATE_COUNT])
    return np.hstack(pairs), np.concatenate(leads)
