import random

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from claimwatch.agents.threads.tree import Tree
from claimwatch.models.nn.prefixes import build_thread_prefixes
from claimwatch.schemas.messages import LARGE_THREAD_POSTS, Node, Revision

WINDOW = 10


def make_node(number, parent="0", seen_at=100, version=1, root_id=None, revisions=()):
    """Node 0 is the claim."""
    return Node(str(number), None if number == 0 else str(parent), root_id, seen_at, version, revisions)


@st.composite
def generate_threads(draw):
    """Each reply's anchor is an earlier node. Its parent and its timestamp are arbitrary."""
    size = draw(st.integers(1, 10))
    nodes = [make_node(0, seen_at=draw(st.integers(100, 120)))]
    for number in range(1, size):
        anchor_id, seen_at = str(draw(st.integers(0, number - 1))), draw(st.none() | st.integers(90, 160))
        parent = draw(st.none() | st.integers(0, size))
        version = max(nodes[int(anchor_id)].version, draw(st.integers(1, 3)))
        if parent is None:
            nodes.append(make_node(number, anchor_id, seen_at, version))
        else:
            nodes.append(make_node(number, parent, seen_at, version, anchor_id))
    return nodes


def build_reference_tree(nodes, as_of):
    """Return the parent id of each reply in the thread at `as_of`, by a direct implementation of the rules."""
    joined_nodes = {"0": nodes[0]}
    for node in nodes[1:]:
        if (node.seen_at or 0) <= as_of and (node.root_id or node.parent_id) in joined_nodes:
            joined_nodes[node.id] = node

    def is_in_cycle(node_id):
        ancestor_id = node_id
        for _ in joined_nodes:
            if ancestor_id not in joined_nodes or ancestor_id == "0":
                return False
            if (ancestor_id := joined_nodes[ancestor_id].parent_id) == node_id:
                return True
        return False

    return {
        node_id: node.parent_id if node.parent_id in joined_nodes and not is_in_cycle(node_id) else "0"
        for node_id, node in joined_nodes.items()
        if node_id != "0"
    }


def compute_rows(nodes, base=0):
    """Return the tree that the model receives for each `as_of`, and `changed_since`."""
    tree = Tree("0", nodes).compute_windows(WINDOW, base)
    parent_ids = [
        {tree.ids[index]: tree.ids[prefixes.parents[index]] for index in range(1, size)}
        for prefixes in build_thread_prefixes(np.zeros((len(nodes), 1), np.float32), tree.parents, tree.sizes)
        for size in prefixes.sizes
    ]
    return dict(zip(tree.as_of, parent_ids, strict=True)), tree.changed_since


@settings(max_examples=400)
@given(generate_threads(), st.randoms())
def test_each_row_matches_the_reference_tree_at_its_time(nodes, rng):
    rows, _ = compute_rows(rng.sample(nodes, len(nodes)))
    assert rows == {as_of: build_reference_tree(nodes, as_of) for as_of in rows}
    start = nodes[0].seen_at
    join_times = [
        time
        for time in range(start, 161)
        if time == start or build_reference_tree(nodes, time).keys() != build_reference_tree(nodes, time - 1).keys()
    ]
    assert list(rows) == list({time // WINDOW: time for time in join_times}.values())


@settings(max_examples=400)
@given(generate_threads(), st.integers(1, 2))
def test_rows_before_changed_since_equal_those_of_the_base_version(nodes, base):
    base_rows, _ = compute_rows([node for node in nodes if node.version <= base])
    rows, changed_since = compute_rows(nodes, base)
    expected = {as_of: tree for as_of, tree in base_rows.items() if as_of < changed_since}
    assert {as_of: tree for as_of, tree in rows.items() if as_of < changed_since} == expected
    assert max(rows) >= changed_since


def test_new_reply_changes_only_the_rows_from_its_window():
    nodes = [make_node(0), make_node(1, seen_at=115), make_node(2, seen_at=139), make_node(3, seen_at=121, version=2)]
    tree = Tree("0", nodes).compute_windows(WINDOW, 1)
    assert (tree.as_of, tree.sizes, tree.changed_since) == ([100, 115, 121, 139], [1, 2, 3, 4], 120)


def test_edit_adds_a_row_in_its_own_window_and_preserves_older_rows():
    nodes = [make_node(0), make_node(1, seen_at=115, revisions=(Revision(2, "edit", 147),))]
    tree = Tree("0", nodes).compute_windows(WINDOW, 1)
    assert (tree.as_of, tree.sizes, tree.changed_since) == ([100, 115, 147], [1, 2, 2], 140)


def test_late_reply_does_not_change_rows_from_before_the_claim_was_deleted():
    nodes = [make_node(0, revisions=(Revision(2, "delete", 155),)), make_node(1, seen_at=115, version=3)]
    assert Tree("0", nodes).compute_windows(WINDOW, 2).changed_since == 150


def test_large_thread_history_is_downsampled_and_includes_the_latest_row():
    rng = random.Random(0)
    nodes = [make_node(number, rng.randrange(number or 1), 100 + number * WINDOW) for number in range(20_000)]
    tree = Tree("0", nodes).compute_windows(WINDOW, 0)
    assert tree.sizes[:LARGE_THREAD_POSTS] == list(range(1, LARGE_THREAD_POSTS + 1))
    bucket_starts = [int(1.05**power) + 1 for power in range(300) if LARGE_THREAD_POSTS <= 1.05**power < 19_999]
    assert tree.sizes[LARGE_THREAD_POSTS:] == [*bucket_starts, 20_000]
