from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from claimwatch.pipeline.cli.options import format_option

if TYPE_CHECKING:
    from claimwatch.pipeline.console.output import OutputFormat


@click.command("status")
@format_option
def command(output_format: OutputFormat) -> None:
    """Show the servers' addresses, the lag in Kafka records, and counts of the stored data."""
    from claimwatch.pipeline.console.output import format_json_line, write_rows

    status = _collect_status()
    if output_format == "json":
        click.echo(format_json_line(status))
    elif output_format == "csv":
        write_rows(list(status), [list(status.values())], output_format)
    else:
        _print_tables(status)


def _collect_status() -> dict[str, Any]:
    from claimwatch.infra.clients.kafka_admin import Cluster
    from claimwatch.infra.clients.kafka_offsets import get_consumer_lags
    from claimwatch.infra.clients.postgres import format_database_address, open_database
    from claimwatch.pipeline.feeds.status import get_feed_status
    from claimwatch.pipeline.runtime.connections import connect_servers
    from claimwatch.pipeline.storage.statistics import collect_statistics

    stack_state = _describe_local_stack()  # Before `connect_servers`, which starts a stopped stack.
    with connect_servers() as settings, open_database(settings) as connection, Cluster(settings) as cluster:
        lags = get_consumer_lags(cluster)
        return {
            "kafka": settings.kafka,
            "database": format_database_address(settings),
            "local_stack": stack_state,
            "lag": sum(lags.values()),
            "lags": lags,
            **collect_statistics(connection),
            "feeds": get_feed_status(connection),
        }


def _describe_local_stack() -> str:
    from claimwatch.infra.local_stack.leases import get_running_servers
    from claimwatch.pipeline.runtime.connections import list_local_servers
    from claimwatch.schemas.settings import Settings

    settings = Settings.from_environment()
    if not (local_servers := list_local_servers(settings)):
        return "not used"
    if set(local_servers) <= set(get_running_servers(Path(settings.home))):
        return "running"
    return "stopped; `claimwatch up` keeps it up"


def _print_tables(status: dict[str, Any]) -> None:
    """Print the totals, and a table each for the sources, feeds and gaps. Removes those entries from `status`."""
    from claimwatch.pipeline.console.output import write_rows

    sources, feeds = status.pop("sources"), status.pop("feeds")
    gaps = [{"source": feed["source"], "gap_in": feed["stream"]} | gap for feed in feeds for gap in feed.pop("gaps")]
    write_rows(["name", "value"], [(name, _format_value(value)) for name, value in status.items()], "table")
    for rows in filter(None, (sources, feeds, gaps)):
        click.echo()
        write_rows(list(rows[0]), [list(row.values()) for row in rows], "table")


def _format_value(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {_format_value(count)}" for name, count in value.items())
    return f"{value:,}" if isinstance(value, int) else str(value)
