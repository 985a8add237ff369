"""Reads the stored posts of one claim, in the tree that the scorer uses."""

from typing import NamedTuple

import msgspec

from claimwatch.agents.storage.postgres_posts import PostgresPostStore
from claimwatch.agents.threads.tree import Tree
from claimwatch.infra.clients.postgres import Connection
from claimwatch.pipeline.queries.sql_fragments import POST_URL_SQL

_CONTENT_SQL = f"""
    select id, text, attached_text, coalesce(handle, author_id), {POST_URL_SQL}, deleted
    from posts p where (claim_id, source) = (%s, %s)
"""


class PostContent(msgspec.Struct, gc=False):
    text: str | None
    attached_text: str | None
    author: str | None
    url: str | None
    deleted: bool


class StoredThread(NamedTuple):
    tree: Tree
    posts: list[PostContent]
    """In the order of `tree.nodes`."""


def read_thread(connection: Connection, source: str, claim_id: str) -> StoredThread | None:
    """Return the thread, or None if the claim does not exist. `connection` must be in a repeatable-read transaction."""
    nodes = PostgresPostStore(connection, source).get_nodes([claim_id]).get(claim_id)
    if not nodes:
        return None
    rows = connection.execute(_CONTENT_SQL, (claim_id, source), binary=True).fetchall()
    content_by_id = {row[0]: PostContent(*row[1:]) for row in rows}
    tree = Tree(claim_id, nodes.values())
    return StoredThread(tree, [content_by_id[node.id] for node in tree.nodes])
