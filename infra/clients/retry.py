"""Retries work while Kafka or Postgres is unavailable."""

import logging
from collections.abc import Callable, Sequence
from threading import Event

from claimwatch.infra.clients import metrics
from claimwatch.infra.clients.kafka_consumer import Record
from claimwatch.infra.clients.postgres import TRANSIENT_ERRORS
from claimwatch.schemas.errors import ServerUnavailableError

INITIAL_DELAY_SECONDS = 0.1
MAX_DELAY_SECONDS = 5

logger = logging.getLogger("claimwatch")


def retry_transient_errors[T](operation: Callable[[], T], stop_event: Event) -> T:
    """Call the idempotent `operation` until it succeeds, with exponential backoff on `TRANSIENT_ERRORS`.

    Raises:
        ServerUnavailableError: `stop_event` is set and at least two attempts failed.
    """
    delay_seconds, attempt_count = INITIAL_DELAY_SECONDS, 0
    while True:
        attempt_count += 1
        try:
            return operation()
        except TRANSIENT_ERRORS as error:
            cause = str(error).partition("\n")[0]
        logger.warning("Trying again in %.1f s: %s", delay_seconds, cause)
        with metrics.WAITING_STAGES.track_inprogress():
            is_stopping = stop_event.wait(delay_seconds)
        if is_stopping and attempt_count > 1:  # The first failure can be a stale connection.
            raise ServerUnavailableError("Stopped while a server was unavailable. The work is still in Kafka.")
        delay_seconds = min(2 * delay_seconds, MAX_DELAY_SECONDS)


def process_batch(
    stage: str, process: Callable[[Sequence[Record]], None], records: Sequence[Record], stop_event: Event
) -> None:
    """Call `process(records)` with retries, and record the metrics of `stage`. On return, its effects are durable."""
    metrics.BATCH_RECORDS.labels(stage).observe(len(records))
    with metrics.BATCH_SECONDS.labels(stage).time():
        retry_transient_errors(lambda: process(records), stop_event)
