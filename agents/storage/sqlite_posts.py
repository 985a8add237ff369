"""The SQLite implementation of `PostStore`, for commands that run without servers."""

import itertools
import sqlite3
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import msgspec

from claimwatch.agents.threads.merge import StoredPost
from claimwatch.agents.threads.resolution import WriteSet, hash_author_id
from claimwatch.schemas.items import Item
from claimwatch.schemas.serialization import encode_record

_decode_post = msgspec.msgpack.Decoder(StoredPost).decode
_KEYS_SQL = "(select value from json_each(?2))"
_SCHEMA_SQL = """
    create table if not exists posts (source, id, claim_id, parent_id, root_id, author_id, placed, entry);
    create unique index if not exists posts_by_id on posts (id, source);
    create index if not exists posts_waiting on posts (coalesce(root_id, parent_id)) where claim_id is null;
    create table if not exists aliases (source, alias, id, primary key (alias, source));
    create table if not exists tombstones (source, id, seen_at, primary key (id, source));
    create table if not exists deleted_authors (source, digest, seen_at, primary key (digest, source));
"""


class SqlitePostStore:
    """The posts of one source. Use a single instance per source: it skips the tables that it has not written to."""

    def __init__(self, database: sqlite3.Connection, source: str) -> None:
        database.executescript(_SCHEMA_SQL)
        self._database = database
        self._source = source
        self._nonempty_tables: set[str] = set()

    def apply_items(self, items: Sequence[Item]) -> WriteSet:
        """Resolve `items` and store the result."""
        write_set = WriteSet(self, items, version=1)
        self._upsert_rows("posts", [_to_row(stored) for stored in write_set.modified_posts.values()])
        self._upsert_rows("aliases", write_set.aliases.items())
        self._upsert_rows("tombstones", write_set.tombstones.items())
        self._upsert_rows(
            "deleted_authors",
            [(hash_author_id(author_id), deleted_at) for author_id, deleted_at in write_set.deleted_authors.items()],
        )
        return write_set

    def iter_threads(self) -> Iterator[list[StoredPost]]:
        """Yield the posts of each claim, in order of claim id."""
        query = "select claim_id, entry from posts where source = ? and claim_id is not null order by claim_id"
        for _, rows in itertools.groupby(self._database.execute(query, (self._source,)), lambda row: row[0]):
            yield [_decode_post(encoded) for _, encoded in rows]

    def get_posts(self, post_ids: Collection[str]) -> list[StoredPost]:
        return self._select_posts(f"id in {_KEYS_SQL}", post_ids)

    def get_orphans(self, anchor_ids: Collection[str]) -> list[StoredPost]:
        return self._select_posts(f"claim_id is null and coalesce(root_id, parent_id) in {_KEYS_SQL}", anchor_ids)

    def get_posts_by_authors(self, author_ids: Collection[str]) -> list[StoredPost]:
        self._database.execute("create index if not exists posts_by_author on posts (author_id)")
        return self._select_posts(f"author_id in {_KEYS_SQL}", author_ids)

    def get_aliases(self, aliases: Collection[str]) -> dict[str, str]:
        return dict(self._select_rows("aliases", "alias, id", f"alias in {_KEYS_SQL}", aliases))

    def get_tombstones(self, post_ids: Collection[str]) -> dict[str, int | None]:
        return dict(self._select_rows("tombstones", "id, seen_at", f"id in {_KEYS_SQL}", post_ids))

    def get_deleted_authors(self, author_hashes: Collection[str]) -> dict[str, int | None]:
        return dict(self._select_rows("deleted_authors", "digest, seen_at", f"digest in {_KEYS_SQL}", author_hashes))

    def _select_posts(self, condition: str, keys: Collection[str]) -> list[StoredPost]:
        return [_decode_post(encoded) for (encoded,) in self._select_rows("posts", "entry", condition, keys)]

    def _select_rows(self, table: str, columns: str, condition: str, keys: Collection[str]) -> list[Any]:
        if not keys or table not in self._nonempty_tables:
            return []
        query = f"select {columns} from {table} where +source = ?1 and {condition}"
        return self._database.execute(query, (self._source, msgspec.json.encode(list(keys)).decode())).fetchall()

    def _upsert_rows(self, table: str, rows: Collection[tuple[Any, ...]]) -> None:
        if rows:
            self._nonempty_tables.add(table)
            placeholders = ", ?" * len(next(iter(rows)))
            self._database.executemany(
                f"replace into {table} values (?{placeholders})", ((self._source, *row) for row in rows)
            )


def _to_row(stored: StoredPost) -> tuple[Any, ...]:
    post = stored.post
    return post.id, stored.claim_id, post.parent_id, post.root_id, post.author_id, stored.placed, encode_record(stored)
