"""The resources and permissions that workers need, and the statements that grant them. This module does no I/O."""

import shlex
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from psycopg.sql import SQL, Identifier, Literal

from claimwatch.schemas.kafka_topics import INPUT_TOPICS, TOPICS, get_group_name, get_topic_config, get_topic_name
from claimwatch.schemas.settings import Settings
from claimwatch.schemas.tables import list_tables_with_columns

_READ_WRITE_PRIVILEGES = ("select", "insert", "update", "delete")


class Resource(NamedTuple):
    """A topic, group, table or sequence, and the ACL operations or SQL privileges that workers need on it."""

    kind: str
    name: str
    permissions: tuple[str, ...]
    detail: str = ""


def iter_kafka_resources(settings: Settings, user_topics: Sequence[str] = ()) -> Iterator[Resource]:
    """Yield every topic and group that workers use. Faust's leader, reply and changelog topics are disabled."""
    layout = {"partitions": settings.partitions, "replication": settings.replication or "default"}
    for topic in TOPICS:
        detail = " ".join(f"{name}={value}" for name, value in (layout | get_topic_config(settings, topic)).items())
        operations = ("Read", "Write") if topic in INPUT_TOPICS.values() else ("Write",)
        yield Resource("topic", get_topic_name(settings, topic), (*operations, "Describe", "DescribeConfigs"), detail)
    for name in user_topics:
        yield Resource("topic", name, ("Read", "Describe"), "yours; not created")
    for stage in INPUT_TOPICS:
        yield Resource("group", get_group_name(settings, stage), ("Read", "Describe"))
    yield Resource("group", get_group_name(settings, "intake"), ("Read", "Describe"))


def iter_postgres_resources() -> Iterator[Resource]:
    for table in list_tables_with_columns():
        yield Resource("table", table, _READ_WRITE_PRIVILEGES)
    yield Resource("table", "alembic_version", ("select",))
    yield Resource("sequence", "versions", ("usage",))


def format_principal(user: str) -> str:
    return user if user.startswith("User:") else f"User:{user}"


def format_acl_command(resource: Resource, user: str) -> str:
    """Return the `kafka-acls.sh` command that gives `user` the permissions of `resource`."""
    arguments = ["kafka-acls.sh", "--add", "--allow-principal", format_principal(user)]
    arguments += [f"--{resource.kind}", resource.name]
    for operation in resource.permissions:
        arguments += ["--operation", operation]
    return shlex.join(arguments)


def build_schema_statements(schema: str) -> list[str]:
    """Return SQL that creates `schema` and makes it the default of the current role, which will own the tables."""
    create_schema = SQL("create schema if not exists {}").format(Identifier(schema)).as_string()
    return [create_schema, _build_search_path_statement(None, schema)]


def build_role_statements(schema: str, role: str, can_write: bool) -> list[str]:
    """Return SQL that creates `role` without a password if it is missing, and grants it access to `schema`.

    When the tables' owner runs them, the grants also cover the tables of later releases.
    """
    privileges_by_kind = {"tables": "select"}
    if can_write:
        privileges_by_kind = {"tables": ", ".join(_READ_WRITE_PRIVILEGES), "sequences": "usage"}
    templates = ["grant usage on schema {schema} to {role}"]
    for kind, privileges in privileges_by_kind.items():
        templates.append(f"grant {privileges} on all {kind} in schema {{schema}} to {{role}}")
        templates.append(f"alter default privileges in schema {{schema}} grant {privileges} on {kind} to {{role}}")
    if can_write:
        templates.append("revoke insert, update, delete on {schema}.alembic_version from {role}")
    create_role = SQL("if to_regrole({}) is null then create role {} login; end if")
    return [
        _wrap_in_do_block(create_role.format(Literal(Identifier(role).as_string()), Identifier(role)).as_string()),
        *([] if schema == "public" else [_build_search_path_statement(role, schema)]),
        *(SQL(template).format(schema=Identifier(schema), role=Identifier(role)).as_string() for template in templates),
    ]


def _build_search_path_statement(role: str | None, schema: str) -> str:
    """Set the path on `role` (None is the current role) for this database: a pooler discards session settings."""
    template = SQL("execute format('alter role %I in database %I set search_path = %I', {}, current_database(), {})")
    role_sql = Literal(role) if role else SQL("current_user")
    return _wrap_in_do_block(template.format(role_sql, Literal(schema)).as_string())


def _wrap_in_do_block(statement: str) -> str:
    return f"do $init$ begin {statement}; end $init$"
