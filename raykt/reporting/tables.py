"""Confirmed results as CSV, Markdown and LaTeX tables, each with its provenance."""

import io
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from tabulate import tabulate

from raykt.data.io.writers import write_csv
from raykt.errors import truncate_text
from raykt.evaluation.bootstrap import RESAMPLE_COUNT
from raykt.evaluation.comparison import METRIC_TITLES, METRICS, Comparison, ModelScores, format_interval
from raykt.selection.confirmation_result import ConfirmationResult
from raykt.system.storage import Store

SUFFIXES = (".csv", ".md", ".tex")
_MAX_CELL_LENGTH = 1000
# tabulate escapes no Markdown. Its LaTeX escapes omit "[", which would become an argument of the previous row's "\\".
_MARKDOWN_SPECIAL = re.compile(r"([\\`*\[\]<>|&~$#]|\b_|_\b)")
_LATEX_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "[": "{[}",
        "]": "{]}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "Δ": r"$\Delta$",  # pdfLaTeX has no Greek letters in text mode
    }
)
_LEGEND = (
    f"as means over the fits, with 95% intervals from {RESAMPLE_COUNT:,} resamples of the students in parentheses. "
    "* marks the winner on validation, and = a model whose test AUC does not differ significantly from the winner's."
)


@dataclass(frozen=True)
class ResultsTable:
    cells: pd.DataFrame  # formatted text, for Markdown, LaTeX and HTML
    records: pd.DataFrame  # numbers, with one row per data set and model, for CSV
    notes: list[str]  # the legend, then the provenance

    def render(self, suffix: str) -> bytes:
        """Return the content of a file that has `suffix`, one of `SUFFIXES`."""
        if suffix == ".csv":
            content = io.BytesIO()
            write_csv(self.records, content)
            return content.getvalue()
        if suffix == ".md":
            return self._render_text(_escape_markdown, "github", column_alignments=None)
        return self._render_text(_escape_latex, "latex_raw", ["left"] + ["right"] * (self.cells.shape[1] - 1))

    def _render_text(
        self, escape: Callable[[str], str], format_name: str, column_alignments: list[str] | None
    ) -> bytes:
        headers = [escape(title) for title in self.cells.columns]
        rows = [[escape(cell) for cell in row] for row in self.cells.to_numpy()]
        table = tabulate(rows, headers, format_name, disable_numparse=True, stralign=None, colalign=column_alignments)
        return ("\n\n".join([table, *map(escape, self.notes)]) + "\n").encode()


def _escape_markdown(text: str) -> str:
    return _MARKDOWN_SPECIAL.sub(r"\\\1", truncate_text(text, _MAX_CELL_LENGTH))


def _escape_latex(text: str) -> str:
    return truncate_text(text, _MAX_CELL_LENGTH).translate(_LATEX_ESCAPES)


def _get_marker[M: ModelScores](comparison: Comparison[M], name: str) -> str:
    if name == comparison["winner"]:
        return " *"
    return " =" if comparison["models"][name]["tied"] else ""


def _get_provenance(result: ConfirmationResult) -> dict[str, str]:
    budget = result["budget"]
    return {
        "fingerprint": result["fingerprint"],
        "split": result["split"],
        "budget": f"{budget['trials']} trials in {budget['seconds']:.0f} s",
        "fits": f"{len(result['folds'])} folds x {result['seeds']} seeds",
        "versions": ", ".join(f"{name} {version}" for name, version in result["versions"].items()),
    }


def _list_notes(result: ConfirmationResult) -> list[str]:
    """Return the notes of `result`, followed by its provenance."""
    provenance = _get_provenance(result) | {"fingerprint": result["fingerprint"][:16]}
    provenance_note = "; ".join(f"{key} {value}" for key, value in provenance.items()) + "."
    return [f"{result['data']}: {note}" for note in [*result.get("notes", []), provenance_note]]


def _list_records(result: ConfirmationResult, names: Iterable[str]) -> list[dict[str, object]]:
    records = []
    for name in names:
        scores = result["models"][name]
        record: dict[str, object] = {
            "data": result["data"],
            "model": scores["family"],
            "trial": scores["trial"],
            "winner": name == result["winner"],
            "tied": scores["tied"],
        }
        for prefix, intervals in (("", scores), ("difference_", scores["difference"])):
            for metric in METRICS:
                record[f"{prefix}{metric}"] = intervals[metric]["value"]
                record[f"{prefix}{metric}_low"] = intervals[metric]["low"]
                record[f"{prefix}{metric}_high"] = intervals[metric]["high"]
        record["valid_auc"] = scores["valid_auc"]
        records.append({**record, **_get_provenance(result), "notes": " ".join(result.get("notes", []))})
    return records


def build_comparison_cells[M: ModelScores](comparison: Comparison[M]) -> pd.DataFrame:
    """Format the result of `confirm` or `evaluate`, with one row per model and one column per metric."""
    rows = []
    for name, scores in comparison["models"].items():
        row = {"model": name + _get_marker(comparison, name)}
        valid_auc = scores.get("valid_auc")
        if valid_auc is not None:
            row["validation AUC"] = f"{valid_auc:.4f}"
        row["AUC"] = format_interval(scores["auc"])
        row["Δ AUC"] = "" if name == comparison["winner"] else format_interval(scores["difference"]["auc"], "+")
        rows.append(row | {METRIC_TITLES[metric]: format_interval(scores[metric]) for metric in METRICS[1:]})
    return pd.DataFrame(rows)


def build_run_table(result: ConfirmationResult) -> ResultsTable:
    """Return the table of every metric for the finalists of one run."""
    legend = f"Test scores, {_LEGEND} Δ AUC is a model's AUC minus the winner's."
    records = pd.DataFrame(_list_records(result, result["models"]))
    return ResultsTable(build_comparison_cells(result), records, [legend, *_list_notes(result)])


def build_multi_run_table(results: Sequence[ConfirmationResult]) -> ResultsTable:
    """Return the table of test AUC for each family's best finalist, with one column per run."""
    data_names = [result["data"] for result in results]
    columns = {}
    records = []
    notes = [f"Test AUC, {_LEGEND}"]
    for position, stored_result in enumerate(results, start=1):
        result = stored_result.copy()
        if data_names.count(result["data"]) > 1:
            result["data"] += f" ({position})"
        best_by_family: dict[str, str] = {}
        for name, scores in result["models"].items():
            best_by_family.setdefault(scores["family"], name)
        columns[result["data"]] = {
            family: format_interval(result["models"][name]["auc"]) + _get_marker(result, name)
            for family, name in best_by_family.items()
        }
        records += _list_records(result, best_by_family.values())
        notes += _list_notes(result)
    cells = pd.DataFrame(columns).fillna("").rename_axis("model").reset_index(allow_duplicates=True)
    return ResultsTable(cells, pd.DataFrame(records), notes)


def write_tables(result: ConfirmationResult, directory: Path) -> None:
    """Write table.csv, table.md and table.tex for `result` to `directory`."""
    table = build_run_table(result)
    for suffix in SUFFIXES:
        Store.from_path(directory).write(f"table{suffix}", table.render(suffix))
