"""Alembic's entry point. `claimwatch.schemas.migrations.upgrade` passes it an open connection."""

from alembic import context

context.configure(connection=context.config.attributes["connection"])
context.run_migrations()
