"""The `claimwatch` command with kafka-python in place of librdkafka on the data path. See `kafka_clients`.

The replacements have the same batching, idempotence and acknowledgements, and use the native `crc32c`. They omit
error and rebalance handling, which favours them.
"""

from collections.abc import Callable, Sequence

from kafka import KafkaConsumer, KafkaProducer

from claimwatch.infra.clients import kafka_consumer, kafka_producer
from claimwatch.infra.clients.kafka_admin import Cluster
from claimwatch.infra.clients.kafka_config import build_admin_config
from claimwatch.infra.clients.kafka_consumer import Offsets, Record, create_record
from claimwatch.pipeline.cli.main import main
from claimwatch.schemas.kafka_topics import Topic, get_topic_name
from claimwatch.schemas.settings import Settings


class KafkaPythonProducer(kafka_producer.TopicProducer):
    def __init__(self, settings: Settings, cluster: Cluster, topic: Topic) -> None:
        self._topic = get_topic_name(settings, topic)
        self.partition_count = cluster.partition_counts[self._topic]
        self._client = KafkaProducer(**build_admin_config(settings), linger_ms=50, batch_size=1_000_000)
        self._client.partitions_for(self._topic)

    def send_record(self, value: bytes, partition: int = -1, key: str | None = None) -> None:
        self._client.send(self._topic, value, key and key.encode(), partition=None if partition < 0 else partition)

    def flush(self) -> None:
        self._client.flush()


class KafkaPythonConsumer(kafka_consumer.BatchConsumer):
    def __init__(
        self, settings: Settings, group: str, topics: Sequence[str], on_revoke: Callable[[], None] = lambda: None
    ) -> None:
        config = build_admin_config(settings) | {"request_timeout_ms": 60_000, "fetch_max_wait_ms": 100}
        self._client = KafkaConsumer(*topics, group_id=group, auto_offset_reset="earliest", check_crcs=False, **config)

    def poll_batch(self, max_count: int, linger_seconds: float) -> list[Record]:
        records = self._poll_records(100, max_count)
        if 0 < len(records) < max_count:
            records += self._poll_records(int(linger_seconds * 1000), max_count - len(records))
        return records

    def _poll_records(self, timeout_milliseconds: int, max_count: int) -> list[Record]:
        return [
            create_record(message.topic, message.partition, message.offset, message.timestamp, message.value)
            for messages in self._client.poll(timeout_milliseconds, max_count).values()
            for message in messages
        ]

    def store_offsets(self, pending_offsets: Offsets | None = None) -> None:
        """The client commits automatically."""

    def close(self) -> None:
        self._client.close()


if __name__ == "__main__":
    # The commands import their stages lazily, so they receive the replacements.
    vars(kafka_producer)["TopicProducer"] = KafkaPythonProducer
    vars(kafka_consumer)["BatchConsumer"] = KafkaPythonConsumer
    main(prog_name="claimwatch")
