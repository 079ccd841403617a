import optuna
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from optuna.pruners import PercentilePruner

from raykt.runs.journal import silence_optuna
from raykt.search.pruner import REFERENCE_COUNT, should_prune

AUCS = st.sampled_from([0.6, 0.65, 0.7, 0.8]) | st.floats(0, 1)  # the fixed values produce ties
CURVES = st.lists(AUCS, min_size=1, max_size=5)


@pytest.mark.parametrize(
    ("aucs", "expected"),
    [
        ([], False),
        ([0.59], True),
        ([0.6], False),  # equal to the minimum
        ([0.6, 0.65], False),  # below the median, which does not apply yet
        ([0.6, 0.65, 0.69], True),
        ([0.6, 0.7, 0.5], False),  # the best epoch counts, not the latest
        ([0.1, 0.1, 0.1, 0.1], False),  # only one reference curve is this long
    ],
)
def test_should_prune_thresholds(aucs, expected):
    assert should_prune(aucs, [[0.6] * 3, [0.7] * 3, [0.8] * 4]) is expected


@settings(max_examples=200)
@given(CURVES, st.lists(CURVES, max_size=REFERENCE_COUNT))
def test_should_prune_matches_optuna_percentile_pruners(aucs, reference_curves):
    with silence_optuna():
        study = optuna.create_study(direction="maximize")
    for curve in reference_curves:
        study.add_trial(optuna.trial.create_trial(value=max(curve), intermediate_values=dict(enumerate(curve, 1))))
    trial = optuna.trial.create_trial(value=0, intermediate_values=dict(enumerate(aucs, 1)))
    pruners = [
        PercentilePruner(100, n_startup_trials=2, n_min_trials=2),
        PercentilePruner(50, n_startup_trials=2, n_warmup_steps=3, n_min_trials=2),
    ]
    assert should_prune(aucs, reference_curves) == any(pruner.prune(study, trial) for pruner in pruners)
