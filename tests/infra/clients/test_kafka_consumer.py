import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from claimwatch.infra.clients.kafka_admin import Cluster
from claimwatch.infra.clients.kafka_consumer import BatchConsumer, create_record
from claimwatch.infra.clients.kafka_producer import TopicProducer
from claimwatch.schemas.kafka_topics import get_topic_name


@pytest.mark.parametrize("milliseconds", [-1, 0, 2**60])
def test_a_missing_or_impossible_timestamp_becomes_the_current_time(milliseconds):
    record = create_record("topic", 0, 0, milliseconds, None)
    assert record.timestamp / 1e6 == pytest.approx(time.time(), abs=60) and record.value == b""


def test_a_record_polled_before_a_rebalance_goes_only_to_the_next_owner(deployment):
    settings = deployment.settings
    with Cluster(settings).create_topics() as cluster:
        producer = TopicProducer(settings, cluster, "posts")
    producer.send_record(b"before", 0)
    producer.flush()
    group, topics, revocations = f"{settings.prefix}-readers", [get_topic_name(settings, "posts")], []
    with (
        closing(BatchConsumer(settings, group, topics, lambda: revocations.append(True))) as first_consumer,
        ThreadPoolExecutor() as pool,
    ):
        while not first_consumer.poll_batch(1, 0):
            pass
        first_consumer.store_offsets()
        producer.send_record(b"during", 0)
        producer.flush()
        time.sleep(0.5)
        first_batch = pool.submit(first_consumer.poll_batch, 10, 5)
        time.sleep(0.2)
        with closing(BatchConsumer(settings, group, topics)) as second_consumer:
            records = []
            while not first_batch.done():
                records += second_consumer.poll_batch(10, 0.1)
            assert revocations
            assert [record.value for record in records + first_batch.result()].count(b"during") == 1
