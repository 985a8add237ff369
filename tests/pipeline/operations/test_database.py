"""`sql`, `init`, `doctor` and migrations, on servers without TLS."""

import subprocess
from contextlib import closing

import pytest
from confluent_kafka.admin import AdminClient, NewTopic
from msgspec.structs import replace
from psycopg.conninfo import make_conninfo

from claimwatch.infra.clients.kafka_admin import Cluster
from claimwatch.infra.clients.kafka_config import build_client_config
from claimwatch.infra.clients.postgres import connect_database, format_database_address
from claimwatch.pipeline.operations.checks import check_kafka_encryption, run_checks
from claimwatch.schemas.errors import ClaimwatchError
from claimwatch.schemas.migrations import HEAD
from claimwatch.schemas.settings import Settings
from claimwatch.schemas.tables import list_tables_with_columns
from tests.conftest import Deployment


@pytest.fixture(scope="module")
def migrated(new_deployment):
    """A deployment with its tables and one source."""
    with closing(new_deployment()) as deployment:
        deployment.fetch_rows("insert into sources values ('s', 60)")
        yield deployment


@pytest.mark.parametrize(
    "statement",
    [
        "delete from sources",
        "with deleted as (delete from sources returning *) select * from deleted",
        "commit; delete from sources",
        "select 1; commit; delete from sources",
        "do $$ begin commit; delete from sources; end $$",
        "select nextval('versions')",
    ],
)
def test_sql_is_read_only_by_default(migrated, statement):
    message = migrated.run_command("sql", statement, status=1).stderr
    assert migrated.fetch_value("select count(*) from sources") == 1
    assert "--write" in message or ";" in statement


def test_sql_writes_with_the_write_flag_and_reads_standard_input(migrated):
    assert "UPDATE 1" in migrated.run_command("sql", "--write", "update sources set model = '100%'").stderr
    query = "-- a comment\nselect model from sources where model like '1%';\n"
    assert migrated.run_json("sql", "-", input=query) == [{"model": "100%"}]
    assert migrated.run_json("sql", "show timezone") == [{"TimeZone": "UTC"}]
    assert "VACUUM" in migrated.run_command("sql", "--write", "vacuum sources").stderr


def test_sql_accepts_a_byte_order_mark_and_crlf(migrated):
    assert migrated.run_json("sql", "-", input="\ufeffselect 1 as one\r\n") == [{"one": 1}]


def test_sql_reports_an_error_that_occurs_while_rows_stream(migrated):
    query = "select 1 / (6000 - n) from generate_series(1, 6000) n"
    assert "division by zero" in migrated.run_command("sql", query, "--format", "csv", status=1).stderr


def test_concurrent_commands_migrate_once(deployment):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    waiter_count_query = "select count(*) from pg_locks where locktype = 'advisory' and not granted"
    with connect_database(deployment.settings) as connection, connection.transaction():
        connection.execute("select pg_advisory_xact_lock(hashtextextended('claimwatch migration', 0))")
        processes = [deployment.start_command("sql", "select count(*) from posts", **pipes) for _ in range(3)]
        while connection.execute(f"{waiter_count_query} and pg_sleep(0.05) is not null").fetchone()[0] < 3:
            assert all(process.poll() is None for process in processes)
    assert [(process.communicate()[0].split()[-1], process.returncode) for process in processes] == [("0", 0)] * 3
    assert deployment.fetch_rows("select * from alembic_version") == [(HEAD,)]


@pytest.mark.parametrize("revision", ["9999", "0000ab12"])
def test_unknown_schema_revision_is_rejected(migrated, revision):
    with connect_database(migrated.settings) as connection:
        connection.execute("update alembic_version set version_num = %s", (revision,))
        try:
            message = migrated.run_command("sql", "select", status=1).stderr
        finally:
            connection.execute("update alembic_version set version_num = %s", (HEAD,))
    assert f"schema {revision}, and this claimwatch knows up to" in message


def test_init_print_needs_no_server_and_its_sql_grants_worker_privileges(deployment, tmp_path):
    role, schema = f"{deployment.settings.prefix} w", "Odd \"%s'{}"
    serverless = Deployment(Settings(home=str(tmp_path / "home")))
    rows = serverless.run_json("init", "--print", "--schema", schema, "--workers", role, "--analysts", f"{role}2")
    assert not (tmp_path / "home").exists()

    def execute_step(kind):
        with connect_database(deployment.settings) as connection:
            connection.execute("\n".join(row["detail"] for row in rows if row["kind"] == kind))

    execute_step("sql before")
    deployment.run_command("init")
    execute_step("sql after")
    tables = {
        name for (name,) in deployment.fetch_rows("select tablename from pg_tables where schemaname = %s", schema)
    }
    assert {row["name"] for row in rows if row["kind"] == "table"} == tables > set(list_tables_with_columns())
    deployment.fetch_rows(f"""alter role "{role}" password 'p'; create table later ()""")
    worker_database = make_conninfo(deployment.settings.database, user=role, password="p")
    workers = Deployment(replace(deployment.settings, database=worker_database))
    expected_finding = {"check": "grants", "result": "ok", "detail": f"{role} has all that workers need"}
    assert expected_finding in workers.run_json("doctor")
    assert workers.fetch_rows("delete from later") == []
    assert "contains the table later" in deployment.run_command("init", "--analysts", f"{role}3", status=1).stderr

    deployment.fetch_rows("update alembic_version set version_num = '0001'")
    assert "Have their owner run `claimwatch init`" in workers.run_command("sql", "select", status=1).stderr


def test_init_rejects_another_schema_for_existing_tables(migrated):
    assert "already in the schema public" in migrated.run_command("init", "--schema", "other", status=1).stderr


def test_doctor_reports_each_fault_and_creates_nothing(deployment):
    settings = deployment.settings
    bad_configs = {
        "posts": {"max.message.bytes": "1000"},
        "threads": {"cleanup.policy": "compact"},
        "verdicts": {"retention.ms": "-1"},
    }
    admin = AdminClient(build_client_config(settings))
    topics = [NewTopic(f"{settings.prefix}.{name}", 1, config=config) for name, config in bad_configs.items()]
    for future in admin.create_topics(topics).values():
        future.result()
    report = deployment.run_command("doctor", "--format", "csv", status=1, env={"CLAIMWATCH_KEEP_HOUR": "1"}).stdout
    lines = {line.split(",")[0].rpartition(".")[2]: line for line in report.splitlines()}
    assert all(f"Set {key}" in lines[name] for name, (key,) in bad_configs.items())
    assert "failed" in lines["snapshots"] and "failed" in lines["tables"] and "claimwatch init" in lines["tables"]
    assert "CLAIMWATCH_KEEP_HOURS meant" in lines["settings"]
    with Cluster(settings) as cluster:
        assert cluster.list_missing_topics() == [f"{settings.prefix}.snapshots"]
    with connect_database(settings) as connection:
        assert connection.execute("select to_regclass('posts')").fetchone() == (None,)


@pytest.mark.parametrize(
    ("brokers", "protocol", "expects_warning"),
    [
        ("127.0.0.1:9092,localhost,[::1]:9092", "PLAINTEXT", False),
        ("127.example.com:9092", "PLAINTEXT", True),
        ("localhost:9092,broker.example.com:9092", "SASL_PLAINTEXT", True),
        ("127.example.com:9092", "SSL", False),
    ],
)
def test_doctor_warns_of_unencrypted_kafka_outside_loopback(brokers, protocol, expects_warning):
    finding = check_kafka_encryption(Settings(kafka=brokers, kafka_protocol=protocol))
    assert (finding and finding[:2]) == (("kafka TLS", "warning") if expects_warning else None)


@pytest.mark.parametrize(("host", "expected_result"), [("localhost", None), ("127.example.com", "warning")])
def test_doctor_warns_of_unverified_postgres_outside_loopback(migrated, host, expected_result):
    """With `hostaddr`, libpq connects to the test server and does not resolve `host`."""
    with connect_database(migrated.settings) as connection:
        password = connection.info.password  # The local stack's password file matches only its own address.
    database = make_conninfo(migrated.settings.database, host=host, hostaddr="127.0.0.1", password=password)
    findings = run_checks(replace(migrated.settings, database=database), [])
    results = {finding.check: finding.result for finding in findings}
    assert (results["postgres"], results.get("postgres TLS")) == ("ok", expected_result)


@pytest.mark.parametrize(
    "database",
    [
        "postgresql://u:se@cr/et@db/d",
        "postgresql+psycopg://u:secret@db/d",
        "postgresql://u@db/d?password=secret&sslpassword=secret",
        "host=db password=se&cret user=u",
        "host=db password = 'se cr\\'et' user=u",
    ],
)
def test_database_address_masks_the_password(database):
    address = format_database_address(Settings(database=database))
    assert "db" in address and "cr" not in address and "et" not in address


def test_credentials_in_the_kafka_address_are_rejected_and_not_echoed():
    with pytest.raises(ClaimwatchError, match="CLAIMWATCH_KAFKA_USER") as error:
        Settings.from_environment({"CLAIMWATCH_KAFKA": "u:secret@broker:9092"})
    assert "secret" not in str(error.value)
