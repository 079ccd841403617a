"""The prediction interface that a single trained model and an ensemble share."""

from abc import ABC, abstractmethod
from collections.abc import Sized
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from raykt.data.duplicates.training_index import TrainingIndex
from raykt.data.ingest.interaction_log import InteractionLog
from raykt.data.ingest.log import read_log
from raykt.data.ingest.options import ReadOptions
from raykt.data.ingest.schema import LogSchema
from raykt.data.parsing.cells import SKILL_JOIN, find_indices
from raykt.data.sequences import Sequences
from raykt.errors import UserError, format_option, truncate_text
from raykt.features.vocabulary import Vocabulary
from raykt.inference.candidates import append_query_step
from raykt.inference.model_metrics import ModelMetrics
from raykt.inference.next_answer import add_student_column, build_query_sequences, convert_to_list, parse_candidates
from raykt.inference.scoring import compute_probabilities

_MAX_STATE_VALUES = 200_000_000  # rows × columns of one `mastery` result


@dataclass(frozen=True, repr=False)
class Predictor(ABC):
    """A trained model or an ensemble, as `raykt.train`, `raykt.export` and `raykt.load` return it.

    Attributes:
        config: The `model` name and, except in an ensemble, the `seed` and every setting.
        metrics: The scores and the training history.
        schema: How the training log was read. New data are read in the same way.
        fingerprint: The hash of the training log.
    """

    config: dict[str, Any]
    metrics: ModelMetrics
    schema: LogSchema
    fingerprint: str

    def __repr__(self) -> str:
        description = f"{type(self).__name__} {self.config['model']}"
        if "test" in self.metrics:
            description += f", test AUC {self.metrics['test']['auc']:.4f}"
        if self.metrics["refit"]:
            description += " before the refit"
        return f"<{description}>"

    def predict(self, data: object, **keywords: Any) -> pd.DataFrame:
        """Predict the probability that each answer is correct, given the student's earlier answers.

        Args:
            data: A DataFrame, or the path of a log. Its students, items and skills may be new.
            **keywords: Fields of `ReadOptions`, such as `columns`. The default is the training log's schema.

        Returns:
            One row per answer, in input order, with the columns `student`, `item`, `correct` and `p_correct`. The
            index is that of the DataFrame, or the row number in the files. Merged and dropped rows are omitted.

        Raises:
            UserError: `data` is invalid, or has no column for one of the model's inputs.
        """
        return self.predict_log(self.read_data(data, ReadOptions(**keywords)), data)

    def predict_next(self, history: pd.DataFrame | None, items: object, at: object = None) -> pd.Series:
        """Predict one student's probability of answering each candidate item correctly, if it were asked next.

        Args:
            history: The student's answers, with the columns of the training log; the student column is optional.
                None or an empty DataFrame stands for a new student.
            items: An item id, an iterable of ids, or a DataFrame with the column `item` and, to describe new items,
                `skill` or `text`.
            at: The time of the next question. The default is the end of the last answer.

        Returns:
            The Series `p_correct`, indexed by the ids in `items`.

        Raises:
            UserError: `history` is invalid or has several students, `items` is invalid, or `at` is not a time or
                precedes an answer in `history`.
        """
        log = None
        is_new_student = history is None or (isinstance(history, Sized) and len(history) == 0)
        if not is_new_student:
            log = self.read_data(add_student_column(history, self.schema), ReadOptions())
        candidates, index = parse_candidates(items, self.schema, self.vocabularies[0].inputs)
        if index.empty:
            return pd.Series([], index, float, "p_correct")
        sequences, row_indices = build_query_sequences(log, at, self.schema)
        logits = self.score_candidates(sequences, row_indices, candidates)[0]
        return pd.Series(compute_probabilities(logits), index, name="p_correct")

    def mastery(self, data: object, *, steps: bool = False, students: object = None, **keywords: Any) -> pd.DataFrame:
        """Estimate each student's knowledge state after their last answer.

        Args:
            data: A DataFrame, or the path of a log.
            steps: Whether to include the state before each answer.
            students: A student id or an iterable of ids. The default is every student.
            **keywords: Fields of `ReadOptions`, as in `predict`.

        Returns:
            One column per KC or, for a model without KCs, per skill. The index is `student`. With `steps` it also has
            the levels `step`, `item` and `correct`; the last two are missing in each student's final state.

        Raises:
            UserError: `data` is invalid or has no column for one of the model's inputs, an id in `students` is not in
                `data`, or the result would exceed 200 million values.
        """
        return self.compute_log_mastery(self.read_data(data, ReadOptions(**keywords)), steps, students)

    def read_data(self, data: object, options: ReadOptions) -> InteractionLog:
        """Read `data` with the training log's schema, overridden by `options`.

        Raises:
            UserError: `data` is invalid, or has no column for one of the model's inputs.
        """
        log = read_log(data, options, self.schema)
        available_roles = {"time" if role == "end" else role for role in log.columns}
        for role in self.get_input_roles():
            if role not in available_roles:
                raise UserError(
                    f'{log.name} has no column for "{role}", which this model was trained with.\n'
                    f"Map it with {format_option('columns', {role: 'NAME'})}, "
                    f"or train with {format_option('columns', {role: ''})} to omit it."
                )
        return log

    def predict_log(self, log: InteractionLog, data: object) -> pd.DataFrame:
        """Return the result of `predict` for `log`, which `read_data` returned for `data`."""
        probabilities = self.predict_probabilities(Sequences.from_log(log), np.ones(len(log.answers), bool))
        predictions = _build_answer_keys(log).assign(p_correct=probabilities)
        predictions = predictions.set_axis(log.answers["row"].to_numpy()).sort_index()
        return predictions.set_axis(data.index[predictions.index]) if isinstance(data, pd.DataFrame) else predictions

    def predict_probabilities(self, sequences: Sequences, target_mask: np.ndarray) -> np.ndarray:
        """Return the probability of a correct answer for each row of `sequences` that `target_mask` selects."""
        return compute_probabilities(self.predict_logits(sequences, target_mask))

    def compute_log_mastery(self, log: InteractionLog, steps: bool, students: object) -> pd.DataFrame:
        """Return the result of `mastery` with `steps` and `students` for `log`, which `read_data` returned."""
        if students is not None:
            log = select_students(log, students)
        sequences, final_rows = append_query_step(Sequences.from_log(log))
        all_rows = np.arange(len(sequences))
        row_indices = all_rows if steps else final_rows
        state_count = self.count_states()
        if len(row_indices) * state_count > _MAX_STATE_VALUES:
            raise UserError(
                f"{len(row_indices):,} rows of {state_count:,} states are over the limit of {_MAX_STATE_VALUES:,} "
                f"values.\nSelect fewer students with {format_option('students', 'ID', flag='--student')}."
            )
        keys = _build_answer_keys(log).astype({"correct": "Int8"}).set_axis(np.delete(all_rows, final_rows))
        keys = keys.reindex(range(len(sequences)))
        keys["student"] = keys["student"].ffill()
        keys.insert(1, "step", sequences.position + 1)
        index = pd.MultiIndex.from_frame(keys) if steps else pd.Index(keys["student"].iloc[final_rows])
        return self.compute_states(sequences, row_indices).set_axis(index)

    def describe_unknown_inputs(self, log: InteractionLog) -> list[str]:
        """Return notes that count the answers in `log` with an unknown item, only unknown skills, or no text."""
        notes = []
        input_roles = self.get_input_roles()
        for role in input_roles:
            if role not in ("item", "skill") or role not in log.answers:
                continue
            if unknown_count := self._count_unknown_answers(log, role):
                notes.append(
                    f'{unknown_count:,} answers have {role}s that the model has not seen, which map to "unknown".'
                )
        if "text" in input_roles:
            missing_count = len(log.answers) - log.answers.get("text", pd.Series()).count()
            if missing_count:
                notes.append(
                    f"{missing_count:,} answers have no text. "
                    f"Provide it in a text column, or with {format_option('items', 'FILE')}."
                )
        return notes

    def _count_unknown_answers(self, log: InteractionLog, role: str) -> int:
        categories = log.answers[role].cat.categories
        names = pd.Series(categories)
        if role == "skill":
            names = names.str.split(SKILL_JOIN).explode()
        id_sums = sum(vocabulary.get_ids(role, pd.Index(names, dtype="str")) for vocabulary in self.vocabularies)
        is_known = pd.Series(id_sums > 0, names.index).groupby(level=0).any().to_numpy()  # id 0 is "unknown"
        return int(log.answers[role].isin(categories[~is_known]).sum())

    @property
    @abstractmethod
    def vocabularies(self) -> list[Vocabulary]:
        """The vocabulary of each underlying model. All have the same `inputs`."""

    @property
    @abstractmethod
    def states_are_probabilities(self) -> bool:
        """Whether a state is the probability of a correct answer, as opposed to a quantity that the model defines."""

    @abstractmethod
    def get_input_roles(self) -> list[str]:
        """Return the column roles that prediction requires, besides `student` and `correct`."""

    @abstractmethod
    def get_training_index(self) -> TrainingIndex | None:
        """Return the index of the training and validation answers, or None for an export of format 1."""

    @abstractmethod
    def predict_logits(self, sequences: Sequences, target_mask: np.ndarray) -> np.ndarray:
        """Return the logit of a correct answer for each row of `sequences` that `target_mask` selects."""

    @abstractmethod
    def score_candidates(self, sequences: Sequences, row_indices: np.ndarray, candidates: pd.DataFrame) -> np.ndarray:
        """Compute the logit of each candidate question in place of each selected answer.

        Args:
            sequences: The histories.
            row_indices: The rows of `sequences` whose questions are replaced, in ascending order.
            candidates: One row per question, with some of the columns `item`, `skill` and `text`.

        Returns:
            [rows, candidates] logits.
        """

    @abstractmethod
    def count_states(self) -> int:
        """Estimate the number of columns that `compute_states` returns, without running the model."""

    @abstractmethod
    def compute_states(self, sequences: Sequences, row_indices: np.ndarray) -> pd.DataFrame:
        """Compute the knowledge state before each selected answer.

        Args:
            sequences: The histories.
            row_indices: Rows of `sequences`, in ascending order.

        Returns:
            One row per row index, and one column per KC or skill.
        """


def select_students(log: InteractionLog, students: object) -> InteractionLog:
    """Return the answers in `log` of `students`, which is an id or an iterable of ids.

    Raises:
        UserError: `students` is empty, or has an id that is not in `log`.
    """
    student_ids = pd.Index([str(student).strip() for student in convert_to_list(students)], dtype="str")
    student_column = log.answers["student"]
    codes = find_indices(student_column.cat.categories, student_ids)
    if student_ids.empty or (codes < 0).any():
        missing_id = "" if student_ids.empty else student_ids[codes.argmin()]
        raise UserError(
            f'{log.name} has no student "{truncate_text(missing_id)}". '
            f'An example of its ids is "{truncate_text(student_column.iloc[0])}".'
        )
    return replace(log, answers=log.answers[student_column.cat.codes.isin(codes)].reset_index(drop=True))


def _build_answer_keys(log: InteractionLog) -> pd.DataFrame:
    """Return the `student`, `item` and `correct` of each answer. In a log without items, `item` holds the skills."""
    answers = log.answers
    categoricals = {"student": answers["student"].cat, "item": answers["item" if "item" in answers else "skill"].cat}
    columns = {
        name: column.categories.array.take(column.codes.to_numpy(), allow_fill=True)
        for name, column in categoricals.items()
    }
    return pd.DataFrame(columns, answers.index, dtype="str").assign(correct=answers["correct"].astype(int))
