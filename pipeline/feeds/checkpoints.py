"""The state that a feed resumes from. A checkpoint is saved only after Kafka has acknowledged the items it covers."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from claimwatch.infra.clients.postgres import TEXT_ARRAY_SQL, Database, to_json
from claimwatch.pipeline.feeds.keywords import list_keywords
from claimwatch.schemas.errors import ClaimwatchError
from claimwatch.schemas.settings import Settings
from claimwatch.schemas.timestamps import to_datetime, to_microseconds


class StreamPosition(NamedTuple):
    """The last event that was read from a stream."""

    endpoint: str
    reached_at: int
    """In Unix microseconds."""
    sequence: int | None = None
    """The event's sequence number, which is valid only at `endpoint`."""


class Gap(NamedTuple):
    """An interval that a stream missed.

    It is open while `ended_at` is None. If `ended_at <= started_at`, it was backfilled, and saving it deletes it.
    """

    stream: str
    started_at: int
    ended_at: int | None
    cause: str


@dataclass
class Checkpoint:
    """Changes to a feed's saved state. It is falsy if there are none."""

    positions: dict[str, StreamPosition] = field(default_factory=dict)
    """Keyed by stream."""
    gaps: dict[tuple[str, int], Gap] = field(default_factory=dict)
    """Keyed by stream and start time."""
    followed_claims: dict[tuple[str, str], bool] = field(default_factory=dict)
    """Keyed by stream and claim id. The value is False while the thread's earlier replies remain to be fetched."""

    def __bool__(self) -> bool:
        return bool(self.positions or self.gaps or self.followed_claims)

    def add_gap(self, gap: Gap) -> None:
        self.gaps[gap.stream, gap.started_at] = gap

    def update(self, newer: Checkpoint) -> None:
        self.positions |= newer.positions
        self.gaps |= newer.gaps
        self.followed_claims |= newer.followed_claims


class KnownIds(NamedTuple):
    """The subsets of some post ids that Postgres knows."""

    followed_claims: set[str]
    in_followed_threads: set[str]
    stored: set[str]


_ACQUIRE_STREAM_SQL = """
    insert into feed_cursors (source, stream, run_id) values (%s, %s, %s)
    on conflict (source, stream) do update set run_id = excluded.run_id returning endpoint, reached_at, sequence
"""
_UPDATE_CURSOR_SQL = """
    update feed_cursors set endpoint = %s, reached_at = %s, sequence = %s, saved_at = now()
    where source = %s and stream = %s and run_id = %s
"""
_UPSERT_GAP_SQL = """
    insert into feed_gaps values (%s, %s, %s, %s, %s)
    on conflict (source, stream, started_at) do update set ended_at = excluded.ended_at
"""
_DELETE_GAP_SQL = "delete from feed_gaps where (source, stream, started_at) = (%s, %s, %s)"
_UPSERT_FOLLOWS_SQL = """
    insert into feed_follows select %s, r->>0, r->>1, (r->>2)::boolean from json_array_elements(%s::json) r
    on conflict (claim_id, source, stream) do update set whole = excluded.whole
"""
_KNOWN_IDS_SQL = f"""
    select requested.id, as_claim.claim_id is not null, by_claim.claim_id is not null, p.id is not null
    from unnest({TEXT_ARRAY_SQL}) requested (id) cross join (select %s::text as source, %s::text as stream) feed
    left join feed_follows as_claim
        on (as_claim.claim_id, as_claim.source, as_claim.stream) = (requested.id, feed.source, feed.stream)
    left join posts p on (p.id, p.source) = (requested.id, feed.source)
    left join feed_follows by_claim
        on (by_claim.claim_id, by_claim.source, by_claim.stream) = (p.claim_id, p.source, feed.stream)
    where as_claim.claim_id is not null or p.id is not null
"""


class CheckpointStore:
    """The saved feed state of one source in Postgres. Its methods block and are not thread-safe."""

    def __init__(self, settings: Settings, source: str, run_id: str) -> None:
        self._database = Database(settings)
        self._source = source
        self._run_id = run_id

    def close(self) -> None:
        self._database.close()

    def acquire_streams(self, streams: Iterable[str]) -> dict[str, StreamPosition]:
        """Make this run the only writer of the cursors of `streams`, and return the saved positions by stream."""
        positions = {}
        with self._database.transaction() as connection:
            for stream in sorted(streams):
                ((endpoint, reached_at, sequence),) = connection.execute(
                    _ACQUIRE_STREAM_SQL, (self._source, stream, self._run_id)
                )
                if reached_at:
                    positions[stream] = StreamPosition(endpoint, to_microseconds(reached_at), sequence)
        return positions

    def save_checkpoint(self, checkpoint: Checkpoint) -> None:
        """Apply `checkpoint` in one transaction. Raises `ClaimwatchError` if another run has acquired a stream."""
        source = self._source
        with self._database.transaction() as connection:
            for stream, (endpoint, reached_at, sequence) in sorted(checkpoint.positions.items()):
                values = endpoint, to_datetime(reached_at), sequence, source, stream, self._run_id
                if not connection.execute(_UPDATE_CURSOR_SQL, values).rowcount:
                    raise ClaimwatchError(
                        f"A newer feed has taken over the stream {stream!r} of the source {source!r}, or the source was"
                        " removed, so this feed stops. To run two feeds, give each a different --source."
                    )
            for stream, started_at, ended_at, cause in checkpoint.gaps.values():
                key = source, stream, to_datetime(started_at)
                if ended_at is not None and ended_at <= started_at:
                    connection.execute(_DELETE_GAP_SQL, key)
                else:
                    connection.execute(_UPSERT_GAP_SQL, (*key, ended_at and to_datetime(ended_at), cause))
            if checkpoint.followed_claims:
                rows = [(*key, is_complete) for key, is_complete in checkpoint.followed_claims.items()]
                connection.execute(_UPSERT_FOLLOWS_SQL, (source, to_json(rows)))

    def find_known_ids(self, stream: str, post_ids: Collection[str]) -> KnownIds:
        with self._database.transaction() as connection:
            rows = connection.execute(_KNOWN_IDS_SQL, (to_json(list(post_ids)), self._source, stream)).fetchall()
        return KnownIds(*({row[0] for row in rows if row[column]} for column in (1, 2, 3)))

    def list_unfetched_claims(self, stream: str) -> list[str]:
        """Return the ids of the followed claims whose earlier replies a previous run did not finish fetching."""
        query = "select claim_id from feed_follows where source = %s and stream = %s and not whole"
        with self._database.transaction() as connection:
            return [claim_id for (claim_id,) in connection.execute(query, (self._source, stream))]

    def list_keywords(self) -> list[str]:
        with self._database.transaction() as connection:
            return [keyword for keyword, _ in list_keywords(connection, self._source)]
