"""A temporary SQLite database, which keeps memory use independent of the size of an archive."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

from claimwatch.schemas.errors import ClaimwatchError

_DISK_ERROR_CODES = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN)


@contextmanager
def open_temporary_database() -> Iterator[sqlite3.Connection]:
    """Yield an empty database. SQLite unlinks the file when it opens it, so a crash leaves no post text on disk."""
    with closing(sqlite3.connect("", check_same_thread=False)) as database:
        database.executescript("pragma page_size = 16384; pragma journal_mode = off; pragma cache_size = -49152")
        try:
            yield database
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF not in _DISK_ERROR_CODES:
                raise
            raise ClaimwatchError(
                f"Cannot write a temporary file: {error}. Set TMPDIR to a directory with enough free space."
            ) from None
