"""Reads one claim: its posts, its verdict history with the cause of each row, and its reviews."""

from bisect import bisect_left
from dataclasses import dataclass, field
from datetime import datetime

from psycopg.rows import class_row, dict_row

from claimwatch.agents.storage.sources import get_window_lengths
from claimwatch.agents.threads.tree import Tree
from claimwatch.infra.clients.postgres import Connection
from claimwatch.models.nn.prefixes import resolve_parent_indices
from claimwatch.pipeline.queries.reviews import Label, Review, list_reviews
from claimwatch.pipeline.queries.thread import StoredThread, read_thread
from claimwatch.pipeline.storage.verdict_sql import format_readable_sql
from claimwatch.schemas.timestamps import to_datetime, to_microseconds


@dataclass(slots=True)
class ThreadPost:
    id: str
    parent: int
    """The index of the parent post; -1 for the claim."""
    joined_at: datetime
    text: str | None
    attached_text: str | None
    author: str | None
    url: str | None
    deleted: bool
    edited: bool


@dataclass
class Step:
    """A row of the verdict history. It covers the first `n_posts` posts."""

    model: str
    as_of: datetime
    n_posts: int
    label: Label
    p_rumour: float
    n_support: int | None
    n_deny: int | None
    n_query: int | None
    n_comment: int | None
    readable: bool
    """False if the model cannot read the claim, so that `p_rumour` is no evidence."""
    replies: int = 0
    """The number of replies added since the previous row."""
    edits: list[int] = field(default_factory=list)
    """The indices of the posts edited since the previous row."""
    deletes: list[int] = field(default_factory=list)
    """The indices of the posts deleted since the previous row."""


@dataclass
class OtherModel:
    """The verdict history from a model other than the source's active one."""

    model: str
    history: list[Step]


@dataclass
class Claim:
    source: str
    claim_id: str
    model: str | None
    scored: bool
    """False while the latest version of the thread is unscored."""
    community: str | None
    reported_replies: int | None
    """The platform's reply count when the claim was last seen. Most platforms count direct replies only."""
    reported_reposts: int | None
    reposts: int
    quotes: int
    quoted_id: str | None
    topics: list[str]
    story_id: int | None
    story_claims: int
    posts: list[ThreadPost]
    """Sorted by `joined_at`. Index 0 is the claim."""
    history: list[Step]
    other_models: list[OtherModel]
    reviews: list[Review]


_METADATA_SQL = """
    select source, p.claim_id, model, community, reply_count reported_replies, repost_count reported_reposts, quoted_id,
        not exists (select from unscored_claims u where (u.claim_id, u.source) = (p.id, p.source)) scored,
        (select count(*) from reposts r where (r.post_id, r.source) = (p.id, p.source)) reposts,
        (select count(*) from posts q where (q.quoted_id, q.source) = (p.id, p.source)) quotes,
        array(select topic from claim_topics t where (t.claim_id, t.source) = (p.id, p.source) order by 1) topics,
        story_id, (select count(*) from claim_stories o where o.story_id = s.story_id) story_claims
    from posts p join sources using (source) left join claim_stories s using (source, claim_id)
    where (p.id, p.source) = (%s, %s)
"""
_HISTORY_SQL = f"""
    select model, as_of, n_posts, label, p_rumour, n_support, n_deny, n_query, n_comment,
        {format_readable_sql("h")} readable
    from verdict_history h where (claim_id, source) = (%s, %s) order by model, window_start
"""


def read_claim(connection: Connection, source: str, claim_id: str) -> Claim | None:
    """Return the claim, or None if it does not exist. `connection` must be in a repeatable-read transaction."""
    thread = read_thread(connection, source, claim_id)
    if thread is None:
        return None
    claim_key = (claim_id, source)
    (metadata,) = connection.cursor(row_factory=dict_row).execute(_METADATA_SQL, claim_key)
    steps_by_model: dict[str, list[Step]] = {}
    for step in connection.cursor(row_factory=class_row(Step)).execute(_HISTORY_SQL, claim_key, binary=True):
        steps_by_model.setdefault(step.model, []).append(step)
    for steps in steps_by_model.values():
        _assign_causes(steps, thread.tree, get_window_lengths(connection)[source])
    active_history = steps_by_model.pop(metadata["model"], [])
    return Claim(
        **metadata,
        posts=_build_posts(thread),
        history=active_history,
        other_models=[OtherModel(model, steps) for model, steps in steps_by_model.items()],
        reviews=list_reviews(connection, source, claim_id),
    )


def _build_posts(thread: StoredThread) -> list[ThreadPost]:
    tree = thread.tree
    parent_indices = resolve_parent_indices(tree.parents)
    return [
        ThreadPost(
            node.id,
            parent_index,
            to_datetime(joined_at),
            content.text,
            content.attached_text,
            content.author,
            content.url,
            content.deleted,
            bool(node.revisions) and any(revision.cause == "edit" for revision in node.revisions),
        )
        for node, parent_index, joined_at, content in zip(
            tree.nodes, parent_indices, tree.times, thread.posts, strict=True
        )
    ]


def _assign_causes(steps: list[Step], tree: Tree, window_microseconds: int) -> None:
    """Set `replies`, `edits` and `deletes` of each of `steps`, in place."""
    previous_post_count = 1
    for step in steps:
        step.replies = step.n_posts - previous_post_count
        previous_post_count = step.n_posts
    step_times = [to_microseconds(step.as_of) for step in steps]
    for post_index, node in enumerate(tree.nodes):
        for revision in node.revisions:
            step_index = bisect_left(step_times, tree.get_revision_time(post_index, revision, window_microseconds))
            if revision.cause != "moved" and step_index < len(steps):
                step = steps[step_index]
                (step.edits if revision.cause == "edit" else step.deletes).append(post_index)
