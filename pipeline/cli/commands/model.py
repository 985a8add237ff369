from contextlib import closing
from typing import TYPE_CHECKING

import click

from claimwatch.pipeline.cli.options import format_option

if TYPE_CHECKING:
    from claimwatch.infra.clients.postgres import Database
    from claimwatch.pipeline.console.output import OutputFormat


@click.command("model")
@click.argument("name", required=False, metavar="[NAME_OR_PATH]")
@click.option("--source", help="Change only this source's model.")
@format_option
def command(name: str | None, source: str | None, output_format: OutputFormat) -> None:
    """List the models that have scored each source, or activate another model.

    Running scorers switch without stopping, and score the stored threads again. The earlier history is kept under the
    earlier model's name; give that full name to switch back.
    """
    from claimwatch.infra.clients.postgres import Database
    from claimwatch.pipeline.console.output import write_rows
    from claimwatch.pipeline.runtime.connections import connect_servers
    from claimwatch.pipeline.storage.statistics import ModelUsage, list_model_usage

    with connect_servers(["postgres"]) as settings, closing(Database(settings)) as database:
        if name is None:
            with database.transaction() as connection:
                rows = list_model_usage(connection)
            write_rows(ModelUsage._fields, rows, output_format)
        else:
            _activate_model(database, name, source)


def _activate_model(database: Database, name_or_path: str, source: str | None) -> None:
    from claimwatch.agents.storage.sources import list_sources
    from claimwatch.pipeline.console.output import log_progress
    from claimwatch.pipeline.scoring.model_loader import load_bundle_for_activation
    from claimwatch.pipeline.storage.model_registry import activate_bundle
    from claimwatch.schemas.errors import ClaimwatchError

    with database.transaction() as connection:
        sources = list_sources(connection, source)
    if not sources:
        problem = "There is no source yet" if source is None else f"There is no source {source!r}"
        raise ClaimwatchError(f"{problem}. Pass --model to `replay` or `scorer` instead.")
    bundle_files = load_bundle_for_activation(database, name_or_path).files
    with database.transaction() as connection:
        activate_bundle(connection, bundle_files, sources)
    log_progress(
        f"{bundle_files.name} now scores {', '.join(sources)}. "
        "The workers (`claimwatch up`) score the stored threads again."
    )
