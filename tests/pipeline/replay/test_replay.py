"""`replay`, on a real broker and database."""

import hashlib
import itertools
import shutil
import signal
import socket
import subprocess
import time
from contextlib import closing
from types import SimpleNamespace

import pytest
from msgspec.msgpack import Decoder
from msgspec.structs import replace

from claimwatch.agents.stages.assemble import unpack_valid_records
from claimwatch.agents.storage.temporary_database import open_temporary_database
from claimwatch.infra.clients.kafka_admin import Cluster
from claimwatch.infra.clients.kafka_consumer import BatchConsumer
from claimwatch.infra.clients.kafka_offsets import get_offset_ranges
from claimwatch.pipeline.archives.archive import Archive
from claimwatch.pipeline.archives.options import ReadOptions
from claimwatch.pipeline.archives.thread_filter import Selection
from claimwatch.pipeline.operations.item_producer import ItemProducer
from claimwatch.pipeline.replay import progress_monitor
from claimwatch.pipeline.replay.disk_check import check_disk_space
from claimwatch.pipeline.replay.run import Replay
from claimwatch.pipeline.replay.spool import Spool
from claimwatch.schemas.errors import ClaimwatchError
from claimwatch.schemas.items import DeadLetter, Post
from claimwatch.schemas.kafka_topics import get_topic_name
from claimwatch.schemas.messages import OUTCOMES, ItemBatch
from claimwatch.schemas.serialization import encode_record
from claimwatch.schemas.settings import Settings
from claimwatch.schemas.tables import metadata
from tests.support.synthetic import (
    CURRENT_QUERY,
    HISTORY_QUERY,
    assert_same_rows,
    check_no_future,
    format_time,
    generate_messy_threads,
    make_post,
    score_offline,
    write_jsonl,
)

FINGERPRINTED_ARCHIVE = """\
{"id": "c", "body": "The bridge has closed", "created_at": "2024-05-01T10:00:00Z"}
{"id": "r1", "parent_id": "c", "body": "Is there a source?", "created_at": "2024-05-01T10:01:00Z"}
{"id": "r2", "parent_id": "c", "body": "It is open", "created_at": "2024-05-01T10:02:00Z"}
{"id": "other", "body": "Lunch", "created_at": "2024-05-01T10:03:00Z"}
{"id": "r1", "op": "delete", "seen_at": "2024-05-01T10:04:00Z"}
"""


@pytest.fixture(scope="module")
def module_deployment(new_deployment):
    with closing(new_deployment()) as deployment:
        deployment.start_command("agents")
        deployment.start_command("scorer")
        yield deployment


@pytest.fixture
def pipeline(module_deployment):
    """A deployment with running workers and empty tables."""
    module_deployment.fetch_rows(f"truncate {', '.join(name for name in metadata.tables if name != 'model_files')}")
    return module_deployment


def run_replay(deployment, *arguments, **options):
    """Return the command's standard error."""
    return deployment.run_command("replay", *arguments, "--no-workers", **options).stderr


def fetch_run_counts(deployment):
    """Return the nonzero outcome counts of each run, oldest first."""
    rows = deployment.fetch_rows("select counts from runs order by started_at")
    return [{outcome: count for outcome, count in counts.items() if count} for (counts,) in rows]


def test_shuffled_archive_split_over_replays_satisfies_invariants_1_to_3(pipeline, tmp_path):
    records = generate_messy_threads(7, 120, large=800, span=90_000)
    for part in range(3):
        run_replay(pipeline, write_jsonl(tmp_path / f"{part}.jsonl", records[part::3]))
    complete_path, history = write_jsonl(tmp_path / "complete.jsonl", records), pipeline.fetch_rows(HISTORY_QUERY)
    assert_same_rows(pipeline.fetch_rows(CURRENT_QUERY), score_offline(pipeline, complete_path))
    check_no_future(pipeline, tmp_path, [row for index, row in enumerate(history) if row[2] < 50 or index % 20 == 0])
    run_counts, post_count = fetch_run_counts(pipeline), len({record["id"] for record in records})
    assert pipeline.fetch_value("select count(*) from posts") == post_count
    assert sum(counts["stored"] for counts in run_counts) == post_count
    assert sum(sum(counts.values()) for counts in run_counts) == len(records)
    assert pipeline.fetch_value("select count(*) from posts where claim_id is null") > 0

    run_replay(pipeline, complete_path)
    assert pipeline.fetch_rows(HISTORY_QUERY) == history
    assert fetch_run_counts(pipeline)[-1] == {"duplicate": len(records)}


def test_views_run_record_and_status_match_the_history(pipeline, tmp_path):
    path = write_jsonl(tmp_path / "posts.jsonl", generate_messy_threads(8, 150))
    run_replay(pipeline, path)
    history = pipeline.fetch_rows(HISTORY_QUERY)
    median_time = sorted(row[1] for row in history)[len(history) // 2]
    expected_rows = list({row[0]: row[1] for row in history if row[1] <= median_time}.items())
    assert pipeline.fetch_rows("select claim_id, as_of from verdicts_at(%s) order by 1", median_time) == expected_rows

    pipeline.fetch_rows("update verdict_history set label = 'rumour' where n_posts % 3 = 0")
    expected_changes = [
        (*row[:2], previous[3], row[3])
        for previous, row in itertools.pairwise(pipeline.fetch_rows(HISTORY_QUERY))
        if previous[0] == row[0] and previous[3] != row[3]
    ]
    changes = pipeline.fetch_rows("select claim_id, as_of, previous_label, label from verdict_changes order by 1, 2")
    assert changes == expected_changes != []

    (run,) = pipeline.run_json("sql", "select * from runs")
    assert run["inputs"][0]["sha256"] == hashlib.sha256(path.read_bytes()).hexdigest()
    assert run["settings"]["sources"]["custom"]["model"].startswith("fast-")
    assert all(run["versions"][key] for key in ("claimwatch", "faust-streaming", "torch", "numpy", "python", "schema"))
    (status,) = pipeline.run_json("status")
    assert (status["kafka"], status["unscored"]) == (pipeline.settings.kafka, 0)
    stored_counts = pipeline.fetch_rows("select count(distinct claim_id), count(*) from posts")
    assert [(status["claims"], status["posts"])] == stored_counts


def test_every_record_is_counted_and_invalid_ones_do_not_stop_the_replay(pipeline, tmp_path):
    large_id = str(2**63 + 1)
    records = [
        make_post(large_id, text="a\x00b \ud800 \x1b[2J"),
        make_post("ancient", large_id) | {"created_at": "0000-01-01T00:00:00Z", "text": ""},
        make_post("future", large_id) | {"created_at": "9999-12-31T00:00:00Z"},
        make_post("future", large_id) | {"created_at": "9999-12-31T00:00:00Z"},
        {"id": "future", "op": "edit", "text": "edited", "created_at": format_time(90)},
        {"id": "unknown", "op": "delete"},
        make_post("undated") | {"created_at": "soon"},
    ]
    path = write_jsonl(tmp_path / "posts.jsonl", records)
    path.write_text(path.read_text() + '{"id": "truncated", "text": "a sec')
    summary = run_replay(pipeline, path)
    assert fetch_run_counts(pipeline) == [{"stored": 3, "duplicate": 1, "edit": 1, "delete": 1, "dead_letter": 2}]
    assert "Read 8 items" in summary and "line 7" in summary and "line 8" in summary
    assert pipeline.fetch_rows("select claim_id, n_posts from current_verdicts") == [(large_id, 3)]
    distinct_times_query = "select count(distinct seen_at) from posts where seen_at is not null having count(*) = 3"
    assert pipeline.fetch_value(distinct_times_query) == 1
    assert "\x1b" not in pipeline.run_command("sql", "select text from posts").stdout


def test_delete_removes_the_text_and_author_from_every_table(pipeline, tmp_path):
    author = {"author_id": "zebra-id", "handle": "zebra", "url": "https://example.org/zebra"}
    posts = [
        make_post("c", text="zebra claim", **author),
        make_post("r", "c", 70, "okapi reply"),
        make_post("w", "absent", 80, "tapir"),
        make_post("kept", "r", 90, "walrus"),
    ]
    posts_path = write_jsonl(tmp_path / "posts.jsonl", posts)
    run_replay(pipeline, posts_path)
    pipeline.fetch_rows("analyze")
    deletes = [
        {"id": "r", "op": "delete"},
        {"id": "w", "op": "delete"},
        {"op": "delete-author", "author_id": "zebra-id"},
    ]
    run_replay(pipeline, write_jsonl(tmp_path / "deletes.jsonl", [posts[3], *deletes]))
    run_replay(pipeline, posts_path)
    tables = pipeline.fetch_rows(
        "select tablename from pg_tables where schemaname = current_schema and tablename <> 'model_files'"
    )
    dump = str([pipeline.fetch_rows(f"select t::text from {table} t") for (table,) in tables])
    assert "walrus" in dump and not any(word in dump for word in ("zebra", "okapi", "tapir"))
    assert pipeline.fetch_rows("select n_posts, label from current_verdicts") == [(3, "undetermined")]


def test_selection_stores_whole_threads_and_counts_filtered_items(pipeline, tmp_path):
    records = [
        make_post("r", "a", 999_999, "late"),
        make_post("a", text="flood"),
        make_post("b"),
        make_post("b1", "b", 5, "flood"),
        make_post("o", "x"),
        {"id": "z", "op": "delete"},
    ]
    run_replay(pipeline, write_jsonl(tmp_path / "posts.jsonl", records), "--match", "flood")
    assert pipeline.fetch_rows("select id from posts order by id") == [("a",), ("r",)]
    assert fetch_run_counts(pipeline) == [{"stored": 2, "filtered": 3, "delete": 1}]


def test_selection_extends_the_threads_of_an_earlier_replay(pipeline, tmp_path):
    first_posts = [make_post("a", text="flood"), make_post("a1", "a", 5), make_post("b", text="lunch")]
    run_replay(pipeline, write_jsonl(tmp_path / "first.jsonl", first_posts))
    edit = {"id": "a1", "op": "edit", "text": "edited", "seen_at": format_time(99)}
    later_records = [make_post("a2", "a1", 70), make_post("a3", "a2", 80), make_post("b1", "b", 70), edit]
    run_replay(pipeline, write_jsonl(tmp_path / "second.jsonl", later_records), "--match", "flood")
    assert fetch_run_counts(pipeline)[-1] == {"stored": 2, "edit": 1, "filtered": 1}
    assert pipeline.fetch_rows("select claim_id, n_posts from current_verdicts order by 1") == [("a", 4), ("b", 1)]


def test_archive_with_colliding_ids_needs_its_own_source(pipeline, tmp_path):
    first_posts = [make_post("1", text="one thing"), make_post("2", "1", 5)]
    run_replay(pipeline, write_jsonl(tmp_path / "first.jsonl", first_posts))
    posts = [make_post("1", None, 9000, "another thing"), make_post("2", "1", 9005, "no"), make_post("3", "1", 9009)]
    path = write_jsonl(tmp_path / "other.jsonl", posts)
    assert "--source" in run_replay(pipeline, path, status=1)
    run_replay(pipeline, "-", "--source", "other", input=path.read_text())
    thread_sizes = pipeline.fetch_rows("select source, n_posts from current_verdicts order by 1")
    assert thread_sizes == [("custom", 2), ("other", 3)]


def test_replay_follows_its_speed_and_resumes_after_an_interrupt(pipeline, tmp_path):
    late_replies = [make_post(f"r{index}", "c", 100_000 + index) for index in range(5)]
    path = write_jsonl(tmp_path / "posts.jsonl", reversed([make_post("c"), make_post("soon", "c", 100), *late_replies]))
    paced_replay = pipeline.start_command("replay", path, "--no-workers", "--speed", 100, stderr=subprocess.PIPE)
    pipeline.wait_until("select count(*) = 1 from current_verdicts where n_posts = 2")
    paced_replay.send_signal(signal.SIGINT)
    assert "Traceback" not in paced_replay.communicate()[1] and paced_replay.returncode != 0
    assert pipeline.fetch_value("select count(*) from posts") == 2
    assert "after 2 items" in run_replay(pipeline, path)
    assert fetch_run_counts(pipeline) == [{"stored": 7}]


@pytest.mark.parametrize(
    ("selection_options", "fingerprint"),
    [
        ([], "1ec4cf291d43ee963a9b966caf216ad43eb87b6afaa9e9261c916506aebdb2e0"),
        (["--match", "bridge"], "8d86c8440b36a26bca6329a8bffa7bfc15eb29b2b7eec895283443737825c54a"),
    ],
    ids=["all", "selection"],
)
def test_unfinished_run_of_release_0_1_0_resumes(pipeline, tmp_path, selection_options, fingerprint):
    """The fingerprints were computed by 0.1.0 for three partitions. The run has counted 2 items of sequence 0."""
    run_id, path = fingerprint[:12], tmp_path / "posts.jsonl"
    path.write_text(FINGERPRINTED_ARCHIVE)
    insert_run = "insert into runs (run_id, command, inputs, versions, settings, fingerprint) values"
    pipeline.fetch_rows(f"{insert_run} (%s, 'replay', '[]', '{{}}', '{{}}', %s)", run_id, fingerprint)
    outcome_counts = ", ".join("2" if outcome == "stored" else "0" for outcome in OUTCOMES)
    pipeline.fetch_rows(f"insert into progress values (%s, 0, 2, {outcome_counts})", run_id)
    messages = run_replay(pipeline, path, "--source", "archive", "--columns", "text=body", *selection_options)
    assert f"Resuming run {run_id} after 2 items" in messages
    assert [sum(counts.values()) for counts in fetch_run_counts(pipeline)] == [5]
    assert pipeline.fetch_rows("select id from posts where id in ('c', 'r2')") == [("r2",)]


def test_spool_sorts_a_newest_first_archive_by_time(tmp_path):
    path = write_jsonl(tmp_path / "posts.jsonl", [make_post(str(index), None, -index) for index in range(12_000)])
    with open_temporary_database() as database:
        spool = Spool(database, Selection())
        for source, items in Archive([path], ReadOptions()):
            spool.add_items(source, items)
        timestamps = [timestamp for group in spool.iter_groups() for timestamp in group.timestamps]
    assert timestamps == sorted(set(timestamps)) and len(timestamps) == 12_000


def test_replay_without_workers_names_the_stalled_stage(deployment, tmp_path, monkeypatch):
    monkeypatch.setattr(progress_monitor, "STALL_TIMEOUT_SECONDS", 0.5)
    archive = Archive([write_jsonl(tmp_path / "posts.jsonl", [make_post("c")])], ReadOptions())
    with (
        Cluster(deployment.settings) as cluster,
        pytest.raises(ClaimwatchError, match=r"resolve stage\. Is `claimwatch agents` running"),
    ):
        Replay(archive).run(deployment.settings, cluster.create_topics(), lambda: None)


def test_archive_larger_than_the_free_disk_space_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=5e9))
    check_disk_space(Settings(home=str(tmp_path)), 1e6, 300e6)
    with pytest.raises(ClaimwatchError, match=r"5\.0 GB is free"):
        check_disk_space(Settings(home=str(tmp_path)), 10e6, 3000e6)


@pytest.mark.parametrize(
    ("variable", "address_template", "expected_message"),
    [
        ("CLAIMWATCH_KAFKA", "127.0.0.1:{}", "Cannot reach Kafka"),
        ("CLAIMWATCH_DATABASE", "postgresql://u:secret@127.0.0.1:{}/d", "Cannot reach the"),
    ],
)
def test_unreachable_server_is_reported_quickly(pipeline, tmp_path, variable, address_template, expected_message):
    path = write_jsonl(tmp_path / "posts.jsonl", [make_post("c")])
    with socket.socket() as reserved_socket:
        reserved_socket.bind(("127.0.0.1", 0))
        environment = {variable: address_template.format(reserved_socket.getsockname()[1])}
        start_time = time.monotonic()
        message = run_replay(pipeline, path, env=environment, status=1)
    assert expected_message in message and "secret" not in message
    assert time.monotonic() - start_time < 30


def test_every_recorded_sample_replays(pipeline, shared):
    """The readers' tests compare these items with independent counts."""
    paths = [path for path in shared.glob("feeds/*/*") if not path.name.startswith("LICENSE")]
    paths += [shared / "data" / f"{name}.tar.xz" for name in ("pheme5-germanwings", "rumoureval2019-train")]
    items = [(source, item) for source, batch in Archive(paths, ReadOptions()) for item in batch]
    run_replay(pipeline, *paths)
    expected_posts = {(source, item.id) for source, item in items if isinstance(item, Post)}
    assert set(pipeline.fetch_rows("select source, id from posts")) == expected_posts
    (counts,) = fetch_run_counts(pipeline)
    assert sum(counts.values()) == len(items)
    assert counts["dead_letter"] == sum(isinstance(item, DeadLetter) for _, item in items)
    assert_same_rows(sorted(pipeline.fetch_rows(CURRENT_QUERY)), sorted(score_offline(pipeline, *paths)))


@pytest.mark.parametrize(
    ("revision", "expected_seconds", "is_same_replay"),
    [
        ({"op": "delete", "seen_at": format_time(600)}, 600, True),
        ({"op": "edit", "text": "Our thoughts are with you", "seen_at": format_time(600)}, 600, True),
        ({"op": "delete"}, 240, False),
        ({"op": "edit", "text": "Our thoughts are with you", "created_at": format_time(0)}, 240, True),
    ],
)
def test_revision_adds_a_row_and_keeps_the_earlier_rows(pipeline, tmp_path, revision, expected_seconds, is_same_replay):
    posts = [make_post("c", text="BREAKING: a second gunman"), make_post("r", "c", 185, "source?")]
    posts_path = write_jsonl(tmp_path / "posts.jsonl", posts)
    revision_path = write_jsonl(tmp_path / "revision.jsonl", [{"id": "c"} | revision])
    for paths in [[posts_path, revision_path]] if is_same_replay else [[posts_path], [revision_path]]:
        run_replay(pipeline, *paths)
    *earlier_rows, last_row = pipeline.fetch_rows(HISTORY_QUERY)
    assert_same_rows(earlier_rows, score_offline(pipeline, posts_path, "--history"))
    assert last_row[1].isoformat() == format_time(expected_seconds)
    assert abs(last_row[-1] - earlier_rows[-1][-1]) > 0.01


def test_alternating_sources_share_records_and_keep_their_order(deployment):
    settings = replace(deployment.settings, partitions=1)
    topic = get_topic_name(settings, "posts")
    producer = ItemProducer(settings, "run", live=False)
    posts = [Post(str(index), "text") for index in range(3000)]
    for index, post in enumerate(posts):
        producer.buffer_items("ab"[index % 2], [encode_record(post)])
    producer.flush()
    with Cluster(settings) as cluster:
        (offsets,) = get_offset_ranges(cluster, [(topic, 0)]).values()
    records = []
    with closing(BatchConsumer(settings, "reader", [topic])) as consumer:
        while len(records) < len(offsets):
            records += consumer.poll_batch(1000, 0.1)
    batches = unpack_valid_records(records, Decoder(list[ItemBatch]))
    assert len(records) < 5
    expected_batches = [(index, "ab"[index % 2], post) for index, post in enumerate(posts)]
    assert [(batch.start, batch.source, *batch.items) for batch in batches] == expected_batches
