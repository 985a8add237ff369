"""Creates the ACLs, tables, roles and grants. Every step is idempotent."""

from collections.abc import Iterable

import psycopg

from claimwatch.infra.clients.kafka_acls import create_acls
from claimwatch.infra.clients.kafka_admin import Cluster
from claimwatch.infra.clients.postgres import Connection, connect_database, fetch_scalar, open_database
from claimwatch.pipeline.operations.permissions import (
    Resource,
    build_role_statements,
    build_schema_statements,
    format_principal,
    iter_postgres_resources,
)
from claimwatch.schemas.errors import ClaimwatchError
from claimwatch.schemas.settings import Settings


def create_worker_acls(cluster: Cluster, resources: Iterable[Resource], user: str) -> None:
    acls = [(resource.kind, resource.name, operation) for resource in resources for operation in resource.permissions]
    create_acls(cluster, format_principal(user), acls)


def provision_tables(settings: Settings, schema: str | None, worker_role: str | None, analyst_role: str | None) -> str:
    """Create or migrate the tables, grant each given role its privileges, and return the tables' schema."""
    if schema:
        _create_schema(settings, schema)
    with open_database(settings) as connection:
        schema = _find_table_schema(connection) or ""
        if (owner := fetch_scalar(connection, "select current_user")) in (worker_role, analyst_role):
            raise ClaimwatchError(f"The role {owner} owns the tables. Use other roles for --workers and --analysts.")
        if (worker_role or analyst_role) and (table := _find_unrelated_table(connection, schema)):
            raise ClaimwatchError(
                f"The schema {schema} also contains the table {table}, which the grants would expose. Give claimwatch "
                "a schema or database of its own, or adapt the SQL of `claimwatch init --print`."
            )
        statements = []
        if worker_role:
            statements += build_role_statements(schema, worker_role, can_write=True)
        if analyst_role:
            statements += build_role_statements(schema, analyst_role, can_write=False)
        _execute_statements(connection, statements)
    return schema


def _create_schema(settings: Settings, schema: str) -> None:
    """Create `schema`, and verify that it is the default schema of a new connection."""
    with connect_database(settings) as connection:
        if (existing_schema := _find_table_schema(connection)) not in (None, schema):
            raise ClaimwatchError(f"The tables are already in the schema {existing_schema}. Omit --schema.")
        _execute_statements(connection, build_schema_statements(schema))
    with connect_database(settings) as connection:
        if fetch_scalar(connection, "select current_schema") != schema:
            raise ClaimwatchError(
                f"A new connection does not start in the schema {schema}. Run `claimwatch init` directly on Postgres, "
                "not through a pooler, and with no search_path in CLAIMWATCH_DATABASE."
            )


def _find_table_schema(connection: Connection) -> str | None:
    """Return the schema of claimwatch's tables, or None if they are not on the search path."""
    query = "select nspname from pg_class c join pg_namespace n on n.oid = relnamespace where c.oid = to_regclass(%s)"
    schema: str | None = fetch_scalar(connection, query, "verdict_history")
    return schema


def _find_unrelated_table(connection: Connection, schema: str) -> str | None:
    query = "select min(tablename) from pg_tables where schemaname = %s and tablename <> all(%s)"
    table: str | None = fetch_scalar(
        connection, query, schema, [resource.name for resource in iter_postgres_resources()]
    )
    return table


def _execute_statements(connection: Connection, statements: Iterable[str]) -> None:
    try:
        with connection.transaction():
            for statement in statements:
                connection.execute(statement)
    except psycopg.ProgrammingError as error:
        raise ClaimwatchError(
            f"Postgres: {error.diag.message_primary}. `claimwatch init --print` gives the SQL for an administrator."
        ) from None
