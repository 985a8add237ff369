"""User features for the linear model and the network. None is derived from labels."""

from hashlib import blake2b

import numpy as np
from scipy.sparse import csr_array, hstack

from claimwatch.models.authors.config import InputType
from claimwatch.models.authors.graph import CLAIM, REPLY, AuthorGraph
from claimwatch.models.nn.arrays import BoolArray, FloatArray, IndexArray
from claimwatch.models.text.tfidf import BUCKET_COUNT, count_terms, hash_terms

_RANDOM_INPUT_WIDTH = 10
_TERM_BLOCKS = ("claims", "replies", "tags", "received_replies", "neighbour_ids", "neighbour_tags")
"""The first three need no edges. Stored bundles depend on the order."""
_PAGERANK_ITERATIONS = 10


def compute_profile_features(graph: AuthorGraph) -> FloatArray:
    """Return the profile on a signed log scale, as follower counts are heavy-tailed, and a missing-profile flag."""
    profile = np.nan_to_num(graph.profile)
    columns = [np.sign(profile) * np.log1p(np.abs(profile)), np.isnan(graph.profile).all(1, keepdims=True)]
    return np.hstack(columns).astype(np.float32)


def compute_structure_features(graph: AuthorGraph) -> FloatArray:
    """Return profile, degrees, reciprocity, strengths and PageRank, followed by their one-hop and two-hop means."""
    edges, neighbours, user_count = graph.edges, graph.neighbours, len(graph.ids)
    out_degrees, in_degrees = np.diff(edges.indptr), np.bincount(edges.indices, minlength=user_count)
    degrees, out_strengths = np.diff(neighbours.indptr), edges.sum(1)
    pagerank = np.ones(user_count, np.float32)
    for _ in range(_PAGERANK_ITERATIONS):
        pagerank = 0.15 + 0.85 * (edges.T @ (pagerank / np.where(out_strengths > 0, out_strengths, 1)))
    mutual_degrees = out_degrees + in_degrees - degrees
    counts = np.column_stack([out_degrees, in_degrees, degrees, mutual_degrees, out_strengths, edges.sum(0), pagerank])
    user_features = np.hstack([compute_profile_features(graph), np.log1p(counts).astype(np.float32)])
    inverse_degrees = (1 / np.maximum(degrees, 1)).astype(np.float32)[:, None]
    one_hop_means = neighbours @ user_features * inverse_degrees
    return np.hstack([user_features, one_hop_means, neighbours @ one_hop_means * inverse_degrees])


def compute_node_inputs(graph: AuthorGraph, input_type: InputType, rows: IndexArray) -> FloatArray:
    """Return the network's unscaled inputs. Random inputs are a hash of the user id, so they are reproducible."""
    if input_type == "random":
        digests = b"".join(blake2b(graph.ids[row].encode(), digest_size=_RANDOM_INPUT_WIDTH).digest() for row in rows)
        return np.frombuffer(digests, np.uint8).reshape(-1, _RANDOM_INPUT_WIDTH).astype(np.float32)
    if input_type == "profile":
        return np.nan_to_num(graph.profile[rows]) if graph.fields else np.zeros((len(rows), 1), np.float32)
    return compute_structure_features(graph)[rows]


def fit_scaling(inputs: FloatArray, input_type: InputType) -> FloatArray:
    """Return [2, column_count]: each column's centre and factor.

    Structure features are standardised. The paper's features are mapped to [-1, 1], the range of a text vector.
    """
    minima, maxima = inputs.min(0), inputs.max(0)
    if input_type == "structure":
        centres, scales = inputs.mean(0), inputs.std(0)
    else:
        centres, scales = (minima + maxima) / 2, (maxima - minima) / 2
    return np.stack([centres, np.divide(1, scales, out=np.zeros_like(scales), where=maxima > minima)])


def count_author_terms(graph: AuthorGraph, rows: IndexArray, *, use_text: bool, use_edges: bool) -> csr_array:
    """Return term counts for the distinct `rows`, with `BUCKET_COUNT` columns for each of `_TERM_BLOCKS`."""
    blocks = dict.fromkeys(_TERM_BLOCKS, csr_array((len(rows), BUCKET_COUNT), dtype=np.float32))
    if use_text and graph.interactions is not None:
        authors, kinds, targets, texts = graph.interactions
        output_rows = np.full(len(graph.ids) + 1, -1)  # The extra element is indexed by NO_USER.
        output_rows[rows] = np.arange(len(rows))

        def sum_terms_by_user(users: IndexArray, interaction_mask: BoolArray) -> csr_array:
            indices = np.flatnonzero(interaction_mask & (output_rows[users] >= 0))
            coordinates = output_rows[users[indices]], np.arange(len(indices))
            membership = csr_array((np.ones(len(indices), np.float32), coordinates), shape=(len(rows), len(indices)))
            return membership @ count_terms(texts[indices].tolist())

        blocks["claims"] = sum_terms_by_user(authors, kinds == CLAIM)
        blocks["replies"] = sum_terms_by_user(authors, kinds == REPLY)
        if use_edges:
            blocks["received_replies"] = sum_terms_by_user(targets, (kinds == REPLY) & (targets != authors))
    if graph.tags is not None:
        blocks["tags"] = graph.tags[rows]
    if use_edges:
        adjacency = graph.neighbours[rows]
        neighbours = np.unique(adjacency.indices)
        blocks["neighbour_ids"] = adjacency[:, neighbours] @ hash_terms([graph.ids[user]] for user in neighbours)
        if graph.tags is not None:
            blocks["neighbour_tags"] = adjacency @ graph.tags
    return csr_array(hstack(list(blocks.values()), "csr"))
