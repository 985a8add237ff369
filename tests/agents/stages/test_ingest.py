"""`agents --topic`, against a real broker and database."""

import json
import time
from contextlib import closing
from datetime import timedelta

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic

from claimwatch.agents.stages.ingest import RecordParser
from claimwatch.infra.clients.kafka_consumer import BatchConsumer, Record
from claimwatch.schemas.items import DeadLetter, Delete, Post, Skipped
from claimwatch.schemas.timestamps import to_datetime
from tests.support.synthetic import make_post

COUNTS_QUERY = "select sum(stored), sum(edit), sum(delete), sum(not_a_post), sum(dead_letter) from progress"


def recreate_topic(deployment, topic, records):
    """Replace `topic` with one that contains `records`, which are pairs of a value and a timestamp in milliseconds."""
    admin = AdminClient({"bootstrap.servers": deployment.settings.kafka})
    if topic in admin.list_topics().topics:
        admin.delete_topics([topic])[topic].result()
    admin.create_topics([NewTopic(topic, 1, config={"message.timestamp.after.max.ms": str(2**62)})])[topic].result()
    producer = Producer({"bootstrap.servers": deployment.settings.kafka})
    for value, timestamp_ms in records:
        producer.produce(topic, value, timestamp=timestamp_ms)
    assert producer.flush(30) == 0


def parse_value(value, columns=None, user_parser=None):
    return RecordParser("mine", columns or {}, None, user_parser).parse_record(Record("t", 0, 3, 10**15, value))[1]


def test_backlog_of_mixed_payloads_is_windowed_by_record_timestamp(deployment):
    topic, start_ms = f"{deployment.settings.prefix}-mine", (int(time.time()) // 60 - 180) * 60_000
    tweet = {
        "id_str": "20",
        "text": "Police say",
        "created_at": "Tue Mar 21 20:50:14 +0000 2006",
        "user": {"id_str": "1"},
    }
    edit, delete = {"id": "a", "op": "edit", "text": "edited"}, {"id": "b", "op": "delete"}
    payloads = [make_post("c"), make_post("a", "c"), tweet, make_post("b", "a"), edit, delete]
    values = [*map(json.dumps, payloads), None, b"\xff not JSON"]
    recreate_topic(deployment, topic, [(value, start_ms + 600_000 * index) for index, value in enumerate(values)])
    agents = deployment.start_command("agents", "--topic", topic)
    deployment.start_command("scorer")
    deployment.wait_until("select count(*) = 6 from verdict_history")

    rows = deployment.fetch_rows("select as_of, n_posts from verdict_history where source = 'custom' order by as_of")
    expected_sizes = [(0, 1), (10, 2), (30, 3), (40, 3), (50, 3)]
    start = to_datetime(start_ms * 1000)
    assert rows == [(start + timedelta(minutes=minutes), size) for minutes, size in expected_sizes]
    texts = deployment.fetch_rows("select source, id, text from posts where id <> 'c' order by id")
    assert texts == [("x", "20", "Police say"), ("custom", "a", "edited"), ("custom", "b", None)]
    deployment.wait_until("select count(*) = 1 from dead_letters")
    assert deployment.fetch_rows("select place from dead_letters") == [(f"topic {topic}, partition 0, offset 7",)]
    assert deployment.fetch_rows(COUNTS_QUERY) == [(4, 1, 1, 1, 1)]

    # A recreated topic reuses offsets, which must not be taken for redeliveries.
    agents.terminate()
    assert agents.wait(30) == 0
    recreate_topic(deployment, topic, [(json.dumps(make_post("recreated")), start_ms)])
    deployment.start_command("agents", "--topic", topic)
    deployment.wait_until("select count(*) = 1 from current_verdicts where claim_id = 'recreated'")


def test_invalid_record_timestamp_is_replaced_by_the_current_time(deployment):
    topic = f"{deployment.settings.prefix}-mine"
    recreate_topic(deployment, topic, [(b"in microseconds by mistake", time.time_ns() // 1000)])
    with closing(BatchConsumer(deployment.settings, topic, [topic])) as consumer:
        (record,) = next(filter(None, (consumer.poll_batch(1, 1) for _ in range(60))))
    assert record.timestamp / 1e6 == pytest.approx(time.time(), abs=100)


def test_error_names_the_missing_topic_or_parser(deployment):
    assert "no topic 'absent'" in deployment.run_command("agents", "--topic", "absent", status=1).stderr
    result = deployment.run_command("agents", "--topic", "t", "--parser", "absent:parse", status=1)
    assert "No module named" in result.stderr


def test_columns_select_nested_fields():
    value = json.dumps({"key": 7, "body": {"words": "hello", "answers": 6}}).encode()
    items = parse_value(value, {"id": "key", "text": "body.words", "parent_id": "body.answers"})
    assert items == [Post("7", "hello", "6", seen_at=10**15)]


@pytest.mark.parametrize(
    ("user_parser", "expected_items"),
    [
        (lambda value: {"id": 1, "text": value.decode()}, [Post("1", "secret", seen_at=10**15)]),
        (lambda _: ({"id": n, "op": "delete"} for n in (1, 2)), [Delete("1", 10**15), Delete("2", 10**15)]),
        (lambda _: None, [Skipped("not_a_post")]),
        (int, [DeadLetter("topic t, partition 0, offset 3", "the parser raised ValueError")]),
    ],
)
def test_user_parser_may_return_any_number_of_records_or_raise(user_parser, expected_items):
    assert parse_value(b"secret", user_parser=user_parser) == expected_items
