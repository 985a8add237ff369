from typing import TYPE_CHECKING

import click

from claimwatch.pipeline.cli.feed_options import build_platform_commands
from claimwatch.pipeline.cli.worker_options import WORKER_OPTIONS, wrap_worker_command

if TYPE_CHECKING:
    from threading import Event

    from claimwatch.pipeline.feeds.platform import Platform
    from claimwatch.schemas.settings import Settings


@wrap_worker_command
def _run_feed(platform: Platform, settings: Settings, stop_event: Event) -> None:
    from claimwatch.pipeline.feeds.feed_run import run_feed

    run_feed(platform, settings, stop_event)


command = click.Group(
    "feed",
    build_platform_commands(_run_feed, WORKER_OPTIONS),
    subcommand_metavar="SOURCE [OPTIONS]",
    help="Send a live feed to the posts topic: one role of a deployment.\n\nIt resumes where the last run stopped.",
)
