import time
import uuid

import pytest

from claimwatch.infra.clients.postgres import open_database
from claimwatch.pipeline.cli.feed_options import build_follow_command, build_platform_commands
from claimwatch.pipeline.console.output import print_progress
from claimwatch.pipeline.feeds.bluesky import appview
from claimwatch.pipeline.feeds.feed_thread import FeedThread
from claimwatch.pipeline.feeds.recording import Recorder
from claimwatch.pipeline.feeds.status import get_feed_status
from claimwatch.schemas.items import Post
from tests.support.feed_servers import X_TOKEN, BlueskyServer, XServer


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("CLAIMWATCH_X_TOKEN", X_TOKEN)
    monkeypatch.setattr(appview, "REQUESTS_PER_SECOND", 50)


@pytest.fixture
def bluesky():
    server = BlueskyServer()
    yield server
    server.close()


@pytest.fixture
def x_server():
    server = XServer()
    yield server
    server.close()


@pytest.fixture
def wait_until():
    """A function that polls `condition` until its result is truthy, and returns that result."""

    def poll_condition(condition, timeout_seconds=20):
        deadline = time.monotonic() + timeout_seconds
        while not (result := condition()):
            assert time.monotonic() < deadline, f"the condition is still false after {timeout_seconds} s"
            time.sleep(0.01)
        return result

    return poll_condition


@pytest.fixture
def connection(deployment):
    with open_database(deployment.settings) as connection:
        yield connection


class FeedRunner:
    """Runs feeds in this process against a real Postgres. Their output is collected in `items` instead of Kafka."""

    def __init__(self, settings, connection):
        self.items = []
        self.deliver_items = self.items.extend
        self.threads = []
        self._settings = settings
        self._connection = connection

    def start_feed(self, command_name, *arguments):
        """Parse the options of `bluesky`, `x` or `follow`, start that feed, and return its thread."""
        assert any(str(argument).startswith("http://127.0.0.1:") for argument in arguments)
        commands = [*build_platform_commands(self._start_thread), build_follow_command("", self._start_thread)]
        (command,) = (command for command in commands if command.name == command_name)
        command.main([*map(str, arguments)], standalone_mode=False)
        return self.threads[-1]

    def _start_thread(self, platform):
        platform.prepare_run(self._connection)
        recorder = platform.config.record and Recorder(platform.config.record)
        thread = FeedThread(self._settings, platform, uuid.uuid4().hex, self.deliver_items, recorder)
        thread.start()
        self.threads.append(thread)

    def stop_feeds(self):
        while self.threads:
            self.threads.pop().stop_and_join()

    def get_post_keys(self):
        """Return the last path segment of each delivered post's id."""
        return {item.id.rpartition("/")[2] for item in self.items if isinstance(item, Post)}

    def get_status(self):
        """Return the status entries by stream name."""
        return {stream["stream"]: stream for stream in get_feed_status(self._connection)}


@pytest.fixture
def feeds(deployment, connection):
    runner = FeedRunner(deployment.settings, connection)
    with print_progress():
        yield runner
        runner.stop_feeds()
