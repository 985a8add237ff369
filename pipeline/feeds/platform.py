"""The interface that each platform implements for a feed."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from claimwatch.infra.clients.postgres import Connection
from claimwatch.pipeline.feeds.buffered_sink import BufferedSink
from claimwatch.pipeline.feeds.checkpoints import StreamPosition
from claimwatch.pipeline.feeds.config import FeedConfig


class Platform(Protocol):
    """A set of streams. The constructor validates the configuration, so errors surface before any server starts."""

    @property
    def config(self) -> FeedConfig: ...

    @property
    def streams(self) -> Sequence[str]:
        """The name of each connection, which is the key of its saved cursor."""

    @property
    def endpoint(self) -> str:
        """The server's URL without credentials, safe to log and store."""

    def prepare_run(self, connection: Connection) -> None:
        """Register the run's keywords or rules, and log what it reads. Called once, before `read_streams`."""

    async def read_streams(self, sink: BufferedSink, saved_positions: Mapping[str, StreamPosition]) -> None:
        """Add payloads to `sink` until cancelled. Transient errors are retried; only permanent ones are raised."""
