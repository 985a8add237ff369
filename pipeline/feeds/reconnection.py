"""Keeps a stream connected: stall detection, backoff and the reconnect loop."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import NoReturn

from claimwatch.pipeline.console.output import log_progress
from claimwatch.pipeline.feeds.buffered_sink import BufferedSink
from claimwatch.pipeline.feeds.http import (
    MAX_RETRY_DELAY_SECONDS,
    REQUEST_ERRORS,
    ConnectionClosedError,
    HttpStatusError,
    describe_error,
)

_STABLE_CONNECTION_SECONDS = 30
"""A connection that outlasts its stall timeout by this much resets the backoff, even if it received no new data."""


@dataclass(frozen=True)
class BackoffPolicy:
    """Retry delays in seconds. They grow linearly from 0 after network errors, and double after HTTP errors."""

    network_increment: float
    network_max: float
    http_error_initial: float
    http_error_max: float
    rate_limit_initial: float


class Backoff:
    """Tracks one delay each for network errors, rate limits and other HTTP errors."""

    def __init__(self, policy: BackoffPolicy) -> None:
        self._policy = policy
        self.reset_delays()

    def reset_delays(self) -> None:
        self._network_delay = self._http_error_delay = self._rate_limit_delay = 0.0

    def compute_next_delay(self, error: BaseException) -> float:
        """Return the seconds to wait after `error`, and increase the delay for the next error of its kind."""
        policy = self._policy
        if not isinstance(error, HttpStatusError):
            delay = self._network_delay
            self._network_delay = min(delay + policy.network_increment, policy.network_max)
            return delay
        if error.is_rate_limit:
            doubled_delay = 2 * self._rate_limit_delay or policy.rate_limit_initial
            self._rate_limit_delay = min(doubled_delay, MAX_RETRY_DELAY_SECONDS)
            return error.retry_delay_seconds or self._rate_limit_delay
        self._http_error_delay = min(2 * self._http_error_delay or policy.http_error_initial, policy.http_error_max)
        return max(self._http_error_delay, error.retry_delay_seconds or 0)


class ReadWatchdog:
    """Ends one connection if it receives nothing for `stall_seconds`."""

    def __init__(self, sink: BufferedSink, stall_seconds: float) -> None:
        self.has_progressed = False
        """Set by the reader when it receives new data. The backoff is then reset when the connection ends."""
        self.was_blocked = False
        """Backpressure from the sink paused reading for over a tenth of `stall_seconds`."""
        self._sink = sink
        self._stall_seconds = stall_seconds
        self._next_reset_time = 0.0

    @asynccontextmanager
    async def enforce_timeout(self) -> AsyncIterator[None]:
        """Cancel the block and raise `ConnectionClosedError` when the timeout expires."""
        try:
            async with asyncio.timeout(self._stall_seconds) as self._timeout:
                yield
        except TimeoutError:
            raise ConnectionClosedError(f"nothing came for {self._stall_seconds:g} s") from None

    async def reset_timeout(self) -> None:
        """Call after each read. Blocks while the sink is full, with the timeout suspended."""
        if self._timeout.expired():
            await asyncio.sleep(0)  # Receive the pending cancellation: an expired timeout cannot be rescheduled.
        if self._sink.is_full:
            self._timeout.reschedule(None)
            start_time = time.monotonic()
            await self._sink.wait_for_capacity()
            self.was_blocked |= time.monotonic() - start_time > self._stall_seconds / 10
            self._next_reset_time = 0
        if (now := time.monotonic()) >= self._next_reset_time:
            reset_interval = self._stall_seconds / 20
            self._next_reset_time = now + reset_interval
            self._timeout.reschedule(asyncio.get_running_loop().time() + self._stall_seconds + reset_interval)


async def read_with_reconnect(
    stream_label: str,
    read_connection: Callable[[ReadWatchdog], Awaitable[None]],
    sink: BufferedSink,
    policy: BackoffPolicy,
    stall_seconds: float,
    on_error: Callable[[BaseException], None],
) -> NoReturn:
    """Call `read_connection` repeatedly, with backoff.

    `on_error` receives the error that ended each connection, and raises to stop the retries.
    """
    backoff = Backoff(policy)
    while True:
        watchdog, start_time = ReadWatchdog(sink, stall_seconds), time.monotonic()
        try:
            async with watchdog.enforce_timeout():
                await read_connection(watchdog)
            raise ConnectionClosedError("the server closed the connection")
        except REQUEST_ERRORS as error:
            on_error(error)
            if watchdog.has_progressed or time.monotonic() - start_time > stall_seconds + _STABLE_CONNECTION_SECONDS:
                backoff.reset_delays()
            delay = backoff.compute_next_delay(error)
            delay_text = f" in {delay:.4g} s" if delay else ""
            log_progress(f"{stream_label}: {describe_error(error)}. Reconnecting{delay_text}.")
        await asyncio.sleep(delay)
