"""The sources of a scheduler's trials: a search, or the fits that confirm its finalists."""

from dataclasses import dataclass, field
from typing import Protocol

from raykt.features.profile import Profile
from raykt.runs.journal import Journal, silence_optuna
from raykt.runs.manifest import WarmStartTrial
from raykt.runs.objectives import AUC_ONLY
from raykt.runs.records import TrialRecord, group_by_family
from raykt.search import pruner
from raykt.search.sampler import ConfigSampler, select_next_family
from raykt.search.space import Space

RETAINED_TRIAL_COUNT = 8  # the best trials whose weights are retained, besides each family's best and the Pareto front


class TrialSource(Protocol):
    """Decides which trials start, which are pruned, and whose weights are retained."""

    def start_trial(self) -> int:
        """Append the next trial to the journal.

        Returns:
            Its number.

        Raises:
            OSError: The journal cannot be written.
        """

    def should_prune(self, number: int, epoch: int) -> bool:
        """Decide whether a running trial stops early.

        Args:
            number: The trial.
            epoch: The epoch that it has just finished, counted from 1. The journal already has its AUC.

        Returns:
            Whether to prune it.
        """

    def get_retained_trials(self) -> set[int]:
        """Select the trials whose weights are retained. The scheduler calls this whenever a trial has finished.

        Returns:
            Their numbers.
        """


@dataclass
class SearchTrialSource:
    """Samples trials from `space`. `warm_start` has another sweep's trials, by family."""

    journal: Journal
    space: Space
    profile: Profile
    seed: int
    warm_start: dict[str, list[WarmStartTrial]] = field(default_factory=dict)
    _ranked_by_family: dict[str, list[TrialRecord]] = field(default_factory=dict, init=False)  # the pruner's references

    def start_trial(self) -> int:
        trials = self.journal.get_budgeted_trials()
        trials_by_family = group_by_family(trials)
        family = select_next_family(self.space, self.journal.budget, trials_by_family)
        warm_start = self.warm_start.get(family.name, [])
        sampler = ConfigSampler(family, self.journal.objectives, self.profile, self.seed, warm_start)
        with silence_optuna():
            return self.journal.start_trial(sampler.sample_config(trials_by_family[family.name], len(trials)))

    def should_prune(self, number: int, epoch: int) -> bool:
        """Compare a trial only with its own family, since models learn at different speeds.

        AUC does not predict the other objectives, so a sweep that has one prunes nothing.
        """
        trial = self.journal.get_trial(number)
        if self.journal.objectives != AUC_ONLY or len(trial.epoch_aucs) != epoch:
            return False
        reference_trials = self._ranked_by_family.get(trial.family, [])[: pruner.REFERENCE_COUNT]
        return pruner.should_prune(trial.epoch_aucs, [reference.epoch_aucs for reference in reference_trials])

    def get_retained_trials(self) -> set[int]:
        ranked = self.journal.get_ranked_trials()
        self._ranked_by_family = group_by_family(ranked)
        family_bests = [trials[0] for trials in self._ranked_by_family.values()]
        retained = [*ranked[:RETAINED_TRIAL_COUNT], *self.journal.get_pareto_front(), *family_bests]
        return {trial.number for trial in retained}


@dataclass(frozen=True)
class ConfirmationTrialSource:
    """Runs the journal's planned fits in order, prunes none, and retains all their weights."""

    journal: Journal

    def start_trial(self) -> int:
        return self.journal.start_trial(self.journal.get_planned_fits()[len(self.journal.get_budgeted_trials())])

    def should_prune(self, number: int, epoch: int) -> bool:
        return False

    def get_retained_trials(self) -> set[int]:
        return {trial.number for trial in self.journal.get_ranked_trials()}
