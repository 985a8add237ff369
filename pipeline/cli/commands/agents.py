from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

import click

from claimwatch.pipeline.cli.options import add_read_options, parser_option
from claimwatch.pipeline.cli.worker_options import add_worker_options

if TYPE_CHECKING:
    from threading import Event

    from claimwatch.pipeline.archives.options import ReadOptions
    from claimwatch.schemas.settings import Settings


@click.command("agents")
@click.option(
    "--topic", "topics", multiple=True, help="Also read this topic of yours, one payload per record. Repeatable."
)
@parser_option
@add_read_options
@add_worker_options
def command(
    settings: Settings, stop_event: Event, topics: Sequence[str], parser: str | None, options: ReadOptions
) -> None:
    """Run the Faust agents, which store posts, build trees and compute windows.

    Run more of them, on any hosts, to share the work. They also remove idle live threads: see `claimwatch prune`.
    """
    import logging
    import threading

    from claimwatch.agents.stages.faust_app import run_agents
    from claimwatch.agents.stages.ingest import RecordParser, import_parser, run_ingest
    from claimwatch.agents.stages.reconcile import run_reconciler
    from claimwatch.pipeline.archives.options import ReadOptions
    from claimwatch.pipeline.operations.retention import describe_retention, run_retention
    from claimwatch.pipeline.runtime.lifecycle import run_loops

    reconcile_event = threading.Event()
    loops: list[Callable[[], None]] = [
        partial(run_agents, settings, reconcile_event, stop_event),
        partial(run_reconciler, settings, reconcile_event, stop_event),
        partial(run_retention, settings, stop_event),
    ]
    if topics:
        user_parser = import_parser(parser) if parser else None
        record_parser = RecordParser(options.source, options.columns, options.date_order, user_parser)
        loops.append(partial(run_ingest, settings, topics, record_parser, reconcile_event, stop_event))
        logging.getLogger("claimwatch").info("%s", describe_retention(settings))
    elif parser or options != ReadOptions():
        raise click.UsageError("--parser, --source, --columns and --date-order apply only to a topic. Add --topic.")
    run_loops(loops, stop_event)
