"""The prepared sequences as a materialized Ray Dataset, with one block per rank."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import ray

from raykt.data.sequences import Sequences
from raykt.data.splits import VALID, drop_later_splits


@dataclass(frozen=True)
class Shards:
    blocks: list[ray.ObjectRef]  # an Arrow table per rank
    names: dict[str, pd.Index]

    @classmethod
    def from_sequences(cls, sequences: Sequences, shard_count: int) -> Self:
        """Split `sequences` by student into shards of about equally many answers, without the test answers.

        Ray Train's own split would drop rows.
        """
        import ray.data

        visible_sequences = drop_later_splits(sequences, VALID)
        table = pa.table(visible_sequences.columns)
        offsets = visible_sequences.offsets
        student_count = len(offsets) - 1
        ranks = np.arange(shard_count + 1)
        first_students = np.searchsorted(offsets, np.linspace(0, len(visible_sequences), shard_count + 1))
        # Make the boundaries strictly increasing, so that every shard has at least one student.
        first_students = ranks + np.maximum.accumulate(first_students - ranks).clip(0, student_count - shard_count)
        blocks = [table.slice(start, end - start) for start, end in pairwise(offsets[first_students])]
        return cls(ray.data.from_blocks(blocks).to_arrow_refs(), visible_sequences.names)

    def load_shard(self, rank: int) -> Sequences:
        table: pa.Table = ray.get(self.blocks[rank])
        return Sequences({name: table[name].to_numpy() for name in table.column_names}, self.names)
