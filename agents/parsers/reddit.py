"""Reddit comments and submissions: rows of the Pushshift and Arctic Shift dumps, and the API's "thing" wrappers."""

import re

from msgspec import UNSET, Struct, ValidationError, field
from msgspec.json import Decoder

from claimwatch.agents.parsers import timestamps
from claimwatch.agents.parsers.validation import NOT_A_POST, Scalar, parse_count, parse_id, unescape_entities
from claimwatch.schemas.items import Item, Post

_DELETION_MARKERS = ("[deleted]", "[removed]")
_LINK = re.compile(r"https?://(?:[^\s<>()\[\]]++|\([^\s<>()]*+\))++")


class _RefetchMetadata(Struct, gc=False):
    """What Arctic Shift observed when it fetched a row for the second time."""

    was_deleted_later: bool | None = None
    removal_type: str | None = None


class _Row(Struct, gc=False):
    id: Scalar = None
    body: str | None = None
    title: str | None = None
    selftext: str | None = None
    parent_id: Scalar = None
    link_id: Scalar = None
    author: Scalar = None
    created_utc: Scalar = None
    edited: Scalar | bool = None
    subreddit: str | None = None
    permalink: str | None = None
    url: str | None = None
    is_self: bool | None = None
    num_comments: Scalar = None
    num_crossposts: Scalar = None
    crosspost_parent: str | None = None
    removed_by_category: str | None = None
    text: object = UNSET  # Reddit has no such key, so it indicates a custom record.
    meta: _RefetchMetadata | None = field(default=None, name="_meta")


class _WrappedRow(_Row, gc=False):
    children: list[_Thing | str] | None = None
    replies: _Thing | str | None = None


class _Thing(Struct, gc=False):
    kind: str
    data: _WrappedRow


_decode_row = Decoder(_Row).decode
_decode_thing = Decoder(_Thing).decode


def parse_row(payload: bytes, arrived_at: int | None) -> list[Item]:
    return [_build_post(_decode_row(payload), arrived_at)]


def try_parse_row(payload: bytes, arrived_at: int | None) -> list[Item] | None:
    """Like `parse_row`, but return None unless `payload` is unambiguously a Reddit row.

    In a dump, this saves the decoding pass of format detection on each line.
    """
    try:
        row = _decode_row(payload)
    except ValidationError:
        return None
    if row.created_utc is None or (row.body is None and row.title is None) or row.text is not UNSET:
        return None
    return [_build_post(row, arrived_at)]


def parse_thing(payload: bytes, arrived_at: int | None) -> list[Item]:
    """Parse `{"kind": ..., "data": ...}`: a post or a listing of posts, with nested replies in pre-order."""
    items: list[Item] = []
    stack: list[_Thing | str | None] = [_decode_thing(payload)]
    while stack:
        if isinstance(thing := stack.pop(), _Thing):
            if thing.kind == "Listing":
                stack += reversed(thing.data.children or ())
            else:
                items.append(_build_post(thing.data, arrived_at) if thing.kind in ("t1", "t3") else NOT_A_POST)
                stack.append(thing.data.replies)
    return items or [NOT_A_POST]


def _build_post(row: _Row, arrived_at: int | None) -> Post:
    row_id = parse_id(row.id)
    created_at = timestamps.from_epoch(row.created_utc) or timestamps.from_iso(row.created_utc)
    author = None if row.author in (None, "", "[deleted]") else parse_id(row.author, "author")
    post = Post("", "", None, None, author, created_at, arrived_at or created_at, author, community=row.subreddit)
    if row.body is None and row.title is not None:
        post.id = _to_fullname("t3_", row_id)
        _add_submission_fields(post, row)
        path = f"/comments/{post.id[3:]}/"
    else:
        post.id = _to_fullname("t1_", row_id)
        post.root_id = _parse_reference("t3_", row.link_id, "link_id")
        post.parent_id = _parse_reference("t1_", row.parent_id, "parent_id") if row.parent_id else post.root_id
        post.text = unescape_entities(row.body or "")
        post.deleted = row.body in _DELETION_MARKERS or bool(row.meta and row.meta.was_deleted_later)
        path = f"/comments/{post.root_id[3:]}/_/{post.id[3:]}/"
    path = row.permalink or path
    post.url = f"https://www.reddit.com{path}" if path[0] == "/" else path
    if post.deleted:
        return Post(
            post.id,
            "",
            post.parent_id,
            post.root_id,
            None,
            created_at,
            post.seen_at,
            community=row.subreddit,
            deleted=True,
        )
    if "://" in post.text:
        post.links = tuple(dict.fromkeys([*post.links, *(url.rstrip(".,;:!?*") for url in _LINK.findall(post.text))]))
    if row.edited:
        post.edited_at = timestamps.from_epoch(row.edited)
    return post


def _add_submission_fields(post: Post, row: _Row) -> None:
    """A submission that a moderator removed keeps its title. One that its author deleted is marked `deleted`."""
    later_removal = row.meta and row.meta.was_deleted_later and (row.meta.removal_type or "deleted")
    post.deleted = row.selftext == "[deleted]" or (later_removal or row.removed_by_category) in ("deleted", "author")
    body = "" if later_removal or row.selftext in _DELETION_MARKERS else row.selftext
    post.text = unescape_entities(f"{row.title}\n\n{body}" if body else row.title or "")
    post.reply_count, post.repost_count = parse_count(row.num_comments), parse_count(row.num_crossposts)
    if row.crosspost_parent:
        post.quoted_id = parse_id(row.crosspost_parent, "crosspost_parent")
    if row.url and not row.is_self and row.url.startswith("http"):
        post.links = (unescape_entities(row.url),)


def _parse_reference(prefix: str, value: Scalar, field_name: str) -> str:
    """Return the fullname that `value` refers to. Pushshift's API returned some base-36 ids as decimal numbers."""
    base36_id = parse_id(value, field_name)
    if isinstance(value, int | float) and (number := int(value)) > 0:
        base36_id = ""
        while number:
            number, digit = divmod(number, 36)
            base36_id = "0123456789abcdefghijklmnopqrstuvwxyz"[digit] + base36_id
    return _to_fullname(prefix, base36_id)


def _to_fullname(prefix: str, reddit_id: str) -> str:
    """Return `reddit_id` with a type prefix (`t1_` comment, `t3_` submission), using `prefix` if it has none."""
    return reddit_id if reddit_id.startswith(("t1_", "t3_")) else parse_id(prefix + reddit_id)
