"""Computes history rows from encoded posts. The scorer worker and offline scoring share this code."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from claimwatch.models.nn.prefixes import build_thread_prefixes
from claimwatch.schemas.messages import ClaimKey, Verdict, WindowedTree
from claimwatch.schemas.timestamps import to_datetime

if TYPE_CHECKING:
    from claimwatch.models.rumours.interface import RumourModel

type _Prediction = tuple[str, float, Sequence[int | None], bool]
"""The label, the rumour probability, the support, deny, query and comment counts, and whether the claim is readable."""


class ScoringJob(NamedTuple):
    """A request to compute one claim's history rows from `tree.changed_since` on."""

    source: str
    version: int
    tree: WindowedTree

    @property
    def claim_id(self) -> str:
        return self.tree.ids[0]

    @property
    def key(self) -> ClaimKey:
        return self.source, self.tree.ids[0]

    @property
    def first_row(self) -> int:
        """The index in `tree.as_of` of the first row to compute."""
        return bisect_left(self.tree.as_of, self.tree.changed_since)


def compute_verdicts(
    model: RumourModel, jobs: Sequence[ScoringJob], features: Sequence[NDArray[np.float32]]
) -> list[list[Verdict]]:
    """Return the rows of each job, oldest first. `features[i]` has one row per post of `jobs[i]`."""
    all_prefixes = [
        prefixes
        for job, thread_features in zip(jobs, features, strict=True)
        for prefixes in build_thread_prefixes(thread_features, job.tree.parents, job.tree.sizes[job.first_row :])
    ]
    p_rumour, labels, stances, is_readable = model.predict_prefixes(all_prefixes)
    stance_counts = [[None] * 4] * len(labels) if stances is None else stances.tolist()
    predictions = zip(labels, p_rumour.tolist(), stance_counts, is_readable.tolist(), strict=True)
    return [list(_iter_verdicts(model.name, job, predictions)) for job in jobs]


def _iter_verdicts(model_name: str, job: ScoringJob, predictions: Iterator[_Prediction]) -> Iterator[Verdict]:
    """Yield the rows of `job`, consuming one element of `predictions` for each."""
    source, version, tree = job
    first_row, claim_id = job.first_row, job.claim_id
    for as_of, n_posts in zip(tree.as_of[first_row:], tree.sizes[first_row:], strict=True):
        label, p_rumour, (n_support, n_deny, n_query, n_comment), is_readable = next(predictions)
        yield Verdict(
            source,
            claim_id,
            to_datetime(as_of),
            n_posts,
            label,
            p_rumour,
            model_name,
            n_support,
            n_deny,
            n_query,
            n_comment,
            to_datetime(as_of - as_of % tree.window),
            version,
            is_readable,
        )
