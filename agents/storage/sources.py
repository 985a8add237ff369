"""The `sources` table, which holds each source's window length."""

from claimwatch.infra.clients.postgres import Connection, fetch_scalar
from claimwatch.schemas.errors import ClaimwatchError
from claimwatch.schemas.settings import DEFAULT_WINDOW_SECONDS, Settings
from claimwatch.schemas.timestamps import SECOND


def add_source(connection: Connection, settings: Settings, source: str) -> int:
    """Insert `source` if it does not exist, and return its window length in seconds, which is immutable."""
    query = "select window_seconds from sources where source = %s"
    if (window_seconds := fetch_scalar(connection, query, source)) is None:
        row = source, settings.window_seconds or DEFAULT_WINDOW_SECONDS
        connection.execute("insert into sources values (%s, %s) on conflict do nothing", row)
        window_seconds = fetch_scalar(connection, query, source)
    return int(window_seconds)


def require_source(connection: Connection, settings: Settings, source: str) -> None:
    """Call `add_source`, and raise `ClaimwatchError` if `settings.window_seconds` differs from the stored length."""
    window_seconds = add_source(connection, settings, source)
    if settings.window_seconds not in (None, window_seconds):
        raise ClaimwatchError(
            f"The source {source!r} has windows of {window_seconds} s, not {settings.window_seconds} s. "
            "Use a different --source for this run."
        )


def list_sources(connection: Connection, source: str | None = None) -> list[str]:
    """Return the sorted names of all sources or, if `source` is given, `[source]` if it exists and `[]` if not.

    The source `''` is never listed. It has no posts, only the dead letters of undecodable records on the posts topic.
    """
    query = "select source from sources where source = coalesce(%s, source) and source <> '' order by 1"
    return [name for (name,) in connection.execute(query, (source,))]


def get_window_lengths(connection: Connection) -> dict[str, int]:
    """Return the window length in microseconds, by source."""
    rows = connection.execute("select source, window_seconds from sources")
    return {source: window_seconds * SECOND for source, window_seconds in rows}
