"""Runs a feed against Kafka and Postgres, and records it in the `runs` table."""

import dataclasses
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from claimwatch.agents.storage.sources import require_source
from claimwatch.infra.clients import metrics
from claimwatch.infra.clients.kafka_admin import Cluster
from claimwatch.infra.clients.postgres import open_database
from claimwatch.pipeline.console.output import log_progress
from claimwatch.pipeline.feeds.feed_thread import FeedThread
from claimwatch.pipeline.feeds.platform import Platform
from claimwatch.pipeline.feeds.recording import Recorder, open_recorder
from claimwatch.pipeline.feeds.time_format import format_duration
from claimwatch.pipeline.operations.item_producer import ItemProducer
from claimwatch.pipeline.operations.retention import describe_retention
from claimwatch.pipeline.storage import runs
from claimwatch.schemas.items import Item
from claimwatch.schemas.settings import Settings
from claimwatch.schemas.timestamps import SECOND, get_current_microseconds

_PROGRESS_INTERVAL_SECONDS = 60
_POLL_INTERVAL_SECONDS = 0.05
_MAX_LIVE_LAG = 30 * SECOND
_UNSTORED_FIELDS = ("url", "api_url", "record", "post")
"""Omitted from `runs.settings`, because a URL can contain an API key."""


class FeedRun:
    """A started feed, its Kafka producer, and its row in `runs`."""

    def __init__(self, settings: Settings, cluster: Cluster, platform: Platform, recorder: Recorder | None) -> None:
        config = platform.config
        with open_database(settings) as connection:
            require_source(connection, settings, config.source)
            platform.prepare_run(connection)
            options = {key: value for key, value in dataclasses.asdict(config).items() if key not in _UNSTORED_FIELDS}
            inputs = [{"endpoint": platform.endpoint, "streams": platform.streams}]
            self.run_id = runs.start_run(connection, "feed", inputs, options)
        log_progress(describe_retention(settings))
        self.producer = ItemProducer(settings, self.run_id, live=True, cluster=cluster)
        self._source = config.source
        self.thread = FeedThread(settings, platform, self.run_id, self._deliver_items, recorder)
        self._last_report_time, self._last_report_count = time.monotonic(), 0
        self.thread.start()

    def _deliver_items(self, items: Sequence[Item]) -> None:
        self.producer.send_items(self._source, items)
        self.producer.flush()
        metrics.FED_ITEMS.inc(len(items))

    def wait_for_stop(self, stop_event: threading.Event, timeout_seconds: float) -> bool:
        """Return True as soon as the feed ends or `stop_event` is set, or False after `timeout_seconds`."""
        deadline = time.monotonic() + timeout_seconds
        while self.thread.is_alive() and not stop_event.is_set():
            if (remaining_seconds := deadline - time.monotonic()) <= 0:
                return False
            self.thread.join(min(remaining_seconds, _POLL_INTERVAL_SECONDS))
        return True

    def describe_progress(self) -> str:
        """Return the event count, the event rate since the previous call, and the lag behind the stream."""
        sink = self.thread.sink
        now, event_count = time.monotonic(), sink.delivered_payload_count
        elapsed_seconds, new_event_count = now - self._last_report_time, event_count - self._last_report_count
        self._last_report_time, self._last_report_count = now, event_count
        if sink.reached_at is None:
            return "Waiting for the stream"
        lag = get_current_microseconds() - sink.reached_at
        lag_text = "live" if lag < _MAX_LIVE_LAG else f"{format_duration(lag)} behind"
        return f"{event_count:,} events, {new_event_count / elapsed_seconds:,.0f} a second, {lag_text}"


@contextmanager
def start_feed(
    settings: Settings, cluster: Cluster, platform: Platform, recorder: Recorder | None
) -> Iterator[FeedRun]:
    """Run a feed for the duration of the block. On exit, Kafka has every item read and the cursors are saved."""
    run = FeedRun(settings, cluster, platform, recorder)
    try:
        yield run
    finally:
        run.thread.stop_and_join()
    with open_database(settings) as connection:
        connection.execute("update runs set finished_at = now() where run_id = %s", (run.run_id,))


def run_feed(platform: Platform, settings: Settings, stop_event: threading.Event) -> None:
    """Run a feed without workers until it ends or `stop_event` is set, and log its progress periodically."""
    with open_recorder(platform.config.record) as recorder:
        with start_feed(settings, Cluster(settings).create_topics(), platform, recorder) as run:
            metrics.STARTED.set()
            while not run.wait_for_stop(stop_event, _PROGRESS_INTERVAL_SECONDS):
                log_progress(f"{run.describe_progress()}.")
        log_progress(f"Stopped after {run.thread.sink.delivered_payload_count:,} events. Kafka has them all.")
