"""Alembic migrations. `versions/NNNN_name.py` has the revision `NNNN`. A released migration is immutable."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from claimwatch.schemas.errors import ClaimwatchError

_DIRECTORY = Path(__file__).parent
REVISIONS = sorted(path.name[:4] for path in (_DIRECTORY / "versions").glob("[0-9]*.py"))
HEAD = REVISIONS[-1]


def upgrade(connect: Callable[[], Any], revision: str = HEAD) -> None:
    """Migrate the database to `revision` in one transaction. An advisory lock serializes concurrent callers."""
    import sqlalchemy
    from alembic import command, config

    engine = sqlalchemy.create_engine("postgresql+psycopg://", creator=connect, poolclass=sqlalchemy.NullPool)
    with engine.begin() as connection:
        connection.exec_driver_sql("select pg_advisory_xact_lock(hashtextextended('claimwatch migration', 0))")
        alembic_config = config.Config(attributes={"connection": connection})
        alembic_config.set_main_option("script_location", str(_DIRECTORY).replace("%", "%%"))
        try:
            command.upgrade(alembic_config, revision)
        except sqlalchemy.exc.DBAPIError as error:
            raise ClaimwatchError(
                f"Cannot create or upgrade the tables: {str(error.orig).splitlines()[0]}. "
                "Have their owner run `claimwatch init`, in a database or schema that only claimwatch uses."
            ) from None
