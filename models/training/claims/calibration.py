"""Calibrates a claim network's logits for a feed in which rumours are rare, and selects the label thresholds."""

import math

import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from claimwatch.models.nn.arrays import DoubleArray
from claimwatch.models.nn.claim_config import ClaimCalibration, ClaimRecipe
from claimwatch.models.training.claims.examples import ClaimExamples, compute_weights, select_ordinary_masks

_ORDINARY_WEIGHT = 0.9
"""The ordinary communities' share of the non-rumours' weight. The rest is for harder ones, such as debunks."""


def calibrate_claims(logits: DoubleArray, examples: ClaimExamples, recipe: ClaimRecipe) -> ClaimCalibration:
    """Fit on validation `examples` with equal class weights, then shift the odds to `recipe.rumour_rate`."""
    is_rumour = examples.is_rumour
    ordinary_masks = select_ordinary_masks(examples, recipe.ordinary)
    weights = compute_weights(examples, recipe.ordinary, _ORDINARY_WEIGHT)
    regression = LogisticRegression().fit(logits[:, None], is_rumour, sample_weight=weights)
    scale = float(regression.coef_[0, 0])
    bias = float(regression.intercept_[0]) + math.log(recipe.rumour_rate / (1 - recipe.rumour_rate))
    p_rumour = expit(scale * logits + bias)
    flagged_bounds = (np.quantile(p_rumour[mask], 1 - recipe.max_flagged) for mask in ordinary_masks)
    cleared_bound = np.quantile(p_rumour[is_rumour], recipe.max_cleared)
    # A `rumour` is more probable than not, and a `non-rumour` is less probable than an unread claim.
    return ClaimCalibration(
        scale, bias, float(max(0.5, *flagged_bounds)), float(min(recipe.rumour_rate, cleared_bound))
    )
