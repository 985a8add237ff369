"""Detects custom records that have two interpretations, so that the archive is rejected before anything is stored."""

from collections.abc import Callable, Iterable

from cachetools import FIFOCache

from claimwatch.agents.threads.merge import is_same_or_truncated
from claimwatch.schemas.errors import ClaimwatchError
from claimwatch.schemas.items import Edit, Item, Post

_SENTINEL_IDS = frozenset({"0", "-1"})
"""Values that many databases use for "no parent", but that are also valid post ids."""
_MAX_CACHED_CHARACTERS = 20_000_000
_CACHE_ENTRY_OVERHEAD = 200


class AmbiguityDetector:
    def __init__(self) -> None:
        # Keyed by source, post id and edit time.
        self._edit_texts: FIFOCache[tuple[str, str, int], str] = FIFOCache(
            _MAX_CACHED_CHARACTERS, lambda text: len(text) + _CACHE_ENTRY_OVERHEAD
        )
        # Pairs of source and sentinel id.
        self._sentinel_parents: set[tuple[str, str]] = set()
        self._sentinel_posts: set[tuple[str, str]] = set()

    def observe_items(self, source: str, items: Iterable[Item]) -> None:
        """Record `items`. Raise `ClaimwatchError` if two edits of a post have the same time and different texts."""
        for item in items:
            if type(item) is Edit:
                self._check_edit(source, item.id, item.seen_at, item.text)
            elif type(item) is Post:
                if item.parent_id in _SENTINEL_IDS and item.root_id is None:
                    self._sentinel_parents.add((source, item.parent_id))
                if item.id in _SENTINEL_IDS:
                    self._sentinel_posts.add((source, item.id))
                if item.edited_at and item.edited_at == item.created_at and not item.aliases:
                    self._check_edit(source, item.id, item.edited_at, item.text)

    def _check_edit(self, source: str, post_id: str, edited_at: int, text: str) -> None:
        if not is_same_or_truncated(self._edit_texts.setdefault((source, post_id, edited_at), text), text):
            raise ClaimwatchError(
                f"Two edits of post {post_id!r} have the same time, so their order is unknown. "
                "Set seen_at of each edit to the time at which it was made."
            )

    def check_sentinel_parents(self, is_stored: Callable[[str, str], bool]) -> None:
        """Raise `ClaimwatchError` if a `parent_id` is a sentinel, and no observed or stored post has that id."""
        for source, parent_id in sorted(self._sentinel_parents - self._sentinel_posts):
            if not is_stored(source, parent_id):
                raise ClaimwatchError(
                    f"Posts have the parent_id {parent_id}, and no post has that id. If it means no parent, "
                    "leave parent_id empty in those rows; if it is a post, include that post."
                )
