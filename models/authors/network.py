"""The author network. It trains full-batch on small graphs, and on sampled neighbours on large ones."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor, nn
from torch.nn import functional

from claimwatch.models.authors.config import AUTHOR_WIDTH, Network
from claimwatch.models.authors.convolutions import Adjacency, GraphConvolution, SageConvolution
from claimwatch.models.authors.sampling import NeighbourSampler
from claimwatch.models.classifiers.dataset import StatusCallback
from claimwatch.models.classifiers.early_stopping import export_weights, load_weights, train_with_early_stopping
from claimwatch.models.nn.arrays import BoolArray, FloatArray, IndexArray, NamedArrays

MAX_FULL_BATCH_SIZE = 1_000_000
"""Edges plus nodes. A larger graph is sampled."""
_HIDDEN_WIDTH = 32
_LEARNING_RATE = 0.01
_MAX_FULL_BATCH_EPOCHS = 200
_MAX_SAMPLED_EPOCHS = 30
_FANOUTS = (10, 10, 3)
"""From the output layer backwards. Further layers sample one neighbour."""
_MAX_NODES_PER_BATCH = 100_000
_MIN_BATCH_SIZE = 32
_MAX_TRAINING_BATCHES = 20
_MAX_VALIDATION_BATCHES = 8


class AuthorNetwork(nn.Module):
    """Graph convolutions to `AUTHOR_WIDTH` dimensions per node, then a linear layer to one logit."""

    def __init__(self, config: Network, input_width: int, is_sampled: bool) -> None:
        super().__init__()

        def create_convolution(input_width: int, output_width: int) -> nn.Module:
            if config.convolution == "graph-conv":
                # A sampled block lacks the sources' out-degrees, which symmetric normalisation needs.
                return GraphConvolution(input_width, output_width, symmetric=not is_sampled)
            return SageConvolution(input_width, output_width, "pool" if config.convolution == "sage-pool" else "mean")

        widths = [input_width, *[_HIDDEN_WIDTH] * (config.layers - 1), AUTHOR_WIDTH]
        self.convolutions = nn.ModuleList(itertools.starmap(create_convolution, itertools.pairwise(widths)))
        self.head = nn.Linear(AUTHOR_WIDTH, 1)

    def forward(self, adjacencies: Sequence[Adjacency], x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the vectors and logits of the last layer's targets. `adjacencies` has one entry per layer."""
        for index, (convolution, adjacency) in enumerate(zip(self.convolutions, adjacencies, strict=True)):
            x = convolution(adjacency, x.relu() if index else x)
        return x, self.head(x)[:, 0]


def train_network(
    config: Network,
    incoming: csr_array,
    inputs: FloatArray,
    y: BoolArray,
    split: tuple[IndexArray, IndexArray],
    seed: int,
    report: StatusCallback,
) -> NamedArrays:
    """Return the trained weights. `incoming` is [target, source]; `split` is the training and validation nodes.

    `y` is read only at the nodes of `split`.
    """
    torch.manual_seed(seed)
    is_sampled = incoming.nnz + len(inputs) > MAX_FULL_BATCH_SIZE
    x, targets = torch.from_numpy(inputs), torch.from_numpy(y).float()
    network = AuthorNetwork(config, inputs.shape[1], is_sampled)
    optimiser = torch.optim.Adam(network.parameters(), _LEARNING_RATE)
    training_nodes, validation_nodes = map(torch.from_numpy, split)
    positive_rate = targets[training_nodes].mean()
    positive_weight = (1 - positive_rate) / positive_rate if config.class_weights else None
    full_graph = [Adjacency(incoming)] * config.layers
    fanouts = [*_FANOUTS, *[1] * config.layers][: config.layers]
    sampler = NeighbourSampler(incoming, fanouts, seed)
    batch_size = max(_MIN_BATCH_SIZE, _MAX_NODES_PER_BATCH // math.prod(1 + fanout for fanout in fanouts))
    epoch_numbers = itertools.count(1)

    def draw_batches(nodes: Tensor, max_batch_count: int) -> Sequence[Tensor]:
        nodes = nodes[torch.randperm(len(nodes))]
        return torch.split(nodes[: batch_size * max_batch_count], batch_size) if is_sampled else [nodes]

    def compute_loss(nodes: Tensor) -> Tensor:
        if is_sampled:
            input_nodes, blocks = sampler.sample_blocks(nodes.numpy())
            _, logits = network(list(map(Adjacency, blocks)), x.index_select(0, torch.from_numpy(input_nodes)))
        else:
            logits = network(full_graph, x)[1][nodes]
        return functional.binary_cross_entropy_with_logits(logits, targets[nodes], pos_weight=positive_weight)

    def train_epoch() -> None:
        report(f"graph network: epoch {next(epoch_numbers)}")
        for nodes in draw_batches(training_nodes, _MAX_TRAINING_BATCHES):
            optimiser.zero_grad()
            torch.autograd.backward(compute_loss(nodes))
            optimiser.step()

    validation_batches = draw_batches(validation_nodes, _MAX_VALIDATION_BATCHES)

    def compute_validation_loss() -> Tensor:
        return torch.stack([compute_loss(nodes) * len(nodes) for nodes in validation_batches]).sum()

    max_epochs = _MAX_SAMPLED_EPOCHS if is_sampled else _MAX_FULL_BATCH_EPOCHS
    train_with_early_stopping(network, train_epoch, compute_validation_loss, max_epochs)
    return export_weights(network) | {"sampled": np.array([is_sampled])}


@torch.no_grad()
def run_network(
    config: Network, weights: NamedArrays, incoming: csr_array, inputs: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return each node's vector and logit, computed from all its neighbours. `weights` is from `train_network`."""
    network = AuthorNetwork(config, inputs.shape[1], bool(weights["sampled"][0]))
    load_weights(network, {key: value for key, value in weights.items() if key != "sampled"})
    vectors, logits = network([Adjacency(incoming)] * config.layers, torch.from_numpy(inputs))
    return vectors.numpy(), logits.numpy()
