"""The first stage: stores posts, and publishes a `Change` for each claim that they affect."""

import threading
from collections import Counter, defaultdict
from collections.abc import Sequence

import msgspec

from claimwatch.agents.storage.postgres_posts import PostgresPostStore
from claimwatch.agents.storage.sources import add_source
from claimwatch.agents.threads.resolution import WriteSet
from claimwatch.infra.clients import metrics
from claimwatch.infra.clients.kafka_admin import Cluster
from claimwatch.infra.clients.kafka_consumer import Record
from claimwatch.infra.clients.kafka_producer import TopicProducer
from claimwatch.infra.clients.postgres import Connection, Database, fetch_scalar, to_json
from claimwatch.infra.clients.postgres_locks import lock_source
from claimwatch.schemas.items import DeadLetter
from claimwatch.schemas.messages import OUTCOMES, Change, ItemBatch, Outcome
from claimwatch.schemas.serialization import unpack_records
from claimwatch.schemas.settings import Settings
from claimwatch.schemas.timestamps import get_current_microseconds

type _SequenceKey = tuple[str, int]
"""The `run_id` and `sequence_id` of an `ItemBatch`."""

_BATCH_DECODER = msgspec.msgpack.Decoder(list[ItemBatch])
_UPSERT_PROGRESS_SQL = f"""
    insert into progress select * from json_populate_recordset(null::progress, %s::json)
    on conflict (run_id, lane) do update set position = excluded.position,
        {", ".join(f"{outcome} = progress.{outcome} + excluded.{outcome}" for outcome in OUTCOMES)}
"""
_UPSERT_DEAD_LETTERS_SQL = """
    insert into dead_letters
    select distinct on (r->>0, r->>1) %s, r->>0, r->>1, r->>2, %s from json_array_elements(%s::json) r
    on conflict (md5(source || ' ' || place || ' ' || reason)) do update set run_id = excluded.run_id
"""


class ResolveStage:
    """Applies each item exactly once, even if Kafka redelivers it."""

    def __init__(self, settings: Settings, cluster: Cluster, reconcile_event: threading.Event) -> None:
        """The stage sets `reconcile_event` when a change may have been stored but not published."""
        self._reconcile_event = reconcile_event
        self._settings = settings
        self._database = Database(settings)
        self._producer = TopicProducer(settings, cluster, "threads")

    def process_records(self, records: Sequence[Record]) -> None:
        """Decode `records` from the posts topic, and pass them to `apply_batches`."""
        self.apply_batches([batch for record in records for batch in _decode_batches(record)], records[0].timestamp)

    def apply_batches(self, batches: Sequence[ItemBatch], arrived_at: int) -> None:
        """Store `batches`, then publish the changes. Idempotent. After it returns, the caller may commit offsets."""
        # 1. Write posts, counts and positions in one transaction.
        with self._database.transaction() as connection:
            changes, outcome_counts, has_redelivery = self._store_batches(connection, batches)
        for outcome, count in outcome_counts.items():
            metrics.ITEMS.labels(outcome).inc(count)
        # 2. Produce. A redelivered item means that an earlier attempt may have failed between the two steps.
        for change in changes:
            change.arrived_at = arrived_at
        self._producer.send_by_claim(changes)
        self._producer.flush()
        if has_redelivery:
            self._reconcile_event.set()

    def _store_batches(
        self, connection: Connection, batches: Sequence[ItemBatch]
    ) -> tuple[list[Change], Counter[Outcome], bool]:
        """Return the changes, the number of new items per outcome, and whether any item was already stored."""
        # Without the source's lock, concurrent transactions with a parent and its reply would not see each other.
        for source in sorted({batch.source for batch in batches}):
            lock_source(connection, source)
        query = "select run_id, lane, position from progress where run_id = any(%s) order by 1, 2 for update"
        rows = connection.execute(query, (list({batch.run_id for batch in batches}),))
        positions: dict[_SequenceKey, int] = {(run_id, sequence_id): position for run_id, sequence_id, position in rows}

        has_redelivery = False
        batches_by_source = defaultdict(list)
        for batch in batches:
            stored_count = positions.get((batch.run_id, batch.sequence_id), 0) - batch.start
            if stored_count > 0:
                has_redelivery = True
                new_items = batch.items[stored_count:] if batch.start + stored_count < batch.end else []
                batch = msgspec.structs.replace(batch, items=new_items)
            if batch.items:
                positions[batch.run_id, batch.sequence_id] = batch.end
                batches_by_source[batch.source, batch.live].append(batch)

        changes = []
        outcome_counts: dict[_SequenceKey, Counter[Outcome]] = defaultdict(Counter)
        for (source, is_live), source_batches in batches_by_source.items():
            add_source(connection, self._settings, source)
            store = PostgresPostStore(connection, source)
            version = fetch_scalar(connection, "select nextval('versions')")
            items = [item for batch in source_batches for item in batch.items]
            write_set = WriteSet(store, items, version, get_current_microseconds() if is_live else None)
            changes += store.write_changes(write_set)
            dead_letter_rows = []
            end = 0
            for batch in source_batches:
                start, end = end, end + len(batch.items)
                outcome_counts[batch.run_id, batch.sequence_id].update(write_set.outcomes[start:end])
                if write_set.dead_letters:
                    dead_letter_rows += [
                        (dead_letter.location, dead_letter.reason, batch.run_id)
                        for dead_letter in filter(None, map(write_set.dead_letters.get, range(start, end)))
                    ]
            if dead_letter_rows:
                connection.execute(_UPSERT_DEAD_LETTERS_SQL, (source, is_live, to_json(dead_letter_rows)))

        progress_rows = [
            {"run_id": run_id, "lane": sequence_id, "position": positions[run_id, sequence_id]}
            | {outcome: counts[outcome] for outcome in OUTCOMES}
            for (run_id, sequence_id), counts in outcome_counts.items()
        ]
        connection.execute(_UPSERT_PROGRESS_SQL, (to_json(progress_rows),))
        return changes, sum(outcome_counts.values(), Counter()), has_redelivery


def _decode_batches(record: Record) -> list[ItemBatch]:
    """Decode `record`. An undecodable record becomes a dead letter of the source `''`."""
    try:
        return unpack_records(record.value, _BATCH_DECODER)
    except msgspec.DecodeError as error:
        dead_letter = DeadLetter(record.location, f"{error}. For a topic of payloads, use `claimwatch agents --topic`")
        run_id = f"topic {record.topic}"
        return [ItemBatch(run_id, record.partition, record.offset, record.offset + 1, "", [dead_letter])]
