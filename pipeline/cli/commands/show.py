import sys
from typing import TYPE_CHECKING

import click

from claimwatch.pipeline.cli.options import format_option, validate_source_name

if TYPE_CHECKING:
    from claimwatch.infra.clients.postgres import Connection
    from claimwatch.pipeline.console.output import OutputFormat
    from claimwatch.pipeline.queries.claim import Claim


@click.command("show")
@click.argument("reference", metavar="CLAIM")
@click.option("--source", callback=validate_source_name, help="Required if several sources have the id.")
@click.option("--why", "explain", is_flag=True, help="Also list the replies with the largest effects on the verdict.")
@format_option
def command(reference: str, source: str | None, explain: bool, output_format: OutputFormat) -> None:
    """Print a claim's reply tree and the history of its verdict.

    CLAIM is the id or the URL of the claim, or of any of its replies. --format csv prints only the history, and
    json prints everything as one object.
    """
    from claimwatch.pipeline.cli import claim_view
    from claimwatch.pipeline.console.output import escape_for_terminal, format_json_line, write_rows
    from claimwatch.pipeline.queries.explanation import Explainer
    from claimwatch.pipeline.storage.sessions import open_snapshot_transaction, prepare_database

    explanation = None
    with prepare_database() as settings:
        with open_snapshot_transaction(settings, timeout_seconds=0) as connection:
            claim = _read_unique_claim(connection, reference.encode(errors="replace").decode(), source)
        if explain:
            explanation = Explainer(settings).explain_claim(claim.source, claim.claim_id)

    if output_format == "json":
        click.echo(format_json_line(vars(claim) | ({"why": explanation} if explain else {})))
        return
    if output_format == "table":
        sections = [claim_view.format_summary(claim), claim_view.format_tree(claim)]
        if explanation:
            sections.append(claim_view.format_explanation(claim, explanation))
        for lines in sections:
            click.echo("\n".join(map(escape_for_terminal, lines)) + "\n")
    write_rows(claim_view.HISTORY_COLUMNS, claim_view.iter_history_rows(claim, output_format), output_format)
    sys.stdout.flush()  # Raises a broken pipe, as with `| head`, while click can still handle it silently.


def _read_unique_claim(connection: Connection, reference: str, source: str | None) -> Claim:
    """Return the claim that `reference` refers to. Raises `ClaimwatchError` if there is none or more than one."""
    from claimwatch.pipeline.console.output import escape_for_terminal
    from claimwatch.pipeline.queries.claim import read_claim
    from claimwatch.pipeline.queries.claim_lookup import find_matching_claims
    from claimwatch.schemas.errors import ClaimwatchError

    matches = find_matching_claims(connection, reference, source)
    if len(matches) > 1:
        choices = "; ".join(f"{match.claim_id} --source {match.source}" for match in matches)
        raise ClaimwatchError(escape_for_terminal(f"{reference!r} matches several claims. Use one of: {choices}"))
    if matches and (claim := read_claim(connection, matches[0].source, matches[0].claim_id)):
        return claim
    scope = f" of {source!r}" if source else ""
    raise ClaimwatchError(
        f"No stored thread{scope} has the post {reference!r}. "
        'To list some claims: claimwatch sql "select * from current_verdicts limit 10"'
    )
