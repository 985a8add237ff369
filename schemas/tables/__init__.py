"""The metadata of every table. Retention and `doctor` cover only the tables of the modules imported here."""

from claimwatch.schemas.tables import core, dashboard, enrichment, feeds
from claimwatch.schemas.tables.core import metadata

__all__ = ["core", "dashboard", "enrichment", "feeds", "list_tables_with_columns", "metadata"]


def list_tables_with_columns(*columns: str) -> list[str]:
    """Return the sorted names of the tables that have all of `columns`."""
    return [name for name, table in sorted(metadata.tables.items()) if all(column in table.c for column in columns)]
