"""Whether the model could read the claim of each verdict.

Existing rows keep a null, so the table is neither scanned nor rewritten. The views and `verdicts_at` derive their
value, and are replaced in place, which preserves their grants and dependent views.
"""

from alembic import op

revision = "0006"
down_revision = "0005"

# The tolerance covers the rounding of a sum over several rumour classes.
READABLE = "coalesce(h.readable, h.label <> 'undetermined' or abs(h.p_rumour - 0.5) > 1e-12) as readable"
COLUMNS = f"""
    h.source, h.claim_id, h.as_of, h.n_posts, h.label, h.p_rumour, h.model,
    h.n_support, h.n_deny, h.n_query, h.n_comment, h.window_start, h.version, {READABLE}
"""

VIEWS = f"""
create or replace view current_verdicts as
select {COLUMNS}
from scores
join sources using (source, model)
join verdict_history h using (source, claim_id, model, window_start);

create or replace view verdict_changes as
select source, claim_id, as_of, n_posts, previous_label, label, previous_p_rumour, p_rumour, model, readable
from (
    select {COLUMNS}, lag(label) over claim as previous_label, lag(p_rumour) over claim as previous_p_rumour
    from verdict_history h
    join sources using (source, model)
    window claim as (partition by h.claim_id, h.source, h.model order by h.window_start)
) steps
where label <> previous_label;

create or replace function verdicts_at(moment timestamptz) returns setof verdict_history
language sql stable parallel safe
begin atomic
    select {COLUMNS}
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
"""


def upgrade() -> None:
    op.execute("alter table verdict_history add readable boolean")
    op.execute(VIEWS)
