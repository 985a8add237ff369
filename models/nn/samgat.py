"""SAMGAT, structure-aware multilevel graph attention: equations 5 to 15 and 21 to 27 of the paper.

The auxiliary loss (16 to 20) is in `relation_loss`. Shapes: N nodes, E edges, T trees, K heads of width D.
The output is a continuous function of the input, so neither rounding error nor sibling order can flip a verdict.
Parameters and submodules have the paper's symbols as names, and those names are tensor keys in stored bundles.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from claimwatch.models.nn.config import Architecture
from claimwatch.models.nn.tree_batch import TreeBatch

NEGATIVE_SLOPE = 0.2
TIE_WIDTH = 0.01
"""Scores within this distance of a cut-off (equations 14 and 27) get a fractional weight, which keeps it continuous."""


def sum_segments(values: Tensor, offsets: Tensor) -> Tensor:
    """Sum the segments of `values` [rows, columns] that start at the rows `offsets`, giving [segments, columns]."""
    return functional.embedding_bag(torch.arange(len(values), device=values.device), values, offsets, mode="sum")


def compute_dot_products(left: Tensor, right: Tensor) -> Tensor:
    """Return dot products along the last axis. A matrix-vector product sums short rows much faster than `sum`."""
    products = left * right
    return products @ products.new_ones(products.shape[-1])


def compute_edge_softmax(scores: Tensor, batch: TreeBatch) -> Tensor:
    """Normalise `scores` [E, K] over each node's incoming edges (equation 13)."""
    max_scores = torch.segment_reduce(scores.detach(), "max", lengths=batch.degrees, unsafe=True)
    weights = (scores - max_scores.index_select(0, batch.targets)).exp()
    return weights / sum_segments(weights, batch.edge_offsets).index_select(0, batch.targets)


def compute_top_k_mask(scores: Tensor, batch: TreeBatch, k: int) -> Tensor:
    """Return a soft mask [E, K] of each node's `k` highest-scoring incoming edges (equation 14, with k = p_a).

    Scores within `TIE_WIDTH` of the k-th score get fractional weights, so edge order does not affect the result. Per
    node and head, the mask sums to min(k, in-degree).
    """
    padded_scores = functional.pad(scores, (0, 0, 0, 1), value=-torch.inf)
    mask = torch.ones_like(padded_scores)
    for edge_indices in batch.get_degree_buckets(k, scores.shape[1]):
        block = padded_scores.take(edge_indices)
        margin = (block - block.topk(k).values[..., -1:]) / TIE_WIDTH
        above_weight = margin.clamp(0, 1)
        tie_weight = (1 - margin.abs()).clamp_(min=0)
        remaining_share = (k - above_weight.sum(-1, keepdim=True)) / tie_weight.sum(-1, keepdim=True)
        mask.put_(edge_indices, above_weight.addcmul_(tie_weight, remaining_share))
    return mask[:-1]


class DynamicGAT(nn.Module):
    """One graph attention layer. `forward` takes `project(h)`, so that a caller can cache a post's projection."""

    def __init__(self, input_width: int, architecture: Architecture, *, is_last: bool) -> None:
        super().__init__()
        self.architecture = architecture
        head_count, width = architecture.heads, architecture.width
        self.project = nn.Linear(input_width, head_count * width, bias=False)
        self.a = nn.Parameter(nn.init.xavier_uniform_(torch.empty(head_count, width)))
        self.a_source = None if architecture.dynamic else nn.Parameter(nn.init.xavier_uniform_(self.a.detach().clone()))
        self.w = nn.Parameter(torch.full((head_count, width), 0.02)) if architecture.cardinality else None
        has_head_weights = is_last and architecture.weighted_heads
        self.c = nn.Parameter(torch.full((head_count,), 1 / head_count)) if has_head_weights else None

    def forward(self, wh: Tensor, batch: TreeBatch) -> Tensor:
        """Map [N, K * D] to [N, D]: h_i = ReLU(Σ_k c_k (Σ_j α̃_ij W h_j + w Σ_j W h_j)), equations 5, 6 and 15."""
        head_count, width = self.a.shape
        wh = wh.view(-1, head_count, width)
        c = wh.new_full((head_count,), 1 / head_count) if self.c is None else self.c
        # The sums over neighbours and over heads are fused, so that no tensor has a row of width D for each edge.
        weights = (self.compute_attention(self.compute_scores(wh, batch), batch) * c).flatten()
        indices, offsets = batch.get_head_indices(head_count), batch.edge_offsets * head_count
        h = functional.embedding_bag(indices, wh.flatten(0, 1), offsets, mode="sum", per_sample_weights=weights)
        if self.w is not None:
            # Above `max_cardinality` neighbours, the sum is replaced by `max_cardinality` times their mean.
            scale = (self.architecture.max_cardinality / batch.degrees.to(wh.dtype)).clamp(max=1)[:, None]
            weighted_wh = (wh * (self.w * c[:, None])).flatten(0, 1)
            h = h.addcmul(functional.embedding_bag(indices, weighted_wh, offsets, mode="sum"), scale)
        return h.relu()

    def compute_scores(self, wh: Tensor, batch: TreeBatch) -> Tensor:
        """Map [N, K, D] to [E, K]: e_ij = aᵀ LeakyReLU(W h_i + W h_j) · σ((W h_i)ᵀ W h_j), equations 9 to 11.

        Without `architecture.dynamic`, e_ij is the original GAT score, equation 8.
        """
        if self.a_source is not None:
            target_scores, source_scores = compute_dot_products(wh, self.a), compute_dot_products(wh, self.a_source)
            return functional.leaky_relu(target_scores[batch.targets] + source_scores[batch.sources], NEGATIVE_SLOPE)
        # e_ij equals e_ji, so each node needs two scores: with itself, and with its parent.
        self_loop_scores, parent_scores = (
            compute_dot_products(functional.leaky_relu(wh + wh_j, NEGATIVE_SLOPE, inplace=True), self.a)
            * compute_dot_products(wh, wh_j).sigmoid()
            for wh_j in (wh, wh.index_select(0, batch.parent_indices))
        )
        return torch.cat([self_loop_scores, parent_scores]).index_select(0, batch.score_indices)

    def compute_attention(self, scores: Tensor, batch: TreeBatch) -> Tensor:
        """Return α̃ [E, K], equations 12 to 14. If DropKey samples all of a node's keys, none is dropped."""
        if self.training and self.architecture.drop_key:
            is_kept = torch.rand_like(scores) >= self.architecture.drop_key
            has_kept_key = sum_segments(is_kept.float(), batch.edge_offsets).index_select(0, batch.targets) > 0
            scores = scores.masked_fill(has_kept_key & ~is_kept, -1e9)
        alpha, p_a = compute_edge_softmax(scores, batch), self.architecture.p_a
        return alpha * compute_top_k_mask(scores.detach(), batch, p_a) if p_a else alpha


class NetworkOutput(NamedTuple):
    logits: Tensor
    """[T, class_count]"""
    projections: list[Tensor]
    """Each layer's W h [N, K * D], for the auxiliary loss."""


class SAMGAT(nn.Module):
    """A tree classifier. `forward` takes `project(x)`, the only step that reads a post's input vector."""

    def __init__(self, input_width: int, class_count: int, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        width, layer_count = architecture.width, architecture.layers
        self.layers = nn.ModuleList(
            DynamicGAT(width if index else input_width, architecture, is_last=index == layer_count - 1)
            for index in range(layer_count)
        )
        self.w_g = nn.Linear(width, width) if architecture.post_attention else None
        self.u_g = nn.Linear(width, width, bias=False) if architecture.post_attention else None
        self.fc = nn.Linear(2 * width, 1) if architecture.event_attention else None
        self.classifier = nn.Linear(width, class_count)

    @property
    def attention_layers(self) -> list[DynamicGAT]:
        return [layer for layer in self.layers if isinstance(layer, DynamicGAT)]

    def project(self, x: Tensor) -> Tensor:
        """Map [N, input_width] to [N, K * D]."""
        projection: Tensor = self.attention_layers[0].project(x)
        return projection

    def forward(self, projection: Tensor, batch: TreeBatch) -> NetworkOutput:
        first_layer, *later_layers = self.attention_layers
        projections = [projection]
        h = first_layer(projection, batch)
        for layer in later_layers:
            projections.append(layer.project(h))
            h = layer(projections[-1], batch)
        return NetworkOutput(self.classifier(self.pool_nodes(h, batch)), projections)

    def pool_nodes(self, h: Tensor, batch: TreeBatch) -> Tensor:
        """Map [N, D] to [T, D]: ŝ of equations 21 to 27, or without event-level attention the mean of equation 7."""
        claim_indices, tree_indices = batch.claim_indices, batch.tree_indices
        h_c = h.index_select(0, claim_indices).index_select(0, tree_indices)
        if self.w_g is not None and self.u_g is not None:
            h = h.lerp(h_c, (self.w_g(h) + self.u_g(h_c)).sigmoid())  # 21, 22
        sizes = batch.sizes[:, None].to(h.dtype)
        if self.fc is None:
            return sum_segments(h, claim_indices) / sizes
        weights = self.fc(torch.cat([h_c, h], 1)).tanh().exp()  # 23, 24
        beta = weights / sum_segments(weights, claim_indices).index_select(0, tree_indices)  # 25
        if self.architecture.q:
            # 27. A fixed q would drop every post of a large thread; half the mean weight drops under half of the total.
            q = (0.5 / sizes).clamp(max=self.architecture.q).index_select(0, tree_indices)
            beta = beta * ((beta.detach() / q - 1) / TIE_WIDTH).clamp(0, 1)
        return sum_segments(beta * h, claim_indices)  # 26
