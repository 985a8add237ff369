"""NumPy array aliases and index arithmetic. Does not import torch."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

BoolArray = NDArray[np.bool_]
DoubleArray = NDArray[np.float64]
FloatArray = NDArray[np.float32]
IndexArray = NDArray[np.int64]
StringArray = NDArray[np.str_]
NamedArrays = dict[str, NDArray[Any]]


def concatenate_ranges(starts: IndexArray, sizes: IndexArray) -> IndexArray:
    """Return the concatenation of `range(starts[i], starts[i] + sizes[i])` over all i."""
    indices: IndexArray = np.arange(sizes.sum()) + np.repeat(starts - (np.cumsum(sizes) - sizes), sizes)
    return indices
