"""The Matthews correlation coefficient (MCC), by which topic and author models are selected and evaluated."""

import numpy as np

from claimwatch.models.classifiers.dataset import Levels
from claimwatch.models.nn.arrays import DoubleArray

_CLASS_COUNT = 4


def compute_mcc(actual: Levels, predicted: Levels) -> DoubleArray:
    """Return the multi-class MCC of each column, or 0 where either argument's column is constant.

    Both arguments are [row_count, column_count], with values from 0 to 3. CANNOT_DETERMINE counts as a class.
    """
    column_count = actual.shape[1]
    cells = (np.arange(column_count) * _CLASS_COUNT + actual) * _CLASS_COUNT + predicted
    cell_counts = np.bincount(cells.ravel(), minlength=column_count * _CLASS_COUNT**2)
    confusion = cell_counts.reshape(-1, _CLASS_COUNT, _CLASS_COUNT).astype(np.float64)
    actual_counts, predicted_counts, total = confusion.sum(-1), confusion.sum(-2), confusion.sum((-1, -2))
    covariance = np.trace(confusion, axis1=-2, axis2=-1) * total - (actual_counts * predicted_counts).sum(-1)
    norm = np.sqrt((total**2 - (actual_counts**2).sum(-1)) * (total**2 - (predicted_counts**2).sum(-1)))
    scores: DoubleArray = np.divide(covariance, norm, out=np.zeros_like(norm), where=norm > 0)
    return scores
