"""Runs workers as child processes of a command."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Self

from claimwatch.infra.clients.kafka_admin import Cluster
from claimwatch.infra.clients.postgres import open_database
from claimwatch.pipeline.runtime.connections import connect_servers
from claimwatch.schemas.errors import ClaimwatchError
from claimwatch.schemas.settings import Settings

STOP_TIMEOUT_SECONDS = 10


class WorkerProcesses:
    """A context manager that runs `claimwatch ROLE --child` for each role.

    A child stops when its standard input closes, so none outlives this process, even after SIGKILL.
    """

    def __init__(self, settings: Settings, roles: Sequence[str], model: str | None = None) -> None:
        """The scorer activates `model`, if given, for every source."""
        self._environment = os.environ | settings.to_environment()
        self._arguments = {role: ["--model", model] if model and role == "scorer" else [] for role in roles}
        self.processes: dict[str, subprocess.Popen[bytes]] = {}

    def __enter__(self) -> Self:
        for role, arguments in self._arguments.items():
            command = [sys.executable, "-P", "-m", "claimwatch", role, "--child", *arguments]
            self.processes[role] = subprocess.Popen(
                command, stdin=subprocess.PIPE, env=self._environment, process_group=0
            )
        return self

    def check_running(self) -> None:
        """Raise `ClaimwatchError` if a worker has exited. The worker has logged the cause on standard error."""
        for role, process in self.processes.items():
            if process.poll() is not None:
                raise ClaimwatchError(f"The {role} process exited with status {process.returncode}.")

    def __exit__(self, *_: object) -> None:
        """Request a graceful stop, and kill the workers that are still running after `STOP_TIMEOUT_SECONDS`."""
        deadline = time.monotonic() + STOP_TIMEOUT_SECONDS
        try:
            for process in self.processes.values():
                if process.stdin:
                    process.stdin.close()
            while time.monotonic() < deadline and any(process.poll() is None for process in self.processes.values()):
                time.sleep(0.01)
        finally:
            for process in self.processes.values():
                process.kill()
                process.wait()


@contextmanager
def start_pipeline(
    with_workers: bool = True, model: str | None = None
) -> Iterator[tuple[Settings, Cluster, WorkerProcesses]]:
    """Connect to the servers, create the topics and tables, and start the workers without waiting for readiness."""
    with connect_servers() as settings, Cluster(settings) as cluster:
        cluster.create_topics()
        open_database(settings).close()
        with WorkerProcesses(settings, ("agents", "scorer") if with_workers else (), model) as workers:
            yield settings, cluster, workers
