"""Bounded in-memory state of the thread filter: recent claim ids, and replies to unseen claims."""

import time
from collections import OrderedDict
from collections.abc import Sequence

from claimwatch.schemas.items import Post

_POST_OVERHEAD_BYTES = 1200


class RecentIdSet:
    """A set of id hashes in two generations, of which the older is discarded on each rotation.

    An id remains for at least `generation_size` further additions or `generation_seconds`, and at most twice that.
    """

    def __init__(self, generation_size: int = 200_000, generation_seconds: float = 1800) -> None:
        self._generation_size = generation_size
        self._generation_seconds = generation_seconds
        self._current: set[int] = set()
        self._rotate_generations()

    def _rotate_generations(self) -> None:
        self._previous, self._current = self._current, set()
        self._rotation_time = time.monotonic()

    def evict_expired(self) -> None:
        """Call periodically, so that a claim that retention has deleted does not remain in the set."""
        if time.monotonic() - self._rotation_time > self._generation_seconds:
            self._rotate_generations()

    def add(self, post_id: str) -> None:
        if len(self._current) >= self._generation_size:
            self._rotate_generations()
        self._current.add(hash(post_id))

    def __contains__(self, post_id: str | None) -> bool:
        return (key := hash(post_id)) in self._current or key in self._previous


class OrphanReplyBuffer:
    """Replies to unseen claims, by claim id. Above about `max_bytes`, the least recently updated thread is evicted."""

    def __init__(self, min_reply_count: int, max_bytes: int = 32 * 1024 * 1024) -> None:
        self._min_reply_count = min_reply_count
        self._free_bytes = max_bytes
        self._replies_by_claim: OrderedDict[str, dict[str, Post]] = OrderedDict()
        self._eligible_reply_counts: dict[str, int] = {}

    def add_reply(self, claim_id: str, reply: Post) -> None:
        replies = self._replies_by_claim.setdefault(claim_id, {})
        self._replies_by_claim.move_to_end(claim_id)
        self._free_bytes -= _estimate_bytes(reply) - _estimate_bytes(replies.get(reply.id))
        replies[reply.id] = reply
        if len(replies) >= self._min_reply_count:
            self._eligible_reply_counts[claim_id] = len(replies)
        while self._free_bytes < 0:
            self.pop_replies(next(iter(self._replies_by_claim)))

    def find_most_replied_claim(self) -> str | None:
        """Return the id of the claim with the most replies, or None if no claim has `min_reply_count`."""
        return max(self._eligible_reply_counts, key=self._eligible_reply_counts.__getitem__, default=None)

    def pop_replies(self, claim_id: str) -> Sequence[Post]:
        if (replies := self._replies_by_claim.pop(claim_id, None)) is None:
            return ()
        self._eligible_reply_counts.pop(claim_id, None)
        self._free_bytes += sum(map(_estimate_bytes, replies.values()))
        return list(replies.values())


def _estimate_bytes(post: Post | None) -> int:
    if post is None:
        return 0
    return _POST_OVERHEAD_BYTES + len(post.text) + len(post.attached_text or "") + sum(map(len, post.links))
