"""Local Kafka and PostgreSQL servers, shared by all commands that use the same home directory.

A command holds a lease (a shared file lock) on each server that it uses. A `supervisor` process, in a separate session,
starts the server and stops it when no lease remains, even if the commands were killed.
"""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Literal

from claimwatch.infra.local_stack.errors import StackError
from claimwatch.infra.local_stack.file_lock import FileLock
from claimwatch.infra.local_stack.server_directory import DISPLAY_NAMES, ServerDirectory, read_text_or_empty

POLL_INTERVAL_SECONDS = 0.02
START_TIMEOUT_SECONDS = 300
"""Measured from the end of any download. Long enough for crash recovery."""
STOP_TIMEOUT_SECONDS = 60


@contextmanager
def lease_servers(
    home: Path, names: Collection[Literal["kafka", "postgres"]], log_progress: Callable[[str], None]
) -> Iterator[dict[str, str]]:
    """Lease the servers in `names`, starting them if necessary, and yield their addresses once all accept clients.

    `log_progress` receives one line per startup step. On exit, this blocks until each server without another lease has
    stopped. Server data is preserved.

    While PostgreSQL is leased, libpq's `PG*` variables are removed from `os.environ`, because they describe the user's
    other servers and `PGPASSWORD` would override the passfile in the address. That affects the whole process, so only
    commands may call this function: the library API must not.

    Raises:
        StackError: A server could not be downloaded, started or stopped.
    """
    leases: list[_Lease] = []
    with ExitStack() as cleanup:
        cleanup.callback(_release_leases, leases)
        try:
            for name in dict.fromkeys(names):
                leases.append(_Lease(_create_server_directory(home, name)))
                leases[-1].acquire()
            pending_leases = leases
            while pending_leases := [lease for lease in pending_leases if not lease.poll_readiness(log_progress)]:
                time.sleep(POLL_INTERVAL_SECONDS)
        except OSError as error:
            raise StackError(
                f"Cannot store the local servers in {home}: {error.strerror}. "
                "Set CLAIMWATCH_HOME to a writable directory on a local disk."
            ) from error
        if "postgres" in names:
            libpq_variables = {key: os.environ.pop(key) for key in list(os.environ) if key.startswith("PG")}
            cleanup.callback(os.environ.update, libpq_variables)
        yield {lease.directory.path.name: read_text_or_empty(lease.directory.address) for lease in leases}


def get_running_servers(home: Path) -> dict[str, str]:
    """Return the address of each running server under `home`, by name. Takes no lease and creates no file."""
    addresses = {}
    for name in DISPLAY_NAMES:
        directory = ServerDirectory(home.expanduser() / name)
        if os.access(directory.server_lock, os.W_OK):
            with closing(FileLock(directory.server_lock)) as server_lock:
                if server_lock.is_locked_exclusively() and directory.is_accepting_connections():
                    addresses[name] = read_text_or_empty(directory.address)
    return addresses


def _create_server_directory(home: Path, name: str) -> ServerDirectory:
    directory = ServerDirectory(home.expanduser().resolve() / name)
    for path in (directory.path.parent, directory.path):
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    if directory.path.stat().st_uid != os.geteuid():
        raise StackError(f"{directory.path} belongs to another user. Run as that user, or set CLAIMWATCH_HOME.")
    directory.run.mkdir(mode=0o700, exist_ok=True)
    return directory


def _release_leases(leases: list[_Lease]) -> None:
    """Release all `leases` before waiting for any server, so that the servers stop concurrently."""
    with ExitStack() as cleanup:
        for lease in leases:
            lease.release()
            cleanup.callback(lease.close)
            cleanup.callback(lease.wait_until_stopped_or_leased)


class _Lease:
    """One command's lease on one server."""

    def __init__(self, directory: ServerDirectory) -> None:
        self.directory = directory
        self._state_lock = FileLock(directory.state_lock)
        self._lease_lock = FileLock(directory.lease_lock)
        self._supervisor_lock = FileLock(directory.supervisor_lock)
        self._server_lock = FileLock(directory.server_lock)
        self._has_started_server = False
        self._logged_line_count = 0
        self._start_deadline = time.monotonic() + START_TIMEOUT_SECONDS

    def acquire(self) -> None:
        """Take the lease. Blocks while the server is stopping."""
        with self._state_lock.lock_exclusively():
            self._lease_lock.acquire(shared=True)

    def release(self) -> None:
        self._lease_lock.release()

    def poll_readiness(self, log_progress: Callable[[str], None]) -> bool:
        """Return whether the server accepts clients. Starts it, at most once, if it is not running."""
        directory = self.directory
        with self._state_lock.lock_exclusively():
            if not self._supervisor_lock.is_locked_exclusively():
                if not self._server_lock.is_locked_exclusively():
                    if self._has_started_server:
                        raise StackError(
                            read_text_or_empty(directory.error)
                            or f"{directory.display_name} exited during startup. See {directory.log}."
                        )
                    self._has_started_server, self._logged_line_count = True, 0
                    directory.clear_start_files()
                self._start_supervisor()
            if self._server_lock.is_locked_exclusively() and directory.is_accepting_connections():
                return True
        progress_lines = read_text_or_empty(directory.progress).split("\n")[:-1]
        for line in progress_lines[self._logged_line_count :]:
            log_progress(line)
        self._logged_line_count = len(progress_lines)
        if not directory.address.exists():
            self._start_deadline = time.monotonic() + START_TIMEOUT_SECONDS
        elif time.monotonic() > self._start_deadline:
            raise StackError(
                f"{directory.display_name} did not accept connections within {START_TIMEOUT_SECONDS} s. "
                f"See {directory.log}."
            )
        return False

    def wait_until_stopped_or_leased(self) -> None:
        """Block until the server and its supervisor have exited, or another command holds a lease."""
        deadline = time.monotonic() + STOP_TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            with self._state_lock.lock_exclusively():
                if self._lease_lock.is_locked():
                    return
                if not self._supervisor_lock.is_locked_exclusively():
                    if not self._server_lock.is_locked_exclusively():
                        return
                    self._start_supervisor()
            time.sleep(POLL_INTERVAL_SECONDS)
        raise StackError(
            f"{self.directory.display_name} did not stop within {STOP_TIMEOUT_SECONDS} s. See {self.directory.log}."
        )

    def close(self) -> None:
        for lock in (self._state_lock, self._lease_lock, self._supervisor_lock, self._server_lock):
            lock.close()

    def _start_supervisor(self) -> None:
        """The supervisor inherits its lock already acquired, so a second one cannot start in between."""
        with closing(FileLock(self.directory.supervisor_lock)) as lock, self.directory.log.open("ab") as log_file:
            lock.acquire()
            subprocess.run(  # Returns immediately, because the supervisor forks.
                [sys.executable, "-P", "-m", "claimwatch.infra.local_stack.supervisor", self.directory.path],
                stdin=subprocess.DEVNULL,
                stdout=log_file,
                stderr=log_file,
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )
