import pytest
from msgspec.structs import replace

from claimwatch.agents.storage.sources import add_source, list_sources, require_source
from claimwatch.infra.clients.postgres import open_database
from claimwatch.schemas.errors import ClaimwatchError


def test_sources_are_listed_in_order_without_the_empty_name(deployment):
    with open_database(deployment.settings) as connection:
        for source in ("x", "", "bluesky"):
            add_source(connection, deployment.settings, source)
        assert list_sources(connection) == ["bluesky", "x"]
        assert [list_sources(connection, source) for source in ("x", "absent", "")] == [["x"], [], []]


def test_window_length_of_a_source_is_immutable(deployment):
    with open_database(deployment.settings) as connection:
        assert add_source(connection, replace(deployment.settings, window_seconds=30), "x") == 30
        assert add_source(connection, deployment.settings, "x") == 30
        with pytest.raises(ClaimwatchError, match="windows of 30 s, not 90 s"):
            require_source(connection, replace(deployment.settings, window_seconds=90), "x")
