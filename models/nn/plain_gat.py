"""The graph attention network of Veličković et al. (2018), with mean pooling: a baseline for SAMGAT.

Shapes: N nodes, K heads of width D.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from claimwatch.models.nn.config import Architecture
from claimwatch.models.nn.samgat import (
    NEGATIVE_SLOPE,
    NetworkOutput,
    compute_dot_products,
    compute_edge_softmax,
    sum_segments,
)
from claimwatch.models.nn.tree_batch import TreeBatch


class GATLayer(nn.Module):
    """Equivalent to DGL's `GATConv` with its default options, including parameter names and initialisation."""

    def __init__(self, input_width: int, width: int, head_count: int) -> None:
        super().__init__()
        self.fc = nn.Linear(input_width, head_count * width, bias=False)
        self.attn_l = nn.Parameter(torch.empty(1, head_count, width))
        self.attn_r = nn.Parameter(torch.empty(1, head_count, width))
        self.bias = nn.Parameter(torch.zeros(head_count * width))
        for weight in (self.fc.weight, self.attn_l, self.attn_r):
            nn.init.xavier_normal_(weight, gain=nn.init.calculate_gain("relu"))

    def forward(self, h: Tensor, batch: TreeBatch) -> Tensor:
        """Map [N, input_width] to [N, K, D]: Σ_j softmax_j(LeakyReLU(a_lᵀ W h_j + a_rᵀ W h_i)) W h_j + bias."""
        wh = self.fc(h).view(len(h), *self.attn_l.shape[1:])
        source_scores = compute_dot_products(wh, self.attn_l).index_select(0, batch.sources)
        target_scores = compute_dot_products(wh, self.attn_r).index_select(0, batch.targets)
        alpha = compute_edge_softmax(functional.leaky_relu(source_scores + target_scores, NEGATIVE_SLOPE), batch)
        messages = alpha[..., None] * wh.index_select(0, batch.sources)
        return (sum_segments(messages.flatten(1), batch.edge_offsets) + self.bias).view_as(wh)


class PlainGAT(nn.Module):
    """A tree classifier with the interface of `SAMGAT`. Of `architecture`, it uses `layers`, `heads` and `width`."""

    def __init__(self, input_width: int, class_count: int, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        input_widths = [input_width] + [architecture.width] * (architecture.layers - 1)
        self.layers = nn.ModuleList(GATLayer(width, architecture.width, architecture.heads) for width in input_widths)
        self.classifier = nn.Linear(architecture.width, class_count)

    def project(self, x: Tensor) -> Tensor:
        """Return `x` unchanged: each layer applies its own projection."""
        return x

    def forward(self, h: Tensor, batch: TreeBatch) -> NetworkOutput:
        for layer in self.layers:
            h = layer(h, batch).mean(1).relu()
        return NetworkOutput(self.classifier(sum_segments(h, batch.claim_indices) / batch.sizes[:, None]), [])
