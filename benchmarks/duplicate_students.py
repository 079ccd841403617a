"""Measure the figures on duplicate students in docs/evaluation.md.

    python benchmarks/duplicate_students.py scores [--models tally simplekt best_lr dkt]
    python benchmarks/duplicate_students.py logs [DATA...]
    python benchmarks/duplicate_students.py durations skill_builder_data.csv
    python benchmarks/duplicate_students.py simulated
    python benchmarks/duplicate_students.py scale [--answers 1000000 10000000]

scores     test AUC on assist2009, with and without duplicates of the held-out students in training
logs       the duplicates in real logs, and the recall of `evaluate` on their training answers
durations  the groups in the ASSISTments 2009 download against its response times, which detection does not read
simulated  false positives in logs without duplicates, and the recall of copies
scale      CPU time and peak memory of the detection and of the training index
"""

import argparse
import time
from dataclasses import replace

import numpy as np
import pandas as pd
from duplicate_logs import COPIES, add_copies, make_clean_logs, make_quiz_log, make_random_log
from measure import call_in_subprocess, create_parser, format_table, get_peak_megabytes

from raykt.data.duplicates.detection import find_duplicate_groups
from raykt.data.duplicates.student_groups import DuplicateCounts, build_grouped_sequences, split_log
from raykt.data.duplicates.training_index import TrainingIndex
from raykt.data.ingest.log import read_log
from raykt.data.ingest.options import ReadOptions
from raykt.data.sequences import Sequences
from raykt.data.splits import PUBLISHED, TEST, TRAIN

COPY_COUNT = 100


def print_scores(arguments: argparse.Namespace) -> None:
    from raykt.features.profile import Profile
    from raykt.models import registry
    from raykt.models.config import build_config
    from raykt.training.model_building import score_model, train_model
    from raykt.training.prepared_dataset import PreparedDataset

    log = read_log("assist2009")
    published = PreparedDataset.from_log(log, PUBLISHED)
    sequences = published.sequences
    print(DuplicateCounts.from_sequences(sequences), *published.split_notes, sep="\n")
    is_training = sequences["role"] == TRAIN
    is_leak = is_training & np.isin(sequences.group, sequences.group[~is_training])
    other_students = np.random.default_rng(0).permutation(np.unique(sequences["student"][is_training & ~is_leak]))
    answer_counts = np.bincount(sequences["student"])[other_students]
    is_control = np.isin(sequences["student"], other_students[answer_counts.cumsum() <= is_leak.sum()])

    def drop_answers(mask: np.ndarray) -> PreparedDataset:
        remaining = sequences.select(~mask)
        return replace(published, sequences=remaining, profile=Profile.from_sequences(remaining))

    cases = {
        "published folds": published,
        "published, without as many answers of other students (control)": drop_answers(is_control),
        "published, without the duplicates of held-out students": drop_answers(is_leak),
        "the default split": PreparedDataset.from_log(log),
    }
    rows = []
    for name, dataset in cases.items():
        configs = [build_config(registry.get_model_class(model), {}, 0, dataset.profile) for model in arguments.models]
        aucs = [score_model(dataset, train_model(dataset, config, 1)).metrics["test"]["auc"] for config in configs]
        rows.append([name, *(f"{auc:.4f}" for auc in aucs)])
    print(format_table(["training set", *arguments.models], rows))


def print_logs(arguments: argparse.Namespace) -> None:
    rows = []
    for data in arguments.data:
        sequences = split_log(read_log(data))
        counts = DuplicateCounts.from_sequences(sequences)
        index = TrainingIndex.from_sequences(sequences, is_item_split=False)
        is_test = sequences["role"] == TEST
        lengths = np.diff(sequences.offsets)
        is_last_half = sequences.position >= np.repeat(lengths, lengths) / 2
        fractions = [
            index.find_seen_answers(sequences.select(mask)).mean()
            for mask in (~is_test, ~is_test & is_last_half, is_test)
        ]
        cells = [f"{len(lengths):,}", str(counts.groups), f"{len(index.to_bytes()) / 1e6:.1f} MB"]
        rows.append([data, *cells, *(f"{fraction:.2%}" for fraction in fractions)])
    print(
        format_table(
            ["log", "students", "groups", "index", "whole histories", "their last halves", "test students"], rows
        )
    )


def print_durations(arguments: argparse.Namespace) -> None:
    options = ReadOptions(columns={"skill": "skill_id"}, encoding="latin-1")
    sequences = build_grouped_sequences(read_log(arguments.data[0], options))
    keys = ["item", "correct", "elapsed"]
    answers = pd.DataFrame({name: sequences[name] for name in ("student", "group", *keys)})
    answers = answers[answers["elapsed"] > 1].drop_duplicates()
    matches = answers.merge(answers, on=keys).query("student_x < student_y")
    counts = matches.groupby(["student_x", "student_y", "group_x", "group_y"]).size().reset_index(name="count")
    pairs = counts[counts["count"] >= 3]
    is_detected = pairs["group_x"] == pairs["group_y"]
    print(DuplicateCounts.from_sequences(sequences))
    print(f"{len(pairs)} pairs share 3 or more response times to the millisecond, and {is_detected.sum()} are groups.")
    print("The other pairs share", pairs["count"][~is_detected].tolist())


def find_groups(frame: pd.DataFrame) -> pd.Series:
    """Return the group of each student id."""
    log = read_log(frame)
    return pd.Series(build_grouped_sequences(log).group, log.answers["student"].astype(int)).groupby(level=0).first()


def print_simulated(_: argparse.Namespace) -> None:
    rng = np.random.default_rng(0)
    rows = [
        [description, f"{student_count:,}", str(find_groups(log).duplicated(keep=False).sum())]
        for student_count in (100, 10_000)
        for description, log in make_clean_logs(rng, student_count)
    ]
    print(format_table(["log", "students", "false positives"], rows), end="\n\n")
    logs = {
        "100 answers, 6,000 items": make_random_log(rng, 500, 100, 6000),
        "100 answers, 300 items": make_random_log(rng, 500, 100, 300),
        "20 answers, 6,000 items": make_random_log(rng, 500, 20, 6000),
        "one quiz of 100 items": make_quiz_log(rng, 500, 100),
    }
    rows = []
    originals = np.arange(COPY_COUNT)
    for description, log in logs.items():
        groups = [find_groups(add_copies(log, copy, COPY_COUNT, rng)) for copy in COPIES.values()]
        fractions = [np.mean(group[originals].to_numpy() == group[-1 - originals].to_numpy()) for group in groups]
        rows.append([description, *(f"{fraction:.0%}" for fraction in fractions)])
    print(format_table(["histories", *COPIES], rows))


def measure_scale(answer_count: int) -> list[str]:
    """Use histories of 100 answers on 10,000 items, with times. The last 1% of the students copy the first."""
    rng = np.random.default_rng(0)
    columns = {
        "item": rng.integers(10_000, size=answer_count, dtype=np.int32),
        "correct": rng.integers(2, size=answer_count, dtype=np.int8),
        "time": rng.integers(5, 500, answer_count).cumsum().astype(float),
    }
    for values in columns.values():
        values[-answer_count // 100 :] = values[: answer_count // 100]
    columns["student"] = np.arange(answer_count, dtype=np.int32) // 100
    columns["role"] = np.zeros(answer_count, np.int8)
    sequences = Sequences(columns, {"item": pd.Index(np.arange(10_000).astype(str))})
    start_time = time.process_time()
    group_count = (np.bincount(find_duplicate_groups(sequences)) > 1).sum()
    cells = [
        f"{answer_count:,}",
        f"{group_count:,}",
        f"{time.process_time() - start_time:.1f} s",
        f"{get_peak_megabytes():,.0f} MB",
    ]
    start_time = time.process_time()
    size = len(TrainingIndex.from_sequences(sequences, is_item_split=False).to_bytes())
    return [
        *cells,
        f"{time.process_time() - start_time:.1f} s",
        f"{size / 1e6:.1f} MB",
        f"{get_peak_megabytes():,.0f} MB",
    ]


def print_scale(arguments: argparse.Namespace) -> None:
    rows = [call_in_subprocess(measure_scale, answer_count) for answer_count in arguments.answers]
    print(format_table(["answers", "groups", "detection", "peak memory", "index", "its size", "peak memory"], rows))


def main() -> None:
    commands = {
        "scores": print_scores,
        "logs": print_logs,
        "durations": print_durations,
        "simulated": print_simulated,
        "scale": print_scale,
    }
    parser = create_parser(__doc__)
    parser.add_argument("command", choices=commands)
    parser.add_argument("data", nargs="*", default=["assist2009", "assist2015", "statics2011", "assist2017"])
    parser.add_argument("--models", nargs="+", default=["tally", "simplekt", "best_lr", "dkt"])
    parser.add_argument("--answers", nargs="+", type=int, default=[10**6, 10**7])
    arguments = parser.parse_args()
    commands[arguments.command](arguments)


if __name__ == "__main__":
    main()
