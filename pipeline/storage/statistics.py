"""Counts of stored claims, posts and items."""

from typing import Any, NamedTuple

from psycopg.rows import dict_row

from claimwatch.infra.clients.postgres import Connection, allow_full_scans, fetch_scalar
from claimwatch.schemas.messages import OUTCOMES

_SOURCE_COUNTS_QUERY = """
    select source, model, window_seconds, claims, in_threads + waiting as posts, waiting,
        (select count(*) from unscored_claims u where u.source = s.source) as unscored
    from sources s,
    lateral (select count(*) claims, coalesce(sum(n_posts), 0) in_threads from claims c where c.source = s.source) c,
    lateral (select count(*) waiting from posts p where p.source = s.source and claim_id is null) p
    where source <> ''
    order by source
"""
_MODEL_USAGE_QUERY = """
    select source, model, bool_or(active), sum(claims)::int8 from (
        select source, model, false as active, count(*) as claims from scores group by 1, 2
        union all select source, model, true, 0 from sources where model is not null
    ) model_usage group by 1, 2 order by 1, 2
"""


class ModelUsage(NamedTuple):
    """The field names are the columns of `claimwatch model`."""

    source: str
    model: str
    active: bool
    claims: int


def collect_statistics(connection: Connection) -> dict[str, Any]:
    """Return the total counts, the item counts by outcome (`items`) and the counts of each source (`sources`)."""
    cursor = connection.cursor(row_factory=dict_row)
    sources = cursor.execute(_SOURCE_COUNTS_QUERY).fetchall()
    totals = {name: sum(source[name] for source in sources) for name in ("claims", "posts", "waiting", "unscored")}
    sum_columns = ", ".join(f'coalesce(sum({outcome}), 0)::int8 as "{outcome}"' for outcome in OUTCOMES)
    return totals | {
        "dead_letters": fetch_scalar(connection, "select count(*) from dead_letters"),
        "items": cursor.execute(f"select {sum_columns} from progress").fetchone(),
        "sources": sources,
    }


def list_model_usage(connection: Connection) -> list[ModelUsage]:
    """Return a row for each model that is active for a source or has scored any of its claims."""
    allow_full_scans(connection)
    return [ModelUsage(*row) for row in connection.execute(_MODEL_USAGE_QUERY)]
