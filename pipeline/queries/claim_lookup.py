"""Finds the claims that a post id or a post URL refers to."""

import re
from dataclasses import dataclass

from claimwatch.agents.parsers.timestamps import from_tid
from claimwatch.infra.clients.postgres import Connection
from claimwatch.pipeline.queries.sql_fragments import SELECTED_SOURCES_SQL
from claimwatch.schemas.timestamps import to_datetime

_MAX_MATCHES = 20
_URL_PATTERNS = (
    (re.compile(r"(?:x|twitter)\.com/(?:[^/]+|i/web)/status(?:es)?/(\d+)", re.IGNORECASE), "{}"),
    (re.compile(r"bsky\.app/profile/([^/]+)/post/([^/?#]+)", re.IGNORECASE), "at://{}/app.bsky.feed.post/{}"),
    (re.compile(r"(?:reddit\.com/(?:[^?#]+/)?comments|redd\.it)/(\w+)", re.IGNORECASE), "t3_{}"),
    (re.compile(r"/(?:@[^/]+|statuses)/(\d+)"), "{}"),
)
"""For each platform, a pattern for its post URLs and the template that makes a post id from the groups."""

_BY_ID_SQL = """
    select distinct source, claim_id from posts
    where claim_id is not null and source = coalesce(%(source)s, source)
        and (id, source) in (
            select id, source from posts where id = any(%(ids)s)
            union all select id, source from aliases where alias = any(%(ids)s)
        )
"""
# Jetstream provides no handles, so a Bluesky URL with a handle is matched by its record key alone. The key encodes the
# creation time in microseconds, which makes it almost unique and bounds the range of history to search.
_HAS_ID_SUFFIX_SQL = "right({}, length(%(id_suffix)s)) = %(id_suffix)s"
_BY_CREATION_TIME_SQL = f"""
    select distinct source, claim_id from {SELECTED_SOURCES_SQL}, lateral (
        select claim_id from verdict_history h
        where h.source = sources.source and as_of >= %(created_at)s::timestamptz - interval '2 min'
            and as_of <= %(created_at)s::timestamptz + (120 + window_seconds) * interval '1 s'
        offset 0
    ) active_claims
    where {_HAS_ID_SUFFIX_SQL.format("claim_id")}
"""
_FULL_SCAN_SQL = f"""
    select distinct source, claim_id from posts
    where claim_id is not null and source = coalesce(%(source)s, source)
        and (url = any(%(ids)s) or {_HAS_ID_SUFFIX_SQL.format("id")})
"""


@dataclass
class ClaimMatch:
    source: str
    claim_id: str


def find_matching_claims(connection: Connection, reference: str, source: str | None = None) -> list[ClaimMatch]:
    """Return the claims whose threads contain the post with the id or URL `reference`.

    A URL that contains neither a stored id nor a claim's creation time causes a full scan of `posts`.
    """
    text = reference.strip().strip("<>\"'")
    url_ids = [
        template.format(*match.groups()) for pattern, template in _URL_PATTERNS if (match := pattern.search(text))
    ]
    handle_uri = next((uri for uri in url_ids if uri.startswith("at://") and not uri.startswith("at://did:")), None)
    created_at = from_tid(handle_uri.rpartition("/")[2]) if handle_uri else None
    parameters = {
        "source": source,
        "ids": [reference, text, re.split("[?#]", text)[0].rstrip("/"), *url_ids],
        "id_suffix": handle_uri and "/" + handle_uri.split("/", 3)[3],
        "created_at": created_at and to_datetime(created_at),
    }
    queries = [_BY_ID_SQL]
    if created_at:
        queries.append(_BY_CREATION_TIME_SQL)
    if "/" in text:
        queries.append(_FULL_SCAN_SQL)
    for query in queries:
        if rows := connection.execute(f"{query} order by 1, 2 limit {_MAX_MATCHES}", parameters).fetchall():
            return [ClaimMatch(*row) for row in rows]
    return []
