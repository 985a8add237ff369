"""The columns of each exported table, and the sorted query that selects them."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from claimwatch.infra.clients.postgres import format_microseconds_sql
from claimwatch.pipeline.exports.pseudonyms import format_pseudonym_sql
from claimwatch.pipeline.storage.verdict_sql import format_readable_sql
from claimwatch.schemas.labels import STANCES

type ExportTable = Literal["posts", "verdicts", "history", "reviews"]
type ShareMode = Literal["ids", "pseudonyms"]
type DataType = Literal["text", "timestamp", "integer", "real", "boolean", "text_array"]
type Sensitivity = Literal["public", "id", "identity", "free_text", "private"]

_OMITTED_SENSITIVITIES: dict[ShareMode | None, tuple[Sensitivity, ...]] = {
    None: (),
    "pseudonyms": ("private",),
    "ids": ("private", "identity", "free_text"),
}


class Column(NamedTuple):
    name: str
    sql: str
    data_type: DataType = "text"
    sensitivity: Sensitivity = "public"
    """`--share ids` keeps "public" and "id". `--share pseudonyms` omits "private" and pseudonymizes the non-public."""


@dataclass(frozen=True)
class ExportRequest:
    """The options of `export`. The field names are also SQL parameters and, except `key`, keys of the manifest."""

    table: ExportTable = "posts"
    source: str | None = None
    since: int | None = None
    until: int | None = None
    reviewed: bool = False
    share: ShareMode | None = None
    key: bytes = field(default=b"", repr=False)
    """The secret from which pseudonyms are derived."""


def _format_canonical_id_sql(column_name: str) -> str:
    """Return an expression for the post id in `p.column_name`, with an alias replaced by the id that it refers to."""
    alias_sql = f"select id from aliases a where (a.alias, a.source) = (p.{column_name}, p.source)"
    return f"coalesce(({alias_sql}), p.{column_name})"


_CLAIM_COLUMNS = [Column("source", "c.source"), Column("claim_id", "c.claim_id", sensitivity="id")]
_VERDICT_COLUMNS = [
    *_CLAIM_COLUMNS,
    Column("as_of", "v.as_of", "timestamp"),
    Column("n_posts", "v.n_posts", "integer"),
    Column("label", "v.label"),
    Column("p_rumour", "v.p_rumour", "real"),
    Column("model", "v.model"),
    *(Column(f"n_{stance}", f"v.n_{stance}", "integer") for stance in STANCES),
]
_READABLE_COLUMN = Column("readable", format_readable_sql("v"), "boolean")
_CONTENT_COLUMNS = [
    Column("text", "coalesce(p.text, '')", sensitivity="free_text"),
    Column("author_id", "p.author_id", sensitivity="identity"),
    Column("handle", "p.handle", sensitivity="identity"),
    Column("url", "p.url", sensitivity="private"),
]
_COLUMNS: dict[ExportTable, list[Column]] = {
    "posts": [
        Column("source", "p.source"),
        Column("claim_id", "p.claim_id", sensitivity="id"),
        Column("id", "p.id", sensitivity="id"),
        Column("parent_id", _format_canonical_id_sql("parent_id"), sensitivity="id"),
        Column("root_id", _format_canonical_id_sql("root_id"), sensitivity="id"),
        Column("created_at", "p.created_at", "timestamp"),
        Column("seen_at", "p.seen_at", "timestamp"),
        *_CONTENT_COLUMNS,
        Column("lang", "p.lang"),
        Column("community", "p.community", sensitivity="identity"),  # A Mastodon server may have a single user.
        Column("links", "p.links", "text_array", "private"),
        Column("attached_text", "p.attached_text", sensitivity="free_text"),
        Column("quoted_id", "p.quoted_id", sensitivity="id"),
        Column("repost_count", "p.repost_count", "integer"),
        Column("reply_count", "p.reply_count", "integer"),
        Column("deleted", "p.deleted", "boolean"),
        Column("label", "case when %(reviewed)s then r.label else p.archive_label end"),
        Column("stance", "p.archive_stance"),
        Column("verdict", "v.label"),
        Column("p_rumour", "v.p_rumour", "real"),
        Column("review", "r.label"),
        _READABLE_COLUMN,
    ],
    "verdicts": [*_VERDICT_COLUMNS, Column("review", "r.label"), *_CONTENT_COLUMNS, _READABLE_COLUMN],
    "history": [*_VERDICT_COLUMNS, _READABLE_COLUMN],
    "reviews": [
        *_CLAIM_COLUMNS,
        Column("reviewed_at", "r.reviewed_at", "timestamp"),
        Column("label", "r.label"),
        Column("note", "r.note", sensitivity="private"),
        Column("reviewer", "r.reviewer", sensitivity="private"),
    ],
}
_CLAIM_JOIN_SQL = "({0}.claim_id, {0}.source) = (c.claim_id, c.source)"
_ROOT_POST_JOIN_SQL = "({0}.claim_id, {0}.source) = (p.id, p.source)"
_FROM_CLAUSES: dict[ExportTable, str] = {
    "posts": f"""
        (select * from posts where placed) p
        left join claims c on (c.claim_id, c.source) = (p.claim_id, p.source)
        left join current_verdicts v on {_ROOT_POST_JOIN_SQL.format("v")}
        left join current_reviews r on {_ROOT_POST_JOIN_SQL.format("r")}
    """,
    "verdicts": f"""
        claims c join posts p on {_ROOT_POST_JOIN_SQL.format("c")}
        join current_verdicts v on {_CLAIM_JOIN_SQL.format("v")}
        left join current_reviews r on {_CLAIM_JOIN_SQL.format("r")}
    """,
    "history": f"claims c join verdict_history v on {_CLAIM_JOIN_SQL.format('v')}",
    "reviews": f"claims c join reviews r on {_CLAIM_JOIN_SQL.format('r')}",
}
_ORDER_CLAUSES: dict[ExportTable, str] = {
    "posts": "source, claim_id, p.id <> p.claim_id, seen_at, id",
    "verdicts": "source, claim_id",
    "history": "source, claim_id, model, as_of",
    "reviews": "source, claim_id, reviewed_at",
}
_IS_REVIEWED_SQL = f"""
    exists (select from current_reviews x where {_CLAIM_JOIN_SQL.format("x")} and x.label in ('rumour', 'non-rumour'))
"""


def get_export_columns(request: ExportRequest) -> list[Column]:
    omitted = _OMITTED_SENSITIVITIES[request.share]
    return [column for column in _COLUMNS[request.table] if column.sensitivity not in omitted]


def build_export_query(request: ExportRequest, include_revisions: bool = False) -> str:
    """Return a query whose parameters are `vars(request)`. `include_revisions` appends the column `posts.revisions`."""
    expressions = [
        f'{_format_column_sql(column, request)} as "{column.name}"' for column in get_export_columns(request)
    ]
    if include_revisions:
        expressions.append("p.revisions")
    return f"select {', '.join(expressions)} {_format_from_where_sql(request)} order by {_ORDER_CLAUSES[request.table]}"


def build_count_query(request: ExportRequest, limit: int) -> str:
    """Return a query for the export's row count, capped at `limit`. Its parameters are `vars(request)`."""
    return f"select count(*) from (select {_format_from_where_sql(request)} limit {limit}) export_rows"


def _get_source_sql(request: ExportRequest) -> str:
    return "p.source" if request.table == "posts" else "c.source"


def _format_from_where_sql(request: ExportRequest) -> str:
    conditions = {
        f"{_get_source_sql(request)} = %(source)s": request.source is not None,
        f"{format_microseconds_sql('c.seen_at')} >= %(since)s": request.since is not None,
        f"{format_microseconds_sql('c.seen_at')} < %(until)s": request.until is not None,
        _IS_REVIEWED_SQL: request.reviewed,
    }
    where_sql = " and ".join(condition for condition, is_enabled in conditions.items() if is_enabled) or "true"
    return f"from {_FROM_CLAUSES[request.table]} where {where_sql}"


def _format_column_sql(column: Column, request: ExportRequest) -> str:
    """Pseudonymize ids and names in SQL, so that the row order does not reveal the order of the original ids."""
    if request.share != "pseudonyms" or column.sensitivity not in ("id", "identity"):
        return column.sql
    value_sql = f"lower({column.sql})" if column.name == "handle" else column.sql
    return format_pseudonym_sql(value_sql, _get_source_sql(request))
