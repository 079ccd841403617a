"""Logs and helpers that many tests share."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from raykt.data.ingest.interaction_log import InteractionLog
from raykt.data.ingest.log import read_log
from raykt.data.ingest.options import ReadOptions
from raykt.models import registry
from raykt.models.config import build_config
from raykt.training.prepared_dataset import PreparedDataset
from raykt.training.trainer import GradientTrainer
from raykt.training.training_data import TrainingData

ROOT = Path(__file__).parents[1]
RAYKT_COMMAND = [sys.executable, "-m", "raykt"]
TOPICS = ("What is half of", "Which angles add up to", "How many <b>apples</b> are in", "Solve x<sup>2</sup> =")


def get_public_path(name):
    """Return a path under RAYKT_DATA, or skip the test if it is not set."""
    if not os.environ.get("RAYKT_DATA"):
        pytest.skip("RAYKT_DATA is not set")
    return Path(os.environ["RAYKT_DATA"]).resolve() / name


def get_doc_example(page, language):
    """Return the first code block in `language` on a page of the manual."""
    return re.search(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL)[1]


def run_doc_commands(cli, page):
    """Run the first block of commands on a page of the manual."""
    for line in get_doc_example(page, "sh").splitlines():
        result = cli(*shlex.split(line, comments=True)[1:])
        assert result.code == 0, (line, result.err)


def make_log(students=60, steps=20, items=12, seed=0, bundles=False, coin_flips=False, texts=False):
    """Return a log of students who differ in ability and history length. Some items have two skills."""
    rng = np.random.default_rng(seed)
    lengths = rng.integers(max(2, steps // 2), steps * 3 // 2 + 1, students)
    student = np.repeat(np.arange(students), lengths)
    step = np.concatenate([np.arange(length) for length in lengths])
    item = rng.integers(items, size=len(student))
    logit = 1.5 * rng.normal(size=students)[student] + np.linspace(-1.5, 1.5, items)[item] + step / steps - 0.3
    log = pd.DataFrame(
        {
            "student": [f"pupil-{number}" for number in student],
            "item": [f"q{number}" for number in item],
            "skill": [f"s{number % 4}" + ";s9" * (number % 5 == 0) for number in item.tolist()],
            "correct": (rng.random(len(student)) < (0.5 if coin_flips else 1 / (1 + np.exp(-logit)))).astype(int),
            "time": 1_700_000_000 + step * 97 + rng.integers(20, size=len(student)),
            "elapsed": rng.integers(3, 60, len(student)),
        }
    )
    if texts:
        log["text"] = [f"{TOPICS[number % 4]} {number}?" for number in item.tolist()]
    return log.assign(bundle=step // 3) if bundles else log


def read_data(data, **options) -> InteractionLog:
    return read_log(data, ReadOptions(**options))


def prepare_dataset(data, split=None) -> PreparedDataset:
    return PreparedDataset.from_log(read_data(data), split)


def make_trainer(data, model, seed=0, **settings) -> GradientTrainer:
    prepared = data if isinstance(data, PreparedDataset) else prepare_dataset(data)
    config = build_config(registry.get_model_class(model), settings, seed, prepared.profile)
    return GradientTrainer(TrainingData(prepared.sequences, prepared.profile), config)


def run_command(*arguments, **options):
    """Run the raykt CLI in a subprocess."""
    return subprocess.run(
        [*RAYKT_COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options
    )


def run_python(code, *arguments, **options):
    """Run `code` in a subprocess, assert that it succeeds, and return its stdout."""
    result = subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options
    )
    assert result.returncode == 0, result.stderr
    return result.stdout
