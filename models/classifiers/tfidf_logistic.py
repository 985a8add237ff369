"""Independent binary logistic regressions over TF-IDF terms and dense features, with out-of-fold model selection."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array
from sklearn.linear_model import LogisticRegression

from claimwatch.models.classifiers.dataset import ABSENT, PROMOTES, StatusCallback
from claimwatch.models.classifiers.logistic import Coefficients, LogisticObjective
from claimwatch.models.classifiers.splits import assign_stratified_folds
from claimwatch.models.nn.arrays import BoolArray, DoubleArray, FloatArray, IndexArray
from claimwatch.models.text.tfidf import BUCKET_COUNT, TfidfWeights

_MAX_ITERATIONS = 60
_FOLD_COUNT = 4
_MIN_STANDARD_DEVIATION = 1e-5


class TfidfInputs(NamedTuple):
    """Hashed term counts and dense features, with one row per example."""

    counts: csr_array
    dense: FloatArray

    def select_rows(self, rows: IndexArray) -> "TfidfInputs":
        return TfidfInputs(self.counts[rows], self.dense[rows])


class TfidfLogistic(NamedTuple):
    """A fitted model. The field names are tensor keys in stored bundles."""

    buckets: IndexArray
    idf: FloatArray
    terms: FloatArray
    dense: FloatArray
    bias: FloatArray

    def __call__(self, inputs: TfidfInputs) -> FloatArray:
        """Return logits of shape [row_count, output_count]."""
        tfidf = TfidfWeights(self.buckets, self.idf)(inputs.counts)
        logits: FloatArray = tfidf @ self.terms + inputs.dense @ self.dense + self.bias
        return logits


class FeatureScales(NamedTuple):
    """A scale per block of terms and per standardised dense column. Larger means a weaker L2 penalty; 0 excludes."""

    blocks: tuple[float, ...]
    dense: NDArray[Any]


def fit_tfidf_logistic(
    inputs: TfidfInputs, y: BoolArray, label_mask: BoolArray, candidates: Sequence[FeatureScales]
) -> list[TfidfLogistic]:
    """Return one model per entry of `candidates`, each warm-started from the previous one.

    An output is fitted on the rows where `label_mask` is set. Its positives are weighted by the square root of the
    class imbalance. Each term's scale is multiplied by the square root of its absolute naive Bayes log-count ratio.
    """
    tfidf_weights = TfidfWeights.from_counts(inputs.counts)
    tfidf = tfidf_weights(inputs.counts)
    positives, negatives = (y & label_mask).astype(np.float32), (~y & label_mask).astype(np.float32)
    positive_counts, negative_counts = ((tfidf > 0).T @ indicators + 1 for indicators in (positives, negatives))
    count_ratios = positive_counts / positive_counts.sum(0) / (negative_counts / negative_counts.sum(0))
    term_scales = np.abs(np.log(count_ratios)) ** 0.5
    sample_weights = positives * ((negatives.sum(0) + 1) / (positives.sum(0) + 1)) ** 0.5 + negatives
    means, deviations = inputs.dense.mean(0), inputs.dense.std(0)
    deviations[deviations < _MIN_STANDARD_DEVIATION] = np.inf
    objective = LogisticObjective(tfidf, (inputs.dense - means) / deviations, positives, sample_weights)
    block_indices = tfidf_weights.buckets // BUCKET_COUNT

    parameters = torch.zeros(tfidf.shape[1] + len(means) + 1, y.shape[1])
    models = []
    for scales in candidates:
        sparse_scales = (term_scales * np.array(scales.blocks)[block_indices, None]).astype(np.float32)
        dense_scales = scales.dense.astype(np.float32)[:, None]
        terms, dense, bias = _minimise_objective(objective, parameters, sparse_scales, dense_scales)
        dense = dense / deviations[:, None]
        models.append(TfidfLogistic(*tfidf_weights, terms, dense, bias - means @ dense))
    return models


def _minimise_objective(
    objective: LogisticObjective, parameters: torch.Tensor, sparse_scales: FloatArray, dense_scales: FloatArray
) -> Coefficients:
    """Optimise `parameters` in place, with a unit L2 penalty, and return them multiplied by their scales.

    The rows of `parameters` are the sparse coefficients, the dense ones, and the unpenalised bias.
    """
    sparse, dense, bias = np.split(parameters.numpy(), [len(sparse_scales), len(parameters) - 1])

    def get_coefficients() -> Coefficients:
        return Coefficients(sparse * sparse_scales, dense * dense_scales, bias[0])

    def compute_penalised_loss() -> float:
        loss, gradient = objective.compute_loss_and_gradient(get_coefficients())
        gradient_rows = gradient.sparse * sparse_scales + sparse, gradient.dense * dense_scales + dense, gradient.bias
        parameters.grad = torch.from_numpy(np.vstack(gradient_rows))
        return loss + parameters[:-1].square().sum().item() / 2

    optimiser = torch.optim.LBFGS([parameters], max_iter=_MAX_ITERATIONS, history_size=6, line_search_fn="strong_wolfe")
    optimiser.step(compute_penalised_loss)  # type: ignore[no-untyped-call]
    return get_coefficients()


def compute_out_of_fold_logits(
    inputs: TfidfInputs,
    y: BoolArray,
    label_mask: BoolArray,
    candidates: Sequence[FeatureScales],
    *,
    seed: int,
    report: StatusCallback,
    groups: Sequence[str] | None = None,
) -> FloatArray:
    """Return [candidate_count, row_count, output_count]: each row's logits from models fitted without its fold."""
    levels = np.where(y & label_mask, PROMOTES, ABSENT).astype(np.int8)
    folds = assign_stratified_folds(levels, _FOLD_COUNT, seed, groups)
    logits = np.zeros((len(candidates), *y.shape), np.float32)
    for fold in np.unique(folds):
        report(f"choosing settings: fold {fold + 1} of {_FOLD_COUNT}")
        train_rows, test_rows = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
        models = fit_tfidf_logistic(inputs.select_rows(train_rows), y[train_rows], label_mask[train_rows], candidates)
        test_inputs = inputs.select_rows(test_rows)
        logits[:, test_rows] = [model(test_inputs) for model in models]
    return logits


def compute_log_losses(logits: FloatArray, y: BoolArray, label_mask: BoolArray) -> DoubleArray:
    """Return each row's log loss after Platt scaling of each output, so that calibration does not affect selection."""
    losses = np.zeros(len(y))
    for column in range(y.shape[1]):
        row_mask = label_mask[:, column]
        targets = y[row_mask, column]
        if 0 < targets.sum() < row_mask.sum():
            raw_logits = logits[row_mask, column, None].astype(np.float64)
            calibrated = LogisticRegression().fit(raw_logits, targets).decision_function(raw_logits)
            losses[row_mask] += np.logaddexp(0, calibrated) - targets * calibrated
    return losses
