"""The text that commands print on stdout. Imports are deferred, so that `raykt --help` loads no large library."""

from __future__ import annotations

import json
import math
import shlex
import textwrap
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from raykt.errors import truncate_text

if TYPE_CHECKING:
    from raykt.api.results import EvaluationResult
    from raykt.api.states import InterpretationResult
    from raykt.data.summary import LogSummary
    from raykt.evaluation.comparison import Comparison, ModelScores
    from raykt.inference.model_metrics import ModelMetrics
    from raykt.models.description import ModelDescription
    from raykt.runs.status import Status
    from raykt.selection.confirmation_result import ConfirmationResult

LEADERBOARD_SIZE = 10
_UNWRAPPED_WIDTH = 400  # of the leaderboard in a file or a pipe
_TEXT_WIDTH = 116


def print_result[R: Mapping[str, object]](result: R, as_json: bool, text: str | Callable[[R], None]) -> None:
    """Print `result` as JSON or, unless `as_json`, as text: a string, or a function that prints it."""
    if as_json:
        print(json.dumps(result))
    elif isinstance(text, str):
        print(text)
    else:
        text(result)


def print_log_summary(summary: LogSummary) -> None:
    """Print the result of `inspect`."""
    answer_count = summary["interactions"]
    correct_count = summary["correct"]
    history = summary["history"]
    columns = [f"{role} = {truncate_text(name)}" for role, name in summary["columns"].items()]
    evidence = [f"{topic}: {truncate_text(text, 300)}" for topic, text in summary["schema"]["evidence"].items()]
    rows = [("format", summary["format"]), *_label_first_line("columns", columns)]
    rows += _label_first_line("inferred", evidence)
    rows += [("rows", f"{summary['rows']:,}"), ("merged", f"{summary['merged']:,} rows that repeat an answer")]
    rows += [("dropped", f"{count:,}: {reason}") for reason, count in summary["dropped"].items()] or [("dropped", "0")]
    rows.append(
        ("answers", f"{answer_count:,}, of which {correct_count:,} correct ({correct_count / answer_count:.0%})")
    )
    if summary["partial_credit"]:
        rows.append(("", f"{summary['partial_credit']:,} with partial credit, counted as incorrect"))
    if summary["bundled"]:
        rows.append(("", f"{summary['bundled']:,} in bundles"))
    if summary["skills"] and summary["without_skill"]:
        rows.append(("", f"{summary['without_skill']:,} without a skill"))
    rows += [(key, f"{summary[key]:,}") for key in ("students", "items", "skills")]
    if summary["duplicates"]["groups"]:
        counts = "{students:,} student ids in {groups:,} groups, with {answers:,} answers".format_map(
            summary["duplicates"]
        )
        rows.append(("duplicates", f"{counts}; each group stays on one side of the split"))
    rows.append(("history", "{min:,} to {max:,} answers per student, median {median:,g}".format_map(history)))
    rows += [("warning", text) for text in summary["warnings"]]
    _print_rows(rows)


def print_status(status: Status, run: str | None, top: int = LEADERBOARD_SIZE) -> None:
    """Print a sweep's progress, leaderboard, failures and best trials and, given its `run`, the next command."""
    from rich.console import Console

    from raykt.reporting import formatting
    from raykt.reporting.leaderboard import build_leaderboard

    print(formatting.format_progress(status))
    trials = formatting.select_leaderboard_trials(status, top)
    if trials:
        console = Console()
        if not console.is_terminal:
            console.width = _UNWRAPPED_WIDTH
        with console.capture() as capture:
            console.print(build_leaderboard(status, trials))
        print("\n".join(map(str.rstrip, capture.get().splitlines())))
    for line in formatting.format_failures(status, top):
        print(line)
    best = status["best"]
    if best and len(status["objectives"]) > 1:
        print("The Pareto front; export any of these with --trial N:")
        front = [status["trials"][number] for number in status["pareto"]]
        rows = [(f"trial {trial['number']}, {trial['family']}", formatting.format_scores(trial)) for trial in front]
        _print_rows(rows, "  ")
    elif best:
        print(f"Best: trial {best['number']}, {best['family']}, validation {formatting.format_scores(best)}.")
    if run and _needs_resume(status):
        print(f"Resume with: raykt resume {shlex.quote(run)}")
    elif run and best and "://" not in run:
        print(f"Export it with: raykt export {shlex.quote(run)} --out best")


def print_metrics(metrics: ModelMetrics, out: str) -> None:
    """Print the scores of a model that has been exported to `out`."""
    if "members" in metrics:
        members = ", ".join("{weight:.0%} {model} (trial {trial})".format_map(member) for member in metrics["members"])
        print(f"An ensemble of {members}, exported to {out}.")
        print("It was selected on the validation answers, so its validation score is optimistic.")
    else:
        label = metrics["model"]
        if "trial" in metrics:
            label += f", trial {metrics['trial']}"
        if metrics.get("retrained"):
            label += ", retrained"
        print(f"{label}: epoch {metrics['best_epoch']} of {metrics['epochs']}, exported to {out}.")
    if metrics["refit"]:
        print("It has been refitted on all answers. These scores are from before the refit:")
    template = "AUC {auc:.4f}  accuracy {accuracy:.4f}  log loss {log_loss:.4f}  on {answers:,} answers"
    rows = [("validation", template.format_map(metrics["valid"])), ("test", template.format_map(metrics["test"]))]
    mean_auc = metrics.get("test_auc_over_folds")
    if mean_auc:
        rows.append(("", f"AUC {mean_auc:.4f} as the mean over the fits of confirm"))
    _print_rows(rows)
    for note in metrics.get("notes", []):
        print(note)


def print_evaluation(result: EvaluationResult) -> None:
    """Print the result of `evaluate`."""
    for name, scores in result["models"].items():
        _print_model_scores(name, scores, name == result["winner"])
    _print_conclusion(result, "answers", result["notes"], "The winner", result["verdict"])


def print_confirmation(result: ConfirmationResult) -> None:
    """Print the result of `confirm`."""
    for name, scores in result["models"].items():
        heading = f"{name}: validation AUC {scores['valid_auc']:.4f} over {len(scores['aucs'])} fits"
        _print_model_scores(heading, scores, name == result["winner"])
    notes = [*result["notes"], *(f"{name} is excluded: {cause}" for name, cause in result["failed"].items())]
    _print_conclusion(result, "test answers", notes, "The winner on validation", result["verdict"])


def print_interpretation(result: InterpretationResult) -> None:
    """Print the result of `interpret`."""
    print("{states} states, matched to {true_kcs} true KCs, on {students:,} test students.".format_map(result))
    template = "WMD {wmd_mean:.4f}  WRS {wrs_mean:.4f}  correlation {correlation:.3f}  RMSE {rmse:.4f}"
    rows = [("model", template.format_map(result)), ("constant", template.format_map(result["constant_baseline"]))]
    correlations = result["correlation_by_step"]
    steps = sorted({round(quintile * (len(correlations) - 1) / 5) for quintile in range(1, 6)})
    rows.append(("by step", "correlation " + ", ".join(f"{correlations[step]:.2f} at {step + 1}" for step in steps)))
    if "q_matrix" in result:
        rows.append(
            ("Q-matrix", "correlation {correlation:.3f}, at random {random:.3f}".format_map(result["q_matrix"]))
        )
    _print_rows(rows)
    print("A lower WMD and a higher WRS are better.")
    if not result["same_data"]:
        print("The model was trained on other data.")


def print_models(descriptions: dict[str, ModelDescription]) -> None:
    """Print each model's description, inputs and default settings."""
    from raykt.reporting.formatting import format_setting

    for name, model in descriptions.items():
        line = f"{name}: {model['description']}"
        if model["needs"]:
            line += f" It needs {' and '.join(model['needs'])}."
        if model["uses"]:
            line += f" Reads {', '.join(model['uses'])}."
        print(line)
        defaults = " ".join(f"{key}={format_setting(setting['default'])}" for key, setting in model["settings"].items())
        print(textwrap.fill(defaults, _TEXT_WIDTH, initial_indent="    ", subsequent_indent="    "))
    print("\nraykt models MODEL describes a model's settings. Change one with --set KEY=VALUE.")


def print_settings(descriptions: dict[str, ModelDescription]) -> None:
    """Print each setting's default, description, choices and default search range."""
    from raykt.reporting.formatting import format_setting

    for name, model in descriptions.items():
        print(f"{name}: {model['description']}")
        rows = []
        for key, setting in model["settings"].items():
            text = setting["description"]
            if "choices" in setting:
                text += f" ({', '.join(map(format_setting, setting['choices']))})"
            search_range = _format_search_range(model["ranges"].get(key))
            if search_range:
                text += f"; searched over {search_range}"
            rows.append((f"{key}={format_setting(setting['default'])}", text))
        _print_rows(rows, "  ")


def _format_search_range(search_range: object) -> str | None:
    from raykt.reporting.formatting import format_setting

    match search_range:
        case {"low": low, "high": high}:
            return f"{format_setting(low)} to {format_setting(high)}"
        case {"choices": list(choices)} | list(choices):
            return ", ".join(map(format_setting, choices))
    return None


def _needs_resume(status: Status) -> bool:
    running_count = status["counts"]["running"]
    finished_count = sum(status["counts"].values()) - running_count
    budget = status["budget"]
    has_budget = finished_count < (budget["trials"] or math.inf) and status["seconds"] < (budget["seconds"] or math.inf)
    return not status["active"] and (has_budget or running_count > 0)


def _print_model_scores(heading: str, scores: ModelScores, is_winner: bool) -> None:
    from raykt.evaluation.comparison import METRIC_TITLES, METRICS, format_interval

    print(heading)
    rows = []
    for metric in METRICS:
        text = format_interval(scores[metric])
        if not is_winner:
            text += f"  {format_interval(scores['difference'][metric], '+')}"
        rows.append((METRIC_TITLES[metric], text))
    _print_rows(rows, "  ")


def _print_conclusion[M: ModelScores](
    comparison: Comparison[M], answers_label: str, notes: list[str], winner_label: str, verdict: list[str]
) -> None:
    has_several_models = len(comparison["models"]) > 1
    sample = f"{comparison['answers']:,} {answers_label} by {comparison['students']:,} students"
    differences = ", and paired differences from the winner" if has_several_models else ""
    lines = [f"\nOn {sample}, with 95% intervals{differences}.", *notes]
    if has_several_models:
        lines.append(f"{winner_label} is {comparison['winner']}.")
    print(*lines, *verdict, sep="\n")


def _label_first_line(label: str, lines: list[str]) -> list[tuple[str, str]]:
    return [(label if index == 0 else "", line) for index, line in enumerate(lines)]


def _print_rows(rows: list[tuple[str, str]], indent: str = "") -> None:
    width = max((len(label) for label, _ in rows), default=0)
    for label, text in rows:
        print(f"{indent}{label:{width}}  {text}".rstrip())
