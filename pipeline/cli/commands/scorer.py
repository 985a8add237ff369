from typing import TYPE_CHECKING

import click

from claimwatch.pipeline.cli.options import model_option
from claimwatch.pipeline.cli.worker_options import add_worker_options

if TYPE_CHECKING:
    from threading import Event

    from claimwatch.schemas.settings import Settings


@click.command("scorer")
@model_option
@add_worker_options
def command(settings: Settings, stop_event: Event, model: str | None) -> None:
    """Run the scorer, which turns snapshots into verdicts, on a GPU if there is one.

    Each source is scored by its active model, which is fast for a new source. --model activates that model for every
    source. Run more scorers, on any hosts, to share the work.
    """
    from claimwatch.pipeline.runtime.lifecycle import run_loops
    from claimwatch.pipeline.scoring.worker import ScorerWorker

    run_loops(ScorerWorker(settings, model, stop_event).loops, stop_event)
