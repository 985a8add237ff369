"""Sends a spool's items to Kafka at the requested speed, with backpressure."""

import time
from bisect import bisect_right
from collections.abc import Iterable, Iterator

from claimwatch.pipeline.operations.item_producer import ItemProducer
from claimwatch.pipeline.replay.progress_monitor import ProgressMonitor
from claimwatch.pipeline.replay.spool import UNDATED, ItemGroup, Spool
from claimwatch.schemas.timestamps import SECOND

_TICK_SECONDS = 0.01
_BACKLOG_CHECK_INTERVAL_ITEMS = 20_000
_MAX_BACKLOG_ITEMS = 500_000
"""The limit on unstored items of a sequence, so that the topic's retention never deletes an unread item."""


def send_spool(spool: Spool, producer: ItemProducer, monitor: ProgressMonitor, speed: float | None) -> None:
    """Send every item at `speed` times real time, and block until all are stored and scored.

    If `speed` is None, items are sent without delay, and edits and deletes only after the other items are scored.
    Otherwise they would overtake the scorer, and earlier history rows would be computed without the original text.
    """
    last_checked_count = 0
    for is_revision in [None] if speed else [False, True]:
        for sent_count in _send_groups(spool.iter_groups(is_revision), producer, speed):
            if speed:
                monitor.report_sent(sent_count, spool.item_count)
            if sent_count >= last_checked_count + _BACKLOG_CHECK_INTERVAL_ITEMS:
                last_checked_count = sent_count
                min_positions = {
                    sequence_id: position - _MAX_BACKLOG_ITEMS for sequence_id, position in producer.positions.items()
                }
                monitor.wait_until_stored(min_positions, spool.item_count)
        producer.flush()
        monitor.wait_until_stored(producer.positions, spool.item_count)
        monitor.wait_until_scored(spool.sources)
        if producer.positions.total() == spool.item_count:
            return


def _send_groups(groups: Iterable[ItemGroup], producer: ItemProducer, speed: float | None) -> Iterator[int]:
    """Send `groups`, and yield the run's total of sent items after each step.

    With a `speed`, the clock starts at the first item that an interrupted attempt did not store.
    """
    origin: tuple[int, float] | None = None  # The timestamp of that item, and the monotonic time of sending it.
    resumed_count, sent_count = sum(producer.resume_positions.values()), producer.positions.total()
    for source, is_revision, timestamps, items in groups:
        start = 0
        while start < len(items):
            end = len(items)
            if speed and sent_count < resumed_count:
                end = min(end, start + resumed_count - sent_count)
            elif speed and timestamps[start] != UNDATED:
                origin = origin or (timestamps[start], time.monotonic())
                replay_timestamp = origin[0] + (time.monotonic() - origin[1]) * speed * SECOND
                end = bisect_right(timestamps, replay_timestamp, start)
            producer.buffer_items(source, items[start:end], is_revision=is_revision)
            sent_count, start = sent_count + end - start, end
            if end < len(items):
                producer.enqueue_buffered()
                time.sleep(_TICK_SECONDS)
            yield sent_count
