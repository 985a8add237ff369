import click

from claimwatch.pipeline.cli.feed_options import WATCH_OPTIONS, build_follow_command, run_watch_lazily

command = build_follow_command(
    "Fetch one whole Bluesky thread, and keep following it.\n\nURL is the link or at:// URI of any post in it.",
    run_watch_lazily,
    [
        *WATCH_OPTIONS,
        click.option("--no-workers", is_flag=True, help="Leave the agents and the scorer to your deployment."),
    ],
)
