"""X (Twitter) API v1.1: statuses and stream notices."""

from collections.abc import Mapping

from msgspec import Raw, Struct
from msgspec.json import Decoder

from claimwatch.agents.parsers import timestamps
from claimwatch.agents.parsers.validation import (
    NOT_A_POST,
    InvalidRecordError,
    Scalar,
    join_distinct_lines,
    parse_count,
    parse_id,
    parse_optional_id,
    unescape_entities,
)
from claimwatch.agents.parsers.x_shared import Link, apply_edit_history, format_permalink, get_link_targets
from claimwatch.schemas.items import Delete, DeleteAuthor, Item, Post, Repost

NOTICE_KEYS = frozenset(
    {"delete", "limit", "scrub_geo", "status_withheld", "user_withheld", "disconnect", "warning", "user_delete"}
)


class _Media(Struct, gc=False):
    ext_alt_text: str | None = None


class _Entities(Struct, gc=False):
    urls: list[Link] | None = None
    media: list[_Media] | None = None


class _Body(Struct, gc=False):
    full_text: str | None = None
    entities: _Entities | None = None
    extended_entities: _Entities | None = None


class _Reference(Struct, gc=False):
    """A user or a status."""

    id: Scalar = None
    id_str: Scalar = None
    screen_name: str | None = None


class _EditHistory(Struct, gc=False):
    edit_tweet_ids: list[Scalar] = []


class _Status(_Body, gc=False):
    id: Scalar = None
    id_str: Scalar = None
    text: str | None = None
    extended_tweet: _Body | None = None
    user: _Reference | None = None
    created_at: Scalar = None
    timestamp_ms: Scalar = None
    in_reply_to_status_id: Scalar = None
    in_reply_to_status_id_str: Scalar = None
    quoted_status_id: Scalar = None
    quoted_status_id_str: Scalar = None
    lang: str | None = None
    retweet_count: Scalar = None
    reply_count: Scalar = None
    edit_history: _EditHistory | None = None
    retweeted_status: _Status | None = None
    quoted_status: _Status | None = None


class _Notice(_Reference, gc=False):
    status: _Reference | None = None
    timestamp_ms: Scalar = None


_decode_status = Decoder(_Status).decode
_decode_notice = Decoder(_Notice).decode
_UNKNOWN_USER = _Reference()


def parse_status(payload: bytes, arrived_at: int | None) -> list[Item]:
    """Return the statuses that `payload` retweets or quotes, then the status itself."""
    return _build_items(_decode_status(payload), arrived_at)


def parse_outer_status(payload: bytes) -> Post:
    """Return the status itself, ignoring the statuses that are embedded in it."""
    return _build_post(_decode_status(payload), None)


def parse_notice(members: Mapping[str, Raw], arrived_at: int | None) -> list[Item]:
    if "delete" in members and (status := (notice := _decode_notice(members["delete"])).status):
        return [Delete(parse_id(status.id_str or status.id), timestamps.from_epoch(notice.timestamp_ms) or arrived_at)]
    if "user_delete" in members:
        user = _decode_notice(members["user_delete"])
        return [DeleteAuthor(parse_id(user.id_str or user.id), timestamps.from_epoch(user.timestamp_ms) or arrived_at)]
    return [NOT_A_POST]


def _build_items(status: _Status, arrived_at: int | None) -> list[Item]:
    if original := status.retweeted_status:
        user = status.user or _UNKNOWN_USER
        repost = Repost(
            parse_id(status.id_str or status.id),
            parse_id(original.id_str or original.id, "the retweeted id"),
            parse_optional_id(user.id_str or user.id, "the user's id"),
            timestamps.from_epoch(status.timestamp_ms) or arrived_at or timestamps.from_twitter(status.created_at),
        )
        return [*_build_embedded_items(original, arrived_at), repost]
    if status.quoted_status:
        return [*_build_embedded_items(status.quoted_status, arrived_at), _build_post(status, arrived_at)]
    return [_build_post(status, arrived_at)]


def _build_embedded_items(status: _Status, arrived_at: int | None) -> list[Item]:
    is_stub = status.text is None and status.full_text is None
    return [] if is_stub else _build_items(status, arrived_at)


def _build_post(status: _Status, arrived_at: int | None) -> Post:
    body = status.extended_tweet or status
    text = body.full_text or status.full_text or status.text
    if text is None and status.full_text is None:
        raise InvalidRecordError("text is missing")
    post_id = parse_id(status.id_str or status.id)
    user = status.user or _UNKNOWN_USER
    created_at = timestamps.from_twitter(status.created_at)
    post = Post(
        post_id,
        unescape_entities(text or ""),
        parse_optional_id(status.in_reply_to_status_id_str or status.in_reply_to_status_id, "the parent's id"),
        None,
        parse_optional_id(user.id_str or user.id, "the user's id"),
        created_at,
        (timestamps.from_epoch(status.timestamp_ms) if status.timestamp_ms else None) or arrived_at or created_at,
        user.screen_name,
        format_permalink(user.screen_name, post_id),
        status.lang,
        repost_count=parse_count(status.retweet_count),
    )
    if status.reply_count is not None:
        post.reply_count = parse_count(status.reply_count)
    if quoted_id := status.quoted_status_id_str or status.quoted_status_id:
        post.quoted_id = parse_id(quoted_id, "the quoted id")
    if body.entities and body.entities.urls:
        post.links = get_link_targets(body.entities.urls)
    if body.extended_entities and body.extended_entities.media:
        post.attached_text = join_distinct_lines(media.ext_alt_text for media in body.extended_entities.media)
    if status.edit_history and len(status.edit_history.edit_tweet_ids) > 1:
        apply_edit_history(post, status.edit_history.edit_tweet_ids, arrived_at)
    return post
