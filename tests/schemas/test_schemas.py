import subprocess
import sys

import msgspec
import pytest
import sqlalchemy
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from hypothesis import given
from hypothesis import strategies as st

from claimwatch.infra.clients.postgres import connect_database, open_database
from claimwatch.schemas.errors import ClaimwatchError
from claimwatch.schemas.serialization import MAGIC_BYTES, MAX_PACKED_BYTES, encode_record, pack_records, unpack_records
from claimwatch.schemas.settings import Settings
from claimwatch.schemas.tables import list_tables_with_columns, metadata

DECODER = msgspec.msgpack.Decoder(list[bytes])


def test_migrations_match_the_declared_tables(deployment):
    open_database(deployment.settings).close()
    engine = sqlalchemy.create_engine(
        "postgresql+psycopg://", creator=lambda: connect_database(deployment.settings, False)
    )
    with engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []
    engine.dispose()


def test_metadata_contains_every_migrated_table(deployment):
    """Retention and `doctor` would silently skip a table whose module `schemas.tables` does not import."""
    migrated_tables = deployment.fetch_rows("select tablename from pg_tables where schemaname = current_schema")
    script = "from claimwatch.schemas.tables import metadata; print(*metadata.tables)"
    # A new process, because this one may have imported the table modules by another route.
    declared_tables = subprocess.check_output([sys.executable, "-P", "-c", script], text=True).split()
    assert set(declared_tables) == {name for (name,) in migrated_tables} - {"alembic_version"}


def test_tables_are_listed_by_their_columns():
    assert list_tables_with_columns("claim_id", "window_start") == ["scores", "verdict_history"]


@given(st.lists(st.integers(0, 2 * MAX_PACKED_BYTES).map(bytes), max_size=8))
def test_packing_preserves_order_and_only_single_records_exceed_the_limit(records):
    values = [(value, unpack_records(value, DECODER)) for value in pack_records(map(encode_record, records))]
    assert [record for _, unpacked in values for record in unpacked] == records
    assert all(len(value) <= MAX_PACKED_BYTES + 16 or len(unpacked) == 1 for value, unpacked in values)


def test_newer_format_is_a_fatal_error_instead_of_a_decode_error():
    with pytest.raises(ClaimwatchError, match="format 2, from a newer claimwatch"):
        unpack_records(MAGIC_BYTES + b"\x02\x90", DECODER)


def test_settings_round_trip_through_the_environment():
    settings = Settings.from_environment(
        {"CLAIMWATCH_PARTITIONS": "12", "CLAIMWATCH_KAFKA": "", "CLAIMWATCH_KEEP_HOURS": "0"}
    )
    assert (settings.partitions, settings.keep_hours) == (12, 0)
    assert Settings.from_environment(settings.to_environment()) == settings


def test_invalid_setting_error_names_the_variable():
    with pytest.raises(ClaimwatchError, match="CLAIMWATCH_PARTITIONS"):
        Settings.from_environment({"CLAIMWATCH_PARTITIONS": "many"})
