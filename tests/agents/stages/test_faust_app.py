"""The override of aiokafka's private fetch timeout."""

import asyncio
import threading
from types import SimpleNamespace

import pytest

from claimwatch.agents.stages import faust_app
from claimwatch.infra.clients.kafka_admin import Cluster
from claimwatch.schemas.errors import ClaimwatchError


def test_fetch_timeout_of_a_started_app_is_overridden(deployment):
    with Cluster(deployment.settings) as cluster:
        cluster.create_topics()

    async def get_timeouts():
        app = faust_app._create_app(deployment.settings, "assemble", lambda _: None, threading.Event(), [])
        await app.start()
        try:
            fetcher = app.consumer._thread._consumer._fetcher
            default_timeout = fetcher._fetch_max_wait_ms
            faust_app._set_fetch_max_wait(app)
            return default_timeout, fetcher._fetch_max_wait_ms
        finally:
            await app.stop()

    default_timeout, overridden_timeout = asyncio.run(get_timeouts())
    assert default_timeout > overridden_timeout == faust_app.FETCH_MAX_WAIT_MS


def test_renamed_fetch_timeout_attribute_is_an_error():
    kafka_consumer = SimpleNamespace(_fetcher=SimpleNamespace(_max_wait_ms=1500))
    app = SimpleNamespace(consumer=SimpleNamespace(_thread=SimpleNamespace(_consumer=kafka_consumer)))
    with pytest.raises(ClaimwatchError, match=r"aiokafka.*'_fetch_max_wait_ms'"):
        faust_app._set_fetch_max_wait(app)
