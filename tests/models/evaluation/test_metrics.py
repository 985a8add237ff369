"""The metrics against scikit-learn and against worked examples."""

import numpy as np
import pytest
from sklearn.metrics import f1_score

from claimwatch.models.evaluation import metrics


def test_macro_f1_matches_scikit_learn_and_lies_inside_its_interval():
    rng = np.random.default_rng(0)
    true_labels = rng.choice(list("abc"), 400)
    predicted_labels = np.where(rng.random(400) < 0.6, true_labels, rng.choice(list("abd"), 400))
    samples = metrics.bootstrap_macro_f1(true_labels, [predicted_labels, predicted_labels], resample_count=200)
    estimate, low, high = metrics.summarize_samples(samples[:, 0])
    assert estimate == pytest.approx(f1_score(true_labels, predicted_labels, average="macro"))
    assert estimate - 0.08 < low < estimate < high < estimate + 0.08
    assert (samples[:, 0] == samples[:, 1]).all()


def test_calibration_error_and_accuracy_by_coverage_match_a_worked_example():
    p_rumour, is_rumour = np.array([0.05, 0.05, 0.62, 0.68, 1.0]), np.array([False, False, True, False, True])
    bins = metrics.compute_reliability_bins(p_rumour, is_rumour)
    assert metrics.compute_calibration_error(bins) == pytest.approx((2 * 0.05 + 2 * 0.15) / 5)
    assert metrics.compute_accuracy_by_coverage(p_rumour, is_rumour, [0.6, 0.8, 1]) == [1, 0.75, 0.8]
