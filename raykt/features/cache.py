"""A cache for values derived from a log's category names, which can be numerous and are the same in every chunk."""

from collections.abc import Callable, Hashable
from typing import Self, cast

import pandas as pd


class LastValueCache:
    """Holds, for each key, the value computed from the most recent names."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, tuple[pd.Index, object]] = {}

    def __deepcopy__(self, memo: object) -> Self:
        """Share the cache among the copies of a model that process a log's chunks."""
        return self

    def get_or_compute[T](self, key: Hashable, names: pd.Index, compute: Callable[[], T]) -> T:
        """Return the value cached for `key` if its `names` are unchanged, else `compute()`. Do not mutate it."""
        entry = self._entries.get(key)
        if entry is None or not entry[0].equals(names):
            entry = (names, compute())
            self._entries[key] = entry
        return cast(T, entry[1])
