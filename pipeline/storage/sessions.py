"""Database access for the dashboard and for commands that do not use Kafka."""

from collections.abc import Iterator
from contextlib import contextmanager

import psycopg

from claimwatch.infra.clients.postgres import Connection, connect_database, create_permission_error, open_database
from claimwatch.pipeline.runtime.connections import connect_servers
from claimwatch.schemas.errors import ClaimwatchError
from claimwatch.schemas.settings import Settings

QUERY_TIMEOUT_SECONDS = 30
READ_ONLY_ERRORS = (psycopg.errors.InsufficientPrivilege, psycopg.errors.ReadOnlySqlTransaction)
"""Raised by a write through a read-only role, or to a replica."""


@contextmanager
def prepare_database() -> Iterator[Settings]:
    """Yield settings whose database is reachable and migrated.

    A lost connection or a missing privilege inside the block is re-raised as `ClaimwatchError`.
    """
    with connect_servers(["postgres"]) as settings:
        open_database(settings).close()
        try:
            yield settings
        except READ_ONLY_ERRORS as error:
            raise create_permission_error(error) from None
        except psycopg.OperationalError as error:
            raise ClaimwatchError(f"Postgres: {str(error).splitlines()[0]}. Run this command again.") from None


@contextmanager
def open_snapshot_transaction(settings: Settings, timeout_seconds: int = QUERY_TIMEOUT_SECONDS) -> Iterator[Connection]:
    """Open a repeatable-read transaction in UTC. `timeout_seconds` limits each statement; 0 is no limit."""
    with connect_database(settings) as connection, connection.transaction():
        connection.execute(
            "set transaction isolation level repeatable read; set local timezone = 'UTC'; set local jit = off; "
            f"set local random_page_cost = 1.1; set local statement_timeout = '{timeout_seconds}s'"
        )
        yield connection
