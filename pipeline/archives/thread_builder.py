"""Builds the threads of an archive without servers, by the same rules as the agents."""

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Self

from claimwatch.agents.storage.sqlite_posts import SqlitePostStore
from claimwatch.agents.storage.temporary_database import open_temporary_database
from claimwatch.agents.threads.tree import Tree
from claimwatch.pipeline.archives.archive import Archive, ArchiveInput
from claimwatch.pipeline.archives.options import ReadOptions
from claimwatch.pipeline.archives.summary import MAX_REPORTED_DEAD_LETTERS, IngestSummary, SourceQuery, ThreadCounts
from claimwatch.pipeline.archives.thread_filter import Selection
from claimwatch.pipeline.archives.validation import iter_validated_batches
from claimwatch.schemas.items import Item, Post
from claimwatch.schemas.threads import Thread

_ALL_THREADS = Selection()
_DEFAULT_OPTIONS = ReadOptions()


class ThreadBuilder:
    """Stores the posts of any number of sources in the temporary `database`, and groups them into threads."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self.stores: dict[str, SqlitePostStore] = {}
        """Keyed by source."""
        self.summary = IngestSummary()

    def read_archive(self, archive: Archive) -> Self:
        for source, items in iter_validated_batches(archive):
            self.apply_items(source, items)
        self.summary.ignored_files = archive.ignored_files
        return self

    def apply_items(self, source: str, items: Sequence[Item]) -> None:
        if source not in self.stores:
            self.stores[source] = SqlitePostStore(self._database, source)
        write_set = self.stores[source].apply_items(items)
        self.summary.outcomes.update(write_set.outcomes)
        remaining_count = MAX_REPORTED_DEAD_LETTERS - len(self.summary.dead_letters)
        self.summary.dead_letters += islice(write_set.dead_letters.values(), remaining_count)

    def iter_trees(self, selection: Selection = _ALL_THREADS) -> Iterator[tuple[str, Tree, list[Post]]]:
        """Yield each selected thread's source, tree, and posts in tree order. `summary` is complete after the last."""
        self.summary.thread_counts, selected_post_count = [], 0
        for source, store in sorted(self.stores.items()):
            claim_count = unanswered_count = 0
            for stored_posts in store.iter_threads():
                claim_id = stored_posts[0].claim_id or ""
                post_by_id = {stored.post.id: stored.post for stored in stored_posts}
                if selection.matches_claim(post_by_id[claim_id]):
                    claim_count += 1
                    selected_post_count += len(post_by_id)
                    unanswered_count += len(post_by_id) == 1
                    tree = Tree(claim_id, [stored.to_node() for stored in stored_posts])
                    yield source, tree, [post_by_id[node.id] for node in tree.nodes]
            counts = ThreadCounts.from_query(source, claim_count, unanswered_count, self.create_query(source))
            self.summary.thread_counts.append(counts)
        if not selection.selects_all:
            self.summary.outcomes["filtered"] += self.summary.outcomes["stored"] - selected_post_count
            self.summary.outcomes["stored"] = selected_post_count

    def create_query(self, source: str) -> SourceQuery:
        return lambda sql: self._database.execute(sql, {"source": source})


def read_threads(
    paths: Sequence[ArchiveInput],
    options: ReadOptions = _DEFAULT_OPTIONS,
    on_summary: Callable[[IngestSummary], None] | None = None,
) -> Iterator[Thread]:
    """Yield the complete threads of `paths`, ordered by source and claim id.

    After the last thread, the summary goes to `log_progress` if it has dead letters, and always to `on_summary`.
    """
    from claimwatch.models.nn.prefixes import resolve_parent_indices  # Imports numpy, which `replay` does not need.

    with open_temporary_database() as database:
        builder = ThreadBuilder(database).read_archive(Archive(paths, options))
        for source, tree, posts in builder.iter_trees():
            yield Thread(source, posts, resolve_parent_indices(tree.parents), tree.times)
    if builder.summary.dead_letters:
        builder.summary.log_report()
    if on_summary:
        on_summary(builder.summary)
