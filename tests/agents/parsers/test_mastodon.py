import json

import pytest

from claimwatch.agents.parsers.dispatch import PayloadParser
from claimwatch.schemas.items import Delete, Post, Repost, Skipped

NOON = 1_664_798_400_000_000


def make_status(status_id, **fields):
    return {
        "id": str(status_id),
        "created_at": "2022-10-03T12:00:00.000Z",
        "visibility": "public",
        "uri": f"https://social.example/users/ann/statuses/{status_id}",
        "content": "<p>hello</p>",
        "account": {"id": "7", "acct": "ann@social.example"},
    } | fields


def make_frame(event, payload):
    return {
        "stream": ["public"],
        "event": event,
        "payload": payload if isinstance(payload, str) else json.dumps(payload),
    }


def test_html_becomes_text_and_links(parse_payload):
    content = (
        '<p><span class="h-card"><a href="https://social.example/@bob" class="u-url mention">@<span>bob</span></a>'
        "</span>"
        ' it&#39;s &lt;b&gt;<br />so</p><p><a href="https://example.org/a?b=1&amp;c=2" rel="nofollow">'
        '<span class="invisible">https://</span><span class="ellipsis">example.org/a</span></a>'
        ' <a href="https://social.example/tags/news" class="mention hashtag">#<span>news</span></a></p>'
    )
    payload = make_status(
        2,
        content=content,
        spoiler_text="Warning",
        in_reply_to_id="1",
        language="en",
        reblogs_count=1,
        replies_count=2,
        card={"url": "https://example.org/card", "title": "Title"},
        media_attachments=[{"description": "Alt"}],
        quote={"state": "accepted", "quoted_status_id": "9"},
    )
    text = "Warning\n\n@bob it's <b>\nso\n\nhttps://example.org/a #news"
    assert parse_payload(make_frame("update", payload), "mastodon") == [
        Post(
            *(
                "2",
                text,
                "1",
                None,
                "7",
                NOON,
                NOON,
                "ann@social.example",
                payload["uri"],
                "en",
                "social.example",
                1,
                2,
            ),
            links=("https://example.org/a?b=1&c=2", "https://example.org/card"),
            attached_text="Title\nAlt",
            quoted_id="9",
        )
    ]


@pytest.mark.parametrize("visibility", ["unlisted", "private", "direct", None])
def test_non_public_status_is_filtered(parse_payload, visibility):
    non_public_status = make_status(1, visibility=visibility)
    for payload in (
        non_public_status,
        make_frame("status.update", non_public_status),
        make_status(2, reblog=non_public_status),
    ):
        assert parse_payload(payload, "mastodon") == [Skipped("filtered")]


def test_boost_gives_the_original_and_a_repost(parse_payload):
    post, repost = parse_payload(make_status(2, content="", reblog=make_status(1)))
    assert (post.id, post.text, repost) == ("1", "hello", Repost("2", "1", "7", NOON))


def test_edit_keeps_the_id_and_sets_edited_at(parse_payload):
    [post] = parse_payload(make_frame("status.update", make_status(1, edited_at="2022-10-03T12:01:00Z")))
    assert (post.id, post.seen_at, post.edited_at) == ("1", NOON, NOON + 60_000_000)


def test_deleted_id_is_exact_over_websocket_and_server_sent_events(parse_payload):
    expected = [Delete("107214471804101577", NOON)]
    assert parse_payload(make_frame("delete", "107214471804101577"), "mastodon", seen_at=NOON) == expected
    assert PayloadParser().parse_event("delete", b"107214471804101577", "test-location", NOON) == ("mastodon", expected)


def test_nul_inside_the_inner_payload_is_replaced(parse_payload):
    assert parse_payload(make_frame("update", make_status(1, content="a\0b\ud83d")))[0].text == "a\ufffdb\ufffd"


def test_notifications_are_skipped(parse_payload):
    assert parse_payload(make_frame("notification", {"status": make_status(1)})) == [Skipped("not_a_post")]
    assert parse_payload({"stream": ["user"], "event": "filters_changed"}) == [Skipped("not_a_post")]
