"""Disk quotas for live posts. An age limit alone does not bound the size, which grows with the feed's rate."""

import contextlib
import math
import shutil
from pathlib import Path

from claimwatch.infra.clients.kafka_admin import Cluster
from claimwatch.infra.clients.kafka_offsets import (
    delete_records,
    get_committed_offsets,
    get_offset_ranges,
    list_partitions,
)
from claimwatch.infra.local_stack.leases import get_running_servers
from claimwatch.schemas.kafka_topics import INPUT_TOPICS, TOPICS, get_group_name, get_topic_name
from claimwatch.schemas.settings import Settings

DEFAULT_LIMIT_GB = 100
_POSTGRES_DISK_FRACTION = 1 / 3
_KAFKA_DISK_FRACTION = 1 / 5
_MIN_QUOTA_BYTES = 1e9
"""Prevents the deletion of every thread when another program fills the disk."""


def get_limit_gb(settings: Settings) -> float:
    """Return the size limit of live rows; 0 is no limit. If `keep_hours` is 0, the default is no limit."""
    if settings.keep_gb is not None:
        return settings.keep_gb
    return DEFAULT_LIMIT_GB if settings.keep_hours else 0


def compute_database_quota(settings: Settings, used_bytes: float) -> float:
    """Return the quota in bytes for live rows that occupy `used_bytes`. Free space counts only on the local stack."""
    limit_bytes = get_limit_gb(settings) * 1e9 or math.inf
    if settings.keep_gb is None and settings.keep_hours and _is_local_server(settings, "postgres", settings.database):
        return min(limit_bytes, _compute_disk_quota(settings, used_bytes, _POSTGRES_DISK_FRACTION))
    return limit_bytes


def trim_local_topics(settings: Settings) -> bool:
    """If the local Kafka exceeds its disk quota, delete the older half of each partition and return True.

    Records that a stage has not committed are kept.
    """
    if not _is_local_server(settings, "kafka", settings.kafka):
        return False
    used_bytes = 0
    for segment in Path(settings.home).expanduser().glob(f"kafka/data/{settings.prefix}.*/*.log"):
        with contextlib.suppress(FileNotFoundError):
            used_bytes += segment.stat().st_size
    if used_bytes <= _compute_disk_quota(settings, used_bytes, _KAFKA_DISK_FRACTION):
        return False
    with Cluster(settings) as cluster:
        _delete_older_half(cluster)
    return True


def _is_local_server(settings: Settings, server_name: str, address: str) -> bool:
    return get_running_servers(Path(settings.home)).get(server_name) == address


def _compute_disk_quota(settings: Settings, used_bytes: float, fraction: float) -> float:
    free_bytes = shutil.disk_usage(Path(settings.home).expanduser()).free
    return max(_MIN_QUOTA_BYTES, (free_bytes + used_bytes) * fraction)


def _delete_older_half(cluster: Cluster) -> None:
    settings = cluster.settings
    stage_by_topic = {topic: stage for stage, topic in INPUT_TOPICS.items()}
    for topic in TOPICS:
        offset_ranges = get_offset_ranges(cluster, list_partitions(cluster, [get_topic_name(settings, topic)]))
        start_offsets = {partition: (offsets.start + offsets.stop) // 2 for partition, offsets in offset_ranges.items()}
        if topic in stage_by_topic:
            committed = get_committed_offsets(cluster, get_group_name(settings, stage_by_topic[topic]))
            start_offsets = {
                partition: min(offset, committed.get(partition, 0)) for partition, offset in start_offsets.items()
            }
        delete_records(cluster, start_offsets)
