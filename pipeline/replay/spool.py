"""Buffers an archive's items in SQLite, and reads them back in time order."""

import itertools
import sqlite3
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from claimwatch.agents.storage.postgres_posts import PostgresPostStore
from claimwatch.pipeline.archives.thread_builder import ThreadBuilder
from claimwatch.pipeline.archives.thread_filter import Selection
from claimwatch.schemas.items import Delete, DeleteAuthor, Edit, Item, Post, Repost, Skipped
from claimwatch.schemas.serialization import encode_record

UNDATED = 2**62
"""The sort key of an item without a timestamp, which is sent last. The history does not depend on the send order."""
_FETCH_SIZE = 5000


class ItemGroup(NamedTuple):
    """Encoded items of one source that are consecutive in time order."""

    source: str
    is_revision: bool
    """Whether the items are edits and deletes."""
    timestamps: tuple[int, ...]
    items: tuple[bytes, ...]


class Spool:
    """Call `add_items` for each batch, then `apply_selection` once, then `iter_groups`."""

    def __init__(self, database: sqlite3.Connection, selection: Selection) -> None:
        database.execute("create table spool (time, source, post_id, item, is_revision)")
        self._database = database
        self._selection = selection
        self._thread_builder = None if selection.selects_all else ThreadBuilder(database)
        self.sources: dict[str, None] = {}
        """An ordered set."""
        self.item_count = 0
        self.byte_count = 0
        """The encoded size of the items to send. With a selection, it is 0 until `apply_selection`."""

    def add_items(self, source: str, items: Sequence[Item]) -> None:
        builder = self._thread_builder
        rows = [
            (
                _get_sort_key(item),
                source,
                _get_post_id(item) if builder else None,
                encode_record(item),
                _is_revision(item),
            )
            for item in items
        ]
        self._database.executemany("insert into spool values (?, ?, ?, ?, ?)", rows)
        self.sources[source] = None
        self.item_count += len(rows)
        if builder:
            builder.apply_items(source, items)
        else:
            self.byte_count += sum(len(row[3]) for row in rows)

    def apply_selection(self, fetch_stored_posts: Callable[[str, Collection[str]], Sequence[Post]]) -> None:
        """Replace each item of an unselected thread with `Skipped`. Deletes are never filtered.

        `fetch_stored_posts(source, ids)` returns posts from earlier replays, whose threads new replies can join.
        """
        if self._thread_builder is None:
            return
        self._database.executescript("""
            create table selected_ids (source, id, primary key (id, source)) without rowid;
            create table unresolved_ids as
                select source, coalesce(root_id, parent_id, id) as id from posts where claim_id is null
                union select source, post_id from spool where post_id is not null
                    and not exists (select 1 from posts where posts.id = post_id and posts.source = spool.source);
        """)
        for source in self.sources:
            cursor = self._database.execute("select id from unresolved_ids where source = ?", (source,))
            while rows := cursor.fetchmany(_FETCH_SIZE):
                self._thread_builder.apply_items(source, fetch_stored_posts(source, [post_id for (post_id,) in rows]))
        for source, _, posts in self._thread_builder.iter_trees(self._selection):
            keys = [(source, post_id) for post in posts for post_id in (post.id, *post.aliases)]
            self._database.executemany("replace into selected_ids values (?, ?)", keys)
        self._database.execute(
            """update spool set time = ?, item = ?, is_revision = 0 where post_id is not null
                and not exists (select 1 from selected_ids s where s.id = post_id and s.source = spool.source)""",
            (UNDATED, encode_record(Skipped("filtered"))),
        )
        ((self.byte_count,),) = self._database.execute("select coalesce(sum(length(item)), 0) from spool")

    def iter_groups(self, is_revision: bool | None = None) -> Iterator[ItemGroup]:
        """Yield the items whose kind matches `is_revision`, or all if it is None, in a deterministic time order."""
        cursor = self._database.execute(
            """select source, is_revision, time, item from spool where is_revision = coalesce(?, is_revision)
                order by time, rowid""",
            (is_revision,),
        )
        while rows := cursor.fetchmany(_FETCH_SIZE):
            for (source, revision_flag), group_rows in itertools.groupby(rows, lambda row: row[:2]):
                _, _, timestamps, items = zip(*group_rows, strict=True)
                yield ItemGroup(source, bool(revision_flag), timestamps, items)


def fetch_thread_anchors(store: PostgresPostStore, ids: Collection[str]) -> list[Post]:
    """Return the stored claims of the posts `ids`, and for each reply in `ids` a stub that links it to its claim."""
    resolved_posts = {
        stored.post.id: stored
        for stored in store.get_posts({*ids, *store.get_aliases(ids).values()})
        if stored.claim_id is not None
    }
    claims = [stored.post for stored in store.get_posts({stored.claim_id or "" for stored in resolved_posts.values()})]
    reply_stubs = [
        Post(stored.post.id, "", root_id=stored.claim_id, aliases=stored.post.aliases)
        for stored in resolved_posts.values()
        if stored.claim_id != stored.post.id
    ]
    return claims + reply_stubs


def _get_sort_key(item: Item) -> int:
    if type(item) is Post:
        return item.edited_at or item.seen_at or UNDATED
    return (item.seen_at or UNDATED) if isinstance(item, Edit | Delete | DeleteAuthor | Repost) else UNDATED


def _is_revision(item: Item) -> bool:
    return bool(item.edited_at) if type(item) is Post else isinstance(item, Edit | Delete | DeleteAuthor)


def _get_post_id(item: Item) -> str | None:
    """Return the id of the post that determines the item's thread, or None if a selection never filters the item."""
    return item.id if isinstance(item, Post | Edit) else item.post_id if isinstance(item, Repost) else None
