import pytest

from claimwatch.schemas.items import Delete, Post, Repost, Skipped

NOON = 1_420_632_000_000_000


def make_status(status_id, **fields):
    user = {"id_str": "7", "screen_name": "ann"}
    return {
        "id_str": str(status_id),
        "text": "hello",
        "created_at": "Wed Jan 07 12:00:00 +0000 2015",
        "user": user,
    } | fields


def test_reply_with_all_fields(parse_payload):
    payload = make_status(
        2,
        text="cut…",
        in_reply_to_status_id_str="1",
        lang="en",
        retweet_count=3,
        reply_count=4,
        quoted_status_id_str="9",
        extended_tweet={
            "full_text": "a &amp; b &lt;3 &amp;lt; x?a=1&copy=2",
            "entities": {"urls": [{"url": "https://t.co/x", "expanded_url": "https://example.org/a"}]},
            "extended_entities": {"media": [{"ext_alt_text": "a bridge"}]},
        },
    )
    assert parse_payload(payload, "x") == [
        Post(
            "2",
            "a & b <3 &lt; x?a=1&copy=2",
            parent_id="1",
            author_id="7",
            created_at=NOON,
            seen_at=NOON,
            handle="ann",
            url="https://x.com/ann/status/2",
            lang="en",
            repost_count=3,
            reply_count=4,
            links=("https://example.org/a",),
            attached_text="a bridge",
            quoted_id="9",
        )
    ]


def test_id_str_takes_precedence_over_a_rounded_id(parse_payload):
    assert parse_payload(make_status(552784600502915073, id=5.527846005029151e17))[0].id == "552784600502915073"


def test_numeric_ids_keep_every_digit(parse_payload):
    payload = make_status(0, id=2**53 + 1, in_reply_to_status_id=2**53 + 3, retweet_count="100+")
    del payload["id_str"]
    [post] = parse_payload(payload)
    assert (post.id, post.parent_id, post.repost_count) == ("9007199254740993", "9007199254740995", None)


def test_retweet_gives_the_full_original_and_a_repost(parse_payload):
    original = make_status(
        1, text="cut", extended_tweet={"full_text": "whole"}, quoted_status=make_status(0, text="quoted")
    )
    quoted, post, repost = parse_payload(make_status(2, text="RT @ann: cu", retweeted_status=original))
    assert [(item.id, item.text) for item in (quoted, post)] == [("0", "quoted"), ("1", "whole")]
    assert repost == Repost("2", "1", "7", NOON)


def test_retweeted_stub_gives_no_post(parse_payload):
    assert parse_payload(make_status(2, retweeted_status={"id_str": "1"})) == [Repost("2", "1", "7", NOON)]


def test_seen_at_prefers_server_time_then_arrival_time(parse_payload):
    assert parse_payload(make_status(1, timestamp_ms="1420632000250"), seen_at=NOON + 9)[0].seen_at == NOON + 250_000
    assert parse_payload(make_status(1), seen_at=NOON + 9)[0].seen_at == NOON + 9


def test_edit_keeps_the_first_id(parse_payload):
    [post] = parse_payload(make_status(5, edit_history={"initial_tweet_id": "4", "edit_tweet_ids": ["4", "5"]}))
    assert (post.id, post.aliases, post.edited_at) == ("4", ("5",), NOON)


def test_delete_notices(parse_payload):
    assert parse_payload({"delete": {"status": {"id": 68, "user_id": 1}}}, "x") == [Delete("68")]
    assert parse_payload({"delete": {"status": {"id_str": "68"}, "timestamp_ms": "1420632000000"}}) == [
        Delete("68", NOON)
    ]


@pytest.mark.parametrize("payload", [{"limit": {"track": 5}}, {"warning": {}}, {"id_str": "7", "screen_name": "ann"}])
def test_other_notices_and_profiles_are_skipped(parse_payload, payload):
    assert parse_payload(payload, "x") == [Skipped("not_a_post")]


def test_search_response_gives_each_status(parse_payload):
    assert [
        post.id for post in parse_payload({"statuses": [make_status(1), make_status(2)], "search_metadata": {}}, "x")
    ] == ["1", "2"]
