import pytest

from claimwatch.pipeline.queries import claim_lookup
from claimwatch.pipeline.storage.sessions import open_snapshot_transaction
from claimwatch.schemas.items import Post
from tests.support.factories import store_items
from tests.support.synthetic import make_post

BLUESKY_URI = "at://did:plc:abc/app.bsky.feed.post/3kxyz"


def find_claim_ids(deployment, reference):
    with open_snapshot_transaction(deployment.settings) as connection:
        return [match.claim_id for match in claim_lookup.find_matching_claims(connection, reference)]


@pytest.mark.parametrize(
    ("reference", "expected_ids"),
    [
        (" 77\n", ["77"]),
        ("https://twitter.com/someone/status/78?s=20", ["77"]),
        ("x.com/i/web/status/77/photo/1", ["77"]),
        (f"<{BLUESKY_URI}>", [BLUESKY_URI]),
        ("https://bsky.app/profile/did:plc:abc/post/3kxyz", [BLUESKY_URI]),
        ("https://bsky.app/profile/ann.example/post/3kxyz?ref=1", [BLUESKY_URI]),
        ("https://old.reddit.com/r/news/comments/abc/title/def/", ["t3_abc"]),
        ("https://redd.it/abc", ["t3_abc"]),
        ("https://social.example/@ann@other.example/1122", ["1122"]),
        ("https://f.example/p/9/#top", ["custom-id"]),
        ("https://x.com/someone/status/79", []),
    ],
)
def test_ids_and_urls_resolve_to_their_claims(deployment, reference, expected_ids):
    posts = [
        make_post(BLUESKY_URI),
        make_post("t3_abc"),
        make_post("t1_def", "t3_abc"),
        make_post("1122"),
        make_post("custom-id", url="https://f.example/p/9"),
        Post("77", "edited", seen_at=1, aliases=("78",)),
    ]
    store_items(deployment, posts, score=False)
    assert find_claim_ids(deployment, reference) == expected_ids


def test_a_bluesky_url_is_resolved_by_the_time_in_its_record_key_without_a_full_scan(deployment, monkeypatch):
    record_key, created_at = "3l25zusnsfctk", 1_724_171_495_793_000
    claim_id = f"at://did:plc:xyz/app.bsky.feed.post/{record_key}"
    posts = [
        Post(claim_id, "A claim", seen_at=created_at + 5_000_000),
        Post(BLUESKY_URI, "Another", seen_at=created_at),
    ]
    store_items(deployment, posts)
    monkeypatch.setattr(claim_lookup, "_FULL_SCAN_SQL", "invalid SQL")
    assert find_claim_ids(deployment, f"bsky.app/profile/bob.example/post/{record_key}") == [claim_id]
