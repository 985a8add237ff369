"""Assigns posts to claims, and applies edits, deletes and duplicate copies.

This is the only implementation of these rules. The resolve stage runs it on Postgres, and `score` on SQLite.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from hashlib import blake2b
from typing import Protocol

from claimwatch.agents.threads.merge import (
    StoredPost,
    find_id_conflict,
    merge_posts,
    redact_post,
    remove_self_references,
)
from claimwatch.schemas.items import DeadLetter, Delete, DeleteAuthor, Edit, Item, Post, Repost, Skipped
from claimwatch.schemas.messages import Outcome, Revision


class PostStore(Protocol):
    """Bulk lookups in the stored data of one source. Keys that are not stored are omitted from the results."""

    def get_posts(self, post_ids: Collection[str]) -> Iterable[StoredPost]: ...

    def get_orphans(self, anchor_ids: Collection[str]) -> Iterable[StoredPost]:
        """Return the posts with no claim whose `anchor_id` is in `anchor_ids`. May include their descendants."""

    def get_posts_by_authors(self, author_ids: Collection[str]) -> Iterable[StoredPost]: ...

    def get_aliases(self, aliases: Collection[str]) -> dict[str, str]:
        """Return the post id for each of `aliases`."""

    def get_tombstones(self, post_ids: Collection[str]) -> dict[str, int | None]:
        """Return the deletion time, if known, for each of `post_ids` that has a tombstone."""

    def get_deleted_authors(self, author_hashes: Collection[str]) -> dict[str, int | None]:
        """Return the deletion time, if known, for each deleted account. Keys are results of `hash_author_id`."""


def hash_author_id(author_id: str) -> str:
    """Return the key of a deleted account, which identifies its later posts without storing `author_id`."""
    return blake2b(author_id.encode(), digest_size=16).hexdigest()


class WriteSet:
    """The effects of `items` on `store`, computed in memory. The caller writes them to the store."""

    def __init__(self, store: PostStore, items: Sequence[Item], version: int, live_at: int | None = None) -> None:
        """`live_at` is the current time if `items` come from a live feed, and None if they come from an archive."""
        self.version = version
        self.live_at = live_at
        self.modified_posts: dict[str, StoredPost] = {}
        """The posts to write, by post id."""
        self.new_post_ids: set[str] = set()
        """The keys of `modified_posts` that are not yet in the store."""
        self.added_post_counts: Counter[str] = Counter()
        """The number of posts added to each thread, by claim id."""
        self.aliases: dict[str, str] = {}
        """The post id of each new alias."""
        self.tombstones: dict[str, int | None] = {}
        """The deletion time of each deleted id that is not a stored post: a repost, or a post that has not arrived."""
        self.deleted_authors: dict[str, int | None] = {}
        """The deletion time of each deleted account, by author id."""
        self.reposts: list[Repost] = []
        self.dead_letters: dict[int, DeadLetter] = {}
        """By index in `items`."""

        self._store = store
        self._prefetch_rows(items)
        self.outcomes = [self._apply_item(index, item) for index, item in enumerate(items)]
        self._apply_tombstones()
        self._assign_claim_ids()

    def get_changed_posts(self) -> dict[str, list[StoredPost]]:
        """Return the posts whose modification can affect the verdict history, by claim id."""
        posts_by_claim = defaultdict(list)
        for stored in self.modified_posts.values():
            is_revised = stored.revisions and stored.revisions[-1].version == self.version
            if stored.claim_id is not None and (is_revised or stored.version == self.version):
                posts_by_claim[stored.claim_id].append(stored)
        return posts_by_claim

    def _prefetch_rows(self, items: Sequence[Item]) -> None:
        """Read the stored rows that `items` refer to. The `_known_*` mappings hold these and the new ones."""
        referenced_ids: set[str | None] = set()
        author_ids: set[str | None] = set()
        deleted_author_ids = set()
        for item in items:
            if isinstance(item, Post):
                referenced_ids.update((item.id, item.root_id or item.parent_id, item.parent_id, *item.aliases))
                author_ids.add(item.author_id)
            elif isinstance(item, Edit | Delete):
                referenced_ids.add(item.id)
            elif isinstance(item, Repost):
                referenced_ids.add(item.id)
                author_ids.add(item.author_id)
            elif isinstance(item, DeleteAuthor):
                deleted_author_ids.add(item.author_id)
        post_ids = {post_id for post_id in referenced_ids if post_id}
        self._known_aliases = self._store.get_aliases(post_ids)
        post_ids.update(self._known_aliases.values())
        self._known_posts = {stored.post.id: stored for stored in self._store.get_posts(post_ids)}
        self._known_tombstones = self._store.get_tombstones(post_ids)
        author_ids_by_hash = {hash_author_id(author_id): author_id for author_id in author_ids if author_id}
        self._known_deleted_authors = {
            author_ids_by_hash[author_hash]: deleted_at
            for author_hash, deleted_at in self._store.get_deleted_authors(author_ids_by_hash).items()
        }
        if deleted_author_ids:
            self._cache_posts(self._store.get_posts_by_authors(deleted_author_ids))

    def _cache_posts(self, stored_posts: Iterable[StoredPost]) -> list[StoredPost]:
        """Add `stored_posts` to `_known_posts` and return them. An instance that is already in memory is preferred."""
        return [self._known_posts.setdefault(stored.post.id, stored) for stored in stored_posts]

    def _find_post(self, id_or_alias: str) -> StoredPost | None:
        posts = self._known_posts
        return posts.get(id_or_alias) or posts.get(self._known_aliases.get(id_or_alias, id_or_alias))

    def _apply_item(self, index: int, item: Item) -> Outcome:
        if isinstance(item, Post):
            return self._apply_post(index, remove_self_references(item))
        if isinstance(item, Edit):
            edited_post = Post(item.id, item.text, edited_at=item.seen_at)
            if stored := self._find_post(item.id):
                edited_post.id = stored.post.id
                return self._merge_copy(stored, edited_post)
            self._add_post(edited_post).placed = False
            return "edit"
        if isinstance(item, Delete):
            if stored := self._find_post(item.id):
                self._delete_post(stored, item.seen_at)
            else:
                self.tombstones[item.id] = self._known_tombstones.setdefault(item.id, item.seen_at)
            return "delete"
        if isinstance(item, DeleteAuthor):
            self.deleted_authors[item.author_id] = self._known_deleted_authors.setdefault(item.author_id, item.seen_at)
            return "delete"
        if isinstance(item, Repost):
            self.reposts.append(item)
            return "repost"
        if isinstance(item, Skipped):
            return item.outcome
        self.dead_letters[index] = item
        return "dead_letter"

    def _apply_post(self, index: int, post: Post) -> Outcome:
        stored = self._known_posts.get(post.id)
        if stored is not None and stored.placed:
            if conflict := find_id_conflict(stored.post, post):
                reason = f"id clash: the stored post with this id has {conflict}. Keep archives apart with --source"
                return self._apply_item(index, DeadLetter(f"post {post.id}", reason))
            outcome = self._merge_copy(stored, post)
        elif post.seen_at is None and not (post.parent_id or post.root_id):
            return self._apply_item(index, DeadLetter(f"post {post.id}", "a claim needs a possible date"))
        else:
            outcome = "stored"
            if stored is None:
                self._add_post(post)
            else:
                self._merge_copy(stored, post)
                stored.placed = True
        for alias in post.aliases:
            if alias not in self._known_aliases:
                self.aliases[alias] = self._known_aliases[alias] = post.id
        return outcome

    def _add_post(self, post: Post) -> StoredPost:
        stored = StoredPost(redact_post(post) if post.deleted else post, self.version)
        stored.live_at = self.live_at
        self._known_posts[post.id] = self.modified_posts[post.id] = stored
        self.new_post_ids.add(post.id)
        if post.edited_at:
            stored.revisions = (Revision(self.version, "edit", post.edited_at),)
        return stored

    def _merge_copy(self, stored: StoredPost, copy: Post) -> Outcome:
        if stored.live_at is not None and self.live_at is None:
            stored.live_at = None
            self.modified_posts[stored.post.id] = stored
        if copy == stored.post:
            return "duplicate"
        outcome: Outcome = "duplicate"
        if not stored.post.deleted:
            if copy.deleted:
                self._delete_post(stored, None)
                outcome = "delete"
            elif copy.edited_at and all(revision.at != copy.edited_at for revision in stored.revisions):
                self._add_revision(stored, Revision(self.version, "edit", copy.edited_at))
                outcome = "edit"
        old = stored.post
        new = stored.post = merge_posts(old, copy)
        if new != old:
            self.modified_posts[old.id] = stored
            if (new.parent_id, new.root_id, not new.seen_at) != (old.parent_id, old.root_id, not old.seen_at):
                if stored.claim_id is not None:
                    self._add_revision(stored, Revision(self.version, "moved"))
            elif new.seen_at != old.seen_at or (new.text != old.text and outcome == "duplicate"):
                stored.version = self.version
        return outcome

    def _add_revision(self, stored: StoredPost, revision: Revision) -> None:
        stored.revisions += (revision,)
        self.modified_posts[stored.post.id] = stored

    def _delete_post(self, stored: StoredPost, deleted_at: int | None) -> None:
        if not stored.post.deleted:
            stored.post = redact_post(stored.post)
            self._add_revision(stored, Revision(self.version, "delete", deleted_at))

    def _apply_tombstones(self) -> None:
        """Apply the deletes that arrived before their posts, and the deletes of accounts."""
        tombstones, deleted_authors = self._known_tombstones, self._known_deleted_authors
        for post_id, deleted_at in tombstones.items():
            if stored := self._find_post(post_id):
                self._delete_post(stored, deleted_at)
        if deleted_authors:
            for stored in self._known_posts.values():
                if stored.post.author_id in deleted_authors:
                    self._delete_post(stored, deleted_authors[stored.post.author_id])
        self.reposts = [
            repost for repost in self.reposts if repost.id not in tombstones and repost.author_id not in deleted_authors
        ]

    def _assign_claim_ids(self) -> None:
        """Give each post the claim id of its anchor, and propagate it to the orphans in memory and in the store."""
        orphans_by_anchor: dict[str, list[StoredPost]] = defaultdict(list)
        assignments: list[tuple[StoredPost, str]] = []
        for stored in self.modified_posts.values():
            if stored.claim_id is None and stored.placed:
                if (anchor_id := stored.anchor_id) is None:
                    assignments.append((stored, stored.post.id))
                elif (anchor := self._find_post(anchor_id)) and anchor.claim_id is not None:
                    assignments.append((stored, anchor.claim_id))
                else:
                    orphans_by_anchor[anchor_id].append(stored)

        # Post id or alias -> claim id, for the anchors whose orphans have not been read from the store yet.
        new_anchors = {
            alias: claim_id
            for alias, post_id in self.aliases.items()
            if (claim_id := self._known_posts[post_id].claim_id)
        }
        while assignments or new_anchors:
            while assignments:
                stored, claim_id = assignments.pop()
                if stored.claim_id is None:
                    stored.claim_id, stored.version = claim_id, self.version
                    self.modified_posts[stored.post.id] = stored
                    self.added_post_counts[claim_id] += 1
                    for id_or_alias in (stored.post.id, *stored.post.aliases):
                        new_anchors[id_or_alias] = claim_id
                        if id_or_alias in orphans_by_anchor:
                            assignments.extend((orphan, claim_id) for orphan in orphans_by_anchor.pop(id_or_alias))
            for stored in self._cache_posts(self._store.get_orphans(new_anchors)):
                if stored.claim_id is None and (anchor_id := stored.anchor_id):
                    if anchor_id in new_anchors:
                        assignments.append((stored, new_anchors[anchor_id]))
                    else:
                        orphans_by_anchor[anchor_id].append(stored)
            new_anchors = {}
