"""Secured servers on loopback: Kafka with TLS, SASL and ACLs, and Postgres with TLS behind PgBouncer."""

import os
import pwd
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import psycopg
import pytest

from claimwatch.infra.local_stack import kafka
from claimwatch.infra.local_stack.java import find_java, prepare_class_options
from claimwatch.infra.local_stack.leases import lease_servers
from claimwatch.infra.local_stack.server_directory import HOST, ServerDirectory

PGBOUNCER_PATH = shutil.which("pgbouncer", path=f"{os.environ.get('PATH', '')}:/usr/sbin")


class KafkaListeners(NamedTuple):
    sasl: str
    mutual_tls: str
    wrong_host: str
    """Like `sasl`, but its certificate is for another host name."""


def wait_until(condition, timeout_seconds=90):
    """Return the first truthy result of `condition()`."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition is still false after {timeout_seconds} s"
        time.sleep(0.05)
    return result


def find_free_port():
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


def create_certificates(directory):
    """Write NAME.crt, NAME.key and NAME.pem (both) for each certificate.

    `ca` and `other-ca` are plain `openssl req -x509` authorities, without the keyUsage extension that Python's default
    SSL context requires. `ca` signs `server` and `client` for `HOST`, and `wrong-host` for another name.
    """
    if not shutil.which("openssl"):
        pytest.skip("the secured servers need the openssl command")
    signing_options = ["-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    options_by_name = {
        "ca": [],
        "other-ca": [],
        "server": [*signing_options, "-addext", f"subjectAltName=IP:{HOST}"],
        "client": [*signing_options, "-addext", f"subjectAltName=IP:{HOST}"],
        "wrong-host": [*signing_options, "-addext", "subjectAltName=DNS:wrong-host.invalid"],
    }
    for name, options in options_by_name.items():
        command = ["openssl", "req", "-x509", "-out", f"{name}.crt", "-subj", f"/CN={name}", "-days", "2", *options]
        command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", f"{name}.key"]
        subprocess.run(command, cwd=directory, check=True, capture_output=True)
        key, certificate = ((directory / f"{name}.{suffix}").read_text() for suffix in ("key", "crt"))
        (directory / f"{name}.pem").write_text(key + certificate)


@contextmanager
def _run_process(command, log_path, **options):
    """Yield a function that blocks until the log contains a given text."""
    with (
        log_path.open("w") as log_file,
        subprocess.Popen(command, stdout=log_file, stderr=log_file, **options) as process,
    ):

        def wait_for_log(text):
            wait_until(lambda: text in log_path.read_text() or process.poll() is not None)
            assert process.poll() is None, log_path.read_text()

        try:
            yield wait_for_log
        finally:
            process.kill()


@contextmanager
def run_secured_kafka(root, admin_password):
    """Start the broker, and yield a function that waits for it and returns its `KafkaListeners`."""
    directory = ServerDirectory(root / "kafka")
    directory.run.mkdir(parents=True)
    sasl, mutual_tls, wrong_host, controller = (f"{HOST}:{port}" for port in directory.select_ports(4))
    client_listeners = f"SASL_SSL://{sasl},SSL://{mutual_tls},WRONGHOST://{wrong_host}"
    package = "org.apache.kafka.common.security"
    scram_login = f"{package}.scram.ScramLoginModule required;"
    config = kafka.BROKER_CONFIG | {
        "listeners": f"{client_listeners},CONTROLLER://{controller}",
        "advertised.listeners": client_listeners,
        "listener.security.protocol.map": "SASL_SSL:SASL_SSL,SSL:SSL,WRONGHOST:SASL_SSL,CONTROLLER:PLAINTEXT",
        "controller.quorum.voters": f"1@{controller}",
        "inter.broker.listener.name": "SASL_SSL",
        "sasl.mechanism.inter.broker.protocol": "PLAIN",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",
        "listener.name.sasl_ssl.plain.sasl.jaas.config": f"{package}.plain.PlainLoginModule required "
        f'username="admin" password="{admin_password}" user_admin="{admin_password}";',
        "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": scram_login,
        "listener.name.ssl.ssl.client.auth": "required",
        "listener.name.wronghost.sasl.enabled.mechanisms": "SCRAM-SHA-512",
        "listener.name.wronghost.scram-sha-512.sasl.jaas.config": scram_login,
        "listener.name.wronghost.ssl.keystore.location": root / "wrong-host.pem",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": root / "server.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": root / "ca.crt",
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:admin;User:ANONYMOUS",  # Only the controller's listener has anonymous clients.
        "auto.create.topics.enable": "true",  # A request for an undeclared topic then logs a denial.
    }
    (directory.run / "server.properties").write_text("".join(f"{key}={value}\n" for key, value in config.items()))
    with _run_process([sys.executable, "-P", __file__], directory.log, cwd=directory.path) as wait_for_log:

        def wait_for_listeners():
            wait_for_log("Kafka Server started")
            return KafkaListeners(sasl, mutual_tls, wrong_host)

        yield wait_for_listeners


@contextmanager
def run_secured_postgres(root):
    """Yield a superuser's connection and the port. Every later connection must use TLS."""
    with (
        lease_servers(root, ["postgres"], print) as addresses,
        psycopg.connect(addresses["postgres"], autocommit=True) as superuser,
    ):
        data_directory = root / "postgres/data"
        for name in ("server.crt", "server.key"):
            os.chown(shutil.copy(root / name, data_directory), data_directory.stat().st_uid, -1)
        (data_directory / "pg_hba.conf").write_text(f"hostssl all all {HOST}/32 scram-sha-256\n")
        superuser.execute("alter system set ssl = on")
        superuser.execute("select pg_reload_conf()")
        wait_until(lambda: superuser.execute("show ssl").fetchone() == ("on",))
        yield superuser, superuser.info.port


@contextmanager
def run_pooler(root, postgres_port, passwords):
    """Yield PgBouncer's port. Its pool is smaller than the workers' connection count, so they share connections."""
    directory, port = root / "pooler", find_free_port()
    directory.mkdir()
    for name in ("server.crt", "server.key", "ca.crt"):
        shutil.copy(root / name, directory)
    (directory / "users.txt").write_text("".join(f'"{user}" "{password}"\n' for user, password in passwords.items()))
    (directory / "pgbouncer.ini").write_text(
        f"[databases]\n* = host={HOST} port={postgres_port}\n[pgbouncer]\n"
        f"listen_addr = {HOST}\nlisten_port = {port}\nunix_socket_dir =\n"
        "pool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n"
        "server_reset_query = discard all\nserver_reset_query_always = 1\n"  # No state outlasts its transaction.
        "auth_type = scram-sha-256\nauth_file = users.txt\n"
        "client_tls_sslmode = require\nclient_tls_cert_file = server.crt\nclient_tls_key_file = server.key\n"
        "server_tls_sslmode = verify-full\nserver_tls_ca_file = ca.crt\n"
    )
    user_id = pwd.getpwnam("nobody").pw_uid if os.geteuid() == 0 else None  # PgBouncer does not run as root.
    if user_id:
        for path in (directory, *directory.iterdir()):
            os.chown(path, user_id, -1)
    command = [PGBOUNCER_PATH, "pgbouncer.ini"]
    with _run_process(command, root / "pooler.log", cwd=directory, user=user_id) as wait_for_log:
        wait_for_log("process up")
        yield port


def _exec_broker():
    """Replace this process with the broker that is configured in the working directory. It logs each ACL denial."""
    directory = ServerDirectory(Path.cwd())
    jars, java = kafka._ensure_jars(directory), find_java(directory)
    kafka._format_storage(directory)
    options = [*kafka.JVM_OPTIONS, "-Dorg.slf4j.simpleLogger.log.kafka.authorizer.logger=info"]
    options += prepare_class_options(directory, java, jars)
    os.execv(java, [str(java), *options, "kafka.Kafka", "run/server.properties"])


if __name__ == "__main__":
    _exec_broker()
