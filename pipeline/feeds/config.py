"""The configuration of a feed, with one field per command-line option.

The field names are stored as keys of `runs.settings`.
"""

from dataclasses import dataclass
from pathlib import Path

DEFAULT_X_URL = "https://api.x.com"
DEFAULT_JETSTREAM_URL = "wss://jetstream.us-east.bsky.network"


@dataclass(frozen=True)
class FeedConfig:
    source: str
    url: str
    record: Path | None
    """The file to append raw payloads to."""
    stop_after: float | None
    """The duration of the run in seconds; None is unlimited."""
    stall: float | None
    """The read timeout in seconds; None selects the platform's default."""


@dataclass(frozen=True)
class XConfig(FeedConfig):
    streams: tuple[str, ...]
    partitions: frozenset[int]
    """Empty selects all partitions."""
    rules: tuple[str, ...]
    backfill: bool


@dataclass(frozen=True)
class JetstreamConfig(FeedConfig):
    api_url: str | None
    since: int | None
    """The start time in Unix microseconds; None resumes from the saved cursor."""


@dataclass(frozen=True)
class BlueskyConfig(JetstreamConfig):
    keywords: tuple[str, ...]
    langs: tuple[str, ...]
    fetch_after: int
    """The number of replies to an unseen claim that triggers a fetch of its thread; 0 disables fetching."""


@dataclass(frozen=True)
class FollowConfig(JetstreamConfig):
    post: str
    """The URL or at:// URI of any post in the thread."""
