import click

from claimwatch.pipeline.cli.feed_options import (
    WATCH_OPTIONS,
    build_platform_commands,
    display_language_option,
    run_watch_lazily,
)

command = click.Group(
    "watch",
    build_platform_commands(run_watch_lazily, WATCH_OPTIONS, extra_x_options=[display_language_option]),
    subcommand_metavar="SOURCE [OPTIONS]",
    help="Run a live feed with the agents and the scorer, and show the trending claims.",
)
