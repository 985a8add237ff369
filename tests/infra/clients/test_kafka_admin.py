import socket
import threading
import uuid

import pytest
from confluent_kafka import TopicCollection, Uuid
from confluent_kafka.admin import AdminClient
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from claimwatch.infra.clients import kafka_admin
from claimwatch.infra.clients.kafka_acls import create_acls
from claimwatch.infra.clients.kafka_admin import Cluster
from claimwatch.infra.clients.kafka_config import build_client_config
from claimwatch.schemas.errors import ClaimwatchError, ServerUnavailableError
from claimwatch.schemas.kafka_topics import get_topic_config, get_topic_name


def count_io_threads():
    return sum(thread.name.startswith("kafka-io") for thread in threading.enumerate())


@given(st.integers(1, 2**128 - 1))
def test_topic_ids_are_spelled_as_in_stored_run_ids(number):
    topic_id = uuid.UUID(int=number)
    halves = (int.from_bytes(half, signed=True) for half in (topic_id.bytes[:8], topic_id.bytes[8:]))
    assert kafka_admin._format_topic_id(topic_id) == str(Uuid(*halves))


def test_a_created_topic_is_described_as_librdkafka_describes_it(deployment):
    settings = deployment.settings
    topic, admin = get_topic_name(settings, "posts"), AdminClient(build_client_config(settings))
    with Cluster(settings).create_topics() as cluster:
        description, config = cluster.describe_topic(topic), cluster.get_topic_config(topic)
        assert (cluster.list_missing_topics(), cluster.count_brokers()) == ([], 1)
    expected_id = str(admin.describe_topics(TopicCollection([topic]))[topic].result().topic_id)
    assert description[:3] == (expected_id, settings.partitions, 1)
    assert {"Read", "DescribeConfigs"} <= description.authorized_operations
    assert get_topic_config(settings, "posts").items() <= config.items() and "max.message.bytes" in config


def test_two_processes_may_create_the_topics_at_once(deployment):
    with Cluster(deployment.settings) as first, Cluster(deployment.settings) as second:
        assert first.create_topics().partition_counts.keys() <= second.create_topics().partition_counts.keys()


def test_a_refused_request_names_the_cause(deployment):
    with Cluster(replace(deployment.settings, replication=3)) as cluster:
        with pytest.raises(ClaimwatchError, match=r"cannot be created: .*replication factor"):
            cluster.create_topics()
        with pytest.raises(ClaimwatchError, match=r"Cannot create Kafka's ACLs: Security features are disabled"):
            create_acls(cluster, "User:workers", [("topic", "posts", "DescribeConfigs")])


def test_an_unavailable_broker_is_a_transient_error_and_leaks_no_thread(deployment, monkeypatch):
    monkeypatch.setattr(kafka_admin, "REQUEST_TIMEOUT_SECONDS", 0.3)
    thread_count = count_io_threads()
    with socket.socket() as unused_port, Cluster(deployment.settings) as cluster:
        unused_port.bind(("127.0.0.1", 0))
        cluster.settings = replace(cluster.settings, kafka=f"127.0.0.1:{unused_port.getsockname()[1]}")
        with pytest.raises(ServerUnavailableError, match="Cannot list topics"):
            cluster.send_request("list topics", lambda admin: admin.list_topics())
    assert count_io_threads() == thread_count
