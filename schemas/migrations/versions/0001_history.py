"""Posts, claims, the verdict history and its views, and the record of runs."""

from alembic import op

revision = "0001"
down_revision = None

TABLES = """
create sequence versions;

create table sources (
    source text collate "C" primary key,
    window_seconds integer not null,
    model text collate "C"
);

create table posts (
    source text collate "C" not null,
    id text collate "C" not null,
    claim_id text collate "C",
    parent_id text collate "C",
    author_id text collate "C",
    created_at timestamptz,
    seen_at timestamptz,
    text text,
    root_id text collate "C",
    handle text,
    url text,
    lang text,
    community text,
    repost_count bigint,
    reply_count bigint,
    links text[],
    attached_text text,
    quoted_id text collate "C",
    archive_label text,
    archive_stance text,
    edited_at timestamptz,
    aliases text[],
    deleted boolean not null,
    dated boolean not null,
    placed boolean not null,
    version bigint not null,
    revisions jsonb,
    live_at timestamptz,
    primary key (id, source)
);
create index posts_by_claim on posts (claim_id) where claim_id is not null;
create index posts_by_author on posts (author_id) where author_id is not null;
create index posts_waiting on posts (coalesce(root_id, parent_id)) where claim_id is null;
create index posts_waiting_live on posts (live_at) where claim_id is null and live_at is not null;

create table claims (
    source text collate "C" not null,
    claim_id text collate "C" not null,
    created_at timestamptz,
    seen_at timestamptz not null,
    n_posts integer not null,
    deleted boolean not null,
    version bigint not null,
    live_at timestamptz,
    primary key (claim_id, source)
);
create index claims_live on claims (live_at) where live_at is not null;
create index claims_by_version on claims (version);

create table aliases (
    source text collate "C" not null,
    alias text collate "C" not null,
    id text collate "C" not null,
    primary key (alias, source)
);

create table reposts (
    source text collate "C" not null,
    id text collate "C" not null,
    post_id text collate "C" not null,
    author_id text collate "C",
    seen_at timestamptz,
    live_at timestamptz,
    primary key (id, source)
);
create index reposts_live on reposts (live_at) where live_at is not null;
create index reposts_by_post on reposts (post_id);
create index reposts_by_author on reposts (author_id);

create table tombstones (
    source text collate "C" not null,
    id text collate "C" not null,
    seen_at timestamptz,
    live_at timestamptz,
    primary key (id, source)
);
create index tombstones_live on tombstones (live_at) where live_at is not null;

create table deleted_authors (
    source text collate "C" not null,
    digest text collate "C" not null,
    seen_at timestamptz,
    primary key (digest, source)
);

create table model_files (
    model text collate "C",
    name text collate "C",
    content bytea not null,
    primary key (model, name)
);

create table scores (
    source text collate "C" not null,
    claim_id text collate "C" not null,
    model text collate "C" not null,
    version bigint not null,
    window_start timestamptz not null,
    primary key (claim_id, source, model)
) with (fillfactor = 70);

create table verdict_history (
    source text collate "C" not null,
    claim_id text collate "C" not null,
    as_of timestamptz not null,
    n_posts integer not null,
    label text not null,
    p_rumour double precision not null,
    model text collate "C" not null,
    n_support integer,
    n_deny integer,
    n_query integer,
    n_comment integer,
    window_start timestamptz not null,
    version bigint not null,
    primary key (claim_id, source, model, window_start)
);

create table reviews (
    source text collate "C" not null,
    claim_id text collate "C" not null,
    reviewed_at timestamptz not null default clock_timestamp(),
    label text not null,
    note text,
    reviewer text,
    primary key (claim_id, source, reviewed_at)
);

create table runs (
    run_id text collate "C" primary key,
    command text not null,
    started_at timestamptz not null default now(),
    finished_at timestamptz,
    inputs jsonb not null,
    versions jsonb not null,
    settings jsonb not null,
    counts jsonb,
    fingerprint text
);

create table progress (
    run_id text collate "C",
    lane integer,
    position bigint not null,
    stored bigint not null,
    duplicate bigint not null,
    edit bigint not null,
    delete bigint not null,
    repost bigint not null,
    filtered bigint not null,
    not_a_post bigint not null,
    dead_letter bigint not null,
    primary key (run_id, lane)
);

create table dead_letters (
    source text collate "C" not null,
    place text not null,
    reason text not null,
    run_id text collate "C" not null,
    live boolean not null,
    failed_at timestamptz not null default now()
);
create unique index dead_letters_once on dead_letters (md5(source || ' ' || place || ' ' || reason));

-- The planner's statistics would keep samples of text and authors after a delete.
alter table posts
    alter text set statistics 0, alter attached_text set statistics 0, alter links set statistics 0,
    alter handle set statistics 0, alter url set statistics 0, alter revisions set statistics 0;
"""

VIEWS = """
create view current_verdicts as
select h.*
from scores
join sources using (source, model)
join verdict_history h using (source, claim_id, model, window_start);

create view verdict_changes as
select source, claim_id, as_of, n_posts, previous_label, label, previous_p_rumour, p_rumour, model
from (
    select h.*, lag(label) over claim as previous_label, lag(p_rumour) over claim as previous_p_rumour
    from verdict_history h
    join sources using (source, model)
    window claim as (partition by h.claim_id, h.source, h.model order by h.window_start)
) steps
where label <> previous_label;

create function verdicts_at(moment timestamptz) returns setof verdict_history
language sql stable parallel safe
begin atomic
    select h.*
    from scores s
    join sources using (source, model)
    cross join lateral (
        select * from verdict_history h
        where (h.claim_id, h.source, h.model) = (s.claim_id, s.source, s.model)
            and h.window_start <= moment and h.as_of <= moment
        order by h.window_start desc
        limit 1
    ) h;
end;

create view unscored_claims as
select c.*
from claims c
join sources using (source)
where not exists (
    select from scores s
    where (s.claim_id, s.source, s.model) = (c.claim_id, c.source, sources.model) and s.version >= c.version
);
"""


def upgrade() -> None:
    op.execute(TABLES)
    op.execute(VIEWS)
