"""The scorer process. One loop consumes snapshots and scores small threads, and a second scores large threads."""

import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial

import msgspec

from claimwatch.agents.stages.assemble import unpack_valid_records
from claimwatch.agents.storage.sources import list_sources
from claimwatch.infra.clients import metrics
from claimwatch.infra.clients.kafka_admin import Cluster
from claimwatch.infra.clients.kafka_consumer import BatchConsumer, Record
from claimwatch.infra.clients.postgres import Connection, Database
from claimwatch.infra.clients.retry import process_batch, retry_transient_errors
from claimwatch.pipeline.scoring.large_thread_queue import LargeThreadQueue
from claimwatch.pipeline.scoring.model_loader import BundleCache, load_bundle_for_activation
from claimwatch.pipeline.scoring.scorer import Scorer
from claimwatch.pipeline.storage.model_registry import activate_bundle, store_bundle
from claimwatch.schemas.kafka_topics import get_group_name, get_topic_name
from claimwatch.schemas.messages import LARGE_THREAD_POSTS, Snapshot
from claimwatch.schemas.settings import DEFAULT_MODEL, Settings

MAX_BATCH_RECORDS = 64
BATCH_TIMEOUT_SECONDS = 0.02
"""Long enough for one batch of the assemble stage to arrive on all partitions."""
_MAX_LOADED_MODELS = 4
_IDLE_THRESHOLD_SECONDS = 0.5
_QUEUE_POLL_SECONDS = 0.05
_GIL_SWITCH_INTERVAL_SECONDS = 0.0005
"""With the default, the consumer loop waits 5 ms for the large-thread loop after every call into torch."""
_SNAPSHOT_DECODER = msgspec.msgpack.Decoder(list[Snapshot])

logger = logging.getLogger("claimwatch")


class ScorerWorker:
    """The body of the scorer process. Creating one sets the interpreter's thread switch interval."""

    def __init__(self, settings: Settings, model: str | None, stop_event: threading.Event) -> None:
        """If `model` (a bundle name or path) is given, it becomes the active model of every source."""
        self._settings, self._stop_event = settings, stop_event
        with Cluster(settings) as cluster:
            cluster.create_topics()
        with closing(Database(settings)) as database:
            default = load_bundle_for_activation(database, model or DEFAULT_MODEL)
            with database.transaction() as connection:
                store_bundle(connection, default.files)
                if model:
                    activate_bundle(connection, default.files, list_sources(connection))
        bundle_cache = BundleCache(partial(_open_transaction, settings), _MAX_LOADED_MODELS)
        bundle_cache.add_model(default.model)
        create_scorer = partial(Scorer, settings, cluster, bundle_cache, default.files.name)
        self._small_thread_scorer = create_scorer(scores_large_threads=False)
        self._large_thread_scorer = create_scorer(scores_large_threads=True)
        self._large_thread_queue = LargeThreadQueue()
        self._revoked_event = threading.Event()
        self._last_busy_at = 0.0
        """The monotonic time at which the consumer loop finished its last batch. Infinite during a batch."""
        sys.setswitchinterval(_GIL_SWITCH_INTERVAL_SECONDS)

    @property
    def loops(self) -> list[Callable[[], None]]:
        """The functions to run, each in its own thread. They return soon after `stop_event` is set."""
        return [self._consume_snapshots, self._score_large_threads]

    def _consume_snapshots(self) -> None:
        group, topic = get_group_name(self._settings, "scorer"), get_topic_name(self._settings, "snapshots")
        with closing(BatchConsumer(self._settings, group, [topic], self._on_revoke)) as consumer:
            logger.info("The scorer is running.")
            metrics.STARTED.set()
            while not self._stop_event.is_set():
                if records := consumer.poll_batch(MAX_BATCH_RECORDS, BATCH_TIMEOUT_SECONDS):
                    self._last_busy_at = float("inf")
                    process_batch("scorer", self._process_records, records, self._stop_event)
                    self._last_busy_at = time.monotonic()
                consumer.store_offsets(pending_offsets=self._large_thread_queue.get_pending_offsets())
            consumer.store_offsets(pending_offsets=self._large_thread_queue.get_pending_offsets())

    def _process_records(self, records: Sequence[Record]) -> None:
        small_snapshots, large_claim_keys = [], set()
        for record in records:
            for snapshot in unpack_valid_records([record], _SNAPSHOT_DECODER):
                if snapshot.n_posts <= LARGE_THREAD_POSTS:
                    small_snapshots.append(snapshot)
                else:
                    self._large_thread_queue.add_snapshot(snapshot, record)
                    large_claim_keys.add((snapshot.source, snapshot.claim_id))
        self._small_thread_scorer.process_snapshots(small_snapshots)
        for key in large_claim_keys:
            self._small_thread_scorer.feature_cache.pop(key, None)

    def _on_revoke(self) -> None:
        """Discard cached features. Another worker now receives the deletes that would have evicted them."""
        self._small_thread_scorer.feature_cache.clear()
        self._large_thread_queue.clear()
        self._revoked_event.set()

    def _score_large_threads(self) -> None:
        scorer, queue = self._large_thread_scorer, self._large_thread_queue
        while not self._stop_event.is_set():
            if self._revoked_event.is_set():
                self._revoked_event.clear()
                scorer.feature_cache.clear()
            started_at = time.monotonic()
            if job := queue.start_next_job(started_at, idle=started_at - self._last_busy_at > _IDLE_THRESHOLD_SECONDS):
                retry_transient_errors(partial(scorer.process_snapshots, job.snapshots), self._stop_event)
                queue.finish_job(job, started_at, time.monotonic())
            else:
                self._stop_event.wait(_QUEUE_POLL_SECONDS)


@contextmanager
def _open_transaction(settings: Settings) -> Iterator[Connection]:
    """Yield a transaction on a new connection, because either loop may call this."""
    with closing(Database(settings)) as database, database.transaction() as connection:
        yield connection
