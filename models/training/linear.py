"""Fitting linear heads: multinomial logistic regression, regularised towards an initial head, and distillation.

The fit stops before convergence, so the optimiser and its stopping rule determine the shipped bundles' weights.
"""

from collections.abc import Iterable, Iterator

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.sparse.linalg import LinearOperator, lsqr

from claimwatch.models.classifiers.logistic import Coefficients, LogisticObjective
from claimwatch.models.nn.arrays import BoolArray, DoubleArray, FloatArray, IndexArray, StringArray
from claimwatch.models.rumours.heads import LinearHead
from claimwatch.models.text.static_embeddings import NGRAM_BUCKET_COUNT, CsrMatrix, TextFeatures

_BIAS_DIVISOR = 10
"""The optimiser's variable is the bias times this, which keeps the bias gradient on the scale of the others."""
_DISTILLATION_PENALTY = 3.0
_DISTILLATION_ITERATIONS = 40


def create_zero_head(features: TextFeatures, class_count: int) -> LinearHead:
    shapes = (features.dense.shape[1], class_count), (NGRAM_BUCKET_COUNT, class_count), (class_count,)
    return LinearHead(*(np.zeros(shape, np.float32) for shape in shapes))


def _to_scipy(ngrams: CsrMatrix) -> csr_array:
    return csr_array(tuple(ngrams), shape=(len(ngrams.row_offsets) - 1, NGRAM_BUCKET_COUNT), copy=True)


def compute_ngram_scales(features: TextFeatures, events: StringArray | None) -> FloatArray:
    """Return a feature scale in [0, 1] per n-gram. A smaller scale is a stronger penalty, and 0 excludes the n-gram.

    With two or more `events`, the scale is the fraction of the n-gram's rows outside the event that has the most of
    them. Otherwise it is 1 for each n-gram that occurs in more than one row.
    """
    ngrams = _to_scipy(features.ngrams)
    ngrams.sum_duplicates()
    row_counts = np.bincount(ngrams.indices, minlength=NGRAM_BUCKET_COUNT)
    if events is None or len(set(events)) < 2:
        return (row_counts > 1).astype(np.float32)
    max_event_counts = np.zeros_like(row_counts)
    for event in set(events):
        event_counts = np.bincount(ngrams[events == event].indices, minlength=NGRAM_BUCKET_COUNT)
        max_event_counts = np.maximum(max_event_counts, event_counts)
    scales: FloatArray = ((row_counts - max_event_counts) / np.maximum(row_counts, 1)).astype(np.float32)
    return scales


def fit_linear_heads(
    features: TextFeatures, y: IndexArray, initial_head: LinearHead, scales: FloatArray, penalties: Iterable[float]
) -> Iterator[LinearHead]:
    """Yield a head for each L2 penalty on its distance from `initial_head`, each warm-started from the previous one.

    Rows are weighted so that the classes have equal total weight. `scales` is from `compute_ngram_scales`.
    """
    class_count = len(initial_head.bias)
    active_buckets = np.flatnonzero(scales)
    mean = features.dense.mean(0)
    dense = features.dense - mean
    ngrams = (_to_scipy(features.ngrams)[:, active_buckets] * scales[active_buckets]).tocsr()
    offsets, targets = initial_head(features), np.eye(class_count, dtype=np.float32)[y]
    row_weights = (len(y) / class_count / np.bincount(y)[y]).astype(np.float32)[:, None]
    objective = LogisticObjective(ngrams, dense, targets, row_weights, multinomial=True, offsets=offsets)
    boundaries = [dense.shape[1], dense.shape[1] + len(active_buckets)]

    def compute_loss_and_gradient(parameters: DoubleArray, penalty: float) -> tuple[float, DoubleArray]:
        weights = parameters.astype(np.float32).reshape(-1, class_count)
        dense_weights, ngram_weights, bias = np.split(weights, boundaries)
        coefficients = Coefficients(ngram_weights, dense_weights, bias[0] / _BIAS_DIVISOR)
        loss, (ngram_gradient, dense_gradient, bias_gradient) = objective.compute_loss_and_gradient(coefficients)
        gradient = np.vstack([dense_gradient, ngram_gradient, bias_gradient / _BIAS_DIVISOR])
        gradient[:-1] += penalty * weights[:-1]
        loss += penalty / 2 * np.square(parameters[:-class_count]).sum()
        return float(loss), gradient.ravel().astype(np.float64)

    solution, options = np.zeros((boundaries[1] + 1) * class_count), {"maxiter": 200, "ftol": 1e-5}
    for penalty in penalties:
        solution = minimize(compute_loss_and_gradient, solution, (penalty,), "L-BFGS-B", jac=True, options=options).x
        dense_weights, ngram_weights, bias = np.split(solution.astype(np.float32).reshape(-1, class_count), boundaries)
        all_ngram_weights = initial_head.grams.copy()
        all_ngram_weights[active_buckets] += ngram_weights * scales[active_buckets, None]
        uncentred_bias = initial_head.bias + bias[0] / _BIAS_DIVISOR - mean @ dense_weights
        yield LinearHead(initial_head.dense + dense_weights, all_ngram_weights, uncentred_bias)


def fit_student_head(features: TextFeatures, teacher_logits: FloatArray, is_claim: BoolArray) -> LinearHead:
    """Return the claim head that approximates `teacher_logits`, by ridge regression. Replies have a lower weight."""
    mean, row_weights = features.dense.mean(0), np.where(is_claim, 2, 1).astype(np.float32)[:, None]
    # Doubling the dense columns reduces their penalty. The last two are the bias, and an extra bias for replies.
    dense = np.hstack([features.dense - mean, np.ones_like(row_weights), ~is_claim[:, None]]) * (2 * row_weights)
    ngrams, width = (_to_scipy(features.ngrams) * row_weights).tocsr(), dense.shape[1]
    design_matrix = LinearOperator(
        (len(dense), width + NGRAM_BUCKET_COUNT),
        matvec=lambda w: dense @ w[:width].astype(np.float32) + ngrams @ w[width:].astype(np.float32),
        rmatvec=lambda r: np.concatenate([r.astype(np.float32) @ dense, r.astype(np.float32) @ ngrams]),
        dtype=np.float32,
    )
    targets = (teacher_logits - teacher_logits.mean(1, keepdims=True)) * row_weights
    # Each row of `targets` sums to 0, so the first class's solution follows from the others.
    solutions = [
        lsqr(design_matrix, target, _DISTILLATION_PENALTY**0.5, iter_lim=_DISTILLATION_ITERATIONS)[0]
        for target in targets.T[1:]
    ]
    weights = np.stack([-np.sum(solutions, axis=0), *solutions], 1).astype(np.float32)
    dense_weights, bias = weights[: width - 2], weights[width - 2]
    return LinearHead(2 * dense_weights, weights[width:], 2 * (bias - mean @ dense_weights))
