"""The local Kafka: one KRaft node that is both broker and controller, tuned for fast startup and shutdown."""

import base64
import os
import signal
import uuid
from pathlib import Path
from typing import NoReturn

from claimwatch.infra.local_stack.download_cache import ensure_cached, get_cache_directory
from claimwatch.infra.local_stack.executables import build_server_environment
from claimwatch.infra.local_stack.java import find_java, prepare_class_options
from claimwatch.infra.local_stack.kafka_jars import JARS, VERSION
from claimwatch.infra.local_stack.server_directory import (
    HOST,
    ServerDirectory,
    read_text_or_empty,
    write_text_atomically,
)

STOP_SIGNAL = signal.SIGTERM

JVM_OPTIONS = [
    "-Xms128m",
    "-Xmx768m",
    "-Xmn64m",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",  # The optimizing compiler would compete with the workers for a core.
    "-XX:-UsePerfData",
    "-XX:+ExitOnOutOfMemoryError",
    "--enable-native-access=ALL-UNNAMED",  # For the compression codecs.
    "-Djava.awt.headless=true",
    "-Djava.net.preferIPv4Stack=true",
    "-Dlog4j.provider=org.apache.logging.log4j.simple.internal.SimpleProvider",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",  # Logs the line that `is_ready` checks.
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
    "-Dorg.slf4j.simpleLogger.dateTimeFormat=yyyy-MM-dd'T'HH:mm:ss.SSSX",
]

BROKER_CONFIG = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "controller.listener.names": "CONTROLLER",
    "log.dirs": "data",  # Relative, because Kafka would split an absolute path at a comma.
    "auto.create.topics.enable": "false",
    "num.network.threads": 2,
    "num.io.threads": 4,
    "background.threads": 2,
    "group.coordinator.threads": 1,
    # A single node allows only one replica.
    "offsets.topic.num.partitions": 1,
    "offsets.topic.replication.factor": 1,
    "transaction.state.log.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "share.coordinator.state.topic.replication.factor": 1,
    "share.coordinator.state.topic.min.isr": 1,
    # Postgres stores offsets durably. If a power failure truncated the log, new posts would reuse them and be skipped.
    "log.flush.interval.messages": 1,
    # Assign partitions without delay, and allow short session timeouts for fast failover.
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    # Startup and shutdown each take a few heartbeats. After a crash, startup waits for the old session to expire.
    "broker.heartbeat.interval.ms": 200,
    "broker.session.timeout.ms": 2000,
    # Retention must run even if a command lasts only seconds. It deletes whole segments, so they are small.
    "log.initial.task.delay.ms": 1000,
    "log.retention.check.interval.ms": 10_000,
    "log.segment.delete.delay.ms": 1000,
    "log.roll.hours": 1,
    "log.segment.bytes": 64 * 2**20,
    "log.index.size.max.bytes": 2**20,
    "log.cleaner.dedupe.buffer.size": 8 * 2**20,
    # Disable no-op records, which would lengthen the metadata log that startup replays.
    "metadata.max.idle.interval.ms": 0,
}


def exec_server(directory: ServerDirectory) -> NoReturn:
    jars = _ensure_jars(directory)
    java = find_java(directory)
    directory.report_progress("Starting Kafka")
    _format_storage(directory)
    client_port, controller_port = directory.select_ports(2)
    config = BROKER_CONFIG | {
        "listeners": f"PLAINTEXT://{HOST}:{client_port},CONTROLLER://{HOST}:{controller_port}",
        "advertised.listeners": f"PLAINTEXT://{HOST}:{client_port}",
        "controller.quorum.voters": f"1@{HOST}:{controller_port}",
    }
    properties = "".join(f"{key}={value}\n" for key, value in config.items())
    write_text_atomically(directory.run / "server.properties", properties)
    write_text_atomically(directory.address, f"{HOST}:{client_port}")
    options = [*JVM_OPTIONS, *prepare_class_options(directory, java, jars)]
    os.chdir(directory.path)
    os.execve(java, [str(java), *options, "kafka.Kafka", "run/server.properties"], build_server_environment())


def is_ready(directory: ServerDirectory) -> bool:
    return "Kafka Server started" in read_text_or_empty(directory.log)


def _ensure_jars(directory: ServerDirectory) -> list[Path]:
    """Return the paths of the broker's jars, downloading them if they are not cached."""

    def download_kafka(output_directory: Path) -> None:
        directory.report_progress(f"Downloading Kafka {VERSION} (once)")
        from claimwatch.infra.local_stack import maven

        maven.download_jars(JARS, output_directory)

    file_names = [repository_path.rpartition("/")[2] for repository_path in JARS]
    jar_directory = ensure_cached(get_cache_directory() / f"kafka-{VERSION}", download_kafka, file_names)
    return [jar_directory / file_name for file_name in file_names]


def _format_storage(directory: ServerDirectory) -> None:
    """Write `meta.properties` in a new data directory. `kafka-storage format` would cost an extra JVM startup."""
    path = directory.data / "meta.properties"
    if not path.exists():
        cluster_id, directory_id = (base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=") for _ in range(2))
        directory.data.mkdir(exist_ok=True)
        write_text_atomically(path, f"version=1\nnode.id=1\ncluster.id={cluster_id}\ndirectory.id={directory_id}\n")
