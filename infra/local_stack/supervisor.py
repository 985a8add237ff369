"""The process that supervises one server: `python -P -m claimwatch.infra.local_stack.supervisor DIRECTORY`.

It starts the server (or takes over one whose supervisor was killed), marks it ready, rotates its log, and stops it when
no command holds a lease. It exits when the server does.
"""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

from claimwatch.infra.local_stack.file_lock import FileLock
from claimwatch.infra.local_stack.launcher import SERVERS
from claimwatch.infra.local_stack.server_directory import ServerDirectory, read_text_or_empty, write_text_atomically

MAX_LOG_BYTES = 2_000_000
MAX_START_ATTEMPTS = 3
# The time allowed for a graceful shutdown before SIGKILL. Both servers recover from SIGKILL.
SHUTDOWN_TIMEOUT_SECONDS = 20
SHUTDOWN_TIMEOUT_DURING_STARTUP_SECONDS = 1


class Supervisor:
    def __init__(self, directory: ServerDirectory) -> None:
        self._directory = directory
        self._server = SERVERS[directory.path.name]
        self._state_lock = FileLock(directory.state_lock)
        self._lease_lock = FileLock(directory.lease_lock)
        self._server_lock = FileLock(directory.server_lock)
        self._child: subprocess.Popen[bytes] | None = None
        self._server_pid = 0
        self._is_ready = False

    def run(self) -> None:
        directory = self._directory
        if self._is_server_running():
            self._server_pid, self._is_ready = int(read_text_or_empty(directory.pid)), directory.ready.exists()
            self._monitor_server()
            return
        for _ in range(MAX_START_ATTEMPTS):
            self._launch_server()
            if self._monitor_server() or self._is_ready or directory.error.exists():
                return
            if "Address already in use" not in read_text_or_empty(directory.log):
                break
            directory.ports.unlink()  # Another process bound a port between `select_ports` and the server's bind.
        log_lines = [
            line for line in read_text_or_empty(directory.log).splitlines() if line and not line.startswith("\t")
        ]
        summary = f"{directory.display_name} did not start. The end of {directory.log}:"
        write_text_atomically(directory.error, "\n  ".join([summary, *log_lines[-4:]]))

    def _is_server_running(self) -> bool:
        return self._server_lock.is_locked_exclusively()

    def _launch_server(self) -> None:
        directory = self._directory
        directory.clear_start_files()
        self._rotate_log()
        with closing(FileLock(directory.server_lock)) as server_lock:
            server_lock.acquire()
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-m", "claimwatch.infra.local_stack.launcher", directory.path],
                pass_fds=[server_lock.fileno()],
                start_new_session=True,
            )
        self._server_pid = self._child.pid

    def _monitor_server(self) -> bool:
        """Block until the server has exited. Return True if it was stopped because no lease remained."""
        try:
            while self._is_server_running():
                with self._state_lock.lock_exclusively():
                    if not self._lease_lock.is_locked():
                        self._stop_server()
                        return True
                if not self._is_ready and self._directory.address.exists() and self._server.is_ready(self._directory):
                    self._directory.ready.touch()
                    self._is_ready = True
                if self._is_ready and os.fstat(sys.stdout.fileno()).st_size > MAX_LOG_BYTES:
                    self._rotate_log()
                time.sleep(0.1 if self._is_ready else 0.02)
            return False
        finally:
            self._stop_server()  # An exception in the supervisor must not leave the server running.
            if self._child:
                self._child.wait()

    def _stop_server(self) -> None:
        timeout_seconds = SHUTDOWN_TIMEOUT_SECONDS if self._is_ready else SHUTDOWN_TIMEOUT_DURING_STARTUP_SECONDS
        for signal_number in (self._server.STOP_SIGNAL, signal.SIGKILL):
            if not self._is_server_running():
                return
            with suppress(ProcessLookupError, PermissionError):  # macOS rejects signals to a group of zombies.
                os.killpg(self._server_pid, signal_number)
            deadline = time.monotonic() + timeout_seconds
            while self._is_server_running() and time.monotonic() < deadline:
                time.sleep(0.01)

    def _rotate_log(self) -> None:
        """Copy and truncate the log. The server appends to the file directly, so that it survives its supervisor."""
        with suppress(OSError):  # On a full disk, discard the older lines and keep the server running.
            shutil.copyfile(self._directory.log, self._directory.rotated_log)
        os.ftruncate(sys.stdout.fileno(), 0)


if __name__ == "__main__":
    if os.fork():  # Detach from the process tree of the command, which may exit first.
        os._exit(0)
    Supervisor(ServerDirectory(Path(sys.argv[1]))).run()
