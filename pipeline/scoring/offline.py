"""Scores threads in the calling process, without Kafka or Postgres."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from claimwatch.agents.threads.tree import Tree
from claimwatch.pipeline.scoring.verdicts import ScoringJob, compute_verdicts
from claimwatch.schemas.items import Post
from claimwatch.schemas.messages import Verdict

if TYPE_CHECKING:
    from claimwatch.models.rumours.interface import RumourModel

_POSTS_PER_BATCH = 10_000


def score_trees(
    model: RumourModel, trees: Iterable[tuple[str, Tree, Sequence[Post]]], window: int, history: bool
) -> Iterator[Verdict]:
    """Yield each claim's latest verdict or, if `history` is true, one for each window of `window` microseconds.

    Each element of `trees` is a source, a tree, and the posts in the order of the tree's nodes.
    """
    jobs: list[ScoringJob] = []
    texts: list[str] = []
    for source, tree, posts in trees:
        windowed_tree = tree.compute_windows(window, base=0)
        if not history:
            windowed_tree.changed_since = windowed_tree.as_of[-1]
        jobs.append(ScoringJob(source, 0, windowed_tree))
        texts += (post.text for post in posts)
        if len(texts) >= _POSTS_PER_BATCH:
            yield from _score_batch(model, jobs, texts)
            jobs, texts = [], []
    if jobs:
        yield from _score_batch(model, jobs, texts)


def _score_batch(model: RumourModel, jobs: Sequence[ScoringJob], texts: Sequence[str]) -> Iterable[Verdict]:
    features = model.encode_posts(texts, [parent < 0 for job in jobs for parent in job.tree.parents])
    end_offsets = np.cumsum([len(job.tree.ids) for job in jobs])
    return itertools.chain.from_iterable(compute_verdicts(model, jobs, np.split(features, end_offsets[:-1])))
