import os
import secrets
from pathlib import Path
from typing import Any

import click

from claimwatch.pipeline.cli.options import parse_time_option, validate_source_name

MIN_KEY_LENGTH = 16


@click.command("export")
@click.option(
    "--out", "output_path", required=True, type=click.Path(dir_okay=False, path_type=Path), metavar="FILE",
    help="Ends in .csv, .jsonl, .parquet or .graphml.",
)  # fmt: skip
@click.option(
    "--table", type=click.Choice(["posts", "verdicts", "history", "reviews"], case_sensitive=False), default="posts",
    help="posts, the default, has each claim's verdict on its row.",
)  # fmt: skip
@click.option("--source", callback=validate_source_name, help="Only this source.")
@click.option(
    "--since", callback=parse_time_option, metavar="TIME", help="Only threads whose claim is at or after TIME."
)
@click.option("--until", callback=parse_time_option, metavar="TIME", help="Only threads whose claim is before TIME.")
@click.option("--reviewed", is_flag=True, help="Only reviewed threads, with the review as `label`, for `train`.")
@click.option(
    "--share", type=click.Choice(["ids", "pseudonyms"], case_sensitive=False),
    help="ids omits text and authors. pseudonyms replaces ids, names and links.",
)  # fmt: skip
def command(output_path: Path, **request_fields: Any) -> None:
    """Write stored posts or verdicts to a file, sorted, with a manifest of their runs in FILE.runs.json.

    Posts in JSON Lines replay to the same verdicts. Pseudonyms differ between exports unless CLAIMWATCH_PSEUDONYM_KEY
    is set.
    """
    from claimwatch.pipeline.console.output import log_progress
    from claimwatch.pipeline.exports.export import export_table, get_manifest_path, validate_output_path
    from claimwatch.pipeline.exports.queries import ExportRequest
    from claimwatch.pipeline.storage.sessions import open_snapshot_transaction, prepare_database
    from claimwatch.schemas.errors import ClaimwatchError

    key = os.fsencode(os.environ.get("CLAIMWATCH_PSEUDONYM_KEY", "").strip()) or secrets.token_bytes(32)
    request = ExportRequest(**request_fields, key=key)
    if request.share == "pseudonyms" and len(key) < MIN_KEY_LENGTH:
        raise ClaimwatchError(
            f"CLAIMWATCH_PSEUDONYM_KEY is short enough to be guessed. Use at least {MIN_KEY_LENGTH} characters."
        )
    validate_output_path(output_path, request)
    with prepare_database() as settings, open_snapshot_transaction(settings, timeout_seconds=0) as connection:
        row_counts = export_table(connection, request, output_path)
    log_progress(
        f"Wrote {row_counts.total():,} rows of {request.table} to {output_path}, "
        f"and their manifest to {get_manifest_path(output_path)}."
    )
    if not row_counts:
        log_progress("No rows matched. `claimwatch status` shows what is stored.")
    elif len(row_counts) > 1 and request.table == "posts":
        log_progress(
            f"The rows are from {len(row_counts)} sources. `replay` reads a file as one source, "
            "so to replay them, export each with --source."
        )
