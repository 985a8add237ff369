import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from claimwatch.models.authors import network
from claimwatch.models.authors.classifier import compute_network_outputs, fit_network
from claimwatch.models.authors.config import (
    CONVOLUTIONS,
    DEFAULT_NETWORK,
    PAPER_NETWORK,
    REPAIRS,
    SUBGRAPH_TYPES,
    AuthorRecipe,
)
from claimwatch.models.authors.evaluation import find_unseen_authors, iter_fold_models, iter_paper_networks
from claimwatch.models.authors.features import compute_structure_features, count_author_terms
from claimwatch.models.authors.graph import CLAIM, REPLY, AuthorGraph, Interaction, build_edge_matrix

USER_ROWS = st.integers(0, 6)
LABELS = {f"u{n}": 1 + n % 2 for n in range(60)}
INTERACTIONS = [
    *(Interaction(f"u{n}", CLAIM, None, "breaking, unconfirmed" if n % 2 else "lovely lunch") for n in range(60)),
    *(Interaction(f"u{n}", REPLY, f"u{n * 7 % 60}", f"reply {n % 5}") for n in range(70)),
]


def make_graph(edges, target_mask, profile=None, labels=None):
    user_count = len(target_mask)
    sources, targets = np.array(edges, int).reshape(-1, 2).T
    return AuthorGraph(
        [f"u{n}" for n in range(user_count)],
        build_edge_matrix(sources, targets, np.ones(len(sources), np.float32), user_count),
        ("x",),
        np.zeros((user_count, 1), np.float32) if profile is None else profile,
        np.zeros(user_count, np.int8) if labels is None else labels,
        np.array(target_mask),
    )


def fit_first_fold(graph):
    return next(iter_fold_models(AuthorRecipe(), graph, 1, lambda _: None))


@settings(max_examples=60)
@given(st.sets(st.tuples(USER_ROWS, USER_ROWS), max_size=14), st.sets(USER_ROWS, min_size=1))
def test_subgraphs_match_the_papers_definitions(edges, target_users):
    graph = make_graph(sorted(edges), [n in target_users for n in range(7)])
    edges = {(source, target) for source, target in edges if source != target}
    direct_edges = {edge for edge in edges if {*edge} <= target_users}
    paths = (
        (first, second)
        for first, second in itertools.product(edges, edges)
        if first[1] == second[0] and first[0] != second[1]
    )
    expected_edges = {
        "complete": edges,
        "direct": direct_edges,
        "2hops": direct_edges.union(*(path for path in paths if {path[0][0], path[1][1]} <= target_users)),
        "1radius": {edge for edge in edges if {*edge} & target_users},
    }
    for subgraph_type, repair in itertools.product(SUBGRAPH_TYPES, REPAIRS):
        users, incoming = graph.extract_subgraph(subgraph_type, repair)
        expected = expected_edges[subgraph_type]
        added_edges = {edge[::-1] for edge in expected} if repair == "undirected" else {(n, n) for n in users}
        actual = {(users[source], users[target]) for target, source in zip(*incoming.nonzero(), strict=True)}
        assert actual == expected | added_edges
        assert target_users <= {*users}


def test_grid_has_every_configuration_of_the_paper():
    graph = make_graph([], [True, False])
    assert len(set(iter_paper_networks(graph, range(3, 11)))) == 4 * 2 * 2 * 2 * 8
    assert PAPER_NETWORK in set(iter_paper_networks(graph, [10]))


def test_features_are_independent_of_interaction_order():
    graphs = [AuthorGraph.from_interactions(order, LABELS) for order in (INTERACTIONS, INTERACTIONS[::-1])]
    np.testing.assert_array_equal(*map(compute_structure_features, graphs))
    rows = np.flatnonzero(graphs[0].target_mask)
    assert len(rows) == 60
    counts, reversed_counts = (count_author_terms(graph, rows, use_text=True, use_edges=True) for graph in graphs)
    assert (counts != reversed_counts).nnz == 0


def test_posts_of_test_authors_do_not_affect_training():
    graph = AuthorGraph.from_interactions(INTERACTIONS, LABELS)
    model = fit_first_fold(graph)
    assert model.settings.mcc == 1
    test_authors = [graph.ids[row] for row in find_unseen_authors(model, graph)]
    modified_interactions = [
        interaction._replace(text="quite other words") if interaction.author_id in test_authors else interaction
        for interaction in INTERACTIONS
    ]
    modified_interactions += [Interaction(author, REPLY, f"u{n}", "more") for author in test_authors for n in range(9)]
    modified_model = fit_first_fold(AuthorGraph.from_interactions(modified_interactions, LABELS))
    assert modified_model.settings.mcc < 1
    assert all(np.array_equal(value, modified_model.arrays[key]) for key, value in model.arrays.items())


@pytest.mark.parametrize("is_sampled", [False, True])
@pytest.mark.parametrize("convolution", CONVOLUTIONS)
def test_network_learns_from_the_sources_of_incoming_edges(convolution, is_sampled, monkeypatch):
    monkeypatch.setattr(network, "MAX_FULL_BATCH_SIZE", 0 if is_sampled else 10**6)
    monkeypatch.setattr(network, "_MAX_NODES_PER_BATCH", 1)
    users = np.arange(200)
    profile = np.where(users < 100, 0, 2 * (users % 2) - 1).astype(np.float32)[:, None]
    edges = [(100 + (n + 2 * step) % 100, n) for n in range(100) for step in range(3)]
    graph = make_graph(edges, users < 100, profile, np.where(users < 100, 1 + users % 2, 0).astype(np.int8))
    config = replace(
        DEFAULT_NETWORK, graph="1radius", repair="self-loops", features="profile", convolution=convolution, layers=3
    )
    arrays, _ = fit_network(config, graph, users[:80], 0, lambda _: None)
    assert arrays["weights.sampled"][0] == is_sampled
    _, logits = compute_network_outputs(config, arrays, graph)
    assert ((logits[80:100] > 0) == users[80:100] % 2).all()
