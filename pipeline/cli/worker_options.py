"""The options and start-up sequence that `feed`, `agents` and `scorer` share."""

import functools
import sys
from typing import Any

import click

from claimwatch.infra.local_stack.errors import StackError
from claimwatch.pipeline.cli.options import Command
from claimwatch.schemas.errors import ClaimwatchError

WORKER_OPTIONS = [
    click.option("--port", type=click.IntRange(1, 65535), help="Serve /metrics, /healthz and /readyz on this port."),
    click.option("--host", default="127.0.0.1", show_default=True, help="The address that --port listens on."),
    click.option("--log", type=click.Choice(["text", "json"]), default="text", help="The format of the log lines."),
    click.option("--child", is_flag=True, hidden=True),
]


def add_worker_options(command: Command) -> Command:
    """Apply `wrap_worker_command` and `WORKER_OPTIONS` to `command`."""
    command = wrap_worker_command(command)
    for option in reversed(WORKER_OPTIONS):
        command = option(command)
    return command


def wrap_worker_command(command: Command) -> Command:
    """Return a callback that consumes `WORKER_OPTIONS` and calls `command(*arguments, settings, stop_event, ...)`.

    `settings` has the servers' addresses, and a signal sets `stop_event`. With `--log json`, an exception is logged as
    a JSON line and the exit status is 1.
    """

    @functools.wraps(command)
    def run_worker(*arguments: Any, port: int | None, host: str, log: str, child: bool, **options: Any) -> None:
        import logging

        from claimwatch.pipeline.runtime.connections import connect_servers
        from claimwatch.pipeline.runtime.lifecycle import configure_logging, install_stop_handlers

        stop_event = install_stop_handlers(is_child=child)
        configure_logging(as_json=log == "json", quiet=child)
        logger = logging.getLogger("claimwatch")
        try:
            with connect_servers() as settings:
                if port:
                    from claimwatch.pipeline.runtime.health_server import start_health_server

                    start_health_server(settings, host, port, stop_event)
                command(*arguments, settings, stop_event, **options)
        except Exception as error:
            if log != "json":
                raise
            is_expected = isinstance(error, ClaimwatchError | StackError | click.ClickException)
            logger.error("%s", error, exc_info=not is_expected)
            sys.exit(1)
        logger.info("Stopped.")

    return run_worker
