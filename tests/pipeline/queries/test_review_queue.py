import math
import random
from datetime import UTC, datetime, timedelta

import pytest

from claimwatch.pipeline.queries import time_ranges
from claimwatch.pipeline.queries.review_queue import QueueQuery, read_queue
from claimwatch.pipeline.storage.sessions import open_snapshot_transaction
from claimwatch.schemas.items import Repost
from claimwatch.schemas.timestamps import to_microseconds
from tests.support.factories import DUPLICATE_COUNT, HOUR_SECONDS, make_thread, store_items
from tests.support.synthetic import START, generate_messy_threads, make_post

EXPECTED_QUEUE_SQL = """
    select claim_id, v.label, v.p_rumour, v.n_posts, v.n_posts - coalesce(before.n_posts, 1)
    from verdicts_at(%s) v left join verdicts_at(%s) before using (claim_id)
    where v.as_of > %s order by claim_id
"""


def fetch_queue(deployment, **query_fields):
    with open_snapshot_transaction(deployment.settings) as connection:
        return read_queue(connection, QueueQuery(**query_fields))


def fetch_claim_ids(deployment, **query_fields):
    return [row.claim_id for row in fetch_queue(deployment, **query_fields).rows]


def make_time(seconds):
    return START + timedelta(seconds=seconds)


def test_the_queue_at_any_time_agrees_with_verdicts_at(deployment):
    records = generate_messy_threads(3, 60, span=4 * HOUR_SECONDS)
    store_items(deployment, records, p_rumour=lambda claim_id, size: random.Random(f"{claim_id}{size}").random())
    for end_time in map(make_time, (1234.5, 2 * HOUR_SECONDS, 3.3 * HOUR_SECONDS, 9 * HOUR_SECONDS)):
        for span in ("10m", "1h", "all"):
            start_time = end_time - time_ranges.SPAN_DURATIONS[span]
            expected = deployment.fetch_rows(EXPECTED_QUEUE_SQL, end_time, start_time, start_time)
            rows = fetch_queue(deployment, at=end_time, span=span, limit=500).rows
            assert sorted((row.claim_id, row.label, row.p_rumour, row.n_posts, row.replies) for row in rows) == expected
            priorities = [row.p_rumour * math.log2(2 + row.replies) for row in rows]
            assert priorities == sorted(priorities, reverse=True) == pytest.approx([row.priority for row in rows])
            assert all(row.plot[-1] == round(row.p_rumour, 3) for row in rows)
    assert len(rows) > 50


def test_reposts_and_quotes_count_as_growth_without_a_new_reply(deployment):
    reposts = [
        Repost(f"r{hours}", "old", None, to_microseconds(make_time(hours * HOUR_SECONDS)))
        for hours in (1, 4.9, 4.95, 5)
    ]
    quote = make_post("quote", None, 4.5 * HOUR_SECONDS, quoted_id="old")
    store_items(deployment, [*make_thread("old", 3), *make_thread("inactive", 9), *reposts, quote], p_rumour=0.9)
    queue = fetch_queue(deployment, span="1h")
    assert queue.at == make_time(5 * HOUR_SECONDS)
    growth = [(row.claim_id, row.replies, row.reposts, row.quotes) for row in queue.rows]
    assert growth == [("old", 0, 3, 1), ("quote", 0, 0, 0)]


def test_sorting_filtering_and_pagination(deployment):
    probabilities = {"likely": 0.95, "busy": 0.4, "both": 0.8}
    records = [
        *make_thread("likely", 1, text="100% of a_b"),
        *make_thread("busy", 30, handle="Ann"),
        *make_thread("both", 12),
    ]
    store_items(deployment, records, p_rumour=lambda claim_id, _: probabilities[claim_id])
    store_items(deployment, make_thread("other", 1), "second", p_rumour=0.1)
    deployment.fetch_rows("insert into claim_topics values ('custom', 'busy', 'floods', 1, null, 'm')")
    deployment.fetch_rows("insert into reviews (source, claim_id, label) values ('custom', 'both', 'non-rumour')")
    assert fetch_claim_ids(deployment) == ["both", "busy", "likely", "other"]
    assert fetch_claim_ids(deployment, order="probability") == ["likely", "both", "busy", "other"]
    assert fetch_claim_ids(deployment, order="growth", limit=2) == ["busy", "both"]
    assert [(row.claim_id, row.total) for row in fetch_queue(deployment, limit=1, offset=2).rows] == [("likely", 4)]
    assert fetch_claim_ids(deployment, source="second") == ["other"]
    assert fetch_claim_ids(deployment, label="non-rumour") == ["busy", "other"]
    assert fetch_claim_ids(deployment, topic="floods") == fetch_claim_ids(deployment, words="@ann POLICE") == ["busy"]
    assert fetch_claim_ids(deployment, words="%") == fetch_claim_ids(deployment, words="_") == ["likely"]
    assert fetch_claim_ids(deployment, words="'; drop table posts; -- \\") == []
    reviewed_rows = fetch_queue(deployment, reviewed="yes").rows
    assert [(row.claim_id, row.label, row.review) for row in reviewed_rows] == [("both", "rumour", "non-rumour")]
    assert fetch_claim_ids(deployment, reviewed="no") == ["busy", "likely", "other"]


def test_the_claims_of_a_story_are_grouped_into_one_row(replayed):
    (story_row,) = fetch_queue(replayed, words="dam").rows
    assert story_row.claims == DUPLICATE_COUNT
    assert fetch_queue(replayed, words="dam", grouped=False).rows[0].total == DUPLICATE_COUNT
    assert fetch_queue(replayed, story=story_row.story_id, at=make_time(709)).rows[0].total == 10


def test_the_default_span_excludes_an_old_archive_when_a_feed_starts(deployment):
    assert fetch_queue(deployment).rows == []
    store_items(deployment, make_thread("archived", 50), p_rumour=0.99)
    store_items(deployment, make_thread("recent", 2, start_seconds=400 * 24 * HOUR_SECONDS), "feed", p_rumour=0.6)
    assert fetch_claim_ids(deployment) == ["recent"]
    assert fetch_claim_ids(deployment, words="archived") == ["archived"]
    assert fetch_claim_ids(deployment, at=make_time(20 * HOUR_SECONDS)) == ["archived"]
    with open_snapshot_transaction(deployment.settings) as connection:
        overview = time_ranges.read_overview(connection, "custom")
    assert (overview.sources, overview.first, overview.last) == (["custom", "feed"], START, make_time(49 * 60))
    assert sum(overview.activity) == 50


def test_the_default_span_shrinks_as_the_row_rate_grows(deployment, monkeypatch):
    store_items(deployment, make_thread("steady", 480), p_rumour=0.9)
    assert fetch_queue(deployment).span == "1d"
    monkeypatch.setattr(time_ranges, "_TARGET_ROW_COUNT", 20)
    assert fetch_queue(deployment).span == "1h"
    monkeypatch.setattr(time_ranges, "_MAX_ROW_COUNT", 40)
    assert fetch_queue(deployment).span == fetch_queue(deployment, words="steady").span == "10m"


def test_a_future_dated_post_does_not_change_the_default_end_time(deployment):
    future_seconds = (datetime.now(UTC) + timedelta(days=100) - START).total_seconds()
    store_items(deployment, [*make_thread("past", 2), *make_thread("future", 1, future_seconds)], p_rumour=0.9)
    assert fetch_claim_ids(deployment) == ["past"]
