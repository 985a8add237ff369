"""A deployment with its own servers, and the faults that can be injected into it."""

import ctypes
import itertools
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from claimwatch.infra.local_stack.leases import get_running_servers, lease_servers
from claimwatch.schemas.settings import Settings
from tests.conftest import Deployment

SESSION_SECONDS = 3
_PIDFD_OPEN_SYSCALL = 434  # Some Python builds lack `os.pidfd_open`.
_PIDFD_GETFD_SYSCALL = 438

PARSER_SCRIPT = """
import json

def parse_payload(value):
    if value == b"poison":
        raise MemoryError
    return json.loads(value)
"""

SCORER_SCRIPT = """
import pathlib, sys, torch
from claimwatch.models.nn import devices
from claimwatch.pipeline.cli.main import main

run_with_oom_retry = devices.run_with_oom_retry

def run_with_limited_memory(run_batch, indices):
    def run_limited_batch(batch_indices):
        if len(batch_indices) > 10 and pathlib.Path("limit-memory").exists():
            pathlib.Path("oom-raised").touch()
            raise torch.OutOfMemoryError
        return run_batch(batch_indices)

    return run_with_oom_retry(run_limited_batch, indices)

devices.run_with_oom_retry = run_with_limited_memory
main(sys.argv[1:])
"""
"""The real scorer, except that a batch of over 10 runs out of memory while the file `limit-memory` exists."""


class FaultInjectingDeployment(Deployment):
    """Each method that takes `rng` injects a fault, and restores every server and role, which may still lag."""

    def __init__(self, directory, exit_stack):
        self._directory, self._home, self._exit_stack = directory, directory / "home", exit_stack
        addresses = exit_stack.enter_context(lease_servers(self._home, ["kafka", "postgres"], print))
        servers = {"kafka": addresses["kafka"], "database": addresses["postgres"], "home": str(self._home)}
        super().__init__(Settings(**servers, partitions=3, session_seconds=SESSION_SECONDS))
        exit_stack.callback(self.close)
        (directory / "user_parser.py").write_text(PARSER_SCRIPT)
        self.workers = {"agents": [], "scorer": []}

    def start_worker(self, role):
        if role == "agents":
            ingest_options = ["--topic", "own", "--parser", "user_parser:parse_payload", "--source", "own"]
            command = [sys.executable, "-P", "-m", "claimwatch", role, *ingest_options]
        else:
            command = [sys.executable, "-c", SCORER_SCRIPT, role]
        log_path = self._directory / f"{len(self._processes)}-{role}.log"
        with log_path.open("w") as log_file:
            environment = os.environ | self.settings.to_environment()
            worker = subprocess.Popen(command, env=environment, cwd=self._directory, stderr=log_file)
        worker.log_path = log_path
        self._processes.append(worker)
        self.workers[role].append(worker)

    def wait_until_started(self):
        """Call this before a fault: a starting worker exits if a server is down, whereas a running one must retry."""
        for worker in self._iter_workers():
            while " running." not in worker.log_path.read_text():
                assert worker.poll() is None, worker.log_path.read_text()
                time.sleep(0.1)

    def read_exited_worker_logs(self):
        return [worker.log_path.read_text() for worker in self._iter_workers() if worker.poll() is not None]

    def _iter_workers(self):
        return itertools.chain.from_iterable(self.workers.values())

    def kill_worker(self, rng):
        role = rng.choice(list(self.workers))
        self.workers[role].pop().kill()
        self.start_worker(role)

    def scale_up_and_down(self, rng):
        """Scale each role to three workers, then kill one and terminate another."""
        for role in [*self.workers] * 2:
            self.start_worker(role)
        self.wait_until_started()
        time.sleep(rng.uniform(2, 5))
        for workers in self.workers.values():
            rng.shuffle(workers)
            workers.pop().kill()
            _terminate_worker(workers.pop())

    def pause_past_session_timeout(self, rng):
        role = rng.choice(list(self.workers))
        paused_worker = self.workers[role].pop()
        paused_worker.send_signal(signal.SIGSTOP)
        self.start_worker(role)
        time.sleep(SESSION_SECONDS)
        self.wait_until_started()
        time.sleep(rng.uniform(1, 4))
        paused_worker.send_signal(signal.SIGCONT)
        time.sleep(2)
        assert paused_worker.poll() is None, paused_worker.log_path.read_text()
        paused_worker.kill()

    def restart_kafka(self, rng):
        self._restart_server("kafka", rng.choice([signal.SIGKILL, signal.SIGTERM]))

    def restart_postgres(self, rng):
        self._restart_server("postgres", rng.choice([signal.SIGQUIT, signal.SIGINT]))

    def _restart_server(self, name, signal_number):
        server = psutil.Process(int(Path(self._home, name, "run", "pid").read_text()))
        address = get_running_servers(self._home)[name]
        server.send_signal(signal_number)
        psutil.wait_procs([server], 60)
        assert self._exit_stack.enter_context(lease_servers(self._home, [name], print)) == {name: address}

    def drop_connections(self, rng):
        """Shut down every TCP socket of the workers, to Kafka and to Postgres."""
        syscall, dropped_count = ctypes.CDLL(None).syscall, 0
        for worker in self._iter_workers():
            process_fd = syscall(_PIDFD_OPEN_SYSCALL, worker.pid, 0)
            assert process_fd >= 0, f"pidfd_open failed for the worker {worker.pid}"
            for connection in psutil.Process(worker.pid).net_connections("tcp"):
                if (socket_fd := syscall(_PIDFD_GETFD_SYSCALL, process_fd, connection.fd, 0)) >= 0:
                    with suppress(OSError), socket.socket(fileno=socket_fd) as worker_socket:
                        worker_socket.shutdown(socket.SHUT_RDWR)
                        dropped_count += 1
            os.close(process_fd)
        print(f"{dropped_count} connections dropped")

    def inject_out_of_memory(self, rng):
        """Restart the scorer with limited memory, after a pause in which the backlog grows into a large batch."""
        _terminate_worker(self.workers["scorer"].pop())
        (self._directory / "limit-memory").touch()
        time.sleep(rng.uniform(1, 3))
        self.start_worker("scorer")
        deadline = time.monotonic() + 120
        while not (self._directory / "oom-raised").exists():
            assert time.monotonic() < deadline
            time.sleep(0.1)
        time.sleep(0.5)
        for name in ("limit-memory", "oom-raised"):
            (self._directory / name).unlink()


def _terminate_worker(worker):
    worker.terminate()
    assert worker.wait(90) == 0, worker.log_path.read_text()


FAULTS = [
    FaultInjectingDeployment.kill_worker,
    FaultInjectingDeployment.scale_up_and_down,
    FaultInjectingDeployment.pause_past_session_timeout,
    FaultInjectingDeployment.restart_kafka,
    FaultInjectingDeployment.restart_postgres,
    FaultInjectingDeployment.drop_connections,
    FaultInjectingDeployment.inject_out_of_memory,
]
