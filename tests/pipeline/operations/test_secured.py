"""The secured setup of docs/security.md, on real servers. The tests share it, and depend on their order."""

import asyncio
import logging
import re
import shlex
import socket
import ssl
import tempfile
import uuid
from contextlib import ExitStack, closing
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import quote

import psutil
import psycopg
import pytest
from aiokafka import AIOKafkaClient
from aiokafka.errors import KafkaConnectionError
from confluent_kafka import KafkaException, Producer
from confluent_kafka.admin import (
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    AdminClient,
    NewTopic,
    ResourcePatternType,
    ResourceType,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)
from faust.transport.drivers.aiokafka import credentials_to_aiokafka_auth
from msgspec.structs import replace
from psycopg.conninfo import make_conninfo

from claimwatch.agents.stages.faust_app import _create_credentials
from claimwatch.infra.clients import kafka_admin
from claimwatch.infra.clients.kafka_admin import Cluster
from claimwatch.infra.clients.kafka_config import build_client_config
from claimwatch.schemas.errors import ClaimwatchError
from claimwatch.schemas.settings import Settings
from tests.conftest import Deployment
from tests.support import secured_servers
from tests.support.examples import MonitoredWorker, make_threads
from tests.support.synthetic import write_jsonl

pytestmark = pytest.mark.skipif(not secured_servers.PGBOUNCER_PATH, reason="needs PgBouncer (Debian: pgbouncer)")

SECRET = uuid.uuid4().hex
PASSWORDS = {user: f"{user} @/&{SECRET}" for user in ("admin", "workers", "analysts", "unprivileged")}
ROLE_OPTIONS = ("--schema", "claim watch", "--workers", "workers", "--analysts", "analysts")
INIT_OPTIONS = (*ROLE_OPTIONS, "--kafka-user", "workers", "--topic", "firehose")


class SecretCheckingDeployment(Deployment):
    def run_command(self, *arguments, **options):
        result = super().run_command(*arguments, **options)
        assert SECRET not in result.stdout + result.stderr
        return result


@pytest.fixture(scope="module")
def servers():
    with ExitStack() as exit_stack:
        root = Path(exit_stack.enter_context(tempfile.TemporaryDirectory()))
        root.chmod(0o711)
        secured_servers.create_certificates(root)
        wait_for_listeners = exit_stack.enter_context(secured_servers.run_secured_kafka(root, PASSWORDS["admin"]))
        superuser, postgres_port = exit_stack.enter_context(secured_servers.run_secured_postgres(root))
        pooler_port = exit_stack.enter_context(secured_servers.run_pooler(root, postgres_port, PASSWORDS))
        superuser.execute(f"create role admin login createrole password '{PASSWORDS['admin']}'")
        superuser.execute("create database shop owner admin")
        superuser.execute("revoke temporary on database shop from public")
        listeners = wait_for_listeners()

        def log_in(user, port=pooler_port, password=None, authority=root / "ca.crt", **overrides):
            password = password or PASSWORDS[user]
            database_url = f"postgresql://{user}:{quote(password, safe='')}@127.0.0.1:{port}/shop"
            settings = Settings(
                database=f"{database_url}?sslmode=verify-full&sslrootcert={authority}",
                kafka=listeners.sasl,
                kafka_user=user,
                kafka_password=password,
                kafka_ca=str(authority),
                home=str(root / "home"),
                prefix="cw",
                partitions=2,
            )
            return exit_stack.enter_context(closing(SecretCheckingDeployment(replace(settings, **overrides))))

        admin = log_in("admin", postgres_port, kafka_mechanism="PLAIN")
        kafka = AdminClient(build_client_config(admin.settings))
        scram = ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 4096)
        credentials = [
            UserScramCredentialUpsertion(user, scram, PASSWORDS[user].encode()) for user in ("workers", "unprivileged")
        ]
        futures = kafka.alter_user_scram_credentials(credentials) | kafka.create_topics([NewTopic("firehose", 1)])
        for future in futures.values():
            future.result()
        yield SimpleNamespace(
            root=root, log_in=log_in, admin=admin, kafka=kafka, superuser=superuser, listeners=listeners
        )


@pytest.fixture(scope="module")
def workers(servers):
    """The deployment of the user `workers`, after `init`."""
    servers.admin.run_command("init", *INIT_OPTIONS)
    for role in ("workers", "analysts"):
        servers.superuser.execute(f"alter role {role} password '{PASSWORDS[role]}'")
    return servers.log_in("workers")


@pytest.fixture(scope="module")
def running_workers(servers, workers):
    agents = MonitoredWorker(workers, servers.root, "agents", "--topic", "firehose")
    scorer = MonitoredWorker(workers, servers.root, "scorer")
    return [agents.wait_until_ready(), scorer.wait_until_ready()]


def make_acl_filter(resource_type=ResourceType.ANY, name=None, operation=AclOperation.ANY):
    return AclBindingFilter(
        resource_type, name, ResourcePatternType.ANY, "User:workers", None, operation, AclPermissionType.ANY
    )


def revoke_read(servers, resource_type, name):
    acl_filter = make_acl_filter(resource_type, name, AclOperation.READ)
    servers.kafka.delete_acls([acl_filter])[acl_filter].result()


def find_failed_checks(deployment):
    """Return the detail of each failed check of `doctor`."""
    lines = deployment.run_command("doctor", status=1).stdout.splitlines()
    return dict(re.split(r" +failed +", line, maxsplit=1) for line in lines if "  failed " in line)


def connect_like_faust(settings):
    """`agents` stops at the first client that fails, so this connects Faust's client alone."""

    async def bootstrap_client():
        options = credentials_to_aiokafka_auth(_create_credentials(settings))
        client = AIOKafkaClient(bootstrap_servers=settings.kafka, **options)
        try:
            await client.bootstrap()
        finally:
            await client.close()

    asyncio.run(bootstrap_client())


def test_authority_is_one_that_the_default_ssl_context_rejects(servers):
    """The other tests therefore show that Faust, kafka-python and librdkafka all accept such an authority."""
    host, _, port = servers.listeners.sasl.rpartition(":")
    context = ssl.create_default_context(cafile=servers.root / "ca.crt")
    with (
        socket.create_connection((host, int(port))) as connection,
        pytest.raises(ssl.SSLCertVerificationError, match="key usage"),
    ):
        context.wrap_socket(connection, server_hostname=host)


def test_worker_before_init_names_the_command_to_run(servers):
    message = servers.log_in("unprivileged").run_command("scorer", status=1).stderr
    assert re.search(r"cw\.(posts|threads|snapshots|verdicts) is missing", message) and "claimwatch init" in message


def test_init_creates_the_acls_that_it_prints(servers, workers):
    printed_acls = set()
    for row in workers.run_json("init", "--print", *INIT_OPTIONS):
        if row["kind"] == "acl":
            _, _, _, _, kind_option, name, *operation_options = shlex.split(row["detail"])
            printed_acls |= {(kind_option[2:], name, operation.lower()) for operation in operation_options[1::2]}
    created_acls = {
        (acl.restype.name.lower(), acl.name, acl.operation.name.lower().replace("_", ""))
        for acl in servers.kafka.describe_acls(make_acl_filter()).result()
    }
    assert created_acls == printed_acls


def test_least_privilege_workers_score_an_archive_and_a_topic(servers, workers, running_workers):
    producer = Producer(build_client_config(servers.admin.settings))
    for line in write_jsonl(servers.root / "live.jsonl", make_threads("live", 5)).read_bytes().splitlines():
        producer.produce("firehose", line)
    assert producer.flush(30) == 0
    workers.run_command("replay", "--no-workers", write_jsonl(servers.root / "old.jsonl", make_threads("old", 20)))
    workers.wait_until("select count(*) = 25 from current_verdicts where n_posts = 4")
    assert {"what": "threads", "removed": 5} in workers.run_json("prune", env={"CLAIMWATCH_KEEP_HOURS": "0.0000001"})
    (status,) = workers.run_json("status")
    assert status["claims"] == 20

    assert {row["result"] for row in workers.run_json("doctor", "--topic", "firehose")} == {"ok"}
    managed_topics = {f"cw.{topic}" for topic in ("posts", "threads", "snapshots", "verdicts")}
    assert set(servers.kafka.list_topics(timeout=10).topics) == managed_topics | {"firehose", "__consumer_offsets"}
    assert not re.findall(r"User:workers is Denied.*", (servers.root / "kafka/server.log").read_text())
    schemas = workers.fetch_rows("select distinct schemaname from pg_tables where tableowner = 'admin'")
    assert schemas == [("claim watch",)]


def test_workers_cannot_create_objects(workers):
    for statement in ("create table t ()", "create temp table t ()", "create schema s", "delete from alembic_version"):
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            workers.fetch_rows(statement)
    admin = AdminClient(build_client_config(workers.settings))
    with pytest.raises(KafkaException, match="AUTHORIZATION_FAILED"):
        admin.create_topics([NewTopic("cw.extra", 1)])["cw.extra"].result()


def test_analysts_can_only_read(servers, running_workers):
    analysts = servers.log_in("analysts")
    assert analysts.run_json("sql", "select count(*) from current_verdicts") == [{"count": 20}]
    assert "permission denied" in analysts.run_command("sql", "--write", "delete from claims", status=1).stderr
    assert "permission denied" in analysts.run_command("prune", "--source", "custom", "--everything", status=1).stderr


def test_no_secret_is_in_a_log_command_line_metric_or_run(workers, running_workers):
    for worker in running_workers:
        parent = psutil.Process(worker.process.pid)
        assert SECRET not in str([process.cmdline() for process in (parent, *parent.children(recursive=True))])
        assert SECRET not in worker.log_path.read_text() + worker.fetch_page("/metrics")[1]
    assert SECRET not in str(workers.fetch_rows("select * from runs"))


def test_wrong_password_is_reported(servers, workers):
    deployment = servers.log_in("workers", password=f"not {SECRET}")
    failures = find_failed_checks(deployment)
    assert re.search("password|credentials", failures["kafka"]) and "authentication failed" in failures["postgres"]
    (line,) = deployment.run_command("agents", status=1).stderr.splitlines()
    assert failures["kafka"] in line and len(line) < 250


def test_wrong_or_missing_authority_is_reported(servers, workers):
    failures = find_failed_checks(servers.log_in("workers", authority=servers.root / "other-ca.crt"))
    assert "CLAIMWATCH_KAFKA_CA" in failures["kafka"] and "certificate verify failed" in failures["postgres"]
    assert max(map(len, failures.values())) < 300
    failures = find_failed_checks(servers.log_in("workers", authority=servers.root / "absent.crt"))
    assert "CLAIMWATCH_KAFKA_CA" in failures["kafka"]


def test_wrong_host_name_is_reported(servers, workers):
    """With `hostaddr`, libpq connects to the test server and uses `host` only to verify the certificate."""
    database = make_conninfo(workers.settings.database, host="wrong-host.invalid", hostaddr="127.0.0.1")
    failures = find_failed_checks(servers.log_in("workers", kafka=servers.listeners.wrong_host, database=database))
    assert "another host" in failures["kafka"] and "does not match host name" in failures["postgres"]


@pytest.fixture(params=["wrong authority", "wrong host name"])
def untrusted(request, servers, workers):
    """Settings with which the broker's certificate must not verify, and the cause that Python's `ssl` gives."""
    if request.param == "wrong authority":
        settings = replace(workers.settings, kafka_ca=str(servers.root / "other-ca.crt"))
        return SimpleNamespace(settings=settings, cause="unable to get local issuer certificate")
    settings = replace(workers.settings, kafka=servers.listeners.wrong_host)
    return SimpleNamespace(settings=settings, cause="IP address mismatch")


def test_faust_rejects_an_untrusted_certificate(workers, untrusted, caplog):
    connect_like_faust(workers.settings)
    with caplog.at_level(logging.WARNING, "aiokafka"), pytest.raises(KafkaConnectionError):
        connect_like_faust(untrusted.settings)
    assert untrusted.cause in caplog.text


def test_admin_client_rejects_an_untrusted_certificate(workers, untrusted, caplog, monkeypatch):
    with Cluster(workers.settings) as cluster:
        assert cluster.describe_topic("cw.posts").partition_count == 2
        cluster.close()
        # The constructor connects through librdkafka. After `close`, the next request reconnects kafka-python alone.
        cluster.settings = untrusted.settings
        monkeypatch.setattr(kafka_admin, "REQUEST_TIMEOUT_SECONDS", 3)
        with caplog.at_level(logging.WARNING, "kafka"), pytest.raises(ClaimwatchError, match="Cannot describe"):
            cluster.describe_topic("cw.posts")
    assert untrusted.cause in caplog.text


def test_producer_rejects_an_untrusted_certificate(untrusted):
    errors = []
    producer = Producer(build_client_config(untrusted.settings) | {"error_cb": errors.append})
    secured_servers.wait_until(lambda: producer.poll(0) or errors, timeout_seconds=30)
    assert "certificate verify failed" in errors[0].str()


def test_plaintext_on_a_tls_port_is_reported(servers, workers):
    failures = find_failed_checks(servers.log_in("workers", kafka_protocol="PLAINTEXT"))
    assert "CLAIMWATCH_KAFKA_PROTOCOL" in failures["kafka"]


def test_missing_permission_is_reported(servers, workers, running_workers):
    for worker in running_workers:
        worker.process.terminate()
    revoke_read(servers, ResourceType.GROUP, "cw.assemble")
    servers.admin.fetch_rows("revoke delete on posts from workers")
    failures = find_failed_checks(workers)
    assert set(failures) == {"group cw.assemble", "grants"} and "delete on posts" in failures["grants"]
    assert "cw.assemble" in workers.run_command("agents", status=1).stderr

    servers.admin.run_command("init", *INIT_OPTIONS)
    revoke_read(servers, ResourceType.TOPIC, "cw.posts")
    assert "cw.posts" in workers.run_command("agents", status=1).stderr


def test_client_certificate_authenticates_the_agents(servers, workers):
    servers.admin.run_command("init", *ROLE_OPTIONS, "--kafka-user", "CN=client")
    deployment = servers.log_in(
        "workers",
        kafka=servers.listeners.mutual_tls,
        kafka_user=None,
        kafka_password=None,
        kafka_certificate=str(servers.root / "client.crt"),
        kafka_key=str(servers.root / "client.key"),
    )
    MonitoredWorker(deployment, servers.root, "agents").wait_until_ready()
