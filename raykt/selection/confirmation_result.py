"""The schema of the result that `confirm` returns, and stores as result.json."""

from typing import NotRequired

from raykt.evaluation.comparison import Comparison, ModelScores
from raykt.runs.records import TrialConfig
from raykt.runs.status import BudgetStatus
from raykt.system.versions import Versions


class FinalistScores(ModelScores):
    """A finalist's test scores, as means over its fits."""

    trial: int
    family: str
    config: TrialConfig
    valid_auc: float


class ConfirmationResult(Comparison[FinalistScores]):
    """The finalists by label, in descending order of validation AUC, and the provenance of their scores."""

    verdict: list[str]
    failed: dict[str, str]  # by label, the cause of a finalist's first failed fit
    budget: BudgetStatus  # the trials and the seconds that the sweep used
    folds: list[int]
    seeds: int
    data: str
    fingerprint: str
    split: str
    versions: Versions
    notes: NotRequired[list[str]]  # absent in format 1
