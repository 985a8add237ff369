import json

import pytest

from claimwatch.schemas.items import DeadLetter, Delete, DeleteAuthor, Post, Repost, Skipped

NOON = 1_664_798_400_000_000
NOON_SNOWFLAKE = str((NOON // 1000 - 1_288_834_974_657) << 22)


def make_tweet(tweet_id, **fields):
    base = {"id": str(tweet_id), "text": "hello", "author_id": "7", "created_at": "2022-10-03T12:00:00.000Z"}
    return base | {"conversation_id": str(tweet_id)} | fields


@pytest.mark.parametrize("key_noun", ["tweet", "post"])
def test_stream_line_with_tweet_or_post_keys(parse_payload, key_noun):
    card = {"url": "https://t.co/x", "expanded_url": "https://example.org", "title": "Title", "description": "Card"}
    reply = make_tweet(
        3,
        text="cut…",
        conversation_id="1",
        lang="en",
        referenced_tweets=[{"type": "quoted", "id": "9"}, {"type": "replied_to", "id": "2"}],
        note_tweet={"text": "long &amp; whole"},
        public_metrics={"retweet_count": 5, "reply_count": 0},
        entities={"urls": [card, {"url": "https://t.co/pic", "media_key": "3_1"}]},
        attachments={"media_keys": ["3_1"]},
    )
    includes = {
        "users": [{"id": "7", "username": "ann"}],
        "media": [{"media_key": "3_1", "alt_text": "Alt"}],
        "tweets": [make_tweet(2, conversation_id="1")],
    }
    line = json.dumps({"data": reply, "includes": includes, "errors": [{"title": "Not Found Error"}]})
    parent, post = parse_payload(line.replace("tweet", key_noun).replace("repost_", "retweet_").encode(), "x")
    assert (parent.id, parent.root_id) == ("2", "1")
    assert post == Post(
        *("3", "long & whole", "2", "1", "7", NOON, NOON, "ann", "https://x.com/ann/status/3", "en"),
        repost_count=5,
        reply_count=0,
        links=("https://example.org",),
        attached_text="Title\nCard\nAlt",
        quoted_id="9",
    )


def test_retweet_is_a_repost_despite_its_own_conversation_id(parse_payload):
    retweet = make_tweet(2, text="RT @ann: he", referenced_tweets=[{"type": "retweeted", "id": "1"}])
    post, repost = parse_payload({"data": retweet, "includes": {"tweets": [make_tweet(1)]}})
    assert (post.id, post.text, post.root_id, repost) == ("1", "hello", None, Repost("2", "1", "7", NOON))


def test_flattened_post_gives_only_its_expanded_references(parse_payload):
    references = [make_tweet(1, type="replied_to", author={"username": "bob"}), {"type": "quoted", "id": "9"}]
    parent, post = parse_payload(make_tweet(2, conversation_id="1", author={}, referenced_tweets=references), "x")
    assert (parent.id, parent.handle, post.parent_id, post.quoted_id) == ("1", "bob", "1", "9")


def test_versions_of_an_edited_root_share_the_first_id_and_time(parse_payload):
    history = {"edit_history_tweet_ids": [NOON_SNOWFLAKE, "later"]}
    [old] = parse_payload({"data": make_tweet(NOON_SNOWFLAKE, **history)})
    [new] = parse_payload({"data": make_tweet("later", text="new", created_at="2022-10-03T12:10:00Z", **history)})
    for post in (old, new):
        assert (post.id, post.aliases, post.root_id, post.seen_at) == (NOON_SNOWFLAKE, ("later",), None, NOON)
    assert (old.edited_at, new.edited_at) == (None, NOON + 600_000_000)


def test_snowflake_time_replaces_a_missing_created_at(parse_payload):
    assert parse_payload({"data": {"id": NOON_SNOWFLAKE, "text": "hello"}}, "x")[0].seen_at == NOON


def test_invalid_post_does_not_affect_the_rest_of_the_page(parse_payload):
    items = parse_payload({"data": [make_tweet(1), make_tweet(2, text=["secret"]), make_tweet(3)], "meta": {}})
    assert [type(item) for item in items] == [Post, DeadLetter, Post]
    assert "secret" not in items[1].reason


@pytest.mark.parametrize(
    "payload",
    [
        {"errors": [{"title": "operational-disconnect"}]},
        {"title": "ConnectionException", "connection_issue": "TooManyConnections"},
        {"data": [{"id": "7", "username": "ann"}], "__twarc": {}},
        {"meta": {"result_count": 0}},
        {"data": {"user_suspend": {"user": {"id": "7"}, "event_at": "2022-10-03T12:00:00Z"}}},
    ],
)
def test_lines_without_posts_are_skipped(parse_payload, payload):
    assert parse_payload(payload, "x") == [Skipped("not_a_post")]


def test_compliance_stream_events(parse_payload):
    event_time = {"event_at": "2022-10-03T12:00:00.000Z"}
    assert parse_payload({"data": {"delete": {"tweet": {"id": "1", "author_id": "7"}} | event_time}}) == [
        Delete("1", NOON)
    ]
    assert parse_payload({"data": {"user_delete": {"user": {"id": "7"}} | event_time}}) == [DeleteAuthor("7", NOON)]


@pytest.mark.parametrize(
    ("subject_id", "year", "expected_types"),
    [
        (NOON_SNOWFLAKE, 2022, [Delete, DeleteAuthor]),
        ("1500000000", 2009, [Delete]),
        ("1500000000", 2013, [DeleteAuthor]),
        ("40000000", 2009, [DeleteAuthor]),
        ("20", 2006, [DeadLetter]),
    ],
)
def test_batch_result_distinguishes_sequential_post_and_account_ids(parse_payload, subject_id, year, expected_types):
    line = {"id": subject_id, "action": "delete", "reason": "deleted", "created_at": f"{year}-04-01T00:00:00Z"}
    assert [type(item) for item in parse_payload(line, "x")] == expected_types
