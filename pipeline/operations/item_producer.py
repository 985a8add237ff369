"""Produces items to the posts topic."""

from collections import Counter, defaultdict
from collections.abc import Iterable

import msgspec

from claimwatch.infra.clients.kafka_admin import Cluster
from claimwatch.infra.clients.kafka_producer import TopicProducer, compute_partition
from claimwatch.schemas.items import Item
from claimwatch.schemas.messages import ItemBatch
from claimwatch.schemas.serialization import MAX_PACKED_BYTES, encode_record, pack_records
from claimwatch.schemas.settings import Settings

_MAX_BATCH_ITEM_BYTES = MAX_PACKED_BYTES - 1024
"""Leaves space for the other fields of an `ItemBatch`."""
_MAX_BUFFERED_BYTES = 4 * MAX_PACKED_BYTES


class ItemProducer:
    """Numbers the items of one run in sequences, so that each is counted once even if Kafka redelivers it.

    All items of a source use one partition, so a reply never overtakes its parent. This costs no parallelism, because
    the resolve stage processes one batch per source at a time.
    """

    def __init__(self, settings: Settings, run_id: str, *, live: bool, cluster: Cluster | None = None) -> None:
        """The threads of a `live` run are subject to retention. Without `cluster`, missing topics are created."""
        if cluster is None:
            with Cluster(settings) as cluster:
                cluster.create_topics()
        self._producer = TopicProducer(settings, cluster, "posts")
        self._run_id = run_id
        self._is_live = live
        self.positions: Counter[int] = Counter()
        """The number of items so far, by sequence id."""
        self.resume_positions: dict[int, int] = {}
        """The number of leading items to skip because an interrupted attempt stored them, by sequence id."""
        self._batches_by_partition: dict[int, list[bytes]] = defaultdict(list)
        self._buffered_bytes = 0

    def send_items(self, source: str, items: Iterable[Item]) -> None:
        """Enqueue `items` in as few records as possible. Blocks while the producer's queue is full."""
        self.buffer_items(source, map(encode_record, items))
        self.enqueue_buffered()

    def buffer_items(self, source: str, encoded_items: Iterable[bytes], is_revision: bool = False) -> None:
        """Buffer items until `enqueue_buffered` or a full buffer, so that alternating sources share records.

        Items with `is_revision` have their own sequence, so a resumed run can interleave them differently.
        """
        partition_count = self._producer.partition_count
        sequence_id = compute_partition(source, partition_count) + (partition_count if is_revision else 0)
        batch_items: list[msgspec.Raw] = []
        batch_bytes = 0
        for item in encoded_items:
            if batch_items and batch_bytes + len(item) > _MAX_BATCH_ITEM_BYTES:
                self._buffer_batch(source, sequence_id, batch_items)
                batch_items, batch_bytes = [], 0
            batch_items.append(msgspec.Raw(item))
            batch_bytes += len(item)
        if batch_items:
            self._buffer_batch(source, sequence_id, batch_items)

    def _buffer_batch(self, source: str, sequence_id: int, items: list[msgspec.Raw]) -> None:
        end = self.positions[sequence_id] = self.positions[sequence_id] + len(items)
        start = max(end - len(items), self.resume_positions.get(sequence_id, 0))
        if start >= end:
            return
        unsent_items = items[start - end :]
        batch = ItemBatch(self._run_id, sequence_id, start, end, source, unsent_items, self._is_live)  # type: ignore[arg-type]
        encoded_batch = encode_record(batch)
        self._batches_by_partition[sequence_id % self._producer.partition_count].append(encoded_batch)
        self._buffered_bytes += len(encoded_batch)
        if self._buffered_bytes >= _MAX_BUFFERED_BYTES:
            self.enqueue_buffered()

    def enqueue_buffered(self) -> None:
        """Pass the buffered items to the Kafka producer. They are durable only after `flush`."""
        batches_by_partition = self._batches_by_partition
        self._batches_by_partition, self._buffered_bytes = defaultdict(list), 0
        for partition, batches in batches_by_partition.items():
            for value in pack_records(batches):
                self._producer.send_record(value, partition)

    def flush(self) -> None:
        """Block until Kafka has acknowledged every item. Raises `ServerUnavailableError` after the delivery timeout."""
        self.enqueue_buffered()
        self._producer.flush()
