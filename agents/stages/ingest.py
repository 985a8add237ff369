"""Feeds the resolve stage from the user's own topics, whose records hold one platform payload each."""

import importlib
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import msgspec

from claimwatch.agents.parsers.date_parser import DateOrder
from claimwatch.agents.parsers.dispatch import CUSTOM, PayloadParser
from claimwatch.agents.stages.resolve import ResolveStage
from claimwatch.infra.clients.kafka_admin import Cluster
from claimwatch.infra.clients.kafka_consumer import BatchConsumer, Record
from claimwatch.infra.clients.retry import process_batch
from claimwatch.schemas.errors import ClaimwatchError
from claimwatch.schemas.items import DeadLetter, Item, Skipped
from claimwatch.schemas.kafka_topics import TOPICS, get_group_name, get_topic_name
from claimwatch.schemas.messages import ItemBatch
from claimwatch.schemas.settings import Settings

MAX_BATCH_RECORDS = 5000
BATCH_TIMEOUT_SECONDS = 0.05

type UserParser = Callable[[bytes], Mapping[str, Any] | Iterable[Mapping[str, Any]] | None]
"""Converts a record's value to any number of mappings in the custom format."""


def import_parser(name: str) -> UserParser:
    """Import `name`, of the form `module:function`, for the `--parser` option.

    This appends the working directory to `sys.path`, and leaves it there because the parser may import lazily.
    """
    module_name, _, function_name = name.partition(":")
    sys.path.append(str(Path.cwd()))
    try:
        parser: UserParser = getattr(importlib.import_module(module_name.removesuffix(".py")), function_name)
    except Exception as error:
        raise ClaimwatchError(f"--parser {name}: {error}. Give module:function, as in my_schema:parse") from None
    return parser


class RecordParser:
    """Parses the records of a user's topic. If `source` is None, the detected platform determines the source."""

    def __init__(
        self,
        source: str | None,
        columns: Mapping[str, str],
        date_order: DateOrder | None,
        user_parser: UserParser | None,
    ) -> None:
        self._source = source
        self._payload_parser = PayloadParser(columns, date_order)
        self._user_parser = user_parser

    def parse_record(self, record: Record) -> tuple[str, list[Item]]:
        """Return the source of `record` and at least one item. A parser's exception becomes a `DeadLetter`."""
        source, location = CUSTOM.source, record.location
        items: list[Item] = []
        try:
            for payload in self._iter_user_payloads(record.value) if self._user_parser else (record.value,):
                source, payload_items = self._payload_parser.parse_payload(payload, location, record.timestamp)
                items += payload_items
        except Exception as error:  # Its message is omitted because it could contain post text.
            items = [DeadLetter(location, f"the parser raised {type(error).__name__}")]
        return self._source or source, items or [Skipped("not_a_post")]

    def _iter_user_payloads(self, value: bytes) -> Iterator[bytes]:
        result = self._user_parser(value) if self._user_parser and value else None
        for fields in [result] if isinstance(result, Mapping) else result or ():
            yield msgspec.json.encode({"parent_id": None, "text": None, **fields})


def run_ingest(
    settings: Settings,
    topics: Sequence[str],
    parser: RecordParser,
    reconcile_event: threading.Event,
    stop_event: threading.Event,
) -> None:
    """Consume `topics` until `stop_event` is set.

    Each partition's offset is stored in the same transaction as its posts, so a redelivered record is counted once.
    """
    if internal_topics := set(topics) & {get_topic_name(settings, topic) for topic in TOPICS}:
        raise ClaimwatchError(
            f"--topic {internal_topics.pop()} is one of claimwatch's own topics. Give a topic of platform payloads."
        )
    cluster = Cluster(settings).create_topics()
    resolve_stage = ResolveStage(settings, cluster, reconcile_event)
    run_ids_by_topic: dict[str, str] = {}
    next_offsets: dict[tuple[str, int], int] = {}

    def process_records(records: Sequence[Record]) -> None:
        batches = []
        for record in records:
            partition = record.topic, record.partition
            if record.offset < next_offsets.get(partition, sys.maxsize):  # The topic may have been recreated.
                run_ids_by_topic[record.topic] = f"topic {record.topic} {cluster.get_topic_id(record.topic)}"
            next_offsets[partition] = record.offset + 1
            source, items = parser.parse_record(record)
            run_id = run_ids_by_topic[record.topic]
            batches.append(ItemBatch(run_id, record.partition, record.offset, record.offset + 1, source, items, True))
        resolve_stage.apply_batches(batches, records[0].timestamp)

    for topic in topics:
        cluster.get_topic_id(topic)  # Raises if the topic does not exist.
    with cluster, closing(BatchConsumer(settings, get_group_name(settings, "intake"), topics)) as consumer:
        while not stop_event.is_set():
            if records := consumer.poll_batch(MAX_BATCH_RECORDS, BATCH_TIMEOUT_SECONDS):
                process_batch("intake", process_records, records, stop_event)
                consumer.store_offsets()
