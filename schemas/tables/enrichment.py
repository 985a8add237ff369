"""The topics of claims and the scores of authors. docs/topics.md and docs/authors.md describe them."""

from sqlalchemy import Boolean, Column, DateTime, Double, Index, PrimaryKeyConstraint, Table, Text

from claimwatch.schemas.tables.core import ID, metadata

claim_topics = Table(
    "claim_topics",
    metadata,
    Column("source", ID, nullable=False),
    Column("claim_id", ID, nullable=False),
    Column("topic", ID, nullable=False),
    Column("score", Double, nullable=False),
    Column("stance", Text),
    Column("topic_model", ID, nullable=False),
    PrimaryKeyConstraint("claim_id", "source", "topic"),
    Index("claim_topics_by_topic", "topic"),
)

# At most one row. If it is empty, the shipped topics are active.
active_topics = Table(
    "active_topics",
    metadata,
    Column("topic_model", ID, primary_key=True),
    Column("complete", Boolean, nullable=False),
)

# `post_id` is the author's newest post or repost. Triggers delete the score when that post is deleted, which also
# happens when the account is deleted. Retention deletes it with `claim_id`.
author_scores = Table(
    "author_scores",
    metadata,
    Column("source", ID, nullable=False),
    Column("author_id", ID, nullable=False),
    Column("score", Double, nullable=False),
    Column("flagged", Boolean, nullable=False),
    Column("model", ID, nullable=False),
    Column("model_mcc", Double, nullable=False),
    Column("scored_at", DateTime(timezone=True), nullable=False),
    Column("post_id", ID, nullable=False),
    Column("claim_id", ID, nullable=False),
    PrimaryKeyConstraint("author_id", "source"),
    Index("author_scores_by_post", "post_id"),
    Index("author_scores_by_claim", "claim_id"),
)
