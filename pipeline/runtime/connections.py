"""Resolves server addresses: the configured servers if set, otherwise the local stack's."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import psycopg
from msgspec.structs import replace

from claimwatch.infra.local_stack.leases import lease_servers
from claimwatch.pipeline.console.output import log_progress
from claimwatch.schemas.errors import ClaimwatchError
from claimwatch.schemas.settings import Settings

type ServerName = Literal["kafka", "postgres"]

ALL_SERVERS: tuple[ServerName, ...] = ("kafka", "postgres")


def list_local_servers(settings: Settings, names: Collection[ServerName] = ALL_SERVERS) -> list[ServerName]:
    """Return the servers in `names` that have no address in `settings`, and that the local stack must provide."""
    return [name for name in names if not (settings.kafka if name == "kafka" else settings.database)]


@contextmanager
def connect_servers(names: Collection[ServerName] = ALL_SERVERS) -> Iterator[Settings]:
    """Yield the environment's settings with an address for each server in `names`.

    Local servers are started if necessary, and leased until the block exits.
    """
    settings = Settings.from_environment()
    with lease_servers(Path(settings.home), list_local_servers(settings, names), log_progress) as addresses:
        if "kafka" in addresses:
            settings = replace(settings, kafka=addresses["kafka"], kafka_protocol="PLAINTEXT", replication=1)
        try:
            yield replace(settings, database=addresses.get("postgres", settings.database))
        except psycopg.OperationalError as error:
            raise ClaimwatchError(f"Postgres: {str(error).splitlines()[0]}") from None
