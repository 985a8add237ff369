"""The queue of large threads, which are scored in the background so that they do not delay small ones."""

import threading
from dataclasses import dataclass

from claimwatch.infra.clients.kafka_consumer import Offsets, Record
from claimwatch.schemas.messages import ClaimKey, Snapshot

COOLDOWN_FACTOR = 10
"""After a claim is scored, its next job is deferred for this multiple of the scoring time."""


@dataclass
class PendingJob:
    """The queued work for one claim."""

    record: Record
    """The first record that contained one of its snapshots, without its value."""
    snapshots: list[Snapshot]
    """The oldest and the newest queued snapshot."""

    @property
    def key(self) -> ClaimKey:
        return self.snapshots[0].source, self.snapshots[0].claim_id


class LargeThreadQueue:
    """A thread-safe FIFO queue with one entry per claim. The caller supplies all times, in monotonic seconds."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._pending_jobs: dict[ClaimKey, PendingJob] = {}
        self._running_job: PendingJob | None = None
        self._cooldown_deadlines: dict[ClaimKey, float] = {}

    def add_snapshot(self, snapshot: Snapshot, record: Record) -> None:
        with self._lock:
            key = snapshot.source, snapshot.claim_id
            job = self._pending_jobs.setdefault(key, PendingJob(record._replace(value=b""), []))
            snapshots = sorted([*job.snapshots, snapshot], key=lambda queued: queued.version)
            job.snapshots = [snapshots[0], snapshots[-1]]

    def start_next_job(self, now: float, idle: bool) -> PendingJob | None:
        """Dequeue the oldest job whose cooldown has expired. If the scorer is `idle`, cooldowns are ignored."""
        with self._lock:
            deadlines = {key: deadline for key, deadline in self._cooldown_deadlines.items() if deadline > now}
            self._cooldown_deadlines = deadlines
            key = next((key for key in self._pending_jobs if idle or key not in deadlines), None)
            self._running_job = None if key is None else self._pending_jobs.pop(key)
            return self._running_job

    def finish_job(self, job: PendingJob, started_at: float, now: float) -> None:
        """Release the offset of `job`, and start its claim's cooldown."""
        with self._lock:
            self._running_job = None
            self._cooldown_deadlines[job.key] = now + COOLDOWN_FACTOR * (now - started_at)

    def get_pending_offsets(self) -> Offsets:
        """Return each partition's lowest offset with a pending or running job. Commits must not pass it."""
        offsets: dict[tuple[str, int], int] = {}
        with self._lock:
            for record in (job.record for job in (*self._pending_jobs.values(), self._running_job) if job):
                partition = record.topic, record.partition
                offsets[partition] = min(record.offset, offsets.get(partition, record.offset))
        return offsets

    def clear(self) -> None:
        """Discard the pending jobs after a rebalance. Kafka redelivers their snapshots to the next owner."""
        with self._lock:
            self._pending_jobs.clear()
