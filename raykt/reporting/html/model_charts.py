"""The report's charts of one model: its predictions on the validation answers, and its Q-matrix."""

from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from raykt.data.parsing.cells import SKILL_JOIN
from raykt.errors import truncate_text
from raykt.evaluation.bootstrap import get_calibration_bins
from raykt.evaluation.evaluation_set import EvaluationSet
from raykt.evaluation.metrics import compute_auc
from raykt.reporting.html.chart import Chart

_MAX_SKILLS = 20
_MAX_QUESTIONS = 80
_MAX_KCS = 40


def create_model_charts(validation: EvaluationSet, probabilities: np.ndarray) -> list[Chart]:
    """Chart the `probabilities` of the `validation` answers: calibration, and scores by history length and by skill."""
    answers = pd.DataFrame(
        {"correct": validation["correct"], "probability": probabilities, "history_length": validation["visible"]}
    )
    role = "skill" if "skill" in validation.sequences.names else "item"
    frequent_names = _select_frequent_names(validation, role)
    named_answers = answers.assign(code=validation[role]).join(frequent_names.rename("name"), "code", "inner")
    return [
        Chart.render(
            "Calibration",
            "On the diagonal, 70% of the answers with a predicted probability of 0.7 are correct.",
            partial(_draw_calibration, answers),
        ),
        Chart.render(
            "By history length",
            "Scores by the number of earlier answers that the model sees.",
            partial(_draw_scores_by_history_length, answers),
        ),
        Chart.render(
            f"By {role}",
            f"The {role}s with the most answers.",
            partial(_draw_scores_by_skill, named_answers),
            height=1 + 0.17 * frequent_names.nunique(),
        ),
    ]


def create_q_matrix_chart(q_matrix: pd.DataFrame, model_name: str) -> Chart:
    """Chart the KCs and the questions with the highest loadings in the `q_matrix` of `model_name`, grouped by KC."""
    loadings = q_matrix.iloc[:, np.sort(np.argsort(-q_matrix.sum().to_numpy())[:_MAX_KCS])]
    loadings = loadings.loc[loadings.max(axis=1).nlargest(_MAX_QUESTIONS).index]
    loadings = loadings.iloc[np.argsort(loadings.to_numpy().argmax(axis=1), kind="stable")]
    question_count, kc_count = loadings.shape

    def draw_loadings(axes: Axes) -> None:
        axes.figure.colorbar(axes.imshow(loadings.T, "Blues", aspect="auto", interpolation="none"), pad=0.01)
        axes.set_yticks(range(kc_count), [truncate_text(name, 45) for name in loadings.columns], size=7)
        axes.set_xticks(
            range(question_count), [truncate_text(name, 20) for name in loadings.index], rotation=90, size=6
        )

    caption = (
        f"{model_name}: {kc_count} of {q_matrix.shape[1]} KCs, "
        f"and {question_count} of {len(q_matrix):,} {q_matrix.index.name}s."
    )
    return Chart.render("Q-matrix", caption, draw_loadings, height=2 + 0.14 * kc_count, wide=True)


def _select_frequent_names(validation: EvaluationSet, role: str) -> pd.Series:
    """Return the most frequent skills or items, indexed by code. The code of a skill set occurs once per skill."""
    names = pd.Series(validation.sequences.names[role])
    code_counts = np.bincount(validation[role] + 1, minlength=len(names) + 1)[1:]  # code -1 is for no name
    if role == "skill":
        names = names.str.split(SKILL_JOIN).explode()
    name_counts = pd.Series(code_counts[names.index], names).groupby(level=0).sum()
    return names[names.isin(name_counts.nlargest(_MAX_SKILLS).index)]


def _compute_group_scores(answers: pd.DataFrame, group_keys: pd.Series) -> pd.DataFrame:
    def score_group(group: pd.DataFrame) -> pd.Series:
        correct = group["correct"].to_numpy()
        probabilities = group["probability"].to_numpy()
        auc = compute_auc(correct, probabilities) if correct.min() < correct.max() else np.nan
        return pd.Series({"accuracy": ((probabilities >= 0.5) == correct).mean(), "AUC": auc, "answers": len(group)})

    return answers.groupby(group_keys)[["correct", "probability"]].apply(score_group)


def _draw_calibration(answers: pd.DataFrame, axes: Axes) -> None:
    bins = answers.groupby(get_calibration_bins(answers["probability"].to_numpy()))
    means = bins.mean()
    sizes = bins.size()
    axes.plot([0, 1], [0, 1], "0.7", lw=1)
    axes.scatter(means["probability"], means["correct"], 10 + 150 * sizes / sizes.max(), zorder=2)
    axes.set(xlabel="predicted probability (marker size: number of answers)", ylabel="fraction correct")


def _draw_scores_by_history_length(answers: pd.DataFrame, axes: Axes) -> None:
    scores = _compute_group_scores(answers, 2 ** np.log2(answers["history_length"].clip(lower=1)).astype(int))
    for metric in ("accuracy", "AUC"):
        axes.plot(list(map(str, scores.index)), scores[metric], "o-", label=metric)
    axes.set(xlabel="history length (lower edge of the bin)")
    axes.legend()


def _draw_scores_by_skill(answers: pd.DataFrame, axes: Axes) -> None:
    if answers.empty:
        return
    scores = _compute_group_scores(answers, answers["name"]).sort_values("accuracy")
    for metric in ("accuracy", "AUC"):
        axes.plot(scores[metric], range(len(scores)), "o", label=metric)
    labels = [f"{truncate_text(name, 32)} ({count:,.0f})" for name, count in scores["answers"].items()]
    axes.set_yticks(range(len(scores)), labels)
    axes.grid(axis="y", color="0.92")
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
