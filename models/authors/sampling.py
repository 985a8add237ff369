"""Uniform neighbour sampling, for mini-batch training on graphs that are too large for full-batch steps."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from claimwatch.models.nn.arrays import IndexArray

_UNSELECTED = -1


class NeighbourSampler:
    """Samples without replacement from `incoming`, a [target, source] matrix. Not thread-safe.

    `fanouts` gives each layer's maximum number of sources per target, from the output layer to the input layer.
    """

    def __init__(self, incoming: csr_array, fanouts: Sequence[int], seed: int) -> None:
        self._incoming, self._fanouts = incoming, fanouts
        self._rng = np.random.default_rng(seed)
        self._batch_indices = np.full(incoming.shape[0], _UNSELECTED)
        """By graph node, its index in the current batch. Reused, so that a batch does not cost O(node_count)."""

    def sample_blocks(self, output_nodes: IndexArray) -> tuple[IndexArray, list[csr_array]]:
        """Return the input nodes of the distinct `output_nodes`, and one [target, source] matrix per layer.

        The matrices start at the input layer. Their rows and columns both index a prefix of the input nodes.
        """
        nodes, blocks = output_nodes, []
        self._batch_indices[nodes] = np.arange(len(nodes))
        for fanout in self._fanouts:
            target_count = len(nodes)
            sources, row_offsets = self._sample_sources(nodes, fanout)
            nodes = self._append_new_nodes(nodes, sources)
            csr_parts = np.ones(len(sources), np.float32), self._batch_indices[sources], row_offsets
            blocks.append(csr_array(csr_parts, shape=(target_count, len(nodes))))
        self._batch_indices[nodes] = _UNSELECTED
        return nodes, blocks[::-1]

    def _sample_sources(self, targets: IndexArray, fanout: int) -> tuple[IndexArray, IndexArray]:
        """Return up to `fanout` distinct sources per target, concatenated, and the CSR offsets of each target's."""
        starts = self._incoming.indptr[targets]
        degrees = self._incoming.indptr[targets + 1] - starts
        edge_ranks = np.tile(np.arange(fanout), (len(targets), 1))
        edge_ranks[degrees > fanout] = self._sample_subsets(degrees[degrees > fanout], fanout)
        edge_indices = (starts[:, None] + edge_ranks)[edge_ranks < degrees[:, None]]
        return self._incoming.indices[edge_indices], np.append(0, np.minimum(degrees, fanout).cumsum())

    def _sample_subsets(self, populations: IndexArray, size: int) -> IndexArray:
        """[len(populations), size]: distinct integers below each population, by Floyd's algorithm."""
        subsets = np.empty((size, len(populations)), np.int64)
        for step in range(size):
            upper_bounds = populations - size + step
            candidates = (self._rng.random(len(populations)) * (upper_bounds + 1)).astype(np.int64)
            subsets[step] = np.where((subsets[:step] == candidates).any(0), upper_bounds, candidates)
        return subsets.T

    def _append_new_nodes(self, nodes: IndexArray, sources: IndexArray) -> IndexArray:
        """Extend `nodes` with the `sources` that it lacks, and assign their batch indices."""
        new_nodes = sources[self._batch_indices[sources] == _UNSELECTED]
        # Deduplicate without sorting: of a repeated node's occurrences, only the last assignment survives.
        occurrences = np.arange(len(new_nodes))
        self._batch_indices[new_nodes] = occurrences
        new_nodes = new_nodes[self._batch_indices[new_nodes] == occurrences]
        self._batch_indices[new_nodes] = len(nodes) + np.arange(len(new_nodes))
        return np.concatenate([nodes, new_nodes])
