"""SAMGAT against a loop-by-loop implementation of the paper's equations, and against recorded DGL outputs."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from claimwatch.models.nn import samgat
from claimwatch.models.nn.config import Relations
from claimwatch.models.nn.plain_gat import PlainGAT
from claimwatch.models.nn.relation_loss import compute_relation_loss, sample_pairs
from claimwatch.models.nn.tree_batch import TreeBatch
from tests.models.nn import dgl_fixture
from tests.models.samples import ARCHITECTURES, SMALL_ARCHITECTURE, TREES, create_network, sample_inputs

random_trees = st.lists(st.floats(0, 1, exclude_max=True), max_size=40).map(
    lambda draws: [-1, *(int(draw**3 * (index + 1)) for index, draw in enumerate(draws))]
)


def compute_logits(network, inputs, trees):
    return network(network.project(inputs), TreeBatch.from_parent_lists(trees)).logits


def apply_sigmoid(x):
    return 0.5 + np.tanh(x / 2) / 2


def apply_leaky_relu(x):
    return np.where(x > 0, x, 0.2 * x)


def apply_reference_layer(layer, h, neighbours, architecture):
    head_count, width = architecture.heads, architecture.width
    outputs = []
    for i in range(len(h)):
        total = np.zeros(width)
        for k in range(head_count):
            w_k, a = layer.project.weight.numpy()[k * width : (k + 1) * width], layer.a[k].numpy()
            e = {}
            for j in neighbours[i]:
                wh_i, wh_j = w_k @ h[i], w_k @ h[j]
                if architecture.dynamic:
                    e[j] = a @ apply_leaky_relu(wh_i + wh_j) * apply_sigmoid(wh_i @ wh_j)  # 9, 10, 11
                else:
                    e[j] = apply_leaky_relu(np.r_[a, layer.a_source[k].numpy()] @ np.r_[wh_i, wh_j])  # 8
            alpha = {j: math.exp(e[j]) / sum(math.exp(e[m]) for m in e) for j in e}  # 13
            top_neighbours = sorted(e, key=e.get, reverse=True)[: architecture.p_a or None]  # 14
            head = sum(alpha[j] * (w_k @ h[j]) for j in top_neighbours)
            if architecture.cardinality:
                head = head + layer.w[k].numpy() * sum(w_k @ h[j] for j in neighbours[i])  # 15
            total += head / head_count if layer.c is None else float(layer.c[k]) * head  # 5, 6
        outputs.append(np.maximum(total, 0))
    return outputs


def compute_reference_logits(network, inputs, parents):
    """Return the logits of one tree, and the number of posts that equation 27 dropped."""
    architecture, nodes = network.architecture, range(len(parents))
    neighbours = [[j for j in nodes if j == i or parents[j] == i or parents[i] == j] for i in nodes]
    h = list(inputs.numpy())
    for layer in network.layers:
        h = apply_reference_layer(layer, h, neighbours, architecture)
    h_c, dropped_count = h[0], 0
    if architecture.post_attention:
        w_g, u_g, bias = network.w_g.weight.numpy(), network.u_g.weight.numpy(), network.w_g.bias.numpy()
        gates = [apply_sigmoid(w_g @ h[i] + u_g @ h_c + bias) for i in nodes]  # 21
        h = [gates[i] * h_c + (1 - gates[i]) * h[i] for i in nodes]  # 22
    if architecture.event_attention:
        fc_weight, fc_bias = network.fc.weight.numpy()[0], float(network.fc.bias)
        b = [math.tanh(fc_weight @ np.r_[h_c, h[i]] + fc_bias) for i in nodes]  # 23, 24
        beta = [math.exp(b[i]) / sum(map(math.exp, b)) for i in nodes]  # 25
        s = sum(beta[i] * (beta[i] > architecture.q) * h[i] for i in nodes)  # 26, 27
        dropped_count = sum(weight <= architecture.q for weight in beta)
    else:
        s = sum(h) / len(h)  # 7
    return network.classifier.weight.numpy() @ s + network.classifier.bias.numpy(), dropped_count


@pytest.fixture
def step_cutoffs(monkeypatch):
    """Make the cut-offs of equations 14 and 27 step functions, as in the paper."""
    monkeypatch.setattr(samgat, "TIE_WIDTH", 1e-12)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_logits_match_the_reference_equations(name, step_cutoffs):
    for seed in range(6):
        network = create_network(ARCHITECTURES[name], seed)
        assert (network.layers[-1].c is None) == (name == "weighted_heads=False")
        inputs = [sample_inputs(len(tree)) for tree in TREES]
        expected = [compute_reference_logits(network, x, tree)[0] for x, tree in zip(inputs, TREES, strict=True)]
        np.testing.assert_allclose(compute_logits(network, torch.cat(inputs), TREES), expected, atol=1e-8)


def test_equation_27_drops_the_lowest_weighted_posts(step_cutoffs):
    network, inputs, total_dropped = create_network(SMALL_ARCHITECTURE), sample_inputs(8), 0
    network.fc.weight.mul_(10)
    for bias in range(-100, 100, 4):
        network.fc.bias.fill_(bias)
        expected, dropped_count = compute_reference_logits(network, inputs, TREES[2])
        np.testing.assert_allclose(compute_logits(network, inputs, [TREES[2]])[0], expected, atol=1e-8)
        total_dropped += dropped_count
    assert total_dropped


@pytest.mark.parametrize("name", dgl_fixture.CASES)
def test_logits_match_dgl(name, step_cutoffs):
    network, inputs, expected = dgl_fixture.load_case(name)
    np.testing.assert_allclose(compute_logits(network, inputs, dgl_fixture.FIXTURE_TREES), expected, atol=1e-6)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(random_trees, st.integers(0, 1000))
def test_logits_are_independent_of_node_order_and_other_trees_even_with_tied_inputs(tree, seed):
    network = create_network(SMALL_ARCHITECTURE, seed)
    inputs = sample_inputs(3)[torch.randint(3, (len(tree),))]
    order = np.r_[0, 1 + np.random.default_rng(seed).permutation(len(tree) - 1)]
    shuffled_tree = np.r_[-1, np.argsort(order)[np.array(tree)[order[1:]]]]
    batch_logits = compute_logits(network, torch.cat([sample_inputs(8), inputs[order]]), [TREES[2], shuffled_tree])
    np.testing.assert_allclose(batch_logits[1], compute_logits(network, inputs, [tree])[0], atol=1e-8)


def test_top_k_mask_is_split_evenly_between_tied_edges():
    batch = TreeBatch.from_parent_lists([[-1, 0, 0, 0, 0, 0]])
    is_claim_edge = batch.targets == 0
    scores = torch.zeros(len(batch.targets), 1)
    scores[is_claim_edge, 0] = torch.tensor([5.0, 1, 1, 1, 1, -3])
    assert samgat.compute_top_k_mask(scores, batch, 3)[is_claim_edge, 0].tolist() == [1, 0.5, 0.5, 0.5, 0.5, 0]


def test_logits_are_stable_from_300_to_30000_replies():
    """A fixed q would drop every post, and an unbounded cardinality sum would grow a hundredfold."""
    network = create_network(replace(SMALL_ARCHITECTURE, q=0.005))
    claim, reply = sample_inputs(2).split(1)
    smaller_logits, larger_logits = (
        compute_logits(network, torch.cat([claim, reply.expand(count, -1)]), [[-1] + [0] * count])
        for count in (300, 30_000)
    )
    np.testing.assert_allclose(larger_logits, smaller_logits, rtol=0.1, atol=0.1)
    assert (larger_logits - network.classifier.bias).abs().max() > 0.1


@pytest.mark.parametrize("drop_key", [0.6, 1.0])
def test_attention_sums_to_one_after_drop_key(drop_key):
    layer = create_network(replace(SMALL_ARCHITECTURE, drop_key=drop_key, p_a=0)).train().layers[0]
    batch = TreeBatch.from_parent_lists([[-1], [-1] + [0] * 2000])
    alpha = layer.compute_attention(torch.randn(len(batch.targets), 3), batch)
    np.testing.assert_allclose(samgat.sum_segments(alpha, batch.edge_offsets), 1, atol=1e-4)
    assert float((alpha[batch.targets == 1] == 0).float().mean()) == pytest.approx(drop_key % 1, abs=0.03)


def test_sampled_pairs_are_linked_siblings_and_unlinked():
    torch.manual_seed(0)
    batch = TreeBatch.from_parent_lists(TREES * 100)
    parents = dict(zip(batch.reply_indices.tolist(), batch.reply_parent_indices.tolist(), strict=True))
    linked, siblings, unlinked = (group.T.tolist() for group in sample_pairs(batch, Relations()))
    assert dict(linked) == parents
    assert siblings and all(i != j and parents[i] == parents[j] for i, j in siblings)
    assert 0.3 * len(linked) < len(unlinked) <= 0.5 * len(linked)
    for i, j in unlinked:
        assert batch.tree_indices[i] == batch.tree_indices[j]
        assert parents.get(i) not in (j, parents.get(j)) and parents.get(j) != i


def test_relation_loss_matches_equations_16_to_20():
    network, batch = create_network(SMALL_ARCHITECTURE), TreeBatch.from_parent_lists(TREES * 3)
    relations = Relations(r_c=0.5, r_s=0.7, eta=0.8)
    projections = network(network.project(sample_inputs(batch.node_count) / 3), batch).projections
    pairs, expected, head_count = sample_pairs(batch, relations), 0, SMALL_ARCHITECTURE.heads
    for wh in projections:
        phi = [[apply_sigmoid(float(wh[i] @ wh[j]) / head_count) for i, j in group.T] for group in pairs]  # 16
        linked = sorted(phi[0], reverse=True)[: math.ceil(0.5 * len(phi[0]))]  # 17
        siblings = sorted(phi[1], reverse=True)[: math.ceil(0.7 * len(phi[1]))]  # 18
        unlinked = sorted(phi[2])[: math.ceil(0.8 * len(phi[2]))]  # 19
        expected -= np.mean([math.log(p) for p in linked] + [math.log(1 - p) for p in unlinked])  # 20
        expected += 0.01 * np.mean([(0.4 - p) ** 2 for p in siblings])
    assert float(compute_relation_loss(network, projections, pairs, relations)) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("trees", [TREES, [[-1], [-1]]], ids=["trees", "no replies"])
@pytest.mark.parametrize("network_class", [samgat.SAMGAT, PlainGAT])
def test_every_weight_gets_a_finite_gradient(network_class, trees):
    network = create_network(SMALL_ARCHITECTURE, network_class=network_class).requires_grad_().train()
    batch = TreeBatch.from_parent_lists(trees)
    logits, projections = network(network.project(sample_inputs(batch.node_count)), batch)
    loss = logits.square().sum()
    if projections:
        loss += compute_relation_loss(network, projections, sample_pairs(batch, Relations()), Relations())
    loss.backward()
    assert all(weight.grad.isfinite().all() for weight in network.parameters())
    assert trees is not TREES or all(weight.grad.abs().sum() > 0 for weight in network.parameters())
