"""Selects the family and the settings of the next trial. Both depend only on the seed and the earlier trials."""

import math
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.trial import FrozenTrial

from raykt.errors import UserError
from raykt.features.profile import Profile
from raykt.models.config import build_config
from raykt.runs.journal import Budget, create_optuna_trial, get_directions, silence_optuna
from raykt.runs.manifest import WarmStartTrial
from raykt.runs.records import TrialConfig, TrialRecord, TrialSpec, TrialState
from raykt.search.dimension import Distribution
from raykt.search.space import Family, Space

_INITIAL_FAMILY_COUNT = 3  # an adaptive sweep starts with the defaults of this many families
_NEW_FAMILY_INTERVAL = 4  # after those, one trial in this many goes to a family that has had none
_EXPLORATION_BONUS = 0.02  # the AUC that tuning may add to a family's first trial; divided by sqrt(its trial count)
_STARTUP_TRIAL_COUNT = 6  # TPE samples at random until a family has this many trials
# TPE sees only a family's latest trials and the best of the others, so its cost per sample is bounded.
_LATEST_EVIDENCE_COUNT = 75
_BEST_EVIDENCE_COUNT = 25
_MAX_SAMPLE_ATTEMPTS = 100


def select_next_family(space: Space, budget: Budget, trials_by_family: Mapping[str, Sequence[TrialRecord]]) -> Family:
    """Return the family with the fewest trials or, in an adaptive space, the one with the highest upper bound."""
    counts = {name: len(trials_by_family.get(name, ())) for name in space.families}
    families = list(space.families.values())
    has_per_model_budget = budget.trials_per_model is not None
    if not has_per_model_budget:  # a family with no dimensions would only repeat its first trial
        families = [family for family in families if family.dimensions or not counts[family.name]] or families
    least_sampled = min(families, key=lambda family: counts[family.name])
    if has_per_model_budget or space.share == "equal":
        return least_sampled
    trials_after_initial = sum(counts.values()) + 1 - _INITIAL_FAMILY_COUNT  # including the next one
    is_new_family_due = trials_after_initial <= 0 or trials_after_initial % _NEW_FAMILY_INTERVAL == 0
    if is_new_family_due and not counts[least_sampled.name]:
        return least_sampled
    bounds = {family.name: _compute_upper_bound(trials_by_family.get(family.name, ())) for family in families}
    best = max(families, key=lambda family: bounds[family.name])
    return best if bounds[best.name] > -math.inf else least_sampled


def _compute_upper_bound(trials: Sequence[TrialRecord]) -> float:
    """Return an optimistic estimate of the best value that a family with these `trials` can reach."""
    if not trials:
        return -math.inf
    return max(trial.signed_value for trial in trials) + _EXPLORATION_BONUS / len(trials) ** 0.5


@dataclass(frozen=True)
class ConfigSampler:
    """Samples the configs of one family. `warm_start` has its trials in another sweep, best first."""

    family: Family
    objectives: tuple[str, ...]
    profile: Profile
    seed: int
    warm_start: Sequence[WarmStartTrial] = ()

    def sample_config(self, history: Sequence[TrialRecord], index: int) -> TrialSpec:
        """Return the family's next trial.

        The first trial has the model's defaults, or the best config of the warm start. A config that is invalid or has
        already been tried is sampled again.

        Args:
            history: The family's earlier trials.
            index: The number of earlier trials in all families, which seeds the sampler.
        """
        family = self.family
        defaults = family.get_default_settings(self.profile)
        initial_settings = defaults | (self.warm_start[0]["config"] if self.warm_start else {})
        spec = None
        for attempt in range(_MAX_SAMPLE_ATTEMPTS):
            optuna_trial = self._ask_study(history, attempt, index) if history or attempt else None
            settings = dict(family.fixed)
            distributions: dict[str, BaseDistribution] = {}
            for key, dimension in family.dimensions.items():
                if not dimension.is_active(defaults | settings):
                    continue
                distributions[key] = dimension.distribution
                if optuna_trial:
                    settings[key] = _suggest_value(optuna_trial, f"{family.name}.{key}", dimension.distribution)
                else:
                    settings[key] = family.get_initial_value(key, initial_settings)
            with suppress(UserError):
                spec = TrialSpec(family.name, self._build_config(settings), distributions)
            if spec and (not family.dimensions or all(trial.config != spec.config for trial in history)):
                break
        if spec is None:
            return TrialSpec(family.name, self._build_config(family.list_variations(self.profile)[0]))
        in_range = {key: value for key, value in spec.distributions.items() if self._is_in_range(key, spec.config)}
        return replace(spec, distributions=in_range)

    def _build_config(self, settings: Mapping[str, object]) -> TrialConfig:
        return build_config(self.family.model, settings, self.seed, self.profile).to_dict()

    def _is_in_range(self, key: str, config: TrialConfig) -> bool:
        """Return whether `config[key]` is in its dimension. A model can override it, as a Q-matrix does `kc_count`."""
        return key in config and self.family.dimensions[key].get_nearest_value(config[key]) == config[key]

    def _ask_study(self, history: Sequence[TrialRecord], attempt: int, index: int) -> optuna.Trial:
        """Ask a new study of this family alone, so that TPE sees comparable trials and a resume samples the same."""
        seed = int(np.random.SeedSequence([self.seed, index, attempt]).generate_state(1)[0])
        if attempt:
            return optuna.create_study(sampler=optuna.samplers.RandomSampler(seed)).ask()
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=_STARTUP_TRIAL_COUNT)
        study = optuna.create_study(directions=get_directions(self.objectives), sampler=sampler)
        older = sorted(history[:-_LATEST_EVIDENCE_COUNT], key=lambda trial: trial.signed_value)
        evidence = [*older[-_BEST_EVIDENCE_COUNT:], *history[-_LATEST_EVIDENCE_COUNT:]]
        study.add_trials(self._create_warm_start_evidence(history[0]))
        study.add_trials(self._create_evidence(trial) for trial in evidence)
        return study.ask()

    def _create_evidence(self, trial: TrialRecord) -> FrozenTrial:
        if trial.state == TrialState.FAILED:
            # TPE ignores failed trials, and would sample near them again. It ranks a pruned one without a value last.
            return create_optuna_trial(trial, TrialState.PRUNED)
        last_epoch = {}
        # TPE reads only the last intermediate value, and ranks it by `study.direction`, which needs one objective.
        if trial.epoch_aucs and len(self.objectives) == 1:
            last_epoch[len(trial.epoch_aucs)] = trial.epoch_aucs[-1]
        return create_optuna_trial(trial, trial.state, trial.values, last_epoch)

    def _create_warm_start_evidence(self, first_trial: TrialRecord) -> list[FrozenTrial]:
        """Shift the other sweep's values to this data, by the offset of `first_trial`, which repeated its best."""
        if not self.warm_start:
            return []
        best_values = self.warm_start[0]["values"]
        offset = np.subtract(first_trial.values or best_values, best_values)
        evidence = []
        for trial in self.warm_start:
            distributions: dict[str, BaseDistribution] = {
                key: dimension.distribution
                for key, dimension in self.family.dimensions.items()
                if dimension.is_active(trial["config"]) and self._is_in_range(key, trial["config"])
            }
            spec = TrialSpec(self.family.name, trial["config"], distributions)
            evidence.append(create_optuna_trial(spec, TrialState.COMPLETE, (trial["values"] + offset).tolist()))
        return evidence


def _suggest_value(trial: optuna.Trial, name: str, distribution: Distribution) -> object:
    if isinstance(distribution, CategoricalDistribution):
        return trial.suggest_categorical(name, distribution.choices)
    if isinstance(distribution, IntDistribution):
        return trial.suggest_int(name, distribution.low, distribution.high, log=distribution.log)
    return trial.suggest_float(name, distribution.low, distribution.high, log=distribution.log)


def compute_importances(trials: Sequence[TrialRecord]) -> dict[str, float]:
    """Return Optuna's importance of each searched setting, highest first, from the scored `trials` of one family."""
    with silence_optuna(), warnings.catch_warnings(action="ignore"):  # such as that all values are equal
        study = optuna.create_study(direction="maximize")
        study.add_trials(create_optuna_trial(trial, TrialState.COMPLETE, [trial.signed_value]) for trial in trials)
        importances = optuna.importance.get_param_importances(study)
    return {name.partition(".")[2]: importance for name, importance in importances.items()}
