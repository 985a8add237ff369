"""The time range of the stored history, its activity histogram, and the queue's default end time and span."""

import itertools
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal

from claimwatch.agents.storage.sources import list_sources
from claimwatch.infra.clients.postgres import Connection, fetch_scalar
from claimwatch.pipeline.queries.sql_fragments import SELECTED_SOURCES_SQL

Span = Literal["10m", "1h", "6h", "1d", "7d", "30d", "all"]
SPAN_DURATIONS: dict[Span, timedelta] = {
    "10m": timedelta(minutes=10),
    "1h": timedelta(hours=1),
    "6h": timedelta(hours=6),
    "1d": timedelta(days=1),
    "7d": timedelta(days=7),
    "30d": timedelta(days=30),
    "all": timedelta(days=200 * 365),
}
_TARGET_ROW_COUNT = 2000
"""The number of history rows that is enough to fill the queue."""
_MAX_ROW_COUNT = 100_000
"""The number of history rows above which the queue's query is slow."""
_MAX_IDLE_GAP = timedelta(days=60)
_MAX_CLOCK_SKEW = timedelta(minutes=5)
_BIN_COUNT = 96
_MAX_ROWS_PER_BIN = 100

_SOURCE_HISTORY_SQL = "verdict_history h where h.source = sources.source"
_TIME_RANGE_SQL = f"""
    select min((select min(as_of) from {_SOURCE_HISTORY_SQL})), max((select max(as_of) from {_SOURCE_HISTORY_SQL}))
    from {SELECTED_SOURCES_SQL}
"""
# A loose index scan: one lookup per distinct topic.
_TOPICS_SQL = """
    with recursive t (topic) as (
        select min(topic) from claim_topics
        union all select (select min(topic) from claim_topics where topic > t.topic) from t where topic is not null
    ) select topic from t where topic is not null
"""
_HISTOGRAM_SQL = f"""
    select sum(case when n < {_MAX_ROWS_PER_BIN} then n else
        n * extract(epoch from %(width)s) / greatest(extract(epoch from sample_end - bin_start), 0.001) end)::float8
    from generate_series(0, {_BIN_COUNT - 1}) bin, {SELECTED_SOURCES_SQL}, lateral (
        select count(*) n, %(start)s + bin * %(width)s bin_start, max(as_of) sample_end from (
            select as_of from {_SOURCE_HISTORY_SQL} and as_of >= %(start)s + bin * %(width)s
                and as_of <= %(start)s + (bin + 1) * %(width)s
            order by as_of limit {_MAX_ROWS_PER_BIN}
        ) sample_rows
    ) bin_counts
    group by bin order by bin
"""
_LATEST_ACTIVITY_SQL = f"""
    select coalesce(
        max(greatest(
            (select max(as_of) from {_SOURCE_HISTORY_SQL} and as_of <= %(now)s),
            (select max(seen_at) from reposts r where r.source = sources.source and seen_at <= %(now)s)
        )),
        max((select max(as_of) from {_SOURCE_HISTORY_SQL}))
    ) from {SELECTED_SOURCES_SQL}
"""


@dataclass
class Overview:
    sources: list[str]
    topics: list[str]
    first: datetime | None
    last: datetime | None
    activity: list[float]
    """History rows per equal-width bin from `first` to `last`. A large count is extrapolated from the bin's start."""
    sample: int
    """The number of claims in the alert sample."""


def read_overview(connection: Connection, source: str | None) -> Overview:
    """Return all sources and topics, and the time range and activity of `source` (of every source if None)."""
    ((start_time, end_time),) = connection.execute(_TIME_RANGE_SQL, {"source": source})
    has_range = start_time is not None and end_time > start_time
    return Overview(
        sources=list_sources(connection),
        topics=[topic for (topic,) in connection.execute(_TOPICS_SQL)],
        first=start_time,
        last=end_time,
        activity=_estimate_histogram(connection, source, start_time, end_time) if has_range else [],
        sample=fetch_scalar(connection, "select count(*) from alert_sample"),
    )


def _estimate_histogram(
    connection: Connection, source: str | None, start_time: datetime, end_time: datetime
) -> list[float]:
    bin_width = (end_time - start_time) / _BIN_COUNT + timedelta(microseconds=1)
    parameters = {"source": source, "start": start_time, "width": bin_width}
    return [round(row_count, 1) for (row_count,) in connection.execute(_HISTOGRAM_SQL, parameters)]


def get_latest_activity_time(connection: Connection, source: str | None) -> datetime | None:
    """Return the time of the latest verdict or repost. Future-dated rows count only if there are no others."""
    parameters = {"source": source, "now": datetime.now(UTC) + _MAX_CLOCK_SKEW}
    ((latest_time,),) = connection.execute(_LATEST_ACTIVITY_SQL, parameters)
    return latest_time if isinstance(latest_time, datetime) else None


def select_default_span(connection: Connection, source: str | None, end_time: datetime, is_search: bool) -> Span:
    """Return the shortest span that fills the queue or, if `is_search`, the longest within `_MAX_ROW_COUNT` rows.

    The result is at least an hour, unless that hour exceeds `_MAX_ROW_COUNT`. Without `is_search` it does not extend
    across a gap in the history, so that an old archive does not outrank a feed that has just started.
    """

    def get_row_time(before: datetime, offset: int, within: Span = "all") -> datetime | None:
        """Return the time of the history row `offset` rows before `before`: the latest such time of any source."""
        query = f"""
            select max((
                select as_of from {_SOURCE_HISTORY_SQL} and as_of <= %(at)s and as_of > %(since)s
                order by as_of desc offset {offset} limit 1
            )) from {SELECTED_SOURCES_SQL}
        """
        parameters = {"source": source, "at": before, "since": before - SPAN_DURATIONS[within]}
        ((row_time,),) = connection.execute(query, parameters)
        return row_time if isinstance(row_time, datetime) else None

    spans = [span for span in SPAN_DURATIONS if span != "10m"]
    if is_search:
        limit_time = get_row_time(end_time, _MAX_ROW_COUNT)
        return next(
            (span for span in reversed(spans) if limit_time is None or end_time - SPAN_DURATIONS[span] >= limit_time),
            "10m",
        )
    target_time = get_row_time(end_time, _TARGET_ROW_COUNT)
    if target_time and target_time > end_time - SPAN_DURATIONS["1h"] and get_row_time(end_time, _MAX_ROW_COUNT, "1h"):
        return "10m"
    last_row_time = get_row_time(end_time, 0) or end_time
    for span, next_span in itertools.pairwise(spans):
        start_time = end_time - SPAN_DURATIONS[span]
        if start_time >= last_row_time:
            continue
        if target_time and start_time <= target_time:
            return span
        next_start_time = end_time - min(SPAN_DURATIONS[next_span], _MAX_IDLE_GAP)
        previous_row_time = get_row_time(start_time, 0)
        if previous_row_time is None or previous_row_time <= next_start_time:  # `next_span` would add no rows.
            return span
    return "all"
