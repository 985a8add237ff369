"""The Postgres advisory locks. Each is released when the transaction ends.

To prevent deadlocks, a transaction takes its source locks in sorted order, and then the retention lock. The keys
include the schema name, and must not change: workers of different releases can share a database.
"""

from claimwatch.infra.clients.postgres import Connection


def lock_source(connection: Connection, source: str) -> None:
    """Block until no other transaction can write the posts of `source`."""
    connection.execute("select pg_advisory_xact_lock(hashtextextended(current_schema || ' ' || %s, 0))", (source,))


def lock_retention(connection: Connection, *, shared: bool) -> None:
    """Take the lock that prevents writing rows for a claim while the claim is removed.

    Writers of per-claim rows take it `shared`. Retention, and a change of the active topics, take it exclusively.
    """
    function = "pg_advisory_xact_lock_shared" if shared else "pg_advisory_xact_lock"
    connection.execute(f"select {function}(hashtextextended(current_schema || ' retention', 1))")
