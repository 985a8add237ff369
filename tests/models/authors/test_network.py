import itertools
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch
from msgspec.structs import replace
from scipy.sparse import csr_array

from claimwatch.models.artifacts.task_bundle_files import select_by_key_prefix
from claimwatch.models.authors.config import CONVOLUTIONS, DEFAULT_NETWORK
from claimwatch.models.authors.convolutions import Adjacency
from claimwatch.models.authors.network import AuthorNetwork
from claimwatch.models.authors.sampling import NeighbourSampler
from claimwatch.models.classifiers.early_stopping import load_weights

DGL_OUTPUTS = safetensors.numpy.load_file(Path(__file__).parent / "fixtures/dgl_outputs.safetensors")
"""Written by fixtures/record_dgl_outputs.py."""


@pytest.mark.parametrize("mode", ["full", "sampled"])
@pytest.mark.parametrize("convolution", CONVOLUTIONS)
def test_outputs_and_gradients_match_dgl(convolution, mode):
    incoming, inputs = csr_array(DGL_OUTPUTS["adjacency"]), torch.tensor(DGL_OUTPUTS["inputs"])
    node_counts = DGL_OUTPUTS["block_node_counts"] if mode == "sampled" else [len(inputs)] * 3
    adjacencies = [Adjacency(incoming[:targets, :sources]) for sources, targets in itertools.pairwise(node_counts)]
    network = AuthorNetwork(replace(DEFAULT_NETWORK, convolution=convolution), inputs.shape[1], mode == "sampled")
    load_weights(network, select_by_key_prefix(f"{convolution}.weights", DGL_OUTPUTS))

    vectors, logits = network(adjacencies, inputs)
    logits.sin().sum().backward()

    actual = {"vectors": vectors, "logits": logits}
    actual |= {f"gradients.{key}": parameter.grad for key, parameter in network.named_parameters()}
    expected = select_by_key_prefix(f"{convolution}.{mode}", DGL_OUTPUTS)
    assert actual.keys() == expected.keys()
    for key, value in actual.items():
        np.testing.assert_allclose(value.detach(), expected[key], rtol=1e-4, atol=1e-4, err_msg=key)


@pytest.mark.parametrize("aggregate", [Adjacency.aggregate_sum, Adjacency.aggregate_max])
def test_graph_without_edges_gives_zero_aggregates_and_gradients(aggregate):
    x = torch.ones(3, 2, requires_grad=True)
    output = aggregate(Adjacency(csr_array((3, 3), dtype=np.float32)), x)
    output.sum().backward()
    assert output.tolist() == x.grad.tolist() == [[0, 0]] * 3


def test_sampled_blocks_have_distinct_real_edges_up_to_the_fanout():
    rng = np.random.default_rng(0)
    incoming = rng.random((200, 200)) < np.linspace(0, 0.1, 200)[:, None]
    sampler, fanouts = NeighbourSampler(csr_array(incoming), [5, 3], seed=0), [3, 5]
    for _ in range(3):  # The sampler reuses a buffer between batches.
        output_nodes = np.append(0, 1 + rng.permutation(199)[:15])
        nodes, blocks = sampler.sample_blocks(output_nodes)
        assert nodes[:16].tolist() == output_nodes.tolist()
        assert len(set(nodes)) == len(nodes)
        assert [block.shape for block in blocks] == [(blocks[1].shape[1], len(nodes)), (16, blocks[0].shape[0])]
        for block, fanout in zip(blocks, fanouts, strict=True):
            edges, candidate_edges = block.toarray(), incoming[nodes[: block.shape[0]]]
            assert (edges <= candidate_edges[:, nodes[: block.shape[1]]]).all()
            assert (edges.sum(1) == np.minimum(candidate_edges.sum(1), fanout)).all()


def test_neighbours_are_sampled_uniformly():
    target_count, source_count = 4000, 8
    incoming = np.zeros((target_count + source_count,) * 2, bool)
    incoming[:target_count, target_count:] = True
    nodes, (block,) = NeighbourSampler(csr_array(incoming), [3], seed=0).sample_blocks(np.arange(target_count))
    frequencies = np.bincount(nodes[block.indices] - target_count) / target_count
    assert frequencies == pytest.approx([3 / source_count] * source_count, abs=0.03)
