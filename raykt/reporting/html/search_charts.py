"""The report's charts of the search."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize

from raykt.reporting.html.chart import Chart
from raykt.runs.journal import Journal
from raykt.runs.objectives import OBJECTIVE_SIGNS
from raykt.runs.records import TrialRecord, TrialState, group_by_family, sort_best_first
from raykt.search.sampler import compute_importances

_COLOR_COUNT = 6  # the best families or trials, which are drawn in color
_MIN_IMPORTANCE_TRIALS = 8
_MAX_IMPORTANCE_CHARTS = 2


def build_search_charts(journal: Journal) -> list[Chart]:
    """Return the charts for which the sweep in `journal` has enough trials."""
    front = journal.get_pareto_front()
    ranked = sort_best_first(journal.get_trials())
    scored = [trial for trial in ranked if trial.values]
    objective = journal.objectives[0]
    charts = []
    if scored:
        caption = "Each trial at the time when it finished, and the best complete trial until then."
        charts.append(Chart.render("Best score over time", caption, partial(_draw_progress, scored, objective)))

    trials_with_epochs = [trial for trial in ranked if trial.epoch_aucs]
    if trials_with_epochs:
        draw = partial(_draw_learning_curves, trials_with_epochs)
        charts.append(Chart.render("Learning curves", "The best trials are in color.", draw))

    trials_by_family = group_by_family(trial for trial in scored if len(trial.distributions) > 1)
    families = [family for family, trials in trials_by_family.items() if len(trials) >= _MIN_IMPORTANCE_TRIALS]
    for family in families[:_MAX_IMPORTANCE_CHARTS]:
        trials = trials_by_family[family]
        caption = f"Optuna's estimate, from {len(trials)} trials, of which settings distinguish the best trials."
        charts.append(Chart.render(f"Parameter importance: {family}", caption, partial(_draw_importances, trials)))

    sigmoid_trials = [trial for trial in scored if {"m", "k"} <= trial.distributions.keys()]
    if sigmoid_trials:
        caption = "The offset and slope of EAKT's sigmoid(m + k·F)."
        charts.append(Chart.render("m against k", caption, partial(_draw_sigmoid_settings, sigmoid_trials, objective)))

    if scored and len(journal.objectives) > 1:
        caption = "No trial is better than a numbered one in both objectives. Export any with raykt export --trial N."
        draw = partial(_draw_pareto_front, scored, front, journal.objectives)
        charts.append(Chart.render("Pareto front", caption, draw))
    return charts


def _format_axis_label(objective: str) -> str:
    return f"validation {objective.upper()}"


def _draw_progress(scored: list[TrialRecord], objective: str, axes: Axes) -> None:
    def scatter_trials(trials: list[TrialRecord], color: str, label: str) -> None:
        minutes = [trial.end_seconds / 60 for trial in trials]
        axes.scatter(minutes, [trial.values[0] for trial in trials], 14, color, label=label, alpha=0.8)

    trials_by_family = group_by_family(scored)
    colored_families = list(trials_by_family)[:_COLOR_COUNT]
    other_trials = [trial for trial in scored if trial.family not in colored_families]
    if other_trials:
        scatter_trials(other_trials, "0.7", "others")
    for index, family in enumerate(colored_families):
        scatter_trials(trials_by_family[family], f"C{index}", family)
    points = sorted((trial.end_seconds, trial.values[0]) for trial in scored if trial.state == TrialState.COMPLETE)
    if points:
        points.append((max(trial.end_seconds for trial in scored), points[-1][1]))  # extends the line to the last trial
        seconds, values = np.transpose(points)
        sign = OBJECTIVE_SIGNS[objective]
        axes.step(seconds / 60, sign * np.maximum.accumulate(sign * values), "k", where="post", lw=1)
    axes.set(xlabel="minutes", ylabel=_format_axis_label(objective))
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))


def _draw_learning_curves(ranked: list[TrialRecord], axes: Axes) -> None:
    lines = [list(enumerate(trial.epoch_aucs, start=1)) for trial in ranked]
    axes.add_collection(LineCollection(lines[_COLOR_COUNT:], colors="0.8", linewidths=0.6))
    for trial, line in zip(ranked[:_COLOR_COUNT], lines, strict=False):
        axes.plot(*np.transpose(line), ".-", ms=3, lw=1.2, label=f"{trial.number}: {trial.family}")
    axes.set(xlabel="epoch", ylabel=_format_axis_label("auc"))
    axes.locator_params("x", integer=True)
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))


def _draw_importances(trials: list[TrialRecord], axes: Axes) -> None:
    importances = compute_importances(trials)
    axes.barh(list(reversed(importances)), list(reversed(importances.values())), 0.6)
    axes.set(xlabel="relative importance")


def _draw_sigmoid_settings(trials: list[TrialRecord], objective: str, axes: Axes) -> None:
    all_values = [trial.values[0] for trial in trials]
    color_scale = Normalize(np.quantile(all_values, 0.1), max(all_values))
    heads = sorted({str(trial.config.get("head")) for trial in trials})
    for head, marker in zip(heads, "os^Dv", strict=False):
        head_trials = [trial for trial in trials if str(trial.config.get("head")) == head]
        m, k, values = np.transpose([(trial.config["m"], trial.config["k"], trial.values[0]) for trial in head_trials])
        points = axes.scatter(m, k, 36, values, marker=marker, label=head, norm=color_scale, edgecolors="k", lw=0.3)
    axes.set(xlabel="m", ylabel="k")
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)
    axes.figure.colorbar(points, label=_format_axis_label(objective))


def _draw_pareto_front(
    scored: list[TrialRecord], front: list[TrialRecord], objectives: tuple[str, ...], axes: Axes
) -> None:
    axes.plot(*np.transpose([trial.values for trial in scored]), ".", color="0.7")
    axes.plot(*np.transpose([trial.values for trial in front]), "o-")
    for trial in front:
        axes.annotate(str(trial.number), (trial.values[0], trial.values[1]), (4, 4), textcoords="offset points")
    axes.set(xlabel=_format_axis_label(objectives[0]), ylabel=_format_axis_label(objectives[1]))
