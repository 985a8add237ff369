"""Bluesky: Jetstream events in both protocol versions, and `getPostThread` responses."""

from typing import NamedTuple

from msgspec import Raw, Struct, ValidationError, field
from msgspec.json import Decoder

from claimwatch.agents.parsers import timestamps
from claimwatch.agents.parsers.validation import (
    NOT_A_POST,
    InvalidRecordError,
    Scalar,
    join_distinct_lines,
    parse_count,
    parse_id,
)
from claimwatch.schemas.items import DeadLetter, Delete, DeleteAuthor, Item, Post, Repost

_POST_COLLECTION = "app.bsky.feed.post"
_REPOST_COLLECTION = "app.bsky.feed.repost"


class _Reference(Struct, gc=False):
    uri: str | None = None
    record: _Reference | None = None


class _Reply(Struct, gc=False):
    parent: _Reference
    root: _Reference


class _Card(Struct, gc=False):
    uri: str | None = None
    title: str | None = None
    description: str | None = None


class _Image(Struct, gc=False):
    alt: str | None = None


class _Embed(_Image, gc=False):
    external: _Card | None = None
    images: list[_Image] | None = None
    items: list[_Image] | None = None
    record: _Reference | None = None
    media: _Embed | None = None


class _Facet(Struct, gc=False):
    features: list[_Reference] = []


class _Record(Struct, gc=False):
    text: str = ""
    created_at: object = field(default=None, name="createdAt")
    reply: _Reply | None = None
    langs: list[str] | None = None
    embed: _Embed | None = None
    facets: list[_Facet] | None = None
    subject: _Reference | None = None


class _Commit(Struct, gc=False):
    operation: str | None = None
    collection: str | None = None
    rkey: str | None = None
    record: Raw = Raw()  # Decoded later: other collections use the same keys with other types.


class _Account(Struct, gc=False):
    active: bool = True
    status: str | None = None


class _EventV1(Struct, gc=False):
    did: str
    time_us: Scalar = None
    commit: _Commit | None = None
    account: _Account | None = None


class _EventV2(_Commit, gc=False):
    did: str | None = None
    time: str | None = None
    account: _Account | None = None


class _FrameV2(Struct, gc=False):
    payload: _EventV2 | None = None


class _Author(Struct, gc=False):
    handle: str | None = None


class _PostView(Struct, gc=False, rename="camel"):
    uri: str
    record: Raw
    author: _Author | None = None
    indexed_at: str | None = None
    reply_count: Scalar = None
    repost_count: Scalar = None


class _ThreadView(Struct, gc=False):
    post: _PostView | None = None  # None for a deleted or blocked post.
    parent: _ThreadView | None = None
    replies: list[_ThreadView] | None = None


class _ThreadEnvelope(Struct, gc=False):
    thread: _ThreadView


class ThreadResponse(NamedTuple):
    items: list[Item]
    """The requested post is first."""
    truncated_uris: list[str]
    """The posts whose replies are below the depth limit of the response."""


_decode_thread = Decoder(_ThreadEnvelope).decode
_decode_v1 = Decoder(_EventV1).decode
_decode_v2 = Decoder(_FrameV2).decode
_decode_record = Decoder(_Record).decode


def parse_jetstream_v1(payload: bytes, arrived_at: int | None) -> list[Item]:
    event = _decode_v1(payload)
    return [_build_item(event.did, event.commit, event.account, timestamps.from_epoch(event.time_us) or arrived_at)]


def parse_jetstream_v2(payload: bytes, arrived_at: int | None) -> list[Item]:
    event = _decode_v2(payload).payload
    if event is None:
        return [NOT_A_POST]
    return [_build_item(event.did, event, event.account, timestamps.from_iso(event.time) or arrived_at)]


def parse_thread(payload: bytes, location: str) -> ThreadResponse:
    """Parse a response of `app.bsky.feed.getPostThread`. Each post's `seen_at` is the server's `indexedAt`."""
    response = ThreadResponse([], [])
    stack = [_decode_thread(payload).thread]
    while stack:
        view = stack.pop()
        stack += filter(None, (view.parent, *reversed(view.replies or ())))
        if view.post:
            try:
                response.items.append(_convert_post_view(view.post))
            except (InvalidRecordError, ValidationError) as error:
                response.items.append(DeadLetter(location, str(error)))
            if not view.replies and parse_count(view.post.reply_count):
                response.truncated_uris.append(view.post.uri)
    return response


def _convert_post_view(view: _PostView) -> Item:
    did, _, rkey = view.uri.removeprefix("at://").partition(f"/{_POST_COLLECTION}/")
    commit = _Commit("create", _POST_COLLECTION, rkey, view.record)
    item = _build_item(did, commit, None, timestamps.from_iso(view.indexed_at))
    if isinstance(item, Post):
        item.handle = view.author.handle if view.author and view.author.handle != "handle.invalid" else None
        item.reply_count, item.repost_count = parse_count(view.reply_count), parse_count(view.repost_count)
    return item


def _build_item(did: str | None, commit: _Commit | None, account: _Account | None, seen_at: int | None) -> Item:
    if account and not account.active and account.status == "deleted":
        return DeleteAuthor(parse_id(did, "did"), seen_at)
    if commit is None or commit.collection not in (_POST_COLLECTION, _REPOST_COLLECTION):
        return NOT_A_POST
    if not did or not commit.rkey:
        raise InvalidRecordError("did or rkey is missing")
    uri = parse_id(f"at://{did}/{commit.collection}/{commit.rkey}")
    if commit.operation == "delete":
        return Delete(uri, seen_at)
    if not commit.record:
        raise InvalidRecordError("the commit has no record")
    record = _decode_record(commit.record)
    created_at = timestamps.from_iso(record.created_at)
    seen_at = seen_at or created_at
    if commit.collection == _REPOST_COLLECTION:
        return Repost(uri, parse_id(record.subject and record.subject.uri, "subject.uri"), did, seen_at)
    post = Post(uri, record.text, None, None, did, created_at, seen_at)
    post.url = f"https://bsky.app/profile/{did}/post/{commit.rkey}"
    if record.reply:
        post.parent_id = parse_id(record.reply.parent.uri, "reply.parent.uri")
        post.root_id = parse_id(record.reply.root.uri, "reply.root.uri")
    if record.langs:
        post.lang = record.langs[0]
    if commit.operation == "update":
        post.edited_at = seen_at
    if record.embed or record.facets:
        _add_attachments(post, record)
    return post


def _add_attachments(post: Post, record: _Record) -> None:
    """Set `links`, `attached_text` and `quoted_id` of `post` from the facets and the embed of `record`."""
    links = [feature.uri for facet in record.facets or () for feature in facet.features]
    if embed := record.embed:
        media = embed.media or embed
        texts = [media.alt, *(image.alt for image in media.images or media.items or ())]
        if card := media.external:
            links.append(card.uri)
            texts += card.title, card.description
        post.attached_text = join_distinct_lines(texts)
        # Feeds, lists and starter packs are embedded in the same way as posts.
        if embed.record and (uri := (embed.record.record or embed.record).uri) and f"/{_POST_COLLECTION}/" in uri:
            post.quoted_id = parse_id(uri, "the quoted uri")
    post.links = tuple(dict.fromkeys(filter(None, links)))
