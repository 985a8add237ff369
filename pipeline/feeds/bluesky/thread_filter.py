"""Selects the Bluesky posts to keep, and fetches the threads whose claim the feed did not see."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from typing import NoReturn

from claimwatch.agents.parsers.validation import FILTERED
from claimwatch.infra.clients.retry import retry_transient_errors
from claimwatch.pipeline.console.output import log_progress
from claimwatch.pipeline.feeds.bluesky.appview import AppViewClient, FetchError
from claimwatch.pipeline.feeds.bluesky.orphan_buffer import OrphanReplyBuffer, RecentIdSet
from claimwatch.pipeline.feeds.buffered_sink import BufferedSink, PayloadBatch
from claimwatch.pipeline.feeds.checkpoints import Checkpoint, KnownIds
from claimwatch.pipeline.feeds.http import HttpStatusError
from claimwatch.schemas.items import Item, Post, Repost

type PostPredicate = Callable[[Post], bool]

_POLL_INTERVAL_SECONDS = 0.1
_FETCH_ERROR_DELAY_SECONDS = 60


class ThreadFilter:
    """Keeps the claims that satisfy `predicate`, their quotes, and all replies to both; or all posts if it is None.

    Deletes are always kept, because a delete does not identify its post's thread. The followed claims are saved in
    the checkpoint instead of being read from the `claims` table, which can lag by hours.
    """

    def __init__(self, stream: str, sink: BufferedSink, predicate: PostPredicate | None, fetch_after: int) -> None:
        self._stream = stream
        self._sink = sink
        self._predicate = predicate
        self._orphans = OrphanReplyBuffer(fetch_after) if fetch_after else None
        self._followed_ids = RecentIdSet()
        self._evaluated_ids = RecentIdSet()
        """Claims that were seen or requested, whose replies must not trigger a fetch."""
        self._unfetched_ids = deque(
            retry_transient_errors(lambda: sink.store.list_unfetched_claims(stream), sink.stop_event)
        )

    def set_predicate(self, predicate: PostPredicate) -> None:
        """Replace the predicate. A claim that the old one rejected is re-evaluated if it receives more replies."""
        self._predicate, self._evaluated_ids = predicate, RecentIdSet()

    def follow_claim(self, claim_id: str, checkpoint: Checkpoint, is_complete: bool = True) -> None:
        self._followed_ids.add(claim_id)
        checkpoint.followed_claims[self._stream, claim_id] = is_complete

    async def filter_batch(self, batch: PayloadBatch) -> Sequence[Item]:
        """Return the items of `batch`, with `FILTERED` substituted for each rejected one."""
        self._followed_ids.evict_expired()
        self._evaluated_ids.evict_expired()
        if (predicate := self._predicate) is None:
            for item in batch.items:
                if type(item) is Post:
                    self._track_unfollowed_post(item)
            return batch.items
        known_ids = await self._find_known_ids(batch.items)
        selected_items: list[Item] = []
        for item in batch.items:
            if type(item) is Post:
                selected_items += self._filter_post(item, predicate, known_ids, batch.checkpoint)
            elif type(item) is Repost and not self._is_followed(item.post_id, known_ids):
                selected_items.append(FILTERED)
            else:
                selected_items.append(item)
        return selected_items

    async def _find_known_ids(self, items: Sequence[Item]) -> KnownIds:
        referenced_ids: set[str | None] = set()
        for item in items:
            if type(item) is Post:
                referenced_ids.update((item.root_id, item.quoted_id, item.id if item.edited_at else None))
            elif type(item) is Repost:
                referenced_ids.add(item.post_id)
        uncached_ids = [post_id for post_id in referenced_ids if post_id and post_id not in self._followed_ids]
        if not uncached_ids:
            return KnownIds(set(), set(), set())
        return await self._query_known_ids(uncached_ids)

    async def _query_known_ids(self, post_ids: list[str]) -> KnownIds:
        return await self._sink.call_store(lambda: self._sink.store.find_known_ids(self._stream, post_ids))

    def _is_followed(self, post_id: str | None, known_ids: KnownIds) -> bool:
        return post_id in self._followed_ids or post_id in known_ids.followed_claims

    def _filter_post(
        self, post: Post, predicate: PostPredicate, known_ids: KnownIds, checkpoint: Checkpoint
    ) -> Sequence[Item]:
        quotes_followed_claim = self._is_followed(post.quoted_id, known_ids)
        if post.root_id is None and (quotes_followed_claim or predicate(post)):
            self.follow_claim(post.id, checkpoint)
            return [post, *self._release_orphans(post.id)]
        if self._is_followed(post.root_id, known_ids) or post.root_id in known_ids.in_followed_threads:
            return [post]
        self._track_unfollowed_post(post)
        edits_kept_post = post.edited_at and (post.id in known_ids.stored or self._is_followed(post.id, known_ids))
        return [post if quotes_followed_claim or edits_kept_post else FILTERED]

    def _track_unfollowed_post(self, post: Post) -> None:
        if self._orphans is None:
            return
        if post.root_id is None:
            self._release_orphans(post.id)
        elif post.root_id not in self._evaluated_ids:
            self._orphans.add_reply(post.root_id, post)

    def _release_orphans(self, claim_id: str) -> Sequence[Post]:
        """Mark a claim as evaluated, and remove and return the replies that arrived before it."""
        self._evaluated_ids.add(claim_id)
        return self._orphans.pop_replies(claim_id) if self._orphans else ()

    async def fetch_missed_threads(self, appview: AppViewClient) -> NoReturn:
        """Fetch the unseen claims, those with the most replies first, and the earlier replies of the selected ones."""
        while True:
            if self._unfetched_ids:
                claim_id: str | None = self._unfetched_ids[0]
            else:
                claim_id = self._orphans.find_most_replied_claim() if self._orphans else None
            if not claim_id:
                await asyncio.sleep(_POLL_INTERVAL_SECONDS)
                continue
            try:
                if self._unfetched_ids:
                    await self.fetch_thread(appview, self._unfetched_ids.popleft())
                else:
                    await self._evaluate_unseen_claim(appview, claim_id)
            except FetchError as error:
                self._release_orphans(claim_id)
                cause = error.__cause__
                if cause and not (isinstance(cause, HttpStatusError) and cause.status == 400):  # 400: a deleted post
                    log_progress(
                        f"Cannot fetch a thread from {appview.endpoint}: {error}."
                        " Check --api-url, or disable fetching with --fetch-after 0."
                    )
                    await asyncio.sleep(_FETCH_ERROR_DELAY_SECONDS)

    async def _evaluate_unseen_claim(self, appview: AppViewClient, root_id: str) -> None:
        """Fetch the post that buffered replies name as `root_id`. If its claim is selected, queue the thread."""
        if self._predicate is None and (await self._query_known_ids([root_id])).stored:
            self._release_orphans(root_id)
            return
        claim_id = root_id
        body, claim = await appview.fetch_post(claim_id)
        if isinstance(claim, Post) and claim.root_id:  # `root_id` is itself a reply.
            body, claim = await appview.fetch_post(claim_id := claim.root_id)
        buffered_replies = [*self._release_orphans(root_id), *self._release_orphans(claim_id)]
        if not isinstance(claim, Post):
            return
        predicate, followed_ids, sink = self._predicate, self._followed_ids, self._sink
        if predicate is None or predicate(claim) or claim.id in followed_ids or claim.quoted_id in followed_ids:
            sink.add_payload(body, ())
            # Without a predicate, the buffered replies were delivered on arrival.
            sink.batch.preselected_items += [claim, *(buffered_replies if predicate else ())]
            self.follow_claim(claim_id, sink.batch.checkpoint, is_complete=False)
            self._unfetched_ids.append(claim_id)

    async def fetch_thread(self, appview: AppViewClient, claim_id: str) -> int:
        """Add the entire thread of `claim_id` to the sink, follow it, and return its post count."""
        sink, post_count = self._sink, 0
        self._followed_ids.add(claim_id)
        async for body, items in appview.fetch_thread(claim_id):
            sink.add_payload(body, ())
            sink.batch.preselected_items += items
            post_count += sum(type(item) is Post for item in items)
            await sink.wait_for_capacity()
        self.follow_claim(claim_id, sink.batch.checkpoint)
        return post_count
