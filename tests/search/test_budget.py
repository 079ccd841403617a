import pytest

from raykt.runs.journal import Budget
from raykt.search.budget import parse_budget, parse_duration


@pytest.mark.parametrize(
    ("duration", "expected"), [("90s", 90), ("30m", 1800), ("1h30m", 5400), ("1.5h", 5400), (12, 12)]
)
def test_parse_duration_converts_to_seconds(duration, expected):
    assert parse_duration(duration) == expected


@pytest.mark.parametrize(
    ("time", "trials_per_model", "expected"),
    [(None, None, Budget(24)), ("1m", None, Budget(seconds=60)), (None, 2, Budget(6, trials_per_model=2))],
)
def test_parse_budget_derives_trial_count(time, trials_per_model, expected):
    assert parse_budget(None, time, trials_per_model, family_count=3) == expected
