import os
import shutil
import sys
import textwrap
from pathlib import Path

import click

from claimwatch.pipeline.cli.options import model_option
from claimwatch.schemas.labels import RUMOUR_DEFINITION


@click.command("demo")
@model_option
def command(model: str | None) -> None:
    """Replay a small synthetic sample, under the source "demo", and show a verdict changing."""
    from claimwatch.infra.clients.postgres import connect_database
    from claimwatch.pipeline.runtime.subprocesses import start_pipeline

    with start_pipeline() as (settings, cluster, workers), connect_database(settings) as connection:
        # These imports run while the workers start.
        from claimwatch.pipeline.archives.archive import Archive
        from claimwatch.pipeline.archives.options import ReadOptions
        from claimwatch.pipeline.console.output import write_rows
        from claimwatch.pipeline.replay import demo
        from claimwatch.pipeline.replay.run import Replay

        options = ReadOptions(source=demo.DEMO_SOURCE)
        Replay(Archive([demo.SAMPLE_PATH], options), options, model=model).run(settings, cluster, workers.check_running)

        click.echo("\nThe sample is synthetic: none of this happened. The verdicts are the model's own.\n")
        write_rows(demo.VERDICT_COLUMNS, demo.fetch_demo_verdicts(connection), "table")
        click.echo("\nThe verdict that moved most, as replies arrived:\n")
        write_rows(demo.HISTORY_COLUMNS, demo.fetch_most_changed_history(connection), "table")
        click.echo(f"\n{textwrap.fill(RUMOUR_DEFINITION, width=100)}\n\nNext:\n")
        program = _get_program_name()
        for arguments in ('sql "select * from verdict_changes"', "serve", "replay YOUR_ARCHIVE"):
            click.echo(f"  {program} {arguments}")


def _get_program_name() -> str:
    """Return `claimwatch` if it is on the PATH, otherwise the shorter of its absolute and relative paths."""
    if shutil.which("claimwatch"):
        return "claimwatch"
    path = str(Path(sys.executable).with_name("claimwatch"))
    return min(path, os.path.relpath(path), key=len)
