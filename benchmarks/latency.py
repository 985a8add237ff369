"""Measures the time from each post's arrival to the first verdict that includes it, at a constant post rate."""

import gc
import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import msgspec
from confluent_kafka import Producer

from benchmarks.deployment import Deployment
from benchmarks.inputs import to_custom_record
from claimwatch.pipeline.operations.item_producer import ItemProducer
from claimwatch.schemas.items import Post

_SEND_INTERVAL_SECONDS = 0.01


class _PostSender(NamedTuple):
    send_range: Callable[[range], None]
    """Sends the posts with these indices."""
    flush: Callable[[], object]


def measure_latencies(
    deployment: Deployment, posts: Sequence[Post], posts_per_second: float, topic: str | None = None
) -> dict[str, list[float]]:
    """Return each post's latency in seconds, by claim id. Each reply must follow its claim and have it as `root_id`.

    Without `topic`, the posts are sent in item batches, as by a paced replay. With it, each is one record of that
    topic, and is timestamped on arrival.
    """
    sender = _create_topic_sender(deployment, posts, topic) if topic else _create_batch_sender(deployment, posts)
    gc.freeze()  # A garbage collection in this process would count as pipeline latency.
    arrival_times: dict[str, list[float]] = defaultdict(list)
    start_time, sent_count = time.time(), 0
    while sent_count < len(posts):
        due_indices = range(sent_count, min(len(posts), int((time.time() - start_time) * posts_per_second)))
        for index in due_indices:
            arrival_times[posts[index].root_id or posts[index].id].append(start_time + index / posts_per_second)
        sender.send_range(due_indices)
        sent_count += len(due_indices)
        time.sleep(_SEND_INTERVAL_SECONDS)
    gc.unfreeze()
    sender.flush()
    deployment.wait_until_scored(len(posts))
    time.sleep(0.5)  # Verdicts are published after they are stored.

    verdict_sizes: dict[str, list[int]] = defaultdict(list)
    verdict_times: dict[str, list[float]] = defaultdict(list)
    for published_at, verdict in deployment.iter_verdicts():
        claim_id = verdict["claim_id"]
        if verdict["source"] == "custom" and verdict["n_posts"] > max(verdict_sizes[claim_id][-1:], default=0):
            verdict_sizes[claim_id].append(verdict["n_posts"])
            verdict_times[claim_id].append(published_at)
    return {
        claim_id: [
            verdict_times[claim_id][bisect_left(verdict_sizes[claim_id], thread_size)] - arrival_time
            for thread_size, arrival_time in enumerate(times, 1)
        ]
        for claim_id, times in arrival_times.items()
    }


def _create_batch_sender(deployment: Deployment, posts: Sequence[Post]) -> _PostSender:
    producer = ItemProducer(deployment.settings, "steady", live=False)
    return _PostSender(
        lambda indices: producer.send_items("custom", posts[indices.start : indices.stop]), producer.flush
    )


def _create_topic_sender(deployment: Deployment, posts: Sequence[Post], topic: str) -> _PostSender:
    payloads = [msgspec.json.encode(to_custom_record(post)) for post in posts]
    producer = Producer({"bootstrap.servers": deployment.settings.kafka, "log_level": 0})
    producer.list_topics(topic)  # Connect before the measurement starts.

    def send_range(indices: range) -> None:
        for index in indices:
            producer.produce(topic, payloads[index])
        producer.poll(0)

    return _PostSender(send_range, producer.flush)
