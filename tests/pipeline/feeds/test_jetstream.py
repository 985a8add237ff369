import json
import threading
import time
from pathlib import Path

import pytest

from claimwatch.pipeline.archives.archive import Archive
from claimwatch.pipeline.archives.options import ReadOptions
from claimwatch.pipeline.feeds import buffered_sink
from claimwatch.schemas.errors import ClaimwatchError, ServerUnavailableError
from claimwatch.schemas.items import DeadLetter, Delete, Post, Repost
from claimwatch.schemas.timestamps import SECOND, get_current_microseconds, to_microseconds
from tests.support.feed_servers import make_post_event

RECORDED_DIRECTORY = Path(__file__).parents[4] / "shared/feeds/bluesky_jetstream"
HOUR = 3600 * SECOND
for_each_protocol_version = pytest.mark.parametrize("path", ["/subscribe", ""], ids=["v1", "v2"])


def make_keys(*range_arguments):
    return set(map(str, range(*range_arguments)))


@for_each_protocol_version
@pytest.mark.skipif(not RECORDED_DIRECTORY.is_dir(), reason="the recorded payloads are not in ../shared")
def test_recorded_payloads_are_delivered_and_the_recording_parses_identically(
    bluesky, feeds, wait_until, path, tmp_path
):
    events = [
        json.loads(line)
        for file in sorted(RECORDED_DIRECTORY.glob("*.jsonl"))
        for line in file.read_text().splitlines()
    ]
    commits = [event for event in events if event.get("commit", {}).get("collection", "").endswith("post")]
    bluesky.emit_events(*events, make_post_event("last"))
    record_path = tmp_path / "raw.jsonl.zst"
    feeds.start_feed(
        "bluesky", "--url", bluesky.url + path, "--since", "1m", "--fetch-after", 0, "--record", record_path
    )
    wait_until(lambda: "last" in feeds.get_post_keys())
    feeds.stop_feeds()
    assert [item.id for item in feeds.items if isinstance(item, Post | Repost | Delete)][:-1] == [
        f"at://{event['did']}/{event['commit']['collection']}/{event['commit']['rkey']}" for event in commits
    ]
    assert len(commits) > 10
    assert [item for _, items in Archive([record_path], ReadOptions()) for item in items] == feeds.items


@for_each_protocol_version
def test_drops_stalls_duplicates_and_errors_lose_no_post(bluesky, feeds, wait_until, path, capsys):
    bluesky.emit_events(*map(make_post_event, range(100)))
    bluesky.faults += [("drop", 30), ("stall", 10), ("repeat", 15), ("error", 10), ("drop", 0)]
    bluesky.enqueue_error(429, {"Retry-After": "1"}, {"error": "RateLimitExceeded"})
    feeds.start_feed("bluesky", "--url", bluesky.url + path, "--since", "1m", "--stall", "0.3s")
    wait_until(lambda: feeds.get_post_keys() == make_keys(100) and not bluesky.faults)
    feeds.stop_feeds()
    assert bluesky.requests[1].time - bluesky.requests[0].time >= 1
    assert feeds.get_status()["jetstream"]["n_gaps"] == 0
    stderr = capsys.readouterr().err
    assert "nothing came for 0.3 s" in stderr and "ConsumerTooSlow" in stderr


def test_connections_that_drop_inside_the_overlap_still_make_progress(bluesky, feeds, wait_until):
    for key in range(12):
        bluesky.emit_events(
            make_post_event(key), timestamp=get_current_microseconds() - 10 * SECOND + key * SECOND // 2
        )
    bluesky.faults += [("drop", 4)] * 100
    feeds.start_feed("bluesky", "--url", bluesky.url + "/subscribe", "--since", "1m")
    wait_until(lambda: feeds.get_post_keys() == make_keys(12))


@for_each_protocol_version
def test_expired_cursor_records_a_gap(bluesky, feeds, wait_until, path):
    bluesky.emit_events(*map(make_post_event, range(5)), timestamp=get_current_microseconds() - 40 * HOUR)
    feeds.start_feed("bluesky", "--url", bluesky.url + path, "--since", "2d")
    wait_until(lambda: feeds.get_post_keys() == make_keys(5))
    feeds.stop_feeds()
    bluesky.emit_events(*map(make_post_event, range(5, 10)), timestamp=get_current_microseconds() - 36 * HOUR)
    bluesky.oldest_index = 7
    feeds.start_feed("bluesky", "--url", bluesky.url + path)
    wait_until(lambda: feeds.get_post_keys() == make_keys(5) | make_keys(7, 10))
    feeds.stop_feeds()
    (gap,) = feeds.get_status()["jetstream"]["gaps"]
    assert [to_microseconds(gap["started_at"]), to_microseconds(gap["ended_at"])] == [
        bluesky.events[i]["time_us"] for i in (4, 7)
    ]


def test_reset_sequence_numbers_fall_back_to_a_time_cursor(bluesky, feeds, wait_until):
    bluesky.first_sequence = 10**9
    bluesky.emit_events(make_post_event(0))
    feeds.start_feed("bluesky", "--url", bluesky.url, "--since", "1m")
    wait_until(feeds.get_post_keys)
    feeds.stop_feeds()
    bluesky.first_sequence = 1
    bluesky.emit_events(make_post_event(1))
    feeds.start_feed("bluesky", "--url", bluesky.url)
    wait_until(lambda: len(bluesky.requests) == 2)
    wait_until(lambda: bluesky.emit_events(make_post_event(2)) or feeds.get_post_keys() == make_keys(3))


def test_sequence_cursor_is_not_sent_to_another_endpoint(bluesky, feeds, wait_until):
    bluesky.emit_events(make_post_event(0))
    feeds.start_feed("bluesky", "--url", bluesky.url, "--since", "1m")
    wait_until(feeds.get_post_keys)
    feeds.stop_feeds()
    bluesky.protocol_versions = (1,)
    bluesky.emit_events(make_post_event(1))
    feeds.start_feed("bluesky", "--url", bluesky.url)
    wait_until(lambda: feeds.get_post_keys() == make_keys(2))
    assert int(bluesky.list_requests("/subscribe")[0].query["cursor"]) > 10**15


@for_each_protocol_version
def test_since_rewinds_logs_the_lag_and_catches_up(bluesky, feeds, wait_until, path, capsys):
    for key, hours in enumerate([7, 5, 2]):
        bluesky.emit_events(make_post_event(key), timestamp=get_current_microseconds() - hours * HOUR)
    bluesky.oldest_index = 2
    feeds.start_feed("bluesky", "--url", bluesky.url + path, "--since", "6h")
    wait_until(feeds.get_post_keys)
    bluesky.emit_events(make_post_event(3))
    wait_until(lambda: feeds.get_post_keys() == {"2", "3"})
    stderr = capsys.readouterr().err
    assert "2 h 0 min back. The server has no older events; --since requested 6 h 0 min" in stderr
    assert "is live" in stderr


def test_since_zero_records_a_gap(bluesky, feeds, wait_until):
    bluesky.emit_events(make_post_event(0), timestamp=get_current_microseconds() - HOUR)
    feeds.start_feed("bluesky", "--url", bluesky.url, "--since", "2h")
    wait_until(feeds.get_post_keys)
    feeds.stop_feeds()
    bluesky.emit_events(make_post_event(1), timestamp=get_current_microseconds() - HOUR // 2)
    feeds.start_feed("bluesky", "--url", bluesky.url, "--since", "0")
    bluesky.emit_events(make_post_event(2))
    wait_until(lambda: feeds.get_post_keys() == {"0", "2"})
    feeds.stop_feeds()
    assert feeds.get_status()["jetstream"]["gaps"][0]["cause"] == "skipped by --since"


def test_unavailable_kafka_blocks_reading_and_keeps_the_cursor(bluesky, feeds, wait_until, monkeypatch):
    monkeypatch.setattr(buffered_sink, "MAX_BATCH_PAYLOADS", 50)
    kafka_available = threading.Event()

    def deliver_items(items):
        if not kafka_available.is_set():
            raise ServerUnavailableError("Kafka did not take records")
        feeds.items += items

    feeds.deliver_items = deliver_items
    bluesky.emit_events(*map(make_post_event, range(1000)))
    feed = feeds.start_feed("bluesky", "--url", bluesky.url, "--since", "1m", "--stall", "0.3s")
    wait_until(lambda: feed.sink.is_full)
    time.sleep(0.7)
    assert len(feed.sink.batch.payloads) == 50 and feeds.get_status()["jetstream"]["cursor"] is None
    assert len(bluesky.requests) == 1  # Backpressure does not trigger the stall timeout.
    kafka_available.set()
    wait_until(lambda: feeds.get_status()["jetstream"]["cursor"] == 1000)
    assert feeds.get_post_keys() == make_keys(1000)


def test_terminated_database_connection_is_reopened(bluesky, feeds, wait_until, connection):
    feeds.start_feed("bluesky", "--url", bluesky.url, "--since", "1m")
    other_pids_sql = "select pid from pg_stat_activity where datname = current_database() and pid <> pg_backend_pid()"
    assert connection.execute(f"select pg_terminate_backend(pid) from ({other_pids_sql}) feed").fetchall()
    bluesky.emit_events(make_post_event(0))
    wait_until(lambda: feeds.get_status()["jetstream"]["cursor"] == 1)


def test_invalid_event_becomes_a_dead_letter_and_reading_continues(bluesky, feeds, wait_until):
    bluesky.emit_events(make_post_event(0, text=7), make_post_event(1, text="a\0\ud800"), make_post_event(2))
    feeds.start_feed("bluesky", "--url", bluesky.url, "--since", "1m")
    wait_until(lambda: feeds.get_post_keys() == {"1", "2"})
    dead_letter, sanitized_post, _ = feeds.items
    assert isinstance(dead_letter, DeadLetter)
    assert dead_letter.location.endswith("cursor 1")
    assert sanitized_post.text == "a\ufffd\ufffd"


def test_older_of_two_feeds_stops(bluesky, feeds, wait_until):
    older_feed = feeds.start_feed("bluesky", "--url", bluesky.url, "--since", "1m")
    feeds.threads.remove(older_feed)
    feeds.start_feed("bluesky", "--url", bluesky.url, "--since", "1m")
    bluesky.emit_events(make_post_event(0))
    wait_until(lambda: not older_feed.is_alive())
    with pytest.raises(ClaimwatchError, match="newer feed has taken over"):
        older_feed.stop_and_join()


def test_http_404_is_not_retried(bluesky, feeds, wait_until):
    feed = feeds.start_feed("bluesky", "--url", bluesky.url + "/other?key=secret")
    wait_until(lambda: not feed.is_alive())
    with pytest.raises(ClaimwatchError, match=r"/other refused the connection: HTTP 404\. Check --url"):
        feeds.stop_feeds()
    assert len(bluesky.requests) == 1
