import pytest

from claimwatch.schemas.items import Delete, DeleteAuthor, Post, Repost, Skipped

NOON = 1_664_798_400_000_001
URI = "at://did:plc:a/app.bsky.feed.post/k"


@pytest.fixture(params=["v1", "v2"])
def parse_event(request, parse_payload):
    def parse_event(kind="commit", **body):
        if kind == "commit":
            body = {"operation": "create", "collection": "app.bsky.feed.post", "rkey": "k"} | body
        if request.param == "v1":
            frame = {"did": "did:plc:a", "time_us": NOON, "kind": kind, kind: body}
        else:
            header = {"$type": f"network.bsky.jetstream.subscribeEvents#{kind}", "did": "did:plc:a", "seq": 1}
            header["time"] = "2022-10-03T12:00:00.000001Z"
            frame = {"$type": "message", "payload": header | (body if kind == "commit" else {kind: body})}
        [item] = parse_payload(frame, "bluesky", seen_at=NOON + 5)
        return item

    return parse_event


def test_reply_with_quote_card_and_link(parse_event):
    quoted_uri = "at://did:plc:b/app.bsky.feed.post/q"
    record = {
        "text": "a &amp; b",
        "createdAt": "2022-10-03T11:00:00+00:00",
        "langs": ["en", "de"],
        "reply": {"parent": {"uri": "at://p"}, "root": {"uri": "at://r"}},
        "facets": [{"features": [{"did": "did:plc:b"}, {"uri": "https://example.org/a"}]}],
        "embed": {
            "record": {"record": {"uri": quoted_uri}},
            "media": {"external": {"uri": "https://example.org/b", "title": "Title", "description": ""}},
        },
    }
    assert parse_event(record=record) == Post(
        *(URI, "a &amp; b", "at://p", "at://r", "did:plc:a", NOON - 3_600_000_001, NOON),
        url="https://bsky.app/profile/did:plc:a/post/k",
        lang="en",
        links=("https://example.org/a", "https://example.org/b"),
        attached_text="Title",
        quoted_id=quoted_uri,
    )


@pytest.mark.parametrize("created_at", ["0000-01-01T00:00:00Z", "9999-12-31T23:59:59Z", "yesterday", 5, None])
def test_seen_at_is_the_server_time_when_created_at_is_invalid(parse_event, created_at):
    post = parse_event(record={"text": "", "createdAt": created_at, "embed": {"images": [{"alt": "A bridge"}]}})
    assert (post.created_at, post.seen_at, post.text, post.attached_text) == (None, NOON, "", "A bridge")


def test_updates_deletes_and_reposts(parse_event):
    assert parse_event(operation="update", record={"text": "new"}).edited_at == NOON
    assert parse_event(operation="delete") == Delete(URI, NOON)
    repost_uri = URI.replace("feed.post", "feed.repost")
    assert parse_event(collection="app.bsky.feed.repost", record={"subject": {"uri": URI}}) == Repost(
        repost_uri, URI, "did:plc:a", NOON
    )
    assert parse_event(collection="app.bsky.feed.repost", operation="delete") == Delete(repost_uri, NOON)


def test_only_account_deletion_gives_delete_author(parse_event):
    assert parse_event("account", active=False, status="deleted") == DeleteAuthor("did:plc:a", NOON)
    assert parse_event("account", active=False, status="deactivated") == Skipped("not_a_post")


def test_other_events_are_skipped(parse_event, parse_payload):
    assert parse_event(collection="app.bsky.graph.follow", record={"subject": "did:plc:b"}) == Skipped("not_a_post")
    assert parse_event("identity", handle="ann.example") == Skipped("not_a_post")
    assert parse_payload({"$type": "error", "error": "ConsumerTooSlow"}, "bluesky") == [Skipped("not_a_post")]


def test_thread_response_uses_indexed_at_and_isolates_an_invalid_reply(parse_payload):
    def make_thread_view(key, record, *replies):
        post = {"uri": f"at://did:plc:a/app.bsky.feed.post/{key}", "author": {"handle": "ann.test"}, "record": record}
        return {"post": post | {"indexedAt": "2022-10-03T12:00:00Z", "replyCount": 3}, "replies": replies}

    root = {"uri": "at://did:plc:a/app.bsky.feed.post/1"}
    valid_reply = make_thread_view(
        2, {"text": "no", "createdAt": "9999-01-01T00:00:00Z", "reply": {"root": root, "parent": root}}
    )
    thread = make_thread_view(1, {"text": "yes"}, {"notFound": True}, make_thread_view(3, {"text": 7}), valid_reply)
    claim, dead_letter, reply = parse_payload({"thread": thread}, "bluesky")
    assert (claim.id, claim.text, claim.handle, claim.reply_count) == (root["uri"], "yes", "ann.test", 3)
    assert (reply.parent_id, reply.author_id, reply.seen_at) == (root["uri"], "did:plc:a", 1_664_798_400_000_000)
    assert "Expected `str`" in dead_letter.reason
