"""The core tables, as of the latest migration. docs/sql.md describes them and the views.

Primary keys start with the id instead of the source. Lookups by id alone then use the index, and the planner chooses
it even for a table that is being filled and has no statistics yet.
"""

from sqlalchemy import (
    ARRAY,
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    PrimaryKeyConstraint,
    Table,
    Text,
    func,
    text,
)
from sqlalchemy.dialects.postgresql import JSONB

from claimwatch.schemas.messages import OUTCOMES

metadata = MetaData()

ID = Text(collation="C")
TIME = DateTime(timezone=True)


sources = Table(
    "sources",
    metadata,
    Column("source", ID, primary_key=True),
    Column("window_seconds", Integer, nullable=False),
    Column("model", ID),
    Column("activated_at", TIME),
)

posts = Table(
    "posts",
    metadata,
    Column("source", ID, nullable=False),
    Column("id", ID, nullable=False),
    Column("claim_id", ID),
    Column("parent_id", ID),
    Column("author_id", ID),
    Column("created_at", TIME),
    Column("seen_at", TIME),
    Column("text", Text),
    Column("root_id", ID),
    Column("handle", Text),
    Column("url", Text),
    Column("lang", Text),
    Column("community", Text),
    Column("repost_count", BigInteger),
    Column("reply_count", BigInteger),
    Column("links", ARRAY(Text)),
    Column("attached_text", Text),
    Column("quoted_id", ID),
    Column("archive_label", Text),
    Column("archive_stance", Text),
    Column("edited_at", TIME),
    Column("aliases", ARRAY(Text)),
    Column("deleted", Boolean, nullable=False),
    Column("dated", Boolean, nullable=False),
    Column("placed", Boolean, nullable=False),
    Column("version", BigInteger, nullable=False),
    Column("revisions", JSONB),
    Column("live_at", TIME),
    PrimaryKeyConstraint("id", "source"),
    Index("posts_by_claim", "claim_id", postgresql_where=text("claim_id is not null")),
    Index("posts_by_author", "author_id", postgresql_where=text("author_id is not null")),
    Index("posts_waiting", text("coalesce(root_id, parent_id)"), postgresql_where=text("claim_id is null")),
    Index("posts_waiting_live", "live_at", postgresql_where=text("claim_id is null and live_at is not null")),
)

claims = Table(
    "claims",
    metadata,
    Column("source", ID, nullable=False),
    Column("claim_id", ID, nullable=False),
    Column("created_at", TIME),
    Column("seen_at", TIME, nullable=False),
    Column("n_posts", Integer, nullable=False),
    Column("deleted", Boolean, nullable=False),
    Column("version", BigInteger, nullable=False),
    Column("live_at", TIME),
    PrimaryKeyConstraint("claim_id", "source"),
    Index("claims_live", "live_at", postgresql_where=text("live_at is not null")),
    Index("claims_by_version", "version"),
)

aliases = Table(
    "aliases",
    metadata,
    Column("source", ID, nullable=False),
    Column("alias", ID, nullable=False),
    Column("id", ID, nullable=False),
    PrimaryKeyConstraint("alias", "source"),
)

reposts = Table(
    "reposts",
    metadata,
    Column("source", ID, nullable=False),
    Column("id", ID, nullable=False),
    Column("post_id", ID, nullable=False),
    Column("author_id", ID),
    Column("seen_at", TIME),
    Column("live_at", TIME),
    PrimaryKeyConstraint("id", "source"),
    Index("reposts_live", "live_at", postgresql_where=text("live_at is not null")),
    Index("reposts_by_post", "post_id"),
    Index("reposts_by_author", "author_id"),
)

tombstones = Table(
    "tombstones",
    metadata,
    Column("source", ID, nullable=False),
    Column("id", ID, nullable=False),
    Column("seen_at", TIME),
    Column("live_at", TIME),
    PrimaryKeyConstraint("id", "source"),
    Index("tombstones_live", "live_at", postgresql_where=text("live_at is not null")),
)

deleted_authors = Table(
    "deleted_authors",
    metadata,
    Column("source", ID, nullable=False),
    Column("digest", ID, nullable=False),
    Column("seen_at", TIME),
    PrimaryKeyConstraint("digest", "source"),
)

model_files = Table(
    "model_files",
    metadata,
    Column("model", ID, primary_key=True),
    Column("name", ID, primary_key=True),
    Column("content", LargeBinary, nullable=False),
)

scores = Table(
    "scores",
    metadata,
    Column("source", ID, nullable=False),
    Column("claim_id", ID, nullable=False),
    Column("model", ID, nullable=False),
    Column("version", BigInteger, nullable=False),
    Column("window_start", TIME, nullable=False),
    PrimaryKeyConstraint("claim_id", "source", "model"),
)

verdict_history = Table(
    "verdict_history",
    metadata,
    Column("source", ID, nullable=False),
    Column("claim_id", ID, nullable=False),
    Column("as_of", TIME, nullable=False),
    Column("n_posts", Integer, nullable=False),
    Column("label", Text, nullable=False),
    Column("p_rumour", Double, nullable=False),
    Column("model", ID, nullable=False),
    Column("n_support", Integer),
    Column("n_deny", Integer),
    Column("n_query", Integer),
    Column("n_comment", Integer),
    Column("window_start", TIME, nullable=False),
    Column("version", BigInteger, nullable=False),
    Column("readable", Boolean),  # Null in rows from before migration 0006.
    PrimaryKeyConstraint("claim_id", "source", "model", "window_start"),
)

reviews = Table(
    "reviews",
    metadata,
    Column("source", ID, nullable=False),
    Column("claim_id", ID, nullable=False),
    Column("reviewed_at", TIME, nullable=False, server_default=func.clock_timestamp()),
    Column("label", Text, nullable=False),
    Column("note", Text),
    Column("reviewer", Text),
    PrimaryKeyConstraint("claim_id", "source", "reviewed_at"),
)

runs = Table(
    "runs",
    metadata,
    Column("run_id", ID, primary_key=True),
    Column("command", Text, nullable=False),
    Column("started_at", TIME, nullable=False, server_default=func.now()),
    Column("finished_at", TIME),
    Column("inputs", JSONB, nullable=False),
    Column("versions", JSONB, nullable=False),
    Column("settings", JSONB, nullable=False),
    Column("counts", JSONB),
    Column("fingerprint", Text),
)

progress = Table(
    "progress",
    metadata,
    Column("run_id", ID, primary_key=True),
    Column("lane", Integer, primary_key=True),
    Column("position", BigInteger, nullable=False),
    *(Column(outcome, BigInteger, nullable=False) for outcome in OUTCOMES),
)

dead_letters = Table(
    "dead_letters",
    metadata,
    Column("source", ID, nullable=False),
    Column("place", Text, nullable=False),
    Column("reason", Text, nullable=False),
    Column("run_id", ID, nullable=False),
    Column("live", Boolean, nullable=False),
    Column("failed_at", TIME, nullable=False, server_default=func.now()),
    Index("dead_letters_once", text("md5((((source || ' ') || place) || ' ') || reason)"), unique=True),
)
