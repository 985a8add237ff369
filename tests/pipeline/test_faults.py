"""Faults during a replay, on a real broker and database. FAULTS sets their number, and FAULT_SEED selects them."""

import json
import os
import random
import sys
import time
from contextlib import ExitStack, closing

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from tests.support.faults import FAULTS, FaultInjectingDeployment
from tests.support.synthetic import (
    CURRENT_QUERY,
    HISTORY_QUERY,
    assert_same_rows,
    check_no_future,
    format_time,
    generate_messy_threads,
    make_post,
    score_offline,
    write_jsonl,
)

FAULT_COUNT = int(os.environ.get("FAULTS", len(FAULTS) + 1))
SEED = int(os.environ.get("FAULT_SEED", 0))
SPEED = 120
REPLAY_SECONDS = 120 + 15 * FAULT_COUNT
"""The archive's duration at `SPEED`, which exceeds that of the faults. The remainder is then sent without delay."""
FAST_FAULTS = [
    *[FaultInjectingDeployment.kill_worker] * 3,
    FaultInjectingDeployment.drop_connections,
    FaultInjectingDeployment.restart_postgres,
]
OUTCOMES_QUERY = (
    "select sum(stored), sum(duplicate), sum(edit), sum(delete), sum(dead_letter) from progress where run_id {}"
)


def read_published_verdicts(settings):
    config = {"bootstrap.servers": settings.kafka, "group.id": "reader", "enable.partition.eof": True}
    verdicts, finished_partitions = set(), set()
    with closing(Consumer(config)) as consumer:
        consumer.assign([TopicPartition("claimwatch.verdicts", index, 0) for index in range(settings.partitions)])
        while len(finished_partitions) < settings.partitions:
            for message in consumer.consume(10_000, 0.2):
                if message.error():
                    finished_partitions.add(message.partition())
                else:
                    verdict = json.loads(message.value())
                    verdicts.add((verdict["claim_id"], verdict["n_posts"], verdict["version"], verdict["p_rumour"]))
    return verdicts


def generate_records(rng):
    """Return threads with numeric ids, and threads `revised-N` that are later edited or deleted."""
    span_seconds = REPLAY_SECONDS * SPEED
    records = generate_messy_threads(SEED, claims=10 * REPLAY_SECONDS, large=1500, span=span_seconds)
    for index in range(5 * FAULT_COUNT):
        claim_id, start = f"revised-{index}", rng.uniform(0, span_seconds)
        records += [make_post(claim_id, None, start), make_post(f"{claim_id}-1", claim_id, start + 200)]
        revision = {"op": "edit", "text": "Is this true?"} if index % 2 else {"op": "delete"}
        records.append(revision | {"id": rng.choice(records[-2:])["id"], "created_at": format_time(start + 400)})
    return records


def fetch_unrevised_history(deployment):
    return [row for row in deployment.fetch_rows(HISTORY_QUERY) if row[0][0].isdigit()]


@pytest.mark.skipif(sys.platform != "linux", reason="dropping connections needs Linux's pidfd_getfd")
@pytest.mark.timeout(400 + 40 * FAULT_COUNT)
def test_faults_lose_and_duplicate_nothing(deployment, tmp_path):
    rng = random.Random(SEED)
    records = generate_records(rng)
    archive_path = write_jsonl(tmp_path / "archive.jsonl", records)
    deployment.run_command("replay", archive_path)

    with ExitStack() as exit_stack:
        faulty = FaultInjectingDeployment(tmp_path, exit_stack)
        client_config = {"bootstrap.servers": faulty.settings.kafka, "log_level": 0}
        admin = AdminClient(client_config)
        admin.create_topics([NewTopic("own", 2)])["own"].result()
        del admin
        producer = Producer(client_config | {"enable.idempotence": True})
        for role in faulty.workers:
            faulty.start_worker(role)
        replay = faulty.start_command("replay", archive_path, "--no-workers", "--speed", SPEED)
        faulty.wait_until_started()
        faulty.wait_until("select count(*) > 0 from verdict_history")

        faults = [*FAULTS, FaultInjectingDeployment.kill_worker]
        faults += rng.choices(FAULTS + FAST_FAULTS, k=FAULT_COUNT - len(faults))
        for index, inject_fault in enumerate(rng.sample(faults, FAULT_COUNT)):
            for value in (json.dumps(make_post(f"own-{index}")), b"poison"):
                producer.produce("own", value)
            print(time.strftime("%X"), index, inject_fault.__name__, flush=True)
            inject_fault(faulty, rng)
            faulty.wait_until_started()
            time.sleep(rng.uniform(0, 4))
            assert (faulty.read_exited_worker_logs(), replay.poll()) == ([], None)
        assert producer.flush(60) == 0
        replay.kill()
        assert "Resuming" in faulty.run_command("replay", archive_path, "--no-workers").stderr
        faulty.wait_until(
            "select sum(dead_letter) = %s and not exists (select from unscored_claims) from progress", FAULT_COUNT
        )

        assert faulty.fetch_rows(OUTCOMES_QUERY.format("like 'topic%'")) == [(FAULT_COUNT, 0, 0, 0, FAULT_COUNT)]
        expected_outcomes = deployment.fetch_rows(OUTCOMES_QUERY.format("is not null"))
        assert faulty.fetch_rows(OUTCOMES_QUERY.format("not like 'topic%'")) == expected_outcomes
        assert sum(faulty.fetch_value("select counts from runs").values()) == len(records)
        posts_query = "select id, claim_id, text from posts where source = 'custom' order by id"
        assert faulty.fetch_rows(posts_query) == deployment.fetch_rows(posts_query)

        replayed_verdicts = [row for row in faulty.fetch_rows(CURRENT_QUERY) if not row[0].startswith("own")]
        assert_same_rows(replayed_verdicts, score_offline(faulty, archive_path))
        history = fetch_unrevised_history(faulty)
        assert_same_rows(history, fetch_unrevised_history(deployment))
        check_no_future(faulty, tmp_path, rng.sample(history, 300))

        deadline = time.monotonic() + 60
        while faulty.run_json("status")[0]["lag"]:
            assert time.monotonic() < deadline
        stored_verdicts = faulty.fetch_rows("select claim_id, n_posts, version, p_rumour from verdict_history")
        assert set(stored_verdicts) <= read_published_verdicts(faulty.settings)
        print(f"{FAULT_COUNT} faults, {len(records):,} items, {len(stored_verdicts):,} history rows")
