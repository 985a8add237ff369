from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

import click

from claimwatch.pipeline.cli.options import (
    add_read_options,
    add_selection_options,
    missing_option,
    model_option,
    paths_argument,
)

if TYPE_CHECKING:
    from claimwatch.pipeline.archives.options import ReadOptions
    from claimwatch.pipeline.archives.thread_filter import Selection


@click.command("replay")
@paths_argument
@click.option(
    "--speed",
    type=click.FloatRange(0, min_open=True),
    metavar="N",
    help="Send at N times real time, not at full speed.",
)
@click.option("--no-workers", is_flag=True, help="Use agents and scorers that are already running.")
@model_option
@add_read_options
@add_selection_options
@missing_option
def command(
    paths: Sequence[Path],
    speed: float | None,
    no_workers: bool,
    model: str | None,
    options: ReadOptions,
    selection: Selection,
    missing: TextIO | None,
) -> None:
    """Send archives through the pipeline in time order, and return when every claim is scored.

    A PATH is a file, a directory, a tar or zip archive, or - for standard input. An interrupted replay resumes when it
    is run again. --model becomes the active model of the archive's source, and the earlier history is kept.
    """
    from claimwatch.pipeline.archives.archive import Archive
    from claimwatch.pipeline.runtime.subprocesses import start_pipeline

    archive = Archive(paths, options)
    with start_pipeline(with_workers=not no_workers) as (settings, cluster, workers):
        # These imports run while the workers start.
        from claimwatch.pipeline.replay.run import Replay

        try:
            Replay(archive, options, selection, model, speed, missing).run(settings, cluster, workers.check_running)
        except KeyboardInterrupt:
            click.echo("\nInterrupted. The same command resumes the replay.", err=True)
            raise SystemExit(130) from None
