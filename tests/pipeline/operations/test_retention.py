"""Retention, on rows that the real resolve stage writes and that the tests then backdate."""

import shutil
import threading
import time
from contextlib import closing
from types import SimpleNamespace

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec
from msgspec.structs import replace

from claimwatch.agents.stages.resolve import ResolveStage
from claimwatch.infra.clients.kafka_admin import Cluster
from claimwatch.infra.clients.kafka_config import build_client_config
from claimwatch.pipeline.operations import disk_quota, retention
from claimwatch.pipeline.operations.disk_quota import compute_database_quota, trim_local_topics
from claimwatch.pipeline.operations.retention import describe_retention
from claimwatch.schemas.items import DeadLetter, Delete, Post, Repost
from claimwatch.schemas.messages import ItemBatch
from claimwatch.schemas.settings import Settings
from claimwatch.schemas.tables import list_tables_with_columns

DAY_HOURS = 24


@pytest.fixture(scope="module")
def module_deployment(new_deployment):
    with closing(new_deployment(partitions=1)) as deployment:
        yield deployment


@pytest.fixture(scope="module")
def resolve_stage(module_deployment):
    with Cluster(module_deployment.settings) as cluster:
        yield ResolveStage(module_deployment.settings, cluster.create_topics(), threading.Event())


@pytest.fixture
def deployment(module_deployment, resolve_stage):
    """The module's deployment, with its topics and no rows of any source."""
    module_deployment.fetch_rows(";".join(f"delete from {table}" for table in list_tables_with_columns("source")))
    return module_deployment


@pytest.fixture
def store_items(deployment, resolve_stage):
    def store_backdated(items, age_hours=0.0, live=True, source="feed"):
        start_time = deployment.fetch_value("select clock_timestamp()")
        resolve_stage.apply_batches([ItemBatch(str(time.time_ns()), 0, 0, len(items), source, items, live)], 0)
        time_columns = dict.fromkeys(list_tables_with_columns("live_at"), "live_at") | {"dead_letters": "failed_at"}
        statements = (
            f"update {table} set {column} = {column} - interval '{age_hours} hours' where {column} >= '{start_time}'"
            for table, column in time_columns.items()
        )
        deployment.fetch_rows(";".join(statements))

    return store_backdated


def make_thread(claim_id, reply_count=2):
    claim = Post(claim_id, "a claim", seen_at=10**15, aliases=(f"{claim_id}-edited",))
    return [claim, *(Post(f"{claim_id}-{index}", "a reply", claim_id, seen_at=10**15) for index in range(reply_count))]


def fetch_column(deployment, table, column="id"):
    return {value for (value,) in deployment.fetch_rows(f"select {column} from {table}")}


def run_prune(deployment, *arguments, **options):
    """Return the nonzero counts that the command prints."""
    rows = deployment.run_json("prune", *arguments, **options)
    return {name: count for name, count in (row.values() for row in rows) if count}


def test_prune_deletes_whole_idle_live_threads_and_nothing_else(deployment, store_items):
    store_items([*make_thread("archive"), *make_thread("mixed")], live=False)
    store_items([*make_thread("idle"), Repost("r-idle", "idle-0")], 8 * DAY_HOURS)
    store_items([*make_thread("reviewed"), Repost("r-kept", "reviewed-1")], 8 * DAY_HOURS)
    store_items([*make_thread("resumed"), Post("mixed-9", "live", "mixed")], 8 * DAY_HOURS)
    store_items([Delete("old"), DeadLetter("x", "y")], 8 * DAY_HOURS)
    store_items([*make_thread("answered"), *make_thread("unanswered", 0)], 2 * DAY_HOURS)
    store_items([Repost("r-orphan", "unknown"), Delete("recent")], 2 * DAY_HOURS)
    store_items([Post("orphan", "waits", "unknown", aliases=("orphan-edited",))], 2 * DAY_HOURS)
    store_items([*make_thread("new", 0), Post("resumed-9", "again", "resumed"), Post("new-orphan", "x", "unknown")], 23)
    deployment.fetch_rows("insert into reviews (source, claim_id, label) values ('feed', 'reviewed', 'rumour')")
    deployment.fetch_rows("insert into scores select source, claim_id, 'm', version, seen_at from claims")
    deployment.fetch_rows(
        "insert into verdict_history (source, claim_id, as_of, n_posts, label, p_rumour, model, window_start, version) "
        "select source, claim_id, seen_at, n_posts, 'rumour', 0.9, 'm', seen_at, version from claims"
    )
    initial_ids = fetch_column(deployment, "posts")

    assert not run_prune(deployment, env={"CLAIMWATCH_KEEP_HOURS": "0", "CLAIMWATCH_KEEP_UNANSWERED_HOURS": "0"})
    dry_run_counts = run_prune(deployment, "--dry-run")
    assert fetch_column(deployment, "posts") == initial_ids
    rules = ["unanswered claims", "threads", "waiting replies", "reposts of no thread", "tombstones", "dead letters"]
    assert dry_run_counts == run_prune(deployment) == dict.fromkeys(rules, 1)

    kept_claim_ids = {"archive", "mixed", "reviewed", "resumed", "answered", "new"}
    assert initial_ids - fetch_column(deployment, "posts") == {"idle", "idle-0", "idle-1", "unanswered", "orphan"}
    for table in ("claims", "scores", "verdict_history"):
        assert fetch_column(deployment, table, "claim_id") == kept_claim_ids
    assert fetch_column(deployment, "aliases") == kept_claim_ids
    assert fetch_column(deployment, "reposts") == {"r-kept"}
    assert fetch_column(deployment, "tombstones") == {"recent"}


def test_everything_deletes_only_the_named_source(deployment, store_items):
    store_items(make_thread("a"), live=False, source="old")
    store_items(make_thread("b"), live=False, source="other")
    assert "no source 'olf'" in deployment.run_command("prune", "--source", "olf", "--everything", status=1).stderr
    deployment.run_command("prune", "--everything", status=2)
    dry_run_counts = run_prune(deployment, "--source", "old", "--everything", "--dry-run")
    assert dry_run_counts == {"aliases": 1, "claims": 1, "posts": 3, "sources": 1}
    assert run_prune(deployment, "--source", "old", "--everything") == dry_run_counts
    assert fetch_column(deployment, "posts", "source") == {"other"}


def test_everything_deletes_the_dead_letters_of_the_unnamed_source(deployment, store_items):
    store_items([DeadLetter("x", "y")], live=False, source="")
    store_items([DeadLetter("x", "y")], live=False, source="other")
    assert run_prune(deployment, "--source", "", "--everything")["dead_letters"] == 1
    assert fetch_column(deployment, "dead_letters", "source") == {"other"}


def test_size_limit_deletes_the_oldest_threads_and_unanswered_claims_first(deployment, store_items):
    store_items([post for index in range(100) for post in make_thread(f"archive{index}")], live=False)
    for age_hours in (20, 5, 0.5):
        posts = []
        for index in range(20):
            posts += [*make_thread(f"t{age_hours}/{index}"), *make_thread(f"u{age_hours}/{index}", 0)]
        store_items(posts, age_hours)
    # At each age, the threads are estimated at 90 kB and the unanswered claims at 40 kB.
    result = deployment.run_command("prune", env={"CLAIMWATCH_KEEP_GB": "0.00025"})
    assert "To stay within the size limit" in result.stderr
    rows = deployment.fetch_rows("select regexp_replace(claim_id, '/?\\d+$', ''), count(*) from claims group by 1")
    assert dict(rows) == {"archive": 100, "t5": 20, "t0.5": 20, "u0.5": 20}


def test_local_database_quota_is_a_fraction_of_the_disk(deployment, stack, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=20e9))
    assert compute_database_quota(stack, used_bytes=10e9) == pytest.approx(10e9)
    assert compute_database_quota(replace(stack, keep_gb=500), used_bytes=10e9) == 500e9
    assert compute_database_quota(replace(stack, keep_hours=0), used_bytes=10e9) == float("inf")
    assert compute_database_quota(deployment.settings, used_bytes=10e9) == 100e9


def test_low_disk_space_trims_only_committed_kafka_records(deployment, monkeypatch):
    settings = deployment.settings
    client_config = build_client_config(settings)
    topics = [f"{settings.prefix}.{name}" for name in ("posts", "snapshots", "verdicts")]
    producer = Producer(client_config)
    for topic in topics * 10:
        producer.produce(topic, b"record")
    producer.flush()
    with closing(Consumer(client_config | {"group.id": f"{settings.prefix}.resolve"})) as consumer:
        consumer.commit(offsets=[TopicPartition(topics[0], 0, 3)], asynchronous=False)
    assert not trim_local_topics(settings)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    monkeypatch.setattr(disk_quota, "_MIN_QUOTA_BYTES", 0)
    assert trim_local_topics(settings)
    admin = AdminClient(client_config)
    futures = admin.list_offsets({TopicPartition(topic, 0): OffsetSpec.earliest() for topic in topics})
    assert [futures[TopicPartition(topic, 0)].result().offset for topic in topics] == [3, 0, 5]


def test_agents_prune_only_sources_with_new_live_input(deployment, store_items, monkeypatch):
    monkeypatch.setattr(retention, "IDLE_POLL_INTERVAL_SECONDS", 0.02)
    monkeypatch.setattr(retention, "PRUNE_INTERVAL_SECONDS", 0.02)
    for source in ("feed", "inactive"):
        store_items(make_thread("idle"), 8 * DAY_HOURS, source=source)
    stop_event = threading.Event()
    retention_thread = threading.Thread(target=retention.run_retention, args=[deployment.settings, stop_event])
    retention_thread.start()
    try:
        store_items(make_thread("new"))
        deployment.wait_until("select count(*) = 1 from claims where claim_id = 'idle'", seconds=20)
    finally:
        stop_event.set()
        retention_thread.join()
    assert set(deployment.fetch_rows("select source, claim_id from claims")) == {("feed", "new"), ("inactive", "idle")}


def test_description_states_the_effective_limits():
    assert "after 168 hours" in describe_retention(Settings()) and "100 GB" in describe_retention(Settings())
    assert describe_retention(Settings(keep_hours=2)).count("after 2 hours") == 2
    assert "GB" not in describe_retention(Settings(keep_hours=0))
