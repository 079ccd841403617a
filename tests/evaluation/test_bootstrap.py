import numpy as np
import pytest
from scipy.special import expit, ndtr

from raykt.evaluation import metrics
from raykt.evaluation.bootstrap import compare_models, get_calibration_bins
from raykt.evaluation.comparison import METRICS, describe_comparison

MIN_COVERAGE = 0.88  # of 100 intervals whose nominal coverage is 0.95


def simulate_predictions(seed, student_count):
    """Return labels, students and predictions. A student's answers share an ability that no model knows."""
    rng = np.random.default_rng(seed)
    student = np.repeat(np.arange(student_count), rng.integers(5, 40, student_count))
    ability, noise, other_noise = rng.normal(size=(3, student_count))[:, student]
    easiness = rng.normal(size=len(student))
    correct = (rng.logistic(size=len(student)) < ability + easiness).astype(np.int8)
    logits = {
        "model": ability + 0.7 * noise + easiness,
        "equivalent": ability + 0.7 * other_noise + easiness,
        "baseline": easiness,
    }
    return correct, student, {name: [expit(values)] for name, values in logits.items()}


def simulate_miscalibrated_predictions(seed, student_count, slope):
    """Return labels, students and predictions. With a `slope` of 1, "model" is calibrated."""
    rng = np.random.default_rng(seed)
    student = np.repeat(np.arange(student_count), 20)
    easiness = rng.normal(size=len(student))
    correct = rng.normal(size=len(student)) < 0.6 * rng.normal(size=student_count)[student] + easiness
    probits = {"model": slope * easiness, "calibrated": easiness}
    predictions = {name: [ndtr(values / np.hypot(1, 0.6))] for name, values in probits.items()}
    return correct.astype(np.int8), student, predictions


def compute_coverage(intervals, true_value):
    return np.mean([interval["low"] <= true_value <= interval["high"] for interval in intervals])


@pytest.mark.slow
def test_intervals_have_nominal_coverage():
    population = compare_models(*simulate_predictions(999, 30_000), "model", resample_count=2)["models"]
    samples = [
        compare_models(*simulate_predictions(seed, 150), "model", resample_count=200)["models"] for seed in range(100)
    ]
    for metric in METRICS:
        intervals = [sample["model"][metric] for sample in samples]
        assert MIN_COVERAGE <= compute_coverage(intervals, population["model"][metric]["value"]) < 1, metric
    differences = [sample["baseline"]["difference"]["auc"] for sample in samples]
    assert MIN_COVERAGE <= compute_coverage(differences, population["baseline"]["difference"]["auc"]["value"]) < 1
    assert np.mean([sample["equivalent"]["tied"] for sample in samples]) >= MIN_COVERAGE


def test_values_are_mean_scores_over_fits():
    correct, student, predictions = simulate_predictions(0, 50)
    fits = predictions["model"] + predictions["baseline"]
    actual = compare_models(correct, student, {"both": fits})["models"]["both"]
    for metric in metrics.METRICS:
        expected = np.mean([metrics.compute_scores(correct, probabilities)[metric] for probabilities in fits])
        assert actual[metric]["value"] == pytest.approx(expected)


def test_calibration_error_matches_known_value():
    actual = compare_models(np.array([1, 1, 0, 0]), np.arange(4), {"model": [np.array([0.95, 0.95, 0.95, 0.15])]})
    assert actual["models"]["model"]["calibration_error"]["value"] == pytest.approx((0.85 + 0.15) / 4)


def test_description_lists_tied_worse_and_better_models():
    correct, student, predictions = simulate_predictions(1, 1000)
    predictions = {"model": predictions["model"], "copy": predictions["model"], "baseline": predictions["baseline"]}
    assert describe_comparison(compare_models(correct, student, predictions)) == [
        "Its AUC does not differ significantly from that of copy.",
        "It is better than baseline.",
    ]
    assert describe_comparison(compare_models(correct, student, predictions, "baseline")) == [
        "On these students it is worse than model; copy."
    ]


def test_description_warns_of_few_students():
    actual = describe_comparison(compare_models(*simulate_predictions(0, 29)))
    assert actual[-1] == "With only 29 students, the intervals are too narrow."


@pytest.mark.slow
@pytest.mark.parametrize("slope", [1, 1.1, 1.3, 2])
def test_calibration_interval_covers_the_true_error(slope):
    correct, _, predictions = simulate_miscalibrated_predictions(999, 50_000, slope)
    probabilities = predictions["model"][0]
    residual_sums = np.bincount(get_calibration_bins(probabilities), correct - probabilities)
    true_error = 0 if slope == 1 else abs(residual_sums).sum() / len(probabilities)
    samples = [
        compare_models(*simulate_miscalibrated_predictions(seed, 100, slope), "calibrated", 200)["models"]["model"]
        for seed in range(100)
    ]
    errors = [sample["calibration_error"] for sample in samples]
    differences = [sample["difference"]["calibration_error"] for sample in samples]
    assert compute_coverage(errors, true_error) >= MIN_COVERAGE
    assert compute_coverage(differences, true_error) >= MIN_COVERAGE
    assert all(0 <= error["low"] < error["value"] < error["high"] < error["low"] + 0.12 for error in errors)
