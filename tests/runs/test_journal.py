import optuna
import pytest
from optuna.distributions import FloatDistribution
from optuna.storages.journal import JournalFileBackend, JournalStorage

from raykt.runs.journal import Budget, Journal
from raykt.runs.records import TrialSpec, TrialState

SPEC = TrialSpec("dkt", {"model": "dkt", "lr": 0.1}, {"lr": FloatDistribution(0, 1)})


@pytest.fixture
def journal(tmp_path):
    return Journal.create(tmp_path / "journal.log", Budget(10))


def complete_trial(journal, number, value):
    journal.finish_trial(number, TrialState.COMPLETE, [value], curve=[{"auc": value}])


def get_numbers(trials):
    return [trial.number for trial in trials]


def test_journal_keeps_released_attribute_names(journal):
    fit = TrialSpec("dkt", {"model": "dkt"}, fold=3, finalist=0)
    journal.set_planned_fits([fit])
    number = journal.start_trial(fit, retry_of=7)
    journal.finish_trial(number, TrialState.FAILED, [], curve=[], stopped_early=True, cause="NaN", end_seconds=2.0)
    study = optuna.load_study(study_name="sweep", storage=JournalStorage(JournalFileBackend(str(journal.path))))
    expected_fit = {"family": "dkt", "config": {"model": "dkt"}, "fold": 3, "of": 0}
    expected_outcome = {"curve": [], "cut_short": True, "cause": "NaN", "at": 2.0}
    assert study.user_attrs["fits"] == [expected_fit]
    assert study.trials[0].user_attrs == expected_fit | {"retry_of": 7, "outcome": expected_outcome}
    assert journal.get_planned_fits() == [fit]


def test_reader_sees_later_writes(journal):
    reader = Journal(journal.path)
    number = journal.start_trial(SPEC)
    assert reader.get_trials()[0].value is None
    journal.record_epoch(number, 1, 0.7)
    assert (reader.get_trial(number).epoch_aucs, reader.get_running_trials()[0].value) == ((0.7,), 0.7)
    complete_trial(journal, number, 0.8)
    assert (reader.get_trial(number).value, reader.get_running_trials()) == (0.8, [])
    assert reader.get_trials() == Journal(journal.path).get_trials()


def test_finished_trials_are_decoded_once(journal):
    complete_trial(journal, journal.start_trial(SPEC), 0.7)
    [expected] = journal.get_trials()
    complete_trial(journal, journal.start_trial(SPEC), 0.6)
    assert journal.get_trials()[0] is journal.get_ranked_trials()[0] is journal.get_trial(0) is expected


def test_ranking_breaks_ties_by_number(journal):
    for _ in range(3):
        journal.start_trial(SPEC)
    for number, value in [(2, 0.7), (1, 0.8), (0, 0.7)]:
        complete_trial(journal, number, value)
        journal.get_ranked_trials()
    assert get_numbers(journal.get_ranked_trials()) == [1, 0, 2]


def test_ranking_reverses_minimized_objective(tmp_path):
    journal = Journal.create(tmp_path / "journal.log", Budget(10), ("wmd",))
    for value in (0.3, 0.1, 0.2):
        complete_trial(journal, journal.start_trial(SPEC), value)
    assert get_numbers(journal.get_ranked_trials()) == [1, 2, 0]
    assert get_numbers(journal.get_pareto_front()) == [1]


def test_retry_replaces_ranked_trial_once_complete(journal):
    complete_trial(journal, journal.start_trial(SPEC), 0.8)
    retry = journal.start_trial(journal.get_trial(0), retry_of=0)
    assert (get_numbers(journal.get_budgeted_trials()), get_numbers(journal.get_ranked_trials())) == ([1], [0])
    complete_trial(journal, retry, 0.7)
    assert get_numbers(journal.get_ranked_trials()) == get_numbers(Journal(journal.path).get_ranked_trials()) == [1]
    assert journal.get_trial(retry).distributions == SPEC.distributions
