"""Reads the recorded fixtures, and compares current results with them."""

import json
import lzma
from pathlib import Path

import psycopg
import pytest
from click.testing import CliRunner

from claimwatch.pipeline.cli.main import main

FIXTURES = Path(__file__).parent / "fixtures"


def load_fixture(name):
    content = (FIXTURES / name).read_bytes()
    return json.loads(lzma.decompress(content) if name.endswith(".xz") else content)


def run_command(*arguments, env=None):
    """Run the CLI in this process, so that torch is imported once, and return its standard output."""
    result = CliRunner().invoke(main, list(map(str, arguments)), env=env, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def parse_json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def restore_database(database_url):
    with psycopg.connect(database_url, autocommit=True) as connection:
        connection.execute(lzma.decompress((FIXTURES / "database.sql.xz").read_bytes()))


def assert_compatible(actual, expected, tolerance=1e-4, path="$"):
    """Assert that two JSON values are equal, floats within `tolerance`. An object in `actual` may have more keys."""
    if isinstance(expected, dict):
        assert isinstance(actual, dict), f"{path} is not an object: {actual!r}"
        for key, value in expected.items():
            assert key in actual, f"{path}.{key} is missing"
            assert_compatible(actual[key], value, tolerance, f"{path}.{key}")
    elif isinstance(expected, list):
        assert isinstance(actual, list), f"{path} is not an array: {actual!r}"
        assert len(actual) == len(expected), f"{path} has {len(actual)} elements, expected {len(expected)}"
        for index, value in enumerate(expected):
            assert_compatible(actual[index], value, tolerance, f"{path}[{index}]")
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, abs=tolerance), f"{path} is {actual!r}, expected {expected!r}"
    else:
        assert actual == expected, f"{path} is {actual!r}, expected {expected!r}"
