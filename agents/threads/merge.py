"""Merges several copies of one post. The result does not depend on the order of the copies."""

import re

from msgspec import Struct, structs

from claimwatch.schemas.items import Post
from claimwatch.schemas.messages import Node, Revision

_ELLIPSIS = re.compile(r"…|\.\.\.")
_COALESCED_FIELDS = (
    *("parent_id", "root_id", "author_id", "handle", "url", "lang", "community", "links", "quoted_id"),
    *("archive_label", "archive_stance"),
)


class StoredPost(Struct, array_like=True, omit_defaults=True, gc=False):
    """A post with its resolution state."""

    post: Post
    version: int
    claim_id: str | None = None
    placed: bool = True
    """False if only an `Edit` has arrived, so that the parent and the root are unknown."""
    revisions: tuple[Revision, ...] = ()
    live_at: int | None = None
    """When a live feed delivered the post. None if an archive contains it, which exempts its thread from retention."""

    @property
    def anchor_id(self) -> str | None:
        """The id of the post from which this post inherits its `claim_id`. None for a claim."""
        return self.post.root_id or self.post.parent_id

    def to_node(self) -> Node:
        post = self.post
        return Node(post.id, post.parent_id, post.root_id, post.seen_at, self.version, self.revisions, post.aliases)


def remove_self_references(post: Post) -> Post:
    """Clear a `parent_id` or `root_id` that refers to `post` itself.

    Exports often give a claim its own id as parent or root, and X gives an edited claim its newest id.
    """
    if post.parent_id == post.id or post.parent_id in post.aliases:
        post = structs.replace(post, parent_id=None)
    if post.root_id == post.id or post.root_id in post.aliases:
        post = structs.replace(post, root_id=None)
    return post


def find_id_conflict(first: Post, second: Post) -> str | None:
    """Describe the difference that shows two posts with the same id to be distinct, or return None.

    The description is stored in dead-letter reasons.
    """
    if first.author_id and second.author_id and first.author_id != second.author_id:
        return "another author"
    if bool(first.parent_id or first.root_id) != bool(second.parent_id or second.root_id):
        return "another parent"
    if first.edited_at or second.edited_at:
        return None  # Each version of an edited post may refer to a different version of its parent.
    if first.parent_id and second.parent_id and first.parent_id != second.parent_id:
        return "another parent"
    dates_differ = first.created_at and second.created_at and first.created_at != second.created_at
    if dates_differ and not is_same_or_truncated(first.text, second.text):
        return "another date and text"
    return None


def is_same_or_truncated(first_text: str, second_text: str) -> bool:
    """Return whether the shorter text, up to its first ellipsis, is a prefix of the longer text."""
    shorter, longer = sorted((first_text, second_text), key=len)
    return longer.startswith(_ELLIPSIS.split(shorter, maxsplit=1)[0].rstrip())


def merge_posts(first: Post, second: Post) -> Post:
    """Merge two copies, preferring a deleted copy, then the latest edit, then the longest text.

    The result has the earliest timestamps and the highest counts. Empty fields are filled from the other copy.
    """
    preferred, fallback = (first, second) if _get_precedence(first) >= _get_precedence(second) else (second, first)
    is_same_edit = preferred.edited_at == fallback.edited_at
    post = structs.replace(
        preferred,
        created_at=min(filter(None, (first.created_at, second.created_at)), default=None),
        seen_at=min(filter(None, (first.seen_at, second.seen_at)), default=None),
        repost_count=_get_max_count(first.repost_count, second.repost_count),
        reply_count=_get_max_count(first.reply_count, second.reply_count),
        aliases=tuple(sorted({*first.aliases, *second.aliases})),
        attached_text=preferred.attached_text or (fallback.attached_text if is_same_edit else None),
        **{name: getattr(fallback, name) for name in _COALESCED_FIELDS if not getattr(preferred, name)},
    )
    return redact_post(post) if post.deleted else post


def redact_post(post: Post) -> Post:
    """Return `post` marked as deleted, without its content and author. It keeps its position in the thread."""
    return structs.replace(
        post, deleted=True, text="", author_id=None, handle=None, url=None, links=(), attached_text=None, edited_at=None
    )


def _get_precedence(post: Post) -> tuple[bool, int, int, str]:
    return post.deleted, post.edited_at or 0, len(post.text), post.text


def _get_max_count(first: int | None, second: int | None) -> int | None:
    return second if first is None else first if second is None else max(first, second)
