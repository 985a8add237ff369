"""Reads Bluesky's Jetstream from a cursor, in protocol version 1 or 2."""

import asyncio
from contextlib import suppress
from typing import NoReturn

import aiohttp
import msgspec
from yarl import URL

from claimwatch.agents.parsers.dispatch import PayloadParser
from claimwatch.agents.parsers.timestamps import from_iso
from claimwatch.agents.parsers.validation import MAX_RECORD_BYTES, NOT_A_POST
from claimwatch.pipeline.console.output import log_progress
from claimwatch.pipeline.feeds.buffered_sink import BufferedSink
from claimwatch.pipeline.feeds.checkpoints import Gap, StreamPosition
from claimwatch.pipeline.feeds.http import (
    ConnectionClosedError,
    HttpStatusError,
    create_session,
    format_error_object,
    redact_url,
)
from claimwatch.pipeline.feeds.reconnection import BackoffPolicy, ReadWatchdog, read_with_reconnect
from claimwatch.pipeline.feeds.time_format import format_duration, format_timestamp
from claimwatch.schemas.errors import ClaimwatchError
from claimwatch.schemas.timestamps import SECOND, get_current_microseconds, validate_timestamp

V1_PATH = "/subscribe"
V2_PATH = "/xrpc/network.bsky.jetstream.subscribeEvents"
BACKOFF_POLICY = BackoffPolicy(
    network_increment=0.25, network_max=16, http_error_initial=1, http_error_max=60, rate_limit_initial=5
)
DEFAULT_STALL_SECONDS = 30

_COLLECTIONS = ("app.bsky.feed.post", "app.bsky.feed.repost")
_MIN_TIME_CURSOR = 10**15
"""The server interprets a smaller cursor as a sequence number."""
_RESUME_OVERLAP = 2 * SECOND
_CROSS_SERVER_RESUME_OVERLAP = 30 * SECOND
"""Longer, because each server assigns its own timestamp to an event."""
_MAX_SEQUENCE_JUMP = 1000
_CLOSE_TIMEOUT_SECONDS = 0.1
_MAX_LIVE_LAG = 10 * SECOND
_REWIND_TOLERANCE = 60 * SECOND


class _Event(msgspec.Struct, gc=False):
    seq: int | None = None
    time: str | None = None


class _Frame(msgspec.Struct, gc=False):
    """The position fields of both versions: `time_us` and `cursor` in version 1, `payload` in version 2."""

    time_us: int | None = None
    cursor: int | None = None
    payload: _Event | None = None
    error: str | None = None
    message: str | None = None


_decode_frame = msgspec.json.Decoder(_Frame).decode


class JetstreamReader:
    """Reads from the time `since` if given, else from `saved_position`, else from now.

    Events after `saved_position` that are not received are recorded as a gap. A `url` without a path uses version 2,
    and falls back to version 1.
    """

    def __init__(
        self,
        url: URL,
        stream: str,
        sink: BufferedSink,
        saved_position: StreamPosition | None,
        since: int | None,
        stall_seconds: float | None,
    ) -> None:
        self._detects_version = url.path in ("", "/")
        self._url = url.with_path(V2_PATH, keep_query=True) if self._detects_version else url
        self._stream = stream
        self._sink = sink
        self._position = saved_position
        self._since = since
        self._stall_seconds = stall_seconds or DEFAULT_STALL_SECONDS
        self._parser = PayloadParser()
        self._max_event_time = saved_position.reached_at if saved_position else 0
        self._resumes_by_sequence = True
        self._resumes_with_overlap = True
        self._is_catching_up = False

    async def run(self) -> NoReturn:
        async with create_session() as self._session:
            await read_with_reconnect(
                "Jetstream", self._read_connection, self._sink, BACKOFF_POLICY, self._stall_seconds, self._on_error
            )

    def _on_error(self, error: BaseException) -> None:
        if isinstance(error, HttpStatusError) and not error.is_transient:
            raise ClaimwatchError(f"{redact_url(self._url)} refused the connection: {error}. Check --url.")

    def _compute_cursor(self) -> int | None:
        if self._since is not None:
            return max(self._since, _MIN_TIME_CURSOR)
        if (position := self._position) is None:
            return None
        if position.endpoint != redact_url(self._url):
            return position.reached_at - _CROSS_SERVER_RESUME_OVERLAP
        if position.sequence and self._resumes_by_sequence:
            return position.sequence
        return position.reached_at - (_RESUME_OVERLAP if self._resumes_with_overlap else 1)

    async def _connect_socket(self) -> tuple[aiohttp.ClientWebSocketResponse[bool], int | None]:
        """Return an open WebSocket and the cursor that it was opened with."""
        while True:
            is_v1 = self._url.path.rstrip("/").endswith(V1_PATH)
            query = [("wantedCollections" if is_v1 else "collections", collection) for collection in _COLLECTIONS]
            if cursor := self._compute_cursor():
                query.append(("cursor", str(cursor)))
            try:
                socket = await self._session.ws_connect(
                    self._url.update_query(query),
                    protocols=() if is_v1 else ("xrpc.v1.json",),
                    max_msg_size=MAX_RECORD_BYTES,
                    decode_text=False,
                )
                return socket, cursor
            except HttpStatusError as error:
                if error.status == 404 and self._detects_version and not is_v1:
                    self._url = self._url.with_path(V1_PATH, keep_query=True)
                elif error.status == 400 and cursor and cursor < _MIN_TIME_CURSOR:
                    # CursorTooOld. The server accepts an expired time cursor, and starts at its oldest event.
                    self._resumes_by_sequence = False
                else:
                    raise

    async def _read_connection(self, watchdog: ReadWatchdog) -> None:
        socket, cursor = await self._connect_socket()
        endpoint, sink, is_first_event = redact_url(self._url), self._sink, True
        resume_time = self._position.reached_at if self._position else 0
        try:
            async for message in socket:
                if message.type is aiohttp.WSMsgType.ERROR:
                    raise ConnectionClosedError(str(message.data))
                payload, arrival_time = message.data, get_current_microseconds()
                event_time, sequence = _parse_position(payload)
                if event_time and is_first_event:
                    self._check_first_event(cursor, event_time, sequence)
                    sink.request_flush()
                    is_first_event = False
                location = f"{endpoint}, cursor {sequence or event_time or 'unknown'}"
                items = self._parser.parse_payload(payload, location, arrival_time)[1]
                sink.add_payload(payload, items or [NOT_A_POST])
                if event_time:
                    self._position = StreamPosition(endpoint, event_time, sequence)
                    sink.batch.checkpoint.positions[self._stream] = self._position
                    # A connection that ends inside the overlap resumes without one, or it might never get past it.
                    self._resumes_with_overlap = event_time > self._max_event_time
                    self._max_event_time = max(event_time, self._max_event_time)
                    watchdog.has_progressed = event_time > resume_time
                    if self._is_catching_up and arrival_time - event_time < _MAX_LIVE_LAG:
                        self._is_catching_up = False
                        log_progress("Caught up: the stream is live.")
                await watchdog.reset_timeout()
        finally:
            with suppress(TimeoutError):  # `close` blocks for as long as the server keeps sending.
                async with asyncio.timeout(_CLOSE_TIMEOUT_SECONDS):
                    await socket.close()

    def _check_first_event(self, cursor: int | None, event_time: int, sequence: int | None) -> None:
        """Compare a connection's first event with the requested `cursor`; record any gap, and log the lag."""
        position, since = self._position, self._since
        # A resume cursor includes the last event that was read, so a later first event implies missed events.
        has_missed_events = position is not None and event_time > position.reached_at
        if cursor and cursor < _MIN_TIME_CURSOR:
            if has_missed_events and not 0 <= (sequence or 0) - cursor < _MAX_SEQUENCE_JUMP:
                self._resumes_by_sequence = False
                raise ConnectionClosedError("the server has reset its sequence numbers")
        elif position and has_missed_events:
            is_skipped = since is not None and since > position.reached_at
            cause = "skipped by --since" if is_skipped else "the server no longer holds these events"
            self._sink.batch.checkpoint.add_gap(Gap(self._stream, position.reached_at, event_time, cause))
            log_progress(
                f"Gap from {format_timestamp(position.reached_at)} to {format_timestamp(event_time)}: {cause}."
            )
        self._resumes_by_sequence, self._since = True, None
        now = get_current_microseconds()
        lag = now - event_time
        start_text = f"{format_timestamp(event_time)}, {format_duration(lag)} back"
        if since is not None and now - since > _MAX_LIVE_LAG:
            message = f"Rewound to {start_text}."
            if event_time - since > _REWIND_TOLERANCE:
                message += f" The server has no older events; --since requested {format_duration(now - since)}."
            log_progress(message)
        elif position and lag > _MAX_LIVE_LAG and not self._is_catching_up:
            log_progress(f"Resuming from {start_text}. `--since 0` would skip to now.")
        self._is_catching_up = cursor is not None and lag > _MAX_LIVE_LAG


def _parse_position(payload: bytes) -> tuple[int | None, int | None]:
    """Return a frame's timestamp and sequence number, both None for a notice or a malformed frame.

    Raises:
        ConnectionClosedError: The frame is an error.
    """
    try:
        frame = _decode_frame(payload)
    except msgspec.DecodeError, ValueError, RecursionError:
        return None, None
    if frame.error:
        raise ConnectionClosedError(format_error_object({"error": frame.error, "message": frame.message}))
    if event := frame.payload:
        event_time, sequence = from_iso(event.time), event.seq
    else:
        event_time, sequence = validate_timestamp(frame.time_us), frame.cursor
    return event_time, sequence if sequence and 0 < sequence < _MIN_TIME_CURSOR else None
