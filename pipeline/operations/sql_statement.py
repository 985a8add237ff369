"""Executes one user-supplied SQL statement, read-only by default."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg

from claimwatch.infra.clients.postgres import open_database
from claimwatch.schemas.errors import ClaimwatchError
from claimwatch.schemas.settings import Settings

_FETCH_SIZE = 5000
_ROW_QUERY_PATTERN = re.compile(
    r"(?:\s|\(|--[^\n]*\n|/\*.*?\*/)*+(?:select|with|values|table)\b", re.IGNORECASE | re.DOTALL
)
_NON_TRANSACTIONAL_PATTERN = re.compile(
    r"\s*(?:vacuum|reindex|(?:create|drop)\s+(?:unique\s+)?index\s+concurrently)\b", re.IGNORECASE
)


@contextmanager
def execute_statement(settings: Settings, statement: str, allow_write: bool) -> Iterator[psycopg.Cursor[Any]]:
    """Execute `statement` in UTC and yield its cursor. The transaction commits when the block exits.

    A read-only query streams its rows. A database error, also one raised while the block iterates the cursor, is
    re-raised as `ClaimwatchError`.
    """
    is_streamed = not allow_write and _ROW_QUERY_PATTERN.match(statement) is not None
    with open_database(settings) as connection:
        connection.read_only = not allow_write
        try:
            if allow_write and _NON_TRANSACTIONAL_PATTERN.match(statement):
                yield connection.execute(statement.encode())
                return
            with connection.transaction(), connection.cursor("rows" if is_streamed else "") as cursor:
                connection.execute("set local timezone = 'UTC'; set local cursor_tuple_fraction = 1")
                if isinstance(cursor, psycopg.ServerCursor):
                    cursor.itersize = _FETCH_SIZE
                # A server-side cursor and the binary format both use the extended protocol, which accepts only one
                # statement. The text therefore cannot commit the read-only transaction and continue.
                cursor.execute(statement.encode(), binary=not (is_streamed or allow_write))
                yield cursor
        except psycopg.Error as error:
            raise ClaimwatchError(_describe_error(error, is_streamed)) from None


def _describe_error(error: psycopg.Error, is_streamed: bool) -> str:
    if isinstance(error, psycopg.errors.ReadOnlySqlTransaction):
        return f"{error.diag.message_primary}. Add --write to allow it."
    if is_streamed and "data-modifying" in str(error):
        return "The query changes the database. Add --write to allow it."
    if "multiple commands" in str(error):
        return "The query has several statements. Run one statement at a time."
    return ". ".join(filter(None, (error.diag.message_primary or str(error), error.diag.message_hint)))
