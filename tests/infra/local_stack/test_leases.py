"""The local stack, with real servers."""

import os
import signal
import socket
import stat
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import psycopg
import pytest
import sqlalchemy
from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from claimwatch.infra.local_stack.errors import StackError
from claimwatch.infra.local_stack.leases import get_running_servers, lease_servers
from claimwatch.infra.local_stack.supervisor import MAX_LOG_BYTES

ALL_SERVERS = ("kafka", "postgres")

# Leases servers until stdin closes, and forks for each input line. On SIGINT it runs one more query, like a worker
# that finishes its batch.
COMMAND_SCRIPT = """
import os, signal, sys, time
from pathlib import Path
from claimwatch.infra.local_stack.leases import lease_servers

signal.signal(signal.SIGINT, signal.default_int_handler)
with lease_servers(Path(sys.argv[1]), sys.argv[2:], lambda line: print(line, flush=True)) as addresses:
    try:
        print("ready", *addresses.values(), flush=True)
        for line in sys.stdin:
            if os.fork() == 0:
                time.sleep(60)
                os._exit(0)
            print("forked", flush=True)
    except KeyboardInterrupt:
        import psycopg
        time.sleep(0.5)
        print("drained", psycopg.connect(addresses["postgres"]).execute("select 1").fetchone()[0], flush=True)
"""


def ignore_progress(line):
    pass


def list_stack_processes(home):
    """Return the servers, whose working directory is in `home`, and the supervisors and launchers, which name it."""
    matches = []
    for process in psutil.process_iter(["cwd", "cmdline"]):
        cwd, arguments = process.info["cwd"] or "/", process.info["cmdline"] or []
        if Path(cwd).is_relative_to(home) or any(argument.startswith(f"{home}/") for argument in arguments):
            matches.append(process)
    return matches


def wait_until(condition, timeout_seconds=30):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline, f"the condition is still false after {timeout_seconds} s"
        time.sleep(0.05)


def get_server_process(home, name):
    return psutil.Process(int((home / name / "run/pid").read_text()))


def kill_processes(*processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def read_line_starting_with(command, prefix):
    return next(line for line in command.stdout if line.startswith(prefix)).strip()


def execute_query(address, sql):
    with psycopg.connect(address) as connection:
        cursor = connection.execute(sql)
        return cursor.fetchone() if cursor.description else None


def create_topic(address, **config):
    admin = AdminClient({"bootstrap.servers": address})
    admin.create_topics([NewTopic("posts", 1, config=config)])["posts"].result()


def write_sample_data(addresses):
    execute_query(addresses["postgres"], "create table sample as select 'row' as word")
    create_topic(addresses["kafka"])
    producer = Producer({"bootstrap.servers": addresses["kafka"]})
    producer.produce("posts", b"record")
    assert producer.flush(30) == 0


def read_sample_data(addresses):
    consumer = Consumer({"bootstrap.servers": addresses["kafka"], "group.id": "test", "fetch.wait.max.ms": 10})
    consumer.assign([TopicPartition("posts", 0, 0)])
    record = consumer.poll(30).value()
    consumer.close()
    return execute_query(addresses["postgres"], "select word from sample")[0], record


@pytest.fixture
def home(tmp_path):
    path = tmp_path / "home"
    yield path
    wait_until(lambda: not list_stack_processes(path))


@pytest.fixture
def start_command(home):
    processes = []

    def start_process(*names):
        processes.append(
            subprocess.Popen(
                [sys.executable, "-P", "-c", COMMAND_SCRIPT, home, *names],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                start_new_session=True,
            )
        )
        return processes[-1]

    yield start_process
    for process in processes:
        with process, suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)


class TestRunningStack:
    @pytest.fixture(scope="class")
    @classmethod
    def running_stack(cls, tmp_path_factory):
        home = tmp_path_factory.mktemp("stack") / ("long " * 40 + "name") / "Zoë's a+b, 50% & c?"
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PGPASSWORD", "of another server")
            patch.setenv("PGSSLMODE", "require")
            patch.setenv("JAVA_TOOL_OPTIONS", "-XX:+UseG1GC")
            with lease_servers(home, ALL_SERVERS, ignore_progress) as addresses:
                yield home, addresses
            assert os.environ["PGPASSWORD"] == "of another server"

    def test_get_running_servers_returns_the_addresses(self, running_stack):
        home, addresses = running_stack
        assert get_running_servers(home) == addresses

    def test_every_listener_is_on_loopback(self, running_stack):
        sockets = [entry for process in list_stack_processes(running_stack[0]) for entry in process.net_connections()]
        assert [entry.laddr.ip for entry in sockets if entry.status == "LISTEN"] == ["127.0.0.1"] * 3

    def test_database_requires_a_password_that_only_the_owner_can_read(self, running_stack):
        home, addresses = running_stack
        passfile = home / "postgres/pgpass"
        assert stat.S_IMODE(home.stat().st_mode) == 0o700
        assert stat.S_IMODE(passfile.stat().st_mode) == 0o600
        assert passfile.read_text().strip().rpartition(":")[2] not in addresses["postgres"]
        with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
            psycopg.connect(addresses["postgres"], password="wrong")

    def test_postgres_is_unprivileged(self, running_stack):
        assert 0 not in get_server_process(running_stack[0], "postgres").uids()

    def test_database_is_durable_unicode_and_utc_through_sqlalchemy(self, running_stack):
        url = sqlalchemy.make_url(running_stack[1]["postgres"]).set(drivername="postgresql+psycopg")
        with sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool).connect() as connection:
            settings = dict(connection.exec_driver_sql("select name, setting from pg_settings").all())
            assert connection.exec_driver_sql("select lower('ÉΩ')").scalar() == "éω"
        names = ("server_encoding", "TimeZone", "fsync", "synchronous_commit", "jit")
        assert [settings[name] for name in names] == ["UTF8", "UTC", "on", "on", "off"]

    @pytest.mark.parametrize(
        "statement",
        ["select 'confidential'::int", "confidential", "insert into t values ('confidential'), ('confidential')"],
    )
    def test_failed_statement_text_is_not_logged(self, running_stack, statement):
        home, addresses = running_stack
        with pytest.raises(psycopg.Error, match="confidential"):
            execute_query(addresses["postgres"], f"create table t (text text primary key); {statement}")
        assert "confidential" not in (home / "postgres/server.log").read_text()

    def test_log_is_rotated(self, running_stack):
        home, addresses = running_stack
        execute_query(addresses["postgres"], f"do $$ begin raise log '%', repeat('x', {MAX_LOG_BYTES}); end $$")
        wait_until(lambda: (home / "postgres/server.log").stat().st_size < MAX_LOG_BYTES)
        assert (home / "postgres/server.log.1").stat().st_size > MAX_LOG_BYTES

    def test_topics_are_not_created_automatically(self, running_stack):
        producer = Producer({"bootstrap.servers": running_stack[1]["kafka"]})
        assert producer.list_topics("typo", 30).topics["typo"].error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART

    def test_second_home_is_independent_even_with_the_same_previous_ports(self, running_stack, home):
        for name in ALL_SERVERS:
            (home / name).mkdir(parents=True)
            (home / name / "ports").write_text((running_stack[0] / name / "ports").read_text())
        with lease_servers(home, ALL_SERVERS, ignore_progress) as second:
            write_sample_data(second)
            assert execute_query(running_stack[1]["postgres"], "select to_regclass('sample')") == (None,)
            admin = AdminClient({"bootstrap.servers": running_stack[1]["kafka"]})
            assert "posts" not in admin.list_topics(timeout=30).topics
        assert get_running_servers(running_stack[0]) == running_stack[1]

    def test_retention_removes_records_from_the_disk(self, running_stack):
        home, addresses = running_stack
        create_topic(addresses["kafka"], **{"retention.ms": "60000"})
        producer = Producer({"bootstrap.servers": addresses["kafka"]})
        delivered = []
        producer.produce("posts", b"old", timestamp=1000, on_delivery=lambda error, _: delivered.append(error))
        producer.flush(30)
        assert delivered == [None]
        wait_until(lambda: not list((home / "kafka/data/posts-0").glob("0" * 20 + ".log*")))


def test_get_running_servers_has_no_side_effects(home):
    assert get_running_servers(home) == {}
    assert not home.exists()


def test_servers_stop_on_exit_and_restart_with_the_same_data_and_addresses(home):
    progress_lines = []
    with lease_servers(home, ALL_SERVERS, progress_lines.append) as first:
        write_sample_data(first)
        pids = [get_server_process(home, name).pid for name in ALL_SERVERS]
    assert not any(map(psutil.pid_exists, pids))
    assert get_running_servers(home) == {}
    assert {"Starting Kafka", "Starting PostgreSQL"} <= set(progress_lines)
    with lease_servers(home, ALL_SERVERS, ignore_progress) as second:
        assert second == first
        assert read_sample_data(second) == ("row", b"record")


def test_leased_server_outlives_the_command_that_started_it(home, start_command):
    first_command = start_command("postgres")
    read_line_starting_with(first_command, "ready")
    progress_lines = []
    with (
        lease_servers(home, ["postgres"], progress_lines.append) as addresses,
        psycopg.connect(addresses["postgres"]) as connection,
    ):
        first_command.stdin.close()
        assert first_command.wait() == 0
        assert connection.execute("select 1").fetchone() == (1,)
        assert list(get_running_servers(home)) == ["postgres"]
    assert progress_lines == []
    assert get_running_servers(home) == {}


def test_concurrent_commands_share_the_servers(home, start_command):
    commands = [start_command(*ALL_SERVERS) for _ in range(4)]
    assert len({read_line_starting_with(command, "ready") for command in commands}) == 1
    for command in commands:
        command.stdin.close()
    assert [command.wait() for command in commands] == [0] * 4
    assert get_running_servers(home) == {}


def test_server_remains_available_while_a_command_handles_sigint(home, start_command):
    command = start_command("postgres")
    read_line_starting_with(command, "ready")
    os.killpg(command.pid, signal.SIGINT)
    assert read_line_starting_with(command, "drained") == "drained 1"
    command.wait()
    assert get_running_servers(home) == {}


@pytest.mark.parametrize(
    ("send_signal", "signal_number", "trigger_line"),
    [
        (os.killpg, signal.SIGKILL, "ready"),
        (os.kill, signal.SIGTERM, "ready"),
        (os.killpg, signal.SIGKILL, "Starting PostgreSQL"),
        (os.killpg, signal.SIGINT, "Starting Kafka"),
    ],
)
def test_killed_command_leaves_no_server_and_a_usable_home(
    home, start_command, send_signal, signal_number, trigger_line
):
    command = start_command(*ALL_SERVERS)
    read_line_starting_with(command, trigger_line)
    assert list_stack_processes(home)
    send_signal(command.pid, signal_number)
    wait_until(lambda: not list_stack_processes(home))
    with lease_servers(home, ALL_SERVERS, ignore_progress) as addresses:
        write_sample_data(addresses)


def test_forked_child_does_not_inherit_the_lease(home, start_command):
    command = start_command("postgres")
    read_line_starting_with(command, "ready")
    print(file=command.stdin, flush=True)
    read_line_starting_with(command, "forked")
    command.kill()
    wait_until(lambda: not list_stack_processes(home))


def test_sigint_cancels_a_stalled_download(home, start_command, tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as mirror:
        mirror.settimeout(30)
        (tmp_path / ".m2").mkdir()
        (tmp_path / ".m2/settings.xml").write_text(
            "<settings><mirrors><mirror><mirrorOf>*</mirrorOf>"
            f"<url>http://127.0.0.1:{mirror.getsockname()[1]}</url></mirror></mirrors></settings>"
        )
        monkeypatch.setenv("HOME", str(tmp_path))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("CLAIMWATCH_CACHE", str(tmp_path / "cache"))
        command = start_command("kafka")
        read_line_starting_with(command, "Downloading Kafka")
        with mirror.accept()[0]:
            os.killpg(command.pid, signal.SIGINT)
            assert command.wait(30) == -signal.SIGINT
            wait_until(lambda: not list_stack_processes(home))


def test_last_command_stops_a_server_whose_supervisor_was_killed(home):
    with lease_servers(home, ["postgres"], ignore_progress) as addresses:
        kill_processes(get_server_process(home, "postgres").parent())
        assert execute_query(addresses["postgres"], "select 1") == (1,)
    assert get_running_servers(home) == {}


def test_next_command_reuses_a_server_whose_supervisor_and_command_were_killed(home, start_command):
    first = start_command("postgres")
    read_line_starting_with(first, "ready")
    orphan = get_server_process(home, "postgres")
    kill_processes(orphan.parent(), first)
    second = start_command("postgres")
    read_line_starting_with(second, "ready")
    assert get_server_process(home, "postgres") == orphan
    second.kill()
    wait_until(lambda: not list_stack_processes(home))


def test_killed_servers_restart_with_their_data_despite_stale_pid_files(home):
    with lease_servers(home, ALL_SERVERS, ignore_progress) as first:
        write_sample_data(first)
        kill_processes(*(get_server_process(home, name) for name in ALL_SERVERS))
        wait_until(lambda: not list_stack_processes(home))
        assert get_running_servers(home) == {}
        # As after a reboot, the pids belong to another process of the server's user.
        owner = (home / "postgres/data").stat().st_uid
        with subprocess.Popen(["cat"], stdin=subprocess.PIPE, user=owner) as unrelated_process:
            for path in (home / "postgres/data/postmaster.pid", *home.glob("*/run/pid")):
                path.write_text("\n".join([str(unrelated_process.pid), *path.read_text().split("\n")[1:]]))
            with lease_servers(home, ALL_SERVERS, ignore_progress) as second:
                assert second == first
                assert read_sample_data(second) == ("row", b"record")
            assert unrelated_process.poll() is None
    assert get_running_servers(home) == {}


def test_port_conflict_during_startup_selects_another_port(home, start_command):
    command = start_command("kafka")
    wait_until((home / "kafka/run/address").exists)
    broker = get_server_process(home, "kafka")
    broker.suspend()
    initial_address = (home / "kafka/run/address").read_text()
    with socket.create_server(("127.0.0.1", int(initial_address.partition(":")[2]))):
        broker.resume()
        address = read_line_starting_with(command, "ready").split()[1]
        assert address != initial_address
        create_topic(address)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the memory map of another process")
def test_second_start_uses_the_class_archive(home):
    with lease_servers(home, ["kafka"], ignore_progress):
        wait_until(lambda: len(list_stack_processes(home)) == 2, 240)  # Only the supervisor and the broker remain.
    with lease_servers(home, ["kafka"], ignore_progress):
        assert any(Path(file.path).name == "classes.jsa" for file in get_server_process(home, "kafka").memory_maps())


def test_deleted_passfile_is_regenerated(home):
    with lease_servers(home, ["postgres"], ignore_progress) as addresses:
        execute_query(addresses["postgres"], "create table sample as select 1")
    (home / "postgres/pgpass").unlink()
    with lease_servers(home, ["postgres"], ignore_progress) as addresses:
        assert execute_query(addresses["postgres"], "table sample") == (1,)


def test_failed_start_reports_the_cause_and_stops_the_other_server(home):
    (home / "kafka/data").mkdir(parents=True)
    (home / "kafka/data/meta.properties").write_text("version=7")
    with (
        pytest.raises(StackError, match=r"(?s)Kafka did not start.*server\.log.*version"),
        lease_servers(home, ALL_SERVERS, ignore_progress),
    ):
        pass
    assert get_running_servers(home) == {}


def test_home_that_is_a_file_is_rejected(home):
    home.touch()
    with pytest.raises(StackError, match="CLAIMWATCH_HOME"), lease_servers(home, ALL_SERVERS, ignore_progress):
        pass


def test_java_and_postgres_are_downloaded_if_not_installed(home, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(tmp_path))
        patch.delenv("JAVA_HOME", raising=False)
        with lease_servers(home, ALL_SERVERS, ignore_progress) as addresses:
            write_sample_data(addresses)
            assert "openjdk-21" in Path(get_server_process(home, "kafka").cmdline()[0]).parts
            (version,) = execute_query(addresses["postgres"], "select version()")
            assert "conda" in version
    with lease_servers(home, ALL_SERVERS, ignore_progress) as addresses:  # Selects the major version of the data.
        assert read_sample_data(addresses) == ("row", b"record")
