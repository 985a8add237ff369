from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from claimwatch.pipeline.cli.options import format_option

if TYPE_CHECKING:
    from claimwatch.pipeline.console.output import OutputFormat


@click.command("doctor")
@click.option("--topic", "topics", multiple=True, help="Also check that this topic of yours can be read. Repeatable.")
@format_option
def command(topics: Sequence[str], output_format: OutputFormat) -> None:
    """Check the settings, servers, topics, tables and permissions, and change nothing.

    Run it with the workers' environment. The exit status is 1 if a check fails, and 0 if there are only warnings.
    """
    from claimwatch.pipeline.console.output import write_rows
    from claimwatch.pipeline.operations.checks import Finding, run_checks
    from claimwatch.pipeline.runtime.connections import connect_servers
    from claimwatch.schemas.errors import ClaimwatchError

    with connect_servers() as settings:
        findings = run_checks(settings, topics)
    write_rows(Finding._fields, findings, output_format)
    if failed_checks := [finding.check for finding in findings if finding.result == "failed"]:
        raise ClaimwatchError(f"Failed: {', '.join(failed_checks)}.")
