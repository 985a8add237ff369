"""Truncation of reply trees, shared by training, evaluation, scoring and explanation. Does not import torch.

A tree is an array of parent indices, with -1 for the claim at index 0. A parent may come after its reply, and the
parents that posts state may form cycles. In a prefix, a post is attached to the claim if its parent is outside the
prefix, or if the post is in a cycle that lies entirely inside it. So each prefix is the tree that its posts alone form.
"""

import itertools
from bisect import bisect_left
from collections.abc import Sequence

import numpy as np

from claimwatch.models.nn.arrays import FloatArray, IndexArray, concatenate_ranges
from claimwatch.models.nn.prediction_types import ThreadPrefixes

_CLAIM_INDEX = 0


def build_thread_prefixes(vectors: FloatArray, parents: Sequence[int], sizes: Sequence[int]) -> list[ThreadPrefixes]:
    """Return one `ThreadPrefixes` for each run of the ascending `sizes` in which no post's parent changes."""
    stated_parents = np.array(parents, np.int64)
    forward_references = _find_forward_references(stated_parents)
    if not len(forward_references):
        return [ThreadPrefixes(vectors, stated_parents, sizes)]
    cycle_sizes = _compute_cycle_prefix_sizes(stated_parents)
    late_parents = np.unique(stated_parents[forward_references]).tolist()
    threads = []
    for _, run in itertools.groupby(sizes, lambda size: bisect_left(late_parents, size)):
        *_, size = run_sizes = list(run)
        prefix_parents = _attach_to_claim(stated_parents[:size], size, cycle_sizes[:size])
        threads.append(ThreadPrefixes(vectors[:size], prefix_parents, run_sizes))
    return threads


def truncate_parents(parents: Sequence[int] | IndexArray, size: int) -> IndexArray:
    """Return the tree that the first `size` posts form. `parents` may contain cycles."""
    stated_parents = _attach_to_claim(np.asarray(parents[:size], np.int64), size)
    return _attach_to_claim(stated_parents, size, _compute_cycle_prefix_sizes(stated_parents))


def truncate_thread(vectors: FloatArray, parents: Sequence[int] | IndexArray, size: int) -> ThreadPrefixes:
    """Return the first `size` posts as a single prefix. `parents` has at least `size` entries, and may have cycles."""
    return ThreadPrefixes(vectors[:size], truncate_parents(parents, size), [size])


def resolve_parent_indices(parents: Sequence[int]) -> list[int]:
    """Return the tree of the whole thread, in which each post in a cycle is attached to the claim."""
    resolved_parents: list[int] = truncate_parents(parents, len(parents)).tolist()
    return resolved_parents


def truncate_trees(parents: IndexArray, starts: IndexArray, sizes: IndexArray) -> tuple[IndexArray, IndexArray]:
    """Truncate many acyclic trees at once. Prefix i is the `sizes[i]` entries of `parents` from `starts[i]`.

    Returns the prefixes' indices into `parents`, and their parent indices within each tree, both concatenated.
    """
    node_indices = concatenate_ranges(starts, sizes)
    return node_indices, _attach_to_claim(parents[node_indices], np.repeat(sizes, sizes))


def select_posts(thread: ThreadPrefixes, post_indices: IndexArray) -> ThreadPrefixes:
    """Return the tree that the posts at `post_indices` form, as a single prefix. `post_indices` ascends from 0."""
    size, old_parents = len(post_indices), thread.parents[post_indices]
    new_parents = np.searchsorted(post_indices, old_parents)
    new_parents[post_indices[new_parents.clip(max=size - 1)] != old_parents] = size
    new_parents[_CLAIM_INDEX] = -1
    return ThreadPrefixes(thread.vectors[post_indices], _attach_to_claim(new_parents, size), [size])


def _attach_to_claim(parents: IndexArray, size: int | IndexArray, cycle_sizes: IndexArray | None = None) -> IndexArray:
    """Attach to the claim each post whose parent index is at least `size`, or whose cycle fits in `size` posts."""
    is_detached = parents >= size
    if cycle_sizes is not None:
        is_detached |= cycle_sizes <= size
    return np.where(is_detached, _CLAIM_INDEX, parents)


def _find_forward_references(parents: IndexArray) -> IndexArray:
    """Return the indices of the posts whose parent does not precede them."""
    return np.flatnonzero(parents >= np.arange(len(parents)))


def _compute_cycle_prefix_sizes(parents: IndexArray) -> IndexArray:
    """Return, for each post, the size of the smallest prefix that contains its whole cycle; the int64 maximum if none.

    Every cycle contains a forward reference, so the search starts only from those.
    """
    cycle_sizes = np.full(len(parents), np.iinfo(np.int64).max)
    starts = _find_forward_references(parents).tolist()
    parent_list = parents.tolist() if starts else []
    start_by_visited_index = {-1: -1}
    for start in starts:
        path, index = [], start
        while index not in start_by_visited_index:
            start_by_visited_index[index] = start
            path.append(index)
            index = parent_list[index]
        if path and start_by_visited_index[index] == start:
            cycle = path[path.index(index) :]
            cycle_sizes[cycle] = max(cycle) + 1
    return cycle_sizes
