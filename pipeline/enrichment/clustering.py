"""Incremental clustering of claims: each text joins the cluster with the highest mean TF-IDF cosine to it."""

import itertools
import re
from collections.abc import Sequence

import numpy as np
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS, TfidfVectorizer

from claimwatch.schemas.scripts import UNSPACED_SCRIPTS

MIN_SIMILARITY = 0.3
"""The minimum mean cosine to a cluster's members, selected on PHEME's stories."""
MIN_WORDS = 3
_FULL_WEIGHT_WORDS = 6
"""A text with fewer words is down-weighted. Otherwise one shared word would join two texts of three words."""
_STEM_LENGTH = 5
_MAX_CHARACTERS = 1000
_BATCH_SIZE = 200
_LINK_OR_MENTION = re.compile(r"https?://\S+|@[\w.@-]+")
# Group 1 gives overlapping character pairs of unspaced scripts, and group 2 the words of other scripts.
_TERM = re.compile(rf"(?=([{UNSPACED_SCRIPTS}]{{2}}))|((?:[^\W{UNSPACED_SCRIPTS}]|[\u0300-\u036f\u0900-\u0dff])+)")


def extract_stems(text: str) -> list[str]:
    """Return the distinct word prefixes of `text`, or none if there are fewer than `MIN_WORDS`."""
    normalized = _LINK_OR_MENTION.sub(" ", text[:_MAX_CHARACTERS].casefold())
    terms = (pair or word for pair, word in _TERM.findall(normalized))
    stems = {
        term[:_STEM_LENGTH] for term in terms if term not in ENGLISH_STOP_WORDS and (len(term) > 1 or term.isdigit())
    }
    return sorted(stems) if len(stems) >= MIN_WORDS else []


def cluster_texts(
    texts: Sequence[str], known_clusters: Sequence[int] = (), min_similarity: float = MIN_SIMILARITY
) -> list[int]:
    """Return each text's cluster, identified by the index of its first member.

    `known_clusters` fixes the clusters of the first `len(known_clusters)` texts.
    """
    known_count = len(known_clusters)
    clusters = np.arange(len(texts))
    clusters[:known_count] = known_clusters
    stems = [extract_stems(text) for text in texts]
    if not any(stems):
        return list(clusters.tolist())
    vectors = TfidfVectorizer(analyzer=iter, dtype=np.float32).fit_transform(stems)
    stem_counts = np.diff(vectors.indptr)
    vectors.data *= np.repeat(np.sqrt(np.minimum(1, stem_counts / _FULL_WEIGHT_WORDS)), stem_counts)
    transposed = vectors.T.tocsr()
    cluster_sizes = np.bincount(clusters[:known_count], minlength=len(texts))
    for batch_start in range(known_count, len(texts), _BATCH_SIZE):
        cosines = vectors[batch_start : batch_start + _BATCH_SIZE] @ transposed
        for row, (start, end) in enumerate(itertools.pairwise(cosines.indptr), batch_start):
            is_earlier = cosines.indices[start:end] < row
            if is_earlier.any():
                candidates = clusters[cosines.indices[start:end][is_earlier]]
                cosine_sums = np.bincount(candidates, cosines.data[start:end][is_earlier])
                mean_cosines = cosine_sums[candidates] / cluster_sizes[candidates]
                if mean_cosines.max() >= min_similarity:
                    clusters[row] = candidates[mean_cosines.argmax()]
            cluster_sizes[clusters[row]] += 1
    return list(clusters.tolist())
