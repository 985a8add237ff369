"""The review queue: the claims that were active in a time span, ranked by their state at the end of the span."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from psycopg.rows import class_row

from claimwatch.infra.clients.postgres import Connection
from claimwatch.pipeline.queries.reviews import Label
from claimwatch.pipeline.queries.sql_fragments import POST_URL_SQL, SELECTED_SOURCES_SQL
from claimwatch.pipeline.queries.time_ranges import SPAN_DURATIONS, Span, get_latest_activity_time, select_default_span
from claimwatch.pipeline.storage.verdict_sql import format_readable_sql
from claimwatch.schemas.labels import NON_RUMOUR, RUMOUR, UNDETERMINED
from claimwatch.schemas.languages import build_language_pattern, split_language_codes

SortOrder = Literal["priority", "probability", "growth"]
ReviewFilter = Literal["yes", "no"]

_PLOT_POINT_COUNT = 24
_MAX_TEXT_LENGTH = 500


@dataclass(frozen=True)
class QueueQuery:
    """The filters, order and page of a queue. The fields are the parameters of `GET /api/queue`."""

    at: datetime | None = None
    span: Span | None = None
    source: str | None = None
    label: Label | None = None
    topic: str | None = None
    lang: str | None = None
    words: str | None = None
    reviewed: ReviewFilter | None = None
    story: int | None = None
    sample: bool = False
    grouped: bool = True
    order: SortOrder = "priority"
    limit: int = 30
    offset: int = 0


@dataclass
class QueueRow:
    """A claim, or a story represented by its highest-priority claim. Growth is within the span, summed over a story."""

    source: str
    claim_id: str
    story_id: int | None
    claims: int
    priority: float
    replies: int
    reposts: int
    quotes: int
    p_rumour: float
    label: Label
    n_posts: int
    seen_at: datetime
    text: str | None
    handle: str | None
    url: str | None
    deleted: bool
    review: Label | None
    topics: list[str]
    plot: list[float]
    """`p_rumour` at about `_PLOT_POINT_COUNT` evenly spaced rows of the history, without the unreadable ones."""
    total: int
    """The row count of the queue before pagination."""
    lang: str | None
    readable: bool
    """False if the model cannot read the claim. Its `p_rumour` is then no evidence, and its `priority` is 0."""


@dataclass
class Queue:
    at: datetime | None
    span: Span
    rows: list[QueueRow]


_READABLE_SQL = format_readable_sql("h")
# An unreadable claim has its own label index, so that the verdict array of every scanned row needs no further element.
_UNREADABLE_INDEX = 4
_LABELS_SQL = f"array['{RUMOUR}', '{NON_RUMOUR}', '{UNDETERMINED}', '{UNDETERMINED}']"
_LABEL_INDEX_SQL = f"""case
    when label = '{RUMOUR}' then 1 when label = '{NON_RUMOUR}' then 2
    when {_READABLE_SQL} then 3 else {_UNREADABLE_INDEX}
end"""
_VERDICT_ARRAY_SQL = f"array[date_part('epoch', as_of), p_rumour, {_LABEL_INDEX_SQL}, n_posts]"
_SEEN_IN_SPAN_SQL = "seen_at > %(since)s and seen_at <= %(at)s"


def _format_latest_verdict_sql(columns_sql: str, time_sql: str) -> str:
    """Return a subquery for `columns_sql` of the last history row of the claim `m` at or before `time_sql`."""
    return f"""(
        select {columns_sql} from verdict_history h
        where (h.claim_id, h.source, h.model) = (m.claim_id, sources.source, sources.model)
            and window_start <= {time_sql} and date_part('epoch', as_of - {time_sql}) <= 0
        order by window_start desc limit 1
    )"""


# One scan of the span gives each claim's latest verdict, as the maximum of arrays whose first element is the time.
# The 10 minutes before the span give most claims' initial size, which avoids an index lookup per claim.
_ACTIVE_CLAIMS_SQL = f"""
    select claim_id, max(verdict) verdict, min(n_posts) min_posts, max(previous_posts) previous_posts,
        count(repost) reposts, count(quote) quotes
    from (
        select claim_id, {_VERDICT_ARRAY_SQL} verdict, n_posts, null::int previous_posts, null::bool repost,
            null::bool quote
        from verdict_history h
        where h.source = sources.source and h.model = sources.model and as_of > %(since)s and as_of <= %(at)s
        union all
        select claim_id, null, null, n_posts, null, null from verdict_history h
        where h.source = sources.source and h.model = sources.model
            and as_of > %(since)s - interval '10 min' and as_of <= %(since)s
        union all
        select post_id, null, null, null, true, null from reposts r
        where r.source = sources.source and {_SEEN_IN_SPAN_SQL}
        union all
        select quoted_id, null, null, null, null, true from posts p
        where p.source = sources.source and quoted_id is not null and {_SEEN_IN_SPAN_SQL}
    ) events
    group by claim_id having count(*) > count(previous_posts)
"""
_FIXED_LIST_SQL = f"""
    select claim_id, null::float8[] verdict, null::int min_posts, null::int previous_posts,
        (select count(*) from reposts r where (r.post_id, r.source) = (l.claim_id, l.source)
            and {_SEEN_IN_SPAN_SQL}) reposts,
        (select count(*) from posts p where (p.quoted_id, p.source) = (l.claim_id, l.source)
            and {_SEEN_IN_SPAN_SQL}) quotes
    from {{table}} l where l.source = sources.source and {{condition}}
"""
_HISTORY_JOIN_SQL = "(h.claim_id, h.source, h.model) = (page.claim_id, page.source, page.model)"
# Rows are sampled from the index alone, since in a live feed each history row of a claim is on a different heap page.
_PLOT_SQL = f"""array_remove(array(
    select (
        select round(p_rumour::numeric, 3)::float8 from verdict_history h
        where {_HISTORY_JOIN_SQL} and h.window_start = w.window_start and date_part('epoch', as_of - %(at)s) <= 0
            and {_READABLE_SQL}
    )
    from (
        select window_start, row_number() over (order by window_start) n, count(*) over () total
        from verdict_history h where {_HISTORY_JOIN_SQL} and window_start <= %(at)s
    ) w
    where n = 1 or n >= total - 1 or n * {_PLOT_POINT_COUNT} / total > (n - 1) * {_PLOT_POINT_COUNT} / total
    order by n
), null)"""
_QUEUE_SQL = f"""
    with candidates as materialized (
        select sources.source, sources.model, claim_id, reposts, quotes,
            coalesce(verdict, {_format_latest_verdict_sql(_VERDICT_ARRAY_SQL, "%(at)s")}) verdict,
            case when min_posts = 1 then 1 when min_posts is not null or %(is_fixed_list)s
                then coalesce(previous_posts, {_format_latest_verdict_sql("n_posts", "%(since)s")}, 1) end initial_posts
        from {SELECTED_SOURCES_SQL}, lateral ({{candidates}}) m
        where {{conditions}}
    ), ranked as materialized (
        select source, model, claim_id, story_id, verdict[2] p_rumour, verdict[3]::int label, verdict[4]::int n_posts,
            replies, reposts, quotes, replies + reposts + quotes growth
        from candidates m
        cross join lateral (select coalesce(verdict[4]::int - initial_posts, 0) replies) reply_growth
        left join (select source, claim_id, story_id from claim_stories where story_id is not null) s
            using (source, claim_id)
        where verdict is not null
            and ({_LABELS_SQL})[verdict[3]::int] = coalesce(%(label)s, ({_LABELS_SQL})[verdict[3]::int])
    ), rows as (
        select source, model, claim_id, story_id, p_rumour, label, n_posts, 1 claims, replies, reposts, quotes
        from ranked where story_id is null or not %(grouped)s
        union all
        (
            select distinct on (story_id) source, model, claim_id, story_id, p_rumour, label, n_posts,
                count(*) over story, sum(replies) over story, sum(reposts) over story, sum(quotes) over story
            from ranked where story_id is not null and %(grouped)s
            window story as (partition by story_id)
            order by story_id, label = {_UNREADABLE_INDEX}, p_rumour * ln(2 + growth::float8) desc, claim_id
        )
    ), page as materialized (
        select *, count(*) over () total, case when %(sample)s then md5(claim_id) end shuffle_key
        from rows,
            lateral (select (claims - 1 + replies + reposts + quotes)::float8 growth) g,
            lateral (select label <> {_UNREADABLE_INDEX} readable) r,
            lateral (select readable::int * p_rumour * ln(2 + growth) / ln(2::float8) priority) ranking
        order by {{sort_keys}}, source, claim_id limit %(limit)s offset %(offset)s
    )
    select page.source, page.claim_id, story_id, claims::int, priority, replies::int, reposts::int, quotes::int,
        p_rumour, ({_LABELS_SQL})[page.label] as label, n_posts, p.seen_at, p.handle, {POST_URL_SQL} url, p.deleted,
        total, p.lang, readable,
        left(coalesce(nullif(p.text, ''), p.attached_text, p.text), {_MAX_TEXT_LENGTH}) as text,
        (
            select label from reviews r where (r.claim_id, r.source) = (page.claim_id, page.source)
            order by reviewed_at desc limit 1
        ) review,
        array(
            select topic from claim_topics t where (t.claim_id, t.source) = (page.claim_id, page.source) order by topic
        ) topics,
        {_PLOT_SQL} plot
    from page join posts p on (p.id, p.source) = (page.claim_id, page.source)
    order by {{sort_keys}}, page.source, page.claim_id
"""
_SORT_KEYS: dict[SortOrder, str] = {
    "priority": "readable desc, priority desc, growth desc",
    "probability": "readable desc, readable::int * p_rumour desc, growth desc",
    "growth": "readable desc, growth desc, priority desc",
}
_CLAIM_JOIN_SQL = "(x.claim_id, x.source) = (m.claim_id, sources.source)"
_HAS_TOPIC_SQL = f"exists (select from claim_topics x where {_CLAIM_JOIN_SQL} and topic = %(topic)s)"
_HAS_REVIEW_SQL = f"exists (select from reviews x where {_CLAIM_JOIN_SQL})"
# A scalar subquery, so that the planner looks up each candidate and never scans all posts of the language.
_HAS_LANGUAGE_SQL = """(
    select lang from posts p where (p.id, p.source) = (m.claim_id, sources.source)
) ~ %(language_pattern)s"""
_HAS_WORDS_SQL = """exists (
    select from posts p where (p.id, p.source) = (m.claim_id, sources.source)
        and concat_ws(' ', p.text, p.attached_text, '@' || p.handle, p.id) ilike all(%(word_patterns)s)
)"""


def read_queue(connection: Connection, query: QueueQuery) -> Queue:
    """Return one page of the queue.

    With `query.story` or `query.sample`, every claim of that list is a separate row, even if inactive in the span.
    """
    end_time = query.at or get_latest_activity_time(connection, query.source)
    if end_time is None:
        return Queue(None, query.span or "all", [])
    words = (query.words or "").split()
    languages = split_language_codes(query.lang or "")
    is_fixed_list = query.sample or query.story is not None
    is_search = bool(words or query.topic or query.reviewed == "yes")
    span = query.span or (
        "all" if is_fixed_list else select_default_span(connection, query.source, end_time, is_search)
    )
    parameters = vars(query) | {
        "at": end_time,
        "since": end_time - SPAN_DURATIONS[span],
        "word_patterns": [_build_substring_pattern(word) for word in words],
        "language_pattern": build_language_pattern(languages),
        "is_fixed_list": is_fixed_list,
        "grouped": query.grouped and not is_fixed_list,
    }
    cursor = connection.cursor(row_factory=class_row(QueueRow))
    queue_sql = _build_queue_sql(query, has_words=bool(words), has_languages=bool(languages))
    rows = cursor.execute(queue_sql, parameters, binary=True).fetchall()
    return Queue(end_time, span, rows)


def _build_queue_sql(query: QueueQuery, has_words: bool, has_languages: bool) -> str:
    if query.sample:
        candidates_sql = _FIXED_LIST_SQL.format(table="alert_sample", condition="true")
    elif query.story is not None:
        candidates_sql = _FIXED_LIST_SQL.format(table="claim_stories", condition="story_id = %(story)s")
    else:
        candidates_sql = _ACTIVE_CLAIMS_SQL
    conditions = {
        _HAS_WORDS_SQL: has_words,
        _HAS_LANGUAGE_SQL: has_languages,
        _HAS_TOPIC_SQL: bool(query.topic),
        _HAS_REVIEW_SQL: query.reviewed == "yes",
        f"not {_HAS_REVIEW_SQL}": query.reviewed == "no",
    }
    return _QUEUE_SQL.format(
        candidates=candidates_sql,
        conditions=" and ".join(condition for condition, is_enabled in conditions.items() if is_enabled) or "true",
        # The sample is shuffled, so that reviewing only its first rows still gives an unbiased subsample.
        sort_keys="shuffle_key desc" if query.sample else _SORT_KEYS[query.order],
    )


def _build_substring_pattern(word: str) -> str:
    """Return a LIKE pattern that matches any text that contains `word` literally."""
    return "%" + word.replace("\\", "\\\\").replace("%", "\\%").replace("_", "\\_") + "%"
