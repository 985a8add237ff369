"""Author vectors, for the methods in `AUTHOR_METHODS`."""

import numpy as np

from claimwatch.models.authors.classifier import compute_network_outputs, fit_network
from claimwatch.models.authors.config import PAPER_NETWORK
from claimwatch.models.authors.features import compute_structure_features
from claimwatch.models.authors.graph import UNLABELLED, AuthorGraph
from claimwatch.models.classifiers.dataset import StatusCallback
from claimwatch.models.nn.arrays import FloatArray, NamedArrays
from claimwatch.models.topics.config import Method


def fit_author_encoder(
    method: Method, graph: AuthorGraph, author_ids: list[str], seed: int, report: StatusCallback
) -> NamedArrays:
    """Train the paper's author network on the labels of `author_ids` only. The `joint` method uses no author label."""
    if method == "joint":
        return {}
    rows = np.unique(graph.get_rows(author_ids))
    return fit_network(PAPER_NETWORK, graph, rows[graph.labels[rows] != UNLABELLED], seed, report)[0]


def compute_author_vectors(
    method: Method, arrays: NamedArrays, graph: AuthorGraph, author_ids: list[str]
) -> FloatArray:
    """Return one row per entry of `author_ids`. `arrays` is the result of `fit_author_encoder`."""
    if method == "joint":
        return compute_structure_features(graph)[graph.get_rows(author_ids)]
    return compute_network_outputs(PAPER_NETWORK, arrays, graph)[0][graph.get_rows(author_ids)]
