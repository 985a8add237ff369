"""The third stage: encodes new posts, scores the changed windows of many claims at once, and stores the verdicts."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import compress

import msgspec

from claimwatch.agents.storage.postgres_posts import PostgresPostStore
from claimwatch.agents.threads.tree import Tree
from claimwatch.infra.clients import metrics
from claimwatch.infra.clients.kafka_admin import Cluster
from claimwatch.infra.clients.kafka_producer import TopicProducer
from claimwatch.infra.clients.postgres import Connection, Database
from claimwatch.pipeline.enrichment.topics import StreamTagger
from claimwatch.pipeline.scoring import history
from claimwatch.pipeline.scoring.feature_cache import CachedFeatures, EncodingPlan, create_feature_cache
from claimwatch.pipeline.scoring.model_loader import BundleCache
from claimwatch.pipeline.scoring.verdicts import ScoringJob, compute_verdicts
from claimwatch.schemas.messages import LARGE_THREAD_POSTS, UNKNOWN_VERSION, ClaimKey, Snapshot, Verdict
from claimwatch.schemas.settings import Settings
from claimwatch.schemas.timestamps import SECOND

type _SnapshotsByClaim = dict[str, list[Snapshot]]

POSTS_PER_BATCH = 30_000
_encode_json = msgspec.json.Encoder().encode


def merge_snapshots(snapshots: Iterable[Snapshot]) -> Snapshot:
    """Merge the `snapshots` of one claim. The result has a `tree` only if all do and their versions are contiguous."""
    merged, *later_snapshots = sorted(snapshots, key=lambda snapshot: snapshot.version)
    for later in later_snapshots:
        tree = None
        if merged.tree and later.tree and later.base <= merged.version:
            changed_since = min(merged.tree.changed_since, later.tree.changed_since)
            tree = msgspec.structs.replace(later.tree, changed_since=changed_since)
        base = min(merged.base, later.base) if tree else UNKNOWN_VERSION
        merged = msgspec.structs.replace(later, base=base, tree=tree, arrived_at=merged.arrived_at)
    return merged


class Scorer:
    """Scores snapshots. Not thread-safe: each worker thread has its own instance.

    Snapshots may be duplicated, reordered or lost, so the scored version in Postgres determines what is computed.
    """

    def __init__(
        self,
        settings: Settings,
        cluster: Cluster,
        bundle_cache: BundleCache,
        default_model: str,
        scores_large_threads: bool,
    ) -> None:
        """`default_model` is the name of the stored bundle that is assigned to a source with no active model."""
        self._database = Database(settings)
        self._producer = TopicProducer(settings, cluster, "verdicts")
        self._bundle_cache = bundle_cache
        self._default_model = default_model
        self._tagger = StreamTagger(self._database)
        self._scores_large_threads = scores_large_threads
        self.feature_cache = create_feature_cache()

    def process_snapshots(self, snapshots: Iterable[Snapshot]) -> None:
        """Score `snapshots`, and return when Postgres and the verdicts topic have the rows. Safe to retry."""
        snapshots_by_source: dict[str, _SnapshotsByClaim] = defaultdict(lambda: defaultdict(list))
        for snapshot in snapshots:
            snapshots_by_source[snapshot.source][snapshot.claim_id].append(snapshot)
        for source, snapshots_by_claim in snapshots_by_source.items():
            for batch in _iter_batches(snapshots_by_claim):
                self._score_batch(source, batch)

    def _score_batch(self, source: str, snapshots_by_claim: _SnapshotsByClaim) -> None:
        # 1. Read the jobs, and the texts of the posts that are not in the feature cache.
        with self._database.transaction() as connection:
            source_config = self._ensure_source_model(connection, source)
        if source_config is None:
            return
        model_name, window = source_config
        model = self._bundle_cache.get_model(model_name)
        with self._database.transaction(repeatable_read=True) as connection:
            jobs, unpublished = self._plan_jobs(connection, source, model_name, window, snapshots_by_claim)
            plans = [EncodingPlan(job, self._get_cached_features(job.key, model_name)) for job in jobs]
            missing_ids = [
                job.tree.ids[index] for job, plan in zip(jobs, plans, strict=True) for index in plan.missing_indices
            ]
            texts_by_id = PostgresPostStore(connection, source).get_texts(missing_ids)

        # 2. Compute, outside any transaction.
        features, written = [], []
        if jobs:
            texts = [texts_by_id.get(post_id) or "" for post_id in missing_ids]
            is_claim = [index == 0 for plan in plans for index in plan.missing_indices]
            new_features = model.encode_posts(texts, is_claim)
            end = 0
            for plan in plans:
                start, end = end, end + len(plan.missing_indices)
                features.append(plan.merge_features(new_features[start:end]))
            verdicts = compute_verdicts(model, jobs, features)
            # A new, edited or deleted claim is always a feature cache miss, so only those claims need tagging.
            tagged_claims = self._tagger.tag_claims(dict(compress(zip(missing_ids, texts, strict=True), is_claim)))
            # 3. Write.
            with self._database.transaction() as connection:
                written = history.write_verdicts(connection, source, model_name, jobs, verdicts)
                self._tagger.write_tags(connection, source, tagged_claims)

        # 4. Produce. The caller then commits the offsets.
        for verdict in (*unpublished, *written):
            self._producer.send_record(_encode_json(verdict), key=f"{source}/{verdict.claim_id}")
        self._producer.flush()

        now = time.time()
        for job, thread_features in zip(jobs, features, strict=True):
            self.feature_cache[job.key] = CachedFeatures(
                model_name, job.version, job.tree.ids, job.tree.post_versions, thread_features
            )
            if arrived_at := snapshots_by_claim[job.claim_id][0].arrived_at:
                metrics.VERDICT_DELAY_SECONDS.observe(now - arrived_at / SECOND)
        metrics.ENCODED_POSTS.inc(len(missing_ids))
        metrics.VERDICTS.inc(len(written))
        metrics.BATCH_POSTS.observe(sum(map(len, features)))

    def _ensure_source_model(self, connection: Connection, source: str) -> tuple[str, int] | None:
        """Assign the default model if `source` has none. Return its model and window length, or None if deleted."""
        query = "update sources set model = %s where source = %s and model is null"
        connection.execute(query, (self._default_model, source))
        row = connection.execute("select model, window_seconds from sources where source = %s", (source,)).fetchone()
        return (row[0] or self._default_model, row[1] * SECOND) if row else None

    def _get_cached_features(self, key: ClaimKey, model_name: str) -> CachedFeatures | None:
        cached = self.feature_cache.get(key)
        return cached if cached and cached.model == model_name else None

    def _plan_jobs(
        self, connection: Connection, source: str, model_name: str, window: int, snapshots_by_claim: _SnapshotsByClaim
    ) -> tuple[list[ScoringJob], list[Verdict]]:
        """Return the jobs, and the stored verdicts to publish again.

        A redelivered snapshot that is already scored means that a worker may have failed between writing and producing.
        """
        jobs = []
        reload_bases: dict[str, int] = {}  # Claim id -> scored version, for the trees to read from Postgres.
        republish_versions: dict[str, int] = {}  # Claim id -> the oldest redelivered version.
        statuses = history.get_claim_statuses(connection, source, model_name, snapshots_by_claim)
        for claim_id, (n_posts, deleted, scored_version) in statuses.items():
            snapshots = snapshots_by_claim[claim_id]
            if (oldest_version := min(snapshot.version for snapshot in snapshots)) <= scored_version:
                cached = self._get_cached_features((source, claim_id), model_name)
                if cached is None or cached.version < scored_version:
                    republish_versions[claim_id] = oldest_version
                    self.feature_cache.pop((source, claim_id), None)
            if unscored_snapshots := [snapshot for snapshot in snapshots if snapshot.version > scored_version]:
                snapshot = merge_snapshots(unscored_snapshots)
                if snapshot.tree and snapshot.base <= scored_version and not (deleted and scored_version):
                    jobs.append(ScoringJob(source, snapshot.version, snapshot.tree))
                elif self._scores_large_threads or n_posts <= LARGE_THREAD_POSTS:
                    reload_bases[claim_id] = scored_version
                # Otherwise the thread has become large, and a later snapshot will reach the large-thread scorer.
        for claim_id, nodes in PostgresPostStore(connection, source).get_nodes(reload_bases).items():
            version = max(node.last_modified_version for node in nodes.values())
            tree = Tree(claim_id, nodes.values()).compute_windows(window, reload_bases[claim_id])
            jobs.append(ScoringJob(source, version, tree))
        if not republish_versions:
            return jobs, []
        return jobs, history.read_verdicts_since(connection, source, model_name, republish_versions)


def _iter_batches(snapshots_by_claim: _SnapshotsByClaim) -> Iterator[_SnapshotsByClaim]:
    """Split the claims into batches. A batch ends with the claim that brings it to `POSTS_PER_BATCH` posts."""
    batch: _SnapshotsByClaim = {}
    post_count = 0
    for claim_id, snapshots in snapshots_by_claim.items():
        batch[claim_id] = snapshots
        post_count += snapshots[-1].n_posts
        if post_count >= POSTS_PER_BATCH:
            yield batch
            batch, post_count = {}, 0
    if batch:
        yield batch
