import pytest

from claimwatch.schemas.items import Post, Skipped

NOON = 1_664_798_400_000_000
ROW = {"id": "abc", "author": "ann", "created_utc": 1_664_798_400, "subreddit": "news"}
COMMENT = ROW | {"body": "hello", "link_id": "t3_abc", "parent_id": "t3_abc"}
SUBMISSION = ROW | {"title": "Title", "selftext": "Body"}


def test_submission_and_comment_with_the_same_base36_id_get_distinct_ids(parse_payload):
    [claim] = parse_payload(SUBMISSION | {"url": "https://example.org/?a=1&amp;b=2", "num_comments": 3}, "reddit")
    [reply] = parse_payload(COMMENT | {"body": "&gt; see [this](https://example.org/a_(b))."}, "reddit")
    assert claim == Post(
        *("t3_abc", "Title\n\nBody", None, None, "ann", NOON, NOON, "ann", "https://www.reddit.com/comments/abc/"),
        community="news",
        reply_count=3,
        links=("https://example.org/?a=1&b=2",),
    )
    assert (reply.id, reply.parent_id, reply.root_id) == ("t1_abc", "t3_abc", "t3_abc")
    assert (reply.text[:5], reply.links) == ("> see", ("https://example.org/a_(b)",))


@pytest.mark.parametrize(
    ("value", "expected"), [(None, "t3_abc"), (int("j2x9z", 36), "t1_j2x9z"), ("123", "t1_123"), ("t1_x", "t1_x")]
)
def test_parent_id_formats(parse_payload, value, expected):
    assert parse_payload(COMMENT | {"parent_id": value})[0].parent_id == expected


@pytest.mark.parametrize("created_utc", [1_664_798_400, 1_664_798_400.0, "1664798400", "1664798400.0"])
def test_created_utc_formats(parse_payload, created_utc):
    assert parse_payload(COMMENT | {"created_utc": created_utc})[0].seen_at == NOON


@pytest.mark.parametrize(
    "overrides", [{"body": "[deleted]"}, {"body": "[removed]"}, {"_meta": {"was_deleted_later": True}}]
)
def test_deleted_comment_keeps_only_its_position_in_the_thread(parse_payload, overrides):
    expected = Post("t1_abc", "", "t3_abc", "t3_abc", None, NOON, NOON, community="news", deleted=True)
    assert parse_payload(COMMENT | overrides) == [expected]


def test_deleted_account_gives_no_author_id(parse_payload):
    [post] = parse_payload(COMMENT | {"author": "[deleted]"})
    assert (post.author_id, post.text, post.deleted) == (None, "hello", False)


@pytest.mark.parametrize(
    ("overrides", "text"),
    [
        ({"selftext": "[removed]"}, "Title"),
        ({"_meta": {"was_deleted_later": True, "removal_type": "moderator"}}, "Title"),
        ({"selftext": "[deleted]"}, ""),
        ({"_meta": {"was_deleted_later": True, "removal_type": "deleted"}}, ""),
    ],
)
def test_removed_submission_keeps_its_title_and_deleted_submission_has_no_text(parse_payload, overrides, text):
    [post] = parse_payload(SUBMISSION | overrides)
    assert (post.text, post.deleted) == (text, not text)


@pytest.mark.parametrize(("edited", "expected"), [(False, None), (True, None), (1_664_798_401.0, NOON + 1_000_000)])
def test_edited_at_requires_a_timestamp(parse_payload, edited, expected):
    assert parse_payload(COMMENT | {"edited": edited})[0].edited_at == expected


def test_api_wrappers_are_flattened(parse_payload):
    def make_listing(*children):
        return {"kind": "Listing", "data": {"children": list(children)}}

    inner = {"kind": "t1", "data": COMMENT | {"id": "def", "replies": ""}}
    more = {"kind": "more", "data": {"id": "x", "children": ["x"]}}
    outer = {"kind": "t1", "data": COMMENT | {"replies": make_listing(inner, more)}}
    *posts, stub = parse_payload([make_listing({"kind": "t3", "data": SUBMISSION}), make_listing(outer)], "reddit")
    assert ([post.id for post in posts], stub) == (["t3_abc", "t1_abc", "t1_def"], Skipped("not_a_post"))
    assert [post.id for post in parse_payload({"data": [COMMENT, SUBMISSION]}, "reddit")] == ["t1_abc", "t3_abc"]
