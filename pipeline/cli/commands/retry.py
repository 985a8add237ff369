from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from claimwatch.pipeline.cli.options import add_read_options, format_option, parser_option

if TYPE_CHECKING:
    from claimwatch.pipeline.archives.options import ReadOptions
    from claimwatch.pipeline.console.output import OutputFormat


@click.command("retry")
@click.option("--topic", "topics", multiple=True, help="Only the dead letters from this topic. Repeatable.")
@click.option("--dry-run", is_flag=True, help="Only count the records that would parse.")
@parser_option
@format_option
@add_read_options
def command(
    topics: Sequence[str], dry_run: bool, parser: str | None, output_format: OutputFormat, options: ReadOptions
) -> None:
    """Parse the dead letters of your topics again, with these options, and queue the valid posts for the workers.

    Posts keep their dead letter's source unless --source names another. To retry a file, correct it and replay it: the
    dead letters that no longer fail are removed.
    """
    from claimwatch.agents.stages.ingest import RecordParser, import_parser
    from claimwatch.infra.clients.kafka_admin import Cluster
    from claimwatch.pipeline.console.output import log_progress, write_rows
    from claimwatch.pipeline.operations.dead_letter_retry import NOT_FROM_USER_TOPIC, DeadLetterRetry
    from claimwatch.pipeline.runtime.connections import connect_servers

    user_parser = import_parser(parser) if parser else None
    record_parser = RecordParser(options.source, options.columns, options.date_order, user_parser)
    with connect_servers() as settings, Cluster(settings) as cluster:
        retry = DeadLetterRetry(cluster, record_parser, has_source_override=options.source is not None, dry_run=dry_run)
        retry.run(topics)
    write_rows(["outcome", "records"], retry.outcome_counts.items(), output_format)
    if failure := retry.first_failure:
        log_progress(f"First record that still fails: {failure.location}: {failure.reason}")
    if retry.outcome_counts[NOT_FROM_USER_TOPIC]:
        log_progress("To retry the dead letters of a file, correct the file and replay it.")
    if dry_run:
        log_progress("This was a dry run: nothing was sent or changed.")
