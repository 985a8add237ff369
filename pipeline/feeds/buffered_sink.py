"""Batches the streams' payloads, records them, produces their items to Kafka, and only then saves the checkpoint."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial

from claimwatch.infra.clients.retry import retry_transient_errors
from claimwatch.pipeline.feeds.checkpoints import Checkpoint, CheckpointStore
from claimwatch.pipeline.feeds.recording import Recorder
from claimwatch.schemas.items import Item

MAX_BATCH_PAYLOADS = 5000
MAX_BATCH_BYTES = 8 * 1024 * 1024
"""Streams stop reading when the open batch reaches either limit. At most one other batch is in flight."""
_FLUSH_INTERVAL_SECONDS = 0.1
_CHECKPOINT_INTERVAL_SECONDS = 0.5


@dataclass
class PayloadBatch:
    payloads: list[bytes] = field(default_factory=list)
    byte_count: int = 0
    items: list[Item] = field(default_factory=list)
    preselected_items: list[Item] = field(default_factory=list)
    """Items that bypass the sink's `item_filter`."""
    checkpoint: Checkpoint = field(default_factory=Checkpoint)


type ItemFilter = Callable[[PayloadBatch], Awaitable[Sequence[Item]]]
type ItemDelivery = Callable[[Sequence[Item]], None]
"""Blocks until Kafka has acknowledged the items. After a transient error it is called again with the same items."""


class BufferedSink:
    """The buffer between a feed's streams and Kafka.

    A stream must add a payload and update `batch.checkpoint` with no `await` in between, because `batch` is replaced
    on each flush. If Kafka is unavailable, the batch fills and the streams block. If Postgres is unavailable, only
    the checkpoints are delayed.
    """

    def __init__(self, deliver_items: ItemDelivery, store: CheckpointStore, recorder: Recorder | None = None) -> None:
        self.store = store
        self.batch = PayloadBatch()
        self.item_filter: ItemFilter | None = None
        self.delivered_payload_count = 0
        self.reached_at: int | None = None
        """The stream time of the last delivered batch, in Unix microseconds; the earliest, if it has several."""
        self.stop_event = threading.Event()
        self._deliver_items = deliver_items
        self._recorder = recorder
        self._unsaved_checkpoint = Checkpoint()
        self._flush_requested = asyncio.Event()
        self._save_requested = asyncio.Event()
        self._capacity_available = asyncio.Event()
        self._store_executor = ThreadPoolExecutor(1, "feed-checkpoints")
        self._is_closed = self._is_drained = False

    def add_payload(self, payload: bytes, items: Sequence[Item]) -> None:
        batch = self.batch
        batch.payloads.append(payload)
        batch.byte_count += len(payload)
        batch.items += items

    @property
    def is_full(self) -> bool:
        return len(self.batch.payloads) >= MAX_BATCH_PAYLOADS or self.batch.byte_count >= MAX_BATCH_BYTES

    async def wait_for_capacity(self) -> None:
        while self.is_full:
            self._capacity_available.clear()
            self._flush_requested.set()
            await self._capacity_available.wait()

    def request_flush(self) -> None:
        """Have the open batch delivered and its checkpoint saved without waiting for their intervals."""
        self._flush_requested.set()

    def close(self) -> None:
        """Make `run` return after it has delivered the open batch and saved its checkpoint. Does not block."""
        self._is_closed = True
        self.stop_event.set()
        self._flush_requested.set()

    async def call_store[T](self, operation: Callable[[], T]) -> T:
        """Run `operation`, which uses `store`, in the store's thread. Retries while Postgres is unavailable."""
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._store_executor, retry_transient_errors, operation, self.stop_event)

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._flush_batches())
                tasks.create_task(self._save_checkpoints())
        finally:
            self.stop_event.set()
            self._store_executor.submit(self.store.close)
            self._store_executor.shutdown(wait=False)

    async def _flush_batches(self) -> None:
        while not self._is_drained:
            # A flush that only frees capacity does not trigger an early checkpoint.
            is_urgent = await _wait_for_event(self._flush_requested, _FLUSH_INTERVAL_SECONDS) and not self.is_full
            is_last, batch, self.batch = self._is_closed, self.batch, PayloadBatch()
            self._capacity_available.set()
            items = [*batch.preselected_items, *(await self.item_filter(batch) if self.item_filter else batch.items)]
            if items or batch.payloads:
                await asyncio.to_thread(self._write_batch, batch.payloads, items)
            self.delivered_payload_count += len(batch.payloads)
            positions = batch.checkpoint.positions.values()
            self.reached_at = min((position.reached_at for position in positions), default=self.reached_at)
            self._unsaved_checkpoint.update(batch.checkpoint)
            self._is_drained = is_last
            if is_urgent or is_last:
                self._save_requested.set()

    def _write_batch(self, payloads: list[bytes], items: list[Item]) -> None:
        if self._recorder and payloads:
            self._recorder.write_payloads(payloads)
        retry_transient_errors(lambda: self._deliver_items(items), self.stop_event)

    async def _save_checkpoints(self) -> None:
        while self._unsaved_checkpoint or not self._is_drained:
            await _wait_for_event(self._save_requested, _CHECKPOINT_INTERVAL_SECONDS)
            checkpoint, self._unsaved_checkpoint = self._unsaved_checkpoint, Checkpoint()
            if checkpoint:
                await self.call_store(partial(self.store.save_checkpoint, checkpoint))


async def _wait_for_event(event: asyncio.Event, timeout_seconds: float) -> bool:
    """Return whether `event` was set within the timeout, and clear it if so."""
    try:
        async with asyncio.timeout(timeout_seconds):
            await event.wait()
    except TimeoutError:
        return False
    event.clear()
    return True
