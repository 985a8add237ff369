"""The cursors and gaps of the feeds, for the `status` command."""

from typing import Any

from claimwatch.infra.clients.postgres import Connection

MAX_LISTED_GAPS = 5

_STREAM_KEYS = ("source", "stream", "endpoint", "cursor", "reached_at", "saved_at", "n_gaps", "gap_seconds")
_STREAMS_SQL = """
    select source, stream, endpoint, coalesce(sequence, (extract(epoch from reached_at) * 1000000)::bigint),
        reached_at, saved_at, n_gaps, coalesce(gap_seconds, 0)::float8
    from feed_cursors c, lateral (
        select count(*) as n_gaps, extract(epoch from sum(coalesce(ended_at, now()) - started_at)) as gap_seconds
        from feed_gaps g where (g.source, g.stream) = (c.source, c.stream)
    ) totals
    order by source, stream
"""
_GAPS_SQL = """
    select started_at, ended_at, cause from feed_gaps where source = %s and stream = %s
    order by started_at desc limit %s
"""


def get_feed_status(connection: Connection) -> list[dict[str, Any]]:
    """Return one entry per stream. Its `gaps` are the newest `MAX_LISTED_GAPS`; `ended_at` is None for an open gap."""
    streams = [dict(zip(_STREAM_KEYS, row, strict=True)) for row in connection.execute(_STREAMS_SQL).fetchall()]
    for stream in streams:
        rows = connection.execute(_GAPS_SQL, (stream["source"], stream["stream"], MAX_LISTED_GAPS))
        stream["gaps"] = [{"started_at": start, "ended_at": end, "cause": cause} for start, end, cause in rows]
    return streams
