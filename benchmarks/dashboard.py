"""Measures the dashboard's latency over HTTP, with 10 million rows of history.

    python -m benchmarks.dashboard [--rows N] [--keep]

It populates the schema `dashboard_benchmark` with a synthetic week of a live feed, inserted in time order as the
pipeline would insert it. That takes about 9 GB and a few minutes. With --keep, the next run reuses the schema.
"""

import os
import re
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import click
import requests
from msgspec.structs import replace
from playwright.sync_api import sync_playwright
from psycopg.conninfo import make_conninfo

from claimwatch.infra.clients.postgres import (
    Connection,
    connect_database,
    fetch_scalar,
    open_database,
    parse_connection_parameters,
)
from claimwatch.models.artifacts.bundle_files import read_bundle
from claimwatch.pipeline.console.output import log_progress, print_progress, write_rows
from claimwatch.pipeline.runtime.connections import connect_servers
from claimwatch.pipeline.storage.model_registry import store_bundle
from claimwatch.schemas.settings import Settings

SCHEMA = "dashboard_benchmark"
REPEAT_COUNT = 15
LARGE_THREAD_POSTS = 10_000
_ROWS_PER_CLAIM = 13
_END_TIME_SQL = "timestamptz '2024-01-08 00:00Z'"
_RECORD_KEY = "3ki4houik2222"
_RECORD_KEY_TIME_SQL = "timestamptz '2024-01-04 00:00Z'"
"""The creation time that the Bluesky `_RECORD_KEY` encodes."""

# Thread sizes are heavy-tailed: 40% of claims have no reply, and 1% have 400. Each reply has its own window.
_POPULATE_SQL = f"""
    select setseed(0.5);
    create temporary table threads as
    select n, (1700000000000000000 + n * 1000)::text collate "C" id, least(400, floor(random() ^ -1.333))::int size,
        date_trunc('minute', {_END_TIME_SQL} - interval '7 days' * (1 - (n - 1.0) / {{claim_count}})) start,
        random() p
    from generate_series(1::int8, {{claim_count}}) n;
    create temporary view events as
    select threads.*, i, at from threads, generate_series(0, size - 1) i,
        lateral (select start + (i + i * i / 200) * interval '1 min' + mod(n, 60) * interval '1 s' as at) t
    where at <= {_END_TIME_SQL};

    insert into verdict_history
    select 'feed', id, at, i + 1,
        case when p > 0.7 then 'rumour' when p < 0.3 then 'non-rumour' else 'undetermined' end,
        p * (0.95 + random() / 20), '{{model}}', i / 8, i / 9, i / 7, i - i / 8 - i / 9 - i / 7,
        date_trunc('minute', at), 1
    from events order by at;
    insert into posts (source, id, claim_id, parent_id, root_id, author_id, handle, created_at, seen_at, text,
        quoted_id, deleted, dated, placed, version)
    select 'feed', (id::int8 + i)::text, id, case when i > 0 then (id::int8 + i / 3)::text end,
        case when i > 0 then id end, author, author, at, at,
        'Reports say that word' || mod(n * 31 + i, 5000) || ' was closed this morning, and nobody has said why',
        case when i = 0 and mod(n, 20) = 0 then (id::int8 - 7000)::text end, false, true, true, 1
    from events, lateral (select 'user' || mod(n * 7919 + i * 31, 500000) author) a order by at;
    insert into reposts
    select 'feed', 'r' || id || '-' || i, id, null, at from events where mod(i, 5) = 1 order by at;

    insert into posts (source, id, claim_id, parent_id, root_id, handle, created_at, seen_at, text,
        deleted, dated, placed, version)
    select 'feed', case when i > 0 then 'large-' || i else 'large' end, 'large',
        case when mod(i, 3) = 0 and i > 0 then 'large-' || i / 2 when i > 0 then 'large' end,
        case when i > 0 then 'large' end, 'user' || i, at, at,
        (array['Is this true? Nobody else reports it', 'That is fake, the photo is old', 'Police have confirmed it',
            'Stay safe everyone, thinking of you all'])[1 + mod(i * i / 7, 4)], false, true, true, 1
    from generate_series(0, {LARGE_THREAD_POSTS - 1}) i,
        lateral (select sqrt(i * 1e6) * least(1, i / 2000.0 + 0.2) * interval '0.8 s' delay) d,
        lateral (select {_END_TIME_SQL} - interval '1 day' + delay as at) t;
    insert into verdict_history
    select 'feed', 'large', as_of, n, 'rumour', 0.8 + random() / 20, '{{model}}', n / 4, n / 4, n / 4, n / 4, start, 1
    from (
        select date_trunc('minute', seen_at) start, max(seen_at) as_of,
            (sum(count(*)) over (order by max(seen_at)))::int n
        from posts where claim_id = 'large' group by 1
    ) windows;

    insert into verdict_history
    select 'feed', 'at://did:plc:one/app.bsky.feed.post/{_RECORD_KEY}', at, 1, 'rumour', 0.8, '{{model}}',
        0, 0, 0, 0, at, 1
    from (select {_RECORD_KEY_TIME_SQL} as at) t;
    insert into posts (source, id, claim_id, seen_at, text, deleted, dated, placed, version)
    select source, claim_id, claim_id, as_of, 'A claim', false, true, true, 1 from verdict_history
    where as_of = {_RECORD_KEY_TIME_SQL} and claim_id like 'at:%';

    create temporary table claim_totals as
    select claim_id, min(as_of) first, max(n_posts) n_posts, max(window_start) start from verdict_history group by 1;
    insert into claims select 'feed', claim_id, first, first, n_posts, false, 1 from claim_totals order by first;
    insert into scores select 'feed', claim_id, '{{model}}', 1, start from claim_totals order by first;
    insert into claim_stories
    select 'feed', claim_id, case when random() < 0.2 then extract(epoch from seen_at)::int8 / 30 end, seen_at, 1
    from claims order by seen_at;
    insert into sources values ('feed', 60, '{{model}}');
"""
_AGGREGATE_DAY_SQL = f"""
    select count(*) from (
        select max(p_rumour) from verdict_history where source = 'feed' and as_of > {_END_TIME_SQL} - interval '1 day'
        group by claim_id
    ) active_claims
"""
_INDEX_STATEMENTS_SQL = f"""
    select coalesce('alter table ' || tablename || ' drop constraint ' || conname, 'drop index ' || indexname),
        coalesce('alter table ' || tablename || ' add ' || pg_get_constraintdef(c.oid), indexdef)
    from pg_indexes left join pg_constraint c on conname = indexname and connamespace = '{SCHEMA}'::regnamespace
    where schemaname = '{SCHEMA}' and tablename in ('posts', 'verdict_history', 'reposts')
"""
_RENDER_SCRIPT = """async ([hash, selector]) => {
    const waitForFrame = () => new Promise(requestAnimationFrame);
    document.querySelector("main").replaceChildren();
    location.hash = hash;
    while (!document.querySelector(selector)) await waitForFrame();
    await waitForFrame();
}"""


class Timing(NamedTuple):
    what: str
    median_ms: int
    first_ms: int
    slowest_ms: int


@contextmanager
def use_temporary_schema(name: str, keep: bool = False) -> Iterator[Settings]:
    """Yield settings whose tables are in the schema `name`, which is dropped on exit unless `keep`."""
    with connect_servers(["postgres"]) as settings, connect_database(settings) as connection:
        connection.execute(f"create schema if not exists {name}")
        parameters = parse_connection_parameters(settings) | {"options": f"-c search_path={name}"}
        try:
            yield replace(settings, database=make_conninfo(**parameters))
        finally:
            if not keep:
                connection.execute(f"drop schema {name} cascade")


def populate_tables(connection: Connection, history_row_count: int) -> None:
    """Insert the synthetic data. The large tables' indexes are dropped first, and rebuilt afterwards."""
    files = read_bundle("fast")
    store_bundle(connection, files)
    with connection.transaction():
        index_statements = connection.execute(_INDEX_STATEMENTS_SQL).fetchall()
        for drop_sql, _ in index_statements:
            connection.execute(drop_sql)
        connection.execute(_POPULATE_SQL.format(claim_count=history_row_count // _ROWS_PER_CLAIM, model=files.name))
        for _, create_sql in index_statements:
            connection.execute(create_sql)
    connection.execute("vacuum analyze posts, verdict_history, reposts, claims, scores, claim_stories, sources")


def time_operation(name: str, operation: Callable[[int], object], repeat_count: int = REPEAT_COUNT) -> Timing:
    """`operation` receives the index of the repeat, so that it can request data that is not yet cached."""
    durations_ms = []
    for repeat_index in range(repeat_count):
        start_time = time.perf_counter()
        operation(repeat_index)
        durations_ms.append(1000 * (time.perf_counter() - start_time))
    return Timing(name, round(statistics.median(durations_ms)), round(durations_ms[0]), round(max(durations_ms)))


def measure_rendering(base_url: str) -> list[Timing]:
    """Measure the time from navigation to the painted page, in headless Chromium without a GPU."""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.route("**/api/why?*", lambda route: route.abort())
        page.goto(base_url)
        page.wait_for_selector(".queue")

        def render_page(url_prefix: str, selector: str, repeat_index: int) -> None:
            page.evaluate(_RENDER_SCRIPT, [f"{url_prefix}repeat={repeat_index}", selector])

        render_large_thread = partial(render_page, "#/claim?source=feed&id=large&", ".post")
        return [
            time_operation("in Chromium: queue", partial(render_page, "#/?", ".queue"), 5),
            time_operation("in Chromium: 10,000 posts", render_large_thread, 5),
        ]


def measure_api(base_url: str, connection: Connection) -> list[Timing]:
    """Measure each endpoint and, as baselines, SQL queries that read the same rows."""
    session = requests.Session()
    claims_query = "select claim_id from claims where n_posts = 400 order by md5(claim_id) limit %s"
    claim_ids = [claim_id for (claim_id,) in connection.execute(claims_query, (2 * REPEAT_COUNT,))]

    def request_endpoint(endpoint: str, _repeat_index: int = 0, **parameters: str) -> None:
        session.get(f"{base_url}api/{endpoint}", params=parameters).raise_for_status()

    def request_for_claim(endpoint: str, repeat_index: int) -> None:
        request_endpoint(endpoint, source="feed", claim_id=claim_ids[repeat_index])

    def request_earlier_queue(repeat_index: int) -> None:
        request_endpoint("queue", at=f"2024-01-0{2 + repeat_index // 3}T{repeat_index % 3 * 8:02}:30Z")

    def post_review(repeat_index: int) -> None:
        review = {"source": "feed", "claim_id": claim_ids[repeat_index % len(claim_ids)], "label": "rumour"}
        session.post(f"{base_url}api/reviews", json=review).raise_for_status()

    def fetch_history(repeat_index: int) -> None:
        query = "select * from verdict_history where claim_id = %s order by as_of"
        connection.execute(query, (claim_ids[-1 - repeat_index],)).fetchall()

    request_large_thread = partial(request_endpoint, source="feed", claim_id="large")
    bluesky_url = f"https://bsky.app/profile/a.b/post/{_RECORD_KEY}"
    time.sleep(10)  # The server's first scan for unclustered claims reads every claim.
    request_endpoint("why", source="feed", claim_id=claim_ids[0], n_posts="1")  # Loads the model.
    return [
        time_operation("queue, latest hour", partial(request_endpoint, "queue")),
        time_operation("queue, an earlier hour", request_earlier_queue),
        time_operation("queue, that hour again", request_earlier_queue),
        time_operation("queue, searched", lambda index: request_endpoint("queue", words=f"word{index}1")),
        time_operation("queue, latest 6 hours", partial(request_endpoint, "queue", span="6h"), 3),
        time_operation("queue, latest day", partial(request_endpoint, "queue", span="1d"), 3),
        time_operation("SQL, grouping that day's rows", lambda _: fetch_scalar(connection, _AGGREGATE_DAY_SQL), 3),
        time_operation("time slider", partial(request_endpoint, "overview")),
        time_operation("claim page, 400 posts", partial(request_for_claim, "claim")),
        time_operation("claim page, 10,000 posts", partial(request_large_thread, "claim")),
        time_operation("SQL history, 400 rows", fetch_history),
        time_operation("why, 400 posts", partial(request_for_claim, "why"), 3),
        time_operation("why, 10,000 posts", partial(request_large_thread, "why"), 3),
        time_operation("find, an id", lambda index: request_endpoint("find", post=claim_ids[index])),
        time_operation("find, a Bluesky claim's URL", partial(request_endpoint, "find", post=bluesky_url), 3),
        time_operation("find, an unknown URL", partial(request_endpoint, "find", post="https://example.org/post"), 3),
        time_operation("review", post_review),
        time_operation("health", partial(request_endpoint, "health"), 3),
        time_operation(
            "SQL, counting the claims", lambda _: fetch_scalar(connection, "select sum(n_posts) from claims"), 3
        ),
    ]


@contextmanager
def run_server(settings: Settings) -> Iterator[str]:
    """Run `claimwatch serve` on a free port, and yield its URL."""
    command = [sys.executable, "-m", "claimwatch", "serve", "--port", "0"]
    server = subprocess.Popen(command, env=os.environ | settings.to_environment(), stderr=subprocess.PIPE, text=True)
    try:
        assert server.stderr
        (base_url,) = re.findall(r"http://\S+", server.stderr.readline())
        yield base_url
    finally:
        server.terminate()
        server.wait()


@click.command(help=__doc__)
@click.option("--rows", "history_row_count", default=10_000_000, type=click.IntRange(100_000))
@click.option("--keep", is_flag=True)
def main(history_row_count: int, keep: bool) -> None:
    with print_progress(), use_temporary_schema(SCHEMA, keep) as settings, open_database(settings) as connection:
        if not fetch_scalar(connection, "select count(*) from sources"):
            log_progress("Populating the tables.")
            populate_tables(connection, history_row_count)
        for table in ("verdict_history", "posts", "claims", "reposts"):
            log_progress(f"{table}: {fetch_scalar(connection, f'select count(*) from {table}'):,} rows")
        with run_server(settings) as base_url:
            timings = [*measure_api(base_url, connection), *measure_rendering(base_url)]
        write_rows(Timing._fields, timings, "table")


if __name__ == "__main__":
    main()
