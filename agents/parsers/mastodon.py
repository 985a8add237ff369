"""Mastodon statuses. A status that is not public is filtered out."""

import html
import re

from msgspec import Struct
from msgspec.json import Decoder

from claimwatch.agents.parsers import timestamps
from claimwatch.agents.parsers.validation import (
    FILTERED,
    Scalar,
    join_distinct_lines,
    parse_count,
    parse_id,
    parse_optional_id,
)
from claimwatch.schemas.items import Item, Post, Repost

STATUS_EVENTS = frozenset({"update", "status.update"})

# Servers sanitise `content`, so an angle bracket that is not part of a tag is always escaped.
_TAG = re.compile(r"<[^<>]*>")
_LINE_END = re.compile(r"<br ?/?>|</li>")
_PARAGRAPH_END = re.compile(r"</(?:p|blockquote|pre|h\d)>")
# Excludes mentions and hashtags.
_LINK = re.compile(r'<a (?>[^<>]*?href="([^"<>]+)")[^<>]*+>(?!(?:<span[^<>]*+>)?[@#])')
_HOST = re.compile(r"https?://([^/]+)")


class _Account(Struct, gc=False):
    id: Scalar = None
    acct: str | None = None


class _Attachment(Struct, gc=False):
    url: str | None = None
    title: str | None = None
    description: str | None = None


class _Quote(Struct, gc=False):
    quoted_status: _Account | None = None  # Only its `id` is read.
    quoted_status_id: Scalar = None


class _Status(Struct, gc=False):
    id: Scalar
    account: _Account
    content: str | None = None
    spoiler_text: str | None = None
    visibility: str | None = None
    created_at: Scalar = None
    edited_at: Scalar = None
    in_reply_to_id: Scalar = None
    uri: str | None = None
    url: str | None = None
    language: str | None = None
    reblogs_count: Scalar = None
    replies_count: Scalar = None
    card: _Attachment | None = None
    media_attachments: list[_Attachment] | None = None
    quote: _Quote | None = None
    reblog: _Status | None = None


_decode_status = Decoder(_Status).decode


def parse_status(payload: bytes, arrived_at: int | None) -> list[Item]:
    """Return the post, or for a boost the original post and then a repost."""
    status = _decode_status(payload)
    original = status.reblog
    if status.visibility != "public" or (original and original.visibility != "public"):
        return [FILTERED]
    if original is None:
        return [_build_post(status, arrived_at)]
    post = _build_post(original, arrived_at)
    author_id = parse_optional_id(status.account.id, "account.id")
    seen_at = arrived_at or timestamps.from_twitter(status.created_at)
    return [post, Repost(parse_id(status.id), post.id, author_id, seen_at)]


def _build_post(status: _Status, arrived_at: int | None) -> Post:
    content = status.content or ""
    text = _strip_html(content)
    created_at = timestamps.from_twitter(status.created_at)
    host_match = _HOST.match(status.uri or "")
    post = Post(
        parse_id(status.id),
        f"{status.spoiler_text}\n\n{text}".strip() if status.spoiler_text else text,
        parse_optional_id(status.in_reply_to_id, "in_reply_to_id"),
        None,
        parse_optional_id(status.account.id, "account.id"),
        created_at,
        arrived_at or created_at,
        status.account.acct,
        status.url or status.uri,
        status.language,
        host_match[1] if host_match else None,
        parse_count(status.reblogs_count),
        parse_count(status.replies_count),
    )
    if status.edited_at:
        post.edited_at = timestamps.from_twitter(status.edited_at) or post.seen_at
    links: list[str | None] = [html.unescape(href) for href in _LINK.findall(content)] if "<a " in content else []
    attached_texts = [media.description for media in status.media_attachments] if status.media_attachments else []
    if card := status.card:
        links.append(card.url)
        attached_texts[:0] = card.title, card.description
    if links:
        post.links = tuple(dict.fromkeys(filter(None, links)))
    if attached_texts:
        post.attached_text = join_distinct_lines(attached_texts)
    if quote := status.quote:
        quoted_id = quote.quoted_status.id if quote.quoted_status else quote.quoted_status_id
        post.quoted_id = parse_optional_id(quoted_id, "the quoted id")
    return post


def _strip_html(content: str) -> str:
    """Convert `content` to plain text. Spans are joined without a space, because one link is split over several."""
    return html.unescape(_TAG.sub("", _PARAGRAPH_END.sub("\n\n", _LINE_END.sub("\n", content)))).strip()
