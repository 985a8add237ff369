"""The messages on the Kafka topics. Timestamps are Unix microseconds. Field order is part of the wire format.

A *version* is a value of one database sequence. Each transaction that changes a claim's posts gives the claim a higher
version. From a message's `base` and `version`, a consumer can detect duplicates and gaps.
"""

from datetime import datetime
from typing import Literal, get_args

from msgspec import Struct

from claimwatch.schemas.items import Item

Outcome = Literal["stored", "duplicate", "edit", "delete", "repost", "filtered", "not_a_post", "dead_letter"]
OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)

type ClaimKey = tuple[str, str]
"""A source and a claim id."""

LARGE_THREAD_POSTS = 500
"""Above this size, a thread's history is downsampled, and its tree is read from Postgres instead of Kafka."""

UNKNOWN_VERSION = -1
"""The `base` of a notification: a message that carries only a version, so that its consumer reads from Postgres."""


class _Message(Struct, array_like=True, omit_defaults=True, gc=False):
    pass


class ItemBatch(_Message):
    """On the posts topic: the items at positions `start` (inclusive) to `end` (exclusive) of one sequence of a run.

    Postgres stores the position of each sequence, so a redelivered item is not counted again.
    """

    run_id: str
    sequence_id: int
    """Stored in `progress.lane`."""
    start: int
    end: int
    source: str
    items: list[Item]
    live: bool = False
    """True if the items come from a live feed, which makes them subject to retention."""


class Revision(_Message):
    """A modification of a stored post. The field order and `cause` values are also stored in `posts.revisions`."""

    version: int
    cause: Literal["edit", "delete", "moved"]
    """`moved`: a later copy supplied a missing `parent_id`, `root_id` or `seen_at`."""
    at: int | None = None


class Node(_Message):
    """The fields of a post that determine its position in the tree."""

    id: str
    parent_id: str | None
    root_id: str | None
    seen_at: int | None
    version: int
    """The last version that changed the post retroactively, from `seen_at` on. Edits and deletes are `revisions`."""
    revisions: tuple[Revision, ...] = ()
    aliases: tuple[str, ...] = ()

    @property
    def last_modified_version(self) -> int:
        """The last version that changed the post in any way."""
        return max(self.version, self.revisions[-1].version) if self.revisions else self.version


class Change(_Message):
    """On the threads topic: the `nodes` of one claim that changed between the versions `base` and `version`."""

    source: str
    claim_id: str
    base: int
    version: int
    n_posts: int
    nodes: list[Node] | None = None
    arrived_at: int | None = None
    """The Kafka timestamp of the first record in the batch that caused this change. Used only for metrics."""

    def to_notification(self) -> "Change":
        return Change(self.source, self.claim_id, UNKNOWN_VERSION, self.version, self.n_posts)


class WindowedTree(_Message):
    """A tree and the rows of its history. Posts are sorted by join time, and index 0 is the claim."""

    ids: list[str]
    post_versions: list[int]
    """The `last_modified_version` of each post."""
    parents: list[int]
    """Each post's stated parent, which may have a higher index or form a cycle. 0 if missing, and -1 for the claim."""
    window: int
    """The window length in microseconds."""
    as_of: list[int]
    """The timestamp of each row."""
    sizes: list[int]
    """Row `i` covers the first `sizes[i]` posts."""
    changed_since: int
    """Rows with an earlier `as_of` are unchanged since the base version."""


class Snapshot(_Message):
    """On the snapshots topic: one claim at `version`, and which of its rows have changed since `base`."""

    source: str
    claim_id: str
    base: int
    version: int
    n_posts: int
    tree: WindowedTree | None = None
    arrived_at: int | None = None

    def to_notification(self) -> "Snapshot":
        return Snapshot(self.source, self.claim_id, UNKNOWN_VERSION, self.version, self.n_posts)


class Verdict(Struct, gc=False, omit_defaults=True, tag_field="format", tag=1):
    """A row of `verdict_history`, in column order. Encoded as JSON, it is a record on the verdicts topic."""

    source: str
    claim_id: str
    as_of: datetime
    n_posts: int
    label: str
    p_rumour: float
    model: str
    n_support: int | None
    n_deny: int | None
    n_query: int | None
    n_comment: int | None
    window_start: datetime
    version: int
    readable: bool | None = None
    """False if the model cannot read the claim. None only in a record of release 0.1.0, which lacks the field."""
