import os
import sys
from typing import TYPE_CHECKING

import click

from claimwatch.pipeline.cli.options import format_option

if TYPE_CHECKING:
    from claimwatch.pipeline.console.output import OutputFormat


@click.command("sql")
@click.argument("query")
@click.option("--write", is_flag=True, help="Allow the query to change the database.")
@format_option
def command(query: str, write: bool, output_format: OutputFormat) -> None:
    """Run one SQL statement, read-only. A QUERY of - is read from standard input. Times are in UTC.

    Start from current_verdicts, verdict_changes, verdict_history, verdicts_at(time), posts and claims.
    """
    from claimwatch.pipeline.console.output import log_progress, write_rows
    from claimwatch.pipeline.operations.sql_statement import execute_statement
    from claimwatch.pipeline.runtime.connections import connect_servers
    from claimwatch.schemas.errors import ClaimwatchError

    try:
        statement = (sys.stdin.buffer.read() if query == "-" else os.fsencode(query)).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ClaimwatchError("The query is not UTF-8 text. Save it as UTF-8.") from None
    with connect_servers(["postgres"]) as settings, execute_statement(settings, statement, write) as cursor:
        if cursor.description:
            write_rows([column.name for column in cursor.description], cursor, output_format)
        else:
            log_progress(cursor.statusmessage or "The query is empty.")
