"""The report on a run: one HTML file that has no script, loads no resource, and contains no student id."""

import base64
from dataclasses import dataclass

import jinja2
import numpy as np

from raykt.data.splits import VALID
from raykt.evaluation.bootstrap import compare_models
from raykt.evaluation.comparison import Comparison, ModelScores, describe_comparison, format_interval
from raykt.inference.trained_model import TrainedModel
from raykt.reporting import formatting
from raykt.reporting.html.chart import Chart
from raykt.reporting.html.model_charts import create_model_charts, create_q_matrix_chart
from raykt.reporting.html.search_charts import build_search_charts
from raykt.reporting.tables import build_run_table
from raykt.runs.directory import RunDirectory
from raykt.runs.status import Status, get_status
from raykt.selection.confirmation import format_label, get_winner_number, read_result
from raykt.selection.confirmation_result import ConfirmationResult
from raykt.selection.trial_models import load_retained_model
from raykt.training.dataset_files import load_dataset
from raykt.training.prepared_dataset import PreparedDataset

_LEADERBOARD_SIZE = 20  # trials, besides each family's best


@dataclass(frozen=True)
class _ValidationSection:
    """The retained models, compared on the validation answers."""

    comparison: Comparison[ModelScores]
    scores: dict[int, ModelScores]  # by trial number
    charts: list[Chart]  # of the comparison's winner


def render_report(run: RunDirectory) -> str:
    """Return the HTML report on `run`, which may still be running. It has test scores only after `confirm`."""
    is_active = run.is_active()
    journal = run.open_journal()
    dataset = load_dataset(run.path, run.manifest)
    status = get_status(journal, is_active)
    ranked = journal.get_ranked_trials()
    result = read_result(run) if ranked else None
    leaderboard = formatting.select_leaderboard_trials(status, _LEADERBOARD_SIZE)
    leaderboard_numbers = {trial["number"] for trial in leaderboard}
    models = {}
    for trial in ranked:
        if trial.number in leaderboard_numbers and (model := load_retained_model(run.store, dataset, trial)):
            models[trial.number] = model
    validation = None
    verdict = ["No trial is complete yet."]
    if models:
        labels = {number: format_label(journal.get_trial(number)) for number in models}
        validation = _build_validation_section(dataset, models, labels, result)
        verdict = _describe_confirmed_winner(result) if result else _describe_best_trial(status, validation.comparison)
    return _load_template().render(
        name=run.path.resolve().name,
        manifest=run.manifest,
        answer_count=len(dataset.sequences),
        student_count=len(np.unique(dataset.sequences["student"])),
        verdict=[*verdict, *dataset.split_notes],
        versions=run.get_versions(),
        status=status,
        leaderboard=leaderboard,
        validation=validation,
        table=build_run_table(result) if result else None,
        search_charts=build_search_charts(journal),
    )


def _load_template() -> jinja2.Template:
    loader = jinja2.PackageLoader("raykt.reporting.html", ".")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {"interval": format_interval, "base64": lambda svg: base64.b64encode(svg).decode()}
    return environment.get_template("page.html", globals={"formatting": formatting})


def _build_validation_section(
    dataset: PreparedDataset, models: dict[int, TrainedModel], labels: dict[int, str], result: ConfirmationResult | None
) -> _ValidationSection:
    """Compare `models`, which are ranked, with the confirmed winner if it is among them, or else with the first."""
    best_number = next(iter(models))
    if result and get_winner_number(result) in models:
        best_number = get_winner_number(result)
    validation_set = dataset.get_evaluation_set(VALID)
    probabilities = {labels[number]: [validation_set.predict_probabilities(model)] for number, model in models.items()}
    comparison = compare_models(validation_set["correct"], validation_set.group, probabilities, labels[best_number])
    charts = create_model_charts(validation_set, probabilities[labels[best_number]][0])
    for number in [best_number, *models]:
        if models[number].kc_labels:
            charts.append(create_q_matrix_chart(models[number].q_matrix, labels[number]))
            break
    scores = {number: comparison["models"][label] for number, label in labels.items()}
    return _ValidationSection(comparison, scores, charts)


def _describe_confirmed_winner(result: ConfirmationResult) -> list[str]:
    auc = format_interval(result["models"][result["winner"]]["auc"])
    return [f"The confirmed winner is {result['winner']}, with test AUC {auc}.", *result["verdict"]]


def _describe_best_trial(status: Status, comparison: Comparison[ModelScores]) -> list[str]:
    subject = "The best"
    if status["objectives"][0] != "auc":
        subject += f" by {status['objectives'][0].upper()}"
    if status["active"]:
        subject += " so far"
    auc = format_interval(comparison["models"][comparison["winner"]]["auc"])
    return [
        f"{subject} is {comparison['winner']}, with validation AUC {auc}.",
        *describe_comparison(comparison),
        "The best of many validation scores is biased upward. For a test score, run raykt confirm.",
    ]
