from claimwatch.infra.clients.kafka_consumer import Record
from claimwatch.pipeline.scoring.large_thread_queue import LargeThreadQueue
from claimwatch.schemas.messages import UNKNOWN_VERSION, Snapshot


def enqueue_snapshot(queue, claim_id, offset):
    """The snapshot's version equals `offset`."""
    queue.add_snapshot(Snapshot("s", claim_id, UNKNOWN_VERSION, offset, 1000), Record("t", 0, offset, 0, b""))


def test_cooldown_is_ten_times_the_scoring_time_and_does_not_block_other_claims():
    queue = LargeThreadQueue()
    enqueue_snapshot(queue, "a", 1)
    queue.finish_job(queue.start_next_job(0, idle=False), started_at=0, now=2)
    enqueue_snapshot(queue, "a", 2)
    enqueue_snapshot(queue, "b", 3)
    assert queue.start_next_job(21, idle=False).key == ("s", "b")
    assert queue.start_next_job(21, idle=False) is None
    assert queue.start_next_job(22, idle=False).key == ("s", "a")


def test_idle_scorer_ignores_the_cooldown():
    queue = LargeThreadQueue()
    enqueue_snapshot(queue, "a", 1)
    queue.finish_job(queue.start_next_job(0, idle=False), started_at=0, now=2)
    enqueue_snapshot(queue, "a", 2)
    assert queue.start_next_job(3, idle=True).key == ("s", "a")


def test_offsets_are_pending_until_their_snapshots_are_scored():
    queue = LargeThreadQueue()
    for offset in (4, 5, 6):
        enqueue_snapshot(queue, "a", offset)
    job = queue.start_next_job(0, idle=False)
    enqueue_snapshot(queue, "a", 7)
    assert [snapshot.version for snapshot in job.snapshots] == [4, 6]
    assert queue.get_pending_offsets() == {("t", 0): 4}
    queue.finish_job(job, 0, 1)
    assert queue.get_pending_offsets() == {("t", 0): 7}
