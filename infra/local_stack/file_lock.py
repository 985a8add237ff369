"""File locks. The kernel releases them when their holders exit, so they are never stale, even after a reboot."""

import fcntl
import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class FileLock:
    """An open `flock` file. Two instances with the same `path` exclude each other, even within one process."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("ab", buffering=0)
        _open_locks.add(self)

    def fileno(self) -> int:
        """Return the file descriptor. A child process that inherits it shares the lock until both have closed it."""
        return self._file.fileno()

    def acquire(self, *, shared: bool = False) -> None:
        fcntl.flock(self, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)

    def release(self) -> None:
        fcntl.flock(self, fcntl.LOCK_UN)

    def close(self) -> None:
        self._file.close()

    @contextmanager
    def lock_exclusively(self) -> Iterator[None]:
        try:
            self.acquire()
            yield
        finally:
            self.release()

    def is_locked_exclusively(self) -> bool:
        """Return whether another instance holds the lock in exclusive mode. Safe to call concurrently."""
        return self._is_blocked(fcntl.LOCK_SH)

    def is_locked(self) -> bool:
        """Return whether another instance holds the lock in any mode.

        The test briefly takes the lock, so callers must be serialized or they detect each other.
        """
        return self._is_blocked(fcntl.LOCK_EX)

    def _is_blocked(self, mode: int) -> bool:
        try:
            fcntl.flock(self, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        self.release()
        return False


def _close_inherited_locks() -> None:
    # A forked pool worker can outlive a killed command, and must not keep that command's servers running.
    for lock in _open_locks:
        lock.close()


_open_locks: weakref.WeakSet[FileLock] = weakref.WeakSet()
os.register_at_fork(after_in_child=_close_inherited_locks)
