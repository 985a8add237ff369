"""Retries the dead letters of users' topics. A dead letter has no payload, so its record is read from Kafka again."""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import closing
from datetime import datetime
from typing import NamedTuple

from claimwatch.agents.parsers import dispatch
from claimwatch.agents.stages.ingest import RecordParser
from claimwatch.infra.clients.kafka_admin import Cluster
from claimwatch.infra.clients.kafka_consumer import OffsetReader, Record
from claimwatch.infra.clients.postgres import Database, allow_full_scans, to_json
from claimwatch.pipeline.operations.item_producer import ItemProducer
from claimwatch.pipeline.storage.runs import start_run
from claimwatch.schemas.items import DeadLetter
from claimwatch.schemas.kafka_topics import TOPICS, get_group_name, get_topic_name

RESENT = "sent again"
STILL_FAILING = "still failing"
EXPIRED = "no longer in Kafka"
NOT_FROM_USER_TOPIC = "not from a topic of yours"

_BATCH_SIZE = 2000
_LOCATION_PATTERN = r"^topic ([A-Za-z0-9._-]+), partition (\d+), offset (\d+)$"
"""Parses `Record.location`, which is stored in `dead_letters.place`."""
_DEFAULT_SOURCES = {value.source for value in vars(dispatch).values() if isinstance(value, dispatch.Format)}

_KEY_SQL = "md5(source || ' ' || place || ' ' || reason)"
_FROM_SQL = "from dead_letters, regexp_match(place, %(pattern)s) parts"
_IS_SELECTED_SQL = "(cardinality(%(topics)s::text[]) = 0 or parts[1] = any(%(topics)s))"
_FAILED_RECORDS_QUERY = f"""
    select parts[1], parts[2]::int, run_id, parts[3]::int8, min(source), place, min(failed_at), array_agg({_KEY_SQL})
    {_FROM_SQL} where starts_with(run_id, 'topic ') and parts[1] <> all(%(managed_topics)s) and {_IS_SELECTED_SQL}
    group by 1, 2, 3, 4, place order by 1, 2, 3, 4
"""
_OTHER_COUNT_QUERY = f"""
    select count(*) {_FROM_SQL} where (parts is null or parts[1] = any(%(managed_topics)s)) and {_IS_SELECTED_SQL}
"""
_DELETE_SQL = f"delete from dead_letters where {_KEY_SQL} = any(%s)"
_INSERT_SQL = """
    insert into dead_letters
    select r->>0, r->>1, r->>2, r->>3, true, (r->>4)::timestamptz from json_array_elements(%s::json) r
    on conflict do nothing
"""


class _FailedRecord(NamedTuple):
    """A Kafka record with one or more dead letters."""

    topic: str
    partition: int
    run_id: str
    """Ends with the topic's id."""
    offset: int
    source: str
    location: str
    failed_at: datetime
    dead_letter_keys: list[str]


class DeadLetterRetry:
    """Parses failed records again and sends their valid items. Dead letters are deleted only after Kafka has those."""

    def __init__(self, cluster: Cluster, parser: RecordParser, has_source_override: bool, dry_run: bool) -> None:
        """Unless `has_source_override`, items keep the source of their dead letter. `dry_run` only counts."""
        self._cluster = cluster
        self._settings = cluster.settings
        self._parser = parser
        self._has_source_override = has_source_override
        self._dry_run = dry_run
        self._producer: ItemProducer | None = None
        self.outcome_counts: Counter[str] = Counter(dict.fromkeys([RESENT, STILL_FAILING, EXPIRED], 0))
        """The number of records, by outcome."""
        self.first_failure: DeadLetter | None = None

    def run(self, topics: Sequence[str]) -> None:
        """Retry the dead letters from `topics`, or from every user topic if it is empty."""
        settings = self._settings
        parameters = {
            "pattern": _LOCATION_PATTERN,
            "topics": list(topics),
            "managed_topics": [get_topic_name(settings, topic) for topic in TOPICS],
        }
        with (
            closing(Database(settings)) as write_database,
            closing(OffsetReader(settings, get_group_name(settings, "intake"))) as reader,
            closing(Database(settings)) as read_database,
            read_database.transaction() as connection,
            connection.cursor("failed_records") as cursor,
        ):
            allow_full_scans(connection)
            connection.execute("set local idle_in_transaction_session_timeout = 0")
            ((self.outcome_counts[NOT_FROM_USER_TOPIC],),) = connection.execute(_OTHER_COUNT_QUERY, parameters)
            cursor.itersize = _BATCH_SIZE
            failed_records = map(_FailedRecord._make, cursor.execute(_FAILED_RECORDS_QUERY, parameters))
            for (topic, partition, run_id), group in itertools.groupby(failed_records, lambda failure: failure[:3]):
                is_readable = self._is_same_topic(topic, run_id)
                for batch in itertools.batched(group, _BATCH_SIZE, strict=False):
                    failures = {failure.offset: failure for failure in batch}
                    record_count = 0
                    if is_readable:
                        records = reader.read_records(topic, partition, list(failures))
                        record_count = self._retry_batch(write_database, failures, records)
                    self.outcome_counts[EXPIRED] += len(failures) - record_count

    def _is_same_topic(self, topic: str, run_id: str) -> bool:
        """Return whether `topic` still has the id in `run_id`. A recreated topic has other records at each offset."""
        return topic in self._cluster.partition_counts and run_id.endswith(f" {self._cluster.get_topic_id(topic)}")

    def _retry_batch(self, database: Database, failures: dict[int, _FailedRecord], records: Iterable[Record]) -> int:
        """Parse and send `records`, replace their dead letters, and return their count. `failures` is by offset."""
        obsolete_keys: list[str] = []
        new_rows: list[tuple[object, ...]] = []
        record_count = 0
        for record in records:
            record_count += 1
            failure = failures[record.offset]
            source, items = self._parser.parse_record(record)
            if not self._has_source_override and (
                failure.source not in _DEFAULT_SOURCES or source == dispatch.CUSTOM.source
            ):
                source = failure.source  # The --source of the agents that stored the dead letter.
            dead_letters = [item for item in items if isinstance(item, DeadLetter)]
            valid_items = [item for item in items if not isinstance(item, DeadLetter)]
            self.outcome_counts[STILL_FAILING if dead_letters else RESENT] += 1
            self.first_failure = self.first_failure or next(iter(dead_letters), None)
            obsolete_keys += failure.dead_letter_keys
            new_rows += [
                (failure.source, failure.location, dead_letter.reason, failure.run_id, failure.failed_at)
                for dead_letter in dead_letters
            ]
            if valid_items and not self._dry_run:
                self._ensure_producer(database).send_items(source, valid_items)
        if self._producer:
            self._producer.flush()
        if not self._dry_run:
            with database.transaction() as connection:
                connection.execute(_DELETE_SQL, (obsolete_keys,))
                connection.execute(_INSERT_SQL, (to_json(new_rows),))
        return record_count

    def _ensure_producer(self, database: Database) -> ItemProducer:
        """Start the run at the first valid item, so that a retry that sends nothing records no run."""
        if self._producer is None:
            with database.transaction() as connection:
                run_id = start_run(connection, "retry", [], {})
            self._producer = ItemProducer(self._settings, run_id, live=True, cluster=self._cluster.create_topics())
        return self._producer
