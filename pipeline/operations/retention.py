"""Deletes idle live threads. Replayed and reviewed claims are deleted only together with their source."""

import logging
import threading
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import closing
from datetime import UTC, datetime
from functools import partial
from typing import Literal, NamedTuple

from claimwatch.infra.clients import metrics
from claimwatch.infra.clients.postgres import (
    TEXT_ARRAY_SQL,
    Connection,
    Database,
    allow_full_scans,
    fetch_scalar,
    to_json,
)
from claimwatch.infra.clients.postgres_locks import lock_retention, lock_source
from claimwatch.infra.clients.retry import retry_transient_errors
from claimwatch.pipeline.operations.disk_quota import compute_database_quota, get_limit_gb, trim_local_topics
from claimwatch.schemas.settings import Settings
from claimwatch.schemas.tables import list_tables_with_columns

PRUNE_INTERVAL_SECONDS = 600
IDLE_POLL_INTERVAL_SECONDS = 30
"""The interval until any source has live input."""

_SCAN_BATCH_SIZE = 200_000
_DELETE_BATCH_SIZE = 5000
"""The approximate number of rows deleted per transaction, which holds the source's lock."""
_UNLIMITED_HOURS = 1_000_000
_AGE_BUCKET_RATIO = 1.02
"""To meet the size quota, the maximum ages are multiplied by a power of this ratio."""

logger = logging.getLogger("claimwatch")


class _MaxAges(NamedTuple):
    idle_hours: float
    unanswered_hours: float


class _RetentionRule(NamedTuple):
    """Rows of `table` that meet `condition` expire when `time_column` is older than the rule's maximum age."""

    table: str
    condition: str
    age_limit: Literal["idle", "unanswered"]
    bytes_per_row: int
    """The estimated size in Postgres, with indexes. For a thread, the size of one post and its verdict."""
    time_column: str = "live_at"
    row_count_sql: str = "1"
    """The number of rows that expire with one row of `table`."""

    def get_max_hours(self, max_ages: _MaxAges) -> float:
        return max_ages.idle_hours if self.age_limit == "idle" else max_ages.unanswered_hours

    @property
    def expired_sql(self) -> str:
        """A WHERE clause with the parameters `source` and `hours`."""
        is_old = f"{self.time_column} < now() - %(hours)s * interval '1 hour'"
        return f"where source = %(source)s and {is_old} and {self.condition}"


_UNREVIEWED_SQL = "not exists (select from reviews r where (r.claim_id, r.source) = (claims.claim_id, claims.source))"
_IN_THREAD_SQL = "select from posts p where (p.id, p.source) = (post_id, reposts.source) and p.claim_id is not null"
_RULES = {
    "unanswered claims": _RetentionRule("claims", f"n_posts = 1 and {_UNREVIEWED_SQL}", "unanswered", 2000),
    "threads": _RetentionRule("claims", f"n_posts > 1 and {_UNREVIEWED_SQL}", "idle", 1500, row_count_sql="n_posts"),
    "waiting replies": _RetentionRule("posts", "claim_id is null", "unanswered", 1000),
    "reposts of no thread": _RetentionRule("reposts", f"not exists ({_IN_THREAD_SQL})", "unanswered", 600),
    "tombstones": _RetentionRule("tombstones", "true", "idle", 300),
    "dead letters": _RetentionRule("dead_letters", "live", "idle", 400, time_column="failed_at"),
}
"""The keys are printed by `claimwatch prune`."""
_THREAD_REPOSTS_SQL = f"""(
    select claims.live_at, n_posts from reposts
    join posts p on (p.id, p.source) = (post_id, reposts.source)
    join claims on (claims.claim_id, claims.source) = (p.claim_id, p.source)
    where reposts.live_at is not null and {_UNREVIEWED_SQL}
) reposts"""
_SIZE_ESTIMATE_RULES = [
    *_RULES.values(),
    _RetentionRule(_THREAD_REPOSTS_SQL, "n_posts = 1", "unanswered", 600),
    _RetentionRule(_THREAD_REPOSTS_SQL, "n_posts > 1", "idle", 600),
]
"""Reposts in a thread count towards the quota, but are deleted with the thread."""


def describe_retention(settings: Settings) -> str:
    """Return the retention limits in `settings` as a message for the user."""
    idle_limit, unanswered_limit = (
        f"after {hours:g} hours" if hours < _UNLIMITED_HOURS else "never" for hours in _get_configured_ages(settings)
    )
    size_limit = ""
    if limit_gb := get_limit_gb(settings):
        local_limit = " or a third of the local stack's free disk" if settings.keep_gb is None else ""
        size_limit = f"; the oldest are removed sooner above {limit_gb:g} GB{local_limit} (CLAIMWATCH_KEEP_GB)"
    return (
        f"Idle live threads are removed {idle_limit} (CLAIMWATCH_KEEP_HOURS), and claims without replies "
        f"{unanswered_limit} (CLAIMWATCH_KEEP_UNANSWERED_HOURS){size_limit}. "
        f"Kafka keeps posts for up to {settings.topic_hours} hours."
    )


def run_retention(settings: Settings, stop_event: threading.Event) -> None:
    """Until `stop_event` is set, periodically prune each source that has had live input since this call.

    Other sources are skipped: the agents of a replay may lack the feed's settings, and must not apply the defaults.
    """
    started_at = datetime.now(UTC)
    live_sources: set[str] = set()
    while not stop_event.wait(PRUNE_INTERVAL_SECONDS if live_sources else IDLE_POLL_INTERVAL_SECONDS):
        live_sources |= retry_transient_errors(partial(_find_live_sources, settings, started_at), stop_event)
        if not live_sources:
            continue
        prune = partial(prune_sources, settings, live_sources, stop_event=stop_event)
        if deleted_counts := +retry_transient_errors(prune, stop_event):
            summary = ", ".join(f"{count:,} {rule_name}" for rule_name, count in deleted_counts.items())
            logger.info("Retention removed %s.", summary)
        if retry_transient_errors(partial(trim_local_topics, settings), stop_event):
            logger.warning("Disk space is low, so older processed records were deleted from the local Kafka.")


def _find_live_sources(settings: Settings, since: datetime) -> set[str]:
    has_recent_rows = " or ".join(
        f"exists (select from {rule.table} "
        f"where source = s.source and {rule.time_column} > %(since)s and {rule.condition})"
        for rule in _RULES.values()
    )
    with closing(Database(settings)) as database, database.transaction() as connection:
        rows = connection.execute(f"select source from sources s where {has_recent_rows}", {"since": since})
        return {source for (source,) in rows}


def prune_sources(
    settings: Settings, sources: Collection[str], dry_run: bool = False, stop_event: threading.Event | None = None
) -> Counter[str]:
    """Delete the expired rows of `sources` in short transactions, and return their count by rule name.

    With `dry_run`, only count them. Returns early, with partial counts, once `stop_event` is set.
    """
    counts = Counter(dict.fromkeys(_RULES, 0))
    with closing(Database(settings)) as database:
        with database.transaction() as connection:
            max_ages = _compute_ages_within_quota(connection, settings)
        if max_ages != _get_configured_ages(settings):
            logger.warning(
                "To stay within the size limit (CLAIMWATCH_KEEP_GB), idle live threads are removed after %.3g hours, "
                "and claims without replies after %.3g hours.",
                *max_ages,
            )
        metrics.RETENTION_SECONDS.labels("threads").set(max_ages.idle_hours * 3600)
        metrics.RETENTION_SECONDS.labels("unanswered").set(max_ages.unanswered_hours * 3600)
        for source in sources:
            for rule_name, rule in _RULES.items():
                max_hours = rule.get_max_hours(max_ages)
                if dry_run:
                    with database.transaction() as connection:
                        counts[rule_name] += _count_expired_rows(connection, rule, source, max_hours)
                    continue
                for row_ids in _iter_expired_batches(database, rule, source, max_hours):
                    if stop_event and stop_event.is_set():
                        return counts
                    with database.transaction() as connection:
                        counts[rule_name] += _delete_expired_rows(connection, rule, source, max_hours, row_ids)
    return counts


def delete_source(connection: Connection, source: str, dry_run: bool) -> Counter[str]:
    """Delete every row of `source` in the caller's transaction, and return the row count by table.

    With `dry_run`, only count the rows.
    """
    allow_full_scans(connection)
    if not dry_run:
        lock_source(connection, source)
        lock_retention(connection, shared=False)
    row_counts: Counter[str] = Counter()
    for table in list_tables_with_columns("source"):
        if dry_run:
            row_counts[table] = fetch_scalar(connection, f"select count(*) from {table} where source = %s", source)
        else:
            row_counts[table] = connection.execute(f"delete from {table} where source = %s", (source,)).rowcount
    return row_counts


def _get_configured_ages(settings: Settings) -> _MaxAges:
    idle_hours = settings.keep_hours or _UNLIMITED_HOURS
    return _MaxAges(idle_hours, min(idle_hours, settings.keep_unanswered_hours or _UNLIMITED_HOURS))


def _compute_ages_within_quota(connection: Connection, settings: Settings) -> _MaxAges:
    """Return the configured ages, scaled down by one factor until the remaining live rows of all sources fit."""
    configured_ages = _get_configured_ages(settings)
    size_query = "select sum(pg_total_relation_size(name::regclass))::float8 from unnest(%s::text[]) name"
    if fetch_scalar(connection, size_query, list_tables_with_columns("source")) <= compute_database_quota(settings, 0):
        return configured_ages

    default_hours = _get_configured_ages(Settings()).idle_hours
    base_ages = _MaxAges(*(hours if hours < _UNLIMITED_HOURS else default_hours for hours in configured_ages))
    bytes_by_bucket = _estimate_bytes_by_age(connection, base_ages)
    remaining_bytes = compute_database_quota(settings, bytes_by_bucket.total())
    for bucket in sorted(bytes_by_bucket):
        remaining_bytes -= bytes_by_bucket[bucket]
        if remaining_bytes < 0:
            scale = _AGE_BUCKET_RATIO**bucket
            return _MaxAges(*(min(hours, base * scale) for hours, base in zip(configured_ages, base_ages, strict=True)))
    return configured_ages


def _estimate_bytes_by_age(connection: Connection, base_ages: _MaxAges) -> Counter[int]:
    """Return the size of the live rows by bucket: floor(log(age / base age)) to the base `_AGE_BUCKET_RATIO`."""
    allow_full_scans(connection)
    bytes_by_bucket: Counter[int] = Counter()
    for rule in _SIZE_ESTIMATE_RULES:
        relative_age = f"greatest(0.001, extract(epoch from now() - {rule.time_column}))::float8 / 3600 / %s"
        query = f"""
            select floor(ln({relative_age}) / ln({_AGE_BUCKET_RATIO}))::int, sum({rule.row_count_sql})::int8
            from {rule.table} where {rule.time_column} is not null and {rule.condition} group by 1
        """
        for bucket, row_count in connection.execute(query, (rule.get_max_hours(base_ages),)):
            bytes_by_bucket[bucket] += row_count * rule.bytes_per_row
    return bytes_by_bucket


def _count_expired_rows(connection: Connection, rule: _RetentionRule, source: str, max_hours: float) -> int:
    query = f"select count(*) from {rule.table} {rule.expired_sql}"
    ((row_count,),) = connection.execute(query, {"source": source, "hours": max_hours})
    return int(row_count)


def _iter_expired_batches(
    database: Database, rule: _RetentionRule, source: str, max_hours: float
) -> Iterator[list[str]]:
    """Yield the `ctid` values of expired rows. The scan is slow and takes no lock, so the deletion rechecks them."""
    query = f"select ctid::text, {rule.row_count_sql} from {rule.table} {rule.expired_sql} limit {_SCAN_BATCH_SIZE}"
    while True:
        with database.transaction() as connection:
            expired_rows = connection.execute(query, {"source": source, "hours": max_hours}).fetchall()
        row_ids, batch_row_count = [], 0
        for row_id, row_count in expired_rows:
            row_ids.append(row_id)
            batch_row_count += row_count
            if batch_row_count >= _DELETE_BATCH_SIZE:
                yield row_ids
                row_ids, batch_row_count = [], 0
        if row_ids:
            yield row_ids
        if len(expired_rows) < _SCAN_BATCH_SIZE:
            return


def _delete_expired_rows(
    connection: Connection, rule: _RetentionRule, source: str, max_hours: float, row_ids: list[str]
) -> int:
    """Delete those of `row_ids` that are still expired, with their dependent rows, and return their count."""
    lock_source(connection, source)
    if rule.table == "claims":
        lock_retention(connection, shared=False)
    returned_column = {"claims": "claim_id", "posts": "aliases"}.get(rule.table, "null")
    query = f"""
        with candidates as materialized (
            select ctid as row_id, * from {rule.table} where ctid = any(%(row_ids)s::tid[])
        )
        delete from {rule.table} where ctid = any(array(select row_id from candidates {rule.table} {rule.expired_sql}))
        returning {returned_column}
    """
    parameters = {"source": source, "hours": max_hours, "row_ids": row_ids}
    returned_values = [value for (value,) in connection.execute(query, parameters)]
    if rule.table == "claims":
        _delete_thread_rows(connection, source, returned_values)
    elif rule.table == "posts":
        aliases = [alias for post_aliases in returned_values for alias in post_aliases or ()]
        _delete_by_key(connection, "aliases", "alias", source, aliases)
    return len(returned_values)


def _delete_thread_rows(connection: Connection, source: str, claim_ids: list[str]) -> None:
    """Delete the rows that depend on the deleted claims `claim_ids`."""
    query = f"delete from posts where source = %s and claim_id = any({TEXT_ARRAY_SQL}) returning id, aliases"
    posts = connection.execute(query, (source, to_json(claim_ids))).fetchall()
    aliases = [alias for _, post_aliases in posts for alias in post_aliases or ()]
    _delete_by_key(connection, "aliases", "alias", source, aliases)
    post_ids = [post_id for post_id, _ in posts] + aliases
    _delete_by_key(connection, "reposts", "post_id", source, post_ids, condition="live_at is not null")
    for table in list_tables_with_columns("source", "claim_id"):
        if table not in ("claims", "posts"):
            _delete_by_key(connection, table, "claim_id", source, claim_ids)
    metrics.PRUNED_CLAIMS.inc(len(claim_ids))


def _delete_by_key(
    connection: Connection, table: str, key_column: str, source: str, keys: list[str], condition: str = "true"
) -> None:
    query = f"delete from {table} where source = %s and {condition} and {key_column} = any({TEXT_ARRAY_SQL})"
    connection.execute(query, (source, to_json(keys)))
