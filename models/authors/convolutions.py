"""GraphSAGE and GCN layers on plain torch. No feature vector is allocated per edge.

Parameter names, shapes and initialisation equal those of DGL's `SAGEConv` and `GraphConv`. The names are tensor keys
in stored bundles.
"""

import warnings
from functools import cached_property
from typing import Any, Literal

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor, nn
from torch.nn import functional


class Adjacency:
    """The edges that one layer reads: the sparsity pattern of a [target_count, source_count] `matrix`.

    The targets are the first `target_count` sources. Each aggregation maps [source_count, width] to
    [target_count, width], and gives zeros to a target with no incoming edge.
    """

    def __init__(self, matrix: csr_array) -> None:
        self._matrix = matrix
        self.target_count: int = matrix.shape[0]
        self.source_indices = torch.from_numpy(matrix.indices)
        self.row_offsets = torch.from_numpy(matrix.indptr)

    @cached_property
    def transposed(self) -> "Adjacency":
        return Adjacency(self._matrix.T.tocsr())

    @cached_property
    def in_degrees(self) -> Tensor:
        """[target_count, 1], clamped to at least 1 for use as a divisor."""
        return self.row_offsets.diff().clamp(min=1).float()[:, None]

    @cached_property
    def out_degrees(self) -> Tensor:
        """[source_count, 1], clamped to at least 1 for use as a divisor."""
        return self.source_indices.bincount(minlength=self._matrix.shape[1]).clamp(min=1).float()[:, None]

    @cached_property
    def _sparse_tensor(self) -> Tensor:
        values = torch.from_numpy(np.ones(self._matrix.nnz, np.float32))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
            return torch.sparse_csr_tensor(
                self.row_offsets, self.source_indices, values, self._matrix.shape, check_invariants=False
            )

    def aggregate_sum(self, x: Tensor) -> Tensor:
        sums: Tensor = _NeighbourSum.apply(x, self)
        return sums

    def aggregate_max(self, x: Tensor) -> Tensor:
        maxima: Tensor = torch.sparse.mm(self._sparse_tensor, x, "amax")
        return maxima


class _NeighbourSum(torch.autograd.Function):
    """`adjacency @ x`, with the cached transpose in the backward pass. torch's own pass sorts the edges every time."""

    @staticmethod
    def forward(context: Any, x: Tensor, adjacency: Adjacency) -> Tensor:
        context.adjacency = adjacency
        return functional.embedding_bag(
            adjacency.source_indices, x.detach().contiguous(), adjacency.row_offsets[:-1], mode="sum"
        )

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return context.adjacency.transposed.aggregate_sum(gradients[0]), None


def _sum_and_project(adjacency: Adjacency, x: Tensor, weight: Tensor) -> Tensor:
    """Return `adjacency @ x @ weight`, aggregating at the smaller of the two widths."""
    input_width, output_width = weight.shape
    return adjacency.aggregate_sum(x @ weight) if input_width > output_width else adjacency.aggregate_sum(x) @ weight


class SageConvolution(nn.Module):
    """GraphSAGE (Hamilton et al., 2017): `fc_self(x_i) + fc_neigh(a_i)`.

    Over the sources j of target i, `a_i` is the mean of `x_j`, or with "pool" the maximum of `relu(fc_pool(x_j))`.
    """

    def __init__(self, input_width: int, output_width: int, aggregator: Literal["mean", "pool"]) -> None:
        super().__init__()
        self.fc_pool = nn.Linear(input_width, input_width) if aggregator == "pool" else None
        self.fc_neigh = nn.Linear(input_width, output_width, bias=False)
        self.fc_self = nn.Linear(input_width, output_width)
        for layer in (self.fc_pool, self.fc_self, self.fc_neigh):  # The order determines a seed's initial weights.
            if layer is not None:
                nn.init.xavier_uniform_(layer.weight, nn.init.calculate_gain("relu"))

    def forward(self, adjacency: Adjacency, x: Tensor) -> Tensor:
        if self.fc_pool is None:
            neighbour_term = _sum_and_project(adjacency, x, self.fc_neigh.weight.T) / adjacency.in_degrees
        else:
            neighbour_term = self.fc_neigh(adjacency.aggregate_max(self.fc_pool(x).relu()))
        output: Tensor = self.fc_self(x[: adjacency.target_count]) + neighbour_term
        return output


class GraphConvolution(nn.Module):
    """GCN (Kipf and Welling, 2017): `bias + sum(x_j @ weight / c_ij)` over the sources j of target i.

    If `symmetric`, `c_ij` is `sqrt(in_degree_i * out_degree_j)`. Otherwise it is `in_degree_i`.
    """

    def __init__(self, input_width: int, output_width: int, *, symmetric: bool) -> None:
        super().__init__()
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(input_width, output_width)))
        self.bias = nn.Parameter(torch.zeros(output_width))
        self._symmetric = symmetric

    def forward(self, adjacency: Adjacency, x: Tensor) -> Tensor:
        if not self._symmetric:
            return _sum_and_project(adjacency, x, self.weight) / adjacency.in_degrees + self.bias
        sums = _sum_and_project(adjacency, x * adjacency.out_degrees.rsqrt(), self.weight)
        return sums * adjacency.in_degrees.rsqrt() + self.bias
