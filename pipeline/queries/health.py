"""Pipeline health: throughput, consumer lag, dead letters, feeds and alert delivery."""

import contextlib
import itertools
from collections import deque
from dataclasses import dataclass, fields
from datetime import UTC, datetime
from pathlib import Path
from threading import Event

from msgspec.structs import replace
from psycopg.rows import class_row

from claimwatch.infra.clients.kafka_admin import Cluster
from claimwatch.infra.clients.kafka_offsets import get_consumer_lags
from claimwatch.infra.clients.postgres import TRANSIENT_ERRORS, fetch_scalar
from claimwatch.infra.local_stack.leases import get_running_servers
from claimwatch.pipeline.storage.sessions import open_snapshot_transaction
from claimwatch.pipeline.storage.statistics import collect_statistics
from claimwatch.schemas.errors import ClaimwatchError
from claimwatch.schemas.messages import OUTCOMES
from claimwatch.schemas.settings import Settings

_SAMPLE_INTERVAL_SECONDS = 5
_MAX_SAMPLE_COUNT = 121
_MAX_ROW_COUNT = 20


@dataclass
class Rate:
    at: datetime
    items_per_second: float


@dataclass
class SourceHealth:
    source: str
    model: str | None
    window_seconds: int
    claims: int
    posts: int
    waiting: int
    unscored: int


@dataclass
class DeadLetterGroup:
    """The dead letters of one source with one reason."""

    source: str
    reason: str
    count: int
    last_at: datetime
    last_place: str


@dataclass
class FeedHealth:
    source: str
    stream: str
    reached_at: datetime | None
    saved_at: datetime
    gaps: int


@dataclass
class AlertHealth:
    rule: str
    sent: int
    waiting: int
    error: str | None


@dataclass
class Health:
    rates: list[Rate]
    """For the last ten minutes, or since this server started."""
    lags: dict[str, int] | None
    """Stage name to its number of uncommitted Kafka records. None if Kafka is unavailable."""
    kafka: str | None
    """The error message if `lags` is None."""
    items: dict[str, int]
    sources: list[SourceHealth]
    dead_letters: int
    letters: list[DeadLetterGroup]
    feeds: list[FeedHealth]
    alerts: list[AlertHealth]


_ITEM_COUNT_SQL = f"select coalesce(sum({' + '.join(OUTCOMES)}), 0)::int8 from progress"
_DEAD_LETTERS_SQL = f"""
    select source, reason, count(*), max(failed_at) last_at, (array_agg(place order by failed_at desc))[1] last_place
    from dead_letters group by 1, 2 order by last_at desc, count desc limit {_MAX_ROW_COUNT}
"""
_FEEDS_SQL = f"""
    select source, stream, reached_at, saved_at,
        (select count(*) from feed_gaps g where (g.source, g.stream) = (c.source, c.stream)) gaps
    from feed_cursors c order by saved_at desc limit {_MAX_ROW_COUNT}
"""
_ALERTS_SQL = """
    select rule, count(sent_at) sent, count(due_at) waiting, max(error) filter (where due_at is not null) error
    from alert_rules left join alerts using (rule) group by 1 order by 1
"""


class HealthMonitor:
    """One thread runs `sample_item_counts`; any thread may call `read_health`."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._item_counts: deque[tuple[datetime, int]] = deque(maxlen=_MAX_SAMPLE_COUNT)

    def sample_item_counts(self, stop_event: Event) -> None:
        """Record the total item count every `_SAMPLE_INTERVAL_SECONDS`, until `stop_event` is set."""
        while not stop_event.is_set():
            with contextlib.suppress(*TRANSIENT_ERRORS), open_snapshot_transaction(self._settings) as connection:
                self._item_counts.append((datetime.now(UTC), fetch_scalar(connection, _ITEM_COUNT_SQL)))
            stop_event.wait(_SAMPLE_INTERVAL_SECONDS)

    def read_health(self) -> Health:
        rates = [
            Rate(end_time, round(max(0, end_count - start_count) / (end_time - start_time).total_seconds(), 1))
            for (start_time, start_count), (end_time, end_count) in itertools.pairwise(self._item_counts.copy())
        ]
        lags, kafka_error = self._read_lags()
        with open_snapshot_transaction(self._settings) as connection:
            statistics = collect_statistics(connection)
            return Health(
                rates=rates,
                lags=lags,
                kafka=kafka_error,
                items=statistics["items"],
                sources=[
                    SourceHealth(*(source[field.name] for field in fields(SourceHealth)))
                    for source in statistics["sources"]
                ],
                dead_letters=statistics["dead_letters"],
                letters=connection.cursor(row_factory=class_row(DeadLetterGroup)).execute(_DEAD_LETTERS_SQL).fetchall(),
                feeds=connection.cursor(row_factory=class_row(FeedHealth)).execute(_FEEDS_SQL).fetchall(),
                alerts=connection.cursor(row_factory=class_row(AlertHealth)).execute(_ALERTS_SQL).fetchall(),
            )

    def _read_lags(self) -> tuple[dict[str, int] | None, str | None]:
        """Return `(lags, None)` or `(None, error message)`. This never starts the local Kafka server."""
        settings = self._settings
        if not settings.kafka:
            if not (address := get_running_servers(Path(settings.home)).get("kafka")):
                return None, "Kafka is not running, so nothing is being read."
            settings = replace(settings, kafka=address, kafka_protocol="PLAINTEXT")
        try:
            with Cluster(settings) as cluster:
                return get_consumer_lags(cluster), None
        except ClaimwatchError as error:
            return None, str(error)
