"""Simulated logs for `duplicate_students.py`: some that resemble copies without having any, and some with copies."""

import numpy as np
import pandas as pd


def _make_frame(items, correct):
    """Build a log from `items` and `correct`, both [students, steps]."""
    student_count, step_count = correct.shape
    student = np.repeat(np.arange(student_count), step_count)
    item = np.broadcast_to(items, correct.shape).ravel()
    return pd.DataFrame({"student": student, "item": item, "skill": item % 5, "correct": correct.ravel().astype(int)})


def make_rasch_log(rng, items, ability_mean=0.5, ability_std=1.5):
    ability = rng.normal(ability_mean, ability_std, (len(items), 1))
    difficulty = rng.normal(size=items.max() + 1)
    return _make_frame(items, rng.logistic(size=items.shape) < ability - difficulty[items])


def make_random_log(rng, student_count, step_count, item_count):
    return make_rasch_log(rng, rng.integers(item_count, size=(student_count, step_count)))


def make_quiz_log(rng, student_count, step_count, **ability):
    return make_rasch_log(rng, np.tile(np.arange(step_count), (student_count, 1)), **ability)


def make_mastery_log(rng, student_count, step_count, slip):
    """Simulate students who have mastered some of five interleaved skills. Results flip with probability `slip`."""
    is_mastered = (rng.random((student_count, 5)) < 0.6)[:, np.arange(step_count) % 5]
    return _make_frame(np.arange(step_count), is_mastered ^ (rng.random(is_mastered.shape) < slip))


def make_adaptive_log(rng, student_count, step_count):
    """Simulate an adaptive test, whose difficulty level rises after a correct answer and falls otherwise."""
    ability = rng.normal(size=student_count)
    level = np.zeros(student_count, int)
    items = []
    results = []
    for step in range(step_count):
        items.append(step * (2 * step_count + 1) + level + step_count)
        results.append(rng.logistic(size=student_count) < ability - level / 3)
        level = level + 2 * results[-1] - 1
    return _make_frame(np.stack(items, axis=1), np.stack(results, axis=1))


def make_clean_logs(rng, student_count):
    """Yield (description, log). No log has a duplicate."""
    for step_count in (10, 40, 200):
        yield f"one quiz of {step_count} items", make_quiz_log(rng, student_count, step_count)
    yield "one quiz, 90% correct", make_quiz_log(rng, student_count, 60, ability_mean=4, ability_std=2.5)
    yield "one quiz, all correct", make_quiz_log(rng, student_count, 60).assign(correct=1)
    quiz = np.tile(np.arange(40), (student_count, 1))
    yield "one quiz, shuffled per student", make_rasch_log(rng, rng.permuted(quiz, axis=1))
    yield "a quiz per class of 20", make_rasch_log(rng, quiz + 40 * (np.arange(student_count)[:, None] // 20))
    yield "a quiz per class of 3", make_rasch_log(rng, quiz + 40 * (np.arange(student_count)[:, None] // 3))
    log = make_quiz_log(rng, student_count, 40)
    start = rng.integers(student_count, size=student_count)[log["student"]]
    yield "one quiz, a minute per item", log.assign(time=1_700_000_000 + 3600 * start + 60 * log["item"])
    log = make_quiz_log(rng, student_count, 100)
    yield "students who give up", log.assign(correct=log["correct"] * (log["item"] < log["student"] % 100))
    for slip in (0, 0.02, 0.1):
        yield f"five skills, slip {slip}", make_mastery_log(rng, student_count, 100, slip)
    yield "five unlabeled skills, slip 0.05", make_mastery_log(rng, student_count, 100, 0.05).drop(columns="skill")
    yield "adaptive test of 20 items", make_adaptive_log(rng, student_count, 20)
    for item_count in (30, 3000):
        yield f"random items out of {item_count}", make_random_log(rng, student_count, 50, item_count)


COPIES = {
    "whole": lambda rows, rng: rows,
    "first half": lambda rows, rng: rows.iloc[: len(rows) // 2],
    "last half": lambda rows, rng: rows.iloc[len(rows) // 2 :],
    "shuffled": lambda rows, rng: rows.sample(frac=1, random_state=rng),
    "shuffled half": lambda rows, rng: rows.sample(frac=0.5, random_state=rng),
    "2% changed": lambda rows, rng: rows.assign(correct=rows["correct"] ^ (rng.random(len(rows)) < 0.02)),
}


def add_copies(log, copy, copy_count, rng):
    """Copy each of the first `copy_count` students to the id -1 - id."""
    copies = [copy(rows, rng) for _, rows in log[log["student"] < copy_count].groupby("student")]
    return pd.concat([log, pd.concat(copies).assign(student=lambda rows: -1 - rows["student"])], ignore_index=True)
