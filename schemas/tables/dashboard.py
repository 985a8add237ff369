"""The tables for stories and alerts, and the dashboard's indexes. None contains post text."""

from sqlalchemy import BigInteger, Column, Double, Index, Integer, PrimaryKeyConstraint, Table, Text, func
from sqlalchemy import text as sql
from sqlalchemy.dialects.postgresql import JSONB

from claimwatch.schemas.tables.core import ID, TIME, metadata, posts, reposts, verdict_history

Index("history_by_time", *verdict_history.c["source", "as_of"], postgresql_where=sql("as_of is not null"))
Index("reposts_by_time", *reposts.c["source", "seen_at"], postgresql_where=sql("seen_at is not null"))
Index("quotes_by_time", posts.c.seen_at, postgresql_where=sql("quoted_id is not null"))
Index("quotes_by_post", posts.c.quoted_id, postgresql_where=sql("quoted_id is not null"))

claim_stories = Table(
    "claim_stories",
    metadata,
    Column("source", ID),
    Column("claim_id", ID),
    Column("story_id", BigInteger),
    Column("seen_at", TIME, nullable=False),
    Column("stamp", BigInteger, nullable=False),
    PrimaryKeyConstraint("claim_id", "source"),
    Index("stories_by_time", "source", "seen_at", postgresql_where=sql("seen_at is not null")),
    Index("stories_by_id", "story_id", postgresql_where=sql("story_id is not null")),
    Index("stories_by_claim", "claim_id", "source", "story_id", postgresql_where=sql("story_id is not null")),
)

alert_rules = Table(
    "alert_rules",
    metadata,
    Column("rule", ID, primary_key=True),
    Column("since", BigInteger, nullable=False),
    Column("checked", JSONB, nullable=False),
)

alerts = Table(
    "alerts",
    metadata,
    Column("source", ID),
    Column("claim_id", ID),
    Column("rule", ID),
    Column("as_of", TIME, nullable=False),
    Column("n_posts", Integer, nullable=False),
    Column("p_rumour", Double, nullable=False),
    Column("model", ID, nullable=False),
    Column("raised_at", TIME, nullable=False, server_default=func.now()),
    Column("due_at", TIME, server_default=func.now()),
    Column("sent_at", TIME),
    Column("attempts", Integer, nullable=False, server_default="0"),
    Column("error", Text),
    PrimaryKeyConstraint("claim_id", "source", "rule"),
    Index("alerts_due", "rule", "due_at", postgresql_where=sql("due_at is not null")),
)

alert_sample = Table(
    "alert_sample",
    metadata,
    Column("source", ID),
    Column("claim_id", ID),
    Column("probability", Double, nullable=False),
    Column("min_posts", Integer, nullable=False),
    Column("peak", Double, nullable=False),
    PrimaryKeyConstraint("claim_id", "source"),
)
