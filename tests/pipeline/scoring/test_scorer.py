"""The three stages on a real database. The tests pass messages between them, so each interleaving is deterministic."""

import itertools
import random
import threading
from contextlib import closing

import msgspec
import pytest

from claimwatch.agents.stages import reconcile
from claimwatch.agents.stages.assemble import AssembleStage
from claimwatch.agents.stages.resolve import ResolveStage
from claimwatch.agents.storage.temporary_database import open_temporary_database
from claimwatch.infra.clients.kafka_admin import Cluster
from claimwatch.infra.clients.kafka_consumer import Record
from claimwatch.infra.clients.postgres import Database, fetch_scalar, open_database
from claimwatch.models.artifacts.bundle_files import read_bundle
from claimwatch.models.rumours.loading import load_model
from claimwatch.pipeline.archives.archive import Archive
from claimwatch.pipeline.archives.options import ReadOptions
from claimwatch.pipeline.archives.thread_builder import ThreadBuilder
from claimwatch.pipeline.scoring import history
from claimwatch.pipeline.scoring.model_loader import BundleCache
from claimwatch.pipeline.scoring.offline import score_trees
from claimwatch.pipeline.scoring.scorer import Scorer
from claimwatch.pipeline.scoring.verdicts import ScoringJob
from claimwatch.pipeline.storage.model_registry import activate_bundle
from claimwatch.schemas.items import Delete, Edit, Post
from claimwatch.schemas.messages import ItemBatch
from claimwatch.schemas.serialization import encode_record, pack_records
from claimwatch.schemas.timestamps import SECOND
from tests.support.synthetic import HISTORY_QUERY, assert_same_rows, generate_messy_threads, write_jsonl

MINUTE = 60 * SECOND
CLAIM = Post("c", "BREAKING: police say a gunman is inside the station", seen_at=100 * MINUTE)


class FakeProducer:
    """Replaces a stage's `TopicProducer`, so that the test controls what the next stage receives."""

    def __init__(self):
        self.messages = []

    def send_by_claim(self, messages):
        self.messages += messages

    def send_record(self, value, key):
        self.messages.append(msgspec.json.decode(value))

    def flush(self):
        pass

    def drain_messages(self):
        messages, self.messages = self.messages, []
        return messages


class Stages:
    def __init__(self, deployment, cluster, database):
        self.deployment, self.cluster, self.position = deployment, cluster, 0
        self.model = load_model(read_bundle("fast"))
        self.bundle_cache = BundleCache(database.transaction, max_size=2)
        self.bundle_cache.add_model(self.model)
        reconcile_event = threading.Event()
        self.resolve_stage = ResolveStage(deployment.settings, cluster, reconcile_event)
        self.reconciler = reconcile.Reconciler(deployment.settings, cluster, reconcile_event)
        self.assemble_stage = AssembleStage(deployment.settings, cluster)
        self.changes = self.resolve_stage._producer = self.reconciler._producer = FakeProducer()
        self.snapshots = self.assemble_stage._producer = FakeProducer()
        self.verdicts = FakeProducer()
        self.scorer = self.create_scorer()

    def create_scorer(self):
        settings = self.deployment.settings
        scorer = Scorer(settings, self.cluster, self.bundle_cache, self.model.name, scores_large_threads=True)
        scorer._producer = self.verdicts
        return scorer

    def resolve_items(self, *items):
        batch = ItemBatch("run", 0, self.position, self.position + len(items), "s", list(items))
        self.position = batch.end
        self.resolve_stage.apply_batches([batch], 0)
        return batch

    def run_reconciler(self):
        """Return the changes that five iterations of the reconciler publish."""
        for _ in range(5):
            self.reconciler.publish_next_page()
        return self.changes.drain_messages()

    def assemble_snapshots(self, changes=None):
        """Return the snapshots for `changes`, which defaults to all undelivered changes."""
        changes = self.changes.drain_messages() if changes is None else changes
        records = [Record("t", 0, 0, 0, value) for value in pack_records(map(encode_record, changes))]
        self.assemble_stage.process_records(records)
        return self.snapshots.drain_messages()

    def process_items(self, *items):
        """Pass `items` through all three stages, and return the snapshots."""
        self.resolve_items(*items)
        self.scorer.process_snapshots(snapshots := self.assemble_snapshots())
        return snapshots

    def fetch_history(self):
        return self.deployment.fetch_rows("select n_posts, label, p_rumour from verdict_history order by as_of")


@pytest.fixture
def stages(deployment):
    with Cluster(deployment.settings) as cluster, closing(Database(deployment.settings)) as database:
        yield Stages(deployment, cluster.create_topics(), database)


def make_reply(number, minute, text="Is this true? Source?"):
    return Post(f"r{number}", text, "c", seen_at=minute * MINUTE)


@pytest.mark.parametrize("seed", range(4))
def test_history_is_unaffected_by_reordering_redelivery_and_reassignment(stages, tmp_path, seed):
    rng = random.Random(seed)
    path = write_jsonl(tmp_path / "posts.jsonl", generate_messy_threads(seed, 25, large=700, span=80_000))
    items = [item for _, batch in Archive([path], ReadOptions()) for item in batch]
    scorers, changes, snapshots = [stages.scorer, stages.create_scorer()], [], []

    def deliver_sample(queue):
        """Return a random two thirds of `queue` in random order. A fifth of those remain queued for redelivery."""
        delivered = rng.sample(queue, len(queue) * 2 // 3)
        queue[:] = [message for message in queue if message not in delivered or rng.random() < 0.2]
        return delivered

    for batch in itertools.batched(items, 60, strict=False):
        stages.resolve_items(*batch)
        changes += stages.changes.drain_messages()
        snapshots += stages.assemble_snapshots(deliver_sample(changes))
        rng.choice(scorers).process_snapshots(deliver_sample(snapshots))
    stages.scorer.process_snapshots(snapshots + stages.assemble_snapshots(changes))

    with open_temporary_database() as database:
        trees = ThreadBuilder(database).read_archive(Archive([path], ReadOptions())).iter_trees()
        expected = list(score_trees(stages.model, trees, MINUTE, history=True))
    expected_rows = [(row.claim_id, row.as_of, row.n_posts, row.label, row.p_rumour) for row in expected]
    assert_same_rows(stages.deployment.fetch_rows(HISTORY_QUERY), expected_rows)
    assert max(row.n_posts for row in expected) > 500


def test_redelivered_batch_is_counted_once_and_triggers_reconciliation(stages):
    stages.run_reconciler()
    batch = stages.resolve_items(CLAIM, make_reply(1, 101))
    stages.changes.drain_messages()  # Simulates a crash between writing and producing.
    stages.resolve_stage.apply_batches([batch], 0)
    stages.scorer.process_snapshots(stages.assemble_snapshots(stages.run_reconciler()))
    assert stages.deployment.fetch_rows("select stored, duplicate from progress") == [(2, 0)]
    assert [row[0] for row in stages.fetch_history()] == [1, 2]


def test_post_is_encoded_again_only_when_it_changes(stages, monkeypatch):
    encode_posts, encoded_texts = stages.model.encode_posts, []

    def record_texts(texts, is_claim):
        encoded_texts.extend(texts)
        return encode_posts(texts, is_claim)

    monkeypatch.setattr(stages.model, "encode_posts", record_texts)
    stages.process_items(CLAIM, make_reply(1, 105, "one"))
    stages.process_items(make_reply(2, 106, "two"))
    stages.process_items(make_reply(3, 101, "late"))
    stages.process_items(Edit("r1", "edited", 110 * MINUTE), Delete("r2", 111 * MINUTE))
    assert encoded_texts == [CLAIM.text, "one", "two", "late", "edited", ""]


def test_stale_scorer_writes_nothing(stages, monkeypatch):
    stages.resolve_items(CLAIM)
    stale_snapshots, predict_prefixes = stages.assemble_snapshots(), stages.model.predict_prefixes

    def predict_after_newer_write(prefixes):
        monkeypatch.undo()
        stages.process_items(make_reply(1, 100), make_reply(2, 103))
        return predict_prefixes(prefixes)

    monkeypatch.setattr(stages.model, "predict_prefixes", predict_after_newer_write)
    stages.create_scorer().process_snapshots(stale_snapshots)
    assert [row[0] for row in stages.fetch_history()] == [2, 3]
    assert [verdict["n_posts"] for verdict in stages.verdicts.drain_messages()] == [2, 3]


def test_only_a_new_partition_owner_republishes_the_rows_of_a_redelivered_snapshot(stages):
    snapshots = stages.process_items(CLAIM, make_reply(1, 101))
    published = stages.verdicts.drain_messages()
    assert len(published) == 2
    stages.scorer.process_snapshots(snapshots)
    assert stages.verdicts.drain_messages() == []
    stages.create_scorer().process_snapshots(snapshots)
    assert stages.verdicts.drain_messages() == published


def test_deleted_claim_keeps_its_history_and_becomes_undetermined(stages):
    stages.process_items(CLAIM, make_reply(1, 101))
    original_rows = stages.fetch_history()
    stages.process_items(Delete("c", 105 * MINUTE))
    stages.process_items(make_reply(2, 100), make_reply(3, 107))
    *preserved_rows, deletion_row, later_row = stages.fetch_history()
    assert preserved_rows == original_rows and original_rows[0][2] != deletion_row[2]
    assert [deletion_row[:2], later_row[:2]] == [(3, "undetermined"), (4, "undetermined")]
    assert stages.deployment.fetch_rows("select deleted from claims") == [(True,)]


def test_activation_rescores_stored_claims_newest_first_with_two_pages_in_flight(stages, monkeypatch):
    monkeypatch.setattr(reconcile, "CLAIMS_PER_PAGE", 2)
    for claim_ids in ("abc", "d", "efg"):
        stages.process_items(*(Post(claim_id, "Police say", seen_at=MINUTE) for claim_id in claim_ids))
    assert stages.run_reconciler() == []
    with open_database(stages.deployment.settings) as connection:
        activate_bundle(connection, read_bundle("fast")._replace(name="other"), ["s"])
    for expected_claim_ids in ("gfed", "cba", ""):
        changes = stages.run_reconciler()
        assert "".join(change.claim_id for change in changes) == expected_claim_ids
        stages.scorer.process_snapshots(stages.assemble_snapshots(changes))
    assert stages.deployment.fetch_rows("select model, count(*) from current_verdicts group by 1") == [("other", 7)]


def test_periodic_scan_recovers_a_lost_change(stages, monkeypatch):
    assert stages.run_reconciler() == []
    stages.resolve_items(CLAIM)
    stages.changes.drain_messages()
    assert stages.run_reconciler() == []
    monkeypatch.setattr(reconcile, "SCAN_INTERVAL_SECONDS", 0)
    assert {change.claim_id for change in stages.run_reconciler()} == {"c"}


@pytest.mark.parametrize("has_stale_statistics", [False, True])
def test_writing_a_batch_reads_only_its_own_claims_regardless_of_statistics(stages, has_stale_statistics):
    """With no statistics, or with those of another source, the planner underestimates the rows of a source."""
    deployment = stages.deployment
    deployment.fetch_rows("alter table verdict_history set (autovacuum_enabled = off)")
    stages.process_items(*(Post(f"c{number}", "Police say so", seen_at=MINUTE) for number in range(1500)))
    if has_stale_statistics:
        deployment.fetch_rows("update verdict_history set source = 'other'")
        deployment.fetch_rows("analyze verdict_history")
        deployment.fetch_rows("update verdict_history set source = 's'")
    stages.resolve_items(*(Post(f"r{number}", "Source?", f"c{number}", seen_at=MINUTE + 1) for number in range(50)))
    jobs = [ScoringJob("s", snapshot.version, snapshot.tree) for snapshot in stages.assemble_snapshots()]
    model_name = stages.model.name
    with closing(Database(deployment.settings)) as database, database.transaction() as connection:
        assert len(history.read_verdicts_since(connection, "s", model_name, {job.claim_id: 0 for job in jobs})) == 50
        history.write_verdicts(connection, "s", model_name, jobs, [])
        tuples_read_query = "select pg_stat_get_xact_tuples_returned(%s::regclass)"
        assert fetch_scalar(connection, tuples_read_query, "verdict_history_pkey") <= 4 * len(jobs)
        assert fetch_scalar(connection, tuples_read_query, "claims_pkey") <= 4 * len(jobs)
        assert fetch_scalar(connection, "select count(*) from verdict_history") == 1450
