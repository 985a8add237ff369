"""Writes an export file and its manifest, which lists the runs that produced the data, from one database snapshot."""

import hashlib
import secrets
from collections import Counter
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec
from psycopg.rows import dict_row

from claimwatch.agents.storage.sources import list_sources
from claimwatch.infra.clients.postgres import Connection, fetch_scalar
from claimwatch.pipeline.exports.pseudonyms import pseudonymize_text
from claimwatch.pipeline.exports.queries import ExportRequest, build_count_query, build_export_query, get_export_columns
from claimwatch.pipeline.exports.writers import WRITERS_BY_SUFFIX, write_graphml, write_json_lines
from claimwatch.schemas.errors import ClaimwatchError

MAX_GRAPH_POSTS = 250_000
_FETCH_BATCH_SIZE = 5000
_SOURCES_SQL = "select * from sources where source = any(%(sources)s) order by 1"
_RUNS_SQL = """
    select run_id, command, started_at, finished_at, inputs, versions, settings, counts from runs
    where settings->'sources' ?| %(sources)s or settings->>'source' = any(%(sources)s)
        or not (settings ? 'sources' or settings ? 'source')
    order by started_at, run_id
"""
_SHAREABLE_INPUT_KEYS = ("sha256", "bytes", "formats")


def validate_output_path(output_path: Path, request: ExportRequest) -> None:
    """Raise `ClaimwatchError` if `request` cannot be written to `output_path`. This needs no database."""
    suffix = output_path.suffix.lower()
    if suffix not in WRITERS_BY_SUFFIX:
        raise ClaimwatchError(f"{output_path}: the file name must end in one of {', '.join(WRITERS_BY_SUFFIX)}.")
    if suffix == ".graphml" and request.table != "posts":
        raise ClaimwatchError(
            f"{output_path}: GraphML supports only --table posts, not {request.table}. "
            "Omit --table, or choose another file format."
        )
    if not output_path.parent.is_dir():
        raise ClaimwatchError(f"{output_path}: the directory {output_path.parent} does not exist. Create it first.")


def get_manifest_path(output_path: Path) -> Path:
    return output_path.with_name(f"{output_path.name}.runs.json")


def export_table(connection: Connection, request: ExportRequest, output_path: Path) -> Counter[str]:
    """Write `output_path` and its manifest, and return the row count by source.

    `connection` must be in a repeatable-read transaction. `output_path` is replaced atomically.
    """
    sources = list_sources(connection)
    if request.source is not None and request.source not in sources:
        raise ClaimwatchError(f"There is no source {request.source!r}. Stored: {', '.join(sources) or 'none'}.")
    write_file = WRITERS_BY_SUFFIX[output_path.suffix.lower()]
    if write_file is write_graphml:
        _validate_graph_size(connection, request)
    query = build_export_query(request, include_revisions=write_file is write_json_lines and request.table == "posts")

    row_counts = Counter[str]()
    temporary_path = output_path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        write_file(temporary_path, get_export_columns(request), _iter_rows(connection, query, request, row_counts))
        with temporary_path.open("rb") as stream:
            checksum = hashlib.file_digest(stream, "sha256").hexdigest()
        manifest = {"file": output_path.name, "sha256": checksum} | _build_manifest(connection, request, row_counts)
        temporary_path.replace(output_path)
        get_manifest_path(output_path).write_bytes(msgspec.json.format(msgspec.json.encode(manifest)) + b"\n")
    except OSError as error:
        raise ClaimwatchError(f"Cannot write {output_path}: {error.strerror}.") from None
    finally:
        temporary_path.unlink(missing_ok=True)
    return row_counts


def _validate_graph_size(connection: Connection, request: ExportRequest) -> None:
    ((post_count,),) = connection.execute(build_count_query(request, MAX_GRAPH_POSTS + 1), vars(request))
    if post_count > MAX_GRAPH_POSTS:
        raise ClaimwatchError(
            f"A GraphML export supports at most {MAX_GRAPH_POSTS:,} posts. "
            "Select fewer with --source, --since or --until."
        )


def _iter_rows(
    connection: Connection, query: str, request: ExportRequest, row_counts: Counter[str]
) -> Iterator[Sequence[Any]]:
    """Stream the rows of `query`, whose first column is the source, and count them in `row_counts`."""
    columns = get_export_columns(request)
    text_indices = [index for index, column in enumerate(columns) if column.sensitivity == "free_text"]
    connection.execute("set local cursor_tuple_fraction = 1")
    with connection.cursor("export", binary=True) as cursor:
        cursor.execute(query, vars(request))
        while rows := cursor.fetchmany(_FETCH_BATCH_SIZE):
            row_counts.update(row[0] for row in rows)
            if not (request.share and text_indices):
                yield from rows
                continue
            for row in map(list, rows):
                for index in text_indices:
                    row[index] = row[index] and pseudonymize_text(row[index], request.key, row[0])
                yield row


def _build_manifest(connection: Connection, request: ExportRequest, row_counts: Counter[str]) -> dict[str, Any]:
    """With `request.share`, the runs' paths, URLs and keywords are omitted, since they can identify people."""
    cursor = connection.cursor(row_factory=dict_row)
    parameters = {"sources": list(row_counts)}
    sources = cursor.execute(_SOURCES_SQL, parameters).fetchall()
    runs = cursor.execute(_RUNS_SQL, parameters).fetchall()
    if request.share:
        for run in runs:
            del run["settings"]
            run["inputs"] = [
                {key: run_input[key] for key in _SHAREABLE_INPUT_KEYS if key in run_input}
                for run_input in run["inputs"]
                if isinstance(run_input, dict)
            ]
    return {
        "claimwatch": version("claimwatch"),
        "exported_at": fetch_scalar(connection, "select now()"),
        "request": {name: value for name, value in vars(request).items() if name != "key"},
        "rows": row_counts.total(),
        "sources": [source | {"rows": row_counts[source["source"]]} for source in sources],
        "runs": runs,
    }
