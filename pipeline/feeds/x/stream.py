"""Reads X's v2 streams. They have no cursor, so every disconnection is a gap."""

from collections.abc import Collection, Iterator
from math import ceil
from typing import NamedTuple, NoReturn

import aiohttp
import msgspec
from yarl import URL

from claimwatch.agents.parsers.dispatch import PayloadParser
from claimwatch.agents.parsers.validation import MAX_RECORD_BYTES, NOT_A_POST
from claimwatch.pipeline.console.output import log_progress
from claimwatch.pipeline.feeds.buffered_sink import BufferedSink
from claimwatch.pipeline.feeds.checkpoints import Gap, StreamPosition
from claimwatch.pipeline.feeds.http import (
    ConnectionClosedError,
    HttpStatusError,
    describe_error,
    format_error_object,
    redact_url,
)
from claimwatch.pipeline.feeds.reconnection import BackoffPolicy, ReadWatchdog, read_with_reconnect
from claimwatch.pipeline.feeds.time_format import format_duration, format_timestamp
from claimwatch.pipeline.feeds.x.api import create_api_error
from claimwatch.schemas.errors import ClaimwatchError
from claimwatch.schemas.timestamps import SECOND, get_current_microseconds

BACKOFF_POLICY = BackoffPolicy(
    network_increment=0.25, network_max=16, http_error_initial=5, http_error_max=320, rate_limit_initial=60
)
DEFAULT_STALL_SECONDS = 25
"""X sends a keep-alive line at least every 20 s."""

_MINUTE = 60 * SECOND
_MAX_BACKFILL_MINUTES = 5
_BACKFILL_MARGIN = 20 * SECOND
_POST_FIELDS_QUERY = {
    "tweet.fields": "author_id,created_at,conversation_id,referenced_tweets,note_tweet,edit_history_tweet_ids,lang,"
    "entities,attachments,public_metrics",
    "expansions": "author_id,referenced_tweets.id,attachments.media_keys",
    "media.fields": "alt_text",
}
_STREAMS_BY_KIND: dict[str, dict[str, tuple[str, int]]] = {
    "filtered": {"filtered": ("tweets/search", 0)},
    "sample": {"sample": ("tweets/sample", 0)},
    "sample10": {"sample10": ("tweets/sample10", 2)},
    "firehose": {"firehose": ("tweets/firehose", 20)},
    "compliance": {"post-compliance": ("tweets/compliance", 4), "user-compliance": ("users/compliance", 4)},
}
"""Maps each value of --stream to its streams, and each stream's name to its path and partition count."""


class StreamEndpoint(NamedTuple):
    name: str
    url: URL


def build_endpoints(base_url: URL, kinds: Collection[str], partitions: Collection[int]) -> list[StreamEndpoint]:
    """Return one endpoint per stream and partition. Non-empty `partitions` restricts every partitioned stream."""
    streams = {name: stream for kind in kinds for name, stream in _STREAMS_BY_KIND[kind].items()}
    max_partition = max(partition_count for _, partition_count in streams.values())
    if partitions and not 1 <= min(partitions) <= max(partitions) <= max_partition:
        valid_range = f"partitions 1 to {max_partition}" if max_partition else "no partitions"
        raise ClaimwatchError(f"--partitions: the {' or '.join(kinds)} stream has {valid_range}.")
    endpoints = []
    for name, (path, partition_count) in streams.items():
        url = (base_url / "2" / path / "stream").with_query({} if "compliance" in name else _POST_FIELDS_QUERY)
        if not partition_count:
            endpoints.append(StreamEndpoint(name, url))
        endpoints += [
            StreamEndpoint(f"{name} {partition}", url.update_query(partition=partition))
            for partition in range(1, partition_count + 1)
            if not partitions or partition in partitions
        ]
    return endpoints


class _LineSplitter:
    """Buffers at most `MAX_RECORD_BYTES + 1` bytes of a partial line, which suffices for the parser to reject it."""

    def __init__(self) -> None:
        self._partial_line = bytearray()

    def split_chunk(self, chunk: bytes) -> Iterator[bytes]:
        """Return the non-blank lines that `chunk` completes."""
        *lines, remainder = chunk.split(b"\n")
        if lines and self._partial_line:
            lines[0], self._partial_line = bytes(self._partial_line) + lines[0], bytearray()
        self._partial_line += remainder[: MAX_RECORD_BYTES + 1 - len(self._partial_line)]
        return filter(None, map(bytes.strip, lines))


class XStreamReader:
    """Reads one endpoint. Its position is the arrival time up to which it has received every post."""

    def __init__(
        self,
        endpoint: StreamEndpoint,
        sink: BufferedSink,
        saved_position: StreamPosition | None,
        backfill: bool,
        stall_seconds: float | None,
    ) -> None:
        self._stream, self._url = endpoint
        self._sink = sink
        self._reached_at = saved_position.reached_at if saved_position else None
        self._backfill = backfill
        self._stall_seconds = stall_seconds or DEFAULT_STALL_SECONDS
        self._parser = PayloadParser()
        self._gap_cause: str | None = "the feed was not running"
        """The cause of the open gap, or None while data arrives."""

    async def run(self, session: aiohttp.ClientSession) -> NoReturn:
        self._session = session
        self._record_gap(ended_at=None)
        await read_with_reconnect(
            f"X {self._stream}", self._read_connection, self._sink, BACKOFF_POLICY, self._stall_seconds, self._on_error
        )

    def _on_error(self, error: BaseException) -> None:
        if isinstance(error, HttpStatusError) and not error.is_transient:
            raise create_api_error(f"the {self._stream} stream", error)
        self._gap_cause = self._gap_cause or describe_error(error)
        self._record_gap(ended_at=None)

    def _record_gap(self, ended_at: int | None) -> None:
        if self._reached_at and self._gap_cause:
            self._sink.batch.checkpoint.add_gap(Gap(self._stream, self._reached_at, ended_at, self._gap_cause))

    async def _read_connection(self, watchdog: ReadWatchdog) -> None:
        backfill_minutes, url = 0, self._url
        if self._backfill and self._reached_at:
            missed_duration = get_current_microseconds() - self._reached_at + _BACKFILL_MARGIN
            backfill_minutes = min(ceil(missed_duration / _MINUTE), _MAX_BACKFILL_MINUTES)
            url = url.update_query(backfill_minutes=max(backfill_minutes, 1))
        backfill_duration, stall_duration = backfill_minutes * _MINUTE, round(self._stall_seconds * SECOND)
        sink, endpoint, splitter = self._sink, redact_url(url), _LineSplitter()
        async with self._session.get(url) as response:
            connected_at = arrival_time = position_frozen_until = get_current_microseconds()
            async for chunk in response.content.iter_any():
                previous_arrival_time, arrival_time = arrival_time, get_current_microseconds()
                if arrival_time - previous_arrival_time > stall_duration or watchdog.was_blocked:
                    # X disconnects a slow reader, and data from the socket buffer does not reveal when that happened.
                    position_frozen_until, watchdog.was_blocked = arrival_time + stall_duration, False
                location = f"X {self._stream}, at {format_timestamp(arrival_time)}"
                disconnect_reason = None
                for line in splitter.split_chunk(chunk):
                    items = self._parser.parse_payload(line, location, arrival_time)[1]
                    sink.add_payload(line, items)
                    if items != [NOT_A_POST] or not (disconnect_reason := _parse_disconnect_reason(line)):
                        watchdog.has_progressed = True
                if arrival_time >= position_frozen_until and (watchdog.has_progressed or chunk.isspace()):
                    self._close_gap(connected_at - backfill_duration)
                    # Backfilled posts arrive first. Until all can have arrived, a restart must request them again.
                    remaining_backfill = max(0, connected_at + backfill_duration - arrival_time)
                    self._reached_at = max(self._reached_at or 0, arrival_time - remaining_backfill)
                    sink.batch.checkpoint.positions[self._stream] = StreamPosition(endpoint, self._reached_at)
                if disconnect_reason:
                    raise ConnectionClosedError(disconnect_reason)
                await watchdog.reset_timeout()

    def _close_gap(self, ended_at: int) -> None:
        if not self._gap_cause:
            return
        self._record_gap(ended_at)
        if self._reached_at and ended_at > self._reached_at:
            duration = format_duration(ended_at - self._reached_at)
            log_progress(f"X {self._stream}: recorded a gap of {duration} from {format_timestamp(self._reached_at)}.")
        self._gap_cause = None
        self._sink.request_flush()


def _parse_disconnect_reason(line: bytes) -> str | None:
    """Return the reason if `line` announces a disconnection. Other error lines concern single posts, and give None."""
    if b"disconnect" not in line and b"connection_issue" not in line:
        return None
    try:
        message = msgspec.json.decode(line, type=dict[str, object])
    except msgspec.DecodeError, ValueError:
        return None
    return None if "data" in message else format_error_object(message) or "X is closing the connection"
