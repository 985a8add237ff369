"""The X platform: one connection per stream and partition."""

import asyncio
from collections.abc import Mapping

from claimwatch.infra.clients.postgres import Connection
from claimwatch.pipeline.console.output import log_progress
from claimwatch.pipeline.feeds.buffered_sink import BufferedSink
from claimwatch.pipeline.feeds.checkpoints import StreamPosition
from claimwatch.pipeline.feeds.config import XConfig
from claimwatch.pipeline.feeds.http import redact_url
from claimwatch.pipeline.feeds.x.api import RulesClient, XApi
from claimwatch.pipeline.feeds.x.stream import XStreamReader, build_endpoints
from claimwatch.schemas.errors import ClaimwatchError


class XPlatform:
    def __init__(self, config: XConfig) -> None:
        if config.rules and "filtered" not in config.streams:
            raise ClaimwatchError("--rule applies to the filtered stream only. Omit --rule, or add --stream filtered.")
        self.config = config
        self._api = XApi(config.url)
        self._endpoints = build_endpoints(self._api.url, config.streams, config.partitions)
        self.streams = [endpoint.name for endpoint in self._endpoints]
        self.endpoint = redact_url(self._api.url)

    def prepare_run(self, connection: Connection) -> None:
        kinds = self.config.streams
        if self.config.rules:
            RulesClient(self._api).add_rules(self.config.rules)
        log_progress(f"Reading {' and '.join(kinds)} from {self.endpoint}, on {len(self.streams)} connection(s).")
        if "filtered" in kinds:
            log_progress(
                "The filtered stream sends the posts that match your app's rules, which persist after this run:"
                " `claimwatch rules list x`."
            )
        if "compliance" not in kinds:
            log_progress(
                "X sends deletes only on `--stream compliance`. Without it, replay a batch compliance job's results."
            )

    async def read_streams(self, sink: BufferedSink, saved_positions: Mapping[str, StreamPosition]) -> None:
        async with self._api.create_session() as session, asyncio.TaskGroup() as tasks:
            for endpoint in self._endpoints:
                saved_position = saved_positions.get(endpoint.name)
                reader = XStreamReader(endpoint, sink, saved_position, self.config.backfill, self.config.stall)
                tasks.create_task(reader.run(session))
