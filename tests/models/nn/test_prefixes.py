"""Each truncation function against one direct implementation of the rule, on seeded random trees."""

import subprocess
import sys

import numpy as np
import pytest

from claimwatch.models.nn.prefixes import (
    build_thread_prefixes,
    resolve_parent_indices,
    select_posts,
    truncate_parents,
    truncate_thread,
    truncate_trees,
)


def compute_expected_parents(parents, post_indices):
    """Return the tree of the posts at `post_indices`, by following each post's chain of parents."""
    new_indices = {old_index: new_index for new_index, old_index in enumerate(post_indices)}

    def is_in_cycle(start):
        index = start
        for _ in post_indices:
            if (index := parents[index]) == start or index not in new_indices:
                break
        return index == start

    return [-1, *(0 if is_in_cycle(index) else new_indices.get(parents[index], 0) for index in post_indices[1:])]


def create_vectors(post_count):
    """Return vectors whose only value is the post's index."""
    return np.arange(post_count, dtype=np.float32)[:, None]


@pytest.fixture(scope="module")
def parent_lists():
    """Parent lists in which none, some or all replies have an arbitrary parent, so with late parents and cycles."""
    rng = np.random.default_rng(0)
    return [
        [-1, *(int(rng.integers(size if rng.random() < fraction else index)) for index in range(1, size))]
        for fraction in (0, 0.2, 1)
        for size in rng.integers(1, 16, 100).tolist()
    ]


def test_a_cycle_is_broken_only_when_the_prefix_contains_all_of_it():
    parents = [-1, 2, 3, 1, 1]
    assert truncate_parents(parents, 2).tolist() == [-1, 0]
    assert truncate_parents(parents, 3).tolist() == [-1, 2, 0]
    assert resolve_parent_indices(parents) == [-1, 0, 0, 0, 1]


def test_single_prefixes_follow_the_rule(parent_lists):
    for parents in parent_lists:
        for size in range(1, len(parents) + 1):
            prefix = truncate_thread(create_vectors(len(parents)), parents, size)
            assert prefix.parents.tolist() == compute_expected_parents(parents, range(size))
            assert prefix.vectors.ravel().tolist() == list(range(size)) and prefix.sizes == [size]
        assert resolve_parent_indices(parents) == compute_expected_parents(parents, range(len(parents)))


def test_grouped_prefixes_follow_the_rule(parent_lists):
    rng = np.random.default_rng(1)
    for parents in parent_lists:
        sizes = np.unique(rng.integers(1, len(parents) + 1, len(parents))).tolist()
        threads = build_thread_prefixes(create_vectors(len(parents)), parents, sizes)
        actual = [thread.parents[:size].tolist() for thread in threads for size in thread.sizes]
        assert actual == [compute_expected_parents(parents, range(size)) for size in sizes]


def test_batched_prefixes_follow_the_rule(parent_lists):
    rng, trees = np.random.default_rng(2), list(map(resolve_parent_indices, parent_lists))
    tree_sizes = np.array(list(map(len, trees)))
    selection = rng.integers(len(trees), size=500)
    starts, sizes = (np.cumsum(tree_sizes) - tree_sizes)[selection], rng.integers(1, tree_sizes[selection] + 1)
    node_indices, parents = truncate_trees(np.concatenate(trees), starts, sizes)
    expected = [compute_expected_parents(trees[tree], range(size)) for tree, size in zip(selection, sizes, strict=True)]
    assert parents.tolist() == np.concatenate(expected).tolist()
    assert node_indices.tolist() == [start + i for start, size in zip(starts, sizes, strict=True) for i in range(size)]


def test_subsets_follow_the_rule(parent_lists):
    rng = np.random.default_rng(3)
    for parents in parent_lists:
        thread = truncate_thread(create_vectors(len(parents)), parents, len(parents))
        indices = np.flatnonzero(np.r_[True, rng.random(len(parents) - 1) < 0.6])
        subset = select_posts(thread, indices)
        assert subset.parents.tolist() == compute_expected_parents(thread.parents.tolist(), indices.tolist())
        assert subset.vectors.ravel().tolist() == indices.tolist() and subset.sizes == [len(indices)]


def test_importing_the_module_does_not_import_torch():
    code = "import sys, claimwatch.models.nn.prefixes; print('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "False\n"
