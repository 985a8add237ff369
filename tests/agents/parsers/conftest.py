import json

import pytest

from claimwatch.agents.parsers.dispatch import PayloadParser


@pytest.fixture
def parse_payload():
    """Return the items of a payload, given as bytes or as a JSON value. All payloads in these tests are synthetic."""

    def parse_payload(payload, expected_source=None, seen_at=None, **parser_options):
        data = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
        source, items = PayloadParser(**parser_options).parse_payload(data, "test-location", seen_at)
        assert expected_source in (None, source)
        return items

    return parse_payload
