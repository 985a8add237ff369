"""One real Kafka and one real Postgres for the whole run. Each test gets a database and topics of its own."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import psycopg
import pytest
from hypothesis import HealthCheck
from hypothesis import settings as hypothesis_settings

from claimwatch.infra.clients.postgres import open_database
from claimwatch.infra.local_stack.leases import lease_servers
from claimwatch.schemas.settings import Settings

pytest.register_assert_rewrite("tests.support.synthetic")
hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
hypothesis_settings.load_profile("seeded")

for _name in [name for name in os.environ if name.startswith("CLAIMWATCH_") and name != "CLAIMWATCH_CACHE"]:
    del os.environ[_name]  # Tests must never use a developer's own servers.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# A shell's background job ignores SIGINT, and the commands that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

SHARED_DIRECTORY = Path(__file__).parents[2] / "shared"


class Deployment:
    """Runs the real command against the servers that `settings` name."""

    def __init__(self, settings):
        self.settings = settings
        self._processes = []

    def start_command(self, *arguments, env=None, **options):
        """Start a command in the background. `close` kills it."""
        command = [sys.executable, "-P", "-m", "claimwatch", *map(str, arguments)]
        environment = os.environ | self.settings.to_environment() | (env or {})
        self._processes.append(subprocess.Popen(command, env=environment, text=True, **options))
        return self._processes[-1]

    def run_command(self, *arguments, status=0, input=None, **options):
        process = self.start_command(
            *arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options
        )
        stdout, stderr = process.communicate(input)
        assert process.returncode == status, stderr
        assert "Traceback" not in stderr, stderr
        return subprocess.CompletedProcess(arguments, status, stdout, stderr)

    def run_json(self, *arguments, **options):
        return [
            json.loads(line) for line in self.run_command(*arguments, "--format", "json", **options).stdout.splitlines()
        ]

    def fetch_rows(self, query, *parameters):
        with open_database(self.settings) as connection:
            cursor = connection.execute(query, parameters or None)
            return cursor.fetchall() if cursor.description else []

    def fetch_value(self, query, *parameters):
        return self.fetch_rows(query, *parameters)[0][0]

    def wait_until(self, query, *parameters, seconds=90):
        """Poll until `query` returns true."""
        deadline = time.monotonic() + seconds
        while not self.fetch_value(query, *parameters):
            assert time.monotonic() < deadline, f"still false after {seconds} s: {query}"
            time.sleep(0.05)

    def close(self):
        for process in self._processes:
            process.kill()
        for process in self._processes:
            process.wait()


@pytest.fixture(scope="session")
def stack():
    with tempfile.TemporaryDirectory() as home, lease_servers(Path(home), ["kafka", "postgres"], print) as addresses:
        yield Settings(kafka=addresses["kafka"], database=addresses["postgres"], home=home)


@pytest.fixture(scope="session")
def new_deployment(stack):
    """A factory of `Deployment`s, each with an empty database and no topics. Keyword arguments override settings."""

    def create_deployment(**overrides):
        name = f"test_{uuid.uuid4().hex[:10]}"
        with psycopg.connect(stack.database, autocommit=True) as connection:
            connection.execute(f"create database {name}")
        database = stack.database.replace("/claimwatch?", f"/{name}?")
        defaults = {"kafka": stack.kafka, "database": database, "home": stack.home, "prefix": name}
        return Deployment(Settings(**defaults | {"partitions": 3, "session_seconds": 6} | overrides))

    return create_deployment


@pytest.fixture
def deployment(new_deployment):
    instance = new_deployment()
    yield instance
    instance.close()


@pytest.fixture(scope="session")
def shared():
    if not SHARED_DIRECTORY.is_dir():
        pytest.skip("the real data sets in ../shared are absent")
    return SHARED_DIRECTORY
