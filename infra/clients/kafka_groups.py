"""Describes consumer groups."""

import re
from typing import Any, NamedTuple

from claimwatch.infra.clients.kafka_admin import AdminClient, Cluster, parse_authorized_operations, raise_for_error_code

type PartitionKey = tuple[str, int]
"""A topic name and a partition number."""

_GROUP_ID_NOT_FOUND = 69


class GroupDescription(NamedTuple):
    member_count: int
    assigned_partitions: list[PartitionKey]
    authorized_operations: frozenset[str] | None


def describe_group(cluster: Cluster, group: str) -> GroupDescription:
    """A group that does not exist has no members."""

    def request_description(admin: AdminClient) -> dict[str, Any]:
        description: dict[str, Any] = admin.describe_groups([group])[group]
        # kafka-python reports this error only as text, such as "[Error 14] CoordinatorLoadInProgressError".
        if (match := re.match(r"\[Error (-?\d+)]", description["error"] or "")) and int(
            match[1]
        ) != _GROUP_ID_NOT_FOUND:
            raise_for_error_code(int(match[1]))
        return description

    description = cluster.send_request(f"describe the group {group}", request_description)
    assigned_partitions = [
        (assignment["topic"], partition)
        for member in description["members"]
        if member["member_assignment"]
        for assignment in member["member_assignment"]["assigned_partitions"]
        for partition in assignment["partitions"]
    ]
    return GroupDescription(len(description["members"]), assigned_partitions, parse_authorized_operations(description))
