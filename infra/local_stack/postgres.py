"""The local PostgreSQL: its binaries, data directory, password and configuration.

PostgreSQL refuses to run as root. Throughout, `account` is the unprivileged account that runs it when the caller is
root, and None otherwise.
"""

import os
import pwd
import secrets
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn
from urllib.parse import quote

import platformdirs

from claimwatch.infra.local_stack.download_cache import ensure_cached, get_cache_directory
from claimwatch.infra.local_stack.errors import StackError
from claimwatch.infra.local_stack.executables import UTF8_LOCALE, build_server_environment, get_major_version
from claimwatch.infra.local_stack.server_directory import (
    HOST,
    ServerDirectory,
    read_text_or_empty,
    write_text_atomically,
)

STOP_SIGNAL = signal.SIGINT  # Fast shutdown: disconnects clients and writes a checkpoint.
MIN_MAJOR_VERSION = 15
DOWNLOAD_MAJOR_VERSION = 17
NAME = "claimwatch"
"""The name of the role, the database and the cluster."""

SERVER_CONFIG = {
    "cluster_name": NAME,
    "listen_addresses": HOST,
    "unix_socket_directories": "",  # Disabled: a socket path is limited to about 100 bytes.
    "timezone": "UTC",
    "log_timezone": "UTC",
    # Tuned for bulk COPY and many small commits. fsync and synchronous_commit remain on.
    "shared_buffers": "256MB",
    "work_mem": "32MB",
    "maintenance_work_mem": "128MB",
    "wal_buffers": "16MB",
    "wal_level": "minimal",
    "max_wal_senders": "0",
    "max_wal_size": "2GB",
    "checkpoint_timeout": "15min",
    "random_page_cost": "1.1",
    "jit": "off",
    "max_parallel_workers_per_gather": "0",  # The workers need the cores, and containers have little /dev/shm.
    "autovacuum_naptime": "10s",  # Empty tables fill within seconds, and the planner needs statistics.
    "client_connection_check_interval": "1s",  # Cancels the query of a killed client.
    # Post text must not be logged. An ERROR message can quote a value, and ranks below LOG in log_min_messages.
    "lc_messages": "C",
    "log_min_messages": "log",
    "log_min_error_statement": "panic",
    "log_error_verbosity": "terse",
    "log_checkpoints": "off",
}


def exec_server(directory: ServerDirectory) -> NoReturn:
    account = pwd.getpwnam("nobody") if os.geteuid() == 0 else None
    bin_directory = _find_bin_directory(directory, account)
    directory.report_progress("Starting PostgreSQL")
    passfile = directory.path / "pgpass"
    if not (directory.data / "PG_VERSION").exists():
        passfile.unlink(missing_ok=True)
        _create_cluster(directory, bin_directory, account)
    data_path = _grant_data_access(directory.data, account)
    if f"cluster_name={NAME}" in read_text_or_empty(directory.data / "postmaster.opts"):
        # This module started the previous server, and `server_lock` was free, so the pid file is stale.
        # After a reboot, its pid may belong to another process, which would prevent startup.
        (directory.data / "postmaster.pid").unlink(missing_ok=True)
    if not read_text_or_empty(passfile):
        password = secrets.token_hex(24)
        _execute_statement(bin_directory, data_path, account, f"ALTER ROLE {NAME} PASSWORD '{password}'")
        write_text_atomically(passfile, f"{HOST}:*:*:{NAME}:{password}\n")
    passfile.chmod(0o600)

    (port,) = directory.select_ports(1)
    address = f"postgresql://{NAME}@{HOST}:{port}/{NAME}?passfile={quote(bytes(passfile))}"
    write_text_atomically(directory.address, address)
    options = [f"--{key}={value}" for key, value in SERVER_CONFIG.items()]
    os.chdir("/")
    if account:
        os.setgroups([])
        os.setgid(account.pw_gid)
        os.setuid(account.pw_uid)
    executable = bin_directory / "postgres"
    os.execve(executable, [str(executable), "-D", data_path, "-p", str(port), *options], build_server_environment())


def is_ready(directory: ServerDirectory) -> bool:
    return "database system is ready to accept connections" in read_text_or_empty(directory.log)


def _find_bin_directory(directory: ServerDirectory, account: pwd.struct_passwd | None) -> Path:
    """Return an installed `bin` directory, or download one. Its major version matches any existing data."""
    data_version = int(read_text_or_empty(directory.data / "PG_VERSION") or 0)
    for bin_directory in _iter_installed_bin_directories():
        if (bin_directory / "initdb").exists() and _can_traverse(account, bin_directory):
            installed_version = get_major_version(bin_directory / "postgres")
            if installed_version == data_version or (not data_version and installed_version >= MIN_MAJOR_VERSION):
                return bin_directory
    version = data_version or DOWNLOAD_MAJOR_VERSION

    def download_postgres(prefix: Path) -> None:
        directory.report_progress(f"Downloading PostgreSQL {version} (once)")
        from claimwatch.infra.local_stack import conda

        conda.install_package(f"postgresql {version}.*", prefix, f"PostgreSQL {version}")

    # PostgreSQL locates its files by their real path, so `account` must be able to traverse it. /root is excluded.
    cache = get_cache_directory()
    if not _can_traverse(account, next(path for path in (cache, *cache.parents) if path.exists())):
        cache = platformdirs.site_cache_path(NAME)
    return ensure_cached(cache / f"postgresql-{version}", download_postgres, ["bin/postgres", "bin/initdb"]) / "bin"


def _iter_installed_bin_directories() -> Iterator[Path]:
    if executable := shutil.which("postgres"):
        yield Path(executable).resolve().parent
    if shutil.which("pg_lsclusters"):  # Debian and Ubuntu install the server outside PATH.
        yield from sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)


def _can_traverse(account: pwd.struct_passwd | None, path: Path) -> bool:
    return account is None or all(ancestor.stat().st_mode & 0o001 for ancestor in (path, *path.parents))


def _grant_data_access(data_directory: Path, account: pwd.struct_passwd | None) -> str:
    """Make `account` the owner of `data_directory`, and return a path through which the server can open it."""
    data_directory.chmod(0o700)
    if account is None:
        return str(data_directory)
    if sys.platform != "linux":
        raise StackError("PostgreSQL cannot run as root on this system. Run claimwatch without sudo.")
    if data_directory.stat().st_uid != account.pw_uid:  # It is new, or was restored from a backup.
        for path in (*data_directory.rglob("*"), data_directory):
            os.lchown(path, account.pw_uid, account.pw_gid)
    # An inherited descriptor gives access to the directory while its parents remain inaccessible to `account`.
    descriptor = os.open(data_directory, os.O_RDONLY)
    os.set_inheritable(descriptor, True)
    return f"/proc/self/fd/{descriptor}"


def _create_cluster(directory: ServerDirectory, bin_directory: Path, account: pwd.struct_passwd | None) -> None:
    """Run `initdb` in a temporary directory and rename it, so that an interrupted start leaves no partial cluster."""
    temporary_directory = directory.path / "data.new"
    shutil.rmtree(temporary_directory, ignore_errors=True)
    temporary_directory.mkdir()
    data_path = _grant_data_access(temporary_directory, account)
    # Text sorts by code point, as in Python and on every machine. ILIKE and lower() support all of Unicode.
    locale_options = ["--encoding=UTF8", "--locale=C", f"--lc-ctype={UTF8_LOCALE}"]
    auth_options = [f"--username={NAME}", "--auth-local=reject", "--auth-host=scram-sha-256"]
    _run_command([bin_directory / "initdb", "-D", data_path, *locale_options, *auth_options], account)
    _execute_statement(bin_directory, data_path, account, f"CREATE DATABASE {NAME}")
    temporary_directory.rename(directory.data)


def _execute_statement(bin_directory: Path, data_path: str, account: pwd.struct_passwd | None, statement: str) -> None:
    """Execute `statement` in single-user mode, which needs no password and opens no port."""
    options = ["--exit_on_error=on", "--log_min_error_statement=panic", "--log_checkpoints=off"]
    _run_command([bin_directory / "postgres", "--single", "-D", data_path, *options, "postgres"], account, statement)


def _run_command(command: list[Path | str], account: pwd.struct_passwd | None, stdin_text: str = "") -> None:
    result = subprocess.run(
        command,
        input=stdin_text.encode(),
        capture_output=True,
        env=build_server_environment(),
        cwd="/",
        close_fds=False,  # The child inherits `server_lock` and the descriptor of the data directory.
        user=account.pw_uid if account else None,
        group=account.pw_gid if account else None,
        extra_groups=[] if account else None,
    )
    if result.returncode:
        raise StackError(f"Cannot set up PostgreSQL: {result.stderr.decode(errors='replace').strip()}")
