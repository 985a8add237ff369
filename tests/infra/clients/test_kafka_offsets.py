from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from claimwatch.infra.clients.kafka_admin import Cluster
from claimwatch.infra.clients.kafka_config import build_client_config
from claimwatch.infra.clients.kafka_consumer import BatchConsumer
from claimwatch.infra.clients.kafka_groups import describe_group
from claimwatch.infra.clients.kafka_offsets import delete_records, get_consumer_lags
from claimwatch.infra.local_stack.leases import lease_servers
from claimwatch.schemas.kafka_topics import get_group_name, get_topic_name
from claimwatch.schemas.settings import Settings


def test_lag_counts_the_uncommitted_records_of_each_group(deployment):
    settings = deployment.settings
    config, user_topic = build_client_config(settings), f"{settings.prefix}-own"
    posts_topic, threads_topic = get_topic_name(settings, "posts"), get_topic_name(settings, "threads")
    admin = AdminClient(config)
    admin.create_topics([NewTopic(user_topic, 1)])[user_topic].result()
    with Cluster(settings).create_topics() as cluster:
        producer = Producer(config)
        for topic, record_count in ((posts_topic, 5), (threads_topic, 3), (user_topic, 9)):
            for _ in range(record_count):
                producer.produce(topic, b"record", partition=0)
        assert producer.flush(30) == 0
        assert get_consumer_lags(cluster) == {"intake": 0, "resolve": 5, "assemble": 3, "scorer": 0}

        for stage, topic in (("resolve", posts_topic), ("intake", user_topic)):
            with closing(Consumer(config | {"group.id": get_group_name(settings, stage)})) as consumer:
                consumer.commit(offsets=[TopicPartition(topic, 0, 2)], asynchronous=False)
        assert get_consumer_lags(cluster) == {"intake": 7, "resolve": 3, "assemble": 3, "scorer": 0}

        intake_group = get_group_name(settings, "intake")
        with closing(BatchConsumer(settings, intake_group, [user_topic])) as consumer:
            while not consumer.poll_batch(1, 0):
                pass
            assert describe_group(cluster, intake_group)[:2] == (1, [(user_topic, 0)])
            assert get_consumer_lags(cluster)["intake"] == 7

        delete_records(cluster, {(posts_topic, 0): 4})
        assert get_consumer_lags(cluster)["resolve"] == 1


def test_concurrent_requests_wait_for_a_coordinator_that_is_still_loading(tmp_path):
    with (
        lease_servers(tmp_path, ["kafka"], print) as addresses,
        Cluster(Settings(kafka=addresses["kafka"])).create_topics() as cluster,
        ThreadPoolExecutor(12) as pool,
    ):
        assert {sum(lags.values()) for lags in pool.map(get_consumer_lags, [cluster] * 24)} == {0}
