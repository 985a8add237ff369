"""The second stage: applies changes to each claim's tree, and publishes a `Snapshot` with its windows."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec
from cachetools import LRUCache

from claimwatch.agents.storage.postgres_posts import PostgresPostStore
from claimwatch.agents.storage.sources import get_window_lengths
from claimwatch.agents.threads.tree import Tree
from claimwatch.infra.clients.kafka_admin import Cluster
from claimwatch.infra.clients.kafka_consumer import Record
from claimwatch.infra.clients.kafka_producer import TopicProducer
from claimwatch.infra.clients.postgres import Database
from claimwatch.schemas.messages import LARGE_THREAD_POSTS, UNKNOWN_VERSION, Change, ClaimKey, Node, Snapshot
from claimwatch.schemas.serialization import unpack_records
from claimwatch.schemas.settings import Settings

MAX_CACHED_NODES = 400_000
_CHANGE_DECODER = msgspec.msgpack.Decoder(list[Change])

logger = logging.getLogger("claimwatch")


class _CachedTree(NamedTuple):
    version: int
    nodes: dict[str, Node]
    """By post id."""


def unpack_valid_records[T](records: Iterable[Record], decoder: msgspec.msgpack.Decoder[list[T]]) -> list[T]:
    """Decode `records` from an internal topic. Undecodable ones were not written by a stage: log and skip them."""
    messages = []
    for record in records:
        try:
            messages += unpack_records(record.value, decoder)
        except msgspec.DecodeError as error:
            logger.warning("Skipped the record at %s: %s", record.location, error)
    return messages


class AssembleStage:
    """Caches the trees of recently active claims. Reads a tree from Postgres on a cache miss or a version gap."""

    def __init__(self, settings: Settings, cluster: Cluster) -> None:
        self._database = Database(settings)
        self._producer = TopicProducer(settings, cluster, "snapshots")
        self._tree_cache: LRUCache[ClaimKey, _CachedTree] = LRUCache(MAX_CACHED_NODES, lambda tree: len(tree.nodes) + 2)
        self._window_lengths: dict[str, int] = {}

    def process_records(self, records: Sequence[Record]) -> None:
        """Publish a snapshot of each claim in `records`, and wait for Kafka's acknowledgement. Safe to retry."""
        changes_by_claim = defaultdict(list)
        for change in unpack_valid_records(records, _CHANGE_DECODER):
            changes_by_claim[change.source, change.claim_id].append(change)

        snapshots = []
        updated_trees: dict[ClaimKey, _CachedTree] = {}
        missing_claim_ids = defaultdict(list)
        for key, changes in changes_by_claim.items():
            changes.sort(key=lambda change: change.version)
            cached_tree = self._tree_cache.pop(key, None)
            latest = changes[-1]
            if latest.n_posts > LARGE_THREAD_POSTS or any(change.base == UNKNOWN_VERSION for change in changes):
                snapshots.append(Snapshot(*key, UNKNOWN_VERSION, latest.version, latest.n_posts))
            elif tree := _apply_changes(cached_tree, changes):
                updated_trees[key] = tree
            else:
                missing_claim_ids[latest.source].append(latest.claim_id)

        if missing_claim_ids or any(source not in self._window_lengths for source, _ in updated_trees):
            with self._database.transaction() as connection:
                self._window_lengths = get_window_lengths(connection)
                for source, claim_ids in missing_claim_ids.items():
                    for claim_id, nodes in PostgresPostStore(connection, source).get_nodes(claim_ids).items():
                        version = max(node.last_modified_version for node in nodes.values())
                        updated_trees[source, claim_id] = _CachedTree(version, nodes)

        for key, tree in updated_trees.items():
            source, claim_id = key
            base = changes_by_claim[key][0].base
            snapshot = Snapshot(source, claim_id, base, tree.version, len(tree.nodes))
            if len(tree.nodes) <= LARGE_THREAD_POSTS and source in self._window_lengths:
                snapshot.tree = Tree(claim_id, tree.nodes.values()).compute_windows(self._window_lengths[source], base)
                self._tree_cache[key] = tree
            snapshots.append(snapshot)
        for snapshot in snapshots:
            snapshot.arrived_at = changes_by_claim[snapshot.source, snapshot.claim_id][0].arrived_at
        self._producer.send_by_claim(snapshots)
        self._producer.flush()


def _apply_changes(tree: _CachedTree | None, changes: Iterable[Change]) -> _CachedTree | None:
    """Apply `changes`, sorted by version, to the nodes of `tree` in place. Return None if a version is missing."""
    for change in changes:
        if tree is not None and change.version <= tree.version:
            continue
        if change.base == 0:
            tree = _CachedTree(0, {})
        if tree is None or tree.version != change.base:
            return None
        tree.nodes.update((node.id, node) for node in change.nodes or ())
        tree = _CachedTree(change.version, tree.nodes)
    return tree
