"""Recognize, in any log, the answers that a model was trained on. The index holds no student id, nor a hash of one.

An anchor is the hash of a window of answers that is too surprising to recur by chance, with the numbers of training
answers before and after it. One anchor locates a whole training history, however the log was cut or has grown since.
A history without such a window is indexed by the hash of all of it, which only counts in a log that evidently overlaps.
"""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import pandas as pd
import safetensors.numpy

from raykt.data.duplicates.surprisal import (
    Surprisal,
    count_occurrences,
    count_until_sum,
    get_milliseconds,
    get_required_bits,
)
from raykt.data.hashing import RollingHash, combine_hashes, hash_ids
from raykt.data.sequences import Sequences
from raykt.data.splits import TEST, VALID

_UNTIMED = 0  # a kind of window: of questions and results
_TIMED = 1  # and of times
_WINDOW_LENGTHS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256)
_MIN_STRIDE = 4  # answers between the anchors inside a history
_MAX_INNER_ANCHORS = 50_000  # of one kind; a larger log has a longer stride
_MIN_DISTINCTIVE_OVERLAP = 0.1  # a log overlaps if it has this share of the distinctive histories that it could have...
_MIN_DISTINCTIVE_COUNT = 3
_MIN_TOTAL_OVERLAP = 0.95  # ...or this share of all histories
_FILTER_SIZE = 2**24


def _hash_questions(sequences: Sequences) -> np.ndarray:
    """Hash each answer's item or else its skills. Names agree between logs, where codes do not."""
    question_hashes = np.zeros(len(sequences), np.uint64)
    for role in ("skill", "item"):
        if role in sequences.names:
            has_value = sequences[role] >= 0
            question_hashes[has_value] = hash_ids(sequences.names[role], role)[sequences[role][has_value]]
    return question_hashes


def _build_rolling_hashes(sequences: Sequences, question_hashes: np.ndarray) -> dict[int, RollingHash]:
    tokens = combine_hashes(question_hashes, sequences["correct"])
    rolling_hashes = {_UNTIMED: RollingHash(tokens)}
    if "time" in sequences.columns:
        rolling_hashes[_TIMED] = RollingHash(combine_hashes(tokens, get_milliseconds(sequences)))
    return rolling_hashes


def _find_keys(sorted_keys: np.ndarray, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the `queries` that are among `sorted_keys`, and the first index of each there."""
    is_possible = np.zeros(_FILTER_SIZE, bool)  # most queries then need no binary search
    is_possible[sorted_keys >> 40] = True
    candidates = np.flatnonzero(is_possible[queries >> 40])
    key_indices = np.searchsorted(sorted_keys, queries[candidates]).clip(max=len(sorted_keys) - 1)
    is_match = sorted_keys[key_indices] == queries[candidates]
    return candidates[is_match], key_indices[is_match]


def _select_windows(
    sequences: Sequences, remaining: np.ndarray, min_lengths: np.ndarray, stride: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the starts and lengths of the anchors: a history's first and last window, and one at each stride."""
    lengths = np.take(_WINDOW_LENGTHS, np.searchsorted(_WINDOW_LENGTHS, min_lengths), mode="clip")
    starts = np.flatnonzero((min_lengths <= lengths) & (lengths <= remaining))
    first = sequences.first_index[starts]
    is_outermost = (np.diff(first, prepend=-1) != 0) | (np.diff(first, append=-1) != 0)
    starts = starts[is_outermost | ((starts - first) % stride == 0)]
    return starts, lengths[starts]


@dataclass(frozen=True)
class TrainingIndex:
    """The field names, the window kinds and the hash functions belong to the export format."""

    anchor_keys: np.ndarray  # sorted
    anchor_positions: np.ndarray  # of each window in its history
    anchor_seen_counts: np.ndarray  # the training answers in each window's history
    window_shapes: np.ndarray  # [shapes, 2]: each kind and length that some anchor has
    history_keys: np.ndarray  # sorted, with repeats: the histories that have no anchor
    history_seen_counts: np.ndarray
    history_is_distinctive: np.ndarray  # whether a new student is unlikely to match it, if less so than an anchor
    test_questions: np.ndarray  # hashes; under an item split, a training history's answers to these were held out
    has_groups: bool  # whether the split knew of duplicate students; that of a run of format 1 does not
    history_count: int
    distinctive_count: int  # of histories, anchored ones included

    @classmethod
    def from_sequences(cls, sequences: Sequences, is_item_split: bool) -> Self:
        """Index the answers that train or validate.

        Args:
            sequences: A log with roles.
            is_item_split: Whether the roles follow the questions. Otherwise test answers come last in a history.

        Returns:
            The index.
        """
        question_hashes = _hash_questions(sequences)
        offsets = sequences.offsets[:-1]
        history_lengths = np.diff(sequences.offsets)
        position = sequences.position
        is_seen = (sequences["role"] <= VALID) | is_item_split
        seen_counts = np.maximum.reduceat((position + 1) * is_seen, offsets).astype(np.int32)
        remaining = np.repeat(seen_counts, history_lengths) - position
        stride = max(_MIN_STRIDE, int(seen_counts.sum()) // _MAX_INNER_ANCHORS)
        surprisal = Surprisal(sequences, copy_count=1)
        required_bits = get_required_bits(len(sequences), count_occurrences(surprisal.question))
        rolling_hashes = _build_rolling_hashes(sequences, question_hashes)
        frames = []
        for kind, rolling_hash in rolling_hashes.items():
            context_bits = surprisal.time_bits if kind == _TIMED else surprisal.order_bits
            # The first question's order bits depend on an answer outside the window.
            thresholds = required_bits if kind == _TIMED else required_bits + context_bits
            min_lengths = count_until_sum(surprisal.result_bits + context_bits, thresholds)
            starts, lengths = _select_windows(sequences, remaining, min_lengths, stride)
            keys = rolling_hash.hash_windows(starts, lengths)
            frames.append(pd.DataFrame({"key": keys, "start": starts, "kind": kind, "length": lengths}))
        anchors = pd.concat(frames).sort_values("key", kind="stable")
        starts = anchors["start"].to_numpy()
        student = np.searchsorted(offsets, starts, "right") - 1
        history_count = int(np.count_nonzero(seen_counts))
        is_distinctive = np.add.reduceat(surprisal.result_bits, offsets) >= get_required_bits(1, history_count)
        is_distinctive[student] = True
        # A log may come without its times, so only an untimed anchor replaces the hash of the whole history.
        needs_key = seen_counts > 0
        needs_key[student[anchors["kind"] == _UNTIMED]] = False
        history_keys = rolling_hashes[_UNTIMED].hash_windows(offsets[needs_key], history_lengths[needs_key])
        order = np.argsort(history_keys, kind="stable")
        return cls(
            anchor_keys=anchors["key"].to_numpy(),
            anchor_positions=position[starts].astype(np.int32),
            anchor_seen_counts=seen_counts[student],
            window_shapes=anchors[["kind", "length"]].drop_duplicates().to_numpy(np.int32),
            history_keys=history_keys[order],
            history_seen_counts=seen_counts[needs_key][order],
            history_is_distinctive=is_distinctive[needs_key][order],
            test_questions=np.unique(question_hashes[(sequences["role"] == TEST) & is_item_split]),
            has_groups="group" in sequences.columns,
            history_count=history_count,
            distinctive_count=int(np.count_nonzero(is_distinctive * seen_counts)),
        )

    def to_bytes(self) -> bytes:
        """Serialize as safetensors."""
        return safetensors.numpy.save({name: np.array(value, order="C") for name, value in vars(self).items()})

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        """Parse the result of `to_bytes`.

        Raises:
            SafetensorError: `content` is not a safetensors file.
            KeyError: It lacks a field.
        """
        arrays: dict[str, Any] = safetensors.numpy.load(content)
        return cls(*(arrays[field.name][()] for field in fields(cls)))

    def find_seen_answers(self, sequences: Sequences) -> np.ndarray:
        """Return a mask of the answers in `sequences` that trained or validated the model."""
        question_hashes = _hash_questions(sequences)
        rolling_hashes = _build_rolling_hashes(sequences, question_hashes)
        spans = self._match_anchors(sequences, rolling_hashes)
        anchored_offsets = np.unique(sequences.first_index[spans[0]])
        offsets, key_indices = self._match_histories(sequences, rolling_hashes[_UNTIMED], anchored_offsets)
        distinctive_count = len(np.union1d(anchored_offsets, offsets[self.history_is_distinctive[key_indices]]))
        possible_count = self.distinctive_count * min(1, (len(sequences.offsets) - 1) / self.history_count)
        if (
            distinctive_count >= max(_MIN_DISTINCTIVE_COUNT, _MIN_DISTINCTIVE_OVERLAP * possible_count)
            or len(np.union1d(anchored_offsets, offsets)) >= _MIN_TOTAL_OVERLAP * self.history_count
        ):
            spans = np.hstack([spans, np.stack([offsets, offsets + self.history_seen_counts[key_indices]])])
        starts, ends = (np.bincount(bounds, minlength=len(sequences) + 1) for bounds in spans)
        return (np.cumsum(starts - ends)[:-1] > 0) & ~np.isin(question_hashes, self.test_questions)

    def _match_anchors(self, sequences: Sequences, rolling_hashes: dict[int, RollingHash]) -> np.ndarray:
        """Return [2, spans]: the start and end index of each training history that anchors locate."""
        history_ends = np.repeat(sequences.offsets[1:], np.diff(sequences.offsets))
        remaining = history_ends - np.arange(len(sequences))
        frames = []
        for kind, length in self.window_shapes.tolist():
            if kind in rolling_hashes:
                starts = np.flatnonzero(remaining >= length)
                matches, anchor = _find_keys(self.anchor_keys, rolling_hashes[kind].hash_windows(starts, length))
                frames.append(pd.DataFrame({"start": starts[matches], "anchor": anchor}))
        if not frames:
            return np.zeros((2, 0), int)
        hits = pd.concat(frames, ignore_index=True).sort_values("start", kind="stable")
        hits["offset"] = sequences.first_index[hits["start"]]
        hits["seen_count"] = self.anchor_seen_counts[hits["anchor"]]  # distinguishes the histories of duplicates
        hits["origin"] = hits["start"] - self.anchor_positions[hits["anchor"]]
        # Rows may have been added or removed in between, so each end of a span follows from the anchor nearest to it.
        spans = hits.groupby(["offset", "seen_count"], as_index=False)["origin"].agg(["first", "last"])
        starts = np.maximum(spans["first"], spans["offset"])
        ends = np.minimum(spans["last"] + spans["seen_count"], history_ends[spans["offset"]])
        return np.stack([starts, ends])

    def _match_histories(
        self, sequences: Sequences, rolling_hash: RollingHash, anchored_offsets: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the offsets of the histories that start with an indexed one, and its index in `history_keys`.

        Equal histories are interchangeable, so a key matches as many as training had, complete matches first.
        """
        first = sequences.first_index
        lengths = sequences.position + 1
        ends, key = _find_keys(self.history_keys, rolling_hash.hash_windows(first, lengths))
        is_complete = np.isin(ends + 1, sequences.offsets)
        hits = pd.DataFrame({"offset": first[ends], "key": key, "length": lengths[ends], "is_complete": is_complete})
        hits["is_anchored"] = hits["offset"].isin(anchored_offsets)
        hits = hits[hits["is_complete"] | ~hits["is_anchored"]]
        hits = hits.sort_values(["is_complete", "is_anchored", "length"], ascending=False, kind="stable")
        hits = hits.drop_duplicates("offset")
        key = hits["key"].to_numpy() + hits.groupby("key").cumcount().to_numpy()
        is_matched = key < np.searchsorted(self.history_keys, self.history_keys[hits["key"]], "right")
        return hits["offset"].to_numpy()[is_matched], key[is_matched]
