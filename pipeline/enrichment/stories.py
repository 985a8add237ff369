"""Keeps `claim_stories` up to date, concurrently with the pipeline. No text or vector is kept between batches."""

import itertools
import logging
import time
from collections import Counter, deque
from collections.abc import Sequence
from contextlib import closing
from datetime import datetime, timedelta
from threading import Event
from typing import NamedTuple

from claimwatch.agents.storage.sources import list_sources
from claimwatch.infra.clients.postgres import (
    TRANSIENT_ERRORS,
    Connection,
    connect_database,
    fetch_scalar,
    format_lateral_lookup_sql,
    to_json,
)
from claimwatch.infra.clients.postgres_locks import lock_retention
from claimwatch.pipeline.enrichment.clustering import cluster_texts
from claimwatch.pipeline.storage.sessions import READ_ONLY_ERRORS
from claimwatch.schemas.settings import Settings

logger = logging.getLogger("claimwatch")

MAX_TIME_GAP = timedelta(hours=48)
MAX_NEIGHBOURS = 10_000
"""A batch is compared with this many earlier claims, this many later ones, and this many earlier ones in stories."""
_BATCH_SIZE = 10_000
_BATCHES_PER_SCAN = 25
"""A scan for pending claims reads every changed claim, so its cost is shared between batches."""
_IDLE_SECONDS_PER_CPU_SECOND = 10
_MIN_IDLE_SECONDS = 3
_MAX_IDLE_SECONDS = 30.0

_TEXT_VERSION_SQL = "greatest(p.version, (p.revisions->-1->>0)::int8)"
"""The version at which a claim's text last changed. `claim_stories.stamp` stores the one that was clustered."""
_TEXT_SQL = "left(concat_ws(' ', p.text, p.attached_text), 1000)"
_FROM_PENDING_SQL = f"""
    from claims c join posts p on (p.id, p.source) = (c.claim_id, c.source)
    where c.source = %s and not exists (
        select from claim_stories s
        where (s.claim_id, s.source) = (c.claim_id, c.source) and s.stamp >= {_TEXT_VERSION_SQL}
    )
"""
_PENDING_IDS_QUERY = f"""
    select c.claim_id {_FROM_PENDING_SQL} and c.version > %s order by c.seen_at desc, c.claim_id desc limit %s
"""
_PENDING_CLAIM_SQL = f"""
    select c.claim_id, {_TEXT_SQL} words, null story_id, c.seen_at, {_TEXT_VERSION_SQL} text_version
    {_FROM_PENDING_SQL} and c.claim_id = r #>> '{{}}'
"""
_PENDING_CLAIMS_QUERY = f"""
    select claim_id, words, story_id, seen_at, text_version from {format_lateral_lookup_sql(_PENDING_CLAIM_SQL)}
    order by seen_at, claim_id
"""
_MAX_VERSION_QUERY = "select max(version) from claims where source = %s and version > %s"
_FROM_STORIES_SQL = "from claim_stories where source = %(source)s"
_IS_EARLIER_SQL = "seen_at between %(first)s - %(gap)s and %(last)s"
_IS_LATER_SQL = "seen_at > %(last)s and seen_at <= %(last)s + %(gap)s"
_NEIGHBOURS_QUERY = f"""
    select s.claim_id, {_TEXT_SQL}, s.story_id, s.seen_at, s.stamp
    from (
        (select * {_FROM_STORIES_SQL} and {_IS_EARLIER_SQL} order by seen_at desc limit {MAX_NEIGHBOURS})
        union (
            select * {_FROM_STORIES_SQL} and {_IS_EARLIER_SQL} and story_id is not null
            order by seen_at desc limit {MAX_NEIGHBOURS}
        )
        union (select * {_FROM_STORIES_SQL} and {_IS_LATER_SQL} order by seen_at limit {MAX_NEIGHBOURS})
    ) s join posts p on (p.id, p.source) = (s.claim_id, s.source)
    where s.stamp >= {_TEXT_VERSION_SQL}
    order by s.seen_at, s.claim_id
"""
_UPSERT_SQL = f"""
    insert into claim_stories
    select source, claim_id, (r->>1)::int8, seen_at, (r->>2)::int8
    from {format_lateral_lookup_sql("select * from claims where (claim_id, source) = (r->>0, %s)")}
    on conflict (claim_id, source) do update set story_id = excluded.story_id, stamp = excluded.stamp
"""


type _StoryRow = tuple[str, int | None, int]
"""Claim id, story id and text version."""


class _Claim(NamedTuple):
    claim_id: str
    text: str
    story_id: int | None
    seen_at: datetime
    text_version: int


class StoryClusterer:
    """Clusters the newest claims first. An edited claim is clustered again, and a deleted one leaves its story."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._clustered_versions: dict[str, int] = {}
        """By source: the version up to which every claim is clustered."""

    def run_until_stopped(self, stop_event: Event) -> None:
        """Idle between scans in proportion to their CPU time, so that a busy feed costs a small share of one core."""
        while not stop_event.is_set():
            start_cpu_seconds, idle_seconds = time.process_time(), _MAX_IDLE_SECONDS
            try:
                self.cluster_pending_claims(stop_event)
                cpu_seconds = time.process_time() - start_cpu_seconds
                idle_seconds = min(idle_seconds, max(_MIN_IDLE_SECONDS, _IDLE_SECONDS_PER_CPU_SECOND * cpu_seconds))
            except READ_ONLY_ERRORS:
                logger.warning("This database role cannot write, so new claims are not grouped into stories.")
                stop_event.wait()
            except TRANSIENT_ERRORS as error:
                cause = str(error).partition("\n")[0]
                logger.warning("Story clustering failed; retrying in %.0f s: %s", idle_seconds, cause)
            stop_event.wait(idle_seconds)

    def cluster_pending_claims(self, stop_event: Event) -> int:
        """Cluster new and edited claims until none is left or `stop_event` is set. Returns the claim count."""
        claim_count, scan_limit = 0, _BATCH_SIZE * _BATCHES_PER_SCAN
        with closing(connect_database(self._settings)) as connection:
            pending_sources = deque(list_sources(connection))
            while pending_sources and not stop_event.is_set():
                source = pending_sources.popleft()
                clustered_version = self._clustered_versions.get(source, 0)
                max_version = fetch_scalar(connection, _MAX_VERSION_QUERY, source, clustered_version)
                rows = connection.execute(_PENDING_IDS_QUERY, (source, clustered_version, scan_limit), binary=True)
                claim_ids = [claim_id for (claim_id,) in rows]
                for batch in itertools.batched(claim_ids, _BATCH_SIZE, strict=False):
                    if stop_event.is_set():
                        return claim_count
                    with connection.transaction():
                        claim_count += _cluster_batch(connection, source, batch)
                if len(claim_ids) == scan_limit:
                    pending_sources.append(source)
                else:
                    self._clustered_versions[source] = max_version or clustered_version
        return claim_count


def count_stories(connection: Connection) -> tuple[int, int]:
    """Return the number of stories, and the number of claims in them."""
    ((story_count, claim_count),) = connection.execute(
        "select count(distinct story_id), count(story_id) from claim_stories"
    )
    return story_count, claim_count


def _cluster_batch(connection: Connection, source: str, claim_ids: Sequence[str]) -> int:
    """Cluster those of `claim_ids` that another process has not clustered meanwhile, and return their count."""
    connection.execute("select pg_advisory_xact_lock(hashtextextended(current_schema || ' stories', 1))")
    claim_rows = connection.execute(_PENDING_CLAIMS_QUERY, (to_json(claim_ids), source), binary=True)
    claims = [_Claim(*row) for row in claim_rows]
    rows_by_claim: dict[str, _StoryRow] = {}
    start = 0
    for end in range(1, len(claims) + 1):
        if end == len(claims) or claims[end].seen_at - claims[end - 1].seen_at > MAX_TIME_GAP:
            rows_by_claim |= {row[0]: row for row in _assign_stories(connection, source, claims[start:end])}
            start = end
    if rows_by_claim:
        lock_retention(connection, shared=True)
        connection.execute(_UPSERT_SQL, (to_json(list(rows_by_claim.values())), source))
    return len(claims)


def _assign_stories(connection: Connection, source: str, new_claims: list[_Claim]) -> list[_StoryRow]:
    """Return the rows for `new_claims`, and for the unassigned claims that they join."""
    parameters = {"source": source, "first": new_claims[0].seen_at, "last": new_claims[-1].seen_at, "gap": MAX_TIME_GAP}
    neighbours = [_Claim(*row) for row in connection.execute(_NEIGHBOURS_QUERY, parameters, binary=True)]
    clusters_by_story: dict[int, int] = {}
    known_clusters = [
        index if claim.story_id is None else clusters_by_story.setdefault(claim.story_id, index)
        for index, claim in enumerate(neighbours)
    ]
    claims = neighbours + new_claims
    clusters = cluster_texts([claim.text for claim in claims], known_clusters)
    story_ids = {cluster: story_id for story_id, cluster in clusters_by_story.items()}
    new_clusters = [cluster for cluster, size in Counter(clusters).items() if size > 1 and cluster not in story_ids]
    id_rows = connection.execute("select nextval('stories') from generate_series(1, %s)", (len(new_clusters),))
    story_ids |= {cluster: story_id for cluster, (story_id,) in zip(new_clusters, id_rows, strict=True)}
    return [
        (claim.claim_id, story_ids.get(cluster), claim.text_version)
        for index, (claim, cluster) in enumerate(zip(claims, clusters, strict=True))
        if index >= len(neighbours) or story_ids.get(cluster) != claim.story_id
    ]
