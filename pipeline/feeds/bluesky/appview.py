"""A client of the AppView, Bluesky's public API for threads."""

import asyncio
import re
import time
from collections.abc import AsyncIterator
from functools import partial
from urllib.parse import unquote

import aiohttp
import msgspec
from yarl import URL

from claimwatch.agents.parsers.bluesky import ThreadResponse, parse_thread
from claimwatch.agents.parsers.json_decoding import decode_json
from claimwatch.agents.parsers.validation import InvalidRecordError, validate_item
from claimwatch.pipeline.console.output import log_progress
from claimwatch.pipeline.feeds.http import (
    REQUEST_ERRORS,
    HttpStatusError,
    describe_error,
    parse_retry_delay,
    read_body,
    redact_url,
)
from claimwatch.pipeline.feeds.reconnection import Backoff, BackoffPolicy
from claimwatch.schemas.errors import ClaimwatchError
from claimwatch.schemas.items import DeadLetter, Item

REQUESTS_PER_SECOND = 5
"""Half of the documented rate limit."""
MAX_REPLY_DEPTH = 10
"""The server returns no deeper replies, whatever depth is requested."""
BACKOFF_POLICY = BackoffPolicy(
    network_increment=0.5, network_max=30, http_error_initial=1, http_error_max=60, rate_limit_initial=5
)

_REQUEST_TIMEOUT_SECONDS = 30
_MAX_ATTEMPTS = 5
_POST_URL = re.compile(r"(?:https?://)?[\w.-]+/profile/(?P<actor>[^/]+)/post/(?P<key>[\w.:~-]+)(?:[/?#].*)?")
_POST_URI = re.compile(r"at://(?P<actor>[^/]+)/app\.bsky\.feed\.post/(?P<key>[\w.:~-]+)")
_X_POST_URL = re.compile(r"\b(?:x|twitter)\.com/.*status/(\d+)")


def parse_post_url(text: str) -> tuple[str, str]:
    """Return the actor (a handle or DID) and the record key in a post's web URL or at:// URI."""
    text = unquote(text.strip().strip("<>"))
    if match := _POST_URL.fullmatch(text) or _POST_URI.fullmatch(text):
        return match["actor"].removeprefix("@"), match["key"]
    if match := _X_POST_URL.search(text):
        raise ClaimwatchError(
            "`follow` supports only Bluesky posts. On X, which charges for reads, follow a thread's new replies with:"
            f" claimwatch watch x --rule conversation_id:{match[1]}"
        )
    raise ClaimwatchError(
        "URL does not identify a Bluesky post. Use the form https://bsky.app/profile/HANDLE/post/KEY."
    )


class FetchError(Exception):
    """The AppView did not return the requested data, and an immediate retry would not succeed."""


class _ResolvedHandle(msgspec.Struct):
    did: str


class AppViewClient:
    """Limits its requests to `REQUESTS_PER_SECOND`, and obeys rate-limit headers. Its methods raise `FetchError`."""

    def __init__(self, session: aiohttp.ClientSession, url: URL) -> None:
        self.endpoint = redact_url(url)
        self._session = session
        self._url = url
        self._backoff = Backoff(BACKOFF_POLICY)
        self._next_request_time = 0.0

    async def resolve_post_uri(self, actor: str, record_key: str) -> str:
        """Return a post's id, which contains its author's DID even if `actor` is a handle."""
        if not actor.startswith("did:"):
            try:
                body = await self._call_method("com.atproto.identity.resolveHandle", handle=actor.lower())
                actor = decode_json(body, msgspec.json.Decoder(_ResolvedHandle).decode).did
            except InvalidRecordError as error:
                raise FetchError(str(error)) from None
        return f"at://{actor}/app.bsky.feed.post/{record_key}"

    async def fetch_post(self, uri: str) -> tuple[bytes, Item]:
        """Return the response body and the post in it."""
        body, thread = await self._fetch_subtree(uri, depth=0)
        return body, thread.items[0]

    async def fetch_thread(self, uri: str) -> AsyncIterator[tuple[bytes, list[Item]]]:
        """Fetch the post `uri` and its replies at any depth, and yield each response body with the items it adds.

        A subtree that cannot be fetched yields a dead letter.
        """
        seen_uris, pending_uris = {uri}, [uri]
        while pending_uris:
            subtree_uri = pending_uris.pop()
            try:
                body, subtree = await self._fetch_subtree(subtree_uri, MAX_REPLY_DEPTH)
            except FetchError as error:
                if subtree_uri == uri:
                    raise
                yield b"", [DeadLetter(f"replies to {subtree_uri}", str(error))]
                continue
            pending_uris += set(subtree.truncated_uris) - seen_uris
            seen_uris.update(subtree.truncated_uris)
            # An earlier response contained the root of each deeper subtree.
            yield body, subtree.items if subtree_uri == uri else subtree.items[1:]

    async def _fetch_subtree(self, uri: str, depth: int) -> tuple[bytes, ThreadResponse]:
        body = await self._call_method("app.bsky.feed.getPostThread", uri=uri, depth=str(depth), parentHeight="0")
        location = f"thread {uri}"
        try:
            items, truncated_uris = decode_json(body, partial(parse_thread, location=location))
        except InvalidRecordError as error:
            raise FetchError(str(error)) from None
        if not items:
            raise FetchError("the post is deleted or hidden")
        return body, ThreadResponse([validate_item(item, location) for item in items], truncated_uris)

    async def _call_method(self, method: str, **query: str) -> bytes:
        """Return the body of an XRPC query. Rate limits do not count towards `_MAX_ATTEMPTS`."""
        failure_count = 0
        while True:
            await asyncio.sleep(self._next_request_time - time.monotonic())
            self._delay_next_request(1 / REQUESTS_PER_SECOND)
            try:
                url = self._url / "xrpc" / method
                async with asyncio.timeout(_REQUEST_TIMEOUT_SECONDS), self._session.get(url, params=query) as response:
                    self._delay_next_request(parse_retry_delay(response.headers) or 0)
                    body = await read_body(response)
                self._backoff.reset_delays()
                return body
            except REQUEST_ERRORS as error:
                if isinstance(error, HttpStatusError) and not error.is_transient:
                    raise FetchError(str(error)) from error
                self._delay_next_request(delay := self._backoff.compute_next_delay(error))
                if isinstance(error, HttpStatusError) and error.is_rate_limit:
                    log_progress(f"{self.endpoint}: {error}. Fetching threads again in {delay:.4g} s.")
                elif (failure_count := failure_count + 1) == _MAX_ATTEMPTS:
                    raise FetchError(describe_error(error)) from error

    def _delay_next_request(self, seconds: float) -> None:
        self._next_request_time = max(self._next_request_time, time.monotonic() + seconds)
