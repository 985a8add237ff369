import json
import time
from pathlib import Path

import pytest
from click.testing import CliRunner

from claimwatch.pipeline.cli.main import main
from claimwatch.pipeline.feeds import buffered_sink
from claimwatch.pipeline.feeds.reconnection import BackoffPolicy
from claimwatch.pipeline.feeds.x import stream as x_stream
from claimwatch.schemas.errors import ClaimwatchError
from claimwatch.schemas.items import DeadLetter, Delete, DeleteAuthor
from tests.support.feed_servers import X_TOKEN, make_tweet_line

RECORDED_PATH = Path(__file__).parents[4] / "shared/feeds/twitter_v2/streaming_output_with_error.jsonl"
FILTERED_PATH = "tweets/search"
DISCONNECT_LINE = (
    b'{"errors":[{"title":"operational-disconnect","disconnect_type":"UpstreamOperationalDisconnect"}]}\r\n'
)


@pytest.mark.skipif(not RECORDED_PATH.exists(), reason="the recorded payloads are not in ../shared")
def test_recorded_stream_is_parsed_across_arbitrary_chunk_boundaries(x_server, feeds, wait_until):
    content = RECORDED_PATH.read_bytes()
    x_server.scripts[FILTERED_PATH] += [
        *(content[offset : offset + 999] for offset in range(0, len(content), 999)),
        "drop",
        make_tweet_line(1),
    ]
    feeds.start_feed("x", "--url", x_server.url)
    wait_until(lambda: "1" in feeds.get_post_keys())
    complete_ids = [json.loads(line)["data"]["id"] for line in content.splitlines()[:7]]
    assert set(complete_ids) <= {item.id for item in feeds.items}
    (path,) = {request.path for request in x_server.requests}
    assert path == "/2/tweets/search/stream" and "conversation_id" in x_server.requests[0].query["tweet.fields"]


def test_each_disconnection_records_a_gap_with_its_cause(x_server, feeds, wait_until, monkeypatch):
    policy = BackoffPolicy(0.01, 1, http_error_initial=0.1, http_error_max=1, rate_limit_initial=0.2)
    monkeypatch.setattr(x_stream, "BACKOFF_POLICY", policy)
    x_server.scripts[FILTERED_PATH] += [
        make_tweet_line(1),
        make_tweet_line(9)[:20],
        "drop",
        make_tweet_line(1),
        make_tweet_line(2),
        "stall",
        make_tweet_line(3),
        DISCONNECT_LINE,
        make_tweet_line(4),
    ]
    x_server.enqueue_error(503)
    x_server.enqueue_error(503)
    x_server.enqueue_error(429, body={"title": "ConnectionException"})
    feeds.start_feed("x", "--url", x_server.url, "--stall", "0.4s")
    wait_until(lambda: feeds.get_post_keys() == set("1234"))
    time.sleep(0.6)  # Keep-alives reset the stall timeout.
    feeds.stop_feeds()
    times = [request.time for request in x_server.list_requests("stream")]
    assert len(times) == 7 and all(times[n + 1] - times[n] >= delay for n, delay in enumerate([0.1, 0.2, 0.2]))
    assert not any(isinstance(item, DeadLetter) for item in feeds.items)
    gaps = feeds.get_status()["filtered"]["gaps"]
    assert [gap["cause"] for gap in gaps] == [
        "operational-disconnect",
        "nothing came for 0.4 s",
        "the connection was cut",
    ]
    assert (gaps[1]["ended_at"] - gaps[1]["started_at"]).total_seconds() >= 0.4


def test_gap_between_runs_stays_open_until_data_arrives(x_server, feeds, wait_until):
    feeds.start_feed("x", "--url", x_server.url)
    wait_until(lambda: feeds.get_status()["filtered"]["reached_at"])
    feeds.stop_feeds()
    x_server.enqueue_error(429, {"x-rate-limit-reset": str(int(time.time()) + 1), "x-rate-limit-remaining": "0"})
    feeds.start_feed("x", "--url", x_server.url)
    (gap,) = wait_until(lambda: feeds.get_status()["filtered"]["gaps"])
    assert gap["ended_at"] is None and gap["cause"] == "the feed was not running"
    wait_until(lambda: feeds.get_status()["filtered"]["gaps"][0]["ended_at"])


def test_disconnection_during_backpressure_counts_the_blocked_time_as_a_gap(x_server, feeds, wait_until, monkeypatch):
    monkeypatch.setattr(buffered_sink, "MAX_BATCH_PAYLOADS", 1)
    delays = [1.0]
    feeds.deliver_items = lambda items: (time.sleep(delays.pop() if delays else 0), feeds.items.extend(items))
    x_server.scripts[FILTERED_PATH] += [
        *(step for number in range(1, 5) for step in (make_tweet_line(number), None)),
        "drop",
    ]
    feeds.start_feed("x", "--url", x_server.url, "--stall", "2s")
    wait_until(lambda: any(gap["ended_at"] for gap in feeds.get_status()["filtered"]["gaps"]))
    assert feeds.get_status()["filtered"]["gap_seconds"] > 0.7


def test_backfill_removes_or_shortens_the_gap(x_server, feeds, wait_until, connection):
    x_server.scripts[FILTERED_PATH] += [make_tweet_line(1), "drop", make_tweet_line(2)]
    feeds.start_feed("x", "--url", x_server.url, "--backfill")
    wait_until(lambda: "2" in feeds.get_post_keys())
    feeds.stop_feeds()
    assert feeds.get_status()["filtered"]["n_gaps"] == 0
    connection.execute("update feed_cursors set reached_at = now() - interval '1 h'")
    feeds.start_feed("x", "--url", x_server.url, "--backfill")
    wait_until(lambda: any(gap["ended_at"] for gap in feeds.get_status()["filtered"]["gaps"]))
    assert feeds.get_status()["filtered"]["gap_seconds"] == pytest.approx(55 * 60, abs=10)
    assert [request.query.get("backfill_minutes") for request in x_server.list_requests("stream")] == [None, "1", "5"]


def test_firehose_sample_and_compliance_streams_run_together(x_server, feeds, wait_until):
    for number in range(1, 21):
        x_server.scripts[f"tweets/firehose{number}"].append(make_tweet_line(number))
    x_server.scripts["tweets/sample"].append(make_tweet_line(21))
    x_server.scripts["tweets/compliance4"].append(
        b'{"data":{"delete":{"tweet":{"id":"3"},"event_at":"2024-01-01T00:00:00Z"}}}\n'
    )
    x_server.scripts["users/compliance1"].append(
        b'{"data":{"user_delete":{"user":{"id":"7"},"event_at":"2024-01-01T00:00:00Z"}}}\n'
    )
    feeds.start_feed("x", "--url", x_server.url, "--stream", "firehose", "--stream", "sample", "--stream", "compliance")
    wait_until(lambda: len(feeds.items) == 23)
    event_time = 1_704_067_200_000_000
    assert len(feeds.get_post_keys()) == 21
    assert Delete("3", event_time) in feeds.items
    assert DeleteAuthor("7", event_time) in feeds.items
    assert len(x_server.requests) == len(feeds.get_status()) == 29


def test_oversized_line_becomes_a_dead_letter_and_reading_continues(x_server, feeds, wait_until):
    x_server.scripts[FILTERED_PATH] += [b'{"data":"' + b"x" * 17_000_000, b'"}\r\n' + make_tweet_line(1)]
    feeds.start_feed("x", "--url", x_server.url)
    wait_until(feeds.get_post_keys)
    assert feeds.items[0].reason == "the record is larger than 16 MiB"


def test_rejected_token_is_neither_retried_nor_printed(x_server, feeds, wait_until, monkeypatch, capsys):
    monkeypatch.setenv("CLAIMWATCH_X_TOKEN", "revoked-secret")
    feed = feeds.start_feed("x", "--url", x_server.url)
    wait_until(lambda: not feed.is_alive())
    with pytest.raises(ClaimwatchError, match=r"HTTP 401.*CLAIMWATCH_X_TOKEN") as error_info:
        feeds.stop_feeds()
    assert len(x_server.requests) == 1 and "secret" not in f"{error_info.value}{capsys.readouterr()}"


def test_redirect_is_not_followed(x_server, bluesky, feeds, wait_until):
    x_server.enqueue_error(302, {"Location": bluesky.url})
    feed = feeds.start_feed("x", "--url", x_server.url)
    wait_until(lambda: not feed.is_alive())
    with pytest.raises(ClaimwatchError, match="HTTP 302"):
        feeds.stop_feeds()
    assert not bluesky.requests


def test_rules_are_added_removed_and_listed(x_server):
    def run_rules(subcommand, *arguments):
        result = CliRunner().invoke(main, ["rules", subcommand, "x", *arguments, "--url", x_server.url])
        assert X_TOKEN not in result.output
        return result.output

    run_rules("add", "flood", '"dam broke" -is:retweet', "fire", "--tag", "storm")
    run_rules("add", "flood", "quake")
    assert "Ambiguous AND" in run_rules("add", "a AND b")
    assert "'rain' is not a rule" in run_rules("remove", "flood", "rain")
    run_rules("remove", "100", "fire")
    assert list(map(json.loads, run_rules("list", "--format", "json").splitlines())) == [
        {"id": "101", "rule": '"dam broke" -is:retweet', "tag": "storm"},
        {"id": "103", "rule": "quake", "tag": None},
    ]
