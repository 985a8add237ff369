"""The files through which commands, the supervisor and the launcher of one server communicate."""

import os
import socket
from contextlib import ExitStack
from pathlib import Path

HOST = "127.0.0.1"
DISPLAY_NAMES = {"kafka": "Kafka", "postgres": "PostgreSQL"}


class ServerDirectory:
    """The paths under `HOME/kafka` or `HOME/postgres`. Files under `run` describe the latest start, and may be stale.

    The file names are a stored format: different releases share a running server through them.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.display_name = DISPLAY_NAMES[path.name]
        self.data = path / "data"
        self.log = path / "server.log"
        self.rotated_log = path / "server.log.1"
        self.ports = path / "ports"
        """Space-separated port numbers, with the client port first."""

        self.run = path / "run"
        self.state_lock = self.run / "gate.lock"
        """Serializes taking a lease, testing for leases, starting a supervisor and stopping the server."""
        self.lease_lock = self.run / "lease.lock"
        """Held in shared mode by each command that uses the server."""
        self.supervisor_lock = self.run / "keeper.lock"
        """Held by the supervisor."""
        self.server_lock = self.run / "alive.lock"
        """Held by the launcher, and inherited by every process of the server."""
        self.pid = self.run / "pid"
        self.progress = self.run / "progress"
        """The launcher's progress messages, one per line."""
        self.error = self.run / "error"
        """The error message of a failed start."""
        self.address = self.run / "address"
        """Written by the launcher immediately before it execs the server."""
        self.ready = self.run / "ready"
        """Created by the supervisor when the server accepts clients."""

    def clear_start_files(self) -> None:
        """Delete the files that describe the previous start."""
        for path in (self.ready, self.address, self.error, self.progress, self.pid):
            path.unlink(missing_ok=True)

    def report_progress(self, message: str) -> None:
        """Send the one-line `message` to the commands that are waiting for this server."""
        with self.progress.open("a", encoding="utf-8") as file:
            file.write(message + "\n")

    def select_ports(self, count: int) -> list[int]:
        """Return `count` free loopback ports, preferring the previous ones so that addresses survive a restart."""
        previous_ports = [int(token) for token in read_text_or_empty(self.ports).split() if token.isdecimal()]
        ports = []
        with ExitStack() as listeners:
            for preferred_port in (previous_ports + [0] * count)[:count]:
                try:
                    listener = socket.create_server((HOST, preferred_port))
                except OSError:
                    listener = socket.create_server((HOST, 0))
                ports.append(listeners.enter_context(listener).getsockname()[1])
        write_text_atomically(self.ports, " ".join(map(str, ports)))
        return ports

    def is_accepting_connections(self) -> bool:
        """Return whether the server became ready and is still listening. Valid only while `server_lock` is held."""
        if not self.ready.exists():
            return False
        try:
            client_port = int(read_text_or_empty(self.ports).partition(" ")[0] or 0)
            socket.create_connection((HOST, client_port), timeout=2).close()
        except OSError:
            return False
        return True


def read_text_or_empty(path: Path) -> str:
    """Return the text of `path`, or "" if it does not exist."""
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except FileNotFoundError:
        return ""


def write_text_atomically(path: Path, text: str) -> None:
    """Replace `path` with a file of mode 0600 that contains `text`."""
    temporary_path = path.with_name(path.name + ".new")
    temporary_path.touch(mode=0o600)
    with temporary_path.open("w", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        os.fsync(file)
    temporary_path.replace(path)
