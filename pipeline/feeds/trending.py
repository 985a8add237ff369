"""The queries of `watch`: the claims that gained the most posts recently, and whether all are scored."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from claimwatch.infra.clients.postgres import Connection, fetch_scalar
from claimwatch.pipeline.storage.verdict_sql import format_readable_sql
from claimwatch.schemas.languages import build_language_pattern

TREND_MINUTES = 10


class TrendingClaim(NamedTuple):
    """A claim's latest verdict. The fields are the output columns of `watch`."""

    claim_id: str
    as_of: datetime
    n_posts: int
    gained: int
    """The number of posts added in the last `TREND_MINUTES`."""
    label: str
    p_rumour: float
    p_before: float | None
    """`p_rumour` before those posts, or None if the claim had no verdict then, or was unreadable."""
    text: str
    readable: bool
    """False if the model cannot read the claim, so that `p_rumour` is no evidence."""


# Only the most recently changed claims are ranked, so the cost does not grow with the database.
_MAX_RANKED_CLAIMS = 2000
_MAX_FILTERED_CLAIMS = 20_000
"""The number of recently changed claims in which a language filter looks for `_MAX_RANKED_CLAIMS` matches."""
_CHANGED_CLAIMS_SQL = """
    select source, claim_id, version from claims
    where source = %(source)s and version > %(after_version)s and not deleted
    order by version desc limit %(candidate_limit)s
"""
_FOLLOWED_CLAIMS_SQL = """
    select source, claim_id, version from feed_follows join claims using (source, claim_id)
    where source = %(source)s and stream = %(stream)s and not deleted order by version desc limit %(candidate_limit)s
"""
_LANGUAGE_FILTER_SQL = f"""
    select source, claim_id from ({{candidates}}) c
    where (select lang from posts p where (p.id, p.source) = (c.claim_id, c.source)) ~ %(language_pattern)s
    order by version desc limit {_MAX_RANKED_CLAIMS}
"""
_READABLE_SQL = format_readable_sql("h")
_TRENDING_SQL = f"""
    with latest as materialized (
        select h.* from ({{candidates}}) c, lateral (
            select source, claim_id, model, as_of, n_posts, label, p_rumour, {_READABLE_SQL} readable
            from verdict_history h
            where (h.claim_id, h.source) = (c.claim_id, c.source)
                and h.model = (select model from sources where source = %(source)s)
            order by window_start desc limit 1
        ) h
    ), ranked as (
        select l.*, l.n_posts - coalesce(earlier.n_posts, 0) as gained, earlier.p_rumour as p_before
        from latest l left join lateral (
            select n_posts, case when {_READABLE_SQL} then p_rumour end p_rumour from verdict_history h
            where (h.claim_id, h.source, h.model) = (l.claim_id, l.source, l.model)
                and h.as_of <= (select max(as_of) from latest) - interval '{TREND_MINUTES} min'
            order by window_start desc limit 1
        ) earlier on true
        order by l.readable desc, gained desc, l.as_of desc, l.claim_id limit %(limit)s
    )
    select r.claim_id, as_of, n_posts, gained, label, p_rumour, p_before, coalesce(nullif(text, ''), attached_text, ''),
        readable
    from ranked r join posts p on (p.id, p.source) = (r.claim_id, r.source)
    order by readable desc, gained desc, as_of desc, r.claim_id
"""


def list_trending_claims(
    connection: Connection,
    source: str,
    limit: int,
    after_version: int,
    stream: str | None = None,
    languages: Sequence[str] = (),
) -> list[TrendingClaim]:
    """Rank the claims that `stream` follows or, if it is None, the claims that changed after `after_version`.

    Unreadable claims rank last. If `languages` is not empty, only claims in those languages are ranked.
    The trend interval ends at the newest verdict, not at the current time, so a rewound feed shows the trends of then.
    """
    candidates_sql = _FOLLOWED_CLAIMS_SQL if stream else _CHANGED_CLAIMS_SQL
    if languages:
        candidates_sql = _LANGUAGE_FILTER_SQL.format(candidates=candidates_sql)
    query = _TRENDING_SQL.format(candidates=candidates_sql)
    parameters = {
        "source": source,
        "after_version": after_version,
        "stream": stream,
        "limit": limit,
        "candidate_limit": _MAX_FILTERED_CLAIMS if languages else _MAX_RANKED_CLAIMS,
        "language_pattern": build_language_pattern(languages),
    }
    return [TrendingClaim(*row) for row in connection.execute(query, parameters)]


def get_latest_claim_version(connection: Connection) -> int:
    """Return the highest version of any claim, or 0 if there are none."""
    return int(fetch_scalar(connection, "select coalesce(max(version), 0) from claims"))


def has_unscored_claims(connection: Connection, source: str, after_version: int) -> bool:
    """Return whether a claim of `source` that changed after `after_version` has yet to be scored."""
    query = "select true from unscored_claims where source = %s and version > %s order by version desc limit 1"
    return bool(fetch_scalar(connection, query, source, after_version))
