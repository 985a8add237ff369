"""The default topic classifier: per category, one regression for a mention and one for promotion given a mention."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from claimwatch.models.classifiers.dataset import ABSENT, DISCUSSES, PROMOTES, Levels, StatusCallback
from claimwatch.models.classifiers.tfidf_logistic import (
    FeatureScales,
    TfidfInputs,
    TfidfLogistic,
    compute_log_losses,
    compute_out_of_fold_logits,
    fit_tfidf_logistic,
)
from claimwatch.models.classifiers.thresholds import to_level_probabilities
from claimwatch.models.nn.arrays import BoolArray, FloatArray

_TERM_AND_VECTOR_SCALES = ((1.5, 0.5), (1.5, 1.0), (3.0, 1.0))
_AUTHOR_SCALES = (0.1, 0.5)
_MIN_GAIN_STANDARD_ERRORS = 2.0


def build_targets(levels: Levels) -> tuple[BoolArray, BoolArray]:
    """Return each regression's targets and label mask. Data without stances has only the mention regressions."""
    is_mentioned = levels > ABSENT
    if not (levels == DISCUSSES).any():
        return is_mentioned, np.ones_like(is_mentioned)
    return np.hstack([is_mentioned, levels == PROMOTES]), np.hstack([np.ones_like(is_mentioned), is_mentioned])


def compute_level_probabilities(logits: FloatArray, category_count: int) -> FloatArray:
    """Convert `logits`, in the column order of `build_targets`, to [text_count, category_count, 3]."""
    p_mention, p_promotion = np.split(expit(logits), [category_count], axis=1)
    return to_level_probabilities(p_mention, p_promotion if p_promotion.shape[1] else np.ones(1))


def fit_linear(
    inputs: TfidfInputs,
    levels: Levels,
    author_width: int,
    groups: Sequence[str] | None,
    seed: int,
    report: StatusCallback,
) -> tuple[TfidfLogistic, FloatArray]:
    """Return the model and its out-of-fold logits.

    The last `author_width` dense columns are author features. They get non-zero weights only if they lower the
    out-of-fold loss significantly; otherwise the model equals the text-only model.
    """
    y, label_mask = build_targets(levels)
    text_width = inputs.dense.shape[1] - author_width
    text_inputs = TfidfInputs(inputs.counts, np.ascontiguousarray(inputs.dense[:, :text_width]))
    text_candidates = [
        FeatureScales((term_scale,), np.full(text_width, vector_scale) / text_width**0.5)
        for term_scale, vector_scale in _TERM_AND_VECTOR_SCALES
    ]
    text_logits = compute_out_of_fold_logits(
        text_inputs, y, label_mask, text_candidates, seed=seed, report=report, groups=groups
    )
    text_losses = [compute_log_losses(logits, y, label_mask) for logits in text_logits]
    text_index = int(np.argmin(np.sum(text_losses, 1)))

    if author_width:
        block_scales, dense_scales = text_candidates[text_index]
        joint_candidates = [
            FeatureScales(block_scales, np.append(dense_scales, [scale / author_width**0.5] * author_width))
            for scale in _AUTHOR_SCALES
        ]
        joint_logits = compute_out_of_fold_logits(
            inputs, y, label_mask, joint_candidates, seed=seed, report=report, groups=groups
        )
        row_gains = text_losses[text_index] - [compute_log_losses(logits, y, label_mask) for logits in joint_logits]
        joint_index = int(row_gains.sum(1).argmax())
        gains = row_gains[joint_index]
        if groups:  # The rows of one author are not independent samples.
            gains = np.bincount(np.unique(groups, return_inverse=True)[1], gains)
        if gains.mean() > _MIN_GAIN_STANDARD_ERRORS * gains.std() / len(gains) ** 0.5:
            (model,) = fit_tfidf_logistic(inputs, y, label_mask, [joint_candidates[joint_index]])
            return model, joint_logits[joint_index]
    (model,) = fit_tfidf_logistic(text_inputs, y, label_mask, [text_candidates[text_index]])
    return model._replace(dense=np.pad(model.dense, ((0, author_width), (0, 0)))), text_logits[text_index]
