"""The platform-independent items that parsers produce from payloads. Field order is part of the wire format.

Timestamps are Unix microseconds, or None if missing or invalid. Strings contain no NUL and no lone surrogate, because
Postgres can store neither. Ids are non-empty and at most `MAX_ID_BYTES` long.
"""

from typing import Literal

from msgspec import Struct

MAX_ID_BYTES = 512
MAX_ITEM_BYTES = 512 * 1024
"""The maximum encoded size of an item, which must fit in a Kafka record."""


class _Item(Struct, array_like=True, omit_defaults=True, gc=False):
    pass


class Post(_Item, tag=0):
    """One complete copy of a post. It is a claim if neither `parent_id` nor `root_id` refers to another post."""

    id: str
    """If the platform assigns a new id to each edit, the original id."""
    text: str
    parent_id: str | None = None
    root_id: str | None = None
    author_id: str | None = None
    created_at: int | None = None
    """The creation time that the author's client reports."""
    seen_at: int | None = None
    """When the post was first seen. Determines its window. Required for a claim; a reply defaults to its root's."""
    handle: str | None = None
    url: str | None = None
    lang: str | None = None
    community: str | None = None
    """The subreddit, server or labelled event."""
    repost_count: int | None = None
    reply_count: int | None = None
    """As reported by the platform."""
    links: tuple[str, ...] = ()
    attached_text: str | None = None
    """Link-card and alt text."""
    quoted_id: str | None = None
    archive_label: str | None = None
    """The archive's label for a claim."""
    archive_stance: str | None = None
    """The archive's stance label for a reply: support, deny, query or comment."""
    edited_at: int | None = None
    """When the edit was seen, if this copy is an edited version."""
    aliases: tuple[str, ...] = ()
    """The ids of the post's later versions."""
    deleted: bool = False
    """True for the placeholder of a deleted post, such as Reddit's `[deleted]` rows."""


class Edit(_Item, tag=1):
    """New text for a post, from a payload that does not include the post's parent or root."""

    id: str
    text: str
    seen_at: int


class Delete(_Item, tag=2):
    """The deletion of a post or a repost."""

    id: str
    seen_at: int | None = None


class DeleteAuthor(_Item, tag=3):
    """The deletion of an account, which deletes all its posts and reposts."""

    author_id: str
    seen_at: int | None = None


class Repost(_Item, tag=4):
    """A repost of `post_id`. If the payload embeds the original post, that becomes a separate item."""

    id: str
    post_id: str
    author_id: str | None = None
    seen_at: int | None = None


class Skipped(_Item, tag=5):
    """A valid record that is counted but not stored."""

    outcome: Literal["filtered", "not_a_post"]


class DeadLetter(_Item, tag=6):
    """A record that could not be processed. Neither field ever contains post text."""

    location: str
    """File and line, or topic, partition and offset. Stored in `dead_letters.place`."""
    reason: str


Item = Post | Edit | Delete | DeleteAuthor | Repost | Skipped | DeadLetter
