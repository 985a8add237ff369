"""X API v2: stream lines, response pages, twarc2's raw and flattened files, and compliance events."""

from collections.abc import Mapping

from msgspec import Raw, Struct, ValidationError
from msgspec.json import Decoder

from claimwatch.agents.parsers import timestamps
from claimwatch.agents.parsers.validation import (
    NOT_A_POST,
    InvalidFileError,
    InvalidRecordError,
    Scalar,
    join_distinct_lines,
    parse_count,
    parse_id,
    parse_optional_id,
    unescape_entities,
)
from claimwatch.agents.parsers.x_shared import Link, apply_edit_history, format_permalink, get_link_targets
from claimwatch.schemas.items import DeadLetter, Delete, DeleteAuthor, Item, Post, Repost

_MAX_ACCOUNT_ID_IN_2010 = "0300000000"  # An upper bound with a margin. Post ids exceeded it in 2007.


class _User(Struct, gc=False):
    id: Scalar = None
    username: str | None = None


class _Media(Struct, gc=False):
    media_key: str | None = None
    alt_text: str | None = None


class _Attachments(Struct, gc=False):
    media_keys: list[str] = []
    media: list[_Media] = []


class _Entities(Struct, gc=False):
    urls: list[Link] = []


class _Note(Struct, gc=False):
    text: str | None = None
    entities: _Entities | None = None


class _Metrics(Struct, gc=False):
    retweet_count: Scalar = None
    repost_count: Scalar = None
    reply_count: Scalar = None


class _ComplianceEvent(Struct, gc=False):
    tweet: _User | None = None  # Only its `id` is read.
    user: _User | None = None
    event_at: str | None = None


class Tweet(Struct, gc=False):
    """A post, a reference to a post (into which twarc2 merges the post), or any other element of `data`."""

    id: Scalar = None
    type: str | None = None
    text: str | None = None
    author_id: Scalar = None
    author: _User | None = None
    created_at: Scalar = None
    conversation_id: Scalar = None
    lang: str | None = None
    public_metrics: _Metrics | None = None
    entities: _Entities | None = None
    attachments: _Attachments | None = None
    referenced_tweets: list[Tweet] | None = None
    referenced_posts: list[Tweet] | None = None
    note_tweet: _Note | None = None
    note_post: _Note | None = None
    edit_history_tweet_ids: list[Scalar] | None = None
    edit_history_post_ids: list[Scalar] | None = None
    delete: _ComplianceEvent | None = None
    user_delete: _ComplianceEvent | None = None


class _Includes(Struct, gc=False):
    users: list[_User] = []
    media: list[_Media] = []
    tweets: list[Raw] = []
    posts: list[Raw] = []


class _BatchResult(Struct, gc=False):
    id: Scalar
    action: str
    reason: str | None = None
    created_at: str | None = None
    redacted_at: str | None = None


_decode_tweet = Decoder(Tweet).decode
_decode_list = Decoder(list[Raw] | None).decode
_decode_includes = Decoder(_Includes | None).decode
_decode_batch_result = Decoder(_BatchResult).decode


def parse_response(members: Mapping[str, Raw], location: str, arrived_at: int | None) -> list[Item]:
    """Parse a stream line or a page. An invalid post becomes a dead letter, and the other posts are kept."""
    if "data" not in members:
        return [NOT_A_POST]
    data = members["data"]
    raw_tweets = [data] if memoryview(data)[0] == ord("{") else _decode_list(data) or []
    handles: dict[Scalar, str | None] = {}
    alt_texts: dict[str | None, str | None] = {}
    if "includes" in members and (includes := _decode_includes(members["includes"])):
        handles = {user.id: user.username for user in includes.users}
        alt_texts = {media.media_key: media.alt_text for media in includes.media if media.alt_text}
        raw_tweets = includes.tweets + includes.posts + raw_tweets
    items: list[Item] = []
    for raw_tweet in raw_tweets:
        try:
            items += build_items(_decode_tweet(raw_tweet), handles, alt_texts, arrived_at)
        except InvalidFileError:
            raise
        except (InvalidRecordError, ValidationError) as error:
            items.append(DeadLetter(location, str(error)))
    return items or [NOT_A_POST]


def parse_flattened_tweet(payload: bytes, arrived_at: int | None) -> list[Item]:
    """Parse one post whose expansions are inlined or absent."""
    return build_items(_decode_tweet(payload), {}, {}, arrived_at) or [NOT_A_POST]


def parse_batch_result(payload: bytes, arrived_at: int | None) -> list[Item]:
    """Parse a line of a batch compliance job, which names a post or an account that must no longer be shown.

    Jobs for posts and jobs for accounts write identical lines. A long id is a snowflake, which is unique across posts
    and accounts, so the line deletes both. Short ids were sequential, and post ids grew far faster than account ids,
    so `created_at` shows which kind a short id is.
    """
    result = _decode_batch_result(payload)
    if result.action != "delete" or result.reason == "scrub_geo":
        return [NOT_A_POST]
    subject_id, seen_at = parse_id(result.id), timestamps.from_iso(result.redacted_at) or arrived_at
    if timestamps.from_snowflake(subject_id):
        return [Delete(subject_id, seen_at), DeleteAuthor(subject_id, seen_at)]
    year = (result.created_at or "")[:4]
    if len(subject_id) > 10 or ("2006" <= year <= "2010" and subject_id.zfill(10) > _MAX_ACCOUNT_ID_IN_2010):
        return [Delete(subject_id, seen_at)]
    if year >= "2008":
        return [DeleteAuthor(subject_id, seen_at)]
    raise InvalidRecordError("the line does not show whether it names a post or an account")


def build_items(
    tweet: Tweet,
    handles: Mapping[Scalar, str | None],
    alt_texts: Mapping[str | None, str | None],
    arrived_at: int | None,
) -> list[Item]:
    """Return the posts that are inlined in `tweet`, then its own post or repost. Users, lists and counts give none.

    `handles` is keyed by user id, and `alt_texts` by media key.
    """
    if tweet.text is None:
        return _build_compliance_items(tweet, arrived_at)
    items: list[Item] = []
    referenced_ids: dict[str | None, str] = {}
    for reference in tweet.referenced_tweets or tweet.referenced_posts or ():
        referenced_ids[reference.type] = parse_id(reference.id, "a referenced id")
        if reference.text is not None:
            items += build_items(reference, handles, alt_texts, arrived_at)
    post_id = parse_id(tweet.id)
    author_id = parse_optional_id(tweet.author_id or (tweet.author and tweet.author.id), "author_id")
    created_at = (
        timestamps.from_snowflake(post_id) if tweet.created_at is None else timestamps.from_twitter(tweet.created_at)
    )
    if original_id := referenced_ids.get("retweeted") or referenced_ids.get("reposted"):
        items.append(Repost(post_id, original_id, author_id, arrived_at or created_at))
        return items
    note = tweet.note_tweet or tweet.note_post
    handle = tweet.author.username if tweet.author else handles.get(tweet.author_id)
    root_id = parse_optional_id(tweet.conversation_id, "conversation_id")
    post = Post(
        post_id,
        unescape_entities((note and note.text) or tweet.text),
        referenced_ids.get("replied_to"),
        None if root_id == post_id else root_id,
        author_id,
        created_at,
        arrived_at or created_at,
        handle,
        format_permalink(handle, post_id),
        tweet.lang,
        quoted_id=referenced_ids.get("quoted"),
    )
    if metrics := tweet.public_metrics:
        repost_count = metrics.repost_count if metrics.retweet_count is None else metrics.retweet_count
        post.repost_count, post.reply_count = parse_count(repost_count), parse_count(metrics.reply_count)
    links = tweet.entities.urls if tweet.entities else []
    if note and note.entities:
        links = note.entities.urls + links
    attached_texts: list[str | None] = []
    if links:
        post.links = get_link_targets(links)
        attached_texts += [text for link in links for text in (link.title, link.description)]
    if tweet.attachments:
        attached_texts += [media.alt_text for media in tweet.attachments.media]
        attached_texts += [alt_texts.get(key) for key in tweet.attachments.media_keys]
    if attached_texts:
        post.attached_text = join_distinct_lines(attached_texts)
    if (version_ids := tweet.edit_history_tweet_ids or tweet.edit_history_post_ids) and len(version_ids) > 1:
        apply_edit_history(post, version_ids, arrived_at)
    items.append(post)
    return items


def _build_compliance_items(data: Tweet, arrived_at: int | None) -> list[Item]:
    if (event := data.delete) and event.tweet:
        return [Delete(parse_id(event.tweet.id), timestamps.from_iso(event.event_at) or arrived_at)]
    if (event := data.user_delete) and event.user:
        return [DeleteAuthor(parse_id(event.user.id), timestamps.from_iso(event.event_at) or arrived_at)]
    return []
