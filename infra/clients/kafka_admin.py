"""Topic administration through kafka-python, which is imported at the first request because it loads slowly."""

import base64
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Any, NamedTuple, Self

from claimwatch.infra.clients.kafka_config import REQUEST_TIMEOUT_SECONDS, build_admin_config
from claimwatch.infra.clients.kafka_metadata import fetch_metadata
from claimwatch.schemas.errors import ClaimwatchError, ServerUnavailableError
from claimwatch.schemas.kafka_topics import TOPICS, get_topic_config, get_topic_name
from claimwatch.schemas.settings import Settings

type AdminClient = Any
"""A `kafka.KafkaAdminClient`, which has no type annotations."""

_RETRY_DELAY_SECONDS = 0.05
_TOPIC_ALREADY_EXISTS = 36


class KafkaPermissionError(ClaimwatchError):
    """Kafka refused a request because the user lacks an ACL."""


class TopicDescription(NamedTuple):
    topic_id: str
    partition_count: int
    replication_factor: int
    authorized_operations: frozenset[str] | None
    """Names such as "Read" and "DescribeConfigs"; None if the broker does not report them."""


class Cluster:
    """The Kafka cluster. Thread-safe. The constructor raises `ServerUnavailableError` if no broker answers."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._admin: AdminClient | None = None
        self._lock = threading.RLock()
        self.refresh_metadata()

    def refresh_metadata(self) -> None:
        self._broker_count, self.partition_counts = fetch_metadata(self.settings)

    @property
    def posts_partition_count(self) -> int:
        return self.partition_counts[get_topic_name(self.settings, "posts")]

    def count_brokers(self) -> int:
        return self._broker_count

    def list_missing_topics(self) -> list[str]:
        return [name for topic in TOPICS if (name := get_topic_name(self.settings, topic)) not in self.partition_counts]

    def create_topics(self) -> Self:
        """Create those of our topics that are missing, and wait until the brokers list them."""
        settings = self.settings
        if not (missing_topics := self.list_missing_topics()):
            return self
        layout = {"num_partitions": settings.partitions, "replication_factor": settings.replication or -1}
        new_topics = {
            name: layout | {"configs": get_topic_config(settings, topic)}
            for topic in TOPICS
            if (name := get_topic_name(settings, topic)) in missing_topics
        }
        response = self.send_request("create topics", lambda admin: admin.create_topics(new_topics, raise_errors=False))
        for result in response["topics"]:
            if result["error_code"] not in (0, _TOPIC_ALREADY_EXISTS):
                cause = result["error_message"] or f"error code {result['error_code']}"
                raise ClaimwatchError(
                    f"The topic {result['name']} is missing or hidden from this user, and cannot be created: "
                    f"{cause.rstrip('.')}. Have an administrator run `claimwatch init`."
                )
        deadline = time.monotonic() + REQUEST_TIMEOUT_SECONDS
        while missing_topics := self.list_missing_topics():
            if time.monotonic() > deadline:
                raise ServerUnavailableError(f"Kafka does not list the topic {missing_topics[0]}.")
            time.sleep(0.02)
            self.refresh_metadata()
        return self

    def describe_topic(self, topic: str) -> TopicDescription:
        def request_description(admin: AdminClient) -> dict[str, Any]:
            description: dict[str, Any] = admin.describe_topics([topic])[0]
            raise_for_error_code(description["error_code"])
            return description

        if topic not in self.partition_counts:
            raise ClaimwatchError(f"Kafka at {self.settings.kafka} has no topic {topic!r} that this user may read.")
        description = self.send_request(f"describe the topic {topic}", request_description)
        return TopicDescription(
            _format_topic_id(description.get("topic_id")),
            len(description["partitions"]),
            min(len(partition["replica_nodes"]) for partition in description["partitions"]),
            parse_authorized_operations(description),
        )

    def get_topic_id(self, topic: str) -> str:
        """Return an id that differs for a recreated topic, and for a topic of the same name on another cluster."""
        return self.describe_topic(topic).topic_id

    def get_topic_config(self, topic: str) -> dict[str, str]:
        """Return every configuration value of `topic`, including the broker's defaults."""
        from kafka.admin import ConfigResource

        response = self.send_request(
            f"describe the topic {topic}",
            lambda admin: admin.describe_configs([ConfigResource("topic", topic)], config_filter="all"),
        )
        if not (entries := response["topic"][topic]):  # kafka-python discards the error code of this request.
            raise ClaimwatchError(f"Kafka returned no configuration for the topic {topic}. Check DescribeConfigs.")
        return {name: entry["value"] for name, entry in entries.items()}

    def send_request[T](self, action: str, request: Callable[[AdminClient], T]) -> T:
        """Return `request(admin)`, retrying transient errors. `action` completes "Cannot ..." in error messages.

        Raises:
            ServerUnavailableError: transient errors lasted for `REQUEST_TIMEOUT_SECONDS`.
            KafkaPermissionError: the user lacks an ACL.
            ClaimwatchError: Kafka returned any other error.
        """
        from kafka.errors import AuthorizationError, KafkaError, UnknownBrokerIdError

        with self._lock:
            deadline = time.monotonic() + REQUEST_TIMEOUT_SECONDS
            while True:
                try:
                    self._admin = self._admin or _connect_admin(self.settings)
                    return request(self._admin)
                except KafkaError as error:
                    message = f"Cannot {action}: {_describe_error(error)}"
                    if isinstance(error, AuthorizationError):
                        raise KafkaPermissionError(message) from None
                    # A partition without a leader has the broker id -1.
                    if not (error.retriable or isinstance(error, UnknownBrokerIdError)):
                        raise ClaimwatchError(message) from None
                self.close()  # The client never evicts a cached group coordinator, even after the group has moved.
                if time.monotonic() > deadline:
                    raise ServerUnavailableError(message)
                time.sleep(_RETRY_DELAY_SECONDS)

    def close(self) -> None:
        """Stop the admin client's I/O thread. A later request reconnects."""
        with self._lock:
            if self._admin:
                self._admin.close()
            self._admin = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def raise_for_error_code(error_code: int) -> None:
    """Raise kafka-python's exception for a nonzero `error_code`, which `Cluster.send_request` then handles."""
    from kafka.errors import for_code

    if error_code:
        raise for_code(error_code)()


def parse_authorized_operations(description: dict[str, Any]) -> frozenset[str] | None:
    """Convert names such as DESCRIBE_CONFIGS to the spelling of `kafka-acls.sh`: DescribeConfigs."""
    return frozenset(name.title().replace("_", "") for name in description.get("authorized_operations") or ()) or None


def _connect_admin(settings: Settings) -> AdminClient:
    """A failed bootstrap would leak the I/O thread that the constructor starts, so close its network client."""
    from kafka import KafkaAdminClient

    create_network_client = KafkaAdminClient.DEFAULT_CONFIG["kafka_client"]
    with ExitStack() as cleanup:
        admin = KafkaAdminClient(
            **build_admin_config(settings),
            bootstrap_timeout_ms=REQUEST_TIMEOUT_SECONDS * 1000,
            kafka_client=lambda **config: cleanup.enter_context(closing(create_network_client(**config))),
        )
        cleanup.pop_all()
    return admin


def _describe_error(error: Exception) -> str:
    return str(getattr(error, "description", None) or error).rstrip(".")


def _format_topic_id(topic_id: uuid.UUID | str | None) -> str:
    """Return unpadded standard base64, not Kafka's URL-safe form: `progress.run_id` stores this spelling."""
    return base64.b64encode(uuid.UUID(str(topic_id)).bytes if topic_id else bytes(16)).decode().rstrip("=")
