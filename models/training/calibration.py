"""Calibrating held-out logits into probabilities, and selecting the thresholds for `undetermined`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from claimwatch.models.nn.arrays import BoolArray, DoubleArray, FloatArray, IndexArray, StringArray

TARGET_ACCURACY = 0.90
MIN_DECIDED_FRACTION = 0.55
MIN_CONFIDENCE = 0.6


class Blend(NamedTuple):
    """A fitted softmax(Σ factor · logits + bias) over several models."""

    factors: DoubleArray
    """[model_count], non-negative."""
    biases: DoubleArray
    """[event_count, class_count]"""
    log_p: DoubleArray
    """[row_count, class_count]: the log-probabilities of the rows that it was fitted on."""


def fit_blend(
    model_logits: Sequence[FloatArray | DoubleArray], y: IndexArray, events: StringArray | None = None
) -> Blend:
    """Fit a `Blend` of `model_logits`, each [row_count, class_count], by maximum likelihood.

    With `events`, each event has its own bias, so a model gains nothing by predicting an event's label distribution. A
    weak L2 penalty towards factors of 1 keeps them finite when a small corpus is perfectly separable.
    """
    logits = np.stack(model_logits).astype(np.float64)
    model_count, _, class_count = logits.shape
    targets = np.eye(class_count)[y]
    groups = np.zeros_like(y) if events is None else np.unique(events, return_inverse=True)[1]
    initial_parameters = np.concatenate([np.ones(model_count), np.zeros((groups.max() + 1) * class_count)])

    def build_blend(parameters: DoubleArray) -> Blend:
        factors, biases = parameters[:model_count], parameters[model_count:].reshape(-1, class_count)
        return Blend(factors, biases, log_softmax(np.tensordot(factors, logits, 1) + biases[groups], axis=1))

    def compute_loss_and_gradient(parameters: DoubleArray) -> tuple[float, DoubleArray]:
        log_p, displacement = build_blend(parameters).log_p, parameters - initial_parameters
        errors = np.exp(log_p) - targets
        group_errors = np.stack([np.bincount(groups, column) for column in errors.T], 1)
        gradient = np.concatenate([(logits * errors).sum((1, 2)), group_errors.ravel()])
        return np.square(displacement).sum() / 20 - (log_p * targets).sum(), gradient + displacement / 10

    bounds = [(0, None)] * model_count + [(None, None)] * (len(initial_parameters) - model_count)
    result = minimize(compute_loss_and_gradient, initial_parameters, jac=True, bounds=bounds, options={"ftol": 1e-7})
    return build_blend(result.x)


def compute_blend_loss(model_logits: Sequence[FloatArray], y: IndexArray, events: StringArray | None) -> float:
    """Return the mean cross-entropy of `fit_blend`."""
    return float(-fit_blend(model_logits, y, events).log_p[np.arange(len(y)), y].mean())


def calibrate_logits(model_logits: Sequence[FloatArray], y: IndexArray, events: StringArray | None) -> Blend:
    """Fit the models' relative weights within events, then one scale and bias for claims whose event is unknown."""
    factors = fit_blend(model_logits, y, events).factors
    overall_blend = fit_blend([np.tensordot(factors, np.stack(model_logits), 1)], y)
    return overall_blend._replace(factors=overall_blend.factors * factors)


def predict_labels(probabilities: DoubleArray, label_counts: Sequence[int], *, new_events: bool) -> IndexArray:
    """Return each row's label index. For `new_events`, whose prior is unknown, `label_counts` is divided out first."""
    return np.asarray((probabilities / label_counts if new_events else probabilities).argmax(1))


def select_confidence_threshold(p_rumour: DoubleArray, is_rumour: BoolArray) -> float:
    """Return the lowest threshold that keeps `TARGET_ACCURACY`, while deciding at least `MIN_DECIDED_FRACTION`."""
    row_count, confidence = len(p_rumour), np.maximum(p_rumour, 1 - p_rumour)
    order = np.argsort(-confidence)
    accuracy = np.cumsum(((p_rumour > 0.5) == is_rumour)[order]) / np.arange(1, row_count + 1)
    last_rank = np.flatnonzero(accuracy >= TARGET_ACCURACY).max(initial=int(MIN_DECIDED_FRACTION * row_count))
    if last_rank == row_count - 1:  # All rows can be decided, so there is no evidence against a lower threshold.
        return MIN_CONFIDENCE
    return float(np.clip(confidence[order[last_rank]], MIN_CONFIDENCE, 1))


def select_coverage_threshold(vocabulary_coverage: FloatArray) -> float:
    """Return half the median coverage of the training claims. The median is robust to claims in other languages."""
    return float(np.median(vocabulary_coverage) / 2)
