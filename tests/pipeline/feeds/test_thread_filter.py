import itertools
import time

import pytest

from claimwatch.pipeline.archives.archive import Archive
from claimwatch.pipeline.archives.options import ReadOptions
from claimwatch.pipeline.feeds.bluesky import appview, platform
from claimwatch.pipeline.feeds.keywords import add_keywords, list_keywords, remove_keywords
from claimwatch.schemas.errors import ClaimwatchError
from claimwatch.schemas.items import Delete, Post, Repost, Skipped
from tests.support.feed_servers import make_delete_event, make_post_event, make_repost_event, make_uri


@pytest.fixture
def start_feed(bluesky, feeds):
    return lambda *options: feeds.start_feed("bluesky", "--url", bluesky.url, "--since", "1m", *options)


def make_quote_event(key, quoted_key):
    return make_post_event(key, embed={"record": {"uri": make_uri(quoted_key)}})


def list_fetched_keys(bluesky):
    return [request.query["uri"].rpartition("/")[2] for request in bluesky.list_requests("getPostThread")]


def test_filters_keep_matching_claims_with_their_replies_quotes_and_reposts(bluesky, feeds, start_feed, wait_until):
    bluesky.emit_events(
        make_post_event("early", root="flood"),
        make_post_event("flood", "A flood!"),
        make_post_event("card", "", embed={"external": {"uri": "https://example.org", "title": "Flood warning"}}),
        make_post_event("german", "flood", langs=["de"]),
        make_post_event("lunch", "lunch"),
        make_post_event("reply", "nein", root="flood", langs=["de"]),
        make_post_event("aside", "a flood of soup", root="lunch"),
        make_quote_event("quote", "flood"),
        make_post_event("answer", root="quote"),
        make_quote_event("other", "lunch"),
        make_post_event("flood", "never mind", operation="update"),
        make_repost_event("passed", "flood"),
        make_repost_event("ignored", "lunch"),
        make_delete_event("deleted"),
    )
    start_feed("--keyword", "flood", "--lang", "en")
    wait_until(lambda: any(isinstance(item, Delete) for item in feeds.items))
    assert feeds.get_post_keys() == {"early", "flood", "card", "reply", "quote", "answer"}
    assert [item.post_id for item in feeds.items if isinstance(item, Repost)] == [make_uri("flood")]
    assert any(isinstance(item, Post) and item.text == "never mind" for item in feeds.items)
    assert feeds.items.count(Skipped("filtered")) == 6 and not list_fetched_keys(bluesky)


def test_claim_is_followed_after_a_restart_even_if_not_yet_stored(bluesky, feeds, start_feed, wait_until):
    bluesky.emit_events(make_post_event("flood", "flood"), make_post_event("lunch"))
    start_feed("-k", "flood")
    wait_until(lambda: len(feeds.items) == 2)
    feeds.stop_feeds()
    bluesky.emit_events(make_post_event("aside", root="lunch"), make_post_event("reply", root="flood"))
    feeds.start_feed("bluesky", "--url", bluesky.url, "-k", "fire")
    wait_until(lambda: feeds.get_post_keys() == {"flood", "reply"})


def test_keyword_changes_apply_to_a_running_feed(
    bluesky, feeds, start_feed, wait_until, connection, capsys, monkeypatch
):
    monkeypatch.setattr(platform, "_KEYWORD_POLL_SECONDS", 0.05)
    bluesky.emit_events(make_post_event("flood", "flood"), make_post_event("fire 1", "fire"))
    start_feed("-k", "flood")
    wait_until(lambda: len(feeds.items) == 2)
    add_keywords(connection, "bluesky", ["fire"], persistent=True)
    wait_until(lambda: "fire, flood" in capsys.readouterr().err)
    bluesky.emit_events(make_post_event("fire 2", "fire"))
    wait_until(lambda: len(feeds.items) == 3)
    remove_keywords(connection, "bluesky", ["fire", "flood"])
    wait_until(lambda: "No keyword is left" in capsys.readouterr().err)
    bluesky.emit_events(make_post_event("fire 3", "fire"), make_post_event("reply", root="flood"))
    wait_until(lambda: feeds.get_post_keys() == {"flood", "fire 2", "reply"})


def test_run_keywords_are_replaced_and_persistent_keywords_remain(connection):
    add_keywords(connection, "s", ["fire"], persistent=True)
    add_keywords(connection, "s", ["fire", "flood"], persistent=False)
    add_keywords(connection, "s", ["quake"], persistent=False)
    with pytest.raises(ClaimwatchError, match="1,001 keywords, and the limit is 1,000"):
        add_keywords(connection, "s", [str(number) for number in range(999)], persistent=True)
    with pytest.raises(ClaimwatchError, match="'flood' is not a keyword"):
        remove_keywords(connection, "s", ["fire", "flood"])
    assert list_keywords(connection, "s") == [("fire", True), ("quake", False)]


@pytest.mark.parametrize("filters", [(), ("-k", "flood")], ids=["everything", "keyword"])
def test_unseen_thread_with_enough_replies_is_fetched_once_and_completely(
    bluesky, feeds, start_feed, wait_until, filters, tmp_path
):
    chain = [make_post_event(0, "flood"), *(make_post_event(n, root=0, parent=n - 1) for n in range(1, 25))]
    bluesky.index_posts(*chain, make_post_event("lunch"), make_post_event("quiet", "flood"))
    roots = [0] * 4 + ["lunch", "deleted"] * 3 + ["quiet"] * 2
    bluesky.emit_events(*(make_post_event(f"live {n}", root=root) for n, root in enumerate(roots)))
    start_feed(*filters, "--record", tmp_path / "raw")
    wait_until(lambda: "24" in feeds.get_post_keys() and "deleted" in list_fetched_keys(bluesky))
    bluesky.emit_events(
        *(make_post_event(f"late {n}", root=root) for n, root in enumerate(["lunch", "deleted", 0] * 3))
    )
    wait_until(lambda: "late 8" in feeds.get_post_keys())
    feeds.stop_feeds()
    expected_keys = {*map(str, range(25)), "live 0", "live 1", "live 2", "live 3", "late 2", "late 5", "late 8"}
    assert feeds.get_post_keys() == expected_keys if filters else feeds.get_post_keys() > expected_keys | {"lunch"}
    assert sorted(list_fetched_keys(bluesky)) == ["0", "0", "10", "20", "deleted", *["lunch"] * (1 if filters else 2)]
    recorded = {item.id: item for _, items in Archive([tmp_path / "raw"], ReadOptions()) for item in items}
    assert recorded[make_uri(24)].seen_at == 1_700_000_024_000_000


def test_root_id_that_is_a_reply_resolves_to_its_claim(bluesky, feeds, start_feed, wait_until):
    bluesky.index_posts(make_post_event("claim", "flood"), make_post_event("middle", root="claim"))
    bluesky.emit_events(make_post_event("live", root="middle"))
    start_feed("-k", "flood", "--fetch-after", 1)
    wait_until(lambda: feeds.get_post_keys() == {"claim", "middle", "live"})


def test_fetching_obeys_the_request_rate_and_rate_limit_headers(bluesky, feeds, start_feed, wait_until, monkeypatch):
    monkeypatch.setattr(appview, "REQUESTS_PER_SECOND", 10)
    reset_time = int(time.time()) + 1
    bluesky.enqueue_error(
        429, {"ratelimit-reset": str(reset_time), "ratelimit-remaining": "0"}, path_suffix="getPostThread"
    )
    bluesky.index_posts(make_post_event("a"), make_post_event("b"))
    bluesky.emit_events(make_post_event(1, root="a"), make_post_event(2, root="b"))
    start_feed("--fetch-after", 1)
    wait_until(lambda: len(list_fetched_keys(bluesky)) == 5)
    _, *times = (request.time for request in bluesky.list_requests("getPostThread"))
    assert times[0] >= reset_time and times[-1] - times[0] > 0.2
    assert all(later > earlier for earlier, later in itertools.pairwise(times)) and {"a", "b"} <= feeds.get_post_keys()


def test_interrupted_fetch_resumes_in_the_next_run(bluesky, feeds, start_feed, wait_until, monkeypatch):
    monkeypatch.setattr(appview, "REQUESTS_PER_SECOND", 0.01)
    bluesky.index_posts(make_post_event("claim"), make_post_event("earlier", root="claim"))
    bluesky.emit_events(make_post_event("live", root="claim"))
    start_feed("--fetch-after", 1)
    wait_until(lambda: feeds.get_post_keys() == {"claim", "live"})
    feeds.stop_feeds()
    start_feed("--fetch-after", 5)
    wait_until(lambda: "earlier" in feeds.get_post_keys())


def test_follow_fetches_the_whole_thread_from_any_of_its_posts(bluesky, feeds, wait_until):
    bluesky.index_posts(
        make_post_event("claim"), make_post_event("a", root="claim"), make_post_event("b", root="claim")
    )
    bluesky.emit_events(make_post_event("unindexed", root="claim"))
    feeds.start_feed("follow", "https://bsky.app/profile/Ann.test/post/a", "--url", bluesky.url)
    wait_until(lambda: feeds.get_post_keys() == {"claim", "a", "b", "unindexed"})
    bluesky.emit_events(
        make_post_event("lunch"),
        make_post_event("aside", root="lunch"),
        make_quote_event("quote", "claim"),
        make_post_event("c", root="claim"),
    )
    wait_until(lambda: feeds.get_post_keys() == {"claim", "a", "b", "unindexed", "quote", "c"})


@pytest.mark.parametrize(
    ("handle", "expected_message"), [("ann.test", "Post not found"), ("bob.test", "Unable to resolve handle")]
)
def test_follow_reports_an_unknown_post_or_handle(bluesky, feeds, handle, expected_message):
    with pytest.raises(ClaimwatchError, match=expected_message):
        feeds.start_feed("follow", f"https://bsky.app/profile/{handle}/post/a", "--url", bluesky.url)
