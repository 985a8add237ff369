from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

import click

from claimwatch.pipeline.cli import options as shared

if TYPE_CHECKING:
    from claimwatch.pipeline.archives.options import ReadOptions
    from claimwatch.pipeline.archives.thread_filter import Selection
    from claimwatch.pipeline.console.output import OutputFormat


@click.command("score")
@shared.paths_argument
@click.option("--history", is_flag=True, help="Print each claim's whole history, a row for each window.")
@shared.model_option
@shared.format_option
@shared.add_read_options
@shared.add_selection_options
@shared.missing_option
def command(
    paths: Sequence[Path],
    history: bool,
    model: str | None,
    output_format: OutputFormat,
    options: ReadOptions,
    selection: Selection,
    missing: TextIO | None,
) -> None:
    """Score the claims of archives, with no Kafka and no Postgres.

    A PATH is a file, a directory, a tar or zip archive, or - for standard input. The default model is fast.
    """
    from claimwatch.models.artifacts.bundle_files import read_bundle
    from claimwatch.pipeline.archives.archive import Archive
    from claimwatch.pipeline.archives.summary import write_missing_ids
    from claimwatch.pipeline.console.output import write_rows
    from claimwatch.pipeline.library.scoring import score_archive
    from claimwatch.schemas.settings import DEFAULT_MODEL

    archive, bundle = Archive(paths, options), read_bundle(model or DEFAULT_MODEL)
    with score_archive(archive, bundle, selection, history=history) as (columns, rows, builder):
        write_rows(columns, rows, output_format)
        if missing:
            for source in builder.stores:
                write_missing_ids(builder.create_query(source), missing)
    builder.summary.log_report()
