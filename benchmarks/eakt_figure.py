"""Figure 3 of the EAKT paper: pairwise distances between the true states and each model's states."""

import itertools
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from raykt.data.ground_truth import get_true_states
from raykt.data.ingest.log import read_log
from raykt.data.sequences import Sequences
from raykt.data.splits import TEST, TRAIN
from raykt.evaluation.state_comparison import StateAlignment, compute_state_metrics
from raykt.inference.predictor import Predictor
from raykt.training.prepared_dataset import PreparedDataset

STUDENT_COUNT = 500  # for the alignment, and as many for the comparison
PANELS = [("wrs_mean", "Word rotator's similarity", "Blues"), ("wmd_mean", "Word mover's distance", "Blues_r")]


def select_students(sequences: Sequences, role: int) -> Sequences:
    answers = sequences.select(sequences["role"] == role)
    return answers.select(slice(answers.offsets[STUDENT_COUNT]))


def compute_states(model: Predictor, sequences: Sequences) -> np.ndarray:
    return model.compute_states(sequences, np.arange(len(sequences))).to_numpy()


def save_figure(models: Mapping[str, Predictor], simulation_directory: Path, output_path: Path) -> None:
    log = read_log(simulation_directory / "log.csv")
    sequences = PreparedDataset.from_log(log, simulation=simulation_directory).sequences
    training = select_students(sequences, TRAIN)
    test = select_students(sequences, TEST)
    states = {"truth": get_true_states(test)}
    for name, model in models.items():
        align = StateAlignment.fit(compute_states(model, training), get_true_states(training))
        states[name] = align(compute_states(model, test))
    states["constant"] = np.broadcast_to(get_true_states(training).mean(axis=0), states["truth"].shape)
    names = list(states)
    metrics = {}
    for first, second in itertools.combinations_with_replacement(names, 2):
        metrics[first, second] = compute_state_metrics(states[first], states[second], test.position)
        metrics[second, first] = metrics[first, second]
    figure = Figure((12, 5), layout="constrained")
    for axes, (key, title, colormap) in zip(figure.subplots(1, 2), PANELS, strict=True):
        matrix = np.array([[metrics[first, second][key] for second in names] for first in names])
        image = axes.imshow(matrix, cmap=colormap, alpha=0.6)
        for (row, column), value in np.ndenumerate(matrix):
            axes.text(column, row, f"{value:.3f}", ha="center", va="center", size=9)
        axes.set_xticks(range(len(names)), names, rotation=30, ha="right")
        axes.set(title=title, yticks=range(len(names)), yticklabels=names)
        figure.colorbar(image)
    figure.savefig(output_path, dpi=80)
