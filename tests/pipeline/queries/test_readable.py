"""The column `readable`: its migration, and the ranking, display and export of claims that the model cannot read."""

import json
from contextlib import closing

import pytest

from claimwatch.infra.clients.postgres import connect_database, fetch_scalar, open_database
from claimwatch.pipeline.feeds.trending import list_trending_claims
from claimwatch.pipeline.queries.review_queue import QueueQuery, read_queue
from claimwatch.pipeline.scoring.history import read_verdicts_since
from claimwatch.schemas import migrations
from tests.support.factories import STUB_MODEL_NAME, make_thread, store_items
from tests.support.synthetic import format_time, write_jsonl

PROBABILITIES = {"rumour": 0.9, "undetermined": 0.5, "zero": 0.0, "link": None, "emoji": None}
POST_COUNTS = {"rumour": 3, "undetermined": 2, "zero": 1, "link": 9, "emoji": 5}
EXPECTED_READABLE = {claim_id: probability is not None for claim_id, probability in PROBABILITIES.items()}
RELEASED_ROWS_SQL = """
    insert into sources (source, window_seconds, model) values ('s', 60, 'm');
    insert into scores values ('s', 'c', 'm', 1, '2024-01-01 00:02Z');
    insert into verdict_history (source, claim_id, as_of, n_posts, label, p_rumour, model, window_start, version)
    select 's', 'c', as_of, 1, label, p_rumour, 'm', as_of, 1
    from (values
        (timestamptz '2024-01-01 00:00Z', 'undetermined', 0.51),
        ('2024-01-01 00:01Z', 'rumour', 0.9),
        ('2024-01-01 00:02Z', 'undetermined', 0.5)
    ) released (as_of, label, p_rumour);
    create view user_view as
    select v.label from current_verdicts v, verdict_changes c, verdicts_at('2024-01-01 00:01Z') earlier;
"""


def fetch_queue_rows(deployment, **query_fields):
    with open_database(deployment.settings) as connection:
        return read_queue(connection, QueueQuery(**query_fields)).rows


def fetch_trending_claims(deployment, limit=10):
    with open_database(deployment.settings) as connection:
        return list_trending_claims(connection, "custom", limit, after_version=0)


@pytest.fixture
def populated(deployment):
    records = [post for claim_id, post_count in POST_COUNTS.items() for post in make_thread(claim_id, post_count)]
    store_items(deployment, records, p_rumour=lambda claim_id, _: PROBABILITIES[claim_id])
    return deployment


def test_migration_derives_old_rows_and_keeps_the_table_file_grants_and_user_views(new_deployment):
    with closing(new_deployment()) as deployment, connect_database(deployment.settings) as connection:
        migrations.upgrade(lambda: connect_database(deployment.settings, autocommit=False), "0005")
        role = f"{deployment.settings.prefix}_analyst"
        connection.execute(RELEASED_ROWS_SQL)
        connection.execute(f"create role {role}; grant select on all tables in schema public to {role}")
        storage_query = "select pg_relation_filenode('verdict_history'), array_agg(ctid::text) from verdict_history"
        storage = connection.execute(storage_query).fetchone()

        assert deployment.fetch_rows(storage_query) == [storage]  # Applies the migration.

        connection.execute(f"set role {role}")
        assert fetch_scalar(connection, "select count(*) from user_view") == 2
        for relation, expected in {
            "verdict_history": [None, None, None],
            "current_verdicts": [False],
            "verdict_changes": [True, False],
            "verdicts_at('2024-01-01 00:00Z')": [True],
            "verdicts_at(now())": [False],
        }.items():
            cursor = connection.execute(f"select * from {relation} order by as_of")
            assert (cursor.description[-1].name, [row[-1] for row in cursor]) == ("readable", expected), relation


@pytest.mark.parametrize(
    "statement",
    [
        pytest.param("update verdict_history set p_rumour = 0.5 where not readable", id="format 1"),
        pytest.param("update verdict_history set p_rumour = 0 where not readable", id="format 2"),
        pytest.param("update verdict_history set readable = null where claim_id <> 'undetermined'", id="old rows"),
    ],
)
def test_unreadable_claims_rank_last_in_the_queue_and_in_watch(populated, statement):
    populated.fetch_rows(statement)
    expected = list(EXPECTED_READABLE.items())
    for order in ("priority", "probability", "growth"):
        assert [(row.claim_id, row.readable) for row in fetch_queue_rows(populated, order=order)] == expected
    assert [row.claim_id for row in fetch_queue_rows(populated, limit=1, offset=2)] == ["zero"]
    rows = fetch_queue_rows(populated, label="undetermined")
    assert [(row.claim_id, row.priority, row.plot) for row in rows[1:]] == [("link", 0, []), ("emoji", 0, [])]
    assert [(claim.claim_id, claim.readable) for claim in fetch_trending_claims(populated)] == expected
    assert [claim.claim_id for claim in fetch_trending_claims(populated, limit=1)] == ["rumour"]


def test_a_story_is_represented_by_a_readable_claim(populated):
    statement = "insert into claim_stories select source, claim_id, 1, seen_at, 1 from claims where claim_id = any(%s)"
    populated.fetch_rows(statement, ["zero", "link"])
    rows = [(row.claim_id, row.claims) for row in fetch_queue_rows(populated)]
    assert rows == [("rumour", 1), ("undetermined", 1), ("zero", 2), ("emoji", 1)]
    assert [row.claim_id for row in fetch_queue_rows(populated, story=1)] == ["zero", "link"]


def test_watch_reports_no_change_from_an_unreadable_row(deployment):
    store_items(deployment, make_thread("edited", 15), p_rumour=lambda _, size: 0.9 if size > 10 else None)
    (claim,) = fetch_trending_claims(deployment)
    assert (claim.gained, claim.p_before, claim.readable) == (10, None, True)


def test_old_rows_are_exported_and_published_again_with_a_derived_value(populated, run_cli, tmp_path):
    populated.fetch_rows("update verdict_history set readable = null where claim_id <> 'undetermined'")
    for table in ("posts", "verdicts", "history"):
        output_path = tmp_path / f"{table}.jsonl"
        run_cli(populated, "export", "--table", table, "--out", output_path)
        rows = [json.loads(line) for line in output_path.read_text().splitlines()]
        assert list(rows[0])[-1] == "readable"
        actual = {row["claim_id"]: row["readable"] for row in rows if row["readable"] is not None}
        assert actual == EXPECTED_READABLE
    with open_database(populated.settings) as connection, connection.transaction():
        verdicts = read_verdicts_since(connection, "custom", STUB_MODEL_NAME, dict.fromkeys(PROBABILITIES, 0))
    assert {verdict.claim_id: verdict.readable for verdict in verdicts} == EXPECTED_READABLE


def test_the_stream_score_and_show_agree_on_unreadable_claims(deployment, run_cli, tmp_path):
    records = [
        *make_thread("text", 2, text="Police say the harbour bridge is closed after a blast"),
        *make_thread("link", 2, text="https://news.example/a"),
        *make_thread("deleted", 2),
        {"op": "delete", "id": "deleted", "seen_at": format_time(300)},
    ]
    arguments = write_jsonl(tmp_path / "posts.jsonl", records), "--model", "pheme-fast"
    deployment.run_command("replay", *arguments)
    expected = {"text": True, "link": False, "deleted": False}
    assert dict(deployment.fetch_rows("select claim_id, readable from current_verdicts")) == expected
    for options in ([], ["--history"]):
        output = run_cli(deployment, "score", *arguments, *options, "--format", "json").stdout
        rows = [json.loads(line) for line in output.splitlines()]
        assert list(rows[0])[-1] == "readable"
        assert {row["claim_id"]: row["readable"] for row in rows} == expected

    output = run_cli(deployment, "show", "link", "--why").stdout
    assert "Verdict: undetermined (the model cannot read the claim)" in output
    assert "no reply affects its verdict" in output
    assert "0.500" not in output
    assert "cannot read" not in run_cli(deployment, "show", "text", "--why").stdout
