"""The HTTP client of the feeds: URLs, sessions, and the errors that a request raises."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from importlib.metadata import version
from typing import Any

import aiohttp
import msgspec
from yarl import URL

from claimwatch.agents.parsers.validation import MAX_RECORD_BYTES, escape_unprintable
from claimwatch.schemas.errors import ClaimwatchError

MAX_RETRY_DELAY_SECONDS = 16 * 60
"""Slightly longer than the longest rate-limit window of either platform."""
_MAX_ERROR_BODY_BYTES = 64 * 1024


class HttpStatusError(Exception):
    """A response had a status of 300 or above."""

    def __init__(self, status: int, headers: Mapping[str, str], body: bytes) -> None:
        self.status = status
        self._headers = headers
        detail = ""
        with suppress(msgspec.DecodeError, ValueError, RecursionError):
            detail = format_error_object(msgspec.json.decode(body, type=dict[str, Any]))
        super().__init__(f"HTTP {status} ({detail})" if detail else f"HTTP {status}")

    @property
    def is_rate_limit(self) -> bool:
        return self.status in (420, 429)

    @property
    def is_transient(self) -> bool:
        return self.is_rate_limit or self.status == 408 or self.status >= 500

    @property
    def retry_delay_seconds(self) -> float | None:
        return parse_retry_delay(self._headers)


class ConnectionClosedError(Exception):
    """A stream's connection ended. The message can be stored as the cause of a gap."""


REQUEST_ERRORS = (HttpStatusError, ConnectionClosedError, aiohttp.ClientError, OSError)
"""The errors that the server or the network causes. `TimeoutError` is an `OSError`."""


def parse_url(text: str, option_name: str) -> URL:
    """Parse the value of a URL option. WebSocket schemes map to HTTP schemes, so that HTTPS_PROXY applies to them."""
    with suppress(ValueError):
        url = URL(text.strip() if "://" in text else f"https://{text.strip()}")
        if url.host and url.scheme in ("http", "https", "ws", "wss"):
            return url.with_scheme(url.scheme.replace("ws", "http")).with_fragment(None)
    # The message omits the value, which can contain a password.
    raise ClaimwatchError(f"{option_name} is not a valid URL. Use the form https://host or wss://host:port/path.")


def redact_url(url: URL) -> str:
    """Return `url` without its credentials and its query, which can contain an API key."""
    return str(url.with_user(None).with_query(None))


def format_error_object(error_object: Mapping[str, Any]) -> str:
    """Return the messages in a JSON error object of X or Bluesky as one printable line."""
    nested_errors = error_object.get("errors")
    entries = [error_object, *(nested_errors[:3] if isinstance(nested_errors, list) else ())]
    keys = ("error", "title", "message", "detail", "details")
    values = [entry.get(key) for entry in entries if isinstance(entry, dict) for key in keys]
    parts = [part for value in values for part in (value if isinstance(value, list) else [value])]
    return escape_unprintable(": ".join(dict.fromkeys(part for part in parts if isinstance(part, str) and part))[:500])


def parse_retry_delay(headers: Mapping[str, str]) -> float | None:
    """Return the seconds until the server accepts requests again, or None if `headers` impose no delay."""
    with suppress(KeyError, ValueError):
        return min(max(int(headers["retry-after"]), 1), MAX_RETRY_DELAY_SECONDS)
    for prefix in ("x-rate-limit", "ratelimit"):
        with suppress(KeyError, ValueError, OverflowError):
            seconds_until_reset = int(headers[f"{prefix}-reset"]) - time.time()
            if seconds_until_reset > -1 and headers.get(f"{prefix}-remaining", "0") == "0":
                return min(max(seconds_until_reset, 0) + 1, MAX_RETRY_DELAY_SECONDS)
    return None


def describe_error(error: BaseException) -> str:
    """Return a printable description of one of `REQUEST_ERRORS`. It is stored in `feed_gaps.cause`."""
    if isinstance(error, aiohttp.ClientResponseError):  # Its own message contains the unredacted URL.
        return f"an answer that is not the protocol's (HTTP {error.status})"
    if isinstance(error, aiohttp.ClientPayloadError):
        return "the connection was cut"
    if isinstance(error, TimeoutError):
        return "no answer in time"
    return escape_unprintable(str(error) or type(error).__name__)


def create_session(bearer_token: str | None = None) -> aiohttp.ClientSession:
    """Return a session without timeouts whose requests raise `HttpStatusError`, for redirects too.

    `bearer_token` is masked in the error's message, in case the server echoes it.
    """

    async def send_request(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
        if bearer_token:
            request.headers["Authorization"] = f"Bearer {bearer_token}"
        response = await send(request)
        if response.status < 300:
            return response
        async with response:
            body = await read_body(response, _MAX_ERROR_BODY_BYTES)
        if bearer_token:
            body = body.replace(bearer_token.encode(), b"***")
        raise HttpStatusError(response.status, response.headers, body)

    return aiohttp.ClientSession(
        headers={"User-Agent": f"claimwatch/{version('claimwatch')}"},
        timeout=aiohttp.ClientTimeout(),
        middlewares=[send_request],
        trust_env=True,
    )


async def read_body(response: aiohttp.ClientResponse, max_bytes: int = MAX_RECORD_BYTES) -> bytes:
    """Return the body, truncated to `max_bytes + 1` bytes so that the caller can detect an oversized one."""
    try:
        return await response.content.readexactly(max_bytes + 1)
    except asyncio.IncompleteReadError as short_read:
        return short_read.partial
