"""The training loop of a graph network, on threads and their prefixes."""

import copy
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from claimwatch.models.nn.arrays import FloatArray, IndexArray
from claimwatch.models.nn.config import Recipe
from claimwatch.models.nn.plain_gat import PlainGAT
from claimwatch.models.nn.relation_loss import compute_relation_loss, sample_pairs
from claimwatch.models.nn.samgat import SAMGAT, NetworkOutput
from claimwatch.models.nn.tree_batch import TreeBatch
from claimwatch.models.training.corpus import Corpus

type GraphNetwork = SAMGAT | PlainGAT

MAX_POSTS = 200
"""Training truncates each thread to this many posts."""
MIN_STEPS_PER_EPOCH = 30
"""A small corpus gets smaller batches, to reach this step count."""
_INFERENCE_BATCH_SIZE = 256


class GraphDataset(NamedTuple):
    corpus: Corpus
    inputs: FloatArray
    """One row per text of `corpus`."""
    offsets: FloatArray
    """[thread_count, class_count]: the claim head's logits, to which the network's logits are added."""
    y: IndexArray

    def run_network(
        self, network: GraphNetwork, thread_indices: IndexArray, sizes: IndexArray
    ) -> tuple[NetworkOutput, TreeBatch]:
        """Run `network` on the first `sizes[i]` posts of each thread `thread_indices[i]`, as one batch."""
        device = next(network.parameters()).device
        text_indices, parents = self.corpus.get_prefixes(thread_indices, sizes)
        batch = TreeBatch(parents, sizes, device)
        return network(network.project(torch.from_numpy(self.inputs[text_indices]).to(device)), batch), batch

    @torch.no_grad()
    def compute_logits(self, network: GraphNetwork, thread_indices: IndexArray, sizes: IndexArray) -> FloatArray:
        batches = np.array_split(np.arange(len(thread_indices)), len(thread_indices) // _INFERENCE_BATCH_SIZE + 1)
        logits = [self.run_network(network, thread_indices[rows], sizes[rows])[0].logits for rows in batches]
        return torch.cat(logits).cpu().numpy()


def get_full_sizes(corpus: Corpus) -> IndexArray:
    """Return each thread's post count, up to `MAX_POSTS`."""
    return np.asarray(np.minimum(corpus.sizes, MAX_POSTS))


def sample_prefix_sizes(corpus: Corpus, rng: np.random.Generator) -> IndexArray:
    """Return a log-uniform prefix size for each thread, since a thread is scored most often while it is small."""
    sizes: IndexArray = ((get_full_sizes(corpus) + 1) ** rng.random(len(corpus.sizes))).astype(np.int64)
    return sizes


def iter_epochs(
    initial_network: GraphNetwork, dataset: GraphDataset, thread_indices: IndexArray, recipe: Recipe, device: str
) -> Iterator[GraphNetwork]:
    """Train a copy of `initial_network` indefinitely. After each epoch, yield the moving average of its weights."""
    torch.manual_seed(recipe.seed)
    rng = np.random.default_rng(recipe.seed)
    network = copy.deepcopy(initial_network).requires_grad_().to(device).train()
    step_count = min(len(thread_indices), max(MIN_STEPS_PER_EPOCH, len(thread_indices) // recipe.batch))
    # The decay gives the average a time constant of one epoch.
    update_average = get_ema_multi_avg_fn(1 - 1 / step_count)  # type: ignore[no-untyped-call]
    average = AveragedModel(network, multi_avg_fn=update_average).eval()
    optimizer = torch.optim.Adam(
        network.parameters(), recipe.learning_rate, weight_decay=recipe.weight_decay, fused=True
    )
    offsets, y = torch.from_numpy(dataset.offsets).to(device), torch.from_numpy(dataset.y).to(device)
    while True:
        is_truncated = rng.random(len(y)) < recipe.prefixes
        sizes = np.where(is_truncated, sample_prefix_sizes(dataset.corpus, rng), get_full_sizes(dataset.corpus))
        for indices in np.array_split(rng.permutation(thread_indices), step_count):
            output, batch = dataset.run_network(network, indices, sizes[indices])
            loss = functional.cross_entropy(offsets[indices] + output.logits, y[indices])
            if recipe.relations and isinstance(network, SAMGAT):
                pairs = sample_pairs(batch, recipe.relations)
                loss = loss + compute_relation_loss(network, output.projections, pairs, recipe.relations)
            optimizer.zero_grad()
            loss.backward()  # type: ignore[no-untyped-call]
            optimizer.step()
            average.update_parameters(network)
        assert isinstance(average.module, SAMGAT | PlainGAT)
        yield average.module
