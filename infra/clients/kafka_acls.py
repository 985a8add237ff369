"""Creates ACLs, and checks this user's. Without Read on its group or topic, Faust waits forever and logs nothing."""

from collections.abc import Iterable

from claimwatch.infra.clients.kafka_admin import AdminClient, Cluster, KafkaPermissionError
from claimwatch.infra.clients.kafka_groups import describe_group
from claimwatch.schemas.errors import ClaimwatchError, ServerUnavailableError

_REMEDY = "`claimwatch init --print` lists the ACLs"


def create_acls(cluster: Cluster, principal: str, permissions: Iterable[tuple[str, str, str]]) -> None:
    """Allow `principal` each (resource kind, resource name, operation), such as ("topic", "a.posts", "Read")."""
    from kafka.admin import ACL, ACLOperation, ACLPermissionType, ResourcePattern, ResourceType

    operations = {operation.name.replace("_", ""): operation for operation in ACLOperation}
    acls = [
        ACL(
            principal,
            "*",
            operations[operation.upper()],
            ACLPermissionType.ALLOW,
            ResourcePattern(ResourceType[kind.upper()], name),
        )
        for kind, name, operation in permissions
    ]

    def request_creation(admin: AdminClient) -> None:
        if error_types := admin.create_acls(acls)["failed"]:
            raise error_types[0]()

    try:
        cluster.send_request("create Kafka's ACLs", request_creation)
    except ServerUnavailableError:
        raise
    except ClaimwatchError as error:
        raise ClaimwatchError(f"{error}. {_REMEDY} for an administrator.") from None


def require_read_access(cluster: Cluster, group: str, topic: str) -> None:
    """Raise `KafkaPermissionError` unless this user may join `group` and read `topic`."""
    count_group_members(cluster, group)
    if not _allows_read(cluster.describe_topic(topic).authorized_operations):
        raise _create_read_error(f"the topic {topic}")


def count_group_members(cluster: Cluster, group: str) -> int:
    """Raises `KafkaPermissionError` if this user may not join `group`."""
    try:
        description = describe_group(cluster, group)
    except KafkaPermissionError:
        raise _create_read_error(f"the group {group}") from None
    if not _allows_read(description.authorized_operations):
        raise _create_read_error(f"the group {group}")
    return description.member_count


def _allows_read(authorized_operations: frozenset[str] | None) -> bool:
    return authorized_operations is None or "Read" in authorized_operations


def _create_read_error(resource: str) -> KafkaPermissionError:
    return KafkaPermissionError(f"This Kafka user lacks Read on {resource}. {_REMEDY}.")
