"""The feed commands as subprocesses, against real Kafka and Postgres servers."""

import io
import json
import random
import signal
import subprocess
import time

from rich.console import Console

from claimwatch.pipeline.cli.watch_view import WatchUpdate, display_updates, render_live_table
from claimwatch.pipeline.feeds.trending import TrendingClaim
from claimwatch.schemas.timestamps import SECOND, get_current_microseconds
from tests.support.feed_servers import X_TOKEN, make_delete_event, make_post_event, make_tweet_line, make_uri


def test_dropped_connections_and_killed_feeds_lose_no_post(bluesky, deployment, wait_until):
    """One keyword feed per protocol version. The agents start last, so the filter cannot rely on stored claims."""
    rng = random.Random(5)
    bluesky.faults += [("drop", rng.randrange(100, 900)) for _ in range(1000)]
    expected_ids = set()

    def emit_posts(count):
        for key in range(len(bluesky.events), len(bluesky.events) + count):
            root = rng.randrange(0, key, 5) if key % 5 else None
            bluesky.emit_events(make_post_event(key, "lunch" if key % 2 else "flood", root))
            if (key if root is None else root) % 2 == 0:
                expected_ids.add(make_uri(key))

    def start_feeds(*options):
        return [
            deployment.start_command(
                "feed", "bluesky", "--url", bluesky.url + path, "--source", source, "-k", "flood", *options
            )
            for source, path in [("v1", "/subscribe"), ("v2", "")]
        ]

    emit_posts(100)
    feeds = start_feeds("--since", "1m", "--fetch-after", 0)
    deployment.wait_until("select count(reached_at) = 2 from feed_cursors")
    for _ in range(4):
        wait_until(lambda: bluesky.subscriber_count == 2)
        deadline = time.monotonic() + rng.uniform(0.1, 0.9)
        while time.monotonic() < deadline:
            emit_posts(20)
            time.sleep(0.01)
        for feed in feeds:
            feed.kill()
            assert feed.wait() == -signal.SIGKILL
        wait_until(lambda: not bluesky.subscriber_count)
        emit_posts(100)
        feeds = start_feeds("--fetch-after", 0)
    deployment.start_command("agents")
    deployment.wait_until("select count(claim_id) >= %s from posts", 2 * len(expected_ids))
    assert set(deployment.fetch_rows("select source, id from posts")) == {
        (source, post_id) for source in ("v1", "v2") for post_id in expected_ids
    }
    assert not deployment.fetch_rows("select * from feed_gaps")


def test_watch_shows_trending_claims_and_follow_shows_one_thread(bluesky, deployment, tmp_path):
    bluesky.emit_events(
        make_post_event("old", "flood, an hour ago"),
        *(make_post_event(n, root="old") for n in range(9)),
        timestamp=get_current_microseconds() - 3600 * SECOND,
    )
    bluesky.emit_events(
        make_post_event("new", "Police say the bridge is closed after the \x1b[2J[red]flood"),
        *(make_post_event(n, root="new") for n in (10, 11, 12)),
        make_post_event(13, root="old"),
    )
    bluesky.emit_events(make_post_event("lunch"), make_post_event("deleted", "flood"), make_delete_event("deleted"))
    deployment.run_command("rules", "add", "bluesky", "Flood")
    arguments = "--url", bluesky.url, "--stop-after", "1s"
    result = deployment.run_command("watch", "bluesky", *arguments, "--since", "2h", "--record", tmp_path / "raw.gz")
    new_row, old_row = (line.split() for line in result.stdout.strip().splitlines()[-2:])
    assert [new_row[0], *new_row[3:5], new_row[-1]] == [make_uri("new"), "4", "4", r"\x1b[2J[red]flood"]
    assert [old_row[0], *old_row[3:5]] == [make_uri("old"), "11", "1"]
    assert "Read 18 items: 16 stored, 1 delete, 1 filtered." in result.stderr
    assert "CLAIMWATCH_KEEP_HOURS" in result.stderr
    assert deployment.fetch_value("select bool_and(live_at is not null) from claims")
    offline_scores = {
        row["claim_id"]: f"{row['p_rumour']:.3f}" for row in deployment.run_json("score", tmp_path / "raw.gz")
    }
    assert abs(float(offline_scores[make_uri("old")]) - float(old_row[6])) < 0.002

    bluesky.index_posts(make_post_event("claim", "The dam broke"), make_post_event("a", root="claim"))
    bluesky.emit_events(make_post_event("b", root="claim", parent="a"), make_post_event(14, root="new"))
    rows = deployment.run_json("follow", make_uri("claim"), *arguments)
    assert {row["claim_id"] for row in rows} == {make_uri("claim")} and rows[-1]["n_posts"] == 3


def test_feed_x_stops_on_sigterm_and_status_reports_its_gap(x_server, deployment):
    x_server.scripts["tweets/search"] += [make_tweet_line(1), "drop", make_tweet_line(2, root=1)]
    feed = deployment.start_command("feed", "x", "--url", x_server.url, "--rule", "flood", stderr=subprocess.PIPE)
    deployment.wait_until("select count(ended_at) = 1 from feed_gaps")
    feed.terminate()
    stderr = feed.communicate()[1]
    assert feed.returncode == 0 and "Stopped after 2 events" in stderr
    assert [rule["value"] for rule in x_server.rules.values()] == ["flood"]
    (status,) = deployment.run_json("status")
    assert status["feeds"][0]["gaps"][0]["cause"] == "the connection was cut"
    assert X_TOKEN not in f"{stderr}{status}{deployment.fetch_rows('select * from runs')}"


def test_live_table_escapes_text_and_fits_the_terminal():
    console = Console(file=io.StringIO(), width=80)
    claim = TrendingClaim("id", None, 1200, 30, "rumour", 0.8, 0.5, "[/b]\x1b[2J\nfire " + "x" * 500, True)
    console.print(render_live_table(WatchUpdate([claim] * 50, "9 events"), width=80, height=24))
    lines = console.file.getvalue().splitlines()
    assert len(lines) <= 24 and sum(r"[/b]\x1b[2J fire" in line for line in lines) == 14
    assert lines[5].split()[:5] == ["1,200", "+30", "rumour", "0.80", "+0.30"]


def test_watch_tables_show_no_probability_for_an_unreadable_claim(capsys):
    update = WatchUpdate([TrendingClaim("id", None, 7, 3, "undetermined", 0.5, 0.9, "text", False)], "9 events")
    console = Console(file=io.StringIO(), width=80)
    console.print(render_live_table(update, width=80, height=24))
    assert "7 +3 model cannot read text" in " ".join(console.file.getvalue().split())
    display_updates([update], "table")
    assert "id 7 3 model cannot read text" in " ".join(capsys.readouterr().out.split())
    display_updates([update], "json")
    assert list(json.loads(capsys.readouterr().out).items())[-1] == ("readable", False)


def test_watch_lists_only_the_selected_language_although_others_are_stored(bluesky, x_server, deployment):
    quote_embed = {"$type": "app.bsky.embed.record", "record": {"uri": make_uri("es")}}
    bluesky.emit_events(make_post_event("es", langs=["es-MX"]), make_post_event("quote", embed=quote_embed))
    options = "--lang", "ES", "--stop-after", "2s", "--model", "pheme-fast"
    rows = deployment.run_json("watch", "bluesky", "--url", bluesky.url, "--since", "1h", *options)
    assert {row["claim_id"] for row in rows} == {make_uri("es")}

    for tweet_id, lang in enumerate(("es", "en"), 1):
        tweet = json.loads(make_tweet_line(tweet_id))["data"] | {"lang": lang}
        x_server.scripts["tweets/search"].append(json.dumps({"data": tweet}).encode() + b"\r\n")
    rows = deployment.run_json("watch", "x", "--url", x_server.url, *options)
    assert {row["claim_id"] for row in rows} == {"1"}
    assert deployment.fetch_value("select count(*) from current_verdicts") == 4
