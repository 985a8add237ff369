"""The Postgres and SQLite post stores, and the `sources` table."""
