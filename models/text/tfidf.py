"""TF-IDF over hashed words, word pairs and word prefixes. A bundle stores bucket indices, never words."""

import re
from collections.abc import Iterable, Sequence
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from sklearn.feature_extraction import FeatureHasher

from claimwatch.models.nn.arrays import FloatArray, IndexArray

MAX_CHARACTERS = 4000
BUCKET_COUNT = 2**22
_MAX_TERMS = 200_000
_PREFIX_LENGTHS = (4, 6)
_TOKEN = re.compile(r"(?:https?://\S+|@\w+)|(\w+|[?!$%])")


def count_terms(texts: Sequence[str]) -> csr_array:
    """Return term counts of shape [len(texts), BUCKET_COUNT]. A row depends only on its own text."""
    return hash_terms(map(_extract_terms, texts))


def hash_terms(rows: Iterable[Iterable[str]]) -> csr_array:
    """Return counts of shape [row_count, BUCKET_COUNT] for terms that are already extracted."""
    hasher = FeatureHasher(BUCKET_COUNT, input_type="string", dtype=np.float32, alternate_sign=False)
    return csr_array(hasher.transform(chain([[]], rows)))[1:]  # FeatureHasher rejects an input with no rows.


def _extract_terms(text: str) -> list[str]:
    words = [word for word in _TOKEN.findall(text[:MAX_CHARACTERS].lower()) if word]
    prefixes = [f"{word[:length]}-" for length in _PREFIX_LENGTHS for word in words if len(word) >= length]
    return [*words, *prefixes, *map(" ".join, pairwise(words))]


class TfidfWeights(NamedTuple):
    """The sorted buckets that occur in at least two training texts, and their inverse document frequencies."""

    buckets: IndexArray
    idf: FloatArray

    @classmethod
    def from_counts(cls, counts: csr_array) -> "TfidfWeights":
        buckets, document_counts = np.unique(counts.indices, return_counts=True)
        term_count = min(_MAX_TERMS, int((document_counts > 1).sum()))
        selected = np.sort(np.argsort(-document_counts, kind="stable")[:term_count])
        idf = 1 + np.log((1 + counts.shape[0]) / (1 + document_counts[selected]))
        return cls(buckets[selected].astype(np.int64), idf.astype(np.float32))

    def __call__(self, counts: csr_array) -> csr_array:
        """Return [row_count, len(buckets)]. Each block of `BUCKET_COUNT` columns of `counts` is L2-normalised alone."""
        columns = np.searchsorted(self.buckets, counts.indices)
        is_known = np.append(self.buckets, -1)[columns] == counts.indices
        rows, columns = np.repeat(np.arange(counts.shape[0]), np.diff(counts.indptr))[is_known], columns[is_known]
        values = (1 + np.log(counts.data[is_known])) * self.idf[columns]
        block_ids = rows * (counts.shape[1] // BUCKET_COUNT) + self.buckets[columns] // BUCKET_COUNT
        values /= np.sqrt(np.bincount(block_ids, values**2))[block_ids]
        return csr_array((values.astype(np.float32), (rows, columns)), shape=(counts.shape[0], len(self.buckets)))
