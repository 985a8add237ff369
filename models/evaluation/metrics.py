"""Classification and calibration metrics, with bootstrap confidence intervals."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from claimwatch.models.nn.arrays import BoolArray, DoubleArray

RESAMPLE_COUNT = 1000
BIN_COUNT = 10


def compute_f1_per_label(confusion: NDArray[Any]) -> DoubleArray:
    """Map [..., true label, predicted label] to [..., label]. NaN for a label that is neither true nor predicted."""
    totals = confusion.sum(-1) + confusion.sum(-2)
    return np.asarray(2 * np.diagonal(confusion, axis1=-2, axis2=-1) / np.where(totals, totals, np.nan))


def bootstrap_macro_f1(
    true_labels: NDArray[Any],
    predictions: Sequence[NDArray[Any]],
    groups: NDArray[Any] | None = None,
    resample_count: int = 0,
) -> DoubleArray:
    """Return [1 + resample_count, len(predictions)]: the macro-F1 on all rows, then on each bootstrap sample.

    Rows are resampled individually, or in whole `groups`. All `predictions` are scored on the same samples, so their
    differences are paired.
    """
    labels, codes = np.unique(np.stack([true_labels, *predictions]), return_inverse=True)
    label_count = len(labels)
    cell_indices = codes[0] * label_count + codes[1:]
    group_indices = np.arange(len(true_labels)) if groups is None else np.unique(groups, return_inverse=True)[1]
    rng, group_count, scores = np.random.default_rng(0), group_indices.max() + 1, []
    for sample_index in range(1 + resample_count):
        weights = None
        if sample_index:
            weights = np.bincount(rng.integers(group_count, size=group_count), minlength=group_count)[group_indices]
        confusions = np.stack([np.bincount(cells, weights, label_count**2) for cells in cell_indices])
        scores.append(np.nanmean(compute_f1_per_label(confusions.reshape(-1, label_count, label_count)), 1))
    return np.array(scores)


def summarize_samples(samples: DoubleArray) -> list[float]:
    """Return the estimate and the bounds of its 95% interval, from a column of `bootstrap_macro_f1`."""
    return [float(samples[0]), *np.quantile(samples[1:], [0.025, 0.975]).tolist()]


class ReliabilityBin(NamedTuple):
    lower_bound: float
    claim_count: int
    mean_p: float
    rumour_fraction: float


def compute_reliability_bins(p_rumour: DoubleArray, is_rumour: BoolArray) -> list[ReliabilityBin]:
    """Return the non-empty bins among `BIN_COUNT` equal-width bins of `p_rumour`."""
    bin_indices, bins = np.minimum((p_rumour * BIN_COUNT).astype(int), BIN_COUNT - 1), []
    for index in np.unique(bin_indices).tolist():
        mask = bin_indices == index
        mean_p, rumour_fraction = float(p_rumour[mask].mean()), float(is_rumour[mask].mean())
        bins.append(ReliabilityBin(index / BIN_COUNT, int(mask.sum()), mean_p, rumour_fraction))
    return bins


def compute_calibration_error(bins: Sequence[ReliabilityBin]) -> float:
    """Return the expected calibration error."""
    total_error = sum(row.claim_count * abs(row.mean_p - row.rumour_fraction) for row in bins)
    return total_error / sum(row.claim_count for row in bins)


def compute_accuracy_by_coverage(
    p_rumour: DoubleArray, is_rumour: BoolArray, coverages: Sequence[float]
) -> list[float]:
    """Return, for each of `coverages`, the accuracy on that fraction of the claims, the most confident first."""
    is_correct = ((p_rumour > 0.5) == is_rumour)[np.argsort(-np.abs(p_rumour - 0.5), kind="stable")]
    return [float(is_correct[: max(1, round(coverage * len(p_rumour)))].mean()) for coverage in coverages]
