"""Consumes records outside Faust, through librdkafka, for the stages that take thousands at a time."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from claimwatch.infra.clients.kafka_config import build_client_config
from claimwatch.schemas.errors import ClaimwatchError, ServerUnavailableError
from claimwatch.schemas.settings import Settings
from claimwatch.schemas.timestamps import get_current_microseconds, validate_timestamp

type Offsets = Mapping[tuple[str, int], int]
"""An offset for each topic and partition."""

_AUTHORIZATION_ERRORS = (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.GROUP_AUTHORIZATION_FAILED)
_MAX_BATCH_BYTES = 16 * 2**20
_MAX_RECORDS_PER_CALL = 200
_IDLE_TIMEOUT_SECONDS = 0.1
_READ_TIMEOUT_SECONDS = 20
_MAX_SKIPPED_RECORDS = 20_000
"""Reading and discarding up to this many records is faster than a seek."""

logger = logging.getLogger("claimwatch")


class Record(NamedTuple):
    """A Kafka record. `timestamp` is in Unix microseconds."""

    topic: str
    partition: int
    offset: int
    timestamp: int
    value: bytes

    @property
    def location(self) -> str:
        """Stored in `dead_letters.place`, from which `retry` parses it."""
        return f"topic {self.topic}, partition {self.partition}, offset {self.offset}"


def create_record(topic: str, partition: int, offset: int, milliseconds: int, value: bytes | None) -> Record:
    """Return a record whose timestamp is the current time if Kafka's `milliseconds` is missing or impossible."""
    timestamp = validate_timestamp(milliseconds * 1000) or get_current_microseconds()
    return Record(topic, partition, offset, timestamp, value or b"")


def _convert_message(message: Message) -> Record:
    return create_record(
        message.topic() or "", message.partition() or 0, message.offset() or 0, message.timestamp()[1], message.value()
    )


class BatchConsumer:
    """A member of a consumer group. It commits only the offsets that `store_offsets` has stored."""

    def __init__(
        self, settings: Settings, group: str, topics: Sequence[str], on_revoke: Callable[[], None] = lambda: None
    ) -> None:
        """`on_revoke` is called from within `poll_batch` when a rebalance revokes the partitions."""
        self._group = group
        self._next_offsets: dict[tuple[str, int], int] = {}
        self._current_batch: list[Record] = []
        self._consumer = Consumer(
            build_client_config(settings)
            | {
                "group.id": group,
                "auto.offset.reset": "earliest",
                "enable.auto.offset.store": False,
                "auto.commit.interval.ms": 500,
                "session.timeout.ms": settings.session_seconds * 1000,
                "heartbeat.interval.ms": settings.session_seconds * 100,
                "queued.max.messages.kbytes": 16 * 1024,
                "fetch.queue.backoff.ms": 10,
                "fetch.wait.max.ms": 100,
            }
        )

        def handle_revocation(_: Consumer, __: list[TopicPartition]) -> None:
            self._next_offsets.clear()
            self._current_batch.clear()  # The next owner of the partitions receives these records again.
            on_revoke()

        self._consumer.subscribe(list(topics), on_revoke=handle_revocation)

    def poll_batch(self, max_count: int, linger_seconds: float) -> list[Record]:
        """Return up to `max_count` records that arrive within `linger_seconds` of the first; none after 0.1 s idle."""
        records = self._current_batch = []
        byte_count, is_first_call = 0, True
        deadline = time.monotonic() + _IDLE_TIMEOUT_SECONDS
        while len(records) < max_count and byte_count < _MAX_BATCH_BYTES:
            requested_count = 1 if is_first_call else min(max_count - len(records), _MAX_RECORDS_PER_CALL)
            messages = self._consumer.consume(requested_count, max(0.0, deadline - time.monotonic()))
            if is_first_call:
                is_first_call, deadline = False, time.monotonic() + linger_seconds
            for message in messages:
                if error := message.error():
                    if error.code() in _AUTHORIZATION_ERRORS or error.fatal():
                        raise ClaimwatchError(f"Kafka refuses the group {self._group}: {error.str()}")
                    logger.warning("Kafka: %s", error.str())
                    continue
                records.append(record := _convert_message(message))
                byte_count += len(record.value)
            if len(messages) < requested_count:
                break
        self._next_offsets.update(((record.topic, record.partition), record.offset + 1) for record in records)
        self._current_batch = []
        return records

    def store_offsets(self, pending_offsets: Offsets | None = None) -> None:
        """Mark every polled record as processed, except those at or after `pending_offsets`.

        Does not block: librdkafka commits stored offsets twice a second. A revoked partition is skipped.
        """
        for partition, next_offset in self._next_offsets.items():
            offset = min(next_offset, (pending_offsets or {}).get(partition, next_offset))
            with contextlib.suppress(KafkaException):
                self._consumer.store_offsets(offsets=[TopicPartition(*partition, offset)])

    def close(self) -> None:
        """Commit the stored offsets and leave the group."""
        self._consumer.close()


class OffsetReader:
    """Reads records by offset. It uses the ACLs of `group`, but does not join it or commit."""

    def __init__(self, settings: Settings, group: str) -> None:
        config = {"group.id": group, "enable.auto.commit": False, "fetch.wait.max.ms": 50}
        config |= {"enable.partition.eof": True, "auto.offset.reset": "earliest"}
        self._consumer = Consumer(build_client_config(settings) | config)

    def read_records(self, topic: str, partition: int, offsets: Sequence[int]) -> Iterator[Record]:
        """Yield the records at the ascending `offsets`, omitting those that Kafka has removed."""
        record = None
        for offset in offsets:
            if record is None or offset - record.offset > _MAX_SKIPPED_RECORDS:
                self._consumer.assign([TopicPartition(topic, partition, offset)])
            while record is None or record.offset < offset:
                if (record := self._poll_record(topic)) is None:
                    return
            if record.offset == offset:
                yield record

    def _poll_record(self, topic: str) -> Record | None:
        """Return the next record, or None at the end of the partition."""
        if (message := self._consumer.poll(_READ_TIMEOUT_SECONDS)) is None:
            raise ServerUnavailableError(
                f"Kafka sent no record from the topic {topic} in {_READ_TIMEOUT_SECONDS} s. Run this command again."
            )
        if error := message.error():
            if error.code() == KafkaError._PARTITION_EOF:
                return None
            raise ClaimwatchError(f"Cannot read the topic {topic}: {error.str()}")
        return _convert_message(message)

    def close(self) -> None:
        self._consumer.close()
