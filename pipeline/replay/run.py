"""Runs one replay: spools the archive, sends it, waits for the verdicts and reports a summary."""

import dataclasses
import hashlib
import time
from collections.abc import Callable, Collection
from contextlib import closing
from typing import TextIO

from claimwatch.agents.storage.postgres_posts import PostgresPostStore
from claimwatch.agents.storage.sources import require_source
from claimwatch.agents.storage.temporary_database import open_temporary_database
from claimwatch.infra.clients.kafka_admin import Cluster
from claimwatch.infra.clients.postgres import Connection, Database, allow_full_scans, to_json
from claimwatch.pipeline.archives.archive import Archive
from claimwatch.pipeline.archives.options import ReadOptions
from claimwatch.pipeline.archives.summary import (
    MAX_REPORTED_DEAD_LETTERS,
    IngestSummary,
    SourceQuery,
    ThreadCounts,
    write_missing_ids,
)
from claimwatch.pipeline.archives.thread_filter import Selection
from claimwatch.pipeline.archives.validation import iter_validated_batches
from claimwatch.pipeline.console.output import log_progress
from claimwatch.pipeline.console.progress import open_progress_bar
from claimwatch.pipeline.operations.dead_letter_cleanup import delete_superseded_dead_letters
from claimwatch.pipeline.operations.item_producer import ItemProducer
from claimwatch.pipeline.replay.disk_check import check_disk_space
from claimwatch.pipeline.replay.pacing import send_spool
from claimwatch.pipeline.replay.progress_monitor import ProgressMonitor
from claimwatch.pipeline.replay.spool import Spool, fetch_thread_anchors
from claimwatch.pipeline.scoring.model_loader import load_bundle_for_activation
from claimwatch.pipeline.storage import runs
from claimwatch.pipeline.storage.model_registry import activate_bundle
from claimwatch.schemas.errors import ClaimwatchError
from claimwatch.schemas.items import DeadLetter, Post
from claimwatch.schemas.settings import Settings

_DISK_CHECK_INTERVAL_ITEMS = 200_000
_DEAD_LETTERS_QUERY = "select place, reason from dead_letters where run_id = %s order by ctid limit %s"
_CLAIM_COUNTS_QUERY = "select count(*), count(*) filter (where n_posts = 1) from claims where source = %s"


@dataclasses.dataclass(frozen=True)
class Replay:
    archive: Archive
    options: ReadOptions = dataclasses.field(default_factory=ReadOptions)
    selection: Selection = dataclasses.field(default_factory=Selection)
    model: str | None = None
    """The name or path of a bundle to activate for the archive's sources."""
    speed: float | None = None
    """A multiple of real time. None sends without delay."""
    missing_ids_file: TextIO | None = None
    """Receives the ids that replies reference and that no stored post has."""

    def run(self, settings: Settings, cluster: Cluster, check_workers: Callable[[], None]) -> IngestSummary:
        """Block until every item is stored and scored. Nothing is sent until the whole archive has been read.

        `check_workers` is called periodically, and raises if a worker has exited.
        """
        with closing(Database(settings)) as database, open_temporary_database() as temporary_database:
            bundle_files = load_bundle_for_activation(database, self.model).files if self.model else None
            database.close()  # Reading can take hours, and the next transaction reconnects.
            spool = Spool(temporary_database, self.selection)
            self._fill_spool(spool, database, check_workers)
            with database.transaction() as connection:
                for source in spool.sources:
                    require_source(connection, settings, source)
                if bundle_files:
                    activate_bundle(connection, bundle_files, spool.sources)
                run_id = self._resume_or_start_run(connection, cluster, spool)
                resume_positions = runs.get_stored_positions(connection, run_id)
            if resume_positions:
                log_progress(f"Resuming run {run_id} after {sum(resume_positions.values()):,} items.")

            producer = ItemProducer(settings, run_id, live=False, cluster=cluster)
            producer.resume_positions = resume_positions
            start_time = time.monotonic()
            with open_progress_bar("Replaying") as report_progress:
                monitor = ProgressMonitor(database, cluster, run_id, check_workers, report_progress)
                send_spool(spool, producer, monitor, self.speed)
            elapsed_seconds = time.monotonic() - start_time

            with database.transaction() as connection:
                summary = self._finish_run(connection, run_id, spool)
        if lost_count := spool.item_count - summary.outcomes.total():
            raise ClaimwatchError(f"Kafka deleted {lost_count:,} items before they were read. Run this command again.")
        summary.log_report()
        log_progress(f"Run {run_id}: {elapsed_seconds:.1f} s from the first post sent to the last verdict stored.")
        return summary

    def _fill_spool(self, spool: Spool, database: Database, check_workers: Callable[[], None]) -> None:
        """Raises `ClaimwatchError` if the archive fails validation or does not fit on the local stack's disk."""

        def fetch_posts(source: str, ids: Collection[str]) -> list[Post]:
            with database.transaction() as connection:
                return [stored.post for stored in PostgresPostStore(connection, source).get_posts(ids)]

        def fetch_anchors(source: str, ids: Collection[str]) -> list[Post]:
            with database.transaction() as connection:
                return fetch_thread_anchors(PostgresPostStore(connection, source), ids)

        environment_settings = Settings.from_environment()
        last_checked_count = 0
        for source, items in iter_validated_batches(self.archive, fetch_posts):
            check_workers()
            spool.add_items(source, items)
            if spool.item_count - last_checked_count >= _DISK_CHECK_INTERVAL_ITEMS:
                last_checked_count = spool.item_count
                read_bytes = max(1, self.archive.read_bytes)
                scale = (self.archive.total_bytes or read_bytes) / read_bytes  # Extrapolates to the whole archive.
                check_disk_space(environment_settings, spool.item_count * scale, spool.byte_count * scale)
        spool.apply_selection(fetch_anchors)
        check_disk_space(environment_settings, spool.item_count, spool.byte_count)

    def _resume_or_start_run(self, connection: Connection, cluster: Cluster, spool: Spool) -> str:
        """Return the id of an unfinished run with the same items in the same sequences, or of a new run.

        The fingerprint is stored. A change to its fields, or to those of `ReadOptions` or `Selection`, prevents the
        runs of earlier releases from resuming.
        """
        run_settings = {"options": self.options, "selection": self.selection}
        checksums = [archive_input.sha256 for archive_input in self.archive.inputs]
        fields = [checksums, run_settings, spool.item_count, spool.byte_count, cluster.posts_partition_count]
        fingerprint = hashlib.sha256(to_json(fields).encode()).hexdigest()
        return runs.find_unfinished_run(connection, fingerprint) or runs.start_run(
            connection, "replay", self.archive.inputs, run_settings | {"speed": self.speed}, fingerprint
        )

    def _finish_run(self, connection: Connection, run_id: str, spool: Spool) -> IngestSummary:
        allow_full_scans(connection)
        summary = IngestSummary(runs.finish_run(connection, run_id), ignored_files=self.archive.ignored_files)
        delete_superseded_dead_letters(connection, run_id, spool.sources)
        runs.record_source_settings(connection, run_id, spool.sources)
        rows = connection.execute(_DEAD_LETTERS_QUERY, (run_id, MAX_REPORTED_DEAD_LETTERS))
        summary.dead_letters = [DeadLetter(*row) for row in rows]
        for source in spool.sources:
            run_query = _create_source_query(connection, source)
            ((claim_count, unanswered_count),) = connection.execute(_CLAIM_COUNTS_QUERY, (source,))
            summary.thread_counts.append(ThreadCounts.from_query(source, claim_count, unanswered_count, run_query))
            if self.missing_ids_file:
                write_missing_ids(run_query, self.missing_ids_file)
        return summary


def _create_source_query(connection: Connection, source: str) -> SourceQuery:
    """Return a function that streams the rows of a query, binding its `:source` placeholder to `source`."""
    return lambda query: connection.cursor().stream(query.replace(":source", "%(source)s"), {"source": source})
