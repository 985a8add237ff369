"""The Faust apps that run the resolve and assemble stages.

Faust acknowledges an event even if its agent raises, and restarts the agent without rewinding. Each agent therefore
takes batches without acknowledging them, acknowledges them in order once their effects are durable, and stops the
process on any non-transient error. Each stage has its own consumer group, so a backlog in one does not delay the other.
"""

import asyncio
import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import faust

from claimwatch.agents.stages.assemble import AssembleStage
from claimwatch.agents.stages.resolve import ResolveStage
from claimwatch.infra.clients import metrics
from claimwatch.infra.clients.kafka_acls import require_read_access
from claimwatch.infra.clients.kafka_admin import Cluster
from claimwatch.infra.clients.kafka_config import create_ssl_context, parse_broker_addresses
from claimwatch.infra.clients.kafka_consumer import Record, create_record
from claimwatch.infra.clients.retry import process_batch, retry_transient_errors
from claimwatch.schemas.errors import ClaimwatchError
from claimwatch.schemas.kafka_topics import INPUT_TOPICS, Stage, get_group_name, get_topic_name
from claimwatch.schemas.settings import Settings

type _RecordHandler = Callable[[Sequence[Record]], None]

MAX_BATCH_RECORDS = 256
TARGET_BATCH_BYTES = 1_500_000
BATCH_TIMEOUT_SECONDS = {"resolve": 0.06, "assemble": 0.025}
"""Posts arrive continuously, whereas changes arrive already batched by the resolve stage."""
FETCH_MAX_WAIT_MS = 100
_SUPERVISION_POLL_SECONDS = 0.05

logger = logging.getLogger("claimwatch")


def run_agents(settings: Settings, reconcile_event: threading.Event, stop_event: threading.Event) -> None:
    """Run both stages until `stop_event` is set, then finish the current batches and commit their offsets."""
    with Cluster(settings) as cluster:
        cluster.create_topics()
        handlers: dict[Stage, _RecordHandler] = {
            "resolve": ResolveStage(settings, cluster, reconcile_event).process_records,
            "assemble": AssembleStage(settings, cluster).process_records,
        }
        if settings.protocol != "PLAINTEXT":
            for stage in handlers:
                group, topic = get_group_name(settings, stage), get_topic_name(settings, INPUT_TOPICS[stage])
                retry_transient_errors(partial(require_read_access, cluster, group, topic), stop_event)
    asyncio.run(_run_apps(settings, handlers, reconcile_event, stop_event))


async def _run_apps(
    settings: Settings,
    handlers: dict[Stage, _RecordHandler],
    reconcile_event: threading.Event,
    stop_event: threading.Event,
) -> None:
    errors: list[Exception] = []
    apps = {stage: _create_app(settings, stage, handler, stop_event, errors) for stage, handler in handlers.items()}

    async def on_partitions_assigned(*_: object, **__: object) -> None:
        reconcile_event.set()  # A worker that left the group may not have finished its scan.

    apps["resolve"].on_partitions_assigned.connect(on_partitions_assigned)
    await asyncio.gather(*(app.start() for app in apps.values()))
    for app in apps.values():
        _set_fetch_max_wait(app)
    logger.info("The agents are running.")
    metrics.STARTED.set()
    while not stop_event.is_set():
        await asyncio.sleep(_SUPERVISION_POLL_SECONDS)
        if errors:
            raise errors[0]
        for stage, app in apps.items():
            if app.crashed:
                raise app.crash_reason or RuntimeError(f"The Faust app of the {stage} stage crashed.")
    await asyncio.gather(*(app.stop() for app in apps.values()))


def _create_app(
    settings: Settings, stage: Stage, handler: _RecordHandler, stop_event: threading.Event, errors: list[Exception]
) -> faust.App:
    """Return an app whose agent calls `handler` in a worker thread, and appends a fatal exception to `errors`."""
    app = faust.App(
        get_group_name(settings, stage),
        broker=[f"kafka://{address}" for address in parse_broker_addresses(settings)],
        broker_client_id="claimwatch",
        broker_session_timeout=settings.session_seconds,
        broker_heartbeat_interval=settings.session_seconds / 10,
        broker_commit_interval=1.0,
        broker_check_crcs=False,
        broker_credentials=_create_credentials(settings),
        consumer_auto_offset_reset="earliest",
        stream_buffer_maxsize=4 * MAX_BATCH_RECORDS,
        stream_recovery_delay=0.0,
        table_standby_replicas=0,
        topic_allow_declare=False,
        topic_disable_leader=True,
        web_enabled=False,
        datadir=settings.create_directory("faust"),
        loop=asyncio.get_running_loop(),
    )
    app.boot_strategy.enable_kafka_producer = False
    topic = app.topic(get_topic_name(settings, INPUT_TOPICS[stage]), key_serializer="raw", value_serializer="raw")

    @app.agent(topic, name=stage)
    async def process_stream(stream: Any) -> None:
        async for events in stream.noack_take(MAX_BATCH_RECORDS, within=BATCH_TIMEOUT_SECONDS[stage]):
            records = [_to_record(event.message) for event in events]
            try:
                for batch in _iter_batches(records):
                    await asyncio.to_thread(process_batch, stage, handler, batch, stop_event)
            except Exception as error:
                errors.append(error)
                await asyncio.Future()  # Block forever, so that nothing is acknowledged before the process exits.
            for event in events:
                await stream.ack(event)

    return app


def _to_record(message: Any) -> Record:
    """Convert a Faust message, whose timestamp is in seconds."""
    return create_record(
        message.topic, message.partition, message.offset, round(message.timestamp * 1000), message.value
    )


def _set_fetch_max_wait(app: faust.App) -> None:
    """Override Faust's fixed `fetch_max_wait_ms` of 1,500 on the started `app`, through private attributes.

    If the busy partition is processed slightly late, aiokafka fetches only the idle ones, which stalls the stage for
    the whole wait.
    """
    consumer: Any = app.consumer
    try:
        fetcher = consumer._thread._consumer._fetcher
        # The read raises if the attribute has been renamed, whereas a plain assignment would have no effect.
        fetcher._fetch_max_wait_ms = min(fetcher._fetch_max_wait_ms, FETCH_MAX_WAIT_MS)
    except AttributeError as error:
        raise ClaimwatchError(
            f"Cannot set fetch_max_wait_ms with the installed faust-streaming and aiokafka: {error}. "
            "Reinstall claimwatch, so that the versions that it requires are installed."
        ) from error


def _iter_batches(records: Sequence[Record]) -> Iterator[Sequence[Record]]:
    """Split `records` by size in bytes, because a record holds a few posts of a live feed or hundreds of a replay."""
    start = byte_count = 0
    for end, record in enumerate(records, 1):
        byte_count += len(record.value)
        if byte_count >= TARGET_BATCH_BYTES or end == len(records):
            yield records[start:end]
            start, byte_count = end, 0


def _create_credentials(settings: Settings) -> faust.SASLCredentials | faust.SSLCredentials | None:
    ssl_context = create_ssl_context(settings)
    if settings.protocol.startswith("SASL"):
        return faust.SASLCredentials(
            username=settings.kafka_user,
            password=settings.kafka_password,
            ssl_context=ssl_context,
            mechanism=settings.kafka_mechanism,
        )
    return faust.SSLCredentials(ssl_context) if ssl_context else None
