"""The demo's synthetic archive, and the queries that summarize its verdicts."""

from pathlib import Path
from typing import Any

from claimwatch.infra.clients.postgres import Connection

SAMPLE_PATH = Path(__file__).with_name("synthetic.jsonl")
DEMO_SOURCE = "demo"
VERDICT_COLUMNS = ("claim_id", "n_posts", "label", "p_rumour", "claim")
HISTORY_COLUMNS = ("time", "n_posts", "label", "p_rumour", "doubts", "newest post")

_VERDICTS_QUERY = """
    select v.claim_id, n_posts, label, p_rumour, left(text, 64) || case when length(text) > 64 then '…' else '' end
    from current_verdicts v join posts p on (p.source, p.id) = (v.source, v.claim_id)
    where v.source = %s order by p_rumour desc
"""
_HISTORY_QUERY = """
    with most_changed as (
        select source, claim_id, model from verdict_history join sources using (source, model) where source = %s
        group by 1, 2, 3 order by count(distinct label) desc, max(p_rumour) - min(p_rumour) desc limit 1
    )
    select to_char(as_of at time zone 'UTC', 'HH24:MI'), n_posts, label, p_rumour, n_deny + n_query, text
    from most_changed join verdict_history h using (source, claim_id, model) join posts p using (source, claim_id)
    where p.seen_at = h.as_of order by as_of
"""


def fetch_demo_verdicts(connection: Connection) -> list[tuple[Any, ...]]:
    """Return the `VERDICT_COLUMNS` of each demo claim, by descending `p_rumour`."""
    return connection.execute(_VERDICTS_QUERY, (DEMO_SOURCE,)).fetchall()


def fetch_most_changed_history(connection: Connection) -> list[tuple[Any, ...]]:
    """Return the `HISTORY_COLUMNS` of the demo claim with the most distinct labels and the widest `p_rumour` range."""
    return connection.execute(_HISTORY_QUERY, (DEMO_SOURCE,)).fetchall()
