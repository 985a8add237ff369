"""The topics of claims, and the scores of authors."""

from alembic import op

revision = "0004"
down_revision = "0003"

TABLES = """
create table claim_topics (
    source text collate "C" not null,
    claim_id text collate "C" not null,
    topic text collate "C" not null,
    score double precision not null,
    stance text,
    topic_model text collate "C" not null,
    primary key (claim_id, source, topic)
);
create index claim_topics_by_topic on claim_topics (topic);

create table active_topics (
    topic_model text collate "C" primary key,
    complete boolean not null
);

create table author_scores (
    source text collate "C" not null,
    author_id text collate "C" not null,
    score double precision not null,
    flagged boolean not null,
    model text collate "C" not null,
    model_mcc double precision not null,
    scored_at timestamptz not null,
    post_id text collate "C" not null,
    claim_id text collate "C" not null,
    primary key (author_id, source)
);
create index author_scores_by_post on author_scores (post_id);
create index author_scores_by_claim on author_scores (claim_id);
"""

# A post is changed by writing its row anew, so a delete shows as an insert.
TRIGGERS = """
create function forget_author_score() returns trigger language plpgsql as $$
begin
    delete from author_scores where post_id = coalesce(new.id, old.id) and source = coalesce(new.source, old.source);
    return null;
end
$$;
create trigger forget_author_score after insert on posts
    for each row when (new.deleted) execute function forget_author_score();
create trigger forget_author_score after delete on reposts
    for each row execute function forget_author_score();
"""


def upgrade() -> None:
    op.execute(TABLES)
    op.execute(TRIGGERS)
