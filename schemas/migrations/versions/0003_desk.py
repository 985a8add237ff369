"""The analyst's desk: stories, alerts, and the indexes that find what moved in a span of time."""

from alembic import op

revision = "0003"
down_revision = "0002"

TABLES = """
-- The first condition always holds. It keeps the planner from this index in the scorer's look-ups by key, which it
-- could otherwise pick while the table has no statistics.
create index history_by_time on verdict_history (source, as_of) where as_of is not null;
create index reposts_by_time on reposts (source, seen_at) where seen_at is not null;
create index quotes_by_time on posts (seen_at) where quoted_id is not null;
create index quotes_by_post on posts (quoted_id) where quoted_id is not null;

create sequence stories;

create table claim_stories (
    source text collate "C" not null,
    claim_id text collate "C" not null,
    story_id bigint,
    seen_at timestamptz not null,
    stamp bigint not null,
    primary key (claim_id, source)
);
create index stories_by_time on claim_stories (source, seen_at) where seen_at is not null;
create index stories_by_id on claim_stories (story_id) where story_id is not null;
create index stories_by_claim on claim_stories (claim_id, source, story_id) where story_id is not null;

create table alert_rules (
    rule text collate "C" primary key,
    since bigint not null,
    checked jsonb not null
);

create table alerts (
    source text collate "C" not null,
    claim_id text collate "C" not null,
    rule text collate "C" not null,
    as_of timestamptz not null,
    n_posts integer not null,
    p_rumour double precision not null,
    model text collate "C" not null,
    raised_at timestamptz not null default now(),
    due_at timestamptz default now(),
    sent_at timestamptz,
    attempts integer not null default 0,
    error text,
    primary key (claim_id, source, rule)
);
create index alerts_due on alerts (rule, due_at) where due_at is not null;

create table alert_sample (
    source text collate "C" not null,
    claim_id text collate "C" not null,
    probability double precision not null,
    min_posts integer not null,
    peak double precision not null,
    primary key (claim_id, source)
);

create view current_reviews as
select distinct on (claim_id, source) * from reviews order by claim_id, source, reviewed_at desc;
"""


def upgrade() -> None:
    op.execute(TABLES)
