"""The Postgres implementation of `PostStore`. No other module inserts posts."""

from collections.abc import Collection
from typing import Any

import msgspec
from psycopg.types.json import Jsonb

from claimwatch.agents.threads.merge import StoredPost
from claimwatch.agents.threads.resolution import WriteSet, hash_author_id
from claimwatch.infra.clients.postgres import (
    POSTGRES_EPOCH,
    TEXT_ARRAY_SQL,
    Connection,
    copy_rows,
    format_microseconds_sql,
    format_timestamp_sql,
    to_json,
)
from claimwatch.schemas.items import Post
from claimwatch.schemas.messages import Change, Node, Revision
from claimwatch.schemas.tables import core as tables

_SEEN_AT_SQL = f"case when dated then {format_microseconds_sql('seen_at')} end"
_POST_COLUMNS_SQL = f"""
    id, coalesce(text, ''), parent_id, root_id, author_id, {format_microseconds_sql("created_at")}, {_SEEN_AT_SQL},
    handle, url, lang, community, repost_count, reply_count, links, attached_text, quoted_id, archive_label,
    archive_stance, {format_microseconds_sql("edited_at")}, aliases, deleted,
    version, claim_id, placed, revisions::text, {format_microseconds_sql("live_at")}
"""
"""The 21 fields of `Post`, then the other fields of `StoredPost`, in order."""
_decode_revisions = msgspec.json.Decoder(tuple[Revision, ...]).decode


class PostgresPostStore:
    """The posts of one source. The caller opens the transaction, and calls `lock_source` before writing."""

    def __init__(self, connection: Connection, source: str) -> None:
        self._connection = connection
        self._source = source

    def get_posts(self, post_ids: Collection[str]) -> list[StoredPost]:
        return self._select_posts("id", post_ids)

    def get_posts_by_authors(self, author_ids: Collection[str]) -> list[StoredPost]:
        return self._select_posts("author_id", author_ids)

    def get_orphans(self, anchor_ids: Collection[str]) -> list[StoredPost]:
        query = f"""
            with recursive given (name) as (select %s::text), orphans as (
                select posts.* from posts, given
                where source = name and claim_id is null and coalesce(root_id, parent_id) = any({TEXT_ARRAY_SQL})
                union
                select reply.* from orphans cross join lateral (
                    select * from posts
                    where source = orphans.source and claim_id is null and coalesce(root_id, parent_id) = orphans.id
                    offset 0
                ) reply
            )
            select {_POST_COLUMNS_SQL} from orphans
        """
        return [_from_row(row) for row in self._execute_query(query, anchor_ids)]

    def get_aliases(self, aliases: Collection[str]) -> dict[str, str]:
        query = f"select alias, id from aliases where source = %s and alias = any({TEXT_ARRAY_SQL})"
        return dict(self._execute_query(query, aliases))

    def get_tombstones(self, post_ids: Collection[str]) -> dict[str, int | None]:
        query = f"""
            select id, {format_microseconds_sql("seen_at")}
            from tombstones where source = %s and id = any({TEXT_ARRAY_SQL})
        """
        return dict(self._execute_query(query, post_ids))

    def get_deleted_authors(self, author_hashes: Collection[str]) -> dict[str, int | None]:
        query = f"""
            select digest, {format_microseconds_sql("seen_at")}
            from deleted_authors where source = %s and digest = any({TEXT_ARRAY_SQL})
        """
        return dict(self._execute_query(query, author_hashes))

    def get_nodes(self, claim_ids: Collection[str]) -> dict[str, dict[str, Node]]:
        """Return the nodes by claim id and post id. A single statement reads them, so they are consistent."""
        query = f"""
            select claim_id, id, parent_id, root_id, {_SEEN_AT_SQL}, version, revisions::text, aliases
            from posts where source = %s and claim_id = any({TEXT_ARRAY_SQL})
        """
        nodes_by_claim: dict[str, dict[str, Node]] = {}
        rows = self._execute_query(query, claim_ids)
        for claim_id, post_id, parent_id, root_id, seen_at, version, revisions, aliases in rows:
            nodes_by_claim.setdefault(claim_id, {})[post_id] = Node(
                post_id,
                parent_id,
                root_id,
                seen_at,
                version,
                _decode_revisions(revisions or "[]"),
                tuple(aliases or ()),
            )
        return nodes_by_claim

    def get_texts(self, post_ids: Collection[str]) -> dict[str, str | None]:
        """Return the text by post id. It is None for a deleted post."""
        query = f"select id, text from posts where source = %s and id = any({TEXT_ARRAY_SQL})"
        return dict(self._execute_query(query, post_ids))

    def write_changes(self, write_set: WriteSet) -> list[Change]:
        """Store `write_set`, and return one `Change` for each claim whose history it can affect."""
        self._delete_rows("posts", "id", write_set.modified_posts.keys() - write_set.new_post_ids)
        if write_set.modified_posts:
            post_rows = (_to_row(self._source, stored) for stored in write_set.modified_posts.values())
            copy_rows(self._connection, tables.posts, post_rows)
        live_at = write_set.live_at
        self._insert_rows("aliases", "r->>0, r->>1", write_set.aliases.items())
        self._insert_rows(
            "tombstones",
            f"r->>0, {_format_time_element(1)}, {_format_time_element(2)}",
            [(post_id, deleted_at, live_at) for post_id, deleted_at in write_set.tombstones.items()],
        )
        self._insert_rows(
            "deleted_authors",
            f"r->>0, {_format_time_element(1)}",
            [(hash_author_id(author_id), deleted_at) for author_id, deleted_at in write_set.deleted_authors.items()],
        )
        self._insert_rows(
            "reposts",
            f"r->>0, r->>1, r->>2, {_format_time_element(3)}, {_format_time_element(4)}",
            [(repost.id, repost.post_id, repost.author_id, repost.seen_at, live_at) for repost in write_set.reposts],
        )
        self._delete_rows("reposts", "id", write_set.tombstones)
        self._delete_rows("reposts", "author_id", write_set.deleted_authors)
        changes = self._update_claims(write_set)
        self._fill_missing_timestamps(write_set)
        return changes

    def _update_claims(self, write_set: WriteSet) -> list[Change]:
        """Rewrite the `claims` row of each modified thread. Its version increases only if its history can change."""
        changed_posts = write_set.get_changed_posts()
        modified_posts = write_set.modified_posts
        modified_claim_ids = {stored.claim_id for stored in modified_posts.values() if stored.claim_id is not None}
        archived_claim_ids = {stored.claim_id for stored in modified_posts.values() if stored.live_at is None}
        query = f"""
            delete from claims where source = %s and claim_id = any({TEXT_ARRAY_SQL})
            returning claim_id, {format_microseconds_sql("created_at")}, {format_microseconds_sql("seen_at")},
                deleted, n_posts, version, live_at is null
        """
        previous_rows = {row[0]: row[1:] for row in self._execute_query(query, modified_claim_ids)}
        rows, changes = [], []
        for claim_id in modified_claim_ids:
            created_at, seen_at, deleted, n_posts, version, was_archived = previous_rows.get(
                claim_id, (None, None, False, 0, 0, False)
            )
            if root := modified_posts.get(claim_id):
                created_at, seen_at, deleted = root.post.created_at, root.post.seen_at, root.post.deleted
            if claim_id in changed_posts:
                n_posts += write_set.added_post_counts[claim_id]
                nodes = [stored.to_node() for stored in changed_posts[claim_id]]
                changes.append(Change(self._source, claim_id, version, write_set.version, n_posts, nodes))
                version = write_set.version
            created_at, seen_at = _to_postgres_time(created_at), _to_postgres_time(seen_at)
            live_at = None if was_archived or claim_id in archived_claim_ids else _to_postgres_time(write_set.live_at)
            rows.append((self._source, claim_id, created_at, seen_at, n_posts, deleted, version, live_at))
        if rows:
            copy_rows(self._connection, tables.claims, rows)
        return changes

    def _fill_missing_timestamps(self, write_set: WriteSet) -> None:
        """Set `seen_at` of each reply that has no valid timestamp to that of its claim."""
        resolved_posts = [stored for stored in write_set.modified_posts.values() if stored.claim_id is not None]
        undated_post_ids = [stored.post.id for stored in resolved_posts if stored.post.seen_at is None]
        updated_root_ids = [
            stored.post.id
            for stored in resolved_posts
            if stored.claim_id == stored.post.id and stored.post.id not in write_set.new_post_ids
        ]
        for column, keys in (("id", undated_post_ids), ("claim_id", updated_root_ids)):
            query = f"""
                update posts set seen_at = claims.seen_at from claims
                where posts.source = %s and posts.{column} = any({TEXT_ARRAY_SQL}) and not dated
                    and (claims.claim_id, claims.source) = (posts.claim_id, posts.source)
            """
            self._execute_query(query, keys)

    def _select_posts(self, column: str, keys: Collection[str]) -> list[StoredPost]:
        query = f"select {_POST_COLUMNS_SQL} from posts where source = %s and {column} = any({TEXT_ARRAY_SQL})"
        return [_from_row(row) for row in self._execute_query(query, keys)]

    def _insert_rows(self, table: str, values_sql: str, rows: Collection[tuple[Any, ...]]) -> None:
        """Insert `rows`, skipping conflicts. `values_sql` computes the columns after `source` from the JSON row `r`."""
        query = (
            f"insert into {table} select %s, {values_sql} from json_array_elements(%s::json) r on conflict do nothing"
        )
        self._execute_query(query, rows)

    def _delete_rows(self, table: str, column: str, keys: Collection[str]) -> None:
        self._execute_query(f"delete from {table} where source = %s and {column} = any({TEXT_ARRAY_SQL})", keys)

    def _execute_query(self, query: str, values: Collection[Any]) -> list[tuple[Any, ...]]:
        """Execute `query` with two parameters: the source, and `values` as JSON. Does nothing if `values` is empty."""
        if not values:
            return []
        cursor = self._connection.execute(query, (self._source, to_json(list(values))), binary=True)
        return cursor.fetchall() if cursor.description else []


def _format_time_element(index: int) -> str:
    """Return SQL that converts element `index` of the JSON row `r` from microseconds to a timestamp."""
    return format_timestamp_sql(f"(r->>{index})::int8")


def _to_postgres_time(microseconds: int | None) -> int | None:
    """Convert from the Unix epoch to the epoch of Postgres's binary timestamp format."""
    return None if microseconds is None else microseconds - POSTGRES_EPOCH


def _from_row(row: tuple[Any, ...]) -> StoredPost:
    """Convert a row of `_POST_COLUMNS_SQL`."""
    post = Post(*row[:21])
    post.links, post.aliases = tuple(post.links or ()), tuple(post.aliases or ())
    return StoredPost(post, row[21], row[22], row[23], _decode_revisions(row[24]) if row[24] else (), row[25])


def _to_row(source: str, stored: StoredPost) -> tuple[Any, ...]:
    """Return the values for binary `COPY`, in the column order of `tables.posts`."""
    post = stored.post
    return (
        source,
        post.id,
        stored.claim_id,
        post.parent_id,
        post.author_id,
        _to_postgres_time(post.created_at),
        _to_postgres_time(post.seen_at),
        None if post.deleted else post.text,
        post.root_id,
        post.handle,
        post.url,
        post.lang,
        post.community,
        post.repost_count,
        post.reply_count,
        list(post.links) if post.links else None,
        post.attached_text,
        post.quoted_id,
        post.archive_label,
        post.archive_stance,
        _to_postgres_time(post.edited_at),
        list(post.aliases) if post.aliases else None,
        post.deleted,
        post.seen_at is not None,
        stored.placed,
        stored.version,
        Jsonb(stored.revisions, to_json) if stored.revisions else None,
        _to_postgres_time(stored.live_at),
    )
