"""Caches the post features of recently scored threads, so that each version of a post is encoded once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from claimwatch.pipeline.scoring.verdicts import ScoringJob
from claimwatch.schemas.messages import ClaimKey

MAX_CACHE_BYTES = 192 * 2**20
_OVERHEAD_BYTES_PER_POST = 130
_OVERHEAD_BYTES_PER_THREAD = 1000


class CachedFeatures(NamedTuple):
    """The features of a thread at `version`. An entry is cached only after its verdicts are stored and published."""

    model: str
    version: int
    ids: list[str]
    post_versions: list[int]
    features: NDArray[np.float32]


def create_feature_cache() -> LRUCache[ClaimKey, CachedFeatures]:
    """Scoring a thread replaces its whole entry, which discards the features of its deleted posts."""
    return LRUCache(MAX_CACHE_BYTES, lambda entry: min(MAX_CACHE_BYTES, _estimate_bytes(entry)))


def _estimate_bytes(entry: CachedFeatures) -> int:
    return entry.features.nbytes + _OVERHEAD_BYTES_PER_POST * len(entry.ids) + _OVERHEAD_BYTES_PER_THREAD


class EncodingPlan:
    """Determines which posts of `job` are not in `cached` at their current version, and must be encoded."""

    def __init__(self, job: ScoringJob, cached: CachedFeatures | None) -> None:
        ids, post_versions = job.tree.ids, job.tree.post_versions
        cached_count = len(cached.ids) if cached else 0
        self._cached = cached
        self._row_indices: list[int] | None = None
        """Each post's row in the cached features followed by the new ones. None if they are already in order."""
        self.missing_indices: Sequence[int] = range(cached_count, len(ids))
        """The indices in `job.tree.ids` of the posts to encode."""
        if cached and (ids[:cached_count] != cached.ids or post_versions[:cached_count] != cached.post_versions):
            cached_rows = {key: row for row, key in enumerate(zip(cached.ids, cached.post_versions, strict=True))}
            self._row_indices = [cached_rows.get(key, -1) for key in zip(ids, post_versions, strict=True)]
            self.missing_indices = [index for index, row in enumerate(self._row_indices) if row < 0]
            for row, index in enumerate(self.missing_indices, cached_count):
                self._row_indices[index] = row

    def merge_features(self, new_features: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return a new array with the features of all posts, given those of the posts at `missing_indices`."""
        features = np.concatenate([self._cached.features, new_features]) if self._cached else new_features.copy()
        return features if self._row_indices is None else features[self._row_indices]
