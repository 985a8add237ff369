"""Detects archives that use the same ids for different posts, before a reply from one joins a thread of another."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from claimwatch.agents.threads.merge import find_id_conflict, is_same_or_truncated, remove_self_references
from claimwatch.schemas.errors import ClaimwatchError
from claimwatch.schemas.items import Item, Post

_SAMPLE_SIZE = 1000
_MIN_COLLISIONS_WITHIN_INPUT = 3
"""Fewer collisions than this within one input are treated as invalid records, and become dead letters."""


@dataclass
class _CollisionCounts:
    repeated_id_count: int = 0
    collision_count: int = 0
    """Repeated ids whose copies are different posts."""
    has_conflict_across_inputs: bool = False


class IdCollisionDetector:
    """Compares the copies of each source's lowest ids, which two archives with sequential ids always share."""

    def __init__(self) -> None:
        self.samples: dict[str, dict[str, tuple[Post, int]]] = defaultdict(dict)
        """By source and post id: the first copy, and the index of the input that contained it."""
        self._max_sampled_keys: dict[str, tuple[int, str]] = {}
        """By source: `(len(id), id)` of the highest id that is still sampled."""
        self._counts: dict[str, _CollisionCounts] = defaultdict(_CollisionCounts)
        self._examples: dict[str, str] = {}

    def observe_items(self, source: str, items: Iterable[Item], input_index: int) -> None:
        sample, max_key = self.samples[source], self._max_sampled_keys.get(source)
        for item in items:
            if type(item) is Post and (max_key is None or (len(item.id), item.id) <= max_key):
                first_copy, first_input_index = sample.setdefault(item.id, (item, input_index))
                if first_copy is not item:
                    self._compare_copies(source, first_copy, item, first_input_index != input_index)
        if len(sample) > 2 * _SAMPLE_SIZE:
            lowest_keys = sorted((len(post_id), post_id) for post_id in sample)[:_SAMPLE_SIZE]
            self.samples[source] = {post_id: sample[post_id] for _, post_id in lowest_keys}
            self._max_sampled_keys[source] = lowest_keys[-1]

    def _compare_copies(self, source: str, first: Post, second: Post, is_across_inputs: bool) -> None:
        counts = self._counts[source]
        counts.repeated_id_count += 1
        conflict = find_id_conflict(remove_self_references(first), remove_self_references(second))
        if conflict and is_across_inputs:
            counts.has_conflict_across_inputs = True
        text_may_differ = (
            first.edited_at
            or second.edited_at
            or first.deleted
            or second.deleted
            or (first.author_id and second.author_id)
        )
        if conflict or not (text_may_differ or is_same_or_truncated(first.text, second.text)):
            counts.collision_count += 1
            self._examples.setdefault(source, f"{first.id} occurs again with {conflict or 'another text'}")

    def check_collisions(self, compared_with: str) -> None:
        """Raise `ClaimwatchError` if more than half of the repeated ids collide; otherwise reset the counts.

        `compared_with` completes the message "Ids clash with ...".
        """
        for source, counts in self._counts.items():
            is_systematic = counts.has_conflict_across_inputs or counts.collision_count >= _MIN_COLLISIONS_WITHIN_INPUT
            if is_systematic and 2 * counts.collision_count > counts.repeated_id_count:
                raise ClaimwatchError(
                    f"Ids clash with {compared_with} in the source {source!r}: post {self._examples[source]}. "
                    "Nothing was stored. Read each archive separately, with its own --source NAME."
                )
        self._counts.clear()
