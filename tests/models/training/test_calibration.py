"""Blending and threshold selection, on simulated logits."""

import numpy as np
import pytest

from claimwatch.models.training.calibration import fit_blend, select_confidence_threshold


def test_blend_by_event_ignores_a_model_that_only_predicts_the_event_prior():
    rng = np.random.default_rng(0)
    events, evidence = rng.integers(4, size=8000), rng.normal(size=8000)
    event_prior = events - 1.5 + rng.normal(size=8000) / 2
    y = (rng.random(8000) < 1 / (1 + np.exp(-2 * evidence - events + 1.5))).astype(int)
    model_logits = [np.stack([0 * logits, logits], 1) for logits in (evidence, event_prior)]
    np.testing.assert_allclose(fit_blend(model_logits, y, events).factors, [2, 0], atol=0.15)
    assert fit_blend(model_logits, y).factors[1] > 0.6


def test_confidence_threshold_gives_90_percent_accuracy_on_decided_claims():
    rng = np.random.default_rng(0)
    p_rumour = rng.beta(0.4, 0.4, 20_000)
    is_rumour = rng.random(len(p_rumour)) < p_rumour
    is_decided = np.maximum(p_rumour, 1 - p_rumour) >= select_confidence_threshold(p_rumour, is_rumour)
    assert ((p_rumour > 0.5) == is_rumour)[is_decided].mean() == pytest.approx(0.9, abs=0.005)
