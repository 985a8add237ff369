"""The input and output of `RumourModel.predict_prefixes`. Does not import torch."""

from collections.abc import Sequence
from typing import NamedTuple

from claimwatch.models.nn.arrays import BoolArray, DoubleArray, FloatArray, IndexArray


class ThreadPrefixes(NamedTuple):
    """One thread, and the prefixes of it to predict. Index 0 is the claim."""

    vectors: FloatArray
    """[post_count, vector_width]: each post's row from `RumourModel.encode_posts`."""
    parents: IndexArray
    """[post_count]: the index of each post's parent, which may come later; -1 for the claim."""
    sizes: Sequence[int]
    """Ascending prefix sizes. Each prefix must be a tree: it contains each of its posts' parents, and no cycle."""


class Predictions(NamedTuple):
    """One row per prefix, in the order of the threads and then of their `sizes`."""

    p_rumour: DoubleArray
    labels: list[str]
    stances: IndexArray | None
    """[row_count, 4]: reply counts in the order of `STANCES`, excluding deleted replies. None without a stance head."""
    is_readable: BoolArray
    """False if the model cannot read the claim, so that its `p_rumour` is no evidence."""
