"""The offsets that partitions hold, and the lag of each consumer group."""

from collections.abc import Collection, Iterable, Mapping

from claimwatch.infra.clients.kafka_admin import Cluster
from claimwatch.infra.clients.kafka_groups import PartitionKey, describe_group
from claimwatch.schemas.kafka_topics import INPUT_TOPICS, get_group_name, get_topic_name


def list_partitions(cluster: Cluster, topics: Iterable[str]) -> list[PartitionKey]:
    return [(topic, number) for topic in topics for number in range(cluster.partition_counts.get(topic, 0))]


def get_offset_ranges(cluster: Cluster, partitions: Collection[PartitionKey]) -> dict[PartitionKey, range]:
    """Return the range of offsets that each partition holds."""
    from kafka import OffsetSpec, TopicPartition

    def request_offsets(spec: OffsetSpec) -> dict[PartitionKey, int]:
        specs = {TopicPartition(*partition): spec for partition in partitions}
        response = cluster.send_request("read Kafka's offsets", lambda admin: admin.list_partition_offsets(specs))
        return {partition: result.offset for partition, result in response.items()}

    start_offsets, end_offsets = request_offsets(OffsetSpec.EARLIEST), request_offsets(OffsetSpec.LATEST)
    return {partition: range(start_offsets[partition], end_offsets[partition]) for partition in partitions}


def get_committed_offsets(cluster: Cluster, group: str) -> dict[PartitionKey, int]:
    """Return the next offset of `group` in each partition for which it has committed one."""
    response = cluster.send_request(f"read the offsets of {group}", lambda admin: admin.list_group_offsets(group))
    return {partition: result.offset for partition, result in response[group].items() if result.offset >= 0}


def delete_records(cluster: Cluster, start_offsets: Mapping[PartitionKey, int]) -> None:
    """Delete each partition's records before its offset in `start_offsets`."""
    from kafka import TopicPartition

    offsets = {TopicPartition(*partition): offset for partition, offset in start_offsets.items()}
    cluster.send_request("trim the topics", lambda admin: admin.delete_records(offsets))


def get_consumer_lags(cluster: Cluster) -> dict[str, int]:
    """Return the number of uncommitted Kafka records per stage. The stage "intake" reads the user's own topics."""
    settings = cluster.settings
    groups = {"intake": get_group_name(settings, "intake")}
    groups |= {stage: get_group_name(settings, stage) for stage in INPUT_TOPICS}
    committed = {stage: get_committed_offsets(cluster, group) for stage, group in groups.items()}
    partitions = {"intake": _list_intake_partitions(cluster, groups["intake"], committed["intake"])} | {
        stage: list_partitions(cluster, [get_topic_name(settings, topic)]) for stage, topic in INPUT_TOPICS.items()
    }
    ranges = get_offset_ranges(cluster, {partition for keys in partitions.values() for partition in keys})
    return {
        stage: sum(ranges[key].stop - max(ranges[key].start, committed[stage].get(key, 0)) for key in keys)
        for stage, keys in partitions.items()
    }


def _list_intake_partitions(cluster: Cluster, group: str, committed: Collection[PartitionKey]) -> list[PartitionKey]:
    """Return the `committed` partitions that the group's members are assigned; if they have none, all that exist."""
    if not committed:
        return []
    if not (candidates := describe_group(cluster, group).assigned_partitions):
        cluster.refresh_metadata()
        candidates = list_partitions(cluster, cluster.partition_counts)
    return [partition for partition in candidates if partition in committed]
