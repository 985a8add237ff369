import json

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from claimwatch.agents.parsers.dispatch import PayloadParser
from claimwatch.agents.parsers.validation import MAX_RECORD_BYTES
from claimwatch.schemas.items import MAX_ID_BYTES, MAX_ITEM_BYTES, DeadLetter, Item, Post

TIME = "2022-10-03T12:00:00Z"
CUSTOM_RECORD = {"id": "1", "parent_id": None, "created_at": TIME, "text": "secret"}
X_V1_STATUS = {"id_str": "1", "text": "secret", "created_at": TIME, "user": {"id_str": "7"}, "in_reply_to_status_id": 3}
X_V2_TWEET = {
    "id": "2",
    "text": "secret",
    "created_at": TIME,
    "conversation_id": "1",
    "edit_history_tweet_ids": ["0", "2"],
}
BLUESKY_RECORD = {
    "text": "secret",
    "reply": {"parent": {"uri": "p"}, "root": {"uri": "r"}},
    "embed": {"record": {"uri": "q"}},
}
BLUESKY_COMMIT = {"operation": "create", "collection": "app.bsky.feed.post", "rkey": "k", "record": BLUESKY_RECORD}
MASTODON_STATUS = {"id": "1", "account": {"id": "7"}, "content": "secret", "visibility": "public", "created_at": TIME}
REDDIT_COMMENT = {
    "id": "a",
    "body": "secret",
    "link_id": "t3_b",
    "parent_id": 77,
    "created_utc": 1e9,
    "permalink": "/r/a",
}
VALID_PAYLOADS = [
    CUSTOM_RECORD,
    CUSTOM_RECORD | {"op": "edit", "links": ["a"], "label": 1, "reply_count": 2, "seen_at": "17/01/2015"},
    X_V1_STATUS | {"quoted_status": X_V1_STATUS, "retweet_count": 1},
    X_V1_STATUS | {"retweeted_status": X_V1_STATUS},
    {"delete": {"status": {"id": 1}, "timestamp_ms": "1420632000000"}},
    X_V2_TWEET | {"referenced_tweets": [X_V2_TWEET | {"type": "replied_to"}]},
    {"data": [X_V2_TWEET], "includes": {"tweets": [X_V2_TWEET], "users": [{"id": "7"}]}},
    {"id": "1500000000", "action": "delete", "reason": "deleted", "created_at": TIME},
    {"did": "d", "time_us": 10**15, "kind": "commit", "commit": BLUESKY_COMMIT},
    {"$type": "message", "payload": BLUESKY_COMMIT | {"did": "d", "time": TIME}},
    MASTODON_STATUS | {"reblog": MASTODON_STATUS},
    {"event": "update", "payload": json.dumps(MASTODON_STATUS)},
    {"event": "delete", "payload": "1"},
    REDDIT_COMMENT,
    {"id": "a", "title": "secret", "created_utc": "1e9", "edited": 1e9, "url": "https://example.org"},
    {"kind": "t1", "data": REDDIT_COMMENT},
]
EDGE_CASE_VALUES = st.sampled_from(
    [
        None,
        True,
        0,
        -1,
        10**30,
        10**400,
        1.5,
        1e300,
        float("nan"),
        "",
        "\0",
        "\ud83d",
        "²",
        "\x1b[2J",
        "é" * 300,
        [],
        {},
        [1],
        [{}],
    ]
)


def mutate_value(value, data):
    """Return a copy of `value` with one nested element replaced or removed."""
    if not isinstance(value, dict | list) or not value or data.draw(st.integers(0, 9)) == 0:
        return data.draw(EDGE_CASE_VALUES)
    copy = value.copy()
    key = data.draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    if data.draw(st.integers(0, 4)) == 0:
        del copy[key]
    else:
        copy[key] = mutate_value(value[key], data)
    return copy


@pytest.mark.parametrize("payload", VALID_PAYLOADS)
def test_unmutated_payloads_are_valid(parse_payload, payload):
    assert DeadLetter not in map(type, parse_payload(payload))


@settings(derandomize=True, deadline=None, max_examples=1500)
@given(st.sampled_from(VALID_PAYLOADS), st.sampled_from(VALID_PAYLOADS), st.data())
def test_mutated_payload_gives_valid_items_independent_of_the_previous_payload(previous_payload, payload, data):
    encoded = json.dumps(mutate_value(payload, data)).encode()
    if data.draw(st.integers(0, 9)) == 0:
        encoded = encoded[: data.draw(st.integers(1, len(encoded)))]
    parser = PayloadParser()
    parser.parse_payload(json.dumps(previous_payload).encode(), "previous-location")
    items = parser.parse_payload(encoded, "test-location")[1]
    assert items and items == PayloadParser().parse_payload(encoded, "test-location")[1]
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(items), type=list[Item]) == items
    for item in items:
        assert b"\\u0000" not in msgspec.json.encode(item)
        for name in ("id", "parent_id", "root_id", "author_id", "post_id", "quoted_id"):
            assert getattr(item, name, None) is None or 0 < len(getattr(item, name).encode()) <= MAX_ID_BYTES
        if isinstance(item, DeadLetter):
            assert "secret" not in item.reason and item.reason.isprintable()
        if isinstance(item, Post) and not item.parent_id and not item.root_id:
            assert item.seen_at


@pytest.mark.parametrize(
    ("raw_text", "expected"),
    [
        (rb"a\u0000b", "a\ufffdb"),
        (b"a\0b\tc", "a\ufffdb\tc"),
        (rb"cut \ud83d", "cut \ufffd"),
        (rb"\ude00 \ud83d\ude00", "\ufffd 😀"),
        (rb"\\u0000", r"\u0000"),
        (rb"\u001b[31m", "\x1b[31m"),
        (b"", ""),
    ],
)
def test_nul_and_lone_surrogates_are_replaced(parse_payload, raw_text, expected):
    assert parse_payload(json.dumps(CUSTOM_RECORD).encode().replace(b"secret", raw_text))[0].text == expected


def make_nested_payload(depth):
    return json.dumps(CUSTOM_RECORD).encode()[:-1] + b', "extra": ' + b"[" * depth + b"]" * depth + b"}"


@pytest.mark.parametrize(
    ("payload", "cause"),
    [
        (b" " * MAX_RECORD_BYTES + b"{}", "larger than 16 MiB"),
        (CUSTOM_RECORD | {"text": "x" * MAX_ITEM_BYTES}, "larger than 512 KiB"),
        (CUSTOM_RECORD | {"id": "é" * (MAX_ID_BYTES // 2 + 1)}, "longer than 512 bytes"),
        (CUSTOM_RECORD | {"extra": [0] * 500_000}, "more than 500,000 values"),
        (make_nested_payload(100_000), "nested too deeply"),
        (json.dumps(CUSTOM_RECORD).encode().replace(b"secret", b"caf\xe9"), "not UTF-8"),
        (b'"text"', "not a JSON object"),
        ({"weather": "fine"}, "no known format"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_dead_letter_names_its_cause(parse_payload, payload, cause):
    [dead_letter] = parse_payload(payload)
    assert dead_letter.location == "test-location" and cause in dead_letter.reason


def test_payloads_within_the_limits_are_accepted(parse_payload):
    assert parse_payload(make_nested_payload(200))[0].text == "secret"
    assert len(parse_payload(CUSTOM_RECORD | {"text": "x" * 500_000})[0].text) == 500_000


def test_keep_alive_gives_no_items(parse_payload):
    assert parse_payload(b"\r\n") == []
