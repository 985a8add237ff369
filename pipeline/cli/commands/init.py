from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from claimwatch.pipeline.cli.options import format_option

if TYPE_CHECKING:
    from claimwatch.pipeline.console.output import OutputFormat
    from claimwatch.pipeline.operations.permissions import Resource

_MAX_IDENTIFIER_BYTES = 63
_STEP_HEADINGS = {
    "acl": "# Kafka's ACLs. Add --bootstrap-server and --command-config to each.",
    "sql before": "-- As the role that is to own the tables, before `claimwatch init`:",
    "sql after": "-- As the same role, after it:",
}


def _validate_identifier(_: click.Context, __: click.Parameter, name: str | None) -> str | None:
    """Reject `$`, which could terminate the dollar-quoted blocks of the generated SQL."""
    if name is None:
        return None
    if not (name.isprintable() and 0 < len(name.encode()) <= _MAX_IDENTIFIER_BYTES and "$" not in name):
        raise click.BadParameter(f"{name!r} must have 1 to {_MAX_IDENTIFIER_BYTES} printable bytes, with no $")
    if name.startswith("pg_"):
        raise click.BadParameter(f"{name!r} starts with pg_, which Postgres reserves")
    return name


@click.command("init")
@click.option("--print", "print_only", is_flag=True, help="Only list the resources and permissions. Needs no server.")
@click.option("--schema", callback=_validate_identifier, help="Put the tables in this Postgres schema.")
@click.option(
    "--workers", "worker_role", callback=_validate_identifier, metavar="ROLE",
    help="A Postgres role that may write, but create nothing.",
)  # fmt: skip
@click.option(
    "--analysts", "analyst_role", callback=_validate_identifier, metavar="ROLE",
    help="A Postgres role that may only read.",
)  # fmt: skip
@click.option("--kafka-user", metavar="NAME", help="Give this Kafka user the workers' ACLs.")
@click.option("--topic", "topics", multiple=True, help="A topic of yours that --kafka-user may read. Repeatable.")
@format_option
def command(
    print_only: bool,
    schema: str | None,
    worker_role: str | None,
    analyst_role: str | None,
    kafka_user: str | None,
    topics: Sequence[str],
    output_format: OutputFormat,
) -> None:
    """Create every topic and table, or upgrade the tables, for workers that may create nothing.

    Run it with an administrator's CLAIMWATCH_KAFKA_USER and CLAIMWATCH_DATABASE. It is safe to run again. A role that
    does not exist is created, without a password.
    """
    from claimwatch.pipeline.operations.permissions import iter_kafka_resources
    from claimwatch.schemas.settings import Settings

    if worker_role and worker_role == analyst_role:
        raise click.UsageError(f"--workers and --analysts are both {worker_role!r}. Use different roles.")
    if "public" in (worker_role, analyst_role):
        raise click.UsageError("In Postgres, public means every role. Name one role for --workers and --analysts.")
    if topics and not (kafka_user or print_only):
        raise click.UsageError("--topic names a topic that --kafka-user may read. Add --kafka-user.")
    kafka_resources = list(iter_kafka_resources(Settings.from_environment(), topics))
    if print_only:
        _print_setup(
            kafka_resources,
            kafka_user or "claimwatch",
            schema or "claimwatch",
            worker_role or "claimwatch_workers",
            analyst_role or "claimwatch_analysts",
            output_format,
        )
    else:
        _apply_setup(kafka_resources, kafka_user, schema, worker_role, analyst_role)


def _print_setup(
    kafka_resources: Sequence[Resource],
    kafka_user: str,
    schema: str,
    worker_role: str,
    analyst_role: str,
    output_format: OutputFormat,
) -> None:
    """Print the resources, then the commands: as a script after a table, or as further rows of CSV or JSON."""
    from claimwatch.pipeline.console.output import write_rows
    from claimwatch.pipeline.operations import permissions

    role_statements = [
        *permissions.build_role_statements(schema, worker_role, can_write=True),
        *permissions.build_role_statements(schema, analyst_role, can_write=False),
    ]
    lines_by_step = {
        "acl": [permissions.format_acl_command(resource, kafka_user) for resource in kafka_resources],
        "sql before": [f"{statement};" for statement in permissions.build_schema_statements(schema)],
        "sql after": [f"{statement};" for statement in role_statements],
    }
    rows = [
        (resource.kind, resource.name, ", ".join(resource.permissions), resource.detail)
        for resource in (*kafka_resources, *permissions.iter_postgres_resources())
    ]
    if output_format != "table":
        rows += [(step, "", "", line) for step, lines in lines_by_step.items() for line in lines]
    write_rows(["kind", "name", "workers_need", "detail"], rows, output_format)
    if output_format == "table":
        for step, lines in lines_by_step.items():
            click.echo("\n".join(["", _STEP_HEADINGS[step], *lines]))


def _apply_setup(
    kafka_resources: Sequence[Resource],
    kafka_user: str | None,
    schema: str | None,
    worker_role: str | None,
    analyst_role: str | None,
) -> None:
    from claimwatch.infra.clients.kafka_admin import Cluster
    from claimwatch.pipeline.console.output import log_progress
    from claimwatch.pipeline.operations.permissions import format_principal
    from claimwatch.pipeline.operations.provision import create_worker_acls, provision_tables
    from claimwatch.pipeline.runtime.connections import connect_servers
    from claimwatch.schemas.migrations import HEAD

    with connect_servers() as settings, Cluster(settings) as cluster:
        if missing_topics := cluster.list_missing_topics():
            cluster.create_topics()
            log_progress(f"Created the topics {', '.join(missing_topics)}.")
        else:
            log_progress("The topics already exist, and were not changed.")
        if kafka_user:
            create_worker_acls(cluster, kafka_resources, kafka_user)
            log_progress(f"{format_principal(kafka_user)} has the workers' ACLs.")
        schema = provision_tables(settings, schema, worker_role, analyst_role)
    log_progress(f"The tables are in the schema {schema}, at revision {HEAD}.")
    for role, access in ((worker_role, "read and write"), (analyst_role, "read")):
        if role:
            log_progress(
                f"The role {role} may {access} them. If it is new, set its password in psql: \\password {role}"
            )
