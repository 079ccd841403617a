"""Stable hashes of ids and answers. A fold that follows from an id's hash does not change when other ids are added."""

import hashlib

import numpy as np
import pandas as pd

FOLD_COUNT = 5
_MIN_HASHED_FOLD_IDS = 100  # with fewer ids than this, hashing alone could leave a fold nearly empty


def hash_ids(ids: pd.Index, salt: str = "") -> np.ndarray:
    """Return the first 64 bits of the SHA-256 of `salt` plus each id."""
    return np.frombuffer(b"".join(hashlib.sha256((salt + name).encode()).digest()[:8] for name in ids.tolist()), ">u8")


def _rank_by_hash(ids: pd.Index, salt: str = "") -> np.ndarray:
    return np.argsort(np.argsort(hash_ids(ids, salt)))


def assign_folds(ids: pd.Index, fold_count: int = FOLD_COUNT) -> np.ndarray:
    """Return the fold of each student or item id, from 1 to `fold_count`."""
    numbers = _rank_by_hash(ids) if len(ids) < _MIN_HASHED_FOLD_IDS else hash_ids(ids)
    return (numbers % fold_count + 1).astype(np.int8)


def get_sample_mask(ids: pd.Index, count: int) -> np.ndarray:
    """Return a mask that selects `count` of the ids. A larger sample contains every smaller one."""
    return _rank_by_hash(ids, "sample ") < count


def combine_hashes(first: np.ndarray, *others: np.ndarray | int) -> np.ndarray:
    """Hash integer arrays elementwise to uint64, with SplitMix64's finalizer. Exports store the results."""
    result = np.zeros(len(first), np.uint64)
    for values in (first, *others):
        result += np.asarray(values).astype(np.uint64)
        result += np.uint64(0x9E3779B97F4A7C15)
        for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            result ^= result >> np.uint64(shift)
            result *= np.uint64(multiplier)
        result ^= result >> np.uint64(31)
    return result


class RollingHash:
    """Polynomial hashes, modulo 2**64, of any windows of a token array, in constant time each."""

    _BASE = 0xD1342543DE82EF95

    def __init__(self, tokens: np.ndarray) -> None:
        powers = np.cumprod(np.full(len(tokens), self._BASE, np.uint64))
        self._prefix_sums = np.cumulative_sum(tokens * powers, include_initial=True)
        self._inverse_powers = np.cumprod(np.full(len(tokens), pow(self._BASE, -1, 2**64), np.uint64))

    def hash_windows(self, starts: np.ndarray, lengths: np.ndarray | int) -> np.ndarray:
        """Return the hash of `tokens[start : start + length]` for each start. It does not depend on `start`."""
        return (self._prefix_sums[starts + lengths] - self._prefix_sums[starts]) * self._inverse_powers[starts]
