"""Running workers, through their ports, logs and commands. The tests share a deployment, and depend on their order."""

import json
import re
import socket
import threading
from contextlib import closing, suppress
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace

import msgspec
import psutil
import pytest
from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from claimwatch.infra.clients.kafka_config import build_client_config
from claimwatch.models.artifacts.bundle_files import (
    WEIGHTS_FILE,
    WORDS_FILE,
    pack_bundle,
    read_bundle,
    read_manifest,
    write_bundle,
)
from tests.support.examples import MonitoredWorker, make_post, make_threads
from tests.support.secured_servers import wait_until
from tests.support.synthetic import write_jsonl

REPOSITORY_ROOT = Path(__file__).parents[3]
ALL_SCORED_QUERY = "select not exists (select from unscored_claims)"


class TcpProxy:
    """Forwards a loopback port to `upstream_port`. While `is_accepting` is False, it closes new connections."""

    def __init__(self, upstream_port):
        self.is_accepting = True
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept_connections, args=[upstream_port], daemon=True).start()

    def _accept_connections(self, upstream_port):
        with suppress(OSError):
            while client := self._listener.accept()[0]:
                if not self.is_accepting:
                    client.close()
                    continue
                upstream = socket.create_connection(("127.0.0.1", upstream_port))
                for source, target in ((client, upstream), (upstream, client)):
                    target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._copy_bytes, args=(source, target), daemon=True).start()

    def _copy_bytes(self, source, target):
        with suppress(OSError), source:
            while data := source.recv(65536):
                target.sendall(data)
            target.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._listener.close()


@pytest.fixture(scope="module")
def deployment(new_deployment):
    with closing(new_deployment(partitions=2)) as module_deployment:
        yield module_deployment


@pytest.fixture(scope="module")
def pipeline(deployment, tmp_path_factory):
    """Agents that read a user's topic, and a scorer that reaches Postgres through a proxy. Six threads are scored."""
    settings, log_directory = deployment.settings, tmp_path_factory.mktemp("workers")
    admin, topic = AdminClient(build_client_config(settings)), f"{settings.prefix}-firehose"
    admin.create_topics([NewTopic(topic, 2)])[topic].result()
    producer = Producer(build_client_config(settings))

    def produce_records(records, partition=0):
        for record in records:
            producer.produce(topic, record if isinstance(record, bytes) else json.dumps(record), partition=partition)
        assert producer.flush(30) == 0

    with closing(TcpProxy(int(conninfo_to_dict(settings.database)["port"]))) as proxy:
        agents = MonitoredWorker(deployment, log_directory, "agents", "--topic", topic, "--source", "shop")
        scorer_environment = {"CLAIMWATCH_DATABASE": make_conninfo(settings.database, port=proxy.port)}
        scorer = MonitoredWorker(deployment, log_directory, "scorer", env=scorer_environment)
        startup_responses = {
            "/readyz": wait_until(lambda: (response := scorer.fetch_page("/readyz"))[0] and response),
            "/healthz": scorer.fetch_page("/healthz"),
        }
        agents.wait_until_ready()
        scorer.wait_until_ready()
        produce_records(make_threads("live", 6))
        deployment.wait_until("select count(*) = 6 from current_verdicts where n_posts = 4")
        yield SimpleNamespace(
            admin=admin,
            topic=topic,
            produce_records=produce_records,
            proxy=proxy,
            agents=agents,
            scorer=scorer,
            startup_responses=startup_responses,
        )


def test_starting_worker_is_healthy_but_not_ready(pipeline):
    assert pipeline.startup_responses == {"/readyz": (503, "starting\n"), "/healthz": (200, "ok\n")}


def test_workers_listen_on_loopback_and_report_a_port_in_use(deployment, pipeline):
    for worker in (pipeline.agents, pipeline.scorer):
        connections = psutil.Process(worker.process.pid).net_connections()
        listening_addresses = [tuple(connection.laddr) for connection in connections if connection.status == "LISTEN"]
        assert listening_addresses == [("127.0.0.1", worker.port)]
    result = deployment.run_command("scorer", "--port", pipeline.scorer.port, "--log", "json", status=1)
    assert f"Cannot listen on 127.0.0.1:{pipeline.scorer.port}" in json.loads(result.stderr)["message"]


def test_metrics_agree_with_the_database(deployment, pipeline):
    agents, scorer = pipeline.agents, pipeline.scorer
    assert agents.fetch_metric("claimwatch_items_total", outcome="stored") == 24
    assert agents.fetch_metric("claimwatch_items_total", outcome="dead_letter") == 0
    wait_until(lambda: scorer.fetch_metric("claimwatch_encoded_posts_total") >= 24)
    verdict_count = scorer.fetch_metric("claimwatch_verdicts_total")
    assert verdict_count >= deployment.fetch_value("select count(*) from verdict_history")
    delay_count = scorer.fetch_metric("claimwatch_verdict_delay_seconds_count")
    assert delay_count >= 6
    assert scorer.fetch_metric("claimwatch_verdict_delay_seconds_bucket", le="60.0") == delay_count
    assert agents.fetch_metric("claimwatch_batch_records_sum", stage="intake") == 24


def test_grafana_alerts_and_docs_name_only_exported_metrics(pipeline):
    pages = pipeline.agents.fetch_page("/metrics")[1] + pipeline.scorer.fetch_page("/metrics")[1]
    family_names = set(re.findall(r"^# TYPE (claimwatch_\w+)", pages, re.MULTILINE))
    series_names = family_names | set(re.findall(r"^\w+", pages, re.MULTILINE))
    dashboard = json.loads((REPOSITORY_ROOT / "infra/deploy/grafana-dashboard.json").read_text())
    queries = " ".join(target["expr"] for panel in dashboard["panels"] for target in panel["targets"])
    queries += (REPOSITORY_ROOT / "infra/deploy/alerts.yaml").read_text()
    queried_names = set(re.findall(r"\b(?:claimwatch|process)_\w+", queries))
    assert len(queried_names) > 10 and queried_names <= series_names
    manual = "".join(path.read_text() for path in (REPOSITORY_ROOT / "docs").rglob("*.md"))
    assert set(re.findall(r"^\| `(claimwatch_\w+)", manual, re.MULTILINE)) == family_names


def test_retry_parses_dead_letters_with_other_options(deployment, pipeline, tmp_path):
    dead_letters_query = "select place, reason from dead_letters order by place"
    unmapped_records = [
        {"ref": post["id"], "to": post["parent_id"], "body": post["text"]} for post in make_threads("unmapped", 2)
    ]
    pipeline.produce_records([b"deleted before the retry"], partition=1)
    pipeline.produce_records([*unmapped_records[:4], make_post("valid"), *unmapped_records[4:], b"unparsable"])
    deployment.wait_until("select count(*) = 10 from dead_letters")
    wait_until(lambda: pipeline.agents.fetch_metric("claimwatch_items_total", outcome="dead_letter") == 10)
    pipeline.produce_records([make_post("kept")], partition=1)
    (deletion,) = pipeline.admin.delete_records([TopicPartition(pipeline.topic, 1, 1)]).values()
    deletion.result()
    initial_dead_letters = deployment.fetch_rows(dead_letters_query)

    def run_retry(*arguments):
        rows = deployment.run_json("retry", "--columns", "id=ref,parent_id=to,text=body", *arguments)
        return {row["outcome"]: row["records"] for row in rows if row["records"]}

    expected_counts = {"sent again": 8, "still failing": 1, "no longer in Kafka": 1}
    assert run_retry("--dry-run") == expected_counts
    assert deployment.fetch_rows(dead_letters_query) == initial_dead_letters
    assert run_retry() == expected_counts
    deployment.wait_until("select count(*) = 2 from current_verdicts where claim_id ~ '^unmapped' and n_posts = 4")
    assert deployment.fetch_rows("select distinct source from posts") == [("shop",)]
    locations = [location.partition(", ")[2] for location, _ in deployment.fetch_rows(dead_letters_query)]
    assert locations == ["partition 0, offset 33", "partition 1, offset 0"]

    (tmp_path / "custom.py").write_text("def parse(record):\n    return {'id': 'saved', 'text': record.decode()}\n")
    deployment.run_command("retry", "--parser", "custom:parse", "--topic", pipeline.topic, cwd=tmp_path)
    deployment.wait_until("select count(*) = 1 from posts where text = 'unparsable' and live_at is not null")
    assert len(deployment.fetch_rows(dead_letters_query)) == 1


def test_replaying_a_corrected_file_deletes_only_its_dead_letters(deployment, pipeline, tmp_path):
    def replay_file(file_name, *posts):
        """Return the location of each dead letter from any file."""
        path = write_jsonl(tmp_path / file_name, [make_post(file_name), *posts])
        deployment.run_command("replay", "--no-workers", path)
        rows = deployment.fetch_rows("select place from dead_letters where not live order by 1")
        return [Path(location).name for (location,) in rows]

    invalid_time, missing_id = make_post("u") | {"created_at": "soon"}, make_post("n") | {"id": None}
    assert replay_file("a.jsonl.old", invalid_time) == ["a.jsonl.old, line 2"]
    assert len(replay_file("a.jsonl", invalid_time, missing_id)) == 3
    assert replay_file("a.jsonl", make_post("u"), missing_id) == ["a.jsonl, line 3", "a.jsonl.old, line 2"]


def test_model_switches_without_a_restart_and_keeps_the_history(deployment, pipeline, tmp_path):
    fast, thread_bundle = read_bundle("fast"), read_bundle("pheme-fast")
    manifest = read_manifest("pheme-fast", thread_bundle.files)
    calibration = msgspec.structs.replace(manifest.calibration, bias=(-1.0, 1.0))
    manifest = msgspec.structs.replace(manifest, name="tuned", calibration=calibration)
    tuned = pack_bundle(manifest, thread_bundle.files[WEIGHTS_FILE], thread_bundle.files[WORDS_FILE])
    write_bundle(tuned, tmp_path / "tuned")
    history_query = "select * from verdict_history where model = %s order by claim_id, as_of"
    scores_query = "select p_rumour from current_verdicts where claim_id ~ '^live' order by claim_id"
    deployment.wait_until(ALL_SCORED_QUERY)
    fast_history, fast_scores = deployment.fetch_rows(history_query, fast.name), deployment.fetch_rows(scores_query)

    assert "There is no model" in deployment.run_command("model", "tuned-00000000", status=1).stderr
    assert "no source 'absent'" in deployment.run_command("model", "fast", "--source", "absent", status=1).stderr
    deployment.run_command("model", tmp_path / "tuned", "--source", "shop")
    deployment.wait_until(ALL_SCORED_QUERY)
    tuned_scores = deployment.fetch_rows(scores_query)
    assert len(tuned_scores) == 6
    assert all(tuned_score > fast_score for tuned_score, fast_score in zip(tuned_scores, fast_scores, strict=True))
    assert deployment.fetch_rows(history_query, fast.name) == fast_history
    is_active = {(row["source"], row["model"]): row["active"] for row in deployment.run_json("model")}
    assert is_active == {("custom", fast.name): True, ("shop", fast.name): False, ("shop", tuned.name): True}

    pipeline.produce_records([make_post("live0-9", "live0")])
    deployment.wait_until("select n_posts = 5 from current_verdicts where claim_id = 'live0'")
    deployment.run_command("model", fast.name, "--source", "shop")
    deployment.wait_until(ALL_SCORED_QUERY)
    verdicts = deployment.fetch_rows("select model, n_posts from current_verdicts where claim_id = 'live0'")
    assert verdicts == [(fast.name, 5)]
    assert pipeline.scorer.process.poll() is None


def test_pruned_claim_that_arrives_again_starts_a_new_thread(deployment, pipeline):
    deployment.fetch_rows("update claims set live_at = now() - interval '8 days' where claim_id = 'live1'")
    assert {"what": "threads", "removed": 1} in deployment.run_json("prune")
    pipeline.produce_records([make_post("live1"), make_post("live1-7", "live1")])
    deployment.wait_until("select count(*) = 1 from current_verdicts where claim_id = 'live1' and n_posts = 2")


def test_documented_consumer_rebuilds_current_verdicts_from_the_topic(deployment, pipeline, tmp_path):
    late_records = [
        make_post("old0-late", "old0", 1),
        make_post("old1-2", "old1", 30, "Corrected", op="edit", seen_at="2024-05-01T11:00Z"),
        {"id": "old2", "op": "delete", "seen_at": "2024-05-01T12:00Z"},
        make_post("old3-3", "old3", 6, seen_at="2024-05-01T10:01Z"),  # An earlier copy removes the newest history row.
    ]
    for name, records in (("first", make_threads("old", 4)), ("late", late_records)):
        path = write_jsonl(tmp_path / f"{name}.jsonl", records)
        deployment.run_command("replay", "--no-workers", "--source", "a/b", path)
    deployment.wait_until(ALL_SCORED_QUERY)

    page = (REPOSITORY_ROOT / "docs/verdicts-topic.md").read_text()
    example_source = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    example_globals = {}
    exec(example_source, example_globals)
    apply_record = example_globals[re.search(r"^def (\w+)", example_source, re.MULTILINE)[1]]
    columns = re.findall(r"^\| `(\w+)` \|", page, re.MULTILINE)
    active_models = dict(deployment.fetch_rows("select source, model from sources"))
    stored_rows = deployment.fetch_rows(f"select {', '.join(columns[1:])} from current_verdicts")
    expected_verdicts = {tuple(row[:2]): row for row in stored_rows}

    def rebuild_verdicts(values):
        state = {}
        for value in values:
            apply_record(state, value)
        rows = [row for (source, _, model), row in state.items() if model == active_models[source]]
        rows = [row | {name: datetime.fromisoformat(row[name]) for name in ("as_of", "window_start")} for row in rows]
        return {(row["source"], row["claim_id"]): tuple(row[name] for name in columns[1:]) for row in rows}

    config = {"group.id": "reader", "enable.auto.commit": False, "enable.partition.eof": True}
    messages = []
    with closing(Consumer(build_client_config(deployment.settings) | config)) as consumer:
        consumer.assign([TopicPartition(f"{deployment.settings.prefix}.verdicts", index, 0) for index in range(2)])
        for _ in range(200):  # A row reaches Postgres before it reaches the topic.
            batch = consumer.consume(1000, 0.05)
            assert all(message.error().code() == KafkaError._PARTITION_EOF for message in batch if message.error())
            messages += [message for message in batch if not message.error()]
            if rebuild_verdicts(message.value() for message in messages) == expected_verdicts:
                break
    values = [message.value() for message in messages]
    assert rebuild_verdicts(values) == expected_verdicts and len(expected_verdicts) >= 10
    assert rebuild_verdicts(values[::-1] + values) == expected_verdicts
    partition_by_key = {}
    for message in messages:
        row = json.loads(message.value())
        assert list(row) == columns and row["format"] == 1
        assert message.key().decode() == f"{row['source']}/{row['claim_id']}"
        assert partition_by_key.setdefault(message.key(), message.partition()) == message.partition()
    assert list(json.loads(re.search(r"```json\n(.*?)```", page, re.DOTALL)[1])) == columns


def test_worker_is_not_ready_while_postgres_is_unreachable(pipeline):
    pipeline.proxy.is_accepting = False
    wait_until(lambda: pipeline.scorer.fetch_page("/readyz") == (503, "postgres: no answer\n"))
    assert pipeline.scorer.fetch_page("/healthz")[0] == 200
    wait_until(lambda: pipeline.scorer.fetch_metric("claimwatch_server_up", server="postgres") == 0)
    pipeline.proxy.is_accepting = True


def test_sigterm_drains_the_worker_and_the_backlog_is_reported_as_lag(deployment, pipeline):
    agents, scorer = pipeline.agents, pipeline.scorer
    scorer.process.terminate()
    assert scorer.process.wait(30) == 0
    pipeline.produce_records(make_threads("unscored", 10))
    wait_until(lambda: agents.fetch_metric("claimwatch_lag_records", stage="scorer"))

    pipeline.produce_records(make_threads("backlog", 2000))
    deployment.wait_until("select count(*) > 0 from posts where id ~ '^backlog'")
    agents.process.terminate()
    assert agents.process.wait(30) == 0
    # The offset of every stored record is committed, so the next worker repeats no work.
    stored_count = deployment.fetch_value("select count(*) from posts where id ~ '^backlog'")
    assert deployment.run_json("status")[0]["lags"]["intake"] == 8000 - stored_count

    for worker in (agents, scorer):
        log_records = worker.read_log_records()
        assert all(list(record) == ["time", "level", "logger", "pid", "message"] for record in log_records)
        assert {record["level"] for record in log_records} == {"info"}
        assert log_records[-1]["message"] == "Stopped."
    assert "removed after 168 hours" in agents.log_path.read_text()
