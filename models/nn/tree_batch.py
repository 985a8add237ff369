"""A batch of reply trees as one disjoint graph: the input structure of SAMGAT."""

from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor

from claimwatch.models.nn.arrays import IndexArray

MAX_BATCH_FLOATS = {"cpu": 2**19, "cuda": 2**25}
"""Projection values per forward pass, by device type. A CPU is fastest with batches that fit in its cache."""


class TreeBatch:
    """Trees with reply edges in both directions and a self-loop on each node.

    Edges are sorted by target, so that a sum over each node's neighbours is one call of `embedding_bag`.

    Args:
        parents: One entry per node, tree after tree: the parent's index within the tree, or -1 for the claim, which is
            first in its tree.
        sizes: The node count of each tree.

    Attributes:
        sizes, claim_indices: [tree_count]. Each tree's node count, and the index of its claim.
        tree_indices: [node_count]. Each node's tree.
        parent_indices: [node_count]. Each node's parent; for a claim, the claim itself.
        degrees, edge_offsets: [node_count]. Each node's in-degree, and the index of its first incoming edge.
        reply_indices, reply_parent_indices: [reply_count]. The nodes that are replies, and their parents.
        sources, targets: [edge_count]. The nodes of each edge.
        score_indices: [edge_count]. For a self-loop, its node; for a reply edge, the reply plus `node_count`.
    """

    def __init__(self, parents: IndexArray, sizes: IndexArray, device: torch.device | str = "cpu") -> None:
        self.device = device
        self.node_count = len(parents)
        nodes = np.arange(self.node_count)
        claims = np.cumsum(sizes) - sizes
        trees = np.repeat(np.arange(len(sizes)), sizes)
        replies = np.flatnonzero(parents >= 0)
        reply_parents = parents[replies] + claims[trees[replies]]
        node_parents = nodes.copy()
        node_parents[replies] = reply_parents
        targets = np.concatenate([nodes, reply_parents, replies])
        edge_order = np.argsort(targets, kind="stable")
        reply_score_indices = replies + self.node_count

        self._sources = np.concatenate([nodes, replies, reply_parents])[edge_order]
        self._degrees = np.bincount(targets, minlength=self.node_count)
        self._edge_offsets = np.cumsum(self._degrees) - self._degrees
        self._head_indices: dict[int, Tensor] = {}
        self._degree_buckets: dict[tuple[int, int], list[Tensor]] = {}

        self.sizes, self.claim_indices = self._to_tensor(sizes), self._to_tensor(claims)
        self.tree_indices, self.parent_indices = self._to_tensor(trees), self._to_tensor(node_parents)
        self.degrees, self.edge_offsets = self._to_tensor(self._degrees), self._to_tensor(self._edge_offsets)
        self.reply_indices, self.reply_parent_indices = self._to_tensor(replies), self._to_tensor(reply_parents)
        self.sources, self.targets = self._to_tensor(self._sources), self._to_tensor(targets[edge_order])
        self.score_indices = self._to_tensor(
            np.concatenate([nodes, reply_score_indices, reply_score_indices])[edge_order]
        )

    @classmethod
    def from_parent_lists(cls, trees: Sequence[Sequence[int] | IndexArray], device: torch.device | str = "cpu") -> Self:
        parents = np.concatenate([np.asarray(tree, dtype=np.int64) for tree in trees])
        return cls(parents, np.array([len(tree) for tree in trees]), device)

    def get_head_indices(self, head_count: int) -> Tensor:
        """Return [edge_count * head_count]: each edge's source rows in a table with one row per node and head."""
        if head_count not in self._head_indices:
            rows = np.arange(self.node_count * head_count).reshape(-1, head_count).take(self._sources, 0)
            self._head_indices[head_count] = self._to_tensor(rows.ravel())
        return self._head_indices[head_count]

    def get_degree_buckets(self, degree_threshold: int, head_count: int) -> list[Tensor]:
        """Return the incoming edges of the nodes whose degree exceeds `degree_threshold`, as dense blocks.

        Each block is [nodes, head_count, max degree], with indices into a flat [edge_count + 1, head_count] table,
        whose last row is for padding. Nodes are bucketed by ceil(log2(degree)), so padding at most doubles a block.
        """
        key = degree_threshold, head_count
        if key not in self._degree_buckets:
            high_degree_nodes = np.flatnonzero(self._degrees > degree_threshold)
            exponents = np.ceil(np.log2(self._degrees[high_degree_nodes])).astype(np.int64)
            blocks = self._degree_buckets[key] = []
            for exponent in set(exponents.tolist()):
                nodes = high_degree_nodes[exponents == exponent, None, None]
                slots = np.arange(self._degrees[nodes].max())
                edges = np.where(slots < self._degrees[nodes], self._edge_offsets[nodes] + slots, len(self._sources))
                blocks.append(self._to_tensor(edges * head_count + np.arange(head_count)[:, None]))
        return self._degree_buckets[key]

    def _to_tensor(self, values: IndexArray) -> Tensor:
        return torch.from_numpy(values).to(self.device)


def iter_batch_slices(sizes: IndexArray, projection_width: int, device_type: str = "cpu") -> Iterator[slice]:
    """Yield consecutive slices of the trees of `sizes`, each with at most `MAX_BATCH_FLOATS` values or one tree."""
    max_node_count = MAX_BATCH_FLOATS.get(device_type, MAX_BATCH_FLOATS["cpu"]) // projection_width
    ends, start = np.cumsum(sizes), 0
    while start < len(sizes):
        stop = max(start + 1, int(np.searchsorted(ends, ends[start] - sizes[start] + max_node_count, side="right")))
        yield slice(start, stop)
        start = stop
