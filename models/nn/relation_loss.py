"""Relation-guided attention, equations 16 to 20: an auxiliary loss that trains dot products to predict reply edges."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from claimwatch.models.nn.config import Relations
from claimwatch.models.nn.samgat import SAMGAT, compute_dot_products
from claimwatch.models.nn.tree_batch import TreeBatch


class NodePairs(NamedTuple):
    """Node indices, each of shape [2, pair_count]."""

    linked: Tensor
    siblings: Tensor
    unlinked: Tensor


def sample_pairs(batch: TreeBatch, relations: Relations) -> NodePairs:
    """Sample E, E^s and E⁻ within each tree, in linear time.

    The paper samples a fraction η of all sibling pairs, which is quadratic in a post's reply count. Here a fraction η
    of the replies sample one sibling each. Each reply edge counts once, since φ is symmetric.
    """
    replies, reply_parents = batch.reply_indices, batch.reply_parent_indices
    device = replies.device
    parents = torch.full((batch.node_count,), -1, device=device).index_put_((replies,), reply_parents)

    shuffled_replies = replies[torch.randperm(len(replies), device=device)]
    replies_by_parent = shuffled_replies[parents[shuffled_replies].argsort(stable=True)]
    siblings = torch.stack([replies_by_parent[:-1], replies_by_parent[1:]])
    is_sampled = torch.rand(siblings.shape[1], device=device) < relations.eta
    siblings = siblings[:, is_sampled & (parents[siblings[0]] == parents[siblings[1]])]

    max_unlinked_count = int(relations.p_n * len(replies))
    i = torch.randint(batch.node_count, (4 * max_unlinked_count,), device=device)
    trees = batch.tree_indices[i]
    j = batch.claim_indices[trees] + torch.randint_like(i, 2**40) % batch.sizes[trees]
    is_unlinked = (parents[i] != parents[j]) & (parents[i] != j) & (parents[j] != i)
    unlinked = torch.stack([i, j])[:, is_unlinked][:, :max_unlinked_count]
    return NodePairs(torch.stack([replies, reply_parents]), siblings, unlinked)


def compute_relation_loss(model: SAMGAT, projections: list[Tensor], pairs: NodePairs, relations: Relations) -> Tensor:
    """Return equation 20, weighted and summed over the layers. φ is the sigmoid of the heads' mean dot product.

    The paper prints the siblings' squared error under the leading minus sign, which would reward it. It is added here.
    """
    loss = projections[0].new_zeros(())
    i, j = torch.cat(pairs, 1)
    pair_counts = [group.shape[1] for group in pairs]
    for wh in projections:
        logits = compute_dot_products(wh.index_select(0, i), wh.index_select(0, j)) / model.architecture.heads
        linked, siblings, unlinked = torch.split(logits, pair_counts)
        linked = _select_top_fraction(linked, relations.r_c, largest=True)  # 17
        siblings = _select_top_fraction(siblings, relations.r_s, largest=True)  # 18
        unlinked = _select_top_fraction(unlinked, relations.r_n, largest=False)  # 19
        cross_entropy = functional.softplus(torch.cat([-linked, unlinked]))
        squared_error = (relations.y_s - siblings.sigmoid()).square()
        loss = loss + relations.edge_weight * cross_entropy.sum() / max(len(cross_entropy), 1)
        loss = loss + relations.sibling_weight * squared_error.sum() / max(len(squared_error), 1)
    return loss


def _select_top_fraction(logits: Tensor, fraction: float, *, largest: bool) -> Tensor:
    return logits.topk(math.ceil(fraction * len(logits)), largest=largest, sorted=False).values
