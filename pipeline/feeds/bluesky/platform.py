"""The Bluesky platforms: the filtered network for `feed` and `watch`, and a single thread for `follow`."""

import asyncio
from collections.abc import Mapping
from typing import NoReturn

from yarl import URL

from claimwatch.infra.clients.postgres import Connection
from claimwatch.pipeline.archives.thread_filter import Selection
from claimwatch.pipeline.console.output import log_progress
from claimwatch.pipeline.feeds.bluesky.appview import AppViewClient, FetchError, parse_post_url
from claimwatch.pipeline.feeds.bluesky.jetstream import JetstreamReader
from claimwatch.pipeline.feeds.bluesky.thread_filter import PostPredicate, ThreadFilter
from claimwatch.pipeline.feeds.buffered_sink import BufferedSink
from claimwatch.pipeline.feeds.checkpoints import StreamPosition
from claimwatch.pipeline.feeds.config import BlueskyConfig, FollowConfig, JetstreamConfig
from claimwatch.pipeline.feeds.http import create_session, parse_url, redact_url
from claimwatch.pipeline.feeds.keywords import KeywordMatcher, add_keywords, parse_keywords
from claimwatch.schemas.errors import ClaimwatchError
from claimwatch.schemas.items import Post
from claimwatch.schemas.timestamps import SECOND, get_current_microseconds

PUBLIC_API_URL = URL("https://public.api.bsky.app")
_KEYWORD_POLL_SECONDS = 1
_RETENTION_POLL_SECONDS = 600
_MAX_LOGGED_KEYWORDS = 20
_MAX_INDEX_LAG = 60 * SECOND
"""A fetched thread can lack its newest replies, so `follow` starts its stream this much earlier."""


def resolve_urls(config: JetstreamConfig) -> tuple[URL, URL]:
    """Return the URLs of Jetstream and the AppView.

    Without `api_url`, Bluesky's own Jetstream hosts use its public AppView, and any other host serves both.
    """
    url = parse_url(config.url, "--url")
    if config.api_url:
        return url, parse_url(config.api_url, "--api-url")
    return url, PUBLIC_API_URL if (url.host or "").endswith(".bsky.network") else url.origin()


class BlueskyPlatform:
    """All of Bluesky's posts, or the threads whose claim matches the keywords and languages."""

    streams = ("jetstream",)

    def __init__(self, config: BlueskyConfig) -> None:
        self.config = config
        self._url, self._api_url = resolve_urls(config)
        self._run_keywords = parse_keywords(config.keywords)
        self.endpoint = redact_url(self._url)

    def prepare_run(self, connection: Connection) -> None:
        add_keywords(connection, self.config.source, self._run_keywords, persistent=False)
        log_progress(f"Reading Jetstream from {self.endpoint}.")

    async def read_streams(self, sink: BufferedSink, saved_positions: Mapping[str, StreamPosition]) -> None:
        config, (stream,) = self.config, self.streams
        keywords = await sink.call_store(sink.store.list_keywords)
        predicate = self._build_predicate(keywords or None) if keywords or config.langs else None
        if predicate is None:
            log_progress("Keeping every post. --keyword and --lang select claims.")
        thread_filter = ThreadFilter(stream, sink, predicate, config.fetch_after)
        sink.item_filter = thread_filter.filter_batch
        reader = JetstreamReader(self._url, stream, sink, saved_positions.get(stream), config.since, config.stall)
        async with create_session() as session, asyncio.TaskGroup() as tasks:
            tasks.create_task(reader.run())
            tasks.create_task(self._poll_keywords(sink, thread_filter, keywords))
            if config.fetch_after:
                tasks.create_task(thread_filter.fetch_missed_threads(AppViewClient(session, self._api_url)))

    def _build_predicate(self, keywords: list[str] | None) -> PostPredicate:
        """Return the claim predicate, and log what it selects.

        `keywords=None` matches any text. An empty list matches none, so that removing the last keyword does not
        select the whole network.
        """
        languages = self.config.langs
        if keywords == []:
            log_progress("No keyword is left: keeping only the threads that are already followed.")
        else:
            conditions = f" in {' or '.join(languages)}" if languages else ""
            if keywords:
                conditions += f" with any of: {', '.join(keywords[:_MAX_LOGGED_KEYWORDS])}"
                if len(keywords) > _MAX_LOGGED_KEYWORDS:
                    conditions += f" and {len(keywords) - _MAX_LOGGED_KEYWORDS} more"
            log_progress(f"Keeping claims{conditions}; and their replies and quotes.")
        selection, matcher = Selection(lang=languages), KeywordMatcher(keywords or ())

        def is_selected(post: Post) -> bool:
            return (not languages or selection.matches_claim(post)) and (keywords is None or matcher.match_post(post))

        return is_selected

    async def _poll_keywords(self, sink: BufferedSink, thread_filter: ThreadFilter, keywords: list[str]) -> NoReturn:
        while True:
            await asyncio.sleep(_KEYWORD_POLL_SECONDS)
            if (stored_keywords := await sink.call_store(sink.store.list_keywords)) != keywords:
                keywords = stored_keywords
                thread_filter.set_predicate(self._build_predicate(keywords))


class SingleThreadPlatform:
    """The thread that contains `config.post`, and the quotes of its claim. The constructor fetches that post."""

    def __init__(self, config: FollowConfig) -> None:
        self.config = config
        self._url, self._api_url = resolve_urls(config)
        self.endpoint = redact_url(self._url)
        self.claim_id = asyncio.run(self._find_claim_id(*parse_post_url(config.post)))
        self.streams = (f"thread {self.claim_id}",)

    async def _find_claim_id(self, actor: str, record_key: str) -> str:
        async with create_session() as session:
            appview = AppViewClient(session, self._api_url)
            subject = f"the post {record_key} of {actor} from {appview.endpoint}"
            try:
                _, post = await appview.fetch_post(await appview.resolve_post_uri(actor, record_key))
            except FetchError as error:
                raise ClaimwatchError(f"Cannot fetch {subject}: {error}. Check the post's URL.") from None
        if not isinstance(post, Post):
            raise ClaimwatchError(f"Cannot parse {subject}. Give the URL of another post in the thread.")
        return post.root_id or post.id

    def prepare_run(self, connection: Connection) -> None:
        log_progress(f"Following {self.claim_id} on {self.endpoint}.")

    async def read_streams(self, sink: BufferedSink, saved_positions: Mapping[str, StreamPosition]) -> None:
        config, (stream,) = self.config, self.streams
        thread_filter = ThreadFilter(stream, sink, lambda post: False, fetch_after=0)
        thread_filter.follow_claim(self.claim_id, sink.batch.checkpoint)
        sink.item_filter = thread_filter.filter_batch
        since = config.since or (None if stream in saved_positions else get_current_microseconds() - _MAX_INDEX_LAG)
        reader = JetstreamReader(self._url, stream, sink, saved_positions.get(stream), since, config.stall)
        async with create_session() as session, asyncio.TaskGroup() as tasks:
            tasks.create_task(reader.run())
            appview = AppViewClient(session, self._api_url)
            await self._fetch_thread(thread_filter, appview, raise_on_error=True)
            while True:
                await asyncio.sleep(_RETENTION_POLL_SECONDS)
                known_ids = await sink.call_store(lambda: sink.store.find_known_ids(stream, [self.claim_id]))
                if not known_ids.followed_claims:  # Retention deleted the thread as idle.
                    await self._fetch_thread(thread_filter, appview, raise_on_error=False)

    async def _fetch_thread(self, thread_filter: ThreadFilter, appview: AppViewClient, raise_on_error: bool) -> None:
        try:
            post_count = await thread_filter.fetch_thread(appview, self.claim_id)
        except FetchError as error:
            message = f"Cannot fetch {self.claim_id}, which starts the thread: {error}."
            if raise_on_error:
                raise ClaimwatchError(message) from None
            log_progress(message)
        else:
            log_progress(f"Fetched {post_count:,} post(s) of the thread.")
