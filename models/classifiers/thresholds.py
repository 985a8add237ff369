"""Conversion of probabilities to levels, with thresholds selected per category."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d
from scipy.special import expit

from claimwatch.models.classifiers.dataset import ABSENT, CANNOT_DETERMINE, DISCUSSES, PROMOTES, Levels
from claimwatch.models.classifiers.metrics import compute_mcc
from claimwatch.models.nn.arrays import FloatArray

_THRESHOLD_GRID = expit(np.linspace(-6, 6, 97)).astype(np.float32)
_CONFIDENCE_GRID = np.arange(0.3, 1, 0.025, dtype=np.float32)


def to_level_probabilities(p_mention: NDArray[Any], p_promotion: NDArray[Any]) -> FloatArray:
    """Return [text_count, category_count, 3]. `p_promotion` is conditional on a mention."""
    return np.stack([1 - p_mention, p_mention * (1 - p_promotion), p_mention * p_promotion], -1).astype(np.float32)


def predict_levels(probabilities: FloatArray, thresholds: FloatArray | None) -> Levels:
    """Return each category's level; without `thresholds`, the most probable one.

    `thresholds` is [2, category_count]: for a mention, and for promotion given a mention.
    """
    if thresholds is None:
        return np.asarray(probabilities.argmax(-1) + ABSENT, np.int8)
    p_mention = 1 - probabilities[..., 0]
    is_promoted = probabilities[..., 2] >= thresholds[1] * p_mention
    return np.asarray(np.where(p_mention < thresholds[0], ABSENT, np.where(is_promoted, PROMOTES, DISCUSSES)), np.int8)


def select_thresholds(probabilities: FloatArray, actual: Levels) -> FloatArray:
    """Return the thresholds with the best MCC, smoothed over the grid so that a rare category does not overfit."""
    thresholds = np.full((2, actual.shape[1]), 0.5, np.float32)
    tie_penalty = 1e-6 * np.abs(_THRESHOLD_GRID - 0.5)[:, None]
    for stage in range(2):
        scores = []
        for threshold in _THRESHOLD_GRID:
            thresholds[stage] = threshold
            scores.append(compute_mcc(actual, predict_levels(probabilities, thresholds)))
        smoothed_scores = gaussian_filter1d(np.array(scores), 3, axis=0, mode="nearest")
        thresholds[stage] = _THRESHOLD_GRID[(smoothed_scores - tie_penalty).argmax(0)]
    return thresholds


def apply_abstention(probabilities: FloatArray, levels: Levels, min_confidence: FloatArray | np.float32) -> Levels:
    """Return `levels`, with CANNOT_DETERMINE where the highest probability is below `min_confidence`."""
    return np.where(probabilities.max(-1) < min_confidence, CANNOT_DETERMINE, levels).astype(np.int8)


def select_min_confidence(probabilities: FloatArray, levels: Levels, actual: Levels) -> FloatArray:
    """Return each category's `min_confidence` with the best MCC. The lowest candidate never abstains, and wins ties."""
    scores = [compute_mcc(actual, apply_abstention(probabilities, levels, value)) for value in _CONFIDENCE_GRID]
    return np.asarray(_CONFIDENCE_GRID[np.argmax(scores, 0)])
