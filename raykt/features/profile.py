"""The sizes of a training log, from which a model is built and chooses its defaults."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from raykt.data.ingest.matrix_file import read_matrix
from raykt.data.sequences import Sequences
from raykt.data.splits import TRAIN
from raykt.features.collective import Collective
from raykt.features.text.embedding_cache import TextEmbeddingCache
from raykt.features.vocabulary import Vocabulary
from raykt.system.storage import Store


@dataclass(frozen=True)
class Profile:
    """A summary of the training split.

    Attributes:
        answers: The number of training answers.
        students: The number of training students.
        items: The number of item ids, the unknown included: the rows of an embedding.
        skills: The number of skill ids, the unknown included.
        inputs: Which of `item`, `skill`, `time`, `elapsed` and `text` the log has.
        matrices: The files that `load_matrix` has read, by path.
        vocabulary: Set only in the process that read the log.
        texts: The log's texts and their embeddings, if it has any.
    """

    answers: int
    students: int
    items: int
    skills: int
    inputs: list[str]
    matrices: dict[str, dict[str, object]] = field(default_factory=dict)
    vocabulary: Vocabulary | None = field(default=None, repr=False, compare=False)
    texts: TextEmbeddingCache | None = field(default=None, repr=False, compare=False)

    @classmethod
    def from_sequences(cls, sequences: Sequences) -> Self:
        training = sequences.select(sequences["role"] == TRAIN)
        vocabulary = Vocabulary.fit(training, Collective())
        return cls(
            answers=len(training),
            students=len(training.offsets) - 1,
            items=len(vocabulary.items) + 1,
            skills=len(vocabulary.skills) + 1,
            inputs=list(vocabulary.inputs),
            vocabulary=vocabulary,
            texts=TextEmbeddingCache.from_sequences(sequences),
        )

    def with_run_store(self, run_store: Store) -> Self:
        """Return a copy that stores its text embeddings under `texts/` in `run_store`."""
        return replace(self, texts=self.texts and replace(self.texts, store=run_store / "texts"))

    def to_json(self) -> dict[str, Any]:
        return {
            "answers": self.answers,
            "students": self.students,
            "items": self.items,
            "skills": self.skills,
            "inputs": self.inputs,
            "matrices": self.matrices,
        }

    def load_matrix(self, path: str) -> pd.DataFrame:
        """Return the file at `path`, with a row per item or skill. It is read once, then stored with the run."""
        if path not in self.matrices:
            log_ids = {role: self.vocabulary.get_names(role) for role in ("skill", "item")} if self.vocabulary else {}
            self.matrices[path] = read_matrix(path, log_ids).to_dict("tight")
        return pd.DataFrame.from_dict(self.matrices[path], "tight").astype(np.float32)
