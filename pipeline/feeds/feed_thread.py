"""The thread that runs a feed's event loop."""

import asyncio
import math
import threading
import time

from claimwatch.pipeline.console.output import log_progress
from claimwatch.pipeline.feeds.buffered_sink import BufferedSink, ItemDelivery
from claimwatch.pipeline.feeds.checkpoints import CheckpointStore
from claimwatch.pipeline.feeds.platform import Platform
from claimwatch.pipeline.feeds.recording import Recorder
from claimwatch.schemas.errors import ServerUnavailableError
from claimwatch.schemas.settings import Settings

_POLL_INTERVAL_SECONDS = 0.05
_SLOW_SHUTDOWN_SECONDS = 2


class FeedThread(threading.Thread):
    """Reads the streams of `platform` until `stop_and_join`, the configured `stop_after`, or a permanent error."""

    def __init__(
        self,
        settings: Settings,
        platform: Platform,
        run_id: str,
        deliver_items: ItemDelivery,
        recorder: Recorder | None = None,
    ) -> None:
        super().__init__(name="feed", daemon=True)
        store = CheckpointStore(settings, platform.config.source, run_id)
        self.sink = BufferedSink(deliver_items, store, recorder)
        self._platform = platform
        self._saved_positions = store.acquire_streams(platform.streams)
        self._stop_requested = threading.Event()
        self._error: BaseException | None = None

    def stop_and_join(self) -> None:
        """Block until the buffered items are delivered and the cursors saved. Raises any error that ended the feed."""
        self._stop_requested.set()
        self.join(_SLOW_SHUTDOWN_SECONDS)
        if self.is_alive():
            log_progress(
                "Waiting for Kafka or Postgres. A second Ctrl-C stops immediately;"
                " the next run resumes from the last saved cursor."
            )
            self.join()
        error = self._error
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, ServerUnavailableError):
            raise ServerUnavailableError(
                "Stopped while Kafka or Postgres was unavailable. The next run resumes from the last saved cursor."
            )
        if error:
            raise error

    def run(self) -> None:
        try:
            asyncio.run(self._run_tasks())
        except BaseException as error:
            self._error = error

    async def _run_tasks(self) -> None:
        deadline = time.monotonic() + (self._platform.config.stop_after or math.inf)
        sink_task = asyncio.create_task(self.sink.run())
        read_task = asyncio.create_task(self._platform.read_streams(self.sink, self._saved_positions))
        while not (
            sink_task.done() or read_task.done() or self._stop_requested.is_set() or time.monotonic() > deadline
        ):
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)
        read_task.cancel()
        (read_result,) = await asyncio.gather(read_task, return_exceptions=True)
        self.sink.close()
        await sink_task
        if isinstance(read_result, Exception):
            raise read_result
