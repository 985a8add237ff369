"""Postgres connections, worker transactions and bulk transfer."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import msgspec
import psycopg
from psycopg.conninfo import conninfo_to_dict

from claimwatch.schemas import migrations
from claimwatch.schemas.errors import ClaimwatchError, ServerUnavailableError
from claimwatch.schemas.settings import Settings

if TYPE_CHECKING:
    from sqlalchemy import Table

Connection = psycopg.Connection[tuple[Any, ...]]

POSTGRES_EPOCH = 946_684_800_000_000
"""2000-01-01 in Unix microseconds. Binary COPY takes a timestamp as microseconds since then."""

TEXT_ARRAY_SQL = "array(select json_array_elements_text(%s::json))"
"""SQL for a text array parameter encoded by `to_json`, which is many times faster than psycopg's array adapter."""

INDEX_SCANS_ONLY_SQL = "; ".join(
    f"set local {option} = off" for option in ("enable_seqscan", "enable_hashjoin", "enable_mergejoin", "jit")
)
"""Workers look rows up by key. By default, the planner scans any table that was empty when it was last analysed."""

TRANSIENT_ERRORS = (
    ServerUnavailableError,
    psycopg.OperationalError,
    psycopg.errors.IdleInTransactionSessionTimeout,
    psycopg.errors.ReadOnlySqlTransaction,  # Raised by a standby until the failover completes.
)

_COPY_TYPES = {
    "Text": "text",
    "BigInteger": "int8",
    "Integer": "int4",
    "Double": "float8",
    "Boolean": "bool",
    "ARRAY": "text[]",
    "JSONB": "jsonb",
}


class Database:
    """The connection of one worker thread. Reconnects at the next transaction after a failure or `close`."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._connection = open_database(settings)

    @contextmanager
    def transaction(self, repeatable_read: bool = False) -> Iterator[Connection]:
        """Open a transaction in which the planner prefers index scans; see `allow_full_scans`.

        Postgres aborts it after it is idle for three session timeouts, so a frozen worker loses its locks.
        """
        if self._connection.closed:
            self._connection = connect_database(self._settings)
        isolation_sql = "set transaction isolation level repeatable read; " if repeatable_read else ""
        timeout_sql = f"set local idle_in_transaction_session_timeout = '{3 * self._settings.session_seconds}s'"
        try:
            with self._connection.transaction():
                self._connection.execute(f"{isolation_sql}{INDEX_SCANS_ONLY_SQL}; {timeout_sql}")
                yield self._connection
        except TRANSIENT_ERRORS:
            self.close()
            raise
        except psycopg.errors.InsufficientPrivilege as error:
            raise create_permission_error(error) from None

    def close(self) -> None:
        self._connection.close()


def allow_full_scans(connection: Connection) -> None:
    """Allow sequential scans and hash joins in the rest of a `Database.transaction` that reads whole tables."""
    connection.execute("set local enable_seqscan = default; set local enable_hashjoin = default")


def parse_connection_parameters(settings: Settings) -> dict[str, Any]:
    """Return libpq's parameters from a URL (libpq's or SQLAlchemy's form) or a `key=value` string."""
    try:
        return dict(conninfo_to_dict(re.sub(r"^postgres(ql)?\+\w+://", "postgresql://", settings.database)))
    except psycopg.ProgrammingError:
        raise ClaimwatchError("CLAIMWATCH_DATABASE should look like postgresql://user:password@host:5432/db") from None


def format_database_address(settings: Settings) -> str:
    """Return the database's address with any password masked."""
    masked_address = re.sub(r"(://[^:/@]*):.*@", r"\1:***@", settings.database)
    return re.sub(r"(password\s*=\s*)('(\\.|[^'])*'|\S*)", r"\1***", masked_address)


def connect_database(settings: Settings, autocommit: bool = True) -> Connection:
    """Connect without prepared statements or session settings, so that a transaction pooler can be used."""
    defaults = {"connect_timeout": 10, "application_name": "claimwatch", "client_encoding": "utf8"}
    keepalive = {"keepalives_idle": 10, "keepalives_interval": 5, "keepalives_count": 4}
    parameters: dict[str, Any] = defaults | keepalive | parse_connection_parameters(settings)
    if "@" in str(parameters.get("host")) or not re.fullmatch(r"[\d,]*", str(parameters.get("port", ""))):
        raise ClaimwatchError("CLAIMWATCH_DATABASE has a bad host or port. In a password, write @ as %40, / as %2F.")
    try:
        return psycopg.connect(autocommit=autocommit, prepare_threshold=None, **parameters)
    except psycopg.OperationalError as error:
        cause = str(error).strip().splitlines()[0].rpartition("failed: ")[2]
        address = format_database_address(settings)
        raise ServerUnavailableError(f"Cannot reach the Postgres database at {address}: {cause}") from None


def open_database(settings: Settings) -> Connection:
    """Connect, and apply any pending migrations. Raises `ClaimwatchError` for the schema of a later release."""
    connection = connect_database(settings)
    try:
        if get_schema_revision(connection) != migrations.HEAD:
            migrations.upgrade(lambda: connect_database(settings, autocommit=False))
    except BaseException:
        connection.close()
        raise
    return connection


def get_schema_revision(connection: Connection) -> str | None:
    """Return the last applied migration, if any. Raises `ClaimwatchError` if this release does not know it."""
    try:
        revision: str | None = fetch_scalar(connection, "select max(version_num) from alembic_version")
    except psycopg.errors.UndefinedTable:
        return None
    except psycopg.errors.InsufficientPrivilege as error:
        raise create_permission_error(error) from None
    if revision is not None and revision not in migrations.REVISIONS:
        raise ClaimwatchError(
            f"The database has schema {revision}, and this claimwatch knows up to {migrations.HEAD}. Upgrade "
            "claimwatch; or, if the tables are another program's, give claimwatch a database or schema of its own."
        )
    return revision


def create_permission_error(error: psycopg.Error) -> ClaimwatchError:
    return ClaimwatchError(f"Postgres: {error.diag.message_primary}. `claimwatch init --print` lists the grants.")


def fetch_scalar(connection: Connection, query: str, *parameters: Any) -> Any:
    """Return the first value of the first row, or None if there is no row."""
    row = connection.execute(query, parameters or None).fetchone()
    return row[0] if row else None


def to_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def format_lateral_lookup_sql(lookup_sql: str, rows: str = "%s") -> str:
    """Return a FROM item that runs `lookup_sql` for each element `r` of the JSON array `rows`, aliased `found`.

    With a plain join, the planner scans a whole index and compares every pair whenever its statistics make the
    source or the model look rare, as they do for each new one.
    """
    return f"json_array_elements({rows}::json) r cross join lateral ({lookup_sql} offset 0) found"


def format_microseconds_sql(column: str) -> str:
    """Return SQL that converts the timestamp `column` to Unix microseconds."""
    return f"(extract(epoch from {column}) * 1000000)::int8"


def format_timestamp_sql(value: str) -> str:
    """Return SQL that converts the expression `value` from Unix microseconds to a timestamp."""
    return f"(timestamptz 'epoch' + {value} / 1000000 * interval '1 s' + mod({value}, 1000000) * interval '1 us')"


def copy_rows(connection: Connection, table: Table, rows: Iterable[Sequence[Any]], time_type: str = "int8") -> None:
    """Append `rows`, which have every column of `table` in order.

    Timestamps are microseconds since `POSTGRES_EPOCH`, or datetimes if `time_type` is "timestamptz".
    """
    types = _COPY_TYPES | {"DateTime": time_type}
    column_names = ", ".join(f'"{column.name}"' for column in table.columns)
    with connection.cursor().copy(f"copy {table.name} ({column_names}) from stdin (format binary)") as stream:
        stream.set_types([types[type(column.type).__name__] for column in table.columns])
        for row in rows:
            stream.write_row(row)
