"""`claimwatch serve` processes, shared by the tests of the API and of the pages."""

import re
import subprocess

import psycopg
import pytest
import requests

from tests.support.database_fixtures import archive_path, restore_replayed_deployment, run_cli  # noqa: F401


class DashboardServer:
    """`claimwatch serve` on a free loopback port."""

    def __init__(self, deployment, token=None):
        self.deployment = deployment
        self.token = token
        environment = {"CLAIMWATCH_TOKEN": token} if token else None
        self._process = deployment.start_command("serve", "--port", 0, stderr=subprocess.PIPE, env=environment)
        line = self._process.stderr.readline()
        assert "The dashboard is at" in line, line + self._process.stderr.read()
        (self.url,) = re.findall(r"http://\S+", line)

    def send_request(self, path, method="GET", **options):
        return requests.request(method, self.url + path, timeout=60, **options)

    def get_json(self, endpoint, **parameters):
        response = self.send_request(f"api/{endpoint}", params=parameters)
        assert response.status_code == 200, response.text
        return response.json()

    def fetch_reviews(self, claim_id):
        return self.deployment.fetch_rows("select label, note, reviewer from reviews where claim_id = %s", claim_id)

    def stop(self):
        self._process.terminate()
        _, stderr = self._process.communicate(timeout=30)
        assert (self._process.returncode, stderr) == (0, "")


@pytest.fixture(scope="session")
def server(new_deployment, archive_path, stack):  # noqa: F811
    """A server on a copy of the replayed database. Tests share it, so each writes to its own source or claim."""
    template = restore_replayed_deployment(new_deployment, archive_path)
    deployment = new_deployment()
    with psycopg.connect(stack.database, autocommit=True) as connection:
        connection.execute(f"drop database {deployment.settings.prefix}")
        connection.execute(f"create database {deployment.settings.prefix} template {template.settings.prefix}")
    dashboard_server = DashboardServer(deployment)
    yield dashboard_server
    dashboard_server.stop()


@pytest.fixture(scope="session")
def token_server(new_deployment):
    """A server that requires a token, on an empty database."""
    dashboard_server = DashboardServer(new_deployment(), "a-token-for-the-tests")
    yield dashboard_server
    dashboard_server.stop()
