"""The `runs` table: the inputs, versions, settings and outcome counts of each replay, feed or retry."""

import platform
import uuid
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from importlib.metadata import version

from claimwatch.infra.clients.postgres import Connection, fetch_scalar, to_json
from claimwatch.schemas import migrations
from claimwatch.schemas.messages import OUTCOMES, Outcome

_RECORDED_DISTRIBUTIONS = ("claimwatch", "faust-streaming", "torch", "numpy")
"""Stored as keys of `runs.versions`."""


def start_run(
    connection: Connection,
    command: str,
    inputs: Sequence[object],
    settings: Mapping[str, object],
    fingerprint: str | None = None,
) -> str:
    """Insert a run and return its id. `inputs` and `settings` are stored as JSON, and must contain no secret."""
    run_id = uuid.uuid4().hex[:12]
    versions = {name: version(name) for name in _RECORDED_DISTRIBUTIONS}
    versions |= {"python": platform.python_version(), "schema": migrations.HEAD}
    connection.execute(
        "insert into runs (run_id, command, inputs, versions, settings, fingerprint) values (%s, %s, %s, %s, %s, %s)",
        (run_id, command, to_json(inputs), to_json(versions), to_json(settings), fingerprint),
    )
    return run_id


def find_unfinished_run(connection: Connection, fingerprint: str) -> str | None:
    """Return the id of the latest unfinished run with `fingerprint`, if any."""
    query = "select run_id from runs where fingerprint = %s and finished_at is null order by started_at desc"
    run_id: str | None = fetch_scalar(connection, query, fingerprint)
    return run_id


def get_stored_positions(connection: Connection, run_id: str) -> dict[int, int]:
    """Return the number of items that the agents have stored, by sequence id."""
    return dict(connection.execute("select lane, position from progress where run_id = %s", (run_id,)).fetchall())


def count_outcomes(connection: Connection, run_id: str) -> Counter[Outcome]:
    """Return the number of the run's processed items, by outcome."""
    sum_columns = ", ".join(f"coalesce(sum({outcome}), 0)::int8" for outcome in OUTCOMES)
    (row,) = connection.execute(f"select {sum_columns} from progress where run_id = %s", (run_id,))
    return Counter(dict(zip(OUTCOMES, row, strict=True)))


def record_source_settings(connection: Connection, run_id: str, sources: Collection[str]) -> None:
    """Copy the current row of each of `sources`, with its window and model, into `runs.settings`."""
    sources_query = "select json_object_agg(source, sources) from sources where source = any(%s)"
    connection.execute(
        f"update runs set settings = settings || jsonb_build_object('sources', ({sources_query})) where run_id = %s",
        (list(sources), run_id),
    )


def finish_run(connection: Connection, run_id: str) -> Counter[Outcome]:
    """Mark the run as finished, and store and return its outcome counts."""
    counts = count_outcomes(connection, run_id)
    connection.execute("update runs set finished_at = now(), counts = %s where run_id = %s", (to_json(counts), run_id))
    return counts
