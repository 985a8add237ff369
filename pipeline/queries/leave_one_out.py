"""Leave-one-out attribution: a reply's effect is the change in `p_rumour` when the thread is scored without it."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from claimwatch.models.nn.arrays import DoubleArray
from claimwatch.models.nn.prediction_types import ThreadPrefixes
from claimwatch.models.nn.prefixes import select_posts

if TYPE_CHECKING:
    from claimwatch.models.rumours.interface import RumourModel

MAX_EXACT_POSTS = 400
"""The largest thread in which every reply is evaluated, which takes time quadratic in the thread's size."""
_SCREENING_GROUP_SIZE = 12
_MIN_SHORTLIST_LENGTH = 10
_NODES_PER_BATCH = 100_000


def remove_replies(thread: ThreadPrefixes, reply_indices: Sequence[int]) -> ThreadPrefixes:
    """Return `thread` without the replies at `reply_indices`. Their children are attached to the claim."""
    return select_posts(thread, np.delete(np.arange(len(thread.parents)), reply_indices))


def predict_probabilities(model: RumourModel, threads: Iterable[ThreadPrefixes]) -> DoubleArray:
    """Return `p_rumour` of each of `threads`, which are consumed in batches of about `_NODES_PER_BATCH` nodes."""
    probabilities, batch, node_count = [], [], 0
    for thread in threads:
        batch.append(thread)
        node_count += len(thread.parents)
        if node_count >= _NODES_PER_BATCH:
            probabilities.append(model.predict_prefixes(batch).p_rumour)
            batch, node_count = [], 0
    return np.concatenate([*probabilities, model.predict_prefixes(batch).p_rumour if batch else []])


def compute_reply_effects(
    model: RumourModel, thread: ThreadPrefixes, max_exact_posts: int = MAX_EXACT_POSTS
) -> tuple[float, dict[int, float]]:
    """Return the thread's `p_rumour` and, by reply index, that value minus `p_rumour` without the reply.

    In a thread of more than `max_exact_posts` posts, only a shortlist of replies is evaluated, in linear time.
    """
    post_count = len(thread.parents)
    if post_count <= max_exact_posts:
        reply_indices = list(range(1, post_count))
    else:
        node_budget = min(max_exact_posts, MAX_EXACT_POSTS) ** 2
        reply_indices = _select_shortlist(model, thread, max(_MIN_SHORTLIST_LENGTH, node_budget // post_count))
    probabilities = predict_probabilities(model, _iter_variants(thread, reply_indices))
    effects = probabilities[0] - probabilities[1:]
    return float(probabilities[0]), dict(zip(reply_indices, effects.tolist(), strict=True))


def _iter_variants(thread: ThreadPrefixes, reply_indices: Iterable[int]) -> Iterator[ThreadPrefixes]:
    """Yield the whole `thread`, and then the thread without each of `reply_indices`."""
    yield remove_replies(thread, [])
    for reply_index in reply_indices:
        yield remove_replies(thread, [reply_index])


def _select_shortlist(model: RumourModel, thread: ThreadPrefixes, length: int) -> list[int]:
    """Return the `length` reply indices with the largest effects in subthreads of the claim and consecutive replies."""
    post_count = len(thread.parents)
    groups = np.array_split(np.arange(1, post_count), math.ceil((post_count - 1) / _SCREENING_GROUP_SIZE))
    variants = (
        variant
        for group in groups
        for variant in _iter_variants(select_posts(thread, np.concatenate([[0], group])), range(1, len(group) + 1))
    )
    group_ends = np.cumsum([len(group) + 1 for group in groups])
    group_probabilities = np.split(predict_probabilities(model, variants), group_ends[:-1])
    magnitudes = np.concatenate([np.abs(values[0] - values[1:]) for values in group_probabilities])
    return sorted((np.argsort(-magnitudes, kind="stable")[:length] + 1).tolist())
