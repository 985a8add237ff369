"""Builds the author graph of a source's stored posts, and maintains the table `author_scores`."""

import itertools
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from claimwatch.infra.clients.postgres import Connection, Database, allow_full_scans, format_lateral_lookup_sql, to_json
from claimwatch.infra.clients.postgres_locks import lock_source
from claimwatch.models.authors.graph import CLAIM, REPLY, REPOST, AuthorGraph, Interaction

if TYPE_CHECKING:  # It imports torch, which `delete_scores` does not need.
    from claimwatch.models.authors.classifier import AuthorClassifier

_BATCH_SIZE = 5000

# Each row is the fields of an `Interaction`, followed by those of a `PostReference`.
_INTERACTIONS_QUERY = f"""
    select author_id, kind, target_author_id, text, coalesce(date_part('epoch', seen_at), 0), id, claim_id from (
        select p.author_id, case when p.id = p.claim_id then {CLAIM} else {REPLY} end as kind,
            parent.author_id as target_author_id, p.text, p.id, p.claim_id, p.seen_at
        from posts p left join posts parent on p.id <> p.claim_id
            and (parent.id, parent.source, parent.claim_id) = (coalesce(p.parent_id, p.claim_id), p.source, p.claim_id)
        where p.source = %(source)s
        union all
        select r.author_id, {REPOST}, p.author_id, '', r.id, p.claim_id, r.seen_at
        from reposts r join posts p on (p.id, p.source) = (r.post_id, r.source)
        where r.source = %(source)s
    ) interactions
    where author_id is not null and claim_id is not null
"""

# Each JSON row `r` is [author_id, score, flagged, post_id, claim_id].
_UPSERT_SCORES_SQL = f"""
    insert into author_scores
    select source, r->>0, (r->>1)::float8, (r->>2)::bool, %(model)s, %(mcc)s, %(now)s, r->>3, claim_id
    from {format_lateral_lookup_sql("select * from claims where (claim_id, source) = (r->>4, %(source)s)", "%(rows)s")}
    where exists (select from posts where (id, source) = (r->>3, %(source)s) and not deleted)
        or exists (select from reposts where (id, source) = (r->>3, %(source)s))
    on conflict (author_id, source) do update set (score, flagged, model, model_mcc, scored_at, post_id, claim_id) = (
        excluded.score, excluded.flagged, excluded.model, excluded.model_mcc, excluded.scored_at, excluded.post_id,
        excluded.claim_id
    )
"""


class PostReference(NamedTuple):
    """A post or repost. Ordered by time."""

    seen_at_seconds: float
    post_id: str
    claim_id: str


def score_source(database: Database, source: str, model: AuthorClassifier) -> tuple[int, int]:
    """Replace the scores of `source`. Returns the number of authors scored, and the number of those flagged.

    Scores are written in short transactions under the source lock, so the stream is blocked only briefly. A score is
    written only if its author's newest post still exists, so an account that is deleted meanwhile gets none.
    """
    now = datetime.now(UTC)
    with database.transaction() as connection:
        graph, newest_posts = load_author_graph(connection, source)
    target_rows = np.flatnonzero(graph.target_mask)
    scores = model.predict_scores(graph, target_rows).tolist() if len(target_rows) else []
    threshold = model.settings.cut
    rows = [
        (graph.ids[row], round(score, 4), score >= threshold, *newest_posts[graph.ids[row]][1:])
        for row, score in zip(target_rows, scores, strict=True)
    ]
    parameters = {"source": source, "model": model.name, "mcc": model.settings.mcc, "now": now}
    for batch in itertools.batched(rows, _BATCH_SIZE, strict=False):
        with database.transaction() as connection:
            lock_source(connection, source)
            connection.execute(_UPSERT_SCORES_SQL, parameters | {"rows": to_json(batch)})
    with database.transaction() as connection:
        connection.execute("delete from author_scores where source = %(source)s and scored_at < %(now)s", parameters)
    return len(rows), sum(score >= threshold for score in scores)


def load_author_graph(connection: Connection, source: str) -> tuple[AuthorGraph, dict[str, PostReference]]:
    """Return the graph, and the newest post or repost by author id. `connection` must be in a transaction."""
    newest_posts: dict[str, PostReference] = {}

    def iter_interactions() -> Iterator[Interaction]:
        with connection.cursor("interactions", binary=True) as cursor:
            cursor.itersize = _BATCH_SIZE
            for row in cursor.execute(_INTERACTIONS_QUERY, {"source": source}):
                interaction, post = Interaction._make(row[:4]), PostReference._make(row[4:])
                newest_posts[interaction.author_id] = max(post, newest_posts.get(interaction.author_id, post))
                yield interaction

    allow_full_scans(connection)
    connection.execute("set local cursor_tuple_fraction = 1")
    connection.execute("set local idle_in_transaction_session_timeout = 0")  # This transaction blocks no other.
    return AuthorGraph.from_interactions(iter_interactions(), {}), newest_posts


def delete_scores(connection: Connection, source: str | None) -> int:
    """Delete the scores of `source`, or of all sources if it is None. Returns the row count."""
    return connection.execute("delete from author_scores where source = coalesce(%s, source)", (source,)).rowcount
