import csv
import hashlib
import json
import time

import networkx
import pyarrow.parquet
import pytest

from claimwatch.pipeline.archives.thread_builder import read_threads
from claimwatch.pipeline.exports.pseudonyms import pseudonymize_text
from claimwatch.schemas.items import Post
from claimwatch.schemas.timestamps import to_microseconds
from tests.support.factories import DELETED_TEXT, INJECTION_TEXT, store_items
from tests.support.synthetic import (
    CURRENT_QUERY,
    HISTORY_QUERY,
    START,
    assert_same_rows,
    format_time,
    generate_messy_threads,
)

KEY_ENVIRONMENT = {"CLAIMWATCH_PSEUDONYM_KEY": "sixteen or more characters"}


@pytest.fixture
def export_file(replayed, run_cli, tmp_path):
    """A function that runs `export` on the replayed archive, and returns the output path."""

    def run_export(file_name, *arguments, **options):
        run_cli(replayed, "export", "--out", tmp_path / file_name, *arguments, **options)
        return tmp_path / file_name

    return run_export


def read_rows(path):
    if path.suffix == ".csv":
        with path.open(encoding="utf-8-sig", newline="") as stream:
            return list(csv.DictReader(stream))
    if path.suffix == ".parquet":
        return pyarrow.parquet.read_table(path).to_pylist()
    if path.suffix == ".graphml":
        return [post | {"id": post["post_id"]} for _, post in networkx.read_graphml(path).nodes(data=True)]
    return [row for row in map(json.loads, path.read_text().splitlines()) if "op" not in row]


def read_manifest(path):
    return json.loads(path.with_name(f"{path.name}.runs.json").read_text())


def test_json_lines_replay_to_the_same_verdicts(replayed, export_file, deployment):
    start_time = to_microseconds(START)
    posts = [
        Post("v1", "Police say it is closed", seen_at=start_time, edited_at=start_time + 10**8, aliases=("v2",)),
        Post("to-v2", "Is it?", "v2", seen_at=start_time + 10**9),
        Post("undated", "Fake", "to-v2", "v2"),
        Post("arrived-deleted", "", "v1", deleted=True, seen_at=start_time + 5),
    ]
    store_items(replayed, [*generate_messy_threads(5, 40), *posts])
    store_items(replayed, [{"op": "edit", "id": "not-yet-stored", "text": "x", "seen_at": format_time(0)}])
    deployment.run_command("replay", export_file("all.jsonl"))
    assert_same_rows(deployment.fetch_rows(CURRENT_QUERY), replayed.fetch_rows(CURRENT_QUERY))

    def fetch_history(database):
        """Omit the rows that were computed from a text that was later deleted, since the export lacks it."""
        return [
            row
            for row in database.fetch_rows(HISTORY_QUERY)
            if row[0] != "deleted" and not (row[0] == "1001" and 200 <= (row[1] - START).total_seconds() < 500)
        ]

    assert_same_rows(fetch_history(deployment), fetch_history(replayed))
    posts_query = "select id, claim_id, text, deleted, handle, links, edited_at from posts where placed order by id"
    assert deployment.fetch_rows(posts_query) == replayed.fetch_rows(posts_query)


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "graphml"])
def test_each_format_is_complete_sorted_deterministic_and_has_a_manifest(replayed, export_file, archive_path, suffix):
    posts = replayed.fetch_rows("select id, claim_id from posts order by claim_id, seen_at, id")
    path = export_file(f"posts.{suffix}")
    rows = read_rows(path)
    assert [row["id"] for row in rows] == [post_id for post_id, claim_id in posts if claim_id or suffix != "graphml"]
    assert DELETED_TEXT not in str(rows)
    p_rumour = replayed.fetch_value("select p_rumour from current_verdicts where claim_id = '1001'")
    assert float(rows[0]["p_rumour"]) == p_rumour
    manifest = read_manifest(path)
    assert manifest["sha256"] == hashlib.sha256(path.read_bytes()).hexdigest()
    assert manifest["runs"][0]["inputs"][0]["path"] == str(archive_path)
    assert manifest["sources"][0]["model"] == replayed.fetch_value("select model from sources")
    assert export_file(f"repeated.{suffix}").read_bytes() == path.read_bytes()


def test_control_syntax_in_posts_is_escaped_as_each_format_requires(export_file):
    def export_thread(suffix):
        return [row for row in read_rows(export_file(f"posts.{suffix}")) if row["claim_id"] == "injection"]

    assert export_thread("jsonl")[0]["text"] == export_thread("parquet")[0]["text"] == INJECTION_TEXT
    _, reply = export_thread("csv")
    assert (reply["text"][:5], reply["handle"]) == ("'=1+1", "'=cmd()")
    assert "\x1b" not in reply["text"]
    assert export_thread("graphml")[0]["text"].endswith("]]></data>")


def test_the_graph_has_one_tree_per_claim_and_quote_edges(replayed, export_file):
    store_items(replayed, generate_messy_threads(6, 30), score=False)
    graph = networkx.read_graphml(export_file("posts.graphml"))
    assert graph.edges["custom/quote", "custom/1001"]["kind"] == "quote"
    assert graph.has_edge("custom/1006", "custom/1001")
    graph.remove_edge("custom/quote", "custom/1001")
    assert networkx.is_forest(graph)
    assert networkx.number_weakly_connected_components(graph) == replayed.fetch_value("select count(*) from claims")


def test_table_time_and_source_options_select_rows(replayed, export_file):
    history = read_rows(export_file("history.parquet", "--table", "history"))
    assert len(history) == replayed.fetch_value("select count(*) from verdict_history")
    time_options = ("--since", format_time(30), "--until", format_time(600))
    verdicts = read_rows(export_file("verdicts.csv", "--table", "verdicts", *time_options))
    assert [row["claim_id"] for row in verdicts] == ["deleted", "injection"]
    assert read_rows(export_file("empty.parquet", "--table", "reviews")) == []
    store_items(replayed, generate_messy_threads(1, 3), "second", score=False)
    assert read_manifest(export_file("second.jsonl", "--source", "second"))["runs"] == []


def test_a_reviewed_export_has_the_latest_review_as_the_label(replayed, export_file):
    for claim_id, label in [("1001", "rumour"), ("1001", "non-rumour"), ("late", "rumour"), ("quote", "undetermined")]:
        replayed.fetch_rows("insert into reviews (source, claim_id, label) values ('custom', %s, %s)", claim_id, label)
    threads = read_threads([export_file("reviewed.jsonl", "--reviewed")])
    assert [(thread.posts[0].id, thread.posts[0].archive_label, len(thread.posts)) for thread in threads] == [
        ("1001", "non-rumour", 7),
        ("late", "rumour", 3),
    ]


@pytest.mark.parametrize("table", ["posts", "verdicts", "reviews"])
def test_a_shared_export_contains_no_identifying_data(replayed, export_file, archive_path, table):
    replayed.fetch_rows("insert into reviews values ('custom', '1001', now(), 'rumour', 'Ann lies', 'bob')")
    for share_mode, mode_specific_strings in (("ids", ["Police"]), ("pseudonyms", ['"1001"', "1001/", "injection"])):
        path = export_file(f"{share_mode}.jsonl", "--table", table, "--share", share_mode)
        content = path.read_text() + json.dumps(read_manifest(path))
        forbidden_strings = ["Ann", "a-ann", "bob", ".example", str(archive_path), *mode_specific_strings]
        assert read_rows(path)
        assert [string for string in forbidden_strings if string in content] == []


def test_pseudonyms_preserve_the_trees_and_depend_on_the_key(replayed, export_file):
    path = export_file("first.jsonl", "--share", "pseudonyms", env=KEY_ENVIRONMENT)
    threads = list(read_threads([path]))
    expected_sizes = [post_count for (post_count,) in replayed.fetch_rows("select n_posts from claims order by 1")]
    assert sorted(len(thread.posts) for thread in threads) == expected_sizes
    claim, reply, *_ = max(threads, key=lambda thread: len(thread.posts)).posts
    assert reply.text.startswith(f"@{claim.handle} is this true?")
    claim_ids = [row["claim_id"] for row in read_rows(path) if row["claim_id"]]
    assert claim_ids == sorted(claim_ids)
    assert export_file("second.jsonl", "--share", "pseudonyms", env=KEY_ENVIRONMENT).read_text() == path.read_text()
    first_ids, second_ids = (
        {row["id"] for row in read_rows(export_file(name, "--share", "pseudonyms"))} for name in ("a.csv", "b.csv")
    )
    assert first_ids.isdisjoint(second_ids)


def test_the_handles_and_links_of_every_platform_are_pseudonymized_in_linear_time():
    text = (
        "@ann.bsky.social, .@ann@social.example /u/ann u/Ann_1 ann+x@mail.example bsky.app/profile/ann www.ann.example"
    )
    assert "ann" not in pseudonymize_text(text, b"key", "s").lower()
    assert pseudonymize_text("and/or 3.5 km, e.g. you/me", b"key", "s") == "and/or 3.5 km, e.g. you/me"
    start_time = time.process_time()
    for unit in ("a.", "a-", "a+", "a@"):
        pseudonymize_text(unit * 100_000, b"key", "s")
    assert time.process_time() - start_time < 2


def test_an_invalid_request_names_its_cause_and_preserves_an_existing_file(replayed, run_cli, tmp_path, monkeypatch):
    monkeypatch.setattr("claimwatch.pipeline.exports.export.MAX_GRAPH_POSTS", 100)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "existing.graphml").write_text("original")
    for arguments, expected_message in {
        ("posts.xlsx",): ".csv, .jsonl",
        ("absent/posts.csv",): "the directory absent does not exist",
        ("existing.graphml",): "at most 100 posts",
        ("existing.graphml", "--table", "history"): "only --table posts",
        ("existing.graphml", "--source", "costum"): "Stored: custom",
    }.items():
        assert expected_message in run_cli(replayed, "export", "--out", *arguments, status=1).stderr
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("existing.graphml", "original")]
