"""Waits until a run's items are stored and their claims are scored."""

import contextlib
import time
from collections.abc import Callable, Collection, Mapping

from claimwatch.infra.clients.kafka_admin import Cluster
from claimwatch.infra.clients.kafka_offsets import get_consumer_lags
from claimwatch.infra.clients.postgres import TRANSIENT_ERRORS, Database, fetch_scalar
from claimwatch.pipeline.console.progress import ProgressCallback
from claimwatch.pipeline.storage.runs import get_stored_positions
from claimwatch.schemas.errors import ClaimwatchError

STALL_TIMEOUT_SECONDS = 60.0
_MIN_POLL_INTERVAL_SECONDS = 0.05
_MAX_POLL_INTERVAL_SECONDS = 1
_LAG_CHECK_INTERVAL_SECONDS = 5
_UNSCORED_SQL = "from unscored_claims where source = %s and version >= %s and live_at is null"
_OLDEST_VERSION_QUERY = f"select version {_UNSCORED_SQL} order by version limit 1"
_UNSCORED_COUNT_QUERY = f"select count(*) {_UNSCORED_SQL}"


class ProgressMonitor:
    """Polls Postgres for the progress of one run, so the workers can be on any host.

    The waiting methods raise `ClaimwatchError` after `STALL_TIMEOUT_SECONDS` without progress.
    """

    def __init__(
        self,
        database: Database,
        cluster: Cluster,
        run_id: str,
        check_workers: Callable[[], None],
        report_progress: ProgressCallback,
    ) -> None:
        """`check_workers` is called at each poll, and raises if the run cannot continue."""
        self._database = database
        self._cluster = cluster
        self._run_id = run_id
        self._check_workers = check_workers
        self._report_progress = report_progress

    def report_sent(self, sent_count: int, total_count: int) -> None:
        self._check_workers()
        self._report_progress(sent_count, total_count, f"{sent_count:,} items sent")

    def wait_until_stored(self, min_positions: Mapping[int, int], total_count: int) -> None:
        """Block until each sequence id has at least its `min_positions` items stored."""

        def count_unstored() -> int:
            with self._database.transaction() as connection:
                positions = get_stored_positions(connection, self._run_id)
            stored_count = sum(positions.values())
            self._report_progress(stored_count, total_count, f"{stored_count:,} of {total_count:,} items stored")
            return sum(max(0, end - positions.get(sequence_id, 0)) for sequence_id, end in min_positions.items())

        self._wait_until_zero(count_unstored, "resolve")

    def wait_until_scored(self, sources: Collection[str]) -> None:
        """Block until every replayed claim of `sources` is scored."""
        # Versions only increase, so each poll starts at the oldest unscored version of the previous poll.
        oldest_versions = dict.fromkeys(sources, 0)
        unscored_count = max_unscored_count = 0
        next_count_time = 0.0

        def count_unscored() -> int:
            nonlocal oldest_versions, unscored_count, max_unscored_count, next_count_time
            with self._database.transaction() as connection:
                oldest_versions = {
                    source: version
                    for source, min_version in oldest_versions.items()
                    if (version := fetch_scalar(connection, _OLDEST_VERSION_QUERY, source, min_version)) is not None
                }
                start_time = time.monotonic()
                if start_time >= next_count_time:  # Counting can be slow, so it gets at most 5% of the time.
                    unscored_count = sum(
                        fetch_scalar(connection, _UNSCORED_COUNT_QUERY, source, version)
                        for source, version in oldest_versions.items()
                    )
                    next_count_time = start_time + min(20 * (time.monotonic() - start_time), STALL_TIMEOUT_SECONDS / 3)
            max_unscored_count = max(max_unscored_count, unscored_count)
            message = f"all stored; {unscored_count:,} claims to score"
            self._report_progress(max_unscored_count - unscored_count, max_unscored_count, message)
            return max(unscored_count, 1) if oldest_versions else 0

        self._wait_until_zero(count_unscored, "scorer")

    def _wait_until_zero(self, count_remaining: Callable[[], int], stage: str) -> None:
        """Poll `count_remaining`. A change in its result, or a decrease in any consumer lag, counts as progress."""
        remaining_count: int | None = None
        lags: dict[str, int] = {}
        last_progress_time = last_lag_check_time = time.monotonic()
        while True:
            self._check_workers()
            previous_count, previous_lags = remaining_count, lags
            server_error, start_time = None, time.monotonic()
            try:
                if (remaining_count := count_remaining()) <= 0:
                    return
            except TRANSIENT_ERRORS as error:
                server_error = str(error).partition("\n")[0]
            now = time.monotonic()
            if stage == "scorer" and now - max(last_progress_time, last_lag_check_time) > _LAG_CHECK_INTERVAL_SECONDS:
                last_lag_check_time = now
                with contextlib.suppress(ClaimwatchError):
                    lags = get_consumer_lags(self._cluster)
            if remaining_count != previous_count or any(lag < previous_lags.get(name, 0) for name, lag in lags.items()):
                last_progress_time = now
            if now - last_progress_time > STALL_TIMEOUT_SECONDS:
                stalled_stage = "assemble" if stage == "scorer" and lags.get("assemble") else stage
                raise ClaimwatchError(_describe_stall(stalled_stage, server_error))
            # Sleeping ten times as long as the poll took leaves the database to the workers.
            time.sleep(max(_MIN_POLL_INTERVAL_SECONDS, min(_MAX_POLL_INTERVAL_SECONDS, 10 * (now - start_time))))


def _describe_stall(stage: str, server_error: str | None) -> str:
    role = "scorer" if stage == "scorer" else "agents"
    cause = server_error or f"Is `claimwatch {role}` running, with the same settings?"
    return (
        f"No progress for {STALL_TIMEOUT_SECONDS:.0f} s at the {stage} stage. {cause} Run this command again to resume."
    )
