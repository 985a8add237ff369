"""The process that execs a server: `python -P -m claimwatch.infra.local_stack.launcher DIRECTORY`.

Downloads and first-time initialization run in this process, so the supervisor can stop them as it stops the server.
"""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn, Protocol

from claimwatch.infra.local_stack import kafka, postgres
from claimwatch.infra.local_stack.errors import StackError
from claimwatch.infra.local_stack.server_directory import ServerDirectory, write_text_atomically


class Server(Protocol):
    """The interface that the `kafka` and `postgres` modules implement."""

    STOP_SIGNAL: signal.Signals

    def exec_server(self, directory: ServerDirectory) -> NoReturn:
        """Download and initialize what is missing, write `directory.address`, and exec the server."""

    def is_ready(self, directory: ServerDirectory) -> bool:
        """Return whether the server's log reports readiness. An open port could belong to another process."""


SERVERS: dict[str, Server] = {"kafka": kafka, "postgres": postgres}


def main(directory: ServerDirectory) -> None:
    # Reset the inherited signal dispositions and mask. Immediate termination is safe: every step is idempotent.
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    os.umask(0o022)  # PostgreSQL's unprivileged account must be able to read files that root downloads.
    try:
        write_text_atomically(directory.pid, str(os.getpid()))
        SERVERS[directory.path.name].exec_server(directory)
    except StackError as error:
        write_text_atomically(directory.error, str(error))
    except OSError as error:
        write_text_atomically(directory.error, f"Cannot set up {directory.display_name}: {error}.")


if __name__ == "__main__":
    main(ServerDirectory(Path(sys.argv[1])))
