"""A complete local deployment, started from empty servers for each measurement."""

import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil
from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from claimwatch.infra.clients.postgres import fetch_scalar, open_database
from claimwatch.infra.local_stack.leases import lease_servers
from claimwatch.pipeline.replay.demo import SAMPLE_PATH
from claimwatch.schemas.kafka_topics import get_topic_name
from claimwatch.schemas.settings import Settings

CLAIMWATCH_COMMAND = [sys.executable, "-P", "-m", "claimwatch"]
_MEMORY_SAMPLE_SECONDS = 0.25
_POLL_INTERVAL_SECONDS = 0.05


@dataclass
class Measurement:
    """The resources that a workload used."""

    post_count: int = 0
    seconds: float = 0
    """From the first post sent to the last verdict stored."""
    total_seconds: float = 0
    """Including the time to read and sort the archive."""
    cpu_microseconds: Counter[str] = field(default_factory=Counter)
    """By process name."""
    resident_bytes: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    """By process name, with one sample every `_MEMORY_SAMPLE_SECONDS`."""

    @property
    def posts_per_second(self) -> float:
        return self.post_count / self.seconds

    def compute_cpu_per_post(self) -> float:
        """Return the CPU microseconds of all processes per post."""
        return self.cpu_microseconds.total() / self.post_count

    def format_process_usage(self) -> str:
        """Return two indented lines: each process's CPU time per post, and its peak memory."""
        cpu = ", ".join(
            f"{name} {microseconds / self.post_count:.0f}" for name, microseconds in self.cpu_microseconds.most_common()
        )
        memory = ", ".join(
            f"{name} {max(samples) / 1e6:.0f}"
            for name, samples in sorted(self.resident_bytes.items())
            if name != "postgres"
        )
        return f"    CPU µs per post: {cpu}\n    peak MB: {memory}"


class Deployment:
    """Runs commands against the local servers of `settings`, and measures the processes in `processes`."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.environment = os.environ | settings.to_environment()
        self.connection = open_database(settings)
        self.processes = {
            name: psutil.Process(int(Path(settings.home, name, "run", "pid").read_text()))
            for name in ("kafka", "postgres")
        }
        self.startup_seconds = 0.0

    def run_command(self, *arguments: object, working_directory: Path | None = None) -> str:
        """Run a `claimwatch` command to completion and return its standard error. Exits if the command fails."""
        process = psutil.Popen(
            [*CLAIMWATCH_COMMAND, *map(str, arguments)],
            env=self.environment,
            cwd=working_directory,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.processes["command"] = process
        stderr: str = process.communicate()[1]
        if process.returncode:
            raise SystemExit(stderr)
        return stderr

    def measure_replay(self, *arguments: object) -> Measurement:
        with self.measure_usage() as measurement:
            stderr = self.run_command("replay", "--no-workers", *arguments)
        measurement.seconds = float(re.findall(r"([\d.]+) s from the first post", stderr)[0])
        return measurement

    @contextmanager
    def measure_usage(self) -> Iterator[Measurement]:
        """Yield a measurement of the block, which is complete when the block ends."""
        measurement, stop_event = Measurement(), threading.Event()

        def sample_memory() -> None:
            while not stop_event.wait(_MEMORY_SAMPLE_SECONDS):
                for name, process in list(self.processes.items()):
                    with suppress(psutil.NoSuchProcess):
                        resident_bytes = process.memory_info().rss
                        measurement.resident_bytes[name].append(resident_bytes)

        initial_post_count, initial_cpu = self._count_stored_posts(), self._read_cpu_microseconds()
        start_time = time.monotonic()
        threading.Thread(target=sample_memory, daemon=True).start()
        yield measurement
        stop_event.set()
        measurement.seconds = measurement.total_seconds = time.monotonic() - start_time
        measurement.cpu_microseconds = self._read_cpu_microseconds() - initial_cpu
        measurement.post_count = self._count_stored_posts() - initial_post_count

    def _count_stored_posts(self) -> int:
        return int(fetch_scalar(self.connection, "select coalesce(sum(stored), 0) from progress"))

    def _read_cpu_microseconds(self) -> Counter[str]:
        """Return each process's CPU time so far. `command` is this process and its finished children."""
        microseconds = Counter({"command": int(sum(os.times()[:4]) * 1e6)})
        for name in self.processes.keys() - {"command"}:
            for process in (self.processes[name], *self.processes[name].children()):
                with suppress(psutil.NoSuchProcess):
                    microseconds[name] += int(sum(process.cpu_times()[:4]) * 1e6)
        return microseconds

    def wait_until_scored(self, item_count: int) -> None:
        """Block until `item_count` items from outside any replay are stored, and every claim is scored."""
        query = "select coalesce(sum(position), 0) from progress where run_id not in (select run_id from runs)"
        while fetch_scalar(self.connection, query) < item_count:
            time.sleep(_POLL_INTERVAL_SECONDS)
        while fetch_scalar(self.connection, "select true from unscored_claims order by version desc limit 1"):
            time.sleep(_POLL_INTERVAL_SECONDS)

    def iter_verdicts(self) -> Iterator[tuple[float, dict[str, Any]]]:
        """Yield the publication time in Unix seconds and the content of each record in the verdicts topic."""
        settings = self.settings
        topic = get_topic_name(settings, "verdicts")
        consumer = Consumer({"bootstrap.servers": settings.kafka, "group.id": "bench", "enable.partition.eof": True})
        consumer.assign([TopicPartition(topic, partition, 0) for partition in range(settings.partitions)])
        finished_partitions: set[int | None] = set()
        while len(finished_partitions) < settings.partitions:
            for message in consumer.consume(10_000, 0.2):
                if message.error():
                    finished_partitions.add(message.partition())
                else:
                    yield message.timestamp()[1] / 1000, json.loads(message.value() or b"")
        consumer.close()


@contextmanager
def start_deployment(model: str = "fast", topic: str | None = None) -> Iterator[Deployment]:
    """Start empty servers and new workers, and warm them up on the demo's sample. The agents also consume `topic`."""
    start_time = time.monotonic()
    with ExitStack() as stack:
        home = stack.enter_context(tempfile.TemporaryDirectory())
        addresses = stack.enter_context(lease_servers(Path(home), ["kafka", "postgres"], lambda _: None))
        deployment = Deployment(Settings(kafka=addresses["kafka"], database=addresses["postgres"], home=home))
        stack.callback(deployment.connection.close)
        if topic:
            admin = AdminClient({"bootstrap.servers": addresses["kafka"], "log_level": 0})
            admin.create_topics([NewTopic(topic, 1, config={"retention.ms": "-1"})])[topic].result()
        options_by_role = {"agents": ["--topic", topic] if topic else [], "scorer": ["--model", model]}
        for role, options in options_by_role.items():
            command = [*CLAIMWATCH_COMMAND, role, "--child", *options]
            worker = psutil.Popen(command, env=deployment.environment, stdin=subprocess.PIPE)
            deployment.processes[role] = stack.enter_context(worker)
        deployment.run_command("replay", SAMPLE_PATH, "--no-workers", "--source", "warm-up")
        deployment.startup_seconds = time.monotonic() - start_time
        yield deployment
