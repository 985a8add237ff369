"""The user graph: weighted edges, profiles, labels, and the paper's subgraphs."""

from array import array
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from claimwatch.models.authors.config import Repair, SubgraphType
from claimwatch.models.nn.arrays import BoolArray, DoubleArray, FloatArray, IndexArray
from claimwatch.schemas.errors import ClaimwatchError

UNLABELLED, NORMAL, SPREADER = range(3)
"""MediaEval's label numbers."""
CLAIM, REPLY, REPOST = range(3)
NO_USER = -1
ACTIVITY_FIELDS = ("claims", "replies", "reposts", "mean length", "share with links")
"""The profile fields of a graph that is built from posts. Stored in bundles."""


class Interaction(NamedTuple):
    """A claim, reply or repost."""

    author_id: str
    kind: int
    target_author_id: str | None
    """The author of the post that is replied to or reposted."""
    text: str


class InteractionColumns(NamedTuple):
    """Interactions as arrays. `authors` and `targets` are user rows of the graph, or NO_USER."""

    authors: IndexArray
    kinds: IndexArray
    targets: IndexArray
    texts: NDArray[np.object_]


@dataclass(frozen=True)
class AuthorGraph:
    ids: list[str]
    edges: csr_array
    """[source, target]: positive weights, with an empty diagonal."""
    fields: tuple[str, ...]
    profile: FloatArray
    """[user_count, len(fields)], NaN where unknown."""
    labels: NDArray[np.int8]
    target_mask: BoolArray
    """The users to classify, labelled or not: the paper's training and test sets."""
    tags: csr_array | None = None
    """[user_count, BUCKET_COUNT]: hashed categorical features."""
    interactions: InteractionColumns | None = None

    @classmethod
    def from_interactions(cls, interactions: Iterable[Interaction], labels: Mapping[str, int]) -> "AuthorGraph":
        """Build a graph that is independent of the order of `interactions`. `labels` is keyed by author id.

        Only authors of claims are in `target_mask`, because only they can have a label to evaluate a model with.
        """
        arrival_indices: dict[str, int] = {}
        columns, texts = array("q"), []
        for author_id, kind, target_id, text in interactions:
            author = arrival_indices.setdefault(author_id, len(arrival_indices))
            target = arrival_indices.setdefault(target_id, len(arrival_indices)) if target_id else NO_USER
            columns.extend((author, kind, target))
            texts.append(text)
        ids = sorted(arrival_indices)
        rows = np.full(len(ids) + 1, NO_USER)  # The extra element maps NO_USER to itself.
        rows[[arrival_indices[author_id] for author_id in ids]] = np.arange(len(ids))
        authors, kinds, targets = np.array(columns, np.int64).reshape(-1, 3).T
        label_array = np.array([labels.get(author_id, UNLABELLED) for author_id in ids], np.int8)
        target_mask = np.bincount(rows[authors[kinds == CLAIM]], minlength=len(ids)) > 0
        graph = cls(ids, csr_array((0, 0)), ACTIVITY_FIELDS, np.empty(0, np.float32), label_array, target_mask)
        return graph._replace_interactions(
            InteractionColumns(rows[authors], kinds, rows[targets], np.array(texts, object))
        )

    def _replace_interactions(self, interactions: InteractionColumns) -> "AuthorGraph":
        """Return a copy whose edges and profile are computed from `interactions`."""
        authors, kinds, targets, texts = interactions

        def sum_by_author(values: Iterable[float]) -> DoubleArray:
            return np.bincount(authors, np.fromiter(values, float), len(self.ids)).astype(np.float64)

        claims, replies, reposts = (sum_by_author(kinds == kind) for kind in (CLAIM, REPLY, REPOST))
        post_counts = np.maximum(claims + replies, 1)
        mean_lengths = sum_by_author(map(len, texts)) / post_counts
        link_rates = sum_by_author("://" in text for text in texts) / post_counts
        profile = np.column_stack([claims, replies, reposts, mean_lengths, link_rates]).astype(np.float32)
        has_target = targets != NO_USER
        weights = np.ones(has_target.sum(), np.float32)
        edges = build_edge_matrix(authors[has_target], targets[has_target], weights, len(self.ids))
        return replace(self, edges=edges, profile=profile, interactions=interactions)

    def mask_authors(self, rows: IndexArray) -> "AuthorGraph":
        """Return a training graph without the labels and posts of `rows`, or the edges and profile from those posts."""
        labels = self.labels.copy()
        labels[rows] = UNLABELLED
        graph = replace(self, labels=labels)
        if self.interactions is None:
            return graph
        is_retained = ~np.isin(self.interactions.authors, rows)
        return graph._replace_interactions(
            InteractionColumns._make(column[is_retained] for column in self.interactions)
        )

    def select_fields(self, fields: tuple[str, ...]) -> "AuthorGraph":
        """Return the graph with the profile `fields` that a model was trained on, in that order."""
        if missing_fields := [field for field in fields if field not in self.fields]:
            raise ClaimwatchError(
                f"The model reads profile fields that these users lack: {', '.join(missing_fields)}. "
                "Train a model on data with the same fields."
            )
        if fields == self.fields:
            return self
        return replace(self, fields=fields, profile=self.profile[:, [self.fields.index(field) for field in fields]])

    def get_rows(self, ids: Iterable[str]) -> IndexArray:
        return np.fromiter(map(self._rows_by_id.__getitem__, ids), np.int64)

    @cached_property
    def _rows_by_id(self) -> dict[str, int]:
        return {author_id: row for row, author_id in enumerate(self.ids)}

    @cached_property
    def neighbours(self) -> csr_array:
        """The undirected, unweighted adjacency matrix."""
        return _set_unit_weights(self.edges + self.edges.T)

    def extract_subgraph(self, subgraph_type: SubgraphType, repair: Repair) -> tuple[IndexArray, csr_array]:
        """Return one of the paper's subgraphs: its users' rows, and its [target, source] adjacency matrix."""
        if subgraph_type == "complete" and repair == "undirected":
            return np.arange(len(self.ids)), self.neighbours
        sources, targets = self.edges.nonzero()
        edge_mask = _select_edges(subgraph_type, sources, targets, self.target_mask)
        sources, targets = sources[edge_mask], targets[edge_mask]
        user_mask = self.target_mask | (subgraph_type == "complete")
        user_mask[sources] = user_mask[targets] = True
        users, subgraph_indices = np.flatnonzero(user_mask), (np.cumsum(user_mask) - 1).astype(np.int32)
        sources, targets = subgraph_indices[sources], subgraph_indices[targets]
        nodes = np.arange(len(users), dtype=np.int32)
        added_targets, added_sources = (sources, targets) if repair == "undirected" else (nodes, nodes)
        coordinates = np.concatenate([targets, added_targets]), np.concatenate([sources, added_sources])
        incoming = csr_array((np.ones(len(coordinates[0]), np.float32), coordinates), shape=(len(users), len(users)))
        return users, _set_unit_weights(incoming)


def build_edge_matrix(
    sources: NDArray[np.integer], targets: NDArray[np.integer], weights: FloatArray, user_count: int
) -> csr_array:
    """Return a [source, target] matrix. Repeated edges are summed; self-loops and non-positive weights are dropped."""
    is_valid = (sources != targets) & (weights > 0)
    coordinates = sources[is_valid].astype(np.int32), targets[is_valid].astype(np.int32)
    return csr_array((weights[is_valid], coordinates), shape=(user_count, user_count))


def _set_unit_weights(matrix: csr_array) -> csr_array:
    matrix.data[:] = 1
    return matrix


def _select_edges(
    subgraph_type: SubgraphType, sources: IndexArray, targets: IndexArray, user_mask: BoolArray
) -> BoolArray:
    """Return the mask of the edges that belong to the subgraph around the users in `user_mask`."""
    starts_inside, ends_inside = user_mask[sources], user_mask[targets]
    if subgraph_type == "complete":
        return np.ones_like(starts_inside)
    if subgraph_type == "direct":
        return starts_inside & ends_inside
    if subgraph_type == "1radius":
        return starts_inside | ends_inside

    def has_continuation(tails: IndexArray, heads: IndexArray, is_candidate: BoolArray) -> BoolArray:
        """For each edge tail -> head, whether a candidate edge leads from its head to a user other than its tail."""
        candidate_counts = np.bincount(tails[is_candidate], minlength=len(user_mask))
        last_heads = np.full(len(user_mask), NO_USER)
        last_heads[tails[is_candidate]] = heads[is_candidate]
        counts = candidate_counts[heads]
        return np.asarray((counts > 1) | ((counts == 1) & (last_heads[heads] != tails)))

    is_first_hop = starts_inside & has_continuation(sources, targets, ends_inside)
    is_second_hop = ends_inside & has_continuation(targets, sources, starts_inside)
    return (starts_inside & ends_inside) | is_first_hop | is_second_hop
