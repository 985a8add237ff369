"""Builds the author graph of an archive of posts: replies and reposts are edges, and claims' labels label authors."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, override

from claimwatch.agents.storage.temporary_database import open_temporary_database
from claimwatch.agents.threads.resolution import hash_author_id
from claimwatch.models.authors.graph import CLAIM, NORMAL, REPLY, REPOST, SPREADER, AuthorGraph, Interaction
from claimwatch.models.training.corpus import normalize_label
from claimwatch.pipeline.archives.archive import Archive
from claimwatch.pipeline.archives.options import ReadOptions
from claimwatch.pipeline.archives.thread_builder import ThreadBuilder
from claimwatch.schemas.errors import ClaimwatchError
from claimwatch.schemas.items import Item, Repost
from claimwatch.schemas.labels import NON_RUMOUR


class Claim(NamedTuple):
    id: str
    text: str
    label: str
    author_id: str | None


class _RepostTrackingBuilder(ThreadBuilder):
    def __init__(self, database: sqlite3.Connection) -> None:
        super().__init__(database)
        self._reposts: dict[str, dict[str, Repost]] = defaultdict(dict)
        """By source and repost id."""

    @override
    def apply_items(self, source: str, items: Sequence[Item]) -> None:
        super().apply_items(source, items)
        self._reposts[source].update((item.id, item) for item in items if isinstance(item, Repost))

    def iter_reposts(self) -> Iterator[tuple[str, str, str]]:
        """Yield the source, author id and original post id of each repost, unless it or its author was deleted."""
        for source, reposts in self._reposts.items():
            store = self.stores[source]
            tombstones = store.get_tombstones(reposts.keys())
            author_hashes = {hash_author_id(repost.author_id) for repost in reposts.values() if repost.author_id}
            deleted_authors = store.get_deleted_authors(author_hashes)
            for repost in reposts.values():
                author_id = repost.author_id
                if author_id and repost.id not in tombstones and hash_author_id(author_id) not in deleted_authors:
                    yield source, author_id, repost.post_id


def read_claims_and_authors(
    paths: Sequence[Path], options: ReadOptions, format_hint: str
) -> tuple[list[Claim], AuthorGraph]:
    """Return the claims and the author graph of the archives at `paths`.

    An author of labelled claims is a spreader unless all of them are non-rumours. Authors who only replied are
    unlabelled: if they were negatives, having posted any claim would leak the label. `format_hint` describes the
    caller's other formats, and is appended to the error if `paths` cannot be read as archives.
    """
    claims, interactions = [], []
    label_by_author: dict[str, int] = {}
    author_by_source_and_post: dict[tuple[str, str], str | None] = {}
    with open_temporary_database() as database:
        builder = _RepostTrackingBuilder(database)
        try:
            builder.read_archive(Archive(paths, options))
        except ClaimwatchError as error:
            raise ClaimwatchError(f"{error} {format_hint}") from None

        def qualify_author_id(source: str, author_id: str) -> str:
            return f"{source}/{author_id}" if len(builder.stores) > 1 else author_id

        for source, tree, posts in builder.iter_trees():
            root = posts[0]
            author_by_post = {post.id: post.author_id and qualify_author_id(source, post.author_id) for post in posts}
            author_by_source_and_post.update(((source, post_id), author) for post_id, author in author_by_post.items())
            for post, parent_index in zip(posts, tree.parents, strict=True):
                if author_id := author_by_post[post.id]:
                    is_reply = parent_index >= 0
                    target_author_id = author_by_post.get(post.parent_id or root.id) if is_reply else None
                    kind = REPLY if is_reply else CLAIM
                    interactions.append(Interaction(author_id, kind, target_author_id, post.text))
            claim = Claim(root.id, root.text, normalize_label(root.archive_label or ""), author_by_post[root.id])
            claims.append(claim)
            if claim.label and claim.author_id:
                label = NORMAL if claim.label == NON_RUMOUR else SPREADER
                label_by_author[claim.author_id] = max(label, label_by_author.get(claim.author_id, NORMAL))
        for source, author_id, post_id in builder.iter_reposts():
            if (source, post_id) in author_by_source_and_post:
                target_author_id = author_by_source_and_post[source, post_id]
                interactions.append(Interaction(qualify_author_id(source, author_id), REPOST, target_author_id, ""))
        if builder.summary.dead_letters:
            builder.summary.log_report()
    return claims, AuthorGraph.from_interactions(interactions, label_by_author)
