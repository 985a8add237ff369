"""Runs a feed together with the workers, and displays the trending claims."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress

from claimwatch.agents.storage.sources import require_source
from claimwatch.infra.clients.postgres import TRANSIENT_ERRORS, Database
from claimwatch.pipeline.archives.summary import IngestSummary
from claimwatch.pipeline.cli.watch_view import WatchUpdate, display_updates
from claimwatch.pipeline.console.output import OutputFormat, log_progress
from claimwatch.pipeline.feeds.bluesky.platform import SingleThreadPlatform
from claimwatch.pipeline.feeds.config import BlueskyConfig
from claimwatch.pipeline.feeds.feed_run import FeedRun, start_feed
from claimwatch.pipeline.feeds.platform import Platform
from claimwatch.pipeline.feeds.recording import open_recorder
from claimwatch.pipeline.feeds.trending import get_latest_claim_version, has_unscored_claims, list_trending_claims
from claimwatch.pipeline.runtime.lifecycle import configure_logging, install_stop_handlers
from claimwatch.pipeline.runtime.subprocesses import WorkerProcesses, start_pipeline
from claimwatch.pipeline.scoring.model_loader import configure_torch_environment, load_bundle_for_activation
from claimwatch.pipeline.storage import runs
from claimwatch.pipeline.storage.model_registry import activate_bundle

_MIN_REFRESH_SECONDS = 1
_MAX_REFRESH_SECONDS = 5
_REFRESH_DUTY_CYCLE = 0.02
"""The refresh interval grows so that querying and drawing take at most this fraction of it."""
_DRAIN_TIMEOUT_SECONDS = 60
_DRAIN_TIMEOUT_AFTER_SIGNAL_SECONDS = 3
_MAX_UNREPORTED_BACKLOG = 1000


def run_watch(
    platform: Platform,
    top: int,
    model: str | None,
    output_format: OutputFormat,
    no_workers: bool = False,
    languages: Sequence[str] = (),
) -> None:
    """Run `watch` or `follow`. The parameters after `platform` are the commands' options."""
    source = platform.config.source
    if isinstance(platform.config, BlueskyConfig):
        # The feed also stores quotes, and the threads that earlier runs followed, in any language.
        languages = platform.config.langs
    with (
        open_recorder(platform.config.record) as recorder,
        start_pipeline(not no_workers) as (settings, cluster, workers),
        closing(Database(settings)) as database,
    ):
        stop_event = install_stop_handlers()
        configure_logging(as_json=False, quiet=False)
        configure_torch_environment()
        bundle_files = load_bundle_for_activation(database, model).files if model else None
        with database.transaction() as connection:
            require_source(connection, settings, source)
            start_version = get_latest_claim_version(connection)
        if bundle_files:
            with database.transaction() as connection:
                activate_bundle(connection, bundle_files, [source])
        with start_feed(settings, cluster, platform, recorder) as run:
            monitor = _WatchMonitor(platform, run, database, workers, top, start_version, languages)
            display_updates(monitor.iter_updates(stop_event), output_format)
        monitor.log_summary()


class _WatchMonitor:
    """Polls the top `max_claims` claims that changed after `start_version`, and the run's backlog in Kafka."""

    def __init__(
        self,
        platform: Platform,
        run: FeedRun,
        database: Database,
        workers: WorkerProcesses,
        max_claims: int,
        start_version: int,
        languages: Sequence[str],
    ) -> None:
        self._source = platform.config.source
        self._stream = platform.streams[0] if isinstance(platform, SingleThreadPlatform) else None
        self._run = run
        self._database = database
        self._workers = workers
        self._max_claims = max_claims
        self._start_version = start_version
        self._languages = languages
        self._backlog_count = 0
        """The items that the feed has produced and the agents have not stored."""

    def iter_updates(self, stop_event: threading.Event) -> Iterator[WatchUpdate]:
        """Yield an update every few seconds, and a final one after the feed stops and the workers catch up."""
        refresh_seconds: float = _MIN_REFRESH_SECONDS
        while not self._run.wait_for_stop(stop_event, refresh_seconds):
            self._workers.check_running()
            start_time = time.monotonic()
            with suppress(*TRANSIENT_ERRORS):
                yield self._fetch_update()
                throttled_seconds = (time.monotonic() - start_time) / _REFRESH_DUTY_CYCLE
                refresh_seconds = min(max(_MIN_REFRESH_SECONDS, throttled_seconds), _MAX_REFRESH_SECONDS)
        self._run.thread.stop_and_join()
        self._wait_until_drained(stop_event)
        yield self._fetch_update()

    def _wait_until_drained(self, stop_event: threading.Event) -> None:
        start_time = time.monotonic()
        while not self._is_drained():
            self._workers.check_running()
            timeout_seconds = _DRAIN_TIMEOUT_AFTER_SIGNAL_SECONDS if stop_event.is_set() else _DRAIN_TIMEOUT_SECONDS
            if time.monotonic() - start_time > timeout_seconds:
                return
            time.sleep(0.1)

    def _is_drained(self) -> bool:
        self._update_backlog()
        if self._backlog_count:
            return False
        with self._database.transaction() as connection:
            return not has_unscored_claims(connection, self._source, self._start_version)

    def _fetch_update(self) -> WatchUpdate:
        with self._database.transaction() as connection:
            claims = list_trending_claims(
                connection, self._source, self._max_claims, self._start_version, self._stream, self._languages
            )
        self._update_backlog()
        progress = self._run.describe_progress()
        if self._backlog_count > _MAX_UNREPORTED_BACKLOG:
            progress += f"; {self._backlog_count:,} items are queued in Kafka"
        return WatchUpdate(claims, progress)

    def _update_backlog(self) -> None:
        produced_count = sum(list(self._run.producer.positions.values()))  # Copied: the feed's thread adds keys.
        with self._database.transaction() as connection:
            stored_count = sum(runs.get_stored_positions(connection, self._run.run_id).values())
        self._backlog_count = max(0, produced_count - stored_count)

    def log_summary(self) -> None:
        """Log the run's item counts. If it has no backlog, also store them as final."""
        with self._database.transaction() as connection:
            count_outcomes = runs.count_outcomes if self._backlog_count else runs.finish_run
            outcomes = count_outcomes(connection, self._run.run_id)
        IngestSummary(outcomes).log_report()
        if self._backlog_count:
            log_progress(f"{self._backlog_count:,} more items remain in Kafka until workers next run.")
