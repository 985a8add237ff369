"""Checks that the brokers accept our settings, and lists their topics.

This uses librdkafka, since it reports the cause of a failed connection at once, and producers need it anyway.
kafka-python reports only a timeout.
"""

import time
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from confluent_kafka import KafkaError, KafkaException, Producer

from claimwatch.infra.clients.kafka_config import REQUEST_TIMEOUT_SECONDS, build_client_config, create_ssl_context
from claimwatch.schemas.errors import ClaimwatchError, ServerUnavailableError
from claimwatch.schemas.settings import Settings


class ClusterMetadata(NamedTuple):
    broker_count: int
    partition_counts: dict[str, int]
    """By topic name, for the topics that this user may describe."""


def fetch_metadata(settings: Settings) -> ClusterMetadata:
    """Raises `ServerUnavailableError`, which names the cause, if no broker answers."""
    errors: deque[KafkaError] = deque(maxlen=200)
    try:
        client = Producer(build_client_config(settings) | {"error_cb": errors.append})
    except KafkaException as error:
        create_ssl_context(settings)  # If a PEM file is the cause, this raises an error that names its variable.
        raise ClaimwatchError(f"Bad Kafka setting: {error.args[0].str()}") from None
    deadline = time.monotonic() + REQUEST_TIMEOUT_SECONDS
    while True:
        try:
            metadata = client.list_topics(timeout=1)
            break
        except KafkaException:
            client.poll(0)
            if any(error.code() == KafkaError._ALL_BROKERS_DOWN for error in errors) or time.monotonic() > deadline:
                cause = _describe_connection_failure(settings, errors)
                raise ServerUnavailableError(f"Cannot reach Kafka at {settings.kafka}: {cause}") from None
    partition_counts = {name: len(topic.partitions) for name, topic in metadata.topics.items() if topic.partitions}
    return ClusterMetadata(len(metadata.brokers), partition_counts)


def _describe_connection_failure(settings: Settings, errors: Iterable[KafkaError]) -> str:
    """Return the most specific of librdkafka's errors. It reports none when a broker just closes the connection."""
    messages = {error.code(): error.str().rpartition("failed: ")[2].partition(" (after")[0] for error in errors}
    if login_message := messages.get(KafkaError._AUTHENTICATION):
        return f"{login_message.rpartition('error: ')[2]}. Check CLAIMWATCH_KAFKA_USER, _PASSWORD and _MECHANISM."
    if "ssl.ca.location" in messages.get(KafkaError._SSL, ""):
        return "its certificate is not signed by CLAIMWATCH_KAFKA_CA, or is for another host."
    messages.pop(KafkaError._ALL_BROKERS_DOWN, None)
    default_message = f"no answer in {settings.protocol}. Check the port and CLAIMWATCH_KAFKA_PROTOCOL."
    return next(iter(messages.values()), default_message)
