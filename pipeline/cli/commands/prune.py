from contextlib import closing
from typing import TYPE_CHECKING

import click

from claimwatch.pipeline.cli.options import format_option

if TYPE_CHECKING:
    from claimwatch.pipeline.console.output import OutputFormat


@click.command("prune")
@click.option("--dry-run", is_flag=True, help="Only count what would be removed.")
@click.option("--source", help="Only this source.")
@click.option("--everything", is_flag=True, help="Remove all of --source, including replayed and reviewed claims.")
@format_option
def command(dry_run: bool, source: str | None, everything: bool, output_format: OutputFormat) -> None:
    """Remove idle live threads now. While a feed runs, the agents do this every ten minutes.

    Replayed archives and reviewed claims are kept. CLAIMWATCH_KEEP_HOURS and CLAIMWATCH_KEEP_UNANSWERED_HOURS set when
    a thread is idle; 0 is never. Above CLAIMWATCH_KEEP_GB, the oldest threads are removed sooner.
    """
    from claimwatch.agents.storage.sources import list_sources
    from claimwatch.infra.clients.postgres import Database
    from claimwatch.pipeline.console.output import log_progress, write_rows
    from claimwatch.pipeline.operations.retention import delete_source, describe_retention, prune_sources
    from claimwatch.pipeline.runtime.connections import connect_servers
    from claimwatch.schemas.errors import ClaimwatchError

    if everything and source is None:
        raise click.UsageError("--everything needs a --source.")
    with connect_servers(["postgres"]) as settings, closing(Database(settings)) as database:
        with database.transaction() as connection:
            # The source '' is never listed, but `--source '' --everything` must be able to delete its dead letters.
            sources = [""] if source == "" else list_sources(connection, source)
            if source is not None and not sources:
                raise ClaimwatchError(f"There is no source {source!r}. `claimwatch status` lists the sources.")
            if everything:
                row_counts = +delete_source(connection, sources[0], dry_run)
        if not everything:
            log_progress(describe_retention(settings))
            row_counts = prune_sources(settings, sources, dry_run)
    write_rows(["what", "would_remove" if dry_run else "removed"], row_counts.items(), output_format)
