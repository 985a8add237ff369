"""Where each live stream stands, what it missed, its keywords, and the claims that it follows."""

from alembic import op

revision = "0002"
down_revision = "0001"

TABLES = """
create table feed_cursors (
    source text collate "C" not null,
    stream text collate "C" not null,
    run_id text collate "C" not null,
    endpoint text,
    sequence bigint,
    reached_at timestamptz,
    saved_at timestamptz not null default now(),
    primary key (source, stream)
);

create table feed_gaps (
    source text collate "C" not null,
    stream text collate "C" not null,
    started_at timestamptz not null,
    ended_at timestamptz,
    cause text not null,
    primary key (source, stream, started_at)
);

create table feed_keywords (
    source text collate "C" not null,
    keyword text collate "C" not null,
    lasting boolean not null,
    primary key (source, keyword)
);

create table feed_follows (
    source text collate "C" not null,
    stream text collate "C" not null,
    claim_id text collate "C" not null,
    whole boolean not null,
    primary key (claim_id, source, stream)
);
create index feed_follows_by_stream on feed_follows (stream);
"""


def upgrade() -> None:
    op.execute(TABLES)
