"""The names and configuration of the Kafka topics, and the names of their consumer groups."""

from typing import Literal, get_args

from claimwatch.schemas.settings import Settings

Topic = Literal["posts", "threads", "snapshots", "verdicts"]
Stage = Literal["resolve", "assemble", "scorer"]

TOPICS: tuple[Topic, ...] = get_args(Topic)
INPUT_TOPICS: dict[Stage, Topic] = {"resolve": "posts", "assemble": "threads", "scorer": "snapshots"}


def get_topic_name(settings: Settings, topic: Topic) -> str:
    return f"{settings.prefix}.{topic}"


def get_topic_config(settings: Settings, topic: Topic) -> dict[str, str]:
    """Return the configuration with which `topic` is created.

    `retention.bytes` applies per partition. Claims are distributed over all partitions, so `settings.topic_gb` is
    divided among them, except on the posts topic, where each source uses a single partition.
    """
    retention_bytes = int(settings.topic_gb * 1e9 / (1 if topic == "posts" else settings.partitions))
    return {
        "cleanup.policy": "delete",
        "retention.ms": str(settings.topic_hours * 3_600_000),
        "retention.bytes": str(retention_bytes or -1),
        "segment.ms": "3600000",
    }


def get_group_name(settings: Settings, stage: Stage | Literal["intake"]) -> str:
    return f"{settings.prefix}.{stage}"
