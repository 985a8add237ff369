"""Publishes a notification for each claim whose version is newer than its verdicts.

Notifications are published in pages, with few in flight, so that new posts are not delayed behind a backlog.
"""

import threading
import time
from contextlib import closing

from claimwatch.infra.clients.kafka_admin import Cluster
from claimwatch.infra.clients.kafka_producer import TopicProducer
from claimwatch.infra.clients.postgres import Connection, Database, fetch_scalar, format_lateral_lookup_sql, to_json
from claimwatch.infra.clients.retry import retry_transient_errors
from claimwatch.schemas.messages import LARGE_THREAD_POSTS, UNKNOWN_VERSION, Change
from claimwatch.schemas.settings import Settings

CLAIMS_PER_PAGE = 1000
SCAN_INTERVAL_SECONDS = 1800.0
"""The maximum time between scans. Periodic scans recover snapshots that topic retention deleted unread."""
_MAX_PAGES_IN_FLIGHT = 2
_MAX_CLAIMS_SCANNED_PER_PAGE = 20_000
_INITIAL_CURSOR = (2**62, "")
_IDLE_POLL_SECONDS = 0.25
_SCANNING_POLL_SECONDS = 0.03

_PAGE_SQL = """
    select source, claim_id, version, n_posts from unscored_claims
    where version between %s and %s and (version, claim_id) < (%s, %s) order by version desc, claim_id desc limit %s
"""
_UNSCORED_CLAIM_SQL = """
    select from claims c join sources using (source)
    where (c.source, c.claim_id) = (r->>0, r->>1) and not exists (
        select from scores s
        where (s.claim_id, s.source, s.model) = (c.claim_id, c.source, sources.model) and s.version >= (r->>2)::int8
    )
"""
_IS_PAGE_PENDING_SQL = f"select true from {format_lateral_lookup_sql(_UNSCORED_CLAIM_SQL)} limit 1"


class Reconciler:
    """Scans the claims, newest first: at startup, when `reconcile_event` is set, and after a model is activated."""

    def __init__(self, settings: Settings, cluster: Cluster, reconcile_event: threading.Event) -> None:
        self._database = Database(settings)
        self._producer = TopicProducer(settings, cluster, "threads")
        self._reconcile_event = reconcile_event
        self._activations: object = None
        self._scan_started_at = float("-inf")
        self._cursor: tuple[int, str] | None = None
        """The exclusive upper bound of (version, claim_id) for the next page. None between scans."""
        self._pages_in_flight: list[str] = []
        """The rows of each published page that is not yet fully scored, as JSON."""

    def publish_next_page(self) -> bool:
        """Publish one page, unless `_MAX_PAGES_IN_FLIGHT` are unscored. Return whether a scan is in progress."""
        with self._database.transaction() as connection:
            self._restart_scan_if_due(connection)
            if self._cursor is None:
                return False
            self._pages_in_flight = [
                page for page in self._pages_in_flight if fetch_scalar(connection, _IS_PAGE_PENDING_SQL, page)
            ]
            if len(self._pages_in_flight) >= _MAX_PAGES_IN_FLIGHT:
                return True
            max_version = self._cursor[0]
            query = "select version from claims where version < %s order by version desc offset %s limit 1"
            min_version = fetch_scalar(connection, query, max_version, _MAX_CLAIMS_SCANNED_PER_PAGE) or 0
            rows = connection.execute(_PAGE_SQL, (min_version, max_version, *self._cursor, CLAIMS_PER_PAGE)).fetchall()
        changes = [
            Change(source, claim_id, UNKNOWN_VERSION, version, n_posts) for source, claim_id, version, n_posts in rows
        ]
        self._producer.send_by_claim(changes)
        self._producer.flush()
        # A large thread may be in its cooldown period, so the scan does not wait for it.
        self._pages_in_flight.append(to_json([row for row in rows if row[3] <= LARGE_THREAD_POSTS]))
        if len(changes) == CLAIMS_PER_PAGE:
            self._cursor = changes[-1].version, changes[-1].claim_id
        else:
            self._cursor = (min_version, "") if min_version else None
        return True

    def _restart_scan_if_due(self, connection: Connection) -> None:
        activations = set(connection.execute("select source, activated_at from sources where activated_at is not null"))
        if activations != self._activations or time.monotonic() - self._scan_started_at > SCAN_INTERVAL_SECONDS:
            self._activations, self._scan_started_at, self._pages_in_flight = activations, time.monotonic(), []
            self._reconcile_event.set()
        if self._reconcile_event.is_set():
            self._reconcile_event.clear()
            self._cursor = _INITIAL_CURSOR

    def close(self) -> None:
        self._database.close()


def run_reconciler(settings: Settings, reconcile_event: threading.Event, stop_event: threading.Event) -> None:
    """Run a `Reconciler` until `stop_event` is set."""
    with Cluster(settings) as cluster:
        reconciler = Reconciler(settings, cluster.create_topics(), reconcile_event)
    with closing(reconciler):
        while True:
            is_scanning = retry_transient_errors(reconciler.publish_next_page, stop_event)
            if stop_event.wait(_SCANNING_POLL_SECONDS if is_scanning else _IDLE_POLL_SECONDS):
                return
