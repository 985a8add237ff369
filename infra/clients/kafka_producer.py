"""Produces records to our topics through librdkafka."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from zlib import crc32

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from claimwatch.infra.clients.kafka_admin import Cluster
from claimwatch.infra.clients.kafka_config import build_client_config
from claimwatch.schemas.errors import ClaimwatchError, ServerUnavailableError
from claimwatch.schemas.items import MAX_ITEM_BYTES
from claimwatch.schemas.kafka_topics import Topic, get_topic_name
from claimwatch.schemas.messages import Change, Snapshot
from claimwatch.schemas.serialization import encode_record, pack_records
from claimwatch.schemas.settings import Settings

_DELIVERY_TIMEOUT_SECONDS = 60


def compute_partition(key: str, partition_count: int) -> int:
    return crc32(key.encode()) % partition_count


class TopicProducer:
    """Produces to one topic. The `send` methods only enqueue, and block while the queue is full; `flush` delivers."""

    def __init__(self, settings: Settings, cluster: Cluster, topic: Topic) -> None:
        self._topic = get_topic_name(settings, topic)
        self.partition_count = cluster.partition_counts[self._topic]
        self._delivery_errors: list[KafkaError] = []
        self._producer = Producer(
            build_client_config(settings)
            | {
                "enable.idempotence": True,
                "linger.ms": 50,  # `flush` skips this wait. A broker's cost is mostly per request, not per byte.
                "partitioner": "murmur2_random",
                "message.timeout.ms": _DELIVERY_TIMEOUT_SECONDS * 1000,
                "queue.buffering.max.kbytes": 32 * 1024,
                "delivery.report.only.error": True,
                "on_delivery": self._record_delivery_error,
            }
        )
        with suppress(KafkaException):  # Without a request, a new producer connects half a second later.
            self._producer.list_topics(self._topic, timeout=1)

    def send_record(self, value: bytes, partition: int = -1, key: str | None = None) -> None:
        """With `partition` -1, the hash of `key` selects the partition."""
        while True:
            try:
                return self._producer.produce(self._topic, value, key, partition)
            except BufferError:
                self._producer.poll(0.05)
                self._raise_delivery_error()

    def send_by_claim(self, messages: Iterable[Change | Snapshot]) -> None:
        """Partition `messages` by claim id, and pack them. One over `MAX_ITEM_BYTES` is sent as a notification."""
        encoded_by_partition = defaultdict(list)
        for message in messages:
            if len(encoded := encode_record(message)) > MAX_ITEM_BYTES:
                encoded = encode_record(message.to_notification())
            encoded_by_partition[compute_partition(message.claim_id, self.partition_count)].append(encoded)
        for partition, encoded_messages in encoded_by_partition.items():
            for value in pack_records(encoded_messages):
                self.send_record(value, partition)

    def flush(self) -> None:
        """Block until Kafka has acknowledged every record. Raises `ServerUnavailableError` if a retry may succeed."""
        while self._producer.flush(0.2):
            pass
        self._raise_delivery_error()

    def _record_delivery_error(self, error: KafkaError, _: Message) -> None:
        self._delivery_errors.append(error)

    def _raise_delivery_error(self) -> None:
        if self._delivery_errors:
            error, self._delivery_errors = self._delivery_errors[0], []
            is_transient = error.retriable() or error.code() == KafkaError._MSG_TIMED_OUT
            error_type = ServerUnavailableError if is_transient else ClaimwatchError
            raise error_type(f"Kafka did not accept records for {self._topic}: {error.str()}")
