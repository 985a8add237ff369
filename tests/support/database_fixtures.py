"""Fixtures for tests of the code that reads the database. A `conftest.py` imports those that its tests use.

pytest sets up an imported session fixture once per importing `conftest.py`, so the shared state is in cached functions.
"""

import functools
import threading

import pytest
from click.testing import CliRunner

from claimwatch.pipeline.cli.main import main
from claimwatch.pipeline.enrichment.stories import StoryClusterer
from claimwatch.schemas.tables import list_tables_with_columns
from tests.support.factories import iter_archive_records
from tests.support.synthetic import write_jsonl


def _execute_for_each_table(deployment, statement_template):
    deployment.fetch_rows(";".join(map(statement_template.format, list_tables_with_columns())))


@functools.cache
def _write_archive(directory):
    return write_jsonl(directory / "shared_archive.jsonl", iter_archive_records())


@functools.cache
def _replay_archive(new_deployment, archive_path):
    deployment = new_deployment()
    deployment.run_command("replay", archive_path)
    StoryClusterer(deployment.settings).cluster_pending_claims(threading.Event())
    deployment.fetch_rows("create schema backup")
    _execute_for_each_table(deployment, "create table backup.{0} as table {0}")
    return deployment


def restore_replayed_deployment(new_deployment, archive_path):
    """Return the one deployment that has replayed the archive, with its tables reset to their state after that."""
    deployment = _replay_archive(new_deployment, archive_path)
    _execute_for_each_table(deployment, "delete from {0}; insert into {0} table backup.{0}")
    return deployment


@functools.cache
def _create_reusable_deployment(new_deployment):
    return new_deployment()


@pytest.fixture(scope="session")
def archive_path(tmp_path_factory):
    return _write_archive(tmp_path_factory.getbasetemp())


@pytest.fixture
def replayed(new_deployment, archive_path):
    """A deployment that contains the archive, scored and clustered into stories."""
    return restore_replayed_deployment(new_deployment, archive_path)


@pytest.fixture
def deployment(new_deployment):
    """An empty deployment. Clearing the tables of one database is much faster than creating a database per test."""
    reusable_deployment = _create_reusable_deployment(new_deployment)
    _execute_for_each_table(reusable_deployment, "delete from {0}")
    yield reusable_deployment
    reusable_deployment.close()


@pytest.fixture
def run_cli(monkeypatch):
    """A function that runs a command in this process, which avoids the startup time of a subprocess."""

    def run_command(deployment, *arguments, status=0, env=None):
        environment = deployment.settings.to_environment() | (env or {})
        result = CliRunner().invoke(main, list(map(str, arguments)), env=environment, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("claimwatch.pipeline.runtime.lifecycle.configure_logging", lambda **_: None)
    return run_command
