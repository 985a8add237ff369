"""The tables of the live feeds. docs/live.md describes them."""

from sqlalchemy import BigInteger, Boolean, Column, Index, Table, Text, func

from claimwatch.schemas.tables.core import ID, TIME, metadata

feed_cursors = Table(
    "feed_cursors",
    metadata,
    Column("source", ID, primary_key=True),
    Column("stream", ID, primary_key=True),
    Column("run_id", ID, nullable=False),
    Column("endpoint", Text),
    Column("sequence", BigInteger),
    Column("reached_at", TIME),
    Column("saved_at", TIME, nullable=False, server_default=func.now()),
)

feed_gaps = Table(
    "feed_gaps",
    metadata,
    Column("source", ID, primary_key=True),
    Column("stream", ID, primary_key=True),
    Column("started_at", TIME, primary_key=True),
    Column("ended_at", TIME),
    Column("cause", Text, nullable=False),
)

feed_keywords = Table(
    "feed_keywords",
    metadata,
    Column("source", ID, primary_key=True),
    Column("keyword", ID, primary_key=True),
    Column("lasting", Boolean, nullable=False),
)

feed_follows = Table(
    "feed_follows",
    metadata,
    Column("claim_id", ID, primary_key=True),
    Column("source", ID, primary_key=True),
    Column("stream", ID, primary_key=True),
    Column("whole", Boolean, nullable=False),
    Index("feed_follows_by_stream", "stream"),
)
