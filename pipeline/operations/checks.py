"""The read-only checks of `claimwatch doctor`, run with the current settings and credentials."""

import difflib
import os
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import psycopg

from claimwatch.infra.clients.addresses import is_loopback_host
from claimwatch.infra.clients.kafka_acls import count_group_members
from claimwatch.infra.clients.kafka_admin import Cluster
from claimwatch.infra.clients.kafka_config import parse_broker_addresses
from claimwatch.infra.clients.postgres import (
    Connection,
    connect_database,
    fetch_scalar,
    format_database_address,
    get_schema_revision,
    parse_connection_parameters,
)
from claimwatch.pipeline.operations.permissions import Resource, iter_kafka_resources, iter_postgres_resources
from claimwatch.schemas.errors import ClaimwatchError, ServerUnavailableError
from claimwatch.schemas.items import MAX_ITEM_BYTES
from claimwatch.schemas.kafka_topics import INPUT_TOPICS, TOPICS, get_group_name, get_topic_name
from claimwatch.schemas.migrations import HEAD
from claimwatch.schemas.serialization import MAX_PACKED_BYTES
from claimwatch.schemas.settings import Settings

type CheckResult = Literal["ok", "warning", "failed"]

_MIN_POSTGRES_VERSION = 15
_MIN_MESSAGE_BYTES = MAX_ITEM_BYTES + MAX_PACKED_BYTES
_MAX_LISTED_PRIVILEGES = 3
_PERMISSIONS_HINT = "`claimwatch init --print` lists the rights"


class Finding(NamedTuple):
    """The field names are the columns of `claimwatch doctor`."""

    check: str
    result: CheckResult
    detail: str


def run_checks(settings: Settings, user_topics: Sequence[str]) -> list[Finding]:
    """Return every finding. An error from one server is a failed check, and the other server is still checked."""
    findings = list(_check_variable_names())
    server_checks = {"kafka": _check_kafka(settings, user_topics), "postgres": _check_postgres(settings)}
    for server_name, server_findings in server_checks.items():
        try:
            for finding in server_findings:
                findings.append(finding)
        except (ClaimwatchError, psycopg.Error) as error:
            findings.append(Finding(server_name, "failed", str(error).partition("\n")[0]))
    return findings


def check_kafka_encryption(settings: Settings) -> Finding | None:
    """Return a warning if the protocol has no TLS and any broker is not on a loopback address. Does not connect."""
    hosts = (address.rpartition(":")[0] for address in parse_broker_addresses(settings))
    if settings.protocol.endswith("SSL") or all(map(is_loopback_host, hosts)):
        return None
    return Finding("kafka TLS", "warning", "Posts cross the network unencrypted. Set CLAIMWATCH_KAFKA_PROTOCOL.")


def _check_variable_names() -> Iterator[Finding]:
    """Yield a warning for each CLAIMWATCH_ variable that resembles a setting but is not one."""
    known_names = [name.upper() for name in Settings.__struct_fields__]
    for variable in sorted(os.environ):
        name = variable.removeprefix("CLAIMWATCH_")
        if name == variable or name in known_names:
            continue
        if matches := difflib.get_close_matches(name, known_names, n=1, cutoff=0.75):
            yield Finding("settings", "warning", f"{variable} is not a setting. Is CLAIMWATCH_{matches[0]} meant?")


def _check_kafka(settings: Settings, user_topics: Sequence[str]) -> Iterator[Finding]:
    with Cluster(settings) as cluster:
        yield Finding("kafka", "ok", f"{settings.kafka}, {settings.protocol}")
        if warning := check_kafka_encryption(settings):
            yield warning
        for resource in iter_kafka_resources(settings, user_topics):
            check_resource = _check_topic if resource.kind == "topic" else _check_group
            yield Finding(f"{resource.kind} {resource.name}", *check_resource(cluster, resource))


def _check_topic(cluster: Cluster, resource: Resource) -> tuple[CheckResult, str]:
    settings, name = cluster.settings, resource.name
    is_managed = name in [get_topic_name(settings, topic) for topic in TOPICS]
    if name not in cluster.partition_counts:
        return "failed", "Missing, or hidden from this user." + (" Run `claimwatch init`." if is_managed else "")
    description = cluster.describe_topic(name)
    if (authorized := description.authorized_operations) is not None and (
        missing_operations := [operation for operation in resource.permissions if operation not in authorized]
    ):
        return "failed", f"This user lacks {', '.join(missing_operations)}. {_PERMISSIONS_HINT}."
    layout = f"partitions {description.partition_count}, replication {description.replication_factor}"
    if not is_managed:
        return "ok", layout

    config = cluster.get_topic_config(name)
    retention_ms, retention_bytes = int(config["retention.ms"]), int(config["retention.bytes"])
    is_compacted = "compact" in config["cleanup.policy"]
    if is_compacted and name != get_topic_name(settings, "verdicts"):
        return "failed", "It is compacted, and so refuses our records, which have no key. Set cleanup.policy=delete."
    if int(config["max.message.bytes"]) < _MIN_MESSAGE_BYTES:
        return "failed", f"A long post would not fit. Set max.message.bytes to {_MIN_MESSAGE_BYTES} or more."
    if is_compacted:
        return "warning", "It is compacted, which drops verdicts that readers need. Set cleanup.policy=delete."
    if retention_ms < 0:
        return "warning", "Nothing ages out, deleted posts included. Set retention.ms."
    if description.replication_factor == 1 and cluster.count_brokers() > 1:
        return "warning", "It has one copy, so losing a broker loses records. Raise its replication."
    size_limit = (
        f" or {retention_bytes / 1e9:.3g} GB a partition" if retention_bytes >= 0 else ", with no limit of size"
    )
    return "ok", f"{layout}, kept {retention_ms / 3.6e6:g} hours{size_limit}"


def _check_group(cluster: Cluster, resource: Resource) -> tuple[CheckResult, str]:
    settings = cluster.settings
    try:
        member_count = count_group_members(cluster, resource.name)
    except ServerUnavailableError:
        raise
    except ClaimwatchError as error:
        return "failed", str(error)
    if not member_count and resource.name in [get_group_name(settings, stage) for stage in INPUT_TOPICS]:
        role = "scorer" if resource.name == get_group_name(settings, "scorer") else "agents"
        return "warning", f"No `claimwatch {role}` is running."
    return "ok", f"members {member_count}"


def _check_postgres(settings: Settings) -> Iterator[Finding]:
    with connect_database(settings) as connection:
        yield from _check_postgres_server(settings, connection)
        yield from _check_tables(connection)


def _check_postgres_server(settings: Settings, connection: Connection) -> Iterator[Finding]:
    major_version = connection.info.server_version // 10_000
    encryption = "TLS" if connection.pgconn.ssl_in_use else "no TLS"
    yield Finding("postgres", "ok", f"{format_database_address(settings)}, version {major_version}, {encryption}")
    ssl_mode = str(parse_connection_parameters(settings).get("sslmode") or os.environ.get("PGSSLMODE"))
    is_unix_socket = connection.info.host.startswith("/")
    if not (ssl_mode.startswith("verify") or is_unix_socket or is_loopback_host(connection.info.host)):
        yield Finding("postgres TLS", "warning", "The server's identity is not checked. Add sslmode=verify-full.")
    if major_version < _MIN_POSTGRES_VERSION:
        yield Finding("postgres version", "failed", f"claimwatch needs {_MIN_POSTGRES_VERSION} or later.")
    if (encoding := fetch_scalar(connection, "show server_encoding")) != "UTF8":
        yield Finding("postgres encoding", "failed", f"{encoding} cannot hold every post. Use a UTF8 database.")


def _check_tables(connection: Connection) -> Iterator[Finding]:
    """Check the revision, the grants and the dead letters. Each check requires the previous one to pass."""
    if (revision := get_schema_revision(connection)) != HEAD:
        state = f"At revision {revision}, not {HEAD}" if revision else "Missing, or not on this role's search_path"
        yield Finding("tables", "failed", f"{state}. Run `claimwatch init`.")
        return
    yield Finding("tables", "ok", f"schema {fetch_scalar(connection, 'select current_schema')}, revision {HEAD}")

    if missing_privileges := list(_iter_missing_privileges(connection)):
        summary = ", ".join(missing_privileges[:_MAX_LISTED_PRIVILEGES])
        if unlisted_privileges := missing_privileges[_MAX_LISTED_PRIVILEGES:]:
            summary += f", and {len(unlisted_privileges)} more"
        yield Finding("grants", "failed", f"For workers, this role lacks {summary}. {_PERMISSIONS_HINT}.")
        return
    yield Finding("grants", "ok", f"{fetch_scalar(connection, 'select current_user')} has all that workers need")

    if row_count := fetch_scalar(connection, "select count(*) from dead_letters"):
        yield Finding("dead letters", "warning", f"{row_count:,} in the table dead_letters. See `claimwatch retry`.")


def _iter_missing_privileges(connection: Connection) -> Iterator[str]:
    for kind, name, privileges, _ in iter_postgres_resources():
        query = f"select p from unnest(%s::text[]) p where has_{kind}_privilege(to_regclass(%s), p) is not true"
        for (privilege,) in connection.execute(query, (list(privileges), name)):
            yield f"{privilege} on {name}"
