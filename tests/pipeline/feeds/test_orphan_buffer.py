from claimwatch.pipeline.feeds.bluesky.orphan_buffer import OrphanReplyBuffer, RecentIdSet
from claimwatch.schemas.items import Post


def test_recent_id_set_keeps_the_newest_ids_and_evicts_the_oldest():
    ids = RecentIdSet(100)
    for number in range(1000):
        ids.add(str(number))
    assert all(str(number) in ids for number in range(900, 1000))
    assert not any(str(number) in ids for number in range(800))


def test_most_replied_claim_is_first_and_duplicates_do_not_count():
    buffer = OrphanReplyBuffer(min_reply_count=2)
    for claim_id, reply_id in ["a1", "a1", "a1"]:
        buffer.add_reply(claim_id, Post(reply_id, ""))
    assert buffer.find_most_replied_claim() is None
    for claim_id, reply_id in ["a2", "b3", "b4", "b5"]:
        buffer.add_reply(claim_id, Post(reply_id, ""))
    assert buffer.find_most_replied_claim() == "b"
    assert [post.id for post in buffer.pop_replies("b")] == ["3", "4", "5"]
    assert buffer.find_most_replied_claim() == "a"


def test_least_recently_updated_threads_are_evicted():
    buffer = OrphanReplyBuffer(min_reply_count=1, max_bytes=100_000)
    for number in range(1000):
        buffer.add_reply(str(number), Post("reply", "x" * 1000))
    buffered_ids = [number for number in range(1000) if buffer.pop_replies(str(number))]
    assert 10 < len(buffered_ids) < 100 and buffered_ids == list(range(1000 - len(buffered_ids), 1000))
